//! A talker's `config.json`.

use plugin_api::layers::Transformer;
use plugin_api::op::AttentionMask;
use plugin_api::{Host, Result, require};
use serde::Deserialize;

use crate::rows::Layout;
use crate::variant::Variant;

/// The config of either kind of talker.
pub enum Config {
    Delay(DelayConfig),
    Realtime(RealtimeConfig),
}

#[derive(Deserialize)]
pub struct DelayConfig {
    pub language_config: LanguageConfig,
    /// The number of codebooks.
    n_vq: usize,
    audio_vocab_size: usize,
    audio_pad_code: i32,
    /// The text id that opens audio.
    #[serde(rename = "audio_start_token_id")]
    pub start: i32,
    /// The text id that closes audio.
    #[serde(rename = "audio_end_token_id")]
    pub end: i32,
    /// The text id beside a clip's codes.
    #[serde(rename = "audio_user_slot_token_id")]
    pub user_slot: i32,
    /// The text id beside generated codes.
    #[serde(rename = "audio_assistant_gen_slot_token_id")]
    pub generate: i32,
    /// The text id beside the rows after the last frame has begun, which finish the delayed
    /// codebooks.
    #[serde(rename = "audio_assistant_delay_slot_token_id")]
    pub drain: i32,
}

#[derive(Deserialize)]
pub struct RealtimeConfig {
    pub language_config: LanguageConfig,
    pub local_config: Qwen3,
    /// The number of codebooks.
    rvq: usize,
    pub audio_vocab_size: usize,
    audio_pad_token: i32,
    /// The text id beside a voice's codes.
    pub reference_audio_pad: i32,
    /// The text id beside the frames after the text has run out.
    pub text_pad: i32,
}

#[derive(Deserialize)]
pub struct LanguageConfig {
    #[serde(flatten)]
    pub stack: Qwen3,
    pub vocab_size: usize,
    pub max_position_embeddings: usize,
}

/// The sizes of a Qwen3 transformer.
#[derive(Deserialize)]
pub struct Qwen3 {
    pub hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    head_dim: usize,
    rms_norm_eps: f32,
    rope_theta: Option<f64>,
    /// Where transformers 5 saves `rope_theta`.
    rope_parameters: Option<Rope>,
    #[serde(default)]
    attention_bias: bool,
    hidden_act: Option<String>,
}

#[derive(Deserialize)]
struct Rope {
    rope_theta: f64,
    factor: Option<f64>,
}

impl Config {
    pub fn read(host: &Host, variant: Variant) -> Result<Self> {
        let config = match variant {
            Variant::Realtime => Self::Realtime(host.json("config.json")?),
            _ => Self::Delay(host.json("config.json")?),
        };
        config
            .check()
            .map_err(|error| error.within("config.json"))?;
        Ok(config)
    }

    pub fn layout(&self) -> Layout {
        match self {
            Self::Delay(config) => config.layout(),
            Self::Realtime(config) => config.layout(),
        }
    }

    fn check(&self) -> Result<()> {
        let Layout { codebooks, pad } = self.layout();
        require!(
            (2..=256).contains(&codebooks) && pad > 0,
            "it needs 2 to 256 codebooks that are not empty"
        );
        match self {
            Self::Delay(config) => config.check(),
            Self::Realtime(config) => config.check(),
        }
    }
}

impl LanguageConfig {
    /// Checks the transformer, and that the talker's special `tokens` are in its vocabulary.
    fn check(&self, tokens: &[i32]) -> Result<()> {
        for &id in tokens {
            let is_known = usize::try_from(id).is_ok_and(|id| id < self.vocab_size);
            require!(is_known, "the token id {id} is outside the vocabulary");
        }
        self.stack.check()
    }
}

impl DelayConfig {
    fn check(&self) -> Result<()> {
        require!(
            self.audio_vocab_size == self.audio_pad_code as usize,
            "audio_pad_code must equal audio_vocab_size"
        );
        let tokens = [
            self.start,
            self.end,
            self.user_slot,
            self.generate,
            self.drain,
        ];
        self.language_config.check(&tokens)
    }

    pub fn layout(&self) -> Layout {
        Layout {
            codebooks: self.n_vq,
            pad: self.audio_pad_code,
        }
    }
}

impl RealtimeConfig {
    fn check(&self) -> Result<()> {
        // The pad is followed by the codes that begin and end speech.
        require!(
            self.audio_vocab_size >= self.audio_pad_token as usize + 3,
            "audio_vocab_size has no room for the end code"
        );
        self.local_config.check()?;
        require!(
            self.local_config.hidden_size == self.language_config.stack.hidden_size,
            "local_config and language_config differ in hidden_size"
        );
        self.language_config
            .check(&[self.reference_audio_pad, self.text_pad])
    }

    pub fn layout(&self) -> Layout {
        Layout {
            codebooks: self.rvq,
            pad: self.audio_pad_token,
        }
    }
}

impl Qwen3 {
    fn rope_base(&self) -> Option<f64> {
        self.rope_theta
            .or(self.rope_parameters.as_ref().map(|rope| rope.rope_theta))
    }

    fn check(&self) -> Result<()> {
        require!(
            self.hidden_act.as_deref().is_none_or(|name| name == "silu"),
            "hidden_act must be silu"
        );
        require!(self.rope_base().is_some(), "rope_theta is missing");
        let factor = self.rope_parameters.as_ref().and_then(|rope| rope.factor);
        require!(
            factor.is_none_or(|factor| factor == 1.0),
            "scaled rotary positions are not supported"
        );
        require!(
            (1..=1024).contains(&self.num_hidden_layers),
            "num_hidden_layers must be from 1 to 1024"
        );
        Ok(())
    }

    pub fn transformer(&self) -> Transformer {
        Transformer {
            layers: self.num_hidden_layers,
            heads: self.num_attention_heads,
            key_heads: self.num_key_value_heads,
            head_size: self.head_dim,
            mlp_width: self.intermediate_size,
            rope_base: self.rope_base().unwrap_or_default(),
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
