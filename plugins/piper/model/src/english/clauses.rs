//! Turns written text into clauses of plain ASCII words.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use crate::whitespace::collapse_whitespace;

/// Patterns and their replacements, which apply before numbers are spelt out.
#[rustfmt::skip]
const ABBREVIATIONS: [(&str, &str); 24] = [
    (r"\bMr\b\.?", "mister"), (r"\bMrs\b\.?", "missus"), (r"\bMs\b\.?", "miz"),
    (r"\bDr\b\.?", "doctor"), (r"\bProf\.", "professor"), (r"\bCapt\.", "captain"),
    (r"\bSt\b\.? ([A-Z])", "saint $1"), (r"\bSt\b", "street"), (r"\bMt\b\.?", "mount"),
    (r"\bJr\b\.?", "junior"), (r"\bSr\b\.?", "senior"), (r"\bvs\b\.?", "versus"),
    (r"\b[eE]\.g\.", "for example"), (r"\b[iI]\.e\.", "that is"), (r"\betc\b", "et cetera"),
    (r"\b[cC]f\.", "compare"), (r"\b[fF]ig\. ([0-9])", "figure $1"),
    (r"\b[aA]pprox\.", "approximately"), (r"(?:\bNo\. |#)([0-9])", "number $1"),
    (r"°C\b", "° Celsius"), (r"°F\b", "° Fahrenheit"), (r"\bmph\b", "miles per hour"),
    (r"\bkm/h\b", "km per hour"), (r"([a-z]{2})\.(com|org|net|io|gov|edu)\b", "$1 dot $2"),
];
/// Symbols and their replacements, which apply after numbers are spelt out.
#[rustfmt::skip]
const SYMBOLS: [(&str, &str); 12] = [
    ("%", " percent "), ("&", " and "), ("+", " plus "), (" = ", " equals "), ("@", " at "),
    ("×", " times "), ("°", " degrees "), ("--", ", "), (" - ", ", "), ("(", ", "), (")", ", "),
    ("...", ", "),
];

static EXPANSIONS: LazyLock<[(Regex, &str); 24]> = LazyLock::new(|| {
    ABBREVIATIONS.map(|(short, long)| (Regex::new(short).expect("the pattern is valid"), long))
});
/// Letters with dots between them, an initial, a word, or a mark.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"(?<letters>[A-Za-z](?:\.[A-Za-z])+\b\.?|[A-HJ-Z]\.)",
        r"[A-Za-z]+(?:'[A-Za-z]+)*",
        r"(?<mark>[,;:!?]|\.\B)",
    ];
    Regex::new(&alternatives.join("|")).expect("the pattern is valid")
});

/// A word of ASCII letters and inner apostrophes.
#[derive(Debug, PartialEq)]
pub enum Word {
    /// A word written in the usual way.
    Whole(String),
    /// An initial or a dotted abbreviation such as `U.S.`, without its dots.
    Letters(String),
}

/// The words between two punctuation marks.
pub struct Clause {
    /// Never empty.
    pub words: Vec<Word>,
    /// The punctuation after the words. The last clause may have none.
    pub mark: Option<char>,
}

/// Cuts a sentence at its punctuation, and drops whatever cannot be written in ASCII letters.
pub fn clauses(sentence: &str) -> Vec<Clause> {
    let plain = plain(sentence);
    let text = expand(&plain);
    let mut clauses = Vec::new();
    let mut words = Vec::new();
    for token in TOKEN.captures_iter(&text) {
        if token.name("letters").is_some() {
            words.push(Word::Letters(token[0].replace('.', "")));
        } else if token.name("mark").is_none() {
            words.push(Word::Whole(token[0].into()));
        } else if !words.is_empty() {
            clauses.push(Clause {
                words: std::mem::take(&mut words),
                mark: token[0].chars().next(),
            });
        }
    }
    if !words.is_empty() {
        clauses.push(Clause { words, mark: None });
    }
    // A bracket or an abbreviation may have taken the place of the sentence's own mark.
    let ending = plain
        .trim_end_matches(['"', '\'', ')', ']'])
        .chars()
        .next_back()
        .filter(|&mark| ".!?".contains(mark));
    if let Some(last) = clauses.last_mut() {
        last.mark = ending.or(last.mark);
    }
    clauses
}

/// Writes abbreviations, numbers and symbols as words, in that order.
fn expand(text: &str) -> String {
    let mut text = text.to_owned();
    for (abbreviation, words) in EXPANSIONS.iter() {
        text = abbreviation.replace_all(&text, *words).into_owned();
    }
    text = english_numbers::spell_out(&text);
    for (symbol, words) in SYMBOLS {
        text = text.replace(symbol, words);
    }
    text
}

/// Whether a word has letters or digits that [`clauses`] leaves out, as those of another script
/// are.
pub fn is_unreadable(word: &str) -> bool {
    !word.is_ascii() && plain(word).contains(|c: char| c.is_alphanumeric() && !c.is_ascii())
}

/// Removes accents, typographic forms, invisible characters and runs of whitespace.
fn plain(text: &str) -> String {
    let mut plain = String::new();
    let text = english_numbers::with_ascii_digits(text).replace('´', "'");
    for sign in text.nfkd().filter(|&sign| !is_combining_mark(sign)) {
        match sign {
            '‘' | '’' | 'ʼ' => plain.push('\''),
            '“' | '”' | '„' | '«' | '»' => plain.push('"'),
            '‐' | '–' | '−' => plain.push('-'),
            '—' | '―' => plain += "--",
            '⁄' => plain.push('/'),
            'ß' => plain += "ss",
            'æ' | 'Æ' => plain += "ae",
            'œ' | 'Œ' => plain += "oe",
            'þ' | 'Þ' | 'ð' => plain += "th",
            'ø' | 'Ø' => plain.push('o'),
            'ł' | 'Ł' => plain.push('l'),
            'đ' | 'Đ' => plain.push('d'),
            'ı' => plain.push('i'),
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {}
            other => plain.push(other),
        }
    }
    collapse_whitespace(&plain)
}
