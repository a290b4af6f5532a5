//! The voices of `spk_dict.pt`. The model that makes them was not published, so there is no cloning.

use plugin_api::describe::{Sex, Speaker};
use plugin_api::{Error, Fields, Host, Result, require};

use crate::VOICES_FILE;
use crate::settings::Settings;

const DEFAULT: &str = "Chelsie";
/// As vLLM-Omni calls them.
const ALIASES: [(&str, &str); 2] = [("m02", "Ethan"), ("f030", "Chelsie")];
/// As the model card describes them.
const SEXES: [(&str, Sex); 2] = [("Chelsie", Sex::Female), ("Ethan", Sex::Male)];

pub struct Voice {
    pub name: String,
    /// The thinker's token that stands for it.
    pub token: usize,
    pub mel_frames: usize,
}

/// The first is the default.
pub struct Voices(pub Vec<Voice>);

impl Voices {
    pub fn read(host: &Host, options: &Fields, vocabulary: usize) -> Result<Self> {
        let (tensors, integers) = (host.tensors(VOICES_FILE)?, host.integers(VOICES_FILE)?);
        let voice = |(name, shape): (&str, &Vec<usize>)| {
            let token = integers
                .get(&format!("{name}/bos_token"))
                .and_then(|&id| usize::try_from(id).ok());
            let token = token.filter(|&id| id < vocabulary);
            let token = token.ok_or_else(|| {
                Error::failed(format!("spk_dict.pt: {name} has no valid bos_token"))
            })?;
            Ok(Voice {
                name: name.into(),
                token,
                mel_frames: shape.get(1).copied().unwrap_or(0),
            })
        };
        let mels = tensors
            .iter()
            .filter_map(|(key, shape)| Some((key.strip_suffix("/ref_mel")?, shape)));
        let mut voices = Self(mels.map(voice).collect::<Result<_>>()?);
        require!(!voices.0.is_empty(), "spk_dict.pt has no voice");
        let default = match options.text("voice") {
            Some(name) => voices
                .find(name)
                .ok_or_else(|| Error::not_one_of("voice", name, voices.names()))?,
            None => voices.find(DEFAULT).unwrap_or(0),
        };
        voices.0[..=default].rotate_right(1);
        Ok(voices)
    }

    fn find(&self, name: &str) -> Option<usize> {
        let name = ALIASES
            .iter()
            .find(|(alias, _)| alias.eq_ignore_ascii_case(name))
            .map_or(name, |(_, voice)| voice);
        self.0
            .iter()
            .position(|voice| voice.name.eq_ignore_ascii_case(name))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|voice| voice.name.clone()).collect()
    }

    pub fn speakers(&self) -> Vec<Speaker> {
        SEXES
            .map(|(voice, sex)| Speaker {
                voice: voice.into(),
                sex: Some(sex),
                ..Speaker::default()
            })
            .into()
    }

    pub fn aliases(&self) -> Vec<(String, String)> {
        let present = ALIASES
            .iter()
            .filter(|(alias, _)| self.find(alias).is_some());
        present
            .map(|(alias, voice)| (alias.to_string(), voice.to_string()))
            .collect()
    }

    pub fn index(&self, settings: &Settings) -> usize {
        self.0
            .iter()
            .position(|voice| Some(&voice.name) == settings.voice.as_ref())
            .unwrap_or(0)
    }
}
