//! Which of the five models a checkpoint is. No field of a config tells the four Delay models
//! apart.

use plugin_api::{Error, Fields, Host, Result, Sampling};
use serde_json::Value as Json;

/// The models of the family that this plugin runs. All but Realtime use the Delay talker.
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
const LOCAL_TRANSFORMER: &str = "MOSS-TTS-Local-Transformer";

/// The family's other models, by `model_type`, with the name by which each is refused.
const UNSUPPORTED: [(&str, &str); 5] = [
    ("moss_tts_local", LOCAL_TRANSFORMER),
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

/// Every `model_type` of the family, supported or not.
pub fn model_types() -> impl Iterator<Item = &'static str> {
    [DELAY, REALTIME]
        .into_iter()
        .chain(UNSUPPORTED.map(|(kind, _)| kind))
}

impl Variant {
    const ALL: [Self; 5] = [
        Self::Tts,
        Self::Ttsd,
        Self::SoundEffect,
        Self::VoiceGenerator,
        Self::Realtime,
    ];

    /// The name that the option `variant` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tts => "tts",
            Self::Ttsd => "ttsd",
            Self::SoundEffect => "soundeffect",
            Self::VoiceGenerator => "voicegen",
            Self::Realtime => "realtime",
        }
    }

    /// Takes the option `variant` if it is set, and otherwise infers the variant from the
    /// checkpoint's files.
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
        if is_dialogue {
            Ok(Self::Ttsd)
        } else if backbone.contains("1.7B") {
            Ok(Self::VoiceGenerator)
        } else if config["n_vq"] == 32 {
            Ok(Self::Tts)
        } else {
            Ok(Self::SoundEffect)
        }
    }

    /// The languages that the publisher lists. A request may name others.
    pub fn languages(self) -> &'static [&'static str] {
        const ALL: [&str; 20] = [
            "Auto",
            "Chinese",
            "English",
            "Arabic",
            "Czech",
            "Danish",
            "French",
            "German",
            "Greek",
            "Hungarian",
            "Italian",
            "Japanese",
            "Korean",
            "Persian",
            "Polish",
            "Portuguese",
            "Russian",
            "Spanish",
            "Swedish",
            "Turkish",
        ];
        match self {
            Self::Tts | Self::Ttsd | Self::Realtime => &ALL,
            Self::SoundEffect | Self::VoiceGenerator => &["Auto", "Chinese", "English"],
        }
    }

    /// The default sampling of codes, from the model cards.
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

/// Whether the checkpoint has the Realtime talker rather than the Delay one. Fails if it has
/// neither.
fn is_realtime(config: &Json) -> Result<bool> {
    match config["model_type"].as_str().unwrap_or_default() {
        // This checkpoint calls itself a Delay model, but has a depth transformer.
        DELAY if !config["local_num_layers"].is_null() => Err(unsupported(LOCAL_TRANSFORMER)),
        DELAY => Ok(false),
        REALTIME => Ok(true),
        other => match UNSUPPORTED.iter().find(|(kind, _)| *kind == other) {
            Some((_, name)) => Err(unsupported(name)),
            None => Err(unsupported(&format!("of the model_type {other:?}"))),
        },
    }
}

fn unsupported(name: &str) -> Error {
    Error::failed(format!(
        "it is {name}, which Descant does not run. Of this family it runs MOSS-TTS, \
         MOSS-TTSD-v1.0, MOSS-SoundEffect, MOSS-VoiceGenerator and MOSS-TTS-Realtime"
    ))
}
