//! Spells out numbers, and what is written with them: money, times, dates and units.

#![warn(missing_docs)]

mod money;
mod passes;
mod words;

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use crate::passes::{PASSES, Pass};
pub use crate::words::{cardinal, ordinal};

/// A power after a number or a unit of length, or else a character that stands for a number and is
/// no ASCII digit.
static OTHER_FORM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?<base>[0-9]|(?:\b|[0-9])[kcm]?m)(?<power>⁻?[⁰¹²³⁴-⁹]+)|(?<digit>[\p{Nd}--0-9])|\p{No}",
    )
    .expect("the pattern is valid")
});

/// The text with its numbers as words. Everything else stays as it is.
pub fn spell_out(text: &str) -> String {
    let mut text = with_ascii_digits(text);
    for Pass { pattern, read } in PASSES.iter() {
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

/// Writes fractions, powers and wide digits in ASCII. Unicode's normalisation alone would make `1½`
/// into `11/2`, and `10²` into `102`.
pub fn with_ascii_digits(text: &str) -> String {
    OTHER_FORM
        .replace_all(text, |found: &Captures| ascii_form(text, found))
        .into()
}

/// The replacement for one match of [`OTHER_FORM`] in `text`.
fn ascii_form(text: &str, found: &Captures) -> String {
    if let Some(power) = found.name("power") {
        let base = &found["base"];
        return match normalised(power.as_str()).as_str() {
            "2" => format!("{base} squared"),
            "3" => format!("{base} cubed"),
            other => format!("{base} to the power of {other}"),
        };
    }
    let ascii = normalised(&found[0]);
    if found.name("digit").is_some() {
        ascii
    } else {
        set_apart(&ascii, text, found)
    }
}

/// NFKC, with the fraction slash and the minus sign in ASCII too.
fn normalised(text: &str) -> String {
    let text: String = text.nfkc().collect();
    text.replace('⁄', "/").replace('−', "minus ")
}

/// `words`, with a space on each side where the match touches a letter or a digit of `text`.
fn set_apart(words: &str, text: &str, found: &Captures) -> String {
    let place = found.get_match().range();
    let mut spaced = String::from(words);
    if text[..place.start].ends_with(char::is_alphanumeric) {
        spaced.insert(0, ' ');
    }
    if text[place.end..].starts_with(char::is_alphanumeric) {
        spaced.push(' ');
    }
    spaced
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
            ("1920 meters", "one thousand nine hundred twenty meters"),
            ("1½ 2⅓ １２", "one and one half two and one third twelve"),
            ("10² 2¹⁰ H₂O", "ten squared two to the power of ten H two O"),
        ] {
            assert_eq!(spell_out(written), spoken);
        }
    }

    #[test]
    fn a_very_long_number_is_read_digit_by_digit() {
        let spoken = spell_out(&"9".repeat(40));
        let words: Vec<&str> = spoken.split_whitespace().collect();
        assert_eq!(words, ["nine"; 40]);
    }
}
