//! A word's sounds: from the dictionary, else from parts that are in it, else from its letters.

use super::dictionary::Dictionary;
use super::letter_rules;
use super::phone::{Phone, demoted, phones, with_ending};

#[rustfmt::skip]
const SUFFIXES: [(&str, &str); 25] = [
    ("'s", "Z"), ("'ll", "AH L"), ("'d", "D"), ("'ve", "AH V"), ("'re", "ER"), ("s", "Z"), ("es", "Z"), ("ed", "D"),
    ("ing", "IH NG"), ("ly", "L IY"), ("er", "ER"), ("est", "AH S T"), ("ness", "N AH S"), ("less", "L AH S"),
    ("ful", "F AH L"), ("ment", "M AH N T"), ("able", "AH B AH L"), ("ish", "IH SH"), ("ism", "IH2 Z AH M"),
    ("ist", "IH S T"), ("ize", "AY2 Z"), ("ise", "AY2 Z"), ("ify", "IH F AY2"), ("ous", "AH S"), ("y", "IY"),
];
#[rustfmt::skip]
const PREFIXES: [(&str, &str); 12] = [
    ("un", "AH2 N"), ("re", "R IY2"), ("de", "D IY2"), ("dis", "D IH S"), ("mis", "M IH S"), ("non", "N AA2 N"),
    ("pre", "P R IY2"), ("sub", "S AH2 B"), ("anti", "AE2 N T IY"), ("multi", "M AH2 L T IY"), ("bio", "B AY2 OW"),
    ("nano", "N AE2 N OW"),
];
/// The dictionary is American.
#[rustfmt::skip]
const RESPELLINGS: [(&str, &str); 9] = [
    ("our", "or"), ("ise", "ize"), ("isi", "izi"), ("isa", "iza"), ("yse", "yze"), ("tre", "ter"), ("ence", "ense"),
    ("ae", "e"), ("oe", "e"),
];
/// In capitals these are letters, although the dictionary has them as words.
const INITIALISMS: [&str; 14] = [
    "US", "AI", "ID", "UN", "EU", "LA", "PM", "OS", "UI", "IP", "ETA", "API", "URL", "CLI",
];
/// The dictionary's shortest entries are mostly names and abbreviations, which make false parts.
const SHORTEST_PART: usize = 3;
/// Each step of a derivation multiplies the search.
const MOST_STEPS: usize = 3;
const LONGEST_DERIVED: usize = 30;

/// `word` has only ASCII letters and inner apostrophes.
pub fn pronounce(dictionary: &Dictionary, word: &str) -> Vec<Phone> {
    let lower = word.to_ascii_lowercase();
    if word.len() == 1 || is_initialism(word) {
        return dictionary.spell(word);
    }
    if let Some(capitals) = word
        .strip_suffix('s')
        .map(|stem| stem.trim_end_matches('\''))
        .filter(|s| is_capitals(s))
        && (capitals.len() > 1 || word.contains('\''))
    {
        return with_ending(pronounce(dictionary, capitals), "Z");
    }
    if let Some(found) = dictionary.look_up(&lower) {
        return found;
    }
    let humps = humps(word);
    if humps.len() > 1 {
        return humps
            .into_iter()
            .flat_map(|hump| pronounce(dictionary, hump))
            .collect();
    }
    let letters = lower.replace('\'', "");
    if !letters.contains(['a', 'e', 'i', 'o', 'u', 'y']) || is_capitals(word) && word.len() <= 4 {
        return dictionary.spell(&letters);
    }
    let steps = if word.len() > LONGEST_DERIVED {
        0
    } else {
        MOST_STEPS
    };
    (1..=steps)
        .find_map(|steps| derive(dictionary, &lower, steps))
        .unwrap_or_else(|| guess(&letters))
}

pub fn is_initialism(word: &str) -> bool {
    INITIALISMS.contains(&word)
}

fn is_capitals(word: &str) -> bool {
    word.bytes().all(|letter| letter.is_ascii_uppercase())
}

/// The parts of `parseHTMLFile`.
fn humps(word: &str) -> Vec<&str> {
    let is_upper = |at: usize| word.as_bytes().get(at).is_some_and(u8::is_ascii_uppercase);
    let is_lower = |at: usize| word.as_bytes().get(at).is_some_and(u8::is_ascii_lowercase);
    let starts = (1..word.len())
        .filter(|&at| is_upper(at) && (is_lower(at - 1) || is_upper(at - 1) && is_lower(at + 1)));
    let bounds: Vec<_> = [0].into_iter().chain(starts).chain([word.len()]).collect();
    bounds
        .windows(2)
        .map(|pair| &word[pair[0]..pair[1]])
        .collect()
}

fn derive(dictionary: &Dictionary, word: &str, steps: usize) -> Option<Vec<Phone>> {
    if word.len() < SHORTEST_PART {
        return None;
    }
    if steps == 0 {
        return dictionary.look_up(word);
    }
    let part = |part: &str| derive(dictionary, part, steps - 1);
    let respelt = || {
        let mut fitting = RESPELLINGS
            .iter()
            .filter(|(british, _)| word.contains(british));
        fitting.find_map(|(british, american)| part(&word.replace(british, american)))
    };
    let suffixed = || {
        SUFFIXES.iter().find_map(|(suffix, sounds)| {
            let stem = stems(word.strip_suffix(suffix)?, suffix)
                .iter()
                .find_map(|stem| part(stem))?;
            Some(with_ending(stem, sounds))
        })
    };
    let prefixed = || {
        PREFIXES.iter().find_map(|(prefix, sounds)| {
            Some([phones(sounds), part(word.strip_prefix(prefix)?)?].concat())
        })
    };
    let compound = || {
        // Two short parts match by chance too often.
        let last = if word.len() > 2 * SHORTEST_PART {
            word.len() - SHORTEST_PART
        } else {
            0
        };
        let mut cuts = Vec::from_iter(SHORTEST_PART..=last);
        cuts.sort_by_key(|cut| (2 * cut).abs_diff(word.len()));
        cuts.into_iter().find_map(|cut| {
            Some(
                [
                    dictionary.look_up(&word[..cut])?,
                    demoted(dictionary.look_up(&word[cut..])?),
                ]
                .concat(),
            )
        })
    };
    respelt()
        .or_else(suffixed)
        .or_else(prefixed)
        .or_else(compound)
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
    stems.extend(rest.strip_suffix('i').map(|stem| format!("{stem}y")));
    stems
}

fn guess(letters: &str) -> Vec<Phone> {
    match letters
        .strip_suffix('s')
        .filter(|stem| stem.len() > 3 && !stem.ends_with(['s', 'u', 'i']))
    {
        Some(stem) => with_ending(letter_rules::pronounce(stem), "Z"),
        None => letter_rules::pronounce(letters),
    }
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
