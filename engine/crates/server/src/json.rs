//! Parses the JSON objects that clients send, within limits of depth and memory.

use plugin_api::Error;
use serde_json::{Map, Value};

use crate::error::ApiError;
use crate::memory::{Buffer, Charge};

const MAX_JSON_DEPTH: usize = 64;
/// Enough for the most `codes` that a request may have.
const MAX_JSON_VALUES: usize = 3 << 20;
/// Some Windows tools begin even a JSON body with a byte order mark.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The fields of a JSON object.
pub type Object = Map<String, Value>;

/// Parses an object and drops its nulls, which mean that a field is absent. The returned charge
/// covers the parsed values. A large object takes a while.
pub fn parse_object(buffer: Buffer) -> Result<(Object, Charge), ApiError> {
    let Buffer { bytes, mut charge } = buffer;
    let json = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
    let value_count = count_values(json).map_err(not_an_object)?;
    charge.grow(value_count * size_of::<Value>())?;
    match serde_json::from_slice(json).map_err(not_an_object)? {
        Value::Object(fields) => Ok((without_nulls(fields), charge)),
        _ => Err(not_an_object("it is another kind of value")),
    }
}

fn not_an_object(problem: impl std::fmt::Display) -> ApiError {
    ApiError::bad_request(format!("it must be a JSON object: {problem}"))
}

/// Counts values without parsing them, since parsing turns a value of two bytes into seventy.
fn count_values(json: &[u8]) -> Result<usize, String> {
    let mut values = 0;
    let mut depth = 0usize;
    let mut is_in_string = false;
    let mut bytes = json.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => {
                bytes.next();
            }
            _ if is_in_string => continue,
            b',' | b':' => values += 1,
            b'[' | b'{' => {
                values += 1;
                depth += 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => continue,
        }
        if depth > MAX_JSON_DEPTH {
            return Err(format!("it is nested more than {MAX_JSON_DEPTH} deep"));
        }
        if values > MAX_JSON_VALUES {
            return Err(format!("it has more than {MAX_JSON_VALUES} values"));
        }
    }
    Ok(values)
}

/// The text of a field that a message must have.
pub fn required_text<'a>(fields: &'a Object, name: &str) -> Result<&'a str, Error> {
    let text = fields.get(name).and_then(Value::as_str);
    text.ok_or_else(|| Error::invalid(name, "is missing, or is not a string"))
}

/// An object of those `fields` that are not null.
pub fn object_of<const N: usize>(fields: [(&str, Value); N]) -> Object {
    let fields = fields.into_iter().map(|(name, value)| (name.into(), value));
    without_nulls(fields.collect())
}

/// Drops the top-level fields that are null.
pub fn without_nulls(mut fields: Object) -> Object {
    fields.retain(|_, value| !value.is_null());
    fields
}

/// Moves `extra_params` to the top level, where its fields win, and brings the spellings of the
/// voice (`speaker`, or an object with an `id`) to a plain `voice`.
pub fn flatten(mut fields: Object) -> Result<Object, Error> {
    match fields.remove("extra_params") {
        Some(Value::Object(extra)) => fields.extend(without_nulls(extra)),
        Some(_) => return Err(Error::invalid("extra_params", "must be an object")),
        None => {}
    }
    if let Some(voice) = fields.remove("voice").or(fields.remove("speaker")) {
        fields.insert("voice".into(), voice.get("id").cloned().unwrap_or(voice));
    }
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::count_values;

    #[test]
    fn brackets_inside_a_string_are_not_counted() {
        let json = format!(r#"{{"a": "\"{}\\", "b": [1, 2]}}"#, "[,".repeat(100));
        assert_eq!(count_values(json.as_bytes()), Ok(6));
    }

    #[test]
    fn nesting_is_limited() {
        assert!(count_values(&[b'['; 64]).is_ok());
        assert!(count_values(&[b'['; 65]).is_err());
    }
}
