//! The attributes of SSML's elements. Each fault continues a sentence that starts with the name of
//! a field.

use std::ops::RangeInclusive;
use std::time::Duration;

use english_numbers::{cardinal, ordinal};

use super::tag::Tag;
use crate::markup::parse_pause_length;
use crate::roman::roman_value;
use crate::spoken::spaced;

const RATES: RangeInclusive<f32> = 0.25..=4.0;
#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
];

/// The silence that a `break` asks for. `None` if it asks for no break at all.
pub fn break_length(tag: &Tag) -> Result<Option<Duration>, String> {
    if let Some(time) = tag.attribute("time") {
        return parse_pause_length(time).map(Some);
    }
    let milliseconds = match tag.attribute("strength").unwrap_or("medium") {
        "none" => return Ok(None),
        "x-weak" => 100,
        "weak" => 250,
        "medium" => 500,
        "strong" => 750,
        "x-strong" => 1250,
        other => {
            return Err(format!(
                "has a break of the strength \"{other:.40}\", which SSML does not define"
            ));
        }
    };
    Ok(Some(Duration::from_millis(milliseconds)))
}

/// The rate within a `prosody` whose attribute `rate` is `value`. A signed percentage changes the
/// `outer` rate, and any other value is a factor of the voice's own.
pub fn rate(value: &str, outer: f32) -> Result<f32, String> {
    let rate = match value {
        "x-slow" => Some(0.5),
        "slow" => Some(0.75),
        "medium" | "default" => Some(1.0),
        "fast" => Some(1.25),
        "x-fast" => Some(1.75),
        _ => match value.strip_suffix('%').map(str::parse::<f32>) {
            Some(Ok(change)) if value.starts_with(['+', '-']) => {
                Some(outer * (1.0 + change / 100.0))
            }
            Some(percentage) => percentage.ok().map(|percentage| percentage / 100.0),
            None => value.parse().ok(),
        },
    };
    match rate.filter(|rate| rate.is_finite() && *rate > 0.0) {
        Some(rate) => Ok(rate.clamp(*RATES.start(), *RATES.end())),
        None => Err(format!(
            "has the prosody rate \"{value:.40}\"; give a percentage such as 80%, or one of \
             x-slow, slow, medium, fast and x-fast"
        )),
    }
}

/// How a `say-as` asks for its text to be read.
pub struct SayAs {
    kind: String,
    format: Option<String>,
    is_english: bool,
}

impl SayAs {
    pub fn new(tag: &Tag, is_english: bool) -> Self {
        Self {
            kind: tag.attribute("interpret-as").unwrap_or_default().into(),
            format: tag.attribute("format").map(String::from),
            is_english,
        }
    }

    /// `None` leaves the text as it is.
    pub fn read(&self, text: &str) -> Option<String> {
        match self.kind.as_str() {
            "characters" | "spell-out" | "verbatim" | "letters" => {
                Some(spaced(&text.to_uppercase()))
            }
            "digits" | "number_digit" => Some(spaced(text)),
            "telephone" => Some(telephone_number(text)),
            "cardinal" | "number" if self.is_english => Some(cardinal(whole_number(text)?)),
            "cardinal" | "number" => Some(whole_number(text)?.to_string()),
            "ordinal" if self.is_english => Some(ordinal(&cardinal(whole_number(text)?))),
            "ordinal" => Some(format!("{}.", whole_number(text)?)),
            "date" if self.is_english => english_date(text, self.format.as_deref()),
            _ => None,
        }
    }
}

fn telephone_number(text: &str) -> String {
    let groups = text.split(|c: char| !c.is_alphanumeric() && c != '+');
    let groups = groups.filter(|group| !group.is_empty());
    groups.map(spaced).collect::<Vec<_>>().join(", ")
}

/// Reads `1,200`, `3rd` or `IV`.
fn whole_number(text: &str) -> Option<u64> {
    let digits = ["st", "nd", "rd", "th", "."]
        .iter()
        .find_map(|ending| text.strip_suffix(ending))
        .unwrap_or(text);
    // A comma before fewer than three digits is a decimal comma.
    if digits.split(',').skip(1).any(|group| group.len() != 3) {
        return None;
    }
    let number = digits.replace(',', "").parse().ok();
    number.or_else(|| roman_value(text))
}

/// `format` gives the order of the fields, such as `dmy`.
fn english_date(text: &str, format: Option<&str>) -> Option<String> {
    let fields: Vec<&str> = text.split(['-', '/', '.']).collect();
    let usual_order = if fields[0].len() == 4 { "ymd" } else { "mdy" };
    // Some services write the order as `yyyymmdd`.
    let mut order: Vec<char> = format.unwrap_or(usual_order).chars().collect();
    order.retain(|c| "ymd".contains(*c));
    order.dedup();
    if order.len() != fields.len() {
        return None;
    }
    let field = |letter| Some(fields[order.iter().position(|&own| own == letter)?]);

    let month: usize = field('m')?.parse().ok()?;
    let mut date = String::from(*MONTHS.get(month.checked_sub(1)?)?);
    if let Some(day) = field('d') {
        date = format!("{date} {}", ordinal(&cardinal(day.parse().ok()?)));
    }
    if let Some(year) = field('y') {
        date = format!("{date}, {year}");
    }
    Some(date)
}
