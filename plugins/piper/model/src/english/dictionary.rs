//! CMUdict, from the crate that bundles it. That crate gives only IPA, which is read back into
//! phones here.

use std::collections::HashMap;
use std::sync::LazyLock;

use piper_plus_g2p::Phonemizer;
use piper_plus_g2p::english::EnglishPhonemizer;
use plugin_api::{Error, Result};

use super::phone::{Phone, SOUNDS, Stress, demoted, phones, with_ending};

/// Words whose first entry is not their usual reading, or whose stress the crate drops and is not
/// on their first vowel.
#[rustfmt::skip]
const CORRECTIONS: [(&str, &str); 24] = [
    ("about", "AH B AW1 T"), ("because", "B IH K AH1 Z"), ("before", "B IH F AO1 R"),
    ("between", "B IH T W IY1 N"), ("herself", "HH ER S EH1 L F"), ("himself", "HH IH M S EH1 L F"),
    ("itself", "IH T S EH1 L F"), ("myself", "M AY S EH1 L F"), ("ourselves", "AW ER S EH1 L V Z"),
    ("themselves", "DH EH M S EH1 L V Z"), ("yourself", "Y AO R S EH1 L F"), ("and", "AE1 N D"),
    ("an", "AE1 N"), ("hers", "HH ER1 Z"), ("into", "IH1 N T UW"), ("lead", "L IY1 D"),
    ("live", "L IH1 V"), ("tear", "T IH1 R"), ("tears", "T IH1 R Z"), ("wind", "W IH1 N D"),
    ("wound", "W UW1 N D"), ("missus", "M IH1 S IH Z"), ("email", "IY1 M EY L"), ("wi", "W AY1"),
];

/// The whole dictionary, which is parsed once for all voices.
static BUNDLED: LazyLock<Option<EnglishPhonemizer>> =
    LazyLock::new(|| EnglishPhonemizer::new_bundled().ok());

/// Looks up American pronunciations, and the names of letters.
pub struct Dictionary {
    full: &'static EnglishPhonemizer,
    /// The crate spells a word that it lacks. With no entries it spells every word, which shows
    /// when it has done so.
    empty: Box<EnglishPhonemizer>,
}

impl Dictionary {
    /// The first call in a process parses the bundled dictionary.
    pub fn new() -> Result<Self> {
        let full = BUNDLED
            .as_ref()
            .ok_or_else(|| Error::failed("the built-in dictionary cannot be read"))?;
        Ok(Self {
            full,
            empty: Box::new(EnglishPhonemizer::new_with_hashmap(HashMap::new())),
        })
    }

    /// The phones of a word in lower case, or `None` if the dictionary lacks it.
    pub fn look_up(&self, word: &str) -> Option<Vec<Phone>> {
        if let Some((_, arpabet)) = CORRECTIONS.iter().find(|(corrected, _)| *corrected == word) {
            return Some(phones(arpabet));
        }
        let found = read(self.full, word);
        if found == read(&self.empty, word) {
            return None;
        }
        let mut found = with_stress(found);
        // Some entries, such as "outside", have two main stresses.
        let main_stresses = found
            .iter_mut()
            .filter(|phone| phone.stress == Stress::Primary);
        for phone in main_stresses.rev().skip(1) {
            phone.stress = Stress::Secondary;
        }
        // The crate derives inflections that it has no entry for, and always voices their endings.
        match found.pop_if(|last| matches!(last.name, "Z" | "D")) {
            Some(last) => Some(with_ending(found, last.name)),
            None => Some(found),
        }
    }

    /// The names of the letters, with the stress on the last.
    pub fn spell(&self, letters: &str) -> Vec<Phone> {
        let mut sounds = Vec::new();
        for (at, letter) in letters.char_indices() {
            let name = with_stress(read(&self.empty, &letter.to_string()));
            if at + 1 == letters.len() {
                sounds.extend(name);
            } else {
                sounds.extend(demoted(name));
            }
        }
        sounds
    }
}

/// Stresses the first vowel of a word that has no stress, since the crate drops the stress of short
/// common words.
fn with_stress(mut word: Vec<Phone>) -> Vec<Phone> {
    if word.iter().all(|phone| phone.stress == Stress::None)
        && let Some(vowel) = word.iter_mut().find(|phone| phone.is_vowel())
    {
        vowel.stress = Stress::Primary;
    }
    word
}

/// Asks `source` for a word's IPA, and parses that into phones.
fn read(source: &EnglishPhonemizer, word: &str) -> Vec<Phone> {
    let ipa = source
        .phonemize_with_prosody(word)
        .map(|(signs, _)| signs.concat())
        .unwrap_or_default();
    let mut rest = ipa.as_str();
    let mut stress = Stress::None;
    let mut phones = Vec::new();
    while let Some(sign) = rest.chars().next() {
        if let Some(&(name, ipa)) = SOUNDS.iter().find(|(_, ipa)| rest.starts_with(ipa)) {
            phones.push(Phone { name, stress });
            rest = &rest[ipa.len()..];
            stress = Stress::None;
            continue;
        }
        stress = match sign {
            'ˈ' => Stress::Primary,
            'ˌ' => Stress::Secondary,
            _ => Stress::None,
        };
        rest = &rest[sign.len_utf8()..];
    }
    phones
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_as_phones() {
        let dictionary = Dictionary::new().unwrap();
        assert_eq!(
            dictionary.look_up("charger"),
            Some(phones("CH AA1 R JH ER"))
        );
        assert_eq!(dictionary.look_up("under"), Some(phones("AH1 N D ER")));
        assert_eq!(dictionary.look_up("blorptastic"), None);
        assert_eq!(dictionary.spell("GPU"), phones("JH IY2 P IY2 Y UW1"));
    }
}
