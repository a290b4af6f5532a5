//! Chooses what turns a voice's text into phonemes.

use plugin_api::{Error, Result};

use crate::english::{Accent, English};
use crate::espeak::Espeak;
use crate::voice::Voice;

const CHOICES: [&str; 3] = ["auto", "builtin", "espeak"];

pub enum Phonemizer {
    English(English),
    Espeak(Espeak),
    /// The voice was trained on letters.
    Letters,
}

impl Phonemizer {
    pub fn choose(choice: &str, voice: &Voice) -> Result<Self> {
        if !CHOICES.contains(&choice) {
            return Err(Error::not_one_of("phonemizer", choice, CHOICES));
        }
        let language = match (voice.phoneme_type.as_deref().unwrap_or("espeak"), &voice.espeak) {
            ("text", _) => return Ok(Self::Letters),
            ("espeak", Some(espeak)) => &espeak.voice,
            ("espeak", None) => return Err(Error::failed("the voice's config has no `espeak.voice`")),
            (other, _) => return Err(Error::not_one_of("phoneme_type", other, ["espeak", "text"])),
        };
        match (choice, Accent::of_espeak_voice(language)) {
            ("espeak", _) | ("auto", None) => Espeak::new(language).map(Self::Espeak),
            (_, Some(accent)) => English::new(accent).map(Self::English),
            (_, None) => Err(Error::invalid(
                "phonemizer",
                format!("cannot be builtin, which reads only English, for `{language}`"),
            )),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::English(_) => "the built-in dictionary",
            Self::Espeak(_) => "espeak-ng",
            Self::Letters => "the text's letters",
        }
    }

    pub fn phonemes(&self, sentence: &str) -> Result<String> {
        match self {
            Self::English(english) => Ok(english.phonemes(sentence)),
            Self::Espeak(espeak) => espeak.phonemes(sentence),
            Self::Letters => Ok(Vec::from_iter(sentence.split_whitespace()).join(" ").to_lowercase()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::voice::tests::voice;

    #[test]
    fn the_voice_and_the_option_choose_together() {
        let read = |choice, config| Phonemizer::choose(choice, &voice(config))?.phonemes("Go\r\nfar");
        assert_eq!(read("auto", json!({"espeak": {"voice": "en"}})).unwrap(), "ɡˈəʊ fˈɑː");
        assert_eq!(read("builtin", json!({"espeak": {"voice": "en-us"}})).unwrap(), "ɡˈoʊ fˈɑːɹ");
        assert_eq!(read("auto", json!({"phoneme_type": "text"})).unwrap(), "go far");
        for (choice, config, complaint) in [
            ("builtin", json!({"espeak": {"voice": "de"}}), "only English"),
            ("auto", json!({"phoneme_type": "pinyin"}), "phoneme_type"),
            ("auto", json!({}), "espeak.voice"),
            ("best", json!({}), "builtin"),
        ] {
            assert!(read(choice, config).unwrap_err().message.contains(complaint), "{complaint}");
        }
    }
}
