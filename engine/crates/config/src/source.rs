//! The text of a deploy file, and errors that point at one of its lines.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::suggest::unknown;

/// A deploy file's path and text. The default stands for a deployment made of flags alone.
#[derive(Clone, Default)]
pub struct Source {
    path: PathBuf,
    text: String,
}

impl Source {
    pub(crate) fn new(path: &Path, text: String) -> Self {
        Self {
            path: path.into(),
            text,
        }
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            self.at_offset(offset, reword(error.message()))
        })
    }

    /// The value under these nested keys, without comments or layout.
    pub fn value(&self, keys: &[&str]) -> Option<toml::Value> {
        let root = toml::Value::Table(self.text.parse().ok()?);
        let mut value = &root;
        for key in keys {
            value = value.get(key)?;
        }
        Some(value.clone())
    }

    /// An error that points at the deepest of these nested keys that the file has.
    pub fn at(&self, keys: &[&str], message: impl Display) -> Error {
        self.at_offset(self.offset_of(keys), message)
    }

    fn offset_of(&self, keys: &[&str]) -> Option<usize> {
        let mut table = DeTable::parse(&self.text).ok()?.into_inner();
        let mut offset = None;
        for key in keys {
            let found = table.into_iter().find(|(name, _)| name.get_ref() == key);
            let Some((name, value)) = found else {
                break;
            };
            offset = Some(name.span().start);
            let DeValue::Table(inner) = value.into_inner() else {
                break;
            };
            table = inner;
        }
        offset
    }

    fn at_offset(&self, offset: Option<usize>, message: impl Display) -> Error {
        let path = self.path.display();
        let Some(before) = offset.and_then(|offset| self.text.get(..offset)) else {
            if self.path.as_os_str().is_empty() {
                return anyhow!("{message}");
            }
            return anyhow!("{path}: {message}");
        };
        let index = before.matches('\n').count();
        let number = index + 1;
        // Errors reach logs, which more people read than the file, so API keys are not quoted.
        let quoted = match self.text.lines().nth(index) {
            Some(line) if !line.contains("api_key") => line,
            _ => "…",
        };
        anyhow!("{path}:{number}: {message}\n  line {number}: {quoted}")
    }
}

/// Rewrites one of serde's messages for a reader who knows no Rust.
fn reword(message: &str) -> String {
    // serde writes "unknown field `a`, expected one of `b`, `c`".
    if message.starts_with("unknown field") {
        let mut quoted_names = message.split('`').skip(1).step_by(2);
        if let Some(given) = quoted_names.next() {
            return unknown("key", given, quoted_names);
        }
    }
    message
        .replace("a nonzero usize", "a whole number from 1 up")
        .replace("a nonzero u16", "a whole number from 1 to 65535")
        .replace("usize", "a whole number")
}
