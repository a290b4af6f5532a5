//! The voices of `spk_dict.pt`. The model that makes them was not published, so there is no
//! cloning.

use plugin_api::describe::{Sex, Speaker};
use plugin_api::{Error, Fields, Host, Result, require};

use crate::VOICES_FILE;
use crate::settings::Settings;

const DEFAULT: &str = "Chelsie";
/// Other names for the voices, as vLLM-Omni calls them.
const ALIASES: [(&str, &str); 2] = [("m02", "Ethan"), ("f030", "Chelsie")];
/// The published voices, as the model card describes them.
const SEXES: [(&str, Sex); 2] = [("Chelsie", Sex::Female), ("Ethan", Sex::Male)];

/// One entry of `spk_dict.pt`.
pub struct Voice {
    /// As the file spells it.
    pub name: String,
    /// The thinker's token that stands for the voice.
    pub token: usize,
    /// The length of the voice's reference mel.
    pub mel_frames: usize,
}

/// All the checkpoint's voices, with the default one first.
pub struct Voices(pub Vec<Voice>);

impl Voices {
    /// Lists the voices in the file. The option `voice` chooses the default.
    pub fn read(host: &Host, options: &Fields, vocabulary: usize) -> Result<Self> {
        let tensors = host.tensors(VOICES_FILE)?;
        let integers = host.integers(VOICES_FILE)?;
        let mut voices = Self(Vec::new());
        for (key, shape) in &tensors {
            let Some(name) = key.strip_suffix("/ref_mel") else {
                continue;
            };
            let token = integers.get(&format!("{name}/bos_token"));
            let token = token.and_then(|&id| usize::try_from(id).ok());
            let Some(token) = token.filter(|&id| id < vocabulary) else {
                let problem = format!("spk_dict.pt: {name} has no valid bos_token");
                return Err(Error::failed(problem));
            };
            voices.0.push(Voice {
                name: name.into(),
                token,
                mel_frames: shape.get(1).copied().unwrap_or(0),
            });
        }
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

    /// Each voice's name, with the default first.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|voice| voice.name.clone()).collect()
    }

    /// What is known about the published voices.
    pub fn speakers(&self) -> Vec<Speaker> {
        SEXES
            .map(|(voice, sex)| Speaker {
                voice: voice.into(),
                sex: Some(sex),
                ..Speaker::default()
            })
            .into()
    }

    /// Each alias whose voice is in the file, with that voice's name.
    pub fn aliases(&self) -> Vec<(String, String)> {
        let present = ALIASES
            .iter()
            .filter(|(alias, _)| self.find(alias).is_some());
        present
            .map(|(alias, voice)| (alias.to_string(), voice.to_string()))
            .collect()
    }

    /// The index of the request's voice, or of the default.
    pub fn index(&self, settings: &Settings) -> usize {
        self.0
            .iter()
            .position(|voice| Some(&voice.name) == settings.voice.as_ref())
            .unwrap_or(0)
    }
}
