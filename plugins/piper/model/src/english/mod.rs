//! English text to phonemes, with nothing installed.

mod accent;
mod clauses;
mod dictionary;
mod letter_rules;
mod phone;
mod words;

pub use accent::Accent;
pub use clauses::is_unreadable;
use clauses::{Clause, Word};
use dictionary::Dictionary;
use phone::{Phone, phones};
use plugin_api::Result;

/// Words with no stress, unless they end a clause.
#[rustfmt::skip]
const WEAK_WORDS: &[&str] = &[
    "am", "an", "and", "are", "as", "at", "be", "been", "but", "by", "can", "could", "did", "for",
    "had", "has", "have", "he", "his", "i", "i'd", "i'll", "i'm", "i've", "if", "in", "is", "it's",
    "its", "my", "on", "or", "our", "shall", "she", "should", "than", "that", "their", "there",
    "they", "they're", "this", "we", "we'll", "we're", "were", "when", "will", "with", "would",
    "you're", "your",
];
/// Words with a lesser stress, unless they end a clause.
#[rustfmt::skip]
const LIGHT_WORDS: &[&str] = &[
    "about", "across", "any", "before", "how", "into", "not", "over", "so", "under", "where",
    "which", "while", "why",
];
/// Words that run into a following "the".
const JOINING_WORDS: [&str; 6] = ["for", "from", "in", "of", "on", "that"];
/// Words with no stress anywhere.
const WEAK_OBJECTS: [&str; 7] = ["her", "him", "it", "me", "them", "us", "you"];
/// Reduced words within a clause: British, then American.
#[rustfmt::skip]
const WEAK_FORMS: [(&str, &str, &str); 8] = [
    ("a", "ɐ", "ɐ"), ("an", "ɐn", "ɐn"), ("the", "ðə", "ðə"), ("to", "tə", "tə"),
    ("of", "ɒv", "ʌv"), ("was", "wɒz", "wʌz"), ("from", "fɹɒm", "fɹʌm"), ("what", "wˌɒt", "wˌʌt"),
];
/// How words sound as verbs in the present, which is taken to be after one of [`BEFORE_VERBS`].
#[rustfmt::skip]
const VERBS: [(&str, &str); 12] = [
    ("close", "K L OW1 Z"), ("excuse", "IH K S K Y UW1 Z"), ("object", "AH B JH EH1 K T"),
    ("present", "P R IH Z EH1 N T"), ("produce", "P R AH D UW1 S"),
    ("project", "P R AH JH EH1 K T"), ("read", "R IY1 D"), ("record", "R IH K AO1 R D"),
    ("refuse", "R IH F Y UW1 Z"), ("tear", "T EH1 R"), ("use", "Y UW1 Z"), ("wind", "W AY1 N D"),
];
#[rustfmt::skip]
const BEFORE_VERBS: &[&str] = &[
    "", "can", "can't", "cannot", "could", "didn't", "don't", "i", "may", "might", "must", "please",
    "should", "they", "to", "we", "will", "won't", "would", "you",
];
/// How words sound after one of [`BEFORE_NOUNS`].
const NOUNS: [(&str, &str); 3] = [
    ("live", "L AY1 V"),
    ("record", "R EH1 K ER D"),
    ("lives", "L AY1 V Z"),
];
const BEFORE_NOUNS: [&str; 9] = [
    "a", "her", "his", "my", "new", "our", "the", "their", "your",
];

/// A word of a clause, with its pronunciation.
struct SpokenWord {
    /// In lower case, or with a final dot if the word is read as letters.
    spelling: String,
    phones: Vec<Phone>,
}

/// The built-in phonemizer, for one accent.
pub struct English {
    dictionary: Dictionary,
    accent: Accent,
}

impl English {
    /// Fails if the bundled dictionary cannot be read.
    pub fn new(accent: Accent) -> Result<Self> {
        Ok(Self {
            dictionary: Dictionary::new()?,
            accent,
        })
    }

    /// A sentence in espeak-ng's IPA, with the punctuation that Piper keeps.
    pub fn phonemes(&self, sentence: &str) -> String {
        let clauses = clauses::clauses(sentence);
        let parts: Vec<String> = clauses
            .iter()
            .map(|clause| self.clause_ipa(clause))
            .collect();
        parts.join(" ")
    }

    fn clause_ipa(&self, clause: &Clause) -> String {
        let mut words: Vec<SpokenWord> = Vec::new();
        for (at, word) in clause.words.iter().enumerate() {
            let previous = words.last().map_or("", |word| &word.spelling);
            // The "A" of "A B C" is a letter, even at the start of a clause.
            let is_before_letter = clause.words.get(at + 1).is_some_and(is_capital_letter);
            words.push(match word {
                Word::Whole(letter) if letter == "A" && is_before_letter => self.spell(letter),
                _ => self.pronounce(word, previous),
            });
        }
        let mut ipa = String::new();
        for (at, word) in words.iter().enumerate() {
            let Some(next) = words.get(at + 1) else {
                ipa += &self.word_ipa(word, None);
                break;
            };
            ipa += &self.word_ipa(word, next.phones.first());
            let is_joined =
                next.spelling == "the" && JOINING_WORDS.contains(&word.spelling.as_str());
            if !is_joined {
                ipa.push(' ');
            }
        }
        if let Some(mark) = clause.mark {
            ipa.push(mark);
        }
        ipa
    }

    /// `previous` is the spelling of the word before, and is empty at the start of a clause.
    fn pronounce(&self, word: &Word, previous: &str) -> SpokenWord {
        let word = match word {
            Word::Whole(word) => word,
            Word::Letters(letters) => return self.spell(letters),
        };
        // In "plan A works" the capital is a letter, and no article.
        let is_letter_a = word == "A" && !previous.is_empty();
        if is_letter_a || words::is_initialism(word) {
            return self.spell(word);
        }
        let spelling = word.to_lowercase();
        let phones = match heteronym(&spelling, previous) {
            Some(arpabet) => phones(arpabet),
            None => words::pronounce(&self.dictionary, word),
        };
        SpokenWord { spelling, phones }
    }

    fn spell(&self, letters: &str) -> SpokenWord {
        SpokenWord {
            spelling: format!("{letters}."),
            phones: self.dictionary.spell(letters),
        }
    }

    /// `next` is the first phone of the next word, and is `None` at the end of a clause.
    fn word_ipa(&self, word: &SpokenWord, next: Option<&Phone>) -> String {
        let spelling = word.spelling.as_str();
        let is_before_vowel = next.is_some_and(Phone::is_vowel);
        let is_within_clause = next.is_some();
        if is_within_clause && let Some(form) = self.weak_form(spelling, is_before_vowel) {
            return form.into();
        }

        let ipa = self.accent.write(&word.phones, spelling, is_before_vowel);
        let is_weak = WEAK_OBJECTS.contains(&spelling)
            || (is_within_clause && WEAK_WORDS.contains(&spelling));
        if is_weak {
            ipa.replace('ˈ', "")
        } else if is_within_clause && LIGHT_WORDS.contains(&spelling) {
            ipa.replace('ˈ', "ˌ")
        } else {
            ipa
        }
    }

    /// The reduced IPA that a word has within a clause, if it has one.
    fn weak_form(&self, spelling: &str, is_before_vowel: bool) -> Option<&'static str> {
        match spelling {
            "the" if is_before_vowel => return Some("ðɪ"),
            "to" if is_before_vowel => return Some("tʊ"),
            _ => {}
        }
        let &(_, british, american) = WEAK_FORMS.iter().find(|(word, ..)| *word == spelling)?;
        match self.accent {
            Accent::British => Some(british),
            Accent::American => Some(american),
        }
    }
}

fn is_capital_letter(word: &Word) -> bool {
    let (Word::Whole(letters) | Word::Letters(letters)) = word;
    matches!(letters.as_bytes(), [b'A'..=b'Z'])
}

/// The ARPAbet of a word that `previous` shows to be a verb or a noun, if that changes its sound.
fn heteronym(spelling: &str, previous: &str) -> Option<&'static str> {
    let readings: &[(&str, &str)] = if BEFORE_VERBS.contains(&previous) {
        &VERBS
    } else if BEFORE_NOUNS.contains(&previous) {
        &NOUNS
    } else {
        return None;
    };
    let &(_, arpabet) = readings.iter().find(|(word, _)| *word == spelling)?;
    Some(arpabet)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn british(text: &str) -> String {
        English::new(Accent::British).unwrap().phonemes(text)
    }

    #[test]
    fn each_accent_gets_the_forms_of_espeak() {
        let american = English::new(Accent::American).unwrap();
        for (text, in_britain, in_america) in [
            (
                "The quick brown fox, however!",
                "ðə kwˈɪk bɹˈaʊn fˈɒks, haʊˈɛvə!",
                "ðə kwˈɪk bɹˈaʊn fˈɑːks, haʊˈɛvɚ!",
            ),
            ("water bottle", "wˈɔːtə bˈɒtəl", "wˈɔːɾɚ bˈɑːɾəl"),
            ("after a bath", "ˈaftəɹ ɐ bˈaθ", "ˈæftɚɹ ɐ bˈæθ"),
            (
                "she has roses here",
                "ʃiː haz ɹˈəʊzɪz hˈiə",
                "ʃiː hæz ɹˈoʊzᵻz hˈiːɹ",
            ),
            (
                "about in the possible",
                "ɐbˌaʊt ɪnðə pˈɒsɪbəl",
                "ɐbˌaʊt ɪnðə pˈɑːsɪbəl",
            ),
            ("new car park", "njˈuː kˈɑː pˈɑːk", "nˈuː kˈɑːɹ pˈɑːɹk"),
        ] {
            assert_eq!(british(text), in_britain);
            assert_eq!(american.phonemes(text), in_america);
        }
    }

    #[test]
    fn written_forms_sound_like_plain_ones() {
        for (written, plain) in [
            ("“Don’t,” she said…", "\"Don't,\" she said..."),
            ("A naïve cafe\u{301} in Łódź", "A naive cafe in Lodz"),
            ("\u{feff}one\r\ntwo\u{a0}th\u{ad}ree", "one two three"),
            (
                "Dr. Li & Mr. Wu got 5%.",
                "doctor Li and mister Wu got five percent.",
            ),
            (
                "1½ at −2°C",
                "one and one half at minus two degrees Celsius",
            ),
            ("Well—yes (really)?", "Well, yes, really?"),
            ("Good 😀 day 你好.", "Good day."),
            ("the U.S. army", "the US army"),
        ] {
            assert_eq!(british(written), british(plain), "{written}");
        }
    }

    #[test]
    fn the_word_before_chooses_between_readings() {
        assert_eq!(british("to read"), "tə ɹˈiːd");
        assert_eq!(british("had read"), "had ɹˈɛd");
        assert_eq!(british("a cat"), "ɐ kˈat");
        assert_eq!(british("plan A cat"), "plˈan ˈeɪ kˈat");
        assert_eq!(british("A B"), "ˈeɪ bˈiː");
    }

    #[test]
    fn text_with_no_words_gives_no_phonemes() {
        for text in ["", "?!...", "😀", "Привет, мир.", "--- *** '' \0"] {
            assert_eq!(british(text), "", "{text}");
        }
    }

    #[test]
    fn any_mixture_of_signs_is_read_without_a_panic() {
        let english = English::new(Accent::American).unwrap();
        let parts = [
            "a", "s", "Q", "'", ".", "0", "19", ",000", "$", "-", ":", "/", "é", " ", "th", "ing",
        ];
        let mut state = 1_u64;
        let mut part = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            parts[(state >> 60) as usize]
        };
        for _ in 0..2_000 {
            let text: String = (0..12).map(|_| part()).collect();
            let phonemes = english.phonemes(&text);
            assert!(
                !phonemes.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase()),
                "{text}"
            );
            assert!(
                !phonemes.is_empty() || !text.contains(char::is_alphanumeric),
                "{text}"
            );
        }
    }
}
