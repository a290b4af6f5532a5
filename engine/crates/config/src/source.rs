//! Points at the place of a mistake in a deploy file, and suggests what was meant.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

/// The default stands for a deployment made of flags alone.
#[derive(Clone, Default)]
pub struct Source {
    path: PathBuf,
    text: String,
}

impl Source {
    pub(super) fn new(path: &Path, text: String) -> Self {
        Self {
            path: path.into(),
            text,
        }
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            // serde words it "unknown field `a`, expected one of `b`, `c`".
            let names: Vec<_> = error.message().split('`').skip(1).step_by(2).collect();
            let message = match &names[..] {
                [given, valid @ ..] if error.message().starts_with("unknown field") => {
                    unknown("key", given, valid)
                }
                _ => error
                    .message()
                    .replace("a nonzero usize", "a whole number from 1 up")
                    .replace("a nonzero u16", "a whole number from 1 to 65535")
                    .replace("usize", "a whole number"),
            };
            self.at_offset(error.span().map(|span| span.start), message)
        })
    }

    /// The value under these nested keys, without comments or layout.
    pub fn value(&self, keys: &[&str]) -> Option<toml::Value> {
        let whole = toml::Value::Table(self.text.parse().ok()?);
        keys.iter()
            .try_fold(&whole, |value, key| value.get(key))
            .cloned()
    }

    /// An error at the deepest of these nested keys that the file has.
    pub fn at(&self, keys: &[&str], message: impl Display) -> Error {
        let mut value = DeTable::parse(&self.text)
            .ok()
            .map(|table| DeValue::Table(table.into_inner()));
        let mut offset = None;
        for key in keys {
            let Some(DeValue::Table(table)) = value else {
                break;
            };
            let found = table.into_iter().find(|(name, _)| name.get_ref() == key);
            offset = found.as_ref().map(|(name, _)| name.span().start).or(offset);
            value = found.map(|(_, value)| value.into_inner());
        }
        self.at_offset(offset, message)
    }

    fn at_offset(&self, offset: Option<usize>, message: impl Display) -> Error {
        let path = self.path.display();
        match offset.and_then(|offset| self.text.get(..offset)) {
            Some(before) => {
                let line = before.matches('\n').count();
                // Errors reach logs, which more people read than the file.
                let quoted = self
                    .text
                    .lines()
                    .nth(line)
                    .filter(|line| !line.contains("api_key"))
                    .unwrap_or("…");
                anyhow!("{path}:{}: {message}\n  line {0}: {quoted}", line + 1)
            }
            None if self.path.as_os_str().is_empty() => anyhow!("{message}"),
            None => anyhow!("{path}: {message}"),
        }
    }
}

/// "unknown key `lisen`; did you mean `listen`? Valid: listen, threads"
pub fn unknown(
    what: &str,
    given: &str,
    valid: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let valid: Vec<_> = valid
        .into_iter()
        .map(|name| name.as_ref().to_owned())
        .collect();
    let likeness = |name: &&String| strsim::jaro_winkler(&given.to_lowercase(), name);
    let nearest = valid
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|name| likeness(name) > 0.75);
    let hint = nearest.map_or(".".into(), |name| format!("; did you mean `{name}`?"));
    format!("unknown {what} `{given}`{hint} Valid: {}", valid.join(", "))
}
