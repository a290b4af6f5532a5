//! Which of the five models a checkpoint is. No field of a config tells the four Delay models apart.

use plugin_api::{Error, Fields, Host, Result, Sampling};
use serde_json::Value as Json;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    Tts,
    Ttsd,
    SoundEffect,
    VoiceGenerator,
    Realtime,
}

const DELAY: &str = "moss_tts_delay";
const REALTIME: &str = "moss_tts_realtime";

/// By `model_type`, with what to call each.
const RELATIVES: [(&str, &str); 5] = [
    ("moss_tts_local", "MOSS-TTS-Local-Transformer"),
    ("moss_tts_nano", "MOSS-TTS-Nano"),
    ("moss_ttsd", "MOSS-TTSD before 1.0"),
    (
        "moss-audio-tokenizer",
        "MOSS's audio tokenizer, with no talker",
    ),
    (
        "moss-audio-tokenizer-nano",
        "MOSS-TTS-Nano's audio tokenizer",
    ),
];

pub fn model_types() -> impl Iterator<Item = &'static str> {
    [DELAY, REALTIME]
        .into_iter()
        .chain(RELATIVES.map(|(kind, _)| kind))
}

impl Variant {
    const ALL: [Self; 5] = [
        Self::Tts,
        Self::Ttsd,
        Self::SoundEffect,
        Self::VoiceGenerator,
        Self::Realtime,
    ];

    /// As the option `variant` takes it.
    pub fn name(self) -> &'static str {
        ["tts", "ttsd", "soundeffect", "voicegen", "realtime"][self as usize]
    }

    pub fn detect(host: &Host, options: &Fields) -> Result<Self> {
        let config: Json = host.json("config.json")?;
        let is_realtime = is_realtime(&config)?;
        let fitting = || {
            Self::ALL
                .into_iter()
                .filter(|variant| (*variant == Self::Realtime) == is_realtime)
        };
        if let Some(name) = options.text("variant") {
            let named = fitting().find(|variant| variant.name().eq_ignore_ascii_case(name));
            return named
                .ok_or_else(|| Error::not_one_of("variant", name, fitting().map(Self::name)));
        }
        if is_realtime {
            return Ok(Self::Realtime);
        }
        // The script is only searched, for a field that no other template has.
        let is_dialogue = match host.text("processing_moss_tts.py")? {
            Some(script) => script.contains("- Scene:"),
            None => host.checkpoint_name()?.to_lowercase().contains("ttsd"),
        };
        let backbone = config["language_config"]["_name_or_path"]
            .as_str()
            .unwrap_or_default();
        Ok(
            match (is_dialogue, backbone.contains("1.7B"), config["n_vq"] == 32) {
                (true, ..) => Self::Ttsd,
                (_, true, _) => Self::VoiceGenerator,
                (.., true) => Self::Tts,
                _ => Self::SoundEffect,
            },
        )
    }

    /// Those that the publisher lists. A request may name others.
    pub fn languages(self) -> &'static [&'static str] {
        #[rustfmt::skip]
        const ALL: [&str; 20] = [
            "Auto", "Chinese", "English", "Arabic", "Czech", "Danish", "French", "German", "Greek", "Hungarian", "Italian",
            "Japanese", "Korean", "Persian", "Polish", "Portuguese", "Russian", "Spanish", "Swedish", "Turkish",
        ];
        match self {
            Self::Tts | Self::Ttsd | Self::Realtime => &ALL,
            Self::SoundEffect | Self::VoiceGenerator => &["Auto", "Chinese", "English"],
        }
    }

    /// For the codes, from the model cards.
    pub fn sampling(self) -> Sampling {
        let (temperature, top_p, top_k, repetition_penalty) = match self {
            Self::Tts => (1.7, 0.8, 25, 1.0),
            Self::Ttsd => (1.1, 0.9, 50, 1.1),
            Self::SoundEffect => (1.5, 0.6, 50, 1.2),
            Self::VoiceGenerator => (1.5, 0.6, 50, 1.1),
            Self::Realtime => (0.8, 0.6, 30, 1.1),
        };
        Sampling {
            temperature,
            top_k,
            top_p,
            repetition_penalty,
        }
    }
}

fn is_realtime(config: &Json) -> Result<bool> {
    let relative = match config["model_type"].as_str().unwrap_or_default() {
        // It calls itself a Delay model, and has a depth transformer.
        DELAY if !config["local_num_layers"].is_null() => RELATIVES[0].1.into(),
        DELAY => return Ok(false),
        REALTIME => return Ok(true),
        other => RELATIVES
            .iter()
            .find(|(kind, _)| *kind == other)
            .map_or(format!("of the model_type {other:?}"), |(_, name)| {
                name.to_string()
            }),
    };
    Err(Error::failed(format!(
        "it is {relative}, which Descant does not run. Of this family it runs MOSS-TTS, MOSS-TTSD-v1.0, \
         MOSS-SoundEffect, MOSS-VoiceGenerator and MOSS-TTS-Realtime"
    )))
}
