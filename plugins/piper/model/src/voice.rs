//! A voice's `.onnx.json`, and the ids that it gives to phonemes.

use std::collections::{BTreeMap, HashMap};

use plugin_api::{Error, Host, Result, require};
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use crate::vits::Sizes;

const START: &str = "^";
const PAD: &str = "_";
const END: &str = "$";
/// The most phonemes in one run of the network, which last about 20 s. The limit bounds the memory
/// of a run, since numbers can make a short sentence long.
pub const LONGEST_PIECE: usize = 300;

/// The parts of a voice's config that the plugin reads.
#[derive(Deserialize)]
pub struct Voice {
    /// The format of the network's output.
    pub audio: Audio,
    /// How espeak-ng phonemized the training text. A voice trained on letters may lack this.
    pub espeak: Option<EspeakSettings>,
    /// The settings that apply when neither a request nor an option gives one.
    #[serde(default)]
    pub inference: Scales,
    /// `espeak` (the default) for IPA, or `text` for letters.
    pub phoneme_type: Option<String>,
    #[serde(default)]
    phoneme_map: HashMap<String, Vec<String>>,
    phoneme_id_map: HashMap<String, Vec<i32>>,
    language: Option<Language>,
    num_symbols: Option<usize>,
    #[serde(default)]
    num_speakers: usize,
    #[serde(default)]
    speaker_id_map: BTreeMap<String, i32>,
}

#[derive(Deserialize)]
struct Language {
    /// Such as `en_US`.
    code: Option<String>,
}

/// The config's `audio` section.
#[derive(Deserialize)]
pub struct Audio {
    /// In hertz.
    pub sample_rate: u32,
}

/// The config's `espeak` section.
#[derive(Deserialize)]
pub struct EspeakSettings {
    /// espeak-ng's name for the language, such as `en-us`.
    pub voice: String,
}

/// The config's `inference` section.
#[derive(Deserialize)]
#[serde(default)]
pub struct Scales {
    /// Scales the noise of the frames that are drawn from the prior.
    pub noise_scale: f32,
    /// Multiplies every duration, so a larger value is slower.
    pub length_scale: f32,
    /// Scales the noise of the duration predictor.
    pub noise_w: f32,
}

impl Default for Scales {
    fn default() -> Self {
        Self {
            noise_scale: 0.667,
            length_scale: 1.0,
            noise_w: 0.8,
        }
    }
}

impl Voice {
    /// Reads the config that lies beside the ONNX file `network_file`.
    pub fn read(host: &Host, network_file: &str) -> Result<Self> {
        let path = format!("{network_file}.json");
        let voice: Self = host.json(&path)?;
        voice.check().map_err(|error| error.within(path))?;
        Ok(voice)
    }

    fn check(&self) -> Result<()> {
        require!(
            (1_000..=192_000).contains(&self.audio.sample_rate),
            "`audio.sample_rate` must be from 1000 to 192000"
        );
        for mark in [START, PAD, END] {
            require!(
                self.phoneme_id_map.contains_key(mark),
                "`phoneme_id_map` has no `{mark}`"
            );
        }
        Ok(())
    }

    /// Fails if the config belongs to other weights.
    pub fn check_against(&self, weights: &Sizes) -> Result<()> {
        let Sizes { symbols, speakers } = *weights;
        let stated_symbols = self.num_symbols.unwrap_or(symbols);
        require!(
            stated_symbols == symbols,
            "`num_symbols` is {stated_symbols}, but the weights have {symbols}"
        );
        let stated_speakers = self.num_speakers.max(1);
        require!(
            stated_speakers == speakers,
            "`num_speakers` is {stated_speakers}, but the weights have {speakers}"
        );
        let is_outside = |id: i32, count: usize| !usize::try_from(id).is_ok_and(|id| id < count);
        let phoneme_ids = self.phoneme_id_map.values().flatten();
        if let Some(id) = phoneme_ids.filter(|&&id| is_outside(id, symbols)).max() {
            return Err(Error::failed(format!(
                "`phoneme_id_map` has the id {id}, but the weights have {symbols} symbols"
            )));
        }
        for (name, &id) in &self.speaker_id_map {
            require!(
                !is_outside(id, speakers),
                "the speaker {name} has the id {id}, but the weights have {speakers}"
            );
        }
        Ok(())
    }

    /// A tag such as `en-US`. espeak-ng's name for the language is the second choice, since it may
    /// name another accent.
    pub fn language(&self) -> Option<String> {
        let stated = self
            .language
            .as_ref()
            .and_then(|language| language.code.as_ref());
        let espeak_voice = self.espeak.as_ref().map(|espeak| &espeak.voice);
        let code = stated.or(espeak_voice)?;
        Some(code.replace('_', "-"))
    }

    /// The speakers' names in order of id, so the default is first.
    pub fn speakers(&self) -> Vec<String> {
        let mut names: Vec<_> = self.speaker_id_map.keys().cloned().collect();
        names.sort_by_key(|name| self.speaker_id_map[name]);
        names
    }

    /// The named speaker's id, or else 0. Gives `None` if the network has one speaker, and so takes
    /// no id.
    pub fn speaker_id(&self, name: Option<&str>) -> Option<i32> {
        if self.num_speakers <= 1 {
            return None;
        }
        let id = name.and_then(|name| self.speaker_id_map.get(name));
        Some(id.copied().unwrap_or(0))
    }

    /// For a voice that was trained on letters: whether it has every letter and digit of a word.
    pub fn knows_letters_of(&self, word: &str) -> bool {
        let is_known = |letter: String| {
            self.phoneme_id_map.contains_key(&letter) || self.phoneme_map.contains_key(&letter)
        };
        word.nfd()
            .filter(|letter| letter.is_alphanumeric())
            .map(String::from)
            .all(is_known)
    }

    /// The ids for each run of the network, which reads at most `longest` phonemes. Phonemes that
    /// the voice lacks are left out, and so is a piece that is only punctuation.
    pub fn pieces(&self, phonemes: &str, longest: usize) -> Vec<Vec<i32>> {
        let known = self.known_phonemes(phonemes);
        let mut rest = known.as_slice();
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(first_piece_length(rest, longest));
            if piece
                .iter()
                .any(|phoneme| phoneme.contains(char::is_alphabetic))
            {
                pieces.push(self.ids(piece));
            }
            rest = after;
        }
        pieces
    }

    /// Decomposes the phonemes, applies `phoneme_map`, and drops each phoneme that has no id.
    fn known_phonemes(&self, phonemes: &str) -> Vec<String> {
        let mut known = Vec::new();
        for phoneme in phonemes.nfd().map(String::from) {
            match self.phoneme_map.get(&phoneme) {
                Some(replacements) => known.extend_from_slice(replacements),
                None => known.push(phoneme),
            }
        }
        known.retain(|phoneme| self.phoneme_id_map.contains_key(phoneme));
        known
    }

    /// The ids of the phonemes, between the start and end marks and with padding between every two.
    fn ids(&self, phonemes: &[String]) -> Vec<i32> {
        let mut ids = self.phoneme_id_map[START].clone();
        ids.extend(&self.phoneme_id_map[PAD]);
        for phoneme in phonemes {
            ids.extend(&self.phoneme_id_map[phoneme]);
            ids.extend(&self.phoneme_id_map[PAD]);
        }
        ids.extend(&self.phoneme_id_map[END]);
        ids
    }
}

/// A long run is cut after a clause if one ends in its second half, and otherwise between words.
fn first_piece_length(phonemes: &[String], longest: usize) -> usize {
    if phonemes.len() <= longest {
        return phonemes.len();
    }
    let is_space = |at: usize| phonemes[at] == " ";
    let follows_clause = |at: usize| matches!(phonemes[at - 1].as_str(), "," | ";" | ":");
    let after_clause =
        (1..longest).rfind(|&at| at >= longest / 2 && is_space(at) && follows_clause(at));
    let after_word = (1..longest).rfind(|&at| is_space(at));
    match after_clause.or(after_word) {
        Some(space) => space + 1,
        None => longest,
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A small config, with the keys of `more` added or replaced.
    pub fn voice(more: Value) -> Voice {
        let ids = json!({
            "_": [0], "^": [1], "$": [2], " ": [3], ".": [4], ",": [9],
            "a": [5], "c": [6], "\u{327}": [7, 8],
        });
        let mut config = json!({"audio": {"sample_rate": 16000}, "phoneme_id_map": ids});
        config
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        serde_json::from_value(config).unwrap()
    }

    #[test]
    fn phonemes_are_decomposed_mapped_and_padded() {
        let voice = voice(json!({"phoneme_map": {"b": ["a"]}}));
        assert_eq!(
            voice.pieces("bxç.", LONGEST_PIECE),
            [[1, 0, 5, 0, 6, 0, 7, 8, 0, 4, 0, 2]]
        );
        assert!(voice.pieces("x y.", LONGEST_PIECE).is_empty());
    }

    #[test]
    fn a_long_sentence_is_cut_between_words() {
        let lengths = |text: String| -> Vec<usize> {
            let pieces = voice(json!({})).pieces(&text, 500);
            pieces.iter().map(|ids| (ids.len() - 3) / 2).collect()
        };
        assert_eq!(lengths("aaaaaa ".repeat(100)), [497, 203]);
        assert_eq!(
            lengths("a ".repeat(150) + "a, " + &"a ".repeat(150)),
            [303, 300]
        );
        assert_eq!(lengths("a".repeat(600)), [500, 100]);
    }

    #[test]
    fn only_a_voice_with_several_speakers_takes_an_id() {
        let several = voice(json!({"num_speakers": 2, "speaker_id_map": {"zoe": 0, "abe": 1}}));
        assert_eq!(several.speakers(), ["zoe", "abe"]);
        assert_eq!(several.speaker_id(None), Some(0));
        assert_eq!(several.speaker_id(Some("abe")), Some(1));
        assert_eq!(voice(json!({"num_speakers": 1})).speaker_id(None), None);
    }

    #[test]
    fn an_unusable_config_is_refused() {
        assert!(voice(json!({})).check().is_ok());
        assert!(voice(json!({"audio": {"sample_rate": 0}})).check().is_err());
        assert!(
            voice(json!({"phoneme_id_map": {"^": [1]}}))
                .check()
                .unwrap_err()
                .message
                .contains("`_`")
        );
    }
}
