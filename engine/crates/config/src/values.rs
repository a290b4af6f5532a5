//! The deploy file's values that have rules of their own. Flags share them.

use serde::Deserialize;

use super::unknown;

/// Those that a file may name, whether or not this build has them. A GPU's name may end in `:N`.
const BACKENDS: [&str; 6] = ["auto", "cpu", "reference", "cuda", "wgpu", "onnx"];
pub(super) const GPUS: [&str; 2] = ["cuda", "wgpu"];
const MAX_THREADS: usize = 1024;
const MAX_BUCKET: i64 = 1 << 16;

/// `HOST:PORT`.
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
        match address.rsplit_once(':') {
            Some((host, port))
                if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
            {
                Ok(Self(address))
            }
            _ => Err(format!(
                "{address:?} is no address to listen on; write HOST:PORT, such as \"127.0.0.1:8000\""
            )),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Threads(pub(super) usize);

impl TryFrom<i64> for Threads {
    type Error = String;

    fn try_from(count: i64) -> Result<Self, String> {
        let valid = usize::try_from(count)
            .ok()
            .filter(|count| (1..=MAX_THREADS).contains(count));
        valid.map(Self).ok_or(format!(
            "threads must be from 1 to {MAX_THREADS}, not {count}"
        ))
    }
}

/// In order of preference. Never empty.
#[derive(Clone, Deserialize)]
#[serde(try_from = "OneOrMany")]
pub struct Backends(pub Vec<String>);

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a name, such as \"cpu\", or a list of names"
)]
pub(super) enum OneOrMany {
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

impl Backends {
    pub fn auto() -> Self {
        Self(vec!["auto".into()])
    }

    pub fn new(names: Vec<String>) -> Result<Self, String> {
        let is_valid = |name: &str| BACKENDS.contains(&name) || is_gpu(name);
        match names.iter().find(|name| !is_valid(name)) {
            Some(name) => Err(unknown("backend", name, BACKENDS)),
            None if names.is_empty() => Err("the list of backends is empty; try \"auto\"".into()),
            None => Ok(Self(names)),
        }
    }
}

impl TryFrom<OneOrMany> for Backends {
    type Error = String;

    fn try_from(names: OneOrMany) -> Result<Self, String> {
        Self::new(names.into_list())
    }
}

/// `cuda`, or `cuda:1`.
pub(super) fn is_gpu(name: &str) -> bool {
    let (kind, index) = name.split_once(':').unwrap_or((name, "0"));
    GPUS.contains(&kind)
        && index
            .parse::<u32>()
            .is_ok_and(|number| number.to_string() == index)
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Kernels {
    /// A custom op runs as its own kernel, where it has one for the device.
    #[default]
    Plugin,
    Host,
}

impl TryFrom<String> for Kernels {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match &*name {
            "plugin" => Ok(Self::Plugin),
            "host" => Ok(Self::Host),
            _ => Err(unknown("source of kernels", &name, ["plugin", "host"])),
        }
    }
}

/// Ascending.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Vec<i64>")]
pub struct Buckets(pub Vec<usize>);

impl TryFrom<Vec<i64>> for Buckets {
    type Error = String;

    fn try_from(mut sizes: Vec<i64>) -> Result<Self, String> {
        sizes.sort();
        if sizes.is_empty() || sizes.iter().any(|size| !(1..=MAX_BUCKET).contains(size)) {
            return Err(format!(
                "buckets are sizes from 1 to {MAX_BUCKET}, such as [1, 2, 4, 8]"
            ));
        }
        Ok(Self(sizes.into_iter().map(|size| size as usize).collect()))
    }
}

/// Written with its unit: a bare number could mean bytes, gigabytes or a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Bytes(pub usize);

impl TryFrom<toml::Value> for Bytes {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let parse = |text: &str| {
            let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
            let units = [
                ("kb", 1e3),
                ("mb", 1e6),
                ("gb", 1e9),
                ("kib", 1024.0),
                ("mib", 1024f64.powi(2)),
                ("gib", 1024f64.powi(3)),
            ];
            let (_, factor) = units
                .into_iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
            Some(number.trim().parse::<f64>().ok()? * factor).filter(|bytes| *bytes >= 0.0)
        };
        let bytes = value
            .as_str()
            .and_then(parse)
            .map(|bytes| Self(bytes as usize));
        bytes.ok_or(format!(
            "{value} is no amount of memory; write it with a unit, such as \"6 GiB\" or \"512 MB\""
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_takes_decimal_and_binary_units_and_nothing_else() {
        let bytes = |text: &str| {
            Bytes::try_from(toml::Value::from(text))
                .ok()
                .map(|bytes| bytes.0)
        };
        assert_eq!(
            ["6 GiB", "1.5gb", " 512MiB ", "2 kB"].map(bytes),
            [6 << 30, 1_500_000_000, 512 << 20, 2000].map(Some)
        );
        assert_eq!(
            [
                "", "6", "GiB", "-1 GiB", "6 GiBs", "6 G", "1,5 GB", "nan GB", "90%"
            ]
            .map(bytes),
            [None; 9]
        );
    }
}
