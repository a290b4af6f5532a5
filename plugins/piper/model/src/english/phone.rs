//! American speech sounds, by their ARPAbet names.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stress {
    None,
    Primary,
    Secondary,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Phone {
    pub name: &'static str,
    pub stress: Stress,
}

/// Each name with its plain IPA. A sign comes before those that begin it.
#[rustfmt::skip]
pub const SOUNDS: [(&str, &str); 42] = [
    ("AW", "aʊ"), ("AY", "aɪ"), ("EY", "eɪ"), ("OW", "oʊ"), ("OY", "ɔɪ"), ("AA", "ɑː"), ("AA", "ɑ"), ("AE", "æ"),
    ("AH", "ʌ"), ("AH", "ə"), ("AO", "ɔː"), ("EH", "ɛ"), ("ER", "ɜː"), ("ER", "ɚ"), ("IH", "ɪ"), ("IY", "iː"),
    ("UH", "ʊ"), ("UW", "uː"), ("CH", "tʃ"), ("JH", "dʒ"), ("B", "b"), ("D", "d"), ("DH", "ð"), ("F", "f"), ("G", "ɡ"),
    ("HH", "h"), ("K", "k"), ("L", "l"), ("M", "m"), ("N", "n"), ("NG", "ŋ"), ("P", "p"), ("R", "ɹ"), ("S", "s"),
    ("SH", "ʃ"), ("T", "t"), ("TH", "θ"), ("V", "v"), ("W", "w"), ("Y", "j"), ("Z", "z"), ("ZH", "ʒ"),
];

impl Phone {
    pub fn is_vowel(&self) -> bool {
        self.name.starts_with(['A', 'E', 'I', 'O', 'U'])
    }

    pub fn ipa(&self) -> &'static str {
        SOUNDS
            .iter()
            .find(|(name, _)| *name == self.name)
            .map_or("", |(_, ipa)| ipa)
    }
}

/// Reads a table's entry, such as `HH AH L OW1`.
pub fn phones(arpabet: &'static str) -> Vec<Phone> {
    let phone = |text: &'static str| match (text.strip_suffix('1'), text.strip_suffix('2')) {
        (Some(name), _) => Phone {
            name,
            stress: Stress::Primary,
        },
        (_, Some(name)) => Phone {
            name,
            stress: Stress::Secondary,
        },
        _ => Phone {
            name: text,
            stress: Stress::None,
        },
    };
    arpabet.split_whitespace().map(phone).collect()
}

/// The same sounds, as the lesser part of a longer word.
pub fn demoted(mut phones: Vec<Phone>) -> Vec<Phone> {
    phones
        .iter_mut()
        .filter(|phone| phone.stress == Stress::Primary)
        .for_each(|phone| phone.stress = Stress::Secondary);
    phones
}

/// Adds an ending. `Z` and `D` agree with the sound before them, as in "cats", "buses" and "walked".
pub fn with_ending(mut stem: Vec<Phone>, ending: &'static str) -> Vec<Phone> {
    let ending = match (ending, stem.last().map_or("", |phone| phone.name)) {
        ("Z", "S" | "Z" | "SH" | "ZH" | "CH" | "JH") => "IH Z",
        ("Z", "P" | "T" | "K" | "F" | "TH") => "S",
        ("D", "T" | "D") => "IH D",
        ("D", "P" | "K" | "F" | "TH" | "S" | "SH" | "CH") => "T",
        ("L IY", "L") => "IY",
        _ => ending,
    };
    stem.extend(phones(ending));
    stem
}
