//! The written forms of numbers, each as a pattern and a function that reads a match.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::money::money;
use crate::words::{cardinal, digits, last_two_digits, number, ordinal, value, year_or_number};

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
];
#[rustfmt::skip]
const UNITS: [(&str, &str); 15] = [
    ("km", "kilometer"), ("cm", "centimeter"), ("mm", "millimeter"), ("kg", "kilogram"),
    ("mg", "milligram"), ("ml", "milliliter"), ("ms", "millisecond"), ("lb", "pound"),
    ("lbs", "pound"), ("oz", "ounce"), ("KB", "kilobyte"), ("MB", "megabyte"), ("GB", "gigabyte"),
    ("TB", "terabyte"), ("°", "degree"),
];
/// The starts of the names of units, before which four digits are an amount and no year.
const UNIT_NAMES: &str = "kilo mega giga tera milli centi micro nano meters miles feet yards square \
    cubic grams pounds ounces liters seconds minutes hours years degrees hertz watts volts";
/// A number with its commas and decimals.
const NUMBER: &str = r"(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)*";

/// One search and replacement over the whole text.
pub struct Pass {
    /// Finds one written form.
    pub pattern: Regex,
    /// Gives a match's replacement. Digits that it leaves are for a later pass.
    pub read: fn(&Captures) -> String,
}

impl Pass {
    /// In `pattern`, `#` stands for [`NUMBER`].
    fn new(pattern: &str, read: fn(&Captures) -> String) -> Self {
        let pattern = Regex::new(&pattern.replace('#', NUMBER)).expect("the pattern is valid");
        Self { pattern, read }
    }
}

/// The passes in the order in which they run, from the most specific form to any number.
pub static PASSES: LazyLock<Vec<Pass>> = LazyLock::new(|| {
    vec![
        Pass::new(r"(^|[\s(])[-−]([$£€¥]?\.?[0-9])", minus_sign),
        Pass::new(r"(^|[\s($£€¥])\.([0-9])", leading_point),
        Pass::new(
            r"([$£€¥]) ?(#)(?:( (?:thousand|[mb]illion|trillion)|[kKmMB]|bn)\b)?",
            money_after_sign,
        ),
        Pass::new(r"(#) ?([£€¥])", money_before_sign),
        Pass::new(r"\b([0-9]{4})-(0[1-9]|1[0-2])-([0-3][0-9])\b", iso_date),
        Pass::new(
            r"\b([01]?[0-9]|2[0-4])(?::([0-5][0-9]))? ?([aApP])(?:\.[mM]\b\.?|[mM]\b)",
            time_with_am_or_pm,
        ),
        Pass::new(r"\b([01]?[0-9]|2[0-4]):([0-5][0-9])\b", time),
        Pass::new(
            r"\b(?:[0-9]{1,4}-){2,}[0-9]{3,}\b|\b[0-9]{3}-[0-9]{4}\b",
            phone_number,
        ),
        Pass::new(r"([0-9])[-–]([0-9])", range),
        Pass::new(r"(#) ?%", percentage),
        Pass::new(r"(#)(?i:st|nd|rd|th)\b", ordinal_number),
        Pass::new(
            r"\b([A-Z][a-z]+) ([12]?[0-9]|3[01])\b([,.][0-9])?",
            month_and_day,
        ),
        Pass::new(r"([0-9] |[0-9][/.,])?\b([1-9])/(10|[2-9])\b(/)?", fraction),
        Pass::new(r"\b([0-9]{1,3}0)'?s\b", decade),
        Pass::new(r"(#) ?(°|[a-zA-Z]+)", measurement),
        Pass::new("#", any_number),
    ]
});

/// `-3` becomes `minus 3`.
fn minus_sign(found: &Captures) -> String {
    format!("{}minus {}", &found[1], &found[2])
}

/// `.5` becomes `0.5`.
fn leading_point(found: &Captures) -> String {
    format!("{}0.{}", &found[1], &found[2])
}

/// Reads `$2.50` or `€3k`.
fn money_after_sign(found: &Captures) -> String {
    let scale = found.get(3).map(|scale| scale.as_str());
    money(&found[1], &found[2], scale)
}

/// Reads `5€`.
fn money_before_sign(found: &Captures) -> String {
    money(&found[2], &found[1], None)
}

/// Reads `2024-03-01`.
fn iso_date(found: &Captures) -> String {
    let year = year_or_number(&found[1]);
    let month = MONTHS[value(&found[2]) as usize - 1];
    let day = ordinal(&cardinal(value(&found[3])));
    format!("{month} {day}, {year}")
}

/// Reads `6pm` or `7:15 a.m.`.
fn time_with_am_or_pm(found: &Captures) -> String {
    let hours = cardinal(value(&found[1]));
    let minutes = found.get(2).map_or(0, |minutes| value(minutes.as_str()));
    let a_or_p = found[3].to_uppercase();
    if minutes == 0 {
        format!("{hours} {a_or_p}.M")
    } else {
        format!("{hours} {} {a_or_p}.M", last_two_digits(minutes))
    }
}

/// Reads `7:00` or `18:30`.
fn time(found: &Captures) -> String {
    let hours = value(&found[1]);
    let minutes = value(&found[2]);
    if minutes == 0 && (1..=12).contains(&hours) {
        format!("{} o'clock", cardinal(hours))
    } else {
        format!("{} {}", cardinal(hours), last_two_digits(minutes))
    }
}

/// Reads `555-0100` digit by digit.
fn phone_number(found: &Captures) -> String {
    let groups: Vec<String> = found[0].split('-').map(digits).collect();
    groups.join(", ")
}

/// `1914-1918` becomes `1914 to 1918`.
fn range(found: &Captures) -> String {
    format!("{} to {}", &found[1], &found[2])
}

/// Reads `5%`.
fn percentage(found: &Captures) -> String {
    format!("{} percent", number(&found[1]))
}

/// Reads `22nd`.
fn ordinal_number(found: &Captures) -> String {
    ordinal(&number(&found[1]))
}

/// Reads `May 4`, but not `Room 4` or `May 4,000`.
fn month_and_day(found: &Captures) -> String {
    let month = &found[1];
    let has_more_digits = found.get(3).is_some();
    if has_more_digits || !MONTHS.contains(&month) {
        return found[0].into();
    }
    format!("{month} {}", ordinal(&number(&found[2])))
}

/// Reads `3/4` or the end of `2 1/2`, but no part of a date or of a longer number.
fn fraction(found: &Captures) -> String {
    let before = found.get(1).map_or("", |before| before.as_str());
    if before.ends_with(['/', '.', ',']) || found.get(4).is_some() {
        return found[0].into();
    }
    let is_one = &found[2] == "1";
    let numerator = number(&found[2]);
    let denominator = match &found[3] {
        "2" if is_one => "half".into(),
        "2" => "halves".into(),
        "4" if is_one => "quarter".into(),
        "4" => "quarters".into(),
        other if is_one => ordinal(&number(other)),
        other => ordinal(&number(other)) + "s",
    };
    if before.is_empty() {
        format!("{numerator} {denominator}")
    } else {
        format!("{before}and {numerator} {denominator}")
    }
}

/// Reads `1980s`.
fn decade(found: &Captures) -> String {
    let words = year_or_number(&found[1]);
    match words.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None => format!("{words}s"),
    }
}

/// Reads `1500MB`, if the letters are one of [`UNITS`], and the number of `1920 meters`.
fn measurement(found: &Captures) -> String {
    let word = &found[2];
    if UNIT_NAMES.split(' ').any(|name| word.starts_with(name)) {
        return format!("{} {word}", number(&found[1]));
    }
    let Some((_, unit)) = UNITS.iter().find(|(symbol, _)| *symbol == &found[2]) else {
        return found[0].into();
    };
    let plural = if &found[1] == "1" { "" } else { "s" };
    format!("{} {unit}{plural}", number(&found[1]))
}

fn any_number(found: &Captures) -> String {
    year_or_number(&found[0])
}
