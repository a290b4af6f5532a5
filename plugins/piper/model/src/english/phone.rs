//! American speech sounds, by their ARPAbet names.

/// How strongly a vowel's syllable is stressed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stress {
    /// An unstressed vowel, or a consonant.
    None,
    /// The word's main stress: ARPAbet's 1, and `ˈ` in IPA.
    Primary,
    /// A lesser stress: ARPAbet's 2, and `ˌ` in IPA.
    Secondary,
}

/// One sound of a word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Phone {
    /// The ARPAbet name without a stress digit, such as `AH`.
    pub name: &'static str,
    /// Always [`Stress::None`] for a consonant.
    pub stress: Stress,
}

/// Each ARPAbet name with its plain IPA. A symbol comes before any symbol that is a prefix of it,
/// so the first match is the longest.
#[rustfmt::skip]
pub const SOUNDS: [(&str, &str); 42] = [
    ("AW", "aʊ"), ("AY", "aɪ"), ("EY", "eɪ"), ("OW", "oʊ"), ("OY", "ɔɪ"), ("AA", "ɑː"), ("AA", "ɑ"),
    ("AE", "æ"), ("AH", "ʌ"), ("AH", "ə"), ("AO", "ɔː"), ("EH", "ɛ"), ("ER", "ɜː"), ("ER", "ɚ"),
    ("IH", "ɪ"), ("IY", "iː"), ("UH", "ʊ"), ("UW", "uː"), ("CH", "tʃ"), ("JH", "dʒ"), ("B", "b"),
    ("D", "d"), ("DH", "ð"), ("F", "f"), ("G", "ɡ"), ("HH", "h"), ("K", "k"), ("L", "l"),
    ("M", "m"), ("N", "n"), ("NG", "ŋ"), ("P", "p"), ("R", "ɹ"), ("S", "s"), ("SH", "ʃ"),
    ("T", "t"), ("TH", "θ"), ("V", "v"), ("W", "w"), ("Y", "j"), ("Z", "z"), ("ZH", "ʒ"),
];

impl Phone {
    /// Reads a name with an optional stress digit, such as `OW1`.
    fn parse(text: &'static str) -> Self {
        let stress = match text.chars().next_back() {
            Some('1') => Stress::Primary,
            Some('2') => Stress::Secondary,
            _ => Stress::None,
        };
        let name = text.trim_end_matches(['1', '2']);
        Self { name, stress }
    }

    /// In ARPAbet, exactly the vowels' names begin with a vowel letter.
    pub fn is_vowel(&self) -> bool {
        self.name.starts_with(['A', 'E', 'I', 'O', 'U'])
    }

    /// The phone's plain IPA, before any accent's rules. Empty for an unknown name.
    pub fn ipa(&self) -> &'static str {
        SOUNDS
            .iter()
            .find(|(name, _)| *name == self.name)
            .map_or("", |(_, ipa)| ipa)
    }
}

/// Reads a table's entry, such as `HH AH L OW1`.
pub fn phones(arpabet: &'static str) -> Vec<Phone> {
    arpabet.split_whitespace().map(Phone::parse).collect()
}

/// Makes each primary stress secondary, for the lesser part of a longer word.
pub fn demoted(mut phones: Vec<Phone>) -> Vec<Phone> {
    for phone in &mut phones {
        if phone.stress == Stress::Primary {
            phone.stress = Stress::Secondary;
        }
    }
    phones
}

/// Adds an ending. `Z` and `D` agree with the sound before them, as in "cats", "buses" and
/// "walked".
pub fn with_ending(mut stem: Vec<Phone>, ending: &'static str) -> Vec<Phone> {
    let last = stem.last().map_or("", |phone| phone.name);
    let ending = match (ending, last) {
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
