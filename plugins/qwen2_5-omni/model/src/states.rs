//! The rows that the thinker sends to the talker: the whole prompt in one piece, then the reply.
//!
//! A row holds a hidden state, its token's three positions, and 1 if the token ends a turn. In the
//! reply's rows only the state has a meaning.

use plugin_api::{Blueprint, Port, Result, Rows};

use crate::decoder::Position;

/// The channels that follow the state in each row.
const EXTRA_CHANNELS: usize = 4;

/// Declares the port, for states of `width` channels.
pub fn port(blueprint: &mut Blueprint, width: usize) -> Port<Rows> {
    Port::floats(blueprint, "states", width + EXTRA_CHANNELS).in_rows()
}

/// What the talker learns about one of the thinker's tokens.
pub struct StateRow<'a> {
    /// The thinker's last hidden state, plus the token's embedding.
    pub state: &'a [f32],
    /// The token's place in the thinker's rotary embedding.
    pub position: Position,
    /// Whether the token is the one that closes a message.
    pub ends_turn: bool,
}

impl<'a> StateRow<'a> {
    /// A row of the reply.
    pub fn of_reply(state: &'a [f32]) -> Self {
        Self {
            state,
            position: [0; 3],
            ends_turn: false,
        }
    }

    /// Reads one row that [`encode`] wrote.
    pub fn decode(row: &'a [f32]) -> Self {
        let (state, extra) = row.split_at(row.len() - EXTRA_CHANNELS);
        Self {
            state,
            position: [extra[0] as i32, extra[1] as i32, extra[2] as i32],
            ends_turn: extra[3] == 1.0,
        }
    }
}

/// Lays out rows for the port.
pub fn encode<'a>(rows: impl ExactSizeIterator<Item = StateRow<'a>>, width: usize) -> Rows {
    let channels = width + EXTRA_CHANNELS;
    let mut values = Vec::with_capacity(rows.len() * channels);
    for row in rows {
        values.extend(row.state);
        values.extend(row.position.map(|step| step as f32));
        values.push(f32::from(row.ends_turn));
    }
    Rows::floats(channels, values)
}

/// Reads all the rows that [`encode`] wrote.
pub fn decode(rows: &Rows) -> Result<Vec<StateRow<'_>>> {
    let values = rows.as_floats()?;
    Ok(values.chunks(rows.channels).map(StateRow::decode).collect())
}
