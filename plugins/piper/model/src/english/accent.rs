//! Writes American phones in the IPA that espeak-ng gives for an accent, which is what a voice was
//! trained on.

use super::phone::{Phone, Stress};

/// The accents that the built-in phonemizer can write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accent {
    /// As espeak-ng's `en` and `en-gb`.
    British,
    /// As espeak-ng's `en-us`.
    American,
}

impl Accent {
    /// The accent of an espeak-ng voice, or `None` for another language. To espeak-ng, plain `en`
    /// is British.
    pub fn of_espeak_voice(voice: &str) -> Option<Self> {
        let voice = voice.to_lowercase();
        let parts: Vec<&str> = voice.split('-').collect();
        match parts[..] {
            ["en"] | ["en", "gb", ..] => Some(Self::British),
            ["en", ..] => Some(Self::American),
            _ => None,
        }
    }

    /// A word's IPA. `spelling` tells apart vowels that Americans merge. It is in lower case, or
    /// ends in a dot if it is read as letters. `is_before_vowel` says how the next word begins,
    /// since a British final r sounds only before a vowel.
    pub fn write(self, phones: &[Phone], spelling: &str, is_before_vowel: bool) -> String {
        let mut ipa = String::new();
        for (at, phone) in phones.iter().enumerate() {
            let context = PhoneContext {
                before: &phones[..at],
                phone,
                after: &phones[at + 1..],
                spelling,
                is_before_vowel,
            };
            ipa += match phone.stress {
                Stress::Primary => "ˈ",
                Stress::Secondary if !context.is_beside_stress() || spelling.ends_with('.') => "ˌ",
                _ => "",
            };
            let accented = match self {
                Self::British => context.british(),
                Self::American => context.american(),
            };
            ipa += accented.unwrap_or_else(|| context.common());
        }
        ipa
    }
}

/// A phone with the rest of its word, which the rules of an accent look at.
struct PhoneContext<'a> {
    before: &'a [Phone],
    phone: &'a Phone,
    after: &'a [Phone],
    spelling: &'a str,
    is_before_vowel: bool,
}

impl PhoneContext<'_> {
    fn is_weak(&self) -> bool {
        self.phone.stress == Stress::None
    }

    /// Whether a neighbouring syllable has the primary stress. espeak-ng then marks no secondary
    /// stress.
    fn is_beside_stress(&self) -> bool {
        let vowels = [
            self.before.iter().rfind(|phone| phone.is_vowel()),
            self.after.iter().find(|phone| phone.is_vowel()),
        ];
        vowels
            .into_iter()
            .flatten()
            .any(|vowel| vowel.stress == Stress::Primary)
    }

    fn next(&self) -> &str {
        self.after.first().map_or("", |phone| phone.name)
    }

    fn vowel_follows(&self) -> bool {
        self.after
            .first()
            .map_or(self.is_before_vowel, Phone::is_vowel)
    }

    fn is_spelt_with(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.spelling.contains(part))
    }

    /// The vowel of "-ed" or "-es".
    fn is_inflection(&self) -> bool {
        self.is_weak()
            && self.after.len() == 1
            && ["ed", "es"]
                .iter()
                .any(|ending| self.spelling.ends_with(ending))
    }

    /// The dictionary has a schwa in "possible" and "honest", where espeak-ng follows the letter.
    fn is_weak_i(&self) -> bool {
        let count = |phones: &[Phone]| phones.iter().filter(|phone| phone.is_vowel()).count();
        let mut runs = self
            .spelling
            .split(|letter| !"aeiouy".contains(letter))
            .filter(|run| !run.is_empty());
        let letters = runs.nth(count(self.before));
        // With fewer runs of vowel letters than vowels, the spelling cannot be matched to the
        // phones.
        if runs.count() < count(self.after) {
            return false;
        }
        match letters {
            Some("i") => self.next() != "L" || self.after.len() > 1,
            Some("e") => !["", "L", "M", "N", "R"].contains(&self.next()),
            _ => false,
        }
    }

    /// The IPA where the accent has no rule of its own.
    fn common(&self) -> &'static str {
        match self.phone.name {
            "AH" if self.is_weak() && self.is_weak_i() => "ɪ",
            "AH" if self.is_weak() && self.before.is_empty() => "ɐ",
            "AH" if self.is_weak() => "ə",
            "IY" if self.is_weak() && (self.after.len() < 2 || self.vowel_follows()) => "i",
            "IY" if self.is_weak() => "ɪ",
            _ => self.phone.ipa(),
        }
    }

    /// The IPA if an American rule applies.
    fn american(&self) -> Option<&'static str> {
        let follows_vowel = self
            .before
            .last()
            .is_some_and(|last| last.is_vowel() || last.name == "R");
        let weak_vowel_follows = self
            .after
            .first()
            .is_some_and(|next| next.is_vowel() && next.stress == Stress::None);
        Some(match self.phone.name {
            "AH" | "IH" if self.is_inflection() => "ᵻ",
            "ER" if self.is_weak() && self.vowel_follows() => "ɚɹ",
            "ER" if self.is_weak() => "ɚ",
            "ER" if self.vowel_follows() => "ɜːɹ",
            "T" if follows_vowel && weak_vowel_follows => "ɾ",
            _ => return None,
        })
    }

    /// The IPA if a British rule applies.
    fn british(&self) -> Option<&'static str> {
        let is_before_r = self.next() == "R";
        let closes_with_r = is_before_r && !self.after.get(1).is_some_and(Phone::is_vowel);
        let has_long_o = self.is_spelt_with(&["au", "aw", "al", "ough", "oa", "water"]);
        Some(match self.phone.name {
            "AH" | "IH" if self.is_inflection() => "ɪ",
            "AE" => "a",
            "OW" => "əʊ",
            "AA" | "AO" if self.is_spelt_with(&["orr"]) => "ɒ",
            "AA" if !is_before_r && self.is_spelt_with(&["au", "aw", "ough"]) => "ɔː",
            "AA" if !is_before_r && self.is_spelt_with(&["o", "wa", "qua"]) => "ɒ",
            "AO" if !is_before_r && !has_long_o => "ɒ",
            "IH" | "IY" if closes_with_r => "iə",
            "EH" if closes_with_r => "eə",
            "UH" if is_before_r => "ʊə",
            "ER" if self.is_weak() && self.before.is_empty() && self.vowel_follows() => "ɐɹ",
            "ER" if self.is_weak() && self.vowel_follows() => "əɹ",
            "ER" if self.is_weak() => "ə",
            "ER" if self.after.first().is_some_and(Phone::is_vowel) => "ʌɹ",
            "ER" if self.vowel_follows() => "ɜːɹ",
            "R" if !self.vowel_follows() => "",
            "N" if self.next() == "UW" && self.is_spelt_with(&["nu", "new", "neu"]) => "nj",
            "T" if self.next() == "UW" && self.is_spelt_with(&["tu", "tew"]) => "tj",
            "D" if self.next() == "UW" && self.is_spelt_with(&["du", "dew"]) => "dj",
            _ => return None,
        })
    }
}
