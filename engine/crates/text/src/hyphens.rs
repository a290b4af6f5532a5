//! Decides what a hyphen at the end of a line means.

use crate::words::is_listed;

/// Words that nearly always keep their hyphen when they start a compound.
const COMPOUND_STARTS: &str = "self well half twenty thirty forty fifty sixty seventy eighty \
    ninety great good old high long short full part";
/// Endings that make one word with any of the [`COMPOUND_STARTS`], as in `self-ish`.
const ENDINGS: &str = "ish ishly ishness less lessly ness er ers est ly ing ings ed en ened \
    ening age ner ners nership way ways";
/// Words before which a hyphen stands for a part that is left out, as in `pre- and post-war`.
const CONJUNCTIONS: &str = "and und oder bzw sowie";

/// What stands between the last word of a line that ends with a hyphen, and the next word.
#[derive(PartialEq)]
pub enum Joint {
    /// The two are parts of one word.
    Nothing,
    /// The two form a compound.
    Hyphen,
    /// The two are separate words, and the first keeps its hyphen.
    HyphenAndSpace,
}

/// `line` ends with the letters before the hyphen, and `next_line` starts with a letter.
pub fn joint(line: &str, next_line: &str) -> Joint {
    let before_word = line.trim_end_matches(char::is_alphabetic);
    let first = &line[before_word.len()..];
    let mut next_words = next_line.split(|c: char| !c.is_alphabetic());
    let second = next_words.next().unwrap_or_default();
    if is_listed(CONJUNCTIONS, second) && !next_line[second.len()..].starts_with('-') {
        return Joint::HyphenAndSpace;
    }

    let is_in_capitals =
        !first.contains(char::is_lowercase) && !second.contains(char::is_lowercase);
    let is_before_name = second.starts_with(char::is_uppercase) && !is_in_capitals;
    let has_other_hyphens =
        before_word.ends_with('-') || next_line[second.len()..].starts_with('-');
    let is_usual_compound =
        is_listed(COMPOUND_STARTS, &first.to_lowercase()) && !is_listed(ENDINGS, second);
    let is_one_letter = first.chars().count() < 2;
    if is_before_name || has_other_hyphens || is_usual_compound || is_one_letter {
        Joint::Hyphen
    } else {
        Joint::Nothing
    }
}
