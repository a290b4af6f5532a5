//! The English words for one number, as a cardinal, an ordinal, a year or a row of digits.

#[rustfmt::skip]
const SMALL: [&str; 20] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
];
const TENS: [&str; 8] = [
    "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety",
];
#[rustfmt::skip]
const POWERS: [(u64, &str); 5] = [
    (1_000_000_000_000, "trillion"), (1_000_000_000, "billion"), (1_000_000, "million"),
    (1_000, "thousand"), (100, "hundred"),
];
/// The endings of cardinals whose ordinal is not made by adding "th", with their replacements.
const ORDINAL_ENDINGS: [(&str, &str); 7] = [
    ("one", "first"),
    ("two", "second"),
    ("three", "third"),
    ("ve", "fth"),
    ("eight", "eighth"),
    ("nine", "ninth"),
    ("y", "ieth"),
];
/// The most digits of an amount written with commas. A longer number is read digit by digit.
const MAX_GROUPED_DIGITS: usize = 15;
/// The most digits of an amount written without commas.
const MAX_UNGROUPED_DIGITS: usize = 9;

/// Parses a few digits that a pattern has matched, and that therefore fit in a `u64`.
pub fn value(digits: &str) -> u64 {
    digits.parse().unwrap_or(0)
}

/// Gives "one hundred one" for 101.
pub fn cardinal(number: u64) -> String {
    for (power, name) in POWERS {
        if number >= power {
            let head = format!("{} {name}", cardinal(number / power));
            return with_remainder(head, number % power);
        }
    }
    if number < 20 {
        return SMALL[number as usize].into();
    }
    with_remainder(TENS[number as usize / 10 - 2].into(), number % 10)
}

fn with_remainder(head: String, remainder: u64) -> String {
    if remainder == 0 {
        head
    } else {
        format!("{head} {}", cardinal(remainder))
    }
}

/// Turns "twenty two" into "twenty second".
pub fn ordinal(cardinal: &str) -> String {
    for (ending, replacement) in ORDINAL_ENDINGS {
        if let Some(stem) = cardinal.strip_suffix(ending) {
            return format!("{stem}{replacement}");
        }
    }
    format!("{cardinal}th")
}

/// Names each digit of `text`, and skips any other character.
pub fn digits(text: &str) -> String {
    let names: Vec<&str> = text
        .chars()
        .filter_map(|character| character.to_digit(10))
        .map(|digit| SMALL[digit as usize])
        .collect();
    names.join(" ")
}

/// The second half of a year or a time, such as "oh five".
pub fn last_two_digits(number: u64) -> String {
    match number {
        0 => "hundred".into(),
        1..=9 => format!("oh {}", cardinal(number)),
        _ => cardinal(number),
    }
}

/// Reads a number that may have commas and decimal points.
pub fn number(text: &str) -> String {
    let mut parts = text.split('.');
    let whole = parts.next().unwrap_or_default().replace(',', "");
    let max_digits = if text.contains(',') {
        MAX_GROUPED_DIGITS
    } else {
        MAX_UNGROUPED_DIGITS
    };
    // A number with a leading zero, or a very long one, is a code and not an amount.
    let is_code = whole.starts_with('0') || whole.len() > max_digits;
    let mut words = if is_code {
        digits(&whole)
    } else {
        cardinal(value(&whole))
    };
    for decimals in parts {
        words += " point ";
        words += &digits(decimals);
    }
    words
}

/// As [`number`], but reads a likely year in two halves, such as "nineteen oh five".
pub fn year_or_number(text: &str) -> String {
    match text.parse() {
        Ok(year @ (1100..=1999 | 2010..=2099)) if text.len() == 4 => {
            format!("{} {}", cardinal(year / 100), last_two_digits(year % 100))
        }
        _ => number(text),
    }
}
