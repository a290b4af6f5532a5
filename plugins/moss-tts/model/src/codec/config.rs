//! Finds the codec, and reads its `config.json`.

use plugin_api::{Error, Fields, Host, Result, require};
use serde::Deserialize;
use serde_json::Value as Json;

use super::FOLDER;
use crate::rows::Layout;

/// The default codec. The publisher's code has the same default, so no checkpoint need name it.
const DEFAULT_CODEC: &str = "OpenMOSS-Team/MOSS-Audio-Tokenizer";

/// The codec's `config.json`, under the publisher's names.
#[derive(Deserialize)]
pub struct Config {
    pub sampling_rate: u32,
    /// The samples of a frame.
    pub downsample_rate: usize,
    pub causal_transformer_context_duration: f64,
    pub encoder_kwargs: Vec<Module>,
    pub decoder_kwargs: Vec<Module>,
    pub quantizer_kwargs: Quantiser,
    quantizer_type: String,
    number_channels: Option<usize>,
}

/// One step of the encoder or the decoder: a change of rate, or a transformer.
#[derive(Deserialize)]
#[serde(tag = "module_type")]
pub enum Module {
    PatchedPretransform { patch_size: usize },
    Transformer(Stack),
}

/// The sizes of one transformer.
#[derive(Deserialize)]
pub struct Stack {
    pub d_model: usize,
    pub num_heads: usize,
    pub num_layers: usize,
    pub dim_feedforward: usize,
    pub output_dimension: usize,
    pub max_period: f64,
    causal: bool,
    gating: String,
    norm: String,
    positional_embedding: String,
}

/// The sizes of the residual vector quantiser.
#[derive(Deserialize)]
pub struct Quantiser {
    pub rvq_dim: usize,
    pub output_dim: usize,
    pub codebook_size: usize,
    pub codebook_dim: usize,
    num_quantizers: usize,
}

impl Config {
    /// Reads the codec that the option `codec` names, or else the checkpoint's own, or else the one
    /// that the checkpoint names, or else the default.
    pub fn find(host: &Host, options: &Fields) -> Result<Self> {
        let file = format!("{FOLDER}/config.json");
        let name = match options.text("codec") {
            Some(name) => name.into(),
            None if host.text(&file)?.is_some() => return host.json(&file),
            None => named_by_checkpoint(host)?.unwrap_or(DEFAULT_CODEC.into()),
        };
        let read = host.mount(FOLDER, &name).and_then(|()| host.json(&file));
        read.map_err(|error| {
            Error::failed(format!(
                "its codec, {name}: {error}\n`options.codec` takes another folder or hub id"
            ))
        })
    }

    pub fn frame_seconds(&self) -> f32 {
        self.downsample_rate as f32 / self.sampling_rate as f32
    }

    /// Fails unless this plugin can run the codec, and its codebooks are the talker's.
    pub fn check(&self, talker: Layout) -> Result<()> {
        self.check_fields(talker)
            .map_err(|error| error.within("the codec's config.json"))
    }

    fn check_fields(&self, talker: Layout) -> Result<()> {
        let Quantiser {
            num_quantizers,
            codebook_size,
            ..
        } = self.quantizer_kwargs;
        require!(
            self.number_channels.is_none_or(|count| count == 1),
            "it is the stereo MOSS-Audio-Tokenizer-v2, which Descant does not run"
        );
        require!(
            self.quantizer_type == "rlfq",
            "quantizer_type must be \"rlfq\""
        );
        require!(self.sampling_rate > 0, "sampling_rate is 0");
        require!(
            num_quantizers >= talker.codebooks && codebook_size == talker.pad as usize,
            "it has {num_quantizers} codebooks of {codebook_size}, and the talker needs {} of {}",
            talker.codebooks,
            talker.pad
        );
        for modules in [&self.encoder_kwargs, &self.decoder_kwargs] {
            let mut samples = 1usize;
            for module in modules {
                match module {
                    Module::PatchedPretransform { patch_size } => {
                        samples = samples.saturating_mul(*patch_size)
                    }
                    Module::Transformer(stack) => stack.check()?,
                }
            }
            require!(
                samples > 0 && samples == self.downsample_rate,
                "its patches do not come to downsample_rate"
            );
        }
        Ok(())
    }
}

impl Stack {
    fn check(&self) -> Result<()> {
        let is_supported = self.causal
            && self.gating == "none"
            && self.norm == "layer_norm"
            && self.positional_embedding == "rope";
        require!(
            is_supported,
            "a transformer must be causal, with LayerNorm, rope and no gate"
        );
        require!(
            self.num_heads > 0 && self.d_model.is_multiple_of(self.num_heads),
            "num_heads does not divide d_model"
        );
        require!(
            (1..=1024).contains(&self.num_layers),
            "num_layers must be from 1 to 1024"
        );
        Ok(())
    }
}

fn named_by_checkpoint(host: &Host) -> Result<Option<String>> {
    let processor = host
        .optional_json::<Json>("processor_config.json")?
        .unwrap_or_default();
    let talker: Json = host.json("config.json")?;
    let names = [
        &processor["audio_tokenizer_name_or_path"],
        &processor["audio_tokenizer"]["audio_tokenizer_name_or_path"],
        &talker["codec_model_name_or_path"],
    ];
    Ok(names
        .into_iter()
        .filter_map(Json::as_str)
        .find(|name| !name.is_empty())
        .map(String::from))
}
