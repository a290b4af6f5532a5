//! Rough keys for how words sound, so that a homophone or a misspelt name is not a wrong word.

use deunicode::deunicode;

use crate::chars::is_wide;

/// English spellings of sounds, in the order in which they are replaced. `S` is the sound of `sh`.
#[rustfmt::skip]
const ENGLISH_SPELLINGS: [(&str, &str); 19] = [
    ("^kn", "^n"), ("^gn", "^n"), ("^wr", "^r"), ("^ps", "^s"), ("mb$", "m$"), ("gn$", "n$"),
    ("ght", "t"), ("gh$", "$"), ("ould", "ood"), ("tch", "S"), ("tio", "So"), ("dg", "S"),
    ("sch", "sk"), ("ge", "Se"), ("ce", "se"), ("ci", "si"), ("cy", "si"), ("le$", "el$"),
    ("re$", "r$"),
];
const COMMON_SPELLINGS: [(&str, &str); 4] = [("ph", "f"), ("sh", "S"), ("ch", "S"), ("x", "ks")];
const VOWELS: &str = "aeiouy";

/// The key of a word in lower case. It keeps the consonants, with no difference between voiced and
/// unvoiced ones, and shows only where the vowels are.
///
/// Other scripts are transliterated. A Chinese character thus becomes its pinyin, which is the same
/// for its traditional and its simplified form. One syllable is too short to lose its vowels.
pub fn sound_of(word: &str, is_english: bool) -> String {
    let mut latin = deunicode(word).to_lowercase();
    latin.retain(|c| c.is_ascii_alphanumeric());
    if word.chars().all(is_wide) {
        return latin;
    }

    let mut latin = format!("^{latin}$");
    let own_spellings = if is_english {
        &ENGLISH_SPELLINGS[..]
    } else {
        &[]
    };
    for (spelling, sound) in own_spellings.iter().chain(&COMMON_SPELLINGS) {
        if latin.contains(spelling) {
            latin = latin.replace(spelling, sound);
        }
    }
    let mut latin = latin.trim_matches(['^', '$']);
    if is_english
        && let Some(stem) = latin.strip_suffix('e')
        && stem.contains(|c| VOWELS.contains(c))
    {
        latin = stem;
    }
    let mut key: Vec<char> = latin.chars().filter_map(sound_of_letter).collect();
    key.dedup();
    key.into_iter().collect()
}

fn sound_of_letter(letter: char) -> Option<char> {
    match letter {
        'h' => None,
        'w' => Some('a'),
        _ if VOWELS.contains(letter) => Some('a'),
        'b' => Some('p'),
        'd' => Some('t'),
        'c' | 'g' | 'q' => Some('k'),
        'v' => Some('f'),
        'z' => Some('s'),
        'j' => Some('S'),
        _ => Some(letter),
    }
}
