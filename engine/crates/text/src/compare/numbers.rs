//! Reads English number words back into digits.
//!
//! A number has several readings. As digits, "nineteen oh five" and "one thousand nine hundred and
//! five" differ only in their spaces, like the two spellings of a compound.

use super::word::Word;

/// The cardinal and the ordinal of each number from 0 to 19.
#[rustfmt::skip]
const SMALL: [[&str; 2]; 20] = [
    ["zero", "zeroth"], ["one", "first"], ["two", "second"], ["three", "third"], ["four", "fourth"],
    ["five", "fifth"], ["six", "sixth"], ["seven", "seventh"], ["eight", "eighth"],
    ["nine", "ninth"], ["ten", "tenth"], ["eleven", "eleventh"], ["twelve", "twelfth"],
    ["thirteen", "thirteenth"], ["fourteen", "fourteenth"], ["fifteen", "fifteenth"],
    ["sixteen", "sixteenth"], ["seventeen", "seventeenth"], ["eighteen", "eighteenth"],
    ["nineteen", "nineteenth"],
];
#[rustfmt::skip]
const LARGE: [([&str; 2], u64); 13] = [
    (["twenty", "twentieth"], 20), (["thirty", "thirtieth"], 30), (["forty", "fortieth"], 40),
    (["fifty", "fiftieth"], 50), (["sixty", "sixtieth"], 60), (["seventy", "seventieth"], 70),
    (["eighty", "eightieth"], 80), (["ninety", "ninetieth"], 90), (["hundred", "hundredth"], 100),
    (["thousand", "thousandth"], 1_000), (["million", "millionth"], 1_000_000),
    (["billion", "billionth"], 1_000_000_000), (["trillion", "trillionth"], 1_000_000_000_000),
];
/// Words after a number that one reading has and another leaves out, as "four fifty" does for
/// $4.50. They are in the spelling that is compared.
#[rustfmt::skip]
const OPTIONAL_AFTER_NUMBER: [&str; 12] = [
    "point", "oclock", "dolar", "dolars", "cent", "cents", "pound", "pounds", "penny", "pense",
    "euro", "euros",
];

pub fn is_number_word(word: &str) -> bool {
    value_of(word).is_some()
}

/// A number word's value, and whether it is an ordinal.
fn value_of(word: &str) -> Option<(u64, bool)> {
    let mut names = SMALL.into_iter().zip(0..).chain(LARGE);
    let (forms, value) = names.find(|(forms, _)| forms.contains(&word))?;
    Some((value, word == forms[1]))
}

/// Replaces the words of each number with one word of digits, which keeps their sound.
pub fn with_digits(words: Vec<Word>) -> Vec<Word> {
    let mut result: Vec<Word> = Vec::new();
    let mut rest = words.as_slice();
    while let Some(first) = rest.first() {
        let follows_number = result.last().is_some_and(Word::is_number);
        let number = match first.spelling.as_str() {
            "oh" | "o" if follows_number => Some((0, 1)),
            _ => leading_number(rest),
        };
        let Some((value, length)) = number else {
            let is_optional = follows_number && OPTIONAL_AFTER_NUMBER.contains(&&*first.spelling);
            result.push(Word {
                is_optional,
                ..first.clone()
            });
            rest = &rest[1..];
            continue;
        };
        let (parts, after) = rest.split_at(length);
        result.push(Word {
            spelling: value.to_string(),
            sound: parts.iter().map(|part| part.sound.as_str()).collect(),
            letters: parts.iter().map(|part| part.letters).sum(),
            ..Word::default()
        });
        rest = after;
    }
    result
}

/// The number that `words` start with, and how many words it has.
fn leading_number(words: &[Word]) -> Option<(u64, usize)> {
    let mut number = Number::default();
    let mut found = None;
    for (index, word) in words.iter().enumerate() {
        let next = words
            .get(index + 1)
            .and_then(|next| value_of(&next.spelling));
        let is_filler = match (word.spelling.as_str(), next) {
            ("a", Some((next, _))) => index == 0 && next >= 100,
            ("and", Some((next, _))) => index > 0 && number.room >= 100 && next < 100,
            _ => false,
        };
        if is_filler {
            continue;
        }
        let Some((value, is_ordinal)) = value_of(&word.spelling) else {
            break;
        };
        if (value == 0 && found.is_some()) || !number.add(value) {
            break;
        }
        found = Some((number.finished + number.group, index + 1));
        if is_ordinal || value == 0 {
            break;
        }
    }
    found
}

/// A number whose words are being read.
struct Number {
    /// The sum of the groups that a word such as "thousand" has ended.
    finished: u64,
    /// The value of the words since then.
    group: u64,
    /// A word can be added to the group if its value is less than this.
    room: u64,
    /// The value of the word that ended the last group.
    last_scale: u64,
}

impl Default for Number {
    fn default() -> Self {
        Self {
            finished: 0,
            group: 0,
            room: 100,
            last_scale: u64::MAX,
        }
    }
}

impl Number {
    /// Takes the next word's value, unless it must begin another number.
    fn add(&mut self, value: u64) -> bool {
        match value {
            0..100 if value < self.room => {
                self.group += value;
                self.room = if value >= 20 { 10 } else { 0 };
            }
            100 if self.group < 100 => {
                self.group = self.group.max(1) * 100;
                self.room = 100;
            }
            1000.. if value < self.last_scale => {
                self.finished += self.group.max(1) * value;
                self.group = 0;
                self.room = 100;
                self.last_scale = value;
            }
            _ => return false,
        }
        true
    }
}
