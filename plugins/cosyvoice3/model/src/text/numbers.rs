//! Runs of digits as English words, in the wording of Python's `inflect`, which the publisher uses.

use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

use super::markup::Markup;

#[rustfmt::skip]
const UNDER_TWENTY: [&str; 20] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
];
const TENS: [&str; 8] = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];
#[rustfmt::skip]
const SCALES: [&str; 12] = [
    "", " thousand", " million", " billion", " trillion", " quadrillion", " quintillion", " sextillion", " septillion",
    " octillion", " nonillion", " decillion",
];

/// Spells every run of digits that is outside markup.
pub(super) fn spell(text: &str, markup: &Markup) -> String {
    let (mut spelt, mut atoms) = (String::new(), markup.atoms(text).peekable());
    while atoms.peek().is_some() {
        let digits: Vec<_> = std::iter::from_fn(|| atoms.next_if_map(|atom| digit(atom).ok_or(atom))).collect();
        if !digits.is_empty() {
            spelt += &number(&digits);
        }
        spelt.extend(atoms.next());
    }
    spelt
}

/// The value of a decimal digit of any script. Unicode lays them all out in rows of ten, from zero.
fn digit(atom: &str) -> Option<u8> {
    let row_so_far =
        ('\0'..=atom.parse().ok()?).rev().take_while(|c| c.general_category() == GeneralCategory::DecimalNumber);
    row_so_far.count().checked_sub(1).map(|place| (place % 10) as u8)
}

fn number(digits: &[u8]) -> String {
    let significant = &digits[digits.iter().take_while(|&&digit| digit == 0).count()..];
    if significant.is_empty() {
        return UNDER_TWENTY[0].to_owned();
    }
    if significant.len() > 3 * SCALES.len() {
        return digits.iter().map(|&digit| UNDER_TWENTY[usize::from(digit)]).collect::<Vec<_>>().join(" ");
    }
    let mut words = String::new();
    for (scale, group) in significant.rchunks(3).enumerate().rev() {
        let value = group.iter().fold(0, |value, &digit| 10 * value + usize::from(digit));
        if value == 0 {
            continue;
        }
        if !words.is_empty() {
            words += if scale == 0 && value < 100 { " and " } else { ", " };
        }
        words += &under_thousand(value);
        words += SCALES[scale];
    }
    words
}

fn under_thousand(value: usize) -> String {
    match (value / 100, value % 100) {
        (0, 0..20) => UNDER_TWENTY[value].to_owned(),
        (0, _) if value.is_multiple_of(10) => TENS[value / 10 - 2].to_owned(),
        (0, _) => format!("{}-{}", TENS[value / 10 - 2], UNDER_TWENTY[value % 10]),
        (hundreds, 0) => format!("{} hundred", UNDER_TWENTY[hundreds]),
        (hundreds, rest) => format!("{} hundred and {}", UNDER_TWENTY[hundreds], under_thousand(rest)),
    }
}
