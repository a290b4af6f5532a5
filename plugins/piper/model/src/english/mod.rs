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
    "am", "an", "and", "are", "as", "at", "be", "been", "but", "by", "can", "could", "did", "for", "had", "has", "have",
    "he", "his", "i", "i'd", "i'll", "i'm", "i've", "if", "in", "is", "it's", "its", "my", "on", "or", "our", "shall",
    "she", "should", "than", "that", "their", "there", "they", "they're", "this", "we", "we'll", "we're", "were",
    "when", "will", "with", "would", "you're", "your",
];
/// Words with a lesser stress, unless they end a clause.
#[rustfmt::skip]
const LIGHT_WORDS: &[&str] = &[
    "about", "across", "any", "before", "how", "into", "not", "over", "so", "under", "where", "which", "while", "why",
];
/// Words that run into a following "the".
const JOINING_WORDS: [&str; 6] = ["for", "from", "in", "of", "on", "that"];
/// Words with no stress anywhere.
const WEAK_OBJECTS: [&str; 7] = ["her", "him", "it", "me", "them", "us", "you"];
/// Reduced words within a clause: British, then American.
#[rustfmt::skip]
const WEAK_FORMS: [(&str, &str, &str); 8] = [
    ("a", "ɐ", "ɐ"), ("an", "ɐn", "ɐn"), ("the", "ðə", "ðə"), ("to", "tə", "tə"), ("of", "ɒv", "ʌv"),
    ("was", "wɒz", "wʌz"), ("from", "fɹɒm", "fɹʌm"), ("what", "wˌɒt", "wˌʌt"),
];
/// How words sound as verbs in the present, which is taken to be after one of [`BEFORE_VERBS`].
#[rustfmt::skip]
const VERBS: [(&str, &str); 12] = [
    ("close", "K L OW1 Z"), ("excuse", "IH K S K Y UW1 Z"), ("object", "AH B JH EH1 K T"),
    ("present", "P R IH Z EH1 N T"), ("produce", "P R AH D UW1 S"), ("project", "P R AH JH EH1 K T"),
    ("read", "R IY1 D"), ("record", "R IH K AO1 R D"), ("refuse", "R IH F Y UW1 Z"), ("tear", "T EH1 R"),
    ("use", "Y UW1 Z"), ("wind", "W AY1 N D"),
];
#[rustfmt::skip]
const BEFORE_VERBS: &[&str] = &[
    "", "can", "can't", "cannot", "could", "didn't", "don't", "i", "may", "might", "must", "please", "should", "they",
    "to", "we", "will", "won't", "would", "you",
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

pub struct English {
    dictionary: Dictionary,
    accent: Accent,
}

impl English {
    pub fn new(accent: Accent) -> Result<Self> {
        Ok(Self {
            dictionary: Dictionary::new()?,
            accent,
        })
    }

    /// In espeak-ng's IPA, with the punctuation that Piper keeps.
    pub fn phonemes(&self, sentence: &str) -> String {
        Vec::from_iter(
            clauses::clauses(sentence)
                .iter()
                .map(|clause| self.clause(clause)),
        )
        .join(" ")
    }

    fn clause(&self, clause: &Clause) -> String {
        let mut words: Vec<(String, Vec<Phone>)> = Vec::new();
        for word in &clause.words {
            let previous = words.last().map_or("", |(spelling, _)| spelling);
            words.push(match word {
                // In "plan A works" the capital is a letter, and no article.
                Word::Whole(word)
                    if !words::is_initialism(word) && (word != "A" || previous.is_empty()) =>
                {
                    (word.to_lowercase(), self.sounds(word, previous))
                }
                Word::Whole(letters) | Word::Letters(letters) => {
                    (format!("{letters}."), self.dictionary.spell(letters))
                }
            });
        }
        let mut ipa = String::new();
        for (at, (spelling, sounds)) in words.iter().enumerate() {
            let next = words.get(at + 1);
            ipa += &self.write(
                spelling,
                sounds,
                next.and_then(|(_, sounds)| sounds.first()),
            );
            if next.is_some_and(|(next, _)| {
                next != "the" || !JOINING_WORDS.contains(&spelling.as_str())
            }) {
                ipa.push(' ');
            }
        }
        ipa.extend(clause.mark);
        ipa
    }

    fn sounds(&self, word: &str, previous: &str) -> Vec<Phone> {
        let verbs = VERBS.iter().filter(|_| BEFORE_VERBS.contains(&previous));
        let nouns = NOUNS.iter().filter(|_| BEFORE_NOUNS.contains(&previous));
        let in_context = verbs
            .chain(nouns)
            .find(|(spelling, _)| spelling.eq_ignore_ascii_case(word));
        in_context.map_or_else(
            || words::pronounce(&self.dictionary, word),
            |(_, arpabet)| phones(arpabet),
        )
    }

    fn write(&self, spelling: &str, sounds: &[Phone], next: Option<&Phone>) -> String {
        let is_before_vowel = next.is_some_and(Phone::is_vowel);
        match (
            spelling,
            WEAK_FORMS
                .iter()
                .find(|(word, ..)| *word == spelling && next.is_some()),
        ) {
            ("the", _) if is_before_vowel => "ðɪ".into(),
            ("to", _) if is_before_vowel => "tʊ".into(),
            (_, Some(&(_, british, american))) => if self.accent == Accent::British {
                british
            } else {
                american
            }
            .into(),
            _ => {
                let ipa = self.accent.write(sounds, spelling, is_before_vowel);
                let is_weak = WEAK_OBJECTS.contains(&spelling)
                    || next.is_some() && WEAK_WORDS.contains(&spelling);
                let is_light = next.is_some() && LIGHT_WORDS.contains(&spelling);
                ipa.replace(
                    'ˈ',
                    if is_weak {
                        ""
                    } else if is_light {
                        "ˌ"
                    } else {
                        "ˈ"
                    },
                )
            }
        }
    }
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
            assert_eq!(
                (&*british(text), &*american.phonemes(text)),
                (in_britain, in_america)
            );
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
        assert_eq!(
            [british("to read"), british("had read")],
            ["tə ɹˈiːd", "had ɹˈɛd"]
        );
        assert_eq!(
            [british("a cat"), british("plan A cat")],
            ["ɐ kˈat", "plˈan ˈeɪ kˈat"]
        );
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
