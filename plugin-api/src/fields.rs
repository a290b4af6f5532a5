//! Options and request fields: their schemas, and values that have been checked against them.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::error::{Error, Result, excerpt};

/// The schema of an option or a request field. The host checks values against it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field {
    /// Its key in the request's JSON, or in the deploy file.
    pub name: String,
    /// The values that it accepts.
    #[serde(rename = "takes")]
    pub field_type: FieldType,
    /// How the page shows it.
    #[serde(default)]
    pub control: Control,
}

/// How the page shows a request field. By default the field is among the further settings, under a
/// label that is made from its name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Control {
    /// What the page calls the field.
    pub label: Option<String>,
    /// A sentence about the field, for someone who does not know the API.
    pub help: Option<String>,
    /// The page has no control for the field, since it suits only some requests.
    pub is_hidden: bool,
}

/// The values that a [`Field`] accepts. Any field may also be absent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldType {
    /// `true` or `false`.
    Flag,
    /// A whole number, which may be written as `50.0`.
    Integer {
        /// Inclusive.
        min: i64,
        /// Inclusive.
        max: i64,
    },
    /// Any number in a range.
    Number {
        /// Inclusive.
        min: f64,
        /// Inclusive. JSON has no infinity, so both bounds must be finite.
        max: f64,
    },
    /// Any string.
    Text,
    /// For an option: a hub id, or a folder, which the host resolves from the deploy file.
    Checkpoint,
    /// The plugin checks it.
    Anything,
}

impl Field {
    /// A field of any type. [`Self::count`] abbreviates the commonest.
    pub fn new(name: &str, field_type: FieldType) -> Self {
        Self {
            name: name.into(),
            field_type,
            control: Control::default(),
        }
    }

    /// The same field, with the label and the sentence of help that the page shows for it.
    pub fn labelled(mut self, label: &str, help: &str) -> Self {
        self.control.label = Some(label.into());
        self.control.help = Some(help.into());
        self
    }

    /// The same field, with no control on the page.
    pub fn hidden(mut self) -> Self {
        self.control.is_hidden = true;
        self
    }

    /// An integer from `min` up.
    pub fn count(name: &str, min: i64) -> Self {
        Self::new(
            name,
            FieldType::Integer {
                min,
                max: i32::MAX.into(),
            },
        )
    }

    /// The value in its plain form, or an error that says what the field takes.
    pub fn check(&self, value: &Json) -> Result<Json> {
        let expected = match self.field_type {
            FieldType::Anything => return Ok(value.clone()),
            FieldType::Flag if value.is_boolean() => return Ok(value.clone()),
            FieldType::Flag => "true or false".into(),
            FieldType::Text | FieldType::Checkpoint if value.is_string() => {
                return Ok(value.clone());
            }
            FieldType::Text | FieldType::Checkpoint => "a string".into(),
            FieldType::Integer { min, max } => match whole_number(value) {
                Some(number) if (min..=max).contains(&number) => return Ok(number.into()),
                _ => format!("an integer from {min} to {max}"),
            },
            FieldType::Number { min, max } => match value.as_f64() {
                Some(number) if (min..=max).contains(&number) => return Ok(value.clone()),
                _ => format!("a number from {min} to {max}"),
            },
        };
        let given = excerpt(&value.to_string());
        Err(Error::invalid(
            &self.name,
            format!("must be {expected}, not {given}"),
        ))
    }
}

/// Reads an integer that may be written as a float, since many clients write 50 as 50.0.
fn whole_number(value: &Json) -> Option<i64> {
    if let Some(integer) = value.as_i64() {
        return Some(integer);
    }
    let number = value.as_f64()?;
    let exact_limit = 2f64.powi(f64::MANTISSA_DIGITS as i32);
    let is_exact = number.fract() == 0.0 && number.abs() < exact_limit;
    is_exact.then_some(number as i64)
}

/// Named values that have been checked against their [`Field`]s.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fields(pub serde_json::Map<String, Json>);

impl Fields {
    /// Checks and keeps the values in `given` that `schema` names. A null counts as absent.
    pub fn checked(schema: &[Field], given: &serde_json::Map<String, Json>) -> Result<Self> {
        let mut checked = Self::default();
        for field in schema {
            if let Some(value) = given.get(&field.name)
                && !value.is_null()
            {
                checked.0.insert(field.name.clone(), field.check(value)?);
            }
        }
        Ok(checked)
    }

    /// These fields, with one more set. The value is not checked.
    pub fn with(mut self, name: &str, value: impl Into<Json>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    /// These fields, with `defaults` for the fields that are absent.
    pub fn or(&self, defaults: &Self) -> Self {
        let mut merged = defaults.clone();
        merged.0.extend(self.0.clone());
        merged
    }

    /// `None` if it is absent, or not a boolean.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.0.get(name)?.as_bool()
    }

    /// `None` if it is absent, or not an integer.
    pub fn integer(&self, name: &str) -> Option<i64> {
        self.0.get(name)?.as_i64()
    }

    /// An integer, with negative values read as 0.
    pub fn count(&self, name: &str) -> Option<usize> {
        self.integer(name).map(|number| number.max(0) as usize)
    }

    /// Any number, rounded to f32. `None` if it is absent, or not a number.
    pub fn number(&self, name: &str) -> Option<f32> {
        self.0.get(name)?.as_f64().map(|number| number as f32)
    }

    /// `None` if it is absent, or not a string.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }
}
