//! Reads a request's `codes`, which stand in for the stages that a pipeline leaves out.

use plugin_api::{Error, PortKind, Result, Rows};
use serde_json::Value as Json;

/// Over twenty minutes at 50 frames a second.
const MAX_ROWS: usize = 1 << 16;

/// Reads a list of rows for a port of this `kind`. A row of one value may be that value alone.
pub fn read(kind: PortKind, given: Option<Json>) -> Result<Rows> {
    let given = given.unwrap_or_default();
    let (rows, channels, element) = match kind {
        PortKind::Ids { channels } => {
            let ids = read_values(&given, channels, as_id);
            (
                ids.map(|ids| Rows::ids(channels, ids)),
                channels,
                "whole numbers from 0 up",
            )
        }
        PortKind::Rows { channels } => {
            let floats = read_values(&given, channels, as_float);
            (
                floats.map(|floats| Rows::floats(channels, floats)),
                channels,
                "numbers",
            )
        }
        PortKind::Text | PortKind::Audio | PortKind::Events => {
            return Err(Error::failed("the port takes no codes"));
        }
    };
    let problem = format!("must be a list of 1 to {MAX_ROWS} rows, each of {channels} {element}");
    rows.ok_or_else(|| Error::invalid("codes", problem))
}

/// The values of all rows, in order. `None` if any row or value does not fit.
fn read_values<T>(given: &Json, channels: usize, convert: fn(f64) -> Option<T>) -> Option<Vec<T>> {
    let rows = given.as_array()?;
    if !(1..=MAX_ROWS).contains(&rows.len()) {
        return None;
    }
    let mut values = Vec::new();
    for row in rows {
        let row = match row {
            Json::Array(row) => row.as_slice(),
            single => std::slice::from_ref(single),
        };
        if row.len() != channels {
            return None;
        }
        for value in row {
            values.push(convert(value.as_f64()?)?);
        }
    }
    Some(values)
}

fn as_id(value: f64) -> Option<i32> {
    let is_id = value.fract() == 0.0 && (0.0..=f64::from(i32::MAX)).contains(&value);
    is_id.then_some(value as i32)
}

fn as_float(value: f64) -> Option<f32> {
    let float = value as f32;
    float.is_finite().then_some(float)
}
