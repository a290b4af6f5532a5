//! The checkpoint's config files.

use std::collections::HashMap;

use plugin_api::describe::{Sex, Speaker};
use plugin_api::layers::{RopeConfig, Transformer};
use plugin_api::op::AttentionMask;
use plugin_api::{Result, require};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

/// This many ids at the end of the talker's vocabulary are controls, languages and speakers, not
/// codes.
pub const CONTROL_IDS: usize = 1024;

/// The published speakers, as their model card describes them. No config says this.
pub const SPEAKERS: [(&str, Sex, &str); 9] = [
    ("vivian", Sex::Female, "zh"),
    ("serena", Sex::Female, "zh"),
    ("uncle_fu", Sex::Male, "zh"),
    ("dylan", Sex::Male, "zh"),
    ("eric", Sex::Male, "zh"),
    ("ryan", Sex::Male, "en"),
    ("aiden", Sex::Male, "en"),
    ("ono_anna", Sex::Female, "ja"),
    ("sohee", Sex::Female, "ko"),
];

/// `config.json`. Here and below, fields have the publisher's names.
#[derive(Deserialize)]
pub struct Config {
    pub tts_model_type: TaskType,
    pub tts_model_size: String,
    pub tts_pad_token_id: i32,
    pub tts_bos_token_id: i32,
    pub tts_eos_token_id: i32,
    pub talker_config: TalkerConfig,
}

/// Where a checkpoint's voices come from: a built-in list, a description, or a clip.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskType {
    CustomVoice,
    VoiceDesign,
    Base,
}

impl TaskType {
    /// The task's name, as the request field `task_type` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::CustomVoice => "CustomVoice",
            Self::VoiceDesign => "VoiceDesign",
            Self::Base => "Base",
        }
    }
}

/// The transformer that makes each frame's first code, and the control ids of its prompt.
#[derive(Deserialize)]
pub struct TalkerConfig {
    #[serde(flatten)]
    pub stack: StackConfig,
    pub vocab_size: usize,
    pub text_vocab_size: usize,
    pub text_hidden_size: usize,
    pub num_code_groups: usize,
    pub max_position_embeddings: usize,
    pub codec_pad_id: i32,
    pub codec_bos_id: i32,
    pub codec_eos_token_id: i32,
    pub codec_think_id: i32,
    pub codec_nothink_id: i32,
    pub codec_think_bos_id: i32,
    pub codec_think_eos_id: i32,
    pub codec_language_id: Option<Names>,
    pub spk_id: Option<Names>,
    /// A dialect's name, or `false`.
    pub spk_is_dialect: Option<HashMap<String, Json>>,
    pub code_predictor_config: PredictorConfig,
}

/// Rows of the talker's table by name, in the file's order.
#[derive(Deserialize)]
pub struct Names(Map<String, Json>);

/// The small transformer that makes a frame's other codes.
#[derive(Deserialize)]
pub struct PredictorConfig {
    #[serde(flatten)]
    pub stack: StackConfig,
    pub vocab_size: usize,
}

/// The sizes that every transformer in the checkpoint states.
#[derive(Deserialize)]
pub struct StackConfig {
    pub hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    head_dim: Option<usize>,
    #[serde(flatten)]
    rope: RopeConfig,
    #[serde(alias = "norm_eps")]
    rms_norm_eps: f32,
    #[serde(default)]
    attention_bias: bool,
    hidden_act: Option<String>,
}

/// `speech_tokenizer/config.json`.
#[derive(Deserialize)]
pub struct CodecConfig {
    pub output_sample_rate: u32,
    pub decoder_config: DecoderConfig,
}

/// The half of the codec that turns codes into samples.
#[derive(Deserialize)]
pub struct DecoderConfig {
    #[serde(flatten)]
    pub stack: StackConfig,
    pub sliding_window: usize,
    pub num_quantizers: usize,
    pub codebook_size: usize,
    pub codebook_dim: usize,
    pub latent_dim: usize,
    pub decoder_dim: usize,
    pub upsampling_ratios: Vec<usize>,
    pub upsample_rates: Vec<usize>,
}

fn names(table: &Option<Names>) -> impl Iterator<Item = &String> {
    table.iter().flat_map(|table| table.0.keys())
}

fn id_of(table: &Option<Names>, name: &str) -> Option<i32> {
    let (_, id) = table
        .as_ref()?
        .0
        .iter()
        .find(|(key, _)| key.to_lowercase() == name.to_lowercase())?;
    id.as_i64()?.try_into().ok()
}

fn capitalised(name: &str) -> String {
    let mut letters = name.chars();
    match letters.next() {
        Some(first) => first.to_uppercase().chain(letters).collect(),
        None => String::new(),
    }
}

impl Config {
    /// Refuses a checkpoint that the plugin cannot run.
    pub fn check(&self) -> Result<()> {
        let talker = &self.talker_config;
        require!(
            talker.num_code_groups >= 2,
            "config.json: num_code_groups must be at least 2"
        );
        require!(
            talker.vocab_size > CONTROL_IDS,
            "config.json: the talker's vocab_size must exceed {CONTROL_IDS}"
        );
        let has_voices = self.tts_model_type != TaskType::CustomVoice || !self.voices().is_empty();
        require!(
            has_voices,
            "config.json: a CustomVoice checkpoint must list its speakers in spk_id"
        );
        talker
            .stack
            .check("silu")
            .map_err(|error| error.within("config.json: talker_config"))?;
        talker
            .code_predictor_config
            .stack
            .check("silu")
            .map_err(|error| error.within("config.json: code_predictor_config"))
    }

    /// The names of the built-in voices, which only a CustomVoice checkpoint has.
    pub fn voices(&self) -> Vec<String> {
        if self.tts_model_type != TaskType::CustomVoice {
            return Vec::new();
        }
        names(&self.talker_config.spk_id).cloned().collect()
    }

    /// What is known about each built-in voice.
    pub fn speakers(&self) -> Vec<Speaker> {
        let describe = |voice: String| {
            let known = SPEAKERS
                .iter()
                .find(|(name, ..)| name.eq_ignore_ascii_case(&voice));
            Speaker {
                sex: known.map(|&(_, sex, _)| sex),
                native_language: known.map(|&(_, _, language)| language.into()),
                has_dialect: self.dialect_of(&voice).is_some(),
                voice,
            }
        };
        self.voices().into_iter().map(describe).collect()
    }

    /// The languages that a request may name. A dialect comes only with its speaker.
    pub fn languages(&self) -> Vec<String> {
        let mut languages = vec!["Auto".to_string()];
        for name in names(&self.talker_config.codec_language_id) {
            if !name.contains("dialect") {
                languages.push(capitalised(name));
            }
        }
        languages
    }

    /// The codec-side id that selects a built-in voice. Case is ignored.
    pub fn speaker_id(&self, voice: &str) -> Option<i32> {
        id_of(&self.talker_config.spk_id, voice)
    }

    /// The codec-side id that selects a language or a dialect. Case is ignored.
    pub fn language_id(&self, language: &str) -> Option<i32> {
        id_of(&self.talker_config.codec_language_id, language)
    }

    /// The dialect of Chinese that a built-in voice speaks, if any.
    pub fn dialect_of(&self, voice: &str) -> Option<&str> {
        self.talker_config
            .spk_is_dialect
            .as_ref()?
            .get(voice)?
            .as_str()
    }

    /// The Base and the small CustomVoice checkpoints were not trained on instructions.
    pub fn follows_instructions(&self) -> bool {
        match self.tts_model_type {
            TaskType::CustomVoice => self.tts_model_size != "0b6",
            TaskType::VoiceDesign => true,
            TaskType::Base => false,
        }
    }
}

impl CodecConfig {
    pub fn check(&self, code_groups: usize) -> Result<()> {
        let file = "speech_tokenizer/config.json";
        let decoder = &self.decoder_config;
        let codebooks = decoder.num_quantizers;
        require!(
            codebooks == code_groups,
            "{file}: it has {codebooks} codebooks, but the talker makes {code_groups}"
        );
        let mut rates = decoder
            .upsample_rates
            .iter()
            .chain(&decoder.upsampling_ratios);
        require!(
            rates.all(|&rate| rate > 0) && self.output_sample_rate > 0,
            "{file}: a rate is 0"
        );
        decoder
            .stack
            .check("silu")
            .map_err(|error| error.within(file))
    }
}

impl StackConfig {
    pub fn check(&self, supported: &str) -> Result<()> {
        let activation = self.hidden_act.as_deref().unwrap_or(supported);
        require!(
            activation == supported,
            "hidden_act is {activation:?}, and only {supported:?} is supported"
        );
        require!(self.num_attention_heads > 0, "num_attention_heads is 0");
        self.rope.base().map(drop)
    }

    /// The Qwen3 block, which the talker and the predictor use as it is.
    pub fn transformer(&self) -> Transformer {
        Transformer {
            layers: self.num_hidden_layers,
            heads: self.num_attention_heads,
            key_heads: self.num_key_value_heads,
            head_size: self
                .head_dim
                .unwrap_or(self.hidden_size / self.num_attention_heads),
            mlp_width: self.intermediate_size,
            rope_base: self.rope.base().unwrap_or_default(),
            eps: self.rms_norm_eps,
            mask: AttentionMask::CAUSAL,
            attention_bias: self.attention_bias,
            output_bias: self.attention_bias,
            head_norms: true,
            layer_scales: false,
            classic: false,
        }
    }
}
