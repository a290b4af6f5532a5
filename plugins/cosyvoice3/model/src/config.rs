//! What inference needs from `cosyvoice3.yaml` and from the talker's `config.json`, under the
//! publisher's names.

use plugin_api::layers::{RopeConfig, Transformer};
use plugin_api::mel::Mel;
use plugin_api::op::AttentionMask;
use plugin_api::{Error, Host, Result, require};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub const FILE: &str = "cosyvoice3.yaml";
/// The folder with the talker's config and the text tokenizer.
pub const QWEN_FOLDER: &str = "CosyVoice-BlankEN";

/// The sizes of every stage, checked against each other.
pub struct Config {
    pub llm: LlmConfig,
    pub qwen: QwenConfig,
    pub flow: FlowConfig,
    pub hift: HiftConfig,
    /// The mel that the flow makes and the vocoder reads.
    pub mel: Mel,
}

#[derive(Clone, Deserialize)]
pub struct LlmConfig {
    /// The Python class that the YAML tag names.
    #[serde(rename = "!", default)]
    class: String,
    pub speech_token_size: usize,
    pub sampling: SamplingConfig,
}

/// The defaults of repetition-aware sampling.
#[derive(Clone, Copy, Deserialize)]
pub struct SamplingConfig {
    pub top_p: f32,
    pub top_k: usize,
    /// How many of the latest codes are searched for repeats.
    pub win_size: usize,
    /// The share of that window which a code may fill before it is drawn again.
    pub tau_r: f64,
}

#[derive(Deserialize)]
pub struct QwenConfig {
    pub hidden_size: usize,
    pub vocab_size: usize,
    pub max_position_embeddings: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    rms_norm_eps: f32,
    #[serde(flatten)]
    rope: RopeConfig,
}

#[derive(Clone, Deserialize)]
pub struct FlowConfig {
    pub input_size: usize,
    pub output_size: usize,
    pub spk_embed_dim: usize,
    pub vocab_size: usize,
    /// The mel frames for each code.
    pub token_mel_ratio: usize,
    pub pre_lookahead_layer: LookaheadConfig,
    pub decoder: DecoderConfig,
}

#[derive(Clone, Deserialize)]
pub struct LookaheadConfig {
    pub channels: usize,
    pub pre_lookahead_len: usize,
}

#[derive(Clone, Deserialize)]
pub struct DecoderConfig {
    pub cfm_params: Content<SolverConfig>,
    pub estimator: DitConfig,
}

/// The wrapper that OmegaConf puts around a mapping.
#[derive(Clone, Deserialize)]
pub struct Content<T> {
    pub content: T,
}

#[derive(Clone, Deserialize)]
pub struct SolverConfig {
    pub t_scheduler: String,
    /// The strength of classifier-free guidance.
    pub inference_cfg_rate: f32,
}

#[derive(Clone, Deserialize)]
pub struct DitConfig {
    pub dim: usize,
    pub depth: usize,
    pub heads: usize,
    pub dim_head: usize,
    pub ff_mult: f64,
    /// The mel frames in a stream's chunk.
    pub static_chunk_size: usize,
}

#[derive(Clone, Deserialize)]
pub struct HiftConfig {
    pub in_channels: usize,
    pub base_channels: usize,
    pub nb_harmonics: usize,
    pub sampling_rate: u32,
    /// The amplitude of the source's sines.
    pub nsf_alpha: f32,
    /// The amplitude of the source's noise in a voiced frame.
    pub nsf_sigma: f32,
    pub nsf_voiced_threshold: f32,
    pub upsample_rates: Vec<usize>,
    pub upsample_kernel_sizes: Vec<usize>,
    pub istft_params: Stft,
    pub resblock_kernel_sizes: Vec<usize>,
    pub resblock_dilation_sizes: Vec<Vec<usize>>,
    pub source_resblock_kernel_sizes: Vec<usize>,
    pub source_resblock_dilation_sizes: Vec<Vec<usize>>,
    pub lrelu_slope: f32,
    pub audio_limit: f32,
    pub conv_pre_look_right: usize,
    pub f0_predictor: PitchConfig,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Stft {
    pub n_fft: usize,
    pub hop_len: usize,
}

#[derive(Clone, Deserialize)]
pub struct PitchConfig {
    pub cond_channels: usize,
}

#[derive(Deserialize)]
struct MelConfig {
    n_fft: usize,
    num_mels: usize,
    sampling_rate: u32,
    hop_size: usize,
    win_size: usize,
    fmin: f64,
    fmax: Option<f64>,
}

impl Config {
    pub fn read(host: &Host) -> Result<Self> {
        let text = host
            .text(FILE)?
            .ok_or_else(|| Error::failed(format!("the checkpoint has no {FILE}")))?;
        let qwen_file = format!("{QWEN_FOLDER}/config.json");
        let qwen: QwenConfig = host.json(&qwen_file)?;
        qwen.check().map_err(|error| error.within(qwen_file))?;
        Self::parse(&text, qwen).map_err(|error| error.within(FILE))
    }

    fn parse(text: &str, qwen: QwenConfig) -> Result<Self> {
        fn part<T: DeserializeOwned>(root: &serde_json::Value, key: &str) -> Result<T> {
            let part = root
                .get(key)
                .ok_or_else(|| Error::failed(format!("it has no `{key}`")))?;
            serde_path_to_error::deserialize(part)
                .map_err(|error| Error::failed(error).within(format!("`{key}`")))
        }
        let root = crate::yaml::parse(text).map_err(Error::failed)?;
        let llm: LlmConfig = part(&root, "llm")?;
        require!(
            llm.class.ends_with("CosyVoice3LM"),
            "its `llm` is {:?}, and must be a CosyVoice3LM",
            llm.class
        );
        let mel = part::<MelConfig>(&root, "feat_extractor")?.checked()?;
        let config = Self {
            llm,
            qwen,
            flow: part(&root, "flow")?,
            hift: part(&root, "hift")?,
            mel,
        };
        config.check()?;
        Ok(config)
    }

    /// Checks what the tensors' shapes cannot show.
    fn check(&self) -> Result<()> {
        let Self {
            llm,
            flow,
            hift,
            mel,
            ..
        } = self;
        let dit = &flow.decoder.estimator;
        require!(
            (1..=1024).contains(&llm.sampling.win_size),
            "`win_size` must be from 1 to 1024"
        );
        require!(
            (1..=flow.vocab_size).contains(&llm.speech_token_size),
            "`speech_token_size` exceeds the flow's codes"
        );
        let bands = [flow.input_size, flow.output_size, hift.in_channels];
        require!(
            bands == [mel.bands; 3],
            "`flow` and `hift` must have the {} bands of `feat_extractor`",
            mel.bands
        );
        require!(
            flow.token_mel_ratio > 0
                && dit.static_chunk_size > 0
                && dit.static_chunk_size % flow.token_mel_ratio == 0,
            "`static_chunk_size` must be a multiple of `token_mel_ratio`"
        );
        require!(
            (1..=1024).contains(&dit.depth),
            "the estimator's `depth` must be from 1 to 1024"
        );
        hift.check(mel)
    }
}

impl MelConfig {
    fn checked(self) -> Result<Mel> {
        let Self {
            n_fft: window,
            hop_size: hop,
            sampling_rate: sample_rate,
            ..
        } = self;
        require!(
            window == self.win_size
                && (1..=window).contains(&hop)
                && window <= 1 << 14
                && self.fmin == 0.0,
            "`feat_extractor` needs `win_size` equal to `n_fft`, a `hop_size` within that, \
             and `fmin` 0"
        );
        require!(
            (8_000..=192_000).contains(&sample_rate),
            "`sampling_rate` must be from 8000 to 192000"
        );
        let top_hz = self.fmax.unwrap_or(f64::from(sample_rate) / 2.0);
        Ok(Mel {
            sample_rate,
            window,
            hop,
            padding: (window - hop) / 2,
            bands: self.num_mels,
            top_hz,
        })
    }
}

impl QwenConfig {
    fn check(&self) -> Result<()> {
        require!(
            self.num_attention_heads > 0,
            "`num_attention_heads` must not be 0"
        );
        require!(
            (1..=1024).contains(&self.num_hidden_layers),
            "`num_hidden_layers` must be from 1 to 1024"
        );
        self.rope.base()?;
        Ok(())
    }

    pub fn transformer(&self) -> Transformer {
        Transformer {
            layers: self.num_hidden_layers,
            heads: self.num_attention_heads,
            key_heads: self.num_key_value_heads,
            head_size: self.hidden_size / self.num_attention_heads,
            mlp_width: self.intermediate_size,
            rope_base: self.rope.base().unwrap_or_default(),
            eps: self.rms_norm_eps,
            mask: AttentionMask::CAUSAL,
            attention_bias: true,
            output_bias: false,
            head_norms: false,
            layer_scales: false,
            classic: false,
        }
    }
}

impl HiftConfig {
    fn check(&self, mel: &Mel) -> Result<()> {
        let levels = self.upsample_rates.len();
        let kernels = self.resblock_kernel_sizes.len();
        require!(
            (1..=8).contains(&levels)
                && self.upsample_kernel_sizes.len() == levels
                && self.source_resblock_kernel_sizes.len() == levels
                && self.source_resblock_dilation_sizes.len() == levels
                && kernels > 0
                && self.resblock_dilation_sizes.len() == kernels,
            "the lists of `hift` do not have matching lengths"
        );
        let sizes = [
            self.upsample_rates.clone(),
            self.upsample_kernel_sizes.clone(),
            self.resblock_dilation_sizes.concat(),
            self.source_resblock_dilation_sizes.concat(),
        ];
        require!(
            sizes.iter().flatten().all(|size| (1..=128).contains(size)),
            "the rates and sizes of `hift` must be from 1 to 128"
        );
        let Stft { n_fft, hop_len } = self.istft_params;
        require!(
            (1..=n_fft.min(1024)).contains(&hop_len)
                && n_fft % (2 * hop_len) == 0
                && n_fft < mel.hop,
            "`n_fft` of `istft_params` must be an even multiple of `hop_len`, \
             and shorter than a frame"
        );
        require!(
            self.sampling_rate == mel.sample_rate && self.frame_samples() == mel.hop,
            "`hift` does not give the rate and the hop of `feat_extractor`"
        );
        Ok(())
    }

    /// The samples of one mel frame.
    pub fn frame_samples(&self) -> usize {
        let mut samples = self.istft_params.hop_len;
        for &rate in &self.upsample_rates {
            samples = samples.saturating_mul(rate);
        }
        samples
    }

    /// The number of the source's sines, counting the fundamental.
    pub fn harmonics(&self) -> usize {
        self.nb_harmonics + 1
    }
}
