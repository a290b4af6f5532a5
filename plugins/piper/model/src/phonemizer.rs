//! Chooses what turns a voice's text into phonemes.

use std::sync::LazyLock;

use plugin_api::{Error, Result};
use regex::Regex;

use crate::english::{self, Accent, English};
use crate::espeak::Espeak;
use crate::voice::Voice;
use crate::whitespace::collapse_whitespace;

const CHOICES: [&str; 3] = ["auto", "builtin", "espeak"];

/// Phonemes that the text gives itself, and the punctuation directly after them.
static GIVEN_PHONEMES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\[\[(?<phonemes>.*?)\]\](?<mark>[,;:.!?]?)").expect("the pattern is valid")
});

/// Turns a sentence into the symbols that a voice was trained on.
pub enum Phonemizer {
    /// The built-in dictionary and rules, which need nothing installed.
    English(English),
    /// The `espeak-ng` program, for any language that it has.
    Espeak(Espeak),
    /// The voice was trained on letters.
    Letters,
}

impl Phonemizer {
    /// `choice` is the option `phonemizer`. With `auto`, English is built in, and other languages
    /// use espeak-ng.
    pub fn choose(choice: &str, voice: &Voice) -> Result<Self> {
        if !CHOICES.contains(&choice) {
            return Err(Error::not_one_of("phonemizer", choice, CHOICES));
        }
        // Some exporters wrote the name of Python's enum, such as `PhonemeType.ESPEAK`, in place of
        // its value.
        let kind = voice
            .phoneme_type
            .as_deref()
            .unwrap_or("espeak")
            .trim_start_matches("PhonemeType.")
            .to_lowercase();
        let language = match (kind.as_str(), &voice.espeak) {
            ("text", _) => return Ok(Self::Letters),
            ("espeak", Some(espeak)) => &espeak.voice,
            ("espeak", None) => {
                return Err(Error::failed("the voice's config has no `espeak.voice`"));
            }
            (other, _) => return Err(Error::not_one_of("phoneme_type", other, ["espeak", "text"])),
        };
        match (choice, Accent::of_espeak_voice(language)) {
            ("auto", None) if language == "ar" => Err(Error::failed(
                "an Arabic voice needs the vowel marks that most text leaves out, \
                 and Descant cannot restore them; if all your text has them, \
                 set the option `phonemizer = \"espeak\"`",
            )),
            ("espeak", _) | ("auto", None) => Espeak::new(language).map(Self::Espeak),
            (_, Some(accent)) => English::new(accent).map(Self::English),
            (_, None) => Err(Error::invalid(
                "phonemizer",
                format!("cannot be builtin, which reads only English, for `{language}`"),
            )),
        }
    }

    /// What the log calls this phonemizer.
    pub fn name(&self) -> &'static str {
        match self {
            Self::English(_) => "the built-in dictionary",
            Self::Espeak(_) => "espeak-ng",
            Self::Letters => "the text's letters",
        }
    }

    /// The runs of words in a sentence that the voice cannot pronounce whole, since they are in
    /// another script.
    pub fn unreadable_runs(&self, sentence: &str, voice: &Voice) -> Vec<String> {
        let is_unreadable = |word: &str| match self {
            Self::English(_) => english::is_unreadable(word),
            // espeak-ng names the letters of a script that it cannot read.
            Self::Espeak(_) => false,
            Self::Letters => !voice.knows_letters_of(&word.to_lowercase()),
        };
        let sentence = GIVEN_PHONEMES.replace_all(sentence, " ");
        let words = Vec::from_iter(sentence.split_whitespace());
        words
            .split(|word| !is_unreadable(word))
            .filter(|run| !run.is_empty())
            .map(|run| run.join(" "))
            .collect()
    }

    /// A sentence's symbols, with spaces and punctuation. This blocks while espeak-ng runs.
    ///
    /// As in piper-tts, `[[ phonemes ]]` go to the voice as they are, and the text on each side of
    /// them is read separately.
    pub fn phonemes(&self, sentence: &str) -> Result<String> {
        let mut symbols = String::new();
        let mut start = 0;
        for given in GIVEN_PHONEMES.captures_iter(sentence) {
            let place = given.get_match().range();
            self.append_words(&sentence[start..place.start], &mut symbols)?;
            symbols += given["phonemes"].trim();
            symbols += &given["mark"];
            start = place.end;
        }
        self.append_words(&sentence[start..], &mut symbols)?;
        Ok(collapse_whitespace(&symbols))
    }

    /// Appends the symbols of `words`, with a space on each side where `words` has one.
    fn append_words(&self, words: &str, symbols: &mut String) -> Result<()> {
        if words.starts_with(char::is_whitespace) {
            symbols.push(' ');
        }
        *symbols += &self.phonemes_of_words(words)?;
        if words.ends_with(char::is_whitespace) {
            symbols.push(' ');
        }
        Ok(())
    }

    fn phonemes_of_words(&self, sentence: &str) -> Result<String> {
        match self {
            Self::English(english) => Ok(english.phonemes(sentence)),
            Self::Espeak(espeak) => espeak.phonemes(sentence),
            Self::Letters => Ok(collapse_whitespace(sentence).to_lowercase()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::voice::tests::voice;

    #[test]
    fn espeak_reads_fractions_as_fractions_and_chinese_as_chinese() {
        if Espeak::new("de").is_err() {
            assert!(
                std::env::var_os("DESCANT_REQUIRE_TOOLS").is_none(),
                "espeak-ng is missing"
            );
            eprintln!("skipped: espeak-ng is missing");
            return;
        }
        let read = |language, text| Espeak::new(language).unwrap().phonemes(text).unwrap();
        assert!(read("de", "1½ Zimmer").contains("hˈalp"));
        assert_eq!(read("de", "10² ﬁnden"), read("de", "10 2 finden"));
        // For these fractions espeak-ng knows no word, or only the English one.
        assert_eq!(read("de", "1⅝"), read("de", "1 5/8"));
        assert_eq!(read("ru", "1½"), read("ru", "1 1/2"));
        assert!(read("cmn", "今天下雨").starts_with("tɕ"));
    }

    #[test]
    fn phonemes_in_double_brackets_reach_the_voice_as_they_are() {
        let voice = voice(json!({"espeak": {"voice": "en-us"}}));
        let phonemizer = Phonemizer::choose("auto", &voice).unwrap();
        let read = |text| phonemizer.phonemes(text).unwrap();
        assert_eq!(
            read("I am the [[ bˈætmæn ]] now."),
            format!("{} bˈætmæn nˈaʊ.", read("I am the"))
        );
        assert_eq!(read("[[ɡˈoʊ]][[ɪŋ]], [[ fˈɑːɹ ]]!"), "ɡˈoʊɪŋ, fˈɑːɹ!");
        assert!(
            phonemizer
                .unreadable_runs("[[ bˈætmæn ]]", &voice)
                .is_empty()
        );
    }

    #[test]
    fn the_voice_and_the_option_choose_together() {
        let read =
            |choice, config| Phonemizer::choose(choice, &voice(config))?.phonemes("Go\r\nfar");
        assert_eq!(
            read("auto", json!({"espeak": {"voice": "en"}})).unwrap(),
            "ɡˈəʊ fˈɑː"
        );
        assert_eq!(
            read("builtin", json!({"espeak": {"voice": "en-us"}})).unwrap(),
            "ɡˈoʊ fˈɑːɹ"
        );
        assert_eq!(
            read("auto", json!({"phoneme_type": "text"})).unwrap(),
            "go far"
        );
        assert_eq!(
            read("auto", json!({"phoneme_type": "PhonemeType.TEXT"})).unwrap(),
            "go far"
        );
        let old_export = json!({"phoneme_type": "PhonemeType.ESPEAK", "espeak": {"voice": "en"}});
        assert_eq!(read("auto", old_export).unwrap(), "ɡˈəʊ fˈɑː");
        for (choice, config, complaint) in [
            ("auto", json!({"espeak": {"voice": "ar"}}), "vowel marks"),
            (
                "builtin",
                json!({"espeak": {"voice": "de"}}),
                "only English",
            ),
            ("auto", json!({"phoneme_type": "pinyin"}), "phoneme_type"),
            ("auto", json!({}), "espeak.voice"),
            ("best", json!({}), "builtin"),
        ] {
            assert!(
                read(choice, config)
                    .unwrap_err()
                    .message
                    .contains(complaint),
                "{complaint}"
            );
        }
    }
}
