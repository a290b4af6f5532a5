//! `config.json` and `preprocessor_config.json`.

use plugin_api::{Error, Host, Json, Result, require};
use serde::Deserialize;

fn yes() -> bool {
    true
}

/// The part of `config.json` that every deployment reads. Here and below, fields have the
/// publisher's names.
#[derive(Deserialize)]
pub struct Config {
    #[serde(default = "yes")]
    pub enable_audio_output: bool,
    pub thinker_config: ThinkerConfig,
}

/// The language model, its two encoders, and the tokens that mark media.
#[derive(Clone, Deserialize)]
pub struct ThinkerConfig {
    pub text_config: DecoderConfig,
    pub audio_config: AudioConfig,
    pub vision_config: VisionConfig,
    pub audio_start_token_id: i32,
    pub audio_end_token_id: i32,
    pub vision_start_token_id: i32,
    pub vision_end_token_id: i32,
    pub eos_token_id: i32,
    pub position_id_per_seconds: usize,
    pub seconds_per_chunk: usize,
}

/// A Qwen2 transformer: the thinker's or the talker's.
#[derive(Clone, Deserialize)]
pub struct DecoderConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f32,
    head_dim: Option<usize>,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    /// Where transformers 5 saves both `rope_theta` and `rope_scaling`.
    rope_parameters: Option<Rope>,
}

#[derive(Clone, Deserialize)]
struct Rope {
    rope_theta: Option<f64>,
    mrope_section: Option<Vec<usize>>,
}

/// The sizes of the audio encoder.
#[derive(Clone, Deserialize)]
pub struct AudioConfig {
    pub num_mel_bins: usize,
    pub d_model: usize,
    pub encoder_layers: usize,
    pub encoder_attention_heads: usize,
    pub encoder_ffn_dim: usize,
    pub n_window: usize,
}

/// The sizes of the vision encoder.
#[derive(Clone, Deserialize)]
pub struct VisionConfig {
    pub depth: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_heads: usize,
    pub patch_size: usize,
    pub spatial_merge_size: usize,
    pub temporal_patch_size: usize,
    pub window_size: usize,
    pub fullatt_block_indexes: Vec<usize>,
}

/// How sounds become mel frames, and how pixels are normalised.
#[derive(Clone, Copy, Deserialize)]
pub struct Preprocessor {
    pub sampling_rate: u32,
    pub n_fft: usize,
    pub hop_length: usize,
    pub n_samples: usize,
    pub image_mean: [f32; 3],
    pub image_std: [f32; 3],
}

/// The parts that a deployment for text alone does not read.
#[derive(Deserialize)]
pub struct SpeechConfig {
    pub talker_config: TalkerConfig,
    pub token2wav_config: Token2WavConfig,
}

/// The talker's transformer and its special tokens.
#[derive(Clone, Deserialize)]
pub struct TalkerConfig {
    #[serde(flatten)]
    pub decoder: DecoderConfig,
    pub embedding_size: usize,
    pub tts_text_pad_token_id: usize,
    pub tts_text_end_token_id: usize,
    pub tts_codec_pad_token_id: i32,
    pub tts_codec_start_token_id: i32,
    pub tts_codec_end_token_id: i32,
    pub tts_codec_mask_token_id: i32,
}

/// The flow's estimator and the vocoder.
#[derive(Deserialize)]
pub struct Token2WavConfig {
    pub dit_config: DitConfig,
    pub bigvgan_config: VocoderConfig,
}

/// The flow's estimator and its speaker encoder. The published file states `dim`, `depth` and
/// `heads`. A file that was saved again also has transformers' names for them, which win.
#[derive(Deserialize)]
#[serde(default)]
pub struct DitConfig {
    dim: usize,
    depth: usize,
    heads: usize,
    hidden_size: Option<usize>,
    num_hidden_layers: Option<usize>,
    num_attention_heads: Option<usize>,
    pub head_dim: usize,
    pub ff_mult: usize,
    pub mel_dim: usize,
    pub num_embeds: usize,
    pub emb_dim: usize,
    pub repeats: usize,
    pub block_size: usize,
    pub look_ahead_layers: Vec<usize>,
    pub look_backward_layers: Vec<usize>,
    rope_theta: Option<f64>,
    rope_parameters: Option<Rope>,
    pub enc_dim: usize,
    pub enc_emb_dim: usize,
    pub enc_channels: Vec<usize>,
    pub enc_kernel_sizes: Vec<usize>,
    pub enc_dilations: Vec<usize>,
    pub enc_attention_channels: usize,
    pub enc_res2net_scale: usize,
    pub enc_se_channels: usize,
}

impl Default for DitConfig {
    fn default() -> Self {
        Self {
            dim: 1024,
            depth: 22,
            heads: 16,
            hidden_size: None,
            num_hidden_layers: None,
            num_attention_heads: None,
            head_dim: 64,
            ff_mult: 2,
            mel_dim: 80,
            num_embeds: 8193,
            emb_dim: 512,
            repeats: 2,
            block_size: 24,
            look_ahead_layers: vec![10],
            look_backward_layers: vec![0, 20],
            rope_theta: None,
            rope_parameters: None,
            enc_dim: 128,
            enc_emb_dim: 192,
            enc_channels: vec![256, 256, 256, 256, 768],
            enc_kernel_sizes: vec![5, 3, 3, 3, 1],
            enc_dilations: vec![1, 2, 3, 4, 1],
            enc_attention_channels: 64,
            enc_res2net_scale: 2,
            enc_se_channels: 64,
        }
    }
}

/// The sizes of BigVGAN.
#[derive(Deserialize)]
pub struct VocoderConfig {
    pub upsample_initial_channel: usize,
    pub upsample_rates: Vec<usize>,
    pub upsample_kernel_sizes: Vec<usize>,
    pub resblock_kernel_sizes: Vec<usize>,
    pub resblock_dilation_sizes: Vec<Vec<usize>>,
}

const MAX_LAYERS: usize = 1024;

impl Config {
    /// Reads and checks the thinker's part of `config.json`.
    pub fn read(host: &Host) -> Result<Self> {
        let config: Self = host.json("config.json")?;
        config
            .check()
            .map_err(|error| error.within("config.json"))?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        let thinker = &self.thinker_config;
        let audio = &thinker.audio_config;
        let vision = &thinker.vision_config;
        thinker.text_config.check()?;
        require!(
            thinker.position_id_per_seconds > 0 && thinker.seconds_per_chunk > 0,
            "a chunk of video has no length"
        );
        require!(
            audio.n_window > 0 && audio.encoder_attention_heads > 0 && audio.d_model >= 4,
            "audio_config has a size of 0"
        );
        let token_side = vision.patch_size * vision.spatial_merge_size;
        let has_sizes = token_side > 0 && vision.num_heads > 0 && vision.temporal_patch_size > 0;
        require!(
            has_sizes && vision.window_size >= token_side,
            "vision_config has a size of 0"
        );
        require!(
            audio.encoder_layers.max(vision.depth) <= MAX_LAYERS,
            "an encoder has more than {MAX_LAYERS} layers"
        );
        Ok(())
    }
}

impl Preprocessor {
    /// Reads and checks the settings, from whichever of the two files the checkpoint has.
    pub fn read(host: &Host) -> Result<Self> {
        // transformers 5 saves each processor's settings as a section of one file, and version 4
        // merges them in another.
        let saved: Option<Json> = host.optional_json("processor_config.json")?;
        if let Some(saved) = saved
            && let Some(audio) = saved["feature_extractor"].as_object()
            && let Some(images) = saved["image_processor"].as_object()
        {
            let name = "processor_config.json";
            let mut merged = images.clone();
            merged.extend(audio.clone());
            let file: Self = serde_json::from_value(Json::Object(merged))
                .map_err(|error| Error::failed(error).within(name))?;
            return file.checked(name);
        }
        let name = "preprocessor_config.json";
        host.json::<Self>(name)?.checked(name)
    }

    fn checked(self, name: &str) -> Result<Self> {
        let has_sizes = self.sampling_rate > 0
            && self.hop_length > 0
            && self.n_fft > 0
            && self.n_samples > self.n_fft;
        require!(
            has_sizes,
            "{name}: a size of the audio's features is too small"
        );
        Ok(self)
    }
}

impl SpeechConfig {
    /// Reads and checks the talker's and token2wav's parts of `config.json`.
    pub fn read(host: &Host, thinker_width: usize) -> Result<Self> {
        let config: Self = host.json("config.json")?;
        config
            .check(thinker_width)
            .map_err(|error| error.within("config.json"))?;
        Ok(config)
    }

    fn check(&self, thinker_width: usize) -> Result<()> {
        self.talker_config.decoder.check()?;
        require!(
            self.talker_config.embedding_size == thinker_width,
            "the talker's embedding_size is not the thinker's width"
        );
        self.token2wav_config.dit_config.check()?;
        self.token2wav_config.bigvgan_config.check()
    }
}

impl DecoderConfig {
    fn rope<T>(&self, part: impl Fn(&Rope) -> Option<T>) -> Option<T> {
        self.rope_parameters
            .iter()
            .chain(&self.rope_scaling)
            .find_map(part)
    }

    /// The channels of one attention head.
    pub fn head_size(&self) -> usize {
        self.head_dim
            .unwrap_or(self.hidden_size / self.num_attention_heads.max(1))
    }

    /// The base of the rotary embedding, wherever the file states it.
    pub fn rope_base(&self) -> f64 {
        self.rope(|rope| rope.rope_theta)
            .or(self.rope_theta)
            .unwrap_or(1e6)
    }

    /// How many frequencies, in order, turn by time, by height and by width.
    pub fn sections(&self) -> Vec<usize> {
        self.rope(|rope| rope.mrope_section.clone())
            .unwrap_or_default()
    }

    fn check(&self) -> Result<()> {
        let sections = self.sections();
        let fits = sections.len() == 3 && 2 * sections.iter().sum::<usize>() == self.head_size();
        require!(
            fits,
            "mrope_section must be three numbers that come to half a head"
        );
        require!(
            (1..=MAX_LAYERS).contains(&self.num_hidden_layers),
            "num_hidden_layers must be from 1 to {MAX_LAYERS}"
        );
        Ok(())
    }
}

impl DitConfig {
    /// The channels of the transformer's states.
    pub fn width(&self) -> usize {
        self.hidden_size.unwrap_or(self.dim)
    }

    /// The number of transformer blocks.
    pub fn layers(&self) -> usize {
        self.num_hidden_layers.unwrap_or(self.depth)
    }

    /// The number of attention heads.
    pub fn head_count(&self) -> usize {
        self.num_attention_heads.unwrap_or(self.heads)
    }

    pub fn rope_base(&self) -> f64 {
        self.rope_parameters
            .as_ref()
            .and_then(|rope| rope.rope_theta)
            .or(self.rope_theta)
            .unwrap_or(1e4)
    }

    fn check(&self) -> Result<()> {
        require!(
            self.block_size > 0 && self.repeats > 0 && self.layers() <= MAX_LAYERS,
            "dit_config has a size out of range"
        );
        let layers = self.enc_channels.len();
        let is_even =
            layers >= 3 && [self.enc_kernel_sizes.len(), self.enc_dilations.len()] == [layers; 2];
        let is_centred = self.enc_kernel_sizes.iter().all(|taps| taps % 2 == 1);
        require!(
            is_even && is_centred && self.enc_res2net_scale > 0,
            "the speaker encoder needs three or more layers, with odd kernels"
        );
        Ok(())
    }
}

impl VocoderConfig {
    /// The kernel size and the dilations of each residual block that follows an upsampling.
    pub fn residual_blocks(&self) -> impl Iterator<Item = (&usize, &Vec<usize>)> {
        self.resblock_kernel_sizes
            .iter()
            .zip(&self.resblock_dilation_sizes)
    }

    fn check(&self) -> Result<()> {
        let mut stages = self.upsample_rates.iter().zip(&self.upsample_kernel_sizes);
        let is_centred =
            stages.all(|(&rate, &taps)| rate > 0 && taps >= rate && (taps - rate) % 2 == 0);
        let is_paired = self.upsample_rates.len() == self.upsample_kernel_sizes.len();
        require!(
            is_centred && is_paired && !self.upsample_rates.is_empty(),
            "each upsampling kernel must exceed its rate by an even number"
        );
        let blocks = &self.resblock_kernel_sizes;
        let is_paired = !blocks.is_empty() && blocks.len() == self.resblock_dilation_sizes.len();
        require!(
            is_paired && blocks.iter().all(|taps| taps % 2 == 1),
            "each residual block needs an odd kernel, and dilations"
        );
        Ok(())
    }
}
