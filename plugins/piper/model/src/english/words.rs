//! A word's sounds: from the dictionary, else from parts that are in it, else from its letters.

use super::dictionary::Dictionary;
use super::letter_rules;
use super::phone::{Phone, demoted, phones, with_ending};

#[rustfmt::skip]
const SUFFIXES: [(&str, &str); 25] = [
    ("'s", "Z"), ("'ll", "AH L"), ("'d", "D"), ("'ve", "AH V"), ("'re", "ER"), ("s", "Z"),
    ("es", "Z"), ("ed", "D"), ("ing", "IH NG"), ("ly", "L IY"), ("er", "ER"), ("est", "AH S T"),
    ("ness", "N AH S"), ("less", "L AH S"), ("ful", "F AH L"), ("ment", "M AH N T"),
    ("able", "AH B AH L"), ("ish", "IH SH"), ("ism", "IH2 Z AH M"), ("ist", "IH S T"),
    ("ize", "AY2 Z"), ("ise", "AY2 Z"), ("ify", "IH F AY2"), ("ous", "AH S"), ("y", "IY"),
];
#[rustfmt::skip]
const PREFIXES: [(&str, &str); 12] = [
    ("un", "AH2 N"), ("re", "R IY2"), ("de", "D IY2"), ("dis", "D IH S"), ("mis", "M IH S"),
    ("non", "N AA2 N"), ("pre", "P R IY2"), ("sub", "S AH2 B"), ("anti", "AE2 N T IY"),
    ("multi", "M AH2 L T IY"), ("bio", "B AY2 OW"), ("nano", "N AE2 N OW"),
];
/// British spellings with their American forms, since the dictionary is American.
#[rustfmt::skip]
const RESPELLINGS: [(&str, &str); 9] = [
    ("our", "or"), ("ise", "ize"), ("isi", "izi"), ("isa", "iza"), ("yse", "yze"), ("tre", "ter"),
    ("ence", "ense"), ("ae", "e"), ("oe", "e"),
];
/// Capitals that are read as letters, although the dictionary has them as words.
const INITIALISMS: [&str; 14] = [
    "US", "AI", "ID", "UN", "EU", "LA", "PM", "OS", "UI", "IP", "ETA", "API", "URL", "CLI",
];
/// The dictionary's shortest entries are mostly names and abbreviations, which make false parts.
const SHORTEST_PART: usize = 3;
/// Each step of a derivation multiplies the search.
const MAX_STEPS: usize = 3;
/// A longer word is not searched for known parts.
const LONGEST_DERIVED: usize = 30;
/// An unknown word in capitals is read as letters if it has no more than this many.
const LONGEST_INITIALISM: usize = 4;

/// The phones of a word that has only ASCII letters and inner apostrophes.
pub fn pronounce(dictionary: &Dictionary, word: &str) -> Vec<Phone> {
    let lower = word.to_ascii_lowercase();
    if word.len() == 1 || is_initialism(word) {
        return dictionary.spell(word);
    }
    if let Some(capitals) = capitals_before_s(word) {
        return with_ending(pronounce(dictionary, capitals), "Z");
    }
    if let Some(found) = dictionary.look_up(&lower) {
        return found;
    }
    let parts = camel_case_parts(word);
    if parts.len() > 1 {
        return parts
            .into_iter()
            .flat_map(|part| pronounce(dictionary, part))
            .collect();
    }
    let letters = lower.replace('\'', "");
    let has_vowel = letters.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    if !has_vowel || (is_capitals(word) && word.len() <= LONGEST_INITIALISM) {
        return dictionary.spell(&letters);
    }
    if word.len() <= LONGEST_DERIVED {
        for steps in 1..=MAX_STEPS {
            if let Some(derived) = derive(dictionary, &lower, steps) {
                return derived;
            }
        }
    }
    guess(&letters)
}

/// The capitals of a plural or a possessive such as `GPUs` or `A's`, but not of `As`.
fn capitals_before_s(word: &str) -> Option<&str> {
    let stem = word.strip_suffix('s')?.trim_end_matches('\'');
    if is_capitals(stem) && (stem.len() > 1 || word.contains('\'')) {
        Some(stem)
    } else {
        None
    }
}

/// Whether a word is always read as letters, as `US` is.
pub fn is_initialism(word: &str) -> bool {
    INITIALISMS.contains(&word)
}

fn is_capitals(word: &str) -> bool {
    word.bytes().all(|letter| letter.is_ascii_uppercase())
}

/// Cuts `parseHTMLFile` into `parse`, `HTML` and `File`.
fn camel_case_parts(word: &str) -> Vec<&str> {
    let is_upper = |at: usize| word.as_bytes().get(at).is_some_and(u8::is_ascii_uppercase);
    let is_lower = |at: usize| word.as_bytes().get(at).is_some_and(u8::is_ascii_lowercase);
    let mut parts = Vec::new();
    let mut start = 0;
    for at in 1..word.len() {
        let follows_lower_case = is_lower(at - 1);
        let follows_acronym = is_upper(at - 1) && is_lower(at + 1);
        if is_upper(at) && (follows_lower_case || follows_acronym) {
            parts.push(&word[start..at]);
            start = at;
        }
    }
    parts.push(&word[start..]);
    parts
}

/// Builds a word from dictionary entries, in at most `steps` respellings, affixes and compounds.
fn derive(dictionary: &Dictionary, word: &str, steps: usize) -> Option<Vec<Phone>> {
    if word.len() < SHORTEST_PART {
        return None;
    }
    if steps == 0 {
        return dictionary.look_up(word);
    }
    derive_by_respelling(dictionary, word, steps - 1)
        .or_else(|| derive_by_suffix(dictionary, word, steps - 1))
        .or_else(|| derive_by_prefix(dictionary, word, steps - 1))
        .or_else(|| derive_as_compound(dictionary, word))
}

fn derive_by_respelling(dictionary: &Dictionary, word: &str, steps: usize) -> Option<Vec<Phone>> {
    for (british, american) in RESPELLINGS {
        if word.contains(british)
            && let Some(found) = derive(dictionary, &word.replace(british, american), steps)
        {
            return Some(found);
        }
    }
    None
}

fn derive_by_suffix(dictionary: &Dictionary, word: &str, steps: usize) -> Option<Vec<Phone>> {
    for (suffix, arpabet) in SUFFIXES {
        let Some(rest) = word.strip_suffix(suffix) else {
            continue;
        };
        for stem in stems(rest, suffix) {
            if let Some(found) = derive(dictionary, &stem, steps) {
                return Some(with_ending(found, arpabet));
            }
        }
    }
    None
}

fn derive_by_prefix(dictionary: &Dictionary, word: &str, steps: usize) -> Option<Vec<Phone>> {
    for (prefix, arpabet) in PREFIXES {
        if let Some(rest) = word.strip_prefix(prefix)
            && let Some(found) = derive(dictionary, rest, steps)
        {
            return Some([phones(arpabet), found].concat());
        }
    }
    None
}

/// Cuts a word into two dictionary entries, as near to its middle as possible.
fn derive_as_compound(dictionary: &Dictionary, word: &str) -> Option<Vec<Phone>> {
    // Two short parts match by chance too often.
    if word.len() <= 2 * SHORTEST_PART {
        return None;
    }
    let mut cuts: Vec<usize> = (SHORTEST_PART..=word.len() - SHORTEST_PART).collect();
    cuts.sort_by_key(|cut| (2 * cut).abs_diff(word.len()));
    for cut in cuts {
        if let Some(first) = dictionary.look_up(&word[..cut])
            && let Some(second) = dictionary.look_up(&word[cut..])
        {
            return Some([first, demoted(second)].concat());
        }
    }
    None
}

/// How a stem may have been spelt before it took the suffix.
fn stems(rest: &str, suffix: &str) -> Vec<String> {
    let mut stems = vec![rest.to_owned()];
    if suffix.starts_with(['a', 'e', 'i', 'o', 'y']) {
        match rest.as_bytes() {
            [.., before, last] if before == last => stems.push(rest[..rest.len() - 1].into()),
            _ => stems.insert(0, format!("{rest}e")),
        }
    }
    if let Some(stem) = rest.strip_suffix('i') {
        stems.push(format!("{stem}y"));
    }
    stems
}

/// Applies the letter rules, and reads a final s as a plural where that is likely.
fn guess(letters: &str) -> Vec<Phone> {
    if let Some(stem) = letters.strip_suffix('s')
        && stem.len() > 3
        && !stem.ends_with(['s', 'u', 'i'])
    {
        return with_ending(letter_rules::pronounce(stem), "Z");
    }
    letter_rules::pronounce(letters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_words_are_built_from_known_ones() {
        let dictionary = Dictionary::new().unwrap();
        for (word, expected) in [
            ("catless", "K AE1 T L AH S"),
            ("unfriendable", "AH2 N F R EH1 N D AH B AH L"),
            ("toothpicked", "T UW1 TH P IH2 K T"),
            ("frogspoon", "F R AA1 G S P UW2 N"),
            ("vapour", "V EY1 P ER"),
            ("readXML", "R EH1 D EH2 K S EH2 M EH1 L"),
            ("GPUs", "JH IY2 P IY2 Y UW1 Z"),
            ("US", "Y UW2 EH1 S"),
            ("NASA", "N AE1 S AH"),
            ("zzt", "Z IY2 Z IY2 T IY1"),
            ("Zlorp's", "Z L AO1 R P S"),
        ] {
            assert_eq!(pronounce(&dictionary, word), phones(expected), "{word}");
        }
    }
}
