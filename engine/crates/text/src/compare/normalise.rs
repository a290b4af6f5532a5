//! Turns a text into words that do not depend on its case, punctuation or conventions.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::word::Word;
use super::{english, numbers};
use crate::chars::{SOFT_HYPHEN, is_unspaced};
use crate::tags::{SpanKind, spans};

/// Signs that are read as a few words, in any language.
const SIGNS: &str = "&+=%@$€£¥°§";
const MAX_WORDS_PER_SIGN: usize = 3;
const MAX_WORDS_PER_DIGIT: usize = 2;
/// A word in capitals that is no longer than this is probably read letter by letter.
const MAX_INITIALISM_LETTERS: usize = 4;
/// The name of a letter or a digit is about as long as a word of this many letters.
const LETTERS_PER_NAME: usize = 3;

pub fn normalise(text: &str, is_english: bool) -> Vec<Word> {
    let mut words = Vec::new();
    for (range, kind) in spans(text) {
        let span = &text[range];
        match kind {
            SpanKind::Plain => words.extend(plain_words(span, is_english)),
            SpanKind::Tag => {
                let spoken = plain_words(span, is_english).into_iter();
                words.extend(spoken.map(|word| Word {
                    is_optional: true,
                    ..word
                }));
            }
            SpanKind::Phonemes => words.push(Word {
                stands_for: span.split_whitespace().count() + 1,
                ..Word::new(span, false)
            }),
        }
    }
    words
}

fn plain_words(text: &str, is_english: bool) -> Vec<Word> {
    let text = if is_english {
        english_numbers::spell_out(text)
    } else {
        english_numbers::with_ascii_digits(text)
    };
    let text: String = text.nfkc().filter(|&c| c != SOFT_HYPHEN).collect();
    let text = text.replace(['’', 'ʼ'], "'");
    let is_all_capitals = !text.contains(char::is_lowercase);

    let mut words = Vec::new();
    for (written, starts_sentence) in split(&text) {
        let lower = written.to_lowercase();
        let first = words.len();
        if is_english {
            words.extend(english::words_for(&lower));
        } else {
            words.push(word_in_any_language(&lower));
        }
        if let [word] = &mut words[first..] {
            word.is_name = !starts_sentence && written.starts_with(char::is_uppercase);
            if is_initialism(written) && !is_all_capitals {
                word.letters *= LETTERS_PER_NAME;
            }
        }
    }
    if is_english {
        words = numbers::with_digits(english::expand_phrases(words));
    }
    words
}

/// The words for a number or a sign are known only in English.
fn word_in_any_language(lower: &str) -> Word {
    let mut word = Word::new(&lower.replace('\'', "").replace('ß', "ss"), false);
    if word.is_number() {
        word.stands_for = MAX_WORDS_PER_DIGIT * lower.len() + 1;
        word.letters *= LETTERS_PER_NAME;
    } else if lower.starts_with(|c| SIGNS.contains(c)) {
        word.stands_for = MAX_WORDS_PER_SIGN;
        word.is_optional = true;
    }
    word
}

fn is_initialism(written: &str) -> bool {
    (2..=MAX_INITIALISM_LETTERS).contains(&written.len())
        && written.chars().all(|c| c.is_ascii_uppercase())
}

/// What a character does to the word that is being read.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Letter,
    Digit,
    /// A word by itself.
    Single,
    /// A part of the word before it, if there is one.
    Mark,
    Separator,
}

fn class_of(c: char) -> Class {
    if is_combining_mark(c) || c == '\'' {
        Class::Mark
    } else if c.is_ascii_digit() {
        Class::Digit
    } else if SIGNS.contains(c) || (c.is_alphanumeric() && is_unspaced(c)) {
        Class::Single
    } else if c.is_alphanumeric() {
        Class::Letter
    } else {
        Class::Separator
    }
}

/// Each word as it is written, and whether it is the first of its sentence.
fn split(text: &str) -> Vec<(&str, bool)> {
    let mut words = Vec::new();
    let mut starts_sentence = true;
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let class = class_of(first);
        let tail = &rest[first.len_utf8()..];
        if matches!(class, Class::Separator | Class::Mark) {
            starts_sentence |= matches!(first, '.' | '!' | '?');
            rest = tail;
            continue;
        }
        let continues =
            |c| class_of(c) == Class::Mark || (class_of(c) == class && class != Class::Single);
        let (word, after) = rest.split_at(rest.len() - tail.trim_start_matches(continues).len());
        words.push((word.trim_end_matches('\''), starts_sentence));
        starts_sentence = false;
        rest = after;
    }
    words
}
