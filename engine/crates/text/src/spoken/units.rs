//! Reads the units after numbers, and the time zones after times.

use super::context::{Before, skip_inner_full_stop, spaced};
use super::language::Language;
use crate::lookahead::{Decided, Lookahead};
use crate::words::{is_listed, last_word};

/// Each unit's symbols, and its names in English and in German. A name gives its singular and its
/// plural, unless they are the same. Longer symbols come before those that they start with.
#[rustfmt::skip]
const UNITS: [(&str, &str, &str); 63] = [
    ("km/h kph", "kilometer per hour|kilometers per hour", "Kilometer pro Stunde"),
    ("m/s", "meter per second|meters per second", "Meter pro Sekunde"),
    ("mph", "mile per hour|miles per hour", "Meile pro Stunde|Meilen pro Stunde"),
    ("km²", "square kilometer|square kilometers", "Quadratkilometer"),
    ("cm²", "square centimeter|square centimeters", "Quadratzentimeter"),
    ("m² qm", "square meter|square meters", "Quadratmeter"),
    ("m³", "cubic meter|cubic meters", "Kubikmeter"),
    ("ft² sqft", "square foot|square feet", "Quadratfuß"),
    ("kn kt kts", "knot|knots", "Knoten"),
    ("rpm", "revolution per minute|revolutions per minute", "Umdrehung pro Minute|Umdrehungen pro Minute"),
    ("fps", "frame per second|frames per second", "Bild pro Sekunde|Bilder pro Sekunde"),
    ("psi", "pound per square inch|pounds per square inch", "Pfund pro Quadratzoll"),
    ("hPa", "hectopascal|hectopascals", "Hektopascal"),
    ("kPa", "kilopascal|kilopascals", "Kilopascal"),
    ("km", "kilometer|kilometers", "Kilometer"),
    ("cm", "centimeter|centimeters", "Zentimeter"),
    ("mm", "millimeter|millimeters", "Millimeter"),
    ("nm", "nanometer|nanometers", "Nanometer"),
    ("m", "meter|meters", "Meter"),
    ("mi", "mile|miles", "Meile|Meilen"),
    ("ft", "foot|feet", "Fuß"),
    ("in", "inch|inches", "Zoll"),
    ("yd yds", "yard|yards", "Yard"),
    ("kg", "kilogram|kilograms", "Kilogramm"),
    ("mg", "milligram|milligrams", "Milligramm"),
    ("µg μg mcg", "microgram|micrograms", "Mikrogramm"),
    ("g", "gram|grams", "Gramm"),
    ("lb lbs", "pound|pounds", "Pfund"),
    ("oz", "ounce|ounces", "Unze|Unzen"),
    ("ml mL", "milliliter|milliliters", "Milliliter"),
    ("l L", "liter|liters", "Liter"),
    ("gal", "gallon|gallons", "Gallone|Gallonen"),
    ("qt", "quart|quarts", "Quart"),
    ("tsp", "teaspoon|teaspoons", "Teelöffel"),
    ("tbsp Tbsp", "tablespoon|tablespoons", "Esslöffel"),
    ("ms", "millisecond|milliseconds", "Millisekunde|Millisekunden"),
    ("s sec secs Sek", "second|seconds", "Sekunde|Sekunden"),
    ("min mins Min", "minute|minutes", "Minute|Minuten"),
    ("h hr hrs Std", "hour|hours", "Stunde|Stunden"),
    ("wk wks", "week|weeks", "Woche|Wochen"),
    ("mo mos", "month|months", "Monat|Monate"),
    ("yr yrs", "year|years", "Jahr|Jahre"),
    ("°C ℃", "degree Celsius|degrees Celsius", "Grad Celsius"),
    ("°F ℉", "degree Fahrenheit|degrees Fahrenheit", "Grad Fahrenheit"),
    ("kB KB", "kilobyte|kilobytes", "Kilobyte"),
    ("MB", "megabyte|megabytes", "Megabyte"),
    ("GB", "gigabyte|gigabytes", "Gigabyte"),
    ("TB", "terabyte|terabytes", "Terabyte"),
    ("Mbps Mbit/s", "megabit per second|megabits per second", "Megabit pro Sekunde"),
    ("Gbps Gbit/s", "gigabit per second|gigabits per second", "Gigabit pro Sekunde"),
    ("Hz", "hertz", "Hertz"),
    ("kHz", "kilohertz", "Kilohertz"),
    ("MHz", "megahertz", "Megahertz"),
    ("GHz", "gigahertz", "Gigahertz"),
    ("kWh", "kilowatt hour|kilowatt hours", "Kilowattstunde|Kilowattstunden"),
    ("kW", "kilowatt|kilowatts", "Kilowatt"),
    ("MW", "megawatt|megawatts", "Megawatt"),
    ("hp", "horsepower", "Pferdestärke|Pferdestärken"),
    ("W", "watt|watts", "Watt"),
    ("V", "volt|volts", "Volt"),
    ("mAh", "milliamp hour|milliamp hours", "Milliamperestunde|Milliamperestunden"),
    ("dB", "decibel|decibels", "Dezibel"),
    ("kcal", "kilocalorie|kilocalories", "Kilokalorie|Kilokalorien"),
];
/// Directly after a number these mean something else, as in `the 90s` and `5m users`.
const NEED_A_SPACE: &str = "s m l";
const TIME_ZONES: &str = "UTC GMT EST EDT CST CDT MST MDT PST PDT AKST AKDT HST ET CT MT PT BST IST \
    CET CEST EET EEST WET MSK JST KST SGT HKT AEST AEDT ACST AWST NZST NZDT MEZ MESZ";
/// After a word in lower case, these are zones even with no time before them.
const UNMISTAKABLE_ZONES: &str = "UTC GMT EST EDT CST CDT MST MDT PST PDT CET CEST AEST AEDT JST";
const TIME_ENDINGS: [&str; 7] = ["am", "pm", "a.m.", "p.m.", "noon", "midnight", "uhr"];

/// Passes a unit's symbol after a number, and returns the unit's name.
pub fn read_unit(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    let has_names = matches!(before.language, Language::English | Language::German);
    let Some(amount) = amount_before(before).filter(|_| has_names) else {
        return Ok(None);
    };
    let is_attached = !before.last_char().is_whitespace();
    let is_square = before.language == Language::English && eat_square(ahead)?;
    for (symbols, english, german) in UNITS {
        let Some(symbol) = ahead.eat_word_of(symbols)? else {
            continue;
        };
        if (is_attached && is_listed(NEED_A_SPACE, symbol)) || is_other_word(symbol, *ahead)? {
            return Ok(None);
        }
        if symbol == "in" && !is_square && !is_inch(before, *ahead)? {
            return Ok(None);
        }
        skip_inner_full_stop(ahead)?;
        let names = if before.language == Language::German {
            german
        } else {
            english
        };
        let (singular, plural) = names.split_once('|').unwrap_or((names, names));
        let lead = before.text.trim_end().trim_end_matches(amount);
        // In "a 5 km walk", the unit describes the noun after it.
        let is_attribute = is_listed("a an A An", last_word(lead.trim_end()))
            && before.language == Language::English;
        let name = if amount == "1" || is_attribute {
            singular
        } else {
            plural
        };
        let space = if is_attached { " " } else { "" };
        let square = if is_square { "square " } else { "" };
        return Ok(Some(format!("{space}{square}{name}")));
    }
    Ok(None)
}

/// Passes the first word of `sq ft` or `sq. mi.`.
fn eat_square(ahead: &mut Lookahead) -> Decided<bool> {
    Ok(ahead.eat("sq ")? || ahead.eat("sq. ")?)
}

/// Whether `in` is the unit, as in `6 ft 2 in` and `12 in. wide`, and not the preposition.
fn is_inch(before: &Before, mut after: Lookahead) -> Decided<bool> {
    let follows_feet = before.last_words(2).any(|word| word.ends_with("ft"));
    Ok(follows_feet || (after.eat(". ")? && after.is_at(char::is_lowercase)?))
}

/// The number that leads up to this place, unless it is money or the end of a name such as `MP3`.
fn amount_before<'a>(before: &Before<'a>) -> Option<&'a str> {
    let text = before
        .text
        .strip_suffix(char::is_whitespace)
        .unwrap_or(before.text);
    if !text.ends_with(char::is_numeric) {
        return None;
    }
    let lead = text.trim_end_matches(|c: char| c.is_numeric() || ".,/-–".contains(c));
    let is_other = lead.ends_with(|c: char| c.is_alphabetic() || "$€£¥".contains(c));
    (!is_other).then(|| &text[lead.len()..])
}

/// Whether the symbol is an initial or starts a longer word, as in `12 W. Main` and `3 g-forces`.
fn is_other_word(symbol: &str, mut after: Lookahead) -> Decided<bool> {
    if symbol.len() > 1 {
        return Ok(false);
    }
    let is_capital = symbol.starts_with(char::is_uppercase);
    match after.take()? {
        Some('-' | '\'' | '’') => after.is_at(char::is_alphabetic),
        Some('.') if after.is_at(char::is_alphabetic)? => Ok(true),
        Some('.' | ' ') if is_capital => {
            after.take_spaces()?;
            after.is_at(|c| c.is_uppercase() || c.is_numeric())
        }
        _ => Ok(false),
    }
}

/// Passes a time zone's abbreviation, and returns its letters one by one.
pub fn read_time_zone(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    if !ahead.is_at(|c| c.is_ascii_uppercase())? {
        return Ok(None);
    }
    let zones = if follows_time(before) {
        TIME_ZONES
    } else if before.word().starts_with(char::is_lowercase) {
        UNMISTAKABLE_ZONES
    } else {
        return Ok(None);
    };
    Ok(ahead.eat_word_of(zones)?.map(spaced))
}

fn follows_time(before: &Before) -> bool {
    let text = before
        .text
        .trim_end_matches([' ', '\u{a0}', '\u{202f}', '\n', '(']);
    if text.len() == before.text.len() {
        return false;
    }
    let text = text.to_lowercase();
    let has_time_ending = |ending: &&str| {
        text.strip_suffix(ending)
            .is_some_and(|lead| !lead.ends_with(char::is_alphabetic))
    };
    text.ends_with(|c: char| c.is_ascii_digit())
        || TIME_ENDINGS.iter().any(has_time_ending)
        || is_listed("in to", before.word())
}
