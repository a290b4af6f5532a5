//! Spells out numbers, and what is written with them: money, times, dates and units.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

#[rustfmt::skip]
const SMALL: [&str; 20] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
];
const TENS: [&str; 8] = [
    "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety",
];
#[rustfmt::skip]
const POWERS: [(u64, &str); 5] = [
    (1_000_000_000_000, "trillion"), (1_000_000_000, "billion"), (1_000_000, "million"), (1_000, "thousand"),
    (100, "hundred"),
];
#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
];
#[rustfmt::skip]
const UNITS: [(&str, &str); 15] = [
    ("km", "kilometer"), ("cm", "centimeter"), ("mm", "millimeter"), ("kg", "kilogram"), ("mg", "milligram"),
    ("ml", "milliliter"), ("ms", "millisecond"), ("lb", "pound"), ("lbs", "pound"), ("oz", "ounce"), ("KB", "kilobyte"),
    ("MB", "megabyte"), ("GB", "gigabyte"), ("TB", "terabyte"), ("°", "degree"),
];
const NUMBER: &str = r"(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)*";

type Reading = fn(&Captures) -> String;

/// In order. `#` stands for a number with its commas and decimals.
static PASSES: LazyLock<Vec<(Regex, Reading)>> = LazyLock::new(|| {
    let passes: [(&str, Reading); 16] = [
        (r"(^|[\s(])[-−]([$£€¥]?\.?[0-9])", |found| {
            format!("{}minus {}", &found[1], &found[2])
        }),
        (r"(^|[\s($£€¥])\.([0-9])", |found| {
            format!("{}0.{}", &found[1], &found[2])
        }),
        (
            r"([$£€¥]) ?(#)(?:( (?:thousand|[mb]illion|trillion)|[kKmMB]|bn)\b)?",
            |found| {
                money(
                    &found[1],
                    &found[2],
                    found.get(3).map(|scale| scale.as_str()),
                )
            },
        ),
        (r"(#) ?([£€¥])", |found| {
            money(&found[2], &found[1], None)
        }),
        (r"\b([0-9]{4})-(0[1-9]|1[0-2])-([0-3][0-9])\b", |found| {
            let month = MONTHS[value(&found[2]) as usize - 1];
            format!(
                "{month} {}, {}",
                ordinal(&cardinal(value(&found[3]))),
                year_or_number(&found[1])
            )
        }),
        (
            r"\b([01]?[0-9]|2[0-4])(?::([0-5][0-9]))? ?([aApP])(?:\.[mM]\b\.?|[mM]\b)",
            |found| {
                let minutes = found
                    .get(2)
                    .map(|minutes| value(minutes.as_str()))
                    .filter(|&minutes| minutes > 0);
                let minutes = minutes
                    .map(|minutes| format!(" {}", pair(minutes)))
                    .unwrap_or_default();
                format!(
                    "{}{minutes} {}.M",
                    cardinal(value(&found[1])),
                    found[3].to_uppercase()
                )
            },
        ),
        (r"\b([01]?[0-9]|2[0-4]):([0-5][0-9])\b", |found| {
            match (value(&found[1]), value(&found[2])) {
                (hours @ 1..=12, 0) => format!("{} o'clock", cardinal(hours)),
                (hours, minutes) => format!("{} {}", cardinal(hours), pair(minutes)),
            }
        }),
        (
            r"\b(?:[0-9]{1,4}-){2,}[0-9]{3,}\b|\b[0-9]{3}-[0-9]{4}\b",
            |found| Vec::from_iter(found[0].split('-').map(digits)).join(", "),
        ),
        (r"([0-9])[-–]([0-9])", |found| {
            format!("{} to {}", &found[1], &found[2])
        }),
        (r"(#) ?%", |found| format!("{} percent", number(&found[1]))),
        (r"(#)(?i:st|nd|rd|th)\b", |found| {
            ordinal(&number(&found[1]))
        }),
        (
            r"\b([A-Z][a-z]+) ([12]?[0-9]|3[01])\b([,.][0-9])?",
            |found| match found.get(3) {
                None if MONTHS.contains(&&found[1]) => {
                    format!("{} {}", &found[1], ordinal(&number(&found[2])))
                }
                _ => found[0].into(),
            },
        ),
        (r"([0-9] |[0-9][/.,])?\b([1-9])/(10|[2-9])\b(/)?", fraction),
        (r"\b([0-9]{1,3}0)'?s\b", |found| {
            let words = year_or_number(&found[1]);
            words
                .strip_suffix('y')
                .map_or_else(|| format!("{words}s"), |stem| format!("{stem}ies"))
        }),
        (r"(#) ?(°|[a-zA-Z]+)", |found| {
            match UNITS.iter().find(|(sign, _)| *sign == &found[2]) {
                Some((_, unit)) => format!(
                    "{} {unit}{}",
                    number(&found[1]),
                    if &found[1] == "1" { "" } else { "s" }
                ),
                None => found[0].into(),
            }
        }),
        ("#", |found| year_or_number(&found[0])),
    ];
    passes
        .map(|(pattern, read)| {
            (
                Regex::new(&pattern.replace('#', NUMBER)).expect("it is valid"),
                read,
            )
        })
        .into()
});

/// A power after a number or a unit of length, or else a character that stands for a number and is no ASCII digit.
static OTHER_FORM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?<base>[0-9]|(?:\b|[0-9])[kcm]?m)(?<power>⁻?[⁰¹²³⁴-⁹]+)|(?<digit>[\p{Nd}--0-9])|\p{No}",
    )
    .expect("it is valid")
});

/// The text with its numbers as words. Everything else stays as it is.
pub fn spell_out(text: &str) -> String {
    let mut text = with_ascii_digits(text);
    for (pattern, read) in PASSES.iter() {
        let replace = |found: &Captures| {
            let words = read(found);
            // Digits that are left are for a later pass, which needs them as they stand.
            if words.contains(|c: char| c.is_ascii_digit()) {
                words
            } else {
                set_apart(&words, &text, found)
            }
        };
        text = pattern.replace_all(&text, replace).into();
    }
    text
}

/// Writes fractions, powers and wide digits in ASCII. Unicode's normalisation alone would make `1½` into `11/2`, and
/// `10²` into `102`.
pub fn with_ascii_digits(text: &str) -> String {
    let normalised = |text: &str| {
        text.nfkc()
            .collect::<String>()
            .replace('⁄', "/")
            .replace('−', "minus ")
    };
    let replace = |found: &Captures| {
        if let Some(power) = found.name("power") {
            let words = match &*normalised(power.as_str()) {
                "2" => "squared".into(),
                "3" => "cubed".into(),
                other => format!("to the power of {other}"),
            };
            return format!("{} {words}", &found["base"]);
        }
        let ascii = normalised(&found[0]);
        if found.name("digit").is_some() {
            ascii
        } else {
            set_apart(&ascii, text, found)
        }
    };
    OTHER_FORM.replace_all(text, replace).into()
}

/// `words`, with a space on each side where the match touches a letter or a digit of `text`.
fn set_apart(words: &str, text: &str, found: &Captures) -> String {
    let place = found.get_match().range();
    let before = if text[..place.start].ends_with(char::is_alphanumeric) {
        " "
    } else {
        ""
    };
    let after = if text[place.end..].starts_with(char::is_alphanumeric) {
        " "
    } else {
        ""
    };
    format!("{before}{words}{after}")
}

/// Only for a few digits, which a pattern has matched.
fn value(digits: &str) -> u64 {
    digits.parse().unwrap_or(0)
}

fn cardinal(number: u64) -> String {
    let (head, rest) = match POWERS.iter().find(|(power, _)| number >= *power) {
        Some((power, name)) => (
            format!("{} {name}", cardinal(number / power)),
            number % power,
        ),
        None if number < 20 => (SMALL[number as usize].into(), 0),
        None => (TENS[number as usize / 10 - 2].into(), number % 10),
    };
    if rest == 0 {
        head
    } else {
        format!("{head} {}", cardinal(rest))
    }
}

fn ordinal(cardinal: &str) -> String {
    #[rustfmt::skip]
    let endings = [
        ("one", "first"), ("two", "second"), ("three", "third"), ("ve", "fth"), ("eight", "eighth"), ("nine", "ninth"),
        ("y", "ieth"),
    ];
    let irregular = endings
        .iter()
        .find_map(|(from, to)| Some(format!("{}{to}", cardinal.strip_suffix(from)?)));
    irregular.unwrap_or_else(|| format!("{cardinal}th"))
}

fn digits(text: &str) -> String {
    Vec::from_iter(
        text.chars()
            .filter_map(|digit| Some(SMALL[digit.to_digit(10)? as usize])),
    )
    .join(" ")
}

/// The second half of a year or a time.
fn pair(number: u64) -> String {
    match number {
        0 => "hundred".into(),
        1..=9 => format!("oh {}", cardinal(number)),
        _ => cardinal(number),
    }
}

fn number(text: &str) -> String {
    let mut parts = text.split('.');
    let whole = parts.next().unwrap_or_default().replace(',', "");
    // With a leading zero, or long and ungrouped, it is a code and no amount.
    let is_code = whole.starts_with('0') || whole.len() > if text.contains(',') { 15 } else { 9 };
    let whole = if is_code {
        digits(&whole)
    } else {
        cardinal(value(&whole))
    };
    Vec::from_iter([whole].into_iter().chain(parts.map(digits))).join(" point ")
}

fn year_or_number(text: &str) -> String {
    match text.parse() {
        Ok(year @ (1100..=1999 | 2010..=2099)) if text.len() == 4 => {
            format!("{} {}", cardinal(year / 100), pair(year % 100))
        }
        _ => number(text),
    }
}

fn fraction(found: &Captures) -> String {
    let before = found.get(1).map_or("", |before| before.as_str());
    if before.ends_with(['/', '.', ',']) || found.get(4).is_some() {
        return found[0].into();
    }
    let part = match (&found[3], &found[2] == "1") {
        ("2", true) => "half".into(),
        ("2", false) => "halves".into(),
        ("4", true) => "quarter".into(),
        ("4", false) => "quarters".into(),
        (other, is_one) => ordinal(&number(other)) + if is_one { "" } else { "s" },
    };
    format!(
        "{before}{}{} {part}",
        if before.is_empty() { "" } else { "and " },
        number(&found[2])
    )
}

fn money(sign: &str, amount: &str, scale: Option<&str>) -> String {
    let [one, many, one_cent, many_cents] = match sign {
        "$" => ["dollar", "dollars", "cent", "cents"],
        "£" => ["pound", "pounds", "penny", "pence"],
        "€" => ["euro", "euros", "cent", "cents"],
        _ => ["yen", "yen", "sen", "sen"],
    };
    let count = |amount: &str, one, many| {
        format!(
            "{} {}",
            number(amount),
            if amount == "1" { one } else { many }
        )
    };
    let scale = scale.map(|scale| match scale {
        "k" | "K" => "thousand",
        "m" | "M" => "million",
        "B" | "bn" => "billion",
        word => word.trim_start(),
    });
    match (
        scale,
        amount.split_once('.').filter(|(_, cents)| cents.len() == 2),
    ) {
        (Some(scale), _) => format!("{} {scale} {many}", number(amount)),
        (None, None) => count(amount, one, many),
        (None, Some((whole, "00"))) => count(whole, one, many),
        (None, Some((whole, cents))) => {
            let cents = count(cents.trim_start_matches('0'), one_cent, many_cents);
            if whole == "0" {
                cents
            } else {
                format!("{} and {cents}", count(whole, one, many))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_people_read_them() {
        for (written, spoken) in [
            ("0 13 40 101", "zero thirteen forty one hundred one"),
            ("1,200,034", "one million two hundred thousand thirty four"),
            ("-3.14 .5", "minus three point one four zero point five"),
            (
                "1st 22nd 12th 30th 100th",
                "first twenty second twelfth thirtieth one hundredth",
            ),
            (
                "1905 1900 2004 2031",
                "nineteen oh five nineteen hundred two thousand four twenty thirty one",
            ),
            (
                "1980s 1914-1918",
                "nineteen eighties nineteen fourteen to nineteen eighteen",
            ),
            (
                "$1 £0.01 $2.50",
                "one dollar one penny two dollars and fifty cents",
            ),
            (
                "$1.5 million €3k 5€",
                "one point five million dollars three thousand euros five euros",
            ),
            (
                "7:00 9:05 18:30",
                "seven o'clock nine oh five eighteen thirty",
            ),
            ("6pm 7:15 a.m.", "six P.M seven fifteen A.M"),
            (
                "May 4 2024-03-01",
                "May fourth March first, twenty twenty four",
            ),
            ("3/4 or 2 1/2", "three quarters or two and one half"),
            (
                "1 km 1500MB mp3",
                "one kilometer one thousand five hundred megabytes mp three",
            ),
            (
                "007 555-0100",
                "zero zero seven five five five, zero one zero zero",
            ),
            (
                "It is 3.05, or 1,000,000 (5%).",
                "It is three point zero five, or one million (five percent).",
            ),
            ("1½ 2⅓ １２", "one and one half two and one third twelve"),
            ("10² 2¹⁰ H₂O", "ten squared two to the power of ten H two O"),
        ] {
            assert_eq!(spell_out(written), spoken);
        }
        assert_eq!(
            spell_out(&"9".repeat(40))
                .split_whitespace()
                .collect::<Vec<_>>(),
            ["nine"; 40]
        );
    }
}
