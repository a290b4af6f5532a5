//! Values that are checked as they are parsed. The deploy file and the flags share them.

use serde::Deserialize;

const MAX_THREADS: usize = 1024;
/// Each unit of memory in lower case, and its size in bytes.
const MEMORY_UNITS: [(&str, u32); 6] = [
    ("kb", 1_000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
];

/// An address to listen on, as `HOST:PORT`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Listen(pub String);

impl Default for Listen {
    fn default() -> Self {
        Self("127.0.0.1:8000".into())
    }
}

impl TryFrom<String> for Listen {
    type Error = String;

    fn try_from(address: String) -> Result<Self, String> {
        if is_host_and_port(&address) {
            return Ok(Self(address));
        }
        Err(format!(
            "{address:?} is no address to listen on; write HOST:PORT, such as \"127.0.0.1:8000\""
        ))
    }
}

fn is_host_and_port(address: &str) -> bool {
    let Some((host, port)) = address.rsplit_once(':') else {
        return false;
    };
    !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
}

/// A number of compute threads, from 1 to 1024.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Threads(pub(crate) usize);

impl TryFrom<i64> for Threads {
    type Error = String;

    fn try_from(count: i64) -> Result<Self, String> {
        match usize::try_from(count) {
            Ok(threads @ 1..=MAX_THREADS) => Ok(Self(threads)),
            _ => Err(format!(
                "threads must be from 1 to {MAX_THREADS}, not {count}"
            )),
        }
    }
}

/// A list of names, in which a single name needs no brackets.
#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a name, such as \"cpu\", or a list of names"
)]
pub(crate) enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn into_list(self) -> Vec<String> {
        match self {
            Self::One(name) => vec![name],
            Self::Many(names) => names,
        }
    }
}

/// An amount of memory in bytes. The file must give a unit, since a bare number could mean bytes,
/// gigabytes or a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Bytes(pub usize);

impl TryFrom<toml::Value> for Bytes {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value.as_str().and_then(parse_bytes) {
            Some(bytes) => Ok(Self(bytes)),
            None => Err(format!(
                "{value} is no amount of memory; write it with a unit, such as \"6 GiB\" or \
                 \"512 MB\""
            )),
        }
    }
}

fn parse_bytes(text: &str) -> Option<usize> {
    let unit_start = text.find(char::is_alphabetic)?;
    let (number, unit) = text.split_at(unit_start);
    let number: f64 = number.trim().parse().ok()?;
    let (_, unit_bytes) = MEMORY_UNITS
        .into_iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    let bytes = number * f64::from(unit_bytes);
    (bytes >= 0.0).then_some(bytes as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(text: &str) -> Result<Bytes, String> {
        Bytes::try_from(toml::Value::from(text))
    }

    #[test]
    fn memory_takes_decimal_and_binary_units() {
        assert_eq!(bytes("6 GiB"), Ok(Bytes(6 << 30)));
        assert_eq!(bytes("1.5gb"), Ok(Bytes(1_500_000_000)));
        assert_eq!(bytes(" 512MiB "), Ok(Bytes(512 << 20)));
        assert_eq!(bytes("2 kB"), Ok(Bytes(2000)));
    }

    #[test]
    fn memory_needs_a_number_and_a_known_unit() {
        let invalid = [
            "", "6", "GiB", "-1 GiB", "6 GiBs", "6 G", "1,5 GB", "nan GB", "90%",
        ];
        for text in invalid {
            assert!(bytes(text).is_err(), "{text:?} was accepted");
        }
    }
}
