//! Turns written text into clauses of plain ASCII words.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// Before numbers are spelt.
#[rustfmt::skip]
const ABBREVIATIONS: [(&str, &str); 24] = [
    (r"\bMr\b\.?", "mister"), (r"\bMrs\b\.?", "missus"), (r"\bMs\b\.?", "miz"), (r"\bDr\b\.?", "doctor"),
    (r"\bProf\.", "professor"), (r"\bCapt\.", "captain"), (r"\bSt\b\.? ([A-Z])", "saint $1"), (r"\bSt\b", "street"),
    (r"\bMt\b\.?", "mount"), (r"\bJr\b\.?", "junior"), (r"\bSr\b\.?", "senior"), (r"\bvs\b\.?", "versus"),
    (r"\b[eE]\.g\.", "for example"), (r"\b[iI]\.e\.", "that is"), (r"\betc\b", "et cetera"), (r"\b[cC]f\.", "compare"),
    (r"\b[fF]ig\. ([0-9])", "figure $1"), (r"\b[aA]pprox\.", "approximately"), (r"(?:\bNo\. |#)([0-9])", "number $1"),
    (r"°C\b", "° Celsius"), (r"°F\b", "° Fahrenheit"), (r"\bmph\b", "miles per hour"), (r"\bkm/h\b", "km per hour"),
    (r"([a-z]{2})\.(com|org|net|io|gov|edu)\b", "$1 dot $2"),
];
#[rustfmt::skip]
const SYMBOLS: [(&str, &str); 12] = [
    ("%", " percent "), ("&", " and "), ("+", " plus "), (" = ", " equals "), ("@", " at "), ("×", " times "),
    ("°", " degrees "), ("--", ", "), (" - ", ", "), ("(", ", "), (")", ", "), ("...", ", "),
];

static EXPANSIONS: LazyLock<[(Regex, &str); 24]> = LazyLock::new(|| {
    ABBREVIATIONS.map(|(short, long)| (Regex::new(short).expect("it is valid"), long))
});
/// Letters with dots between them, an initial, a word, or a mark.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?<letters>[A-Za-z](?:\.[A-Za-z])+\b\.?|[A-HJ-Z]\.)|[A-Za-z]+(?:'[A-Za-z]+)*|(?<mark>[,;:!?]|\.\B)")
        .expect("it is valid")
});

#[derive(Debug, PartialEq)]
pub enum Word {
    Whole(String),
    Letters(String),
}

pub struct Clause {
    pub words: Vec<Word>,
    pub mark: Option<char>,
}

pub fn clauses(sentence: &str) -> Vec<Clause> {
    let plain = plain(sentence);
    let text = EXPANSIONS
        .iter()
        .fold(plain.clone(), |text, (short, long)| {
            short.replace_all(&text, *long).into()
        });
    let text = SYMBOLS
        .iter()
        .fold(english_numbers::spell_out(&text), |text, (sign, words)| {
            text.replace(sign, words)
        });
    let (mut clauses, mut words) = (Vec::new(), Vec::new());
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
    clauses.extend((!words.is_empty()).then_some(Clause { words, mark: None }));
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

/// Whether a word has letters or digits that [`clauses`] leaves out, as those of another script are.
pub fn is_unreadable(word: &str) -> bool {
    !word.is_ascii() && plain(word).contains(|c: char| c.is_alphanumeric() && !c.is_ascii())
}

/// With no accents, typographic forms, invisible characters or runs of space.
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
    Vec::from_iter(plain.split_whitespace()).join(" ")
}
