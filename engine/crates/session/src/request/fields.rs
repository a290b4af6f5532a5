//! Takes typed values out of a client's JSON fields.

use std::ops::RangeInclusive;

use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Result};
use serde_json::{Map, Value as Json};

/// The longest transcript or description that a voice may have.
const MAX_TEXT_BYTES: usize = 8192;

/// Each method removes one field, and fails with an error that names it if its value is wrong.
pub(super) struct FieldReader {
    fields: Map<String, Json>,
    /// Every name that has been asked for, whether or not the client gave it.
    pub asked_names: Vec<&'static str>,
}

impl FieldReader {
    pub fn new(mut fields: Map<String, Json>) -> Self {
        fields.retain(|_, value| !value.is_null());
        Self {
            fields,
            asked_names: Vec::new(),
        }
    }

    pub fn take(&mut self, name: &'static str) -> Option<Json> {
        self.asked_names.push(name);
        self.fields.shift_remove(name)
    }

    /// As [`Self::take`], but an empty value counts as absent.
    pub fn take_if_set(&mut self, name: &'static str) -> Option<Json> {
        self.take(name).filter(is_set)
    }

    pub fn text(&mut self, name: &'static str) -> Result<Option<String>> {
        self.take(name)
            .map(|value| into_text(name, value))
            .transpose()
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        let value = self.checked(Field::new(name, FieldType::Flag), name)?;
        Ok(value.as_bool())
    }

    pub fn integer(&mut self, name: &'static str) -> Result<Option<i64>> {
        let any_integer = FieldType::Integer {
            min: i64::MIN,
            max: i64::MAX,
        };
        let value = self.checked(Field::new(name, any_integer), name)?;
        Ok(value.as_i64())
    }

    /// A whole number from `min` up.
    pub fn count(&mut self, name: &'static str, min: i64) -> Result<Option<usize>> {
        let value = self.checked(Field::count(name, min), name)?;
        Ok(value.as_u64().map(|count| count as usize))
    }

    pub fn count_within(
        &mut self,
        name: &'static str,
        range: RangeInclusive<i64>,
    ) -> Result<Option<usize>> {
        let (min, max) = range.into_inner();
        let value = self.checked(Field::new(name, FieldType::Integer { min, max }), name)?;
        Ok(value.as_u64().map(|count| count as usize))
    }

    pub fn number(
        &mut self,
        name: &'static str,
        range: RangeInclusive<f64>,
    ) -> Result<Option<f32>> {
        let (min, max) = range.into_inner();
        let value = self.checked(Field::new(name, FieldType::Number { min, max }), name)?;
        Ok(value.as_f64().map(|number| number as f32))
    }

    /// The fields that nobody has asked for.
    pub fn into_rest(self) -> Map<String, Json> {
        self.fields
    }

    /// Null if the field is absent.
    fn checked(&mut self, schema: Field, name: &'static str) -> Result<Json> {
        match self.take(name) {
            Some(value) => schema.check(&value),
            None => Ok(Json::Null),
        }
    }
}

/// The string in `value`, without a copy: it may be a whole clip in base64.
pub(super) fn into_text(field: &str, value: Json) -> Result<String> {
    match value {
        Json::String(text) => Ok(text),
        other => Err(not_text_error(field, &other)),
    }
}

pub(super) fn not_text_error(field: &str, value: &Json) -> Error {
    Error::invalid(
        field,
        format!("must be a string, not {:.60}", value.to_string()),
    )
}

/// Forms send the fields that were left empty too, and those count as absent.
pub(crate) fn is_set(value: &Json) -> bool {
    match value {
        Json::Null => false,
        Json::String(text) => !text.is_empty(),
        Json::Array(items) => !items.is_empty(),
        Json::Object(entries) => !entries.is_empty(),
        Json::Bool(_) | Json::Number(_) => true,
    }
}

/// Checks the length of a voice's transcript or description. A blank one becomes `None`.
pub(crate) fn checked_text(field: &str, text: Option<String>) -> Result<Option<String>> {
    let text = text.filter(|text| !text.trim().is_empty());
    if text
        .as_ref()
        .is_some_and(|text| text.len() > MAX_TEXT_BYTES)
    {
        return Err(Error::invalid(
            field,
            format!("must be at most {MAX_TEXT_BYTES} bytes"),
        ));
    }
    Ok(text)
}

/// The error for a field that the request's model cannot honour.
pub(crate) fn unusable_field(name: &str) -> Error {
    Error::invalid(
        name,
        "is not a field that this model can follow; leave it out",
    )
}
