//! A checkpoint's sizes. What the graph would compute wrongly is refused by name.

use plugin_api::layers::Transformer;
use plugin_api::op::AttentionMask;
use plugin_api::{Error, Json, Result, require};

pub const MODEL_TYPES: [&str; 3] = ["llama", "qwen2", "qwen3"];

pub struct Config {
    pub stack: Transformer,
    pub width: usize,
    pub vocabulary: usize,
    pub context: usize,
    /// The embeddings are also the head.
    pub is_tied: bool,
    pub end_ids: Vec<i32>,
}

impl Config {
    /// An absent key means what it does in transformers.
    pub fn new(config: &Json, generation: &Json) -> Result<Self> {
        refuse_unsupported(config)?;
        let size = |key: &str| {
            let size = config[key].as_u64().filter(|&size| size > 0);
            size.map(|size| size as usize)
                .ok_or_else(|| Error::failed(format!("`{key}` must be a positive integer")))
        };
        let size_or = |key: &str, usual| {
            if config[key].is_null() {
                Ok(usual)
            } else {
                size(key)
            }
        };
        let width = size("hidden_size")?;
        let heads = size("num_attention_heads")?;
        let is_qwen2 = config["model_type"] == "qwen2";
        let is_qwen3 = config["model_type"] == "qwen3";
        let rope_base = config["rope_parameters"]["rope_theta"]
            .as_f64()
            .or(config["rope_theta"].as_f64());
        let stack = Transformer {
            layers: size("num_hidden_layers")?,
            heads,
            key_heads: size_or("num_key_value_heads", heads)?,
            head_size: size_or("head_dim", if is_qwen3 { 128 } else { width / heads })?,
            mlp_width: size("intermediate_size")?,
            rope_base: rope_base.unwrap_or(10_000.0),
            eps: config["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32,
            mask: AttentionMask::CAUSAL,
            attention_bias: is_qwen2 || config["attention_bias"] == true,
            output_bias: !is_qwen2 && config["attention_bias"] == true,
            head_norms: is_qwen3,
            layer_scales: false,
            classic: false,
        };
        Ok(Self {
            stack,
            width,
            vocabulary: size("vocab_size")?,
            context: size("max_position_embeddings")?,
            is_tied: config["tie_word_embeddings"] == true,
            end_ids: end_ids(config, generation)?,
        })
    }
}

/// The tokens that end a reply. `generation_config.json` overrides `config.json`.
fn end_ids(config: &Json, generation: &Json) -> Result<Vec<i32>> {
    let mut given = &generation["eos_token_id"];
    if given.is_null() {
        given = &config["eos_token_id"];
    }
    let to_id = |id: &Json| id.as_i64()?.try_into().ok();
    let ids: Option<Vec<i32>> = one_or_many(given).iter().map(to_id).collect();
    ids.ok_or_else(|| Error::failed("`eos_token_id` must be an id or a list of ids"))
}

fn refuse_unsupported(config: &Json) -> Result<()> {
    let model_type = config["model_type"].as_str().unwrap_or_default();
    if !MODEL_TYPES.contains(&model_type) {
        return Err(Error::not_one_of("model_type", model_type, MODEL_TYPES));
    }
    let only_supported: [(&str, Json); 9] = [
        ("hidden_act", "silu".into()),
        ("mlp_bias", false.into()),
        ("use_sliding_window", false.into()),
        ("rope_interleaved", false.into()),
        ("rope_scaling/type", "default".into()),
        ("rope_scaling/rope_type", "default".into()),
        ("rope_parameters/type", "default".into()),
        ("rope_parameters/rope_type", "default".into()),
        ("quantization_config", Json::Null),
    ];
    for (key, supported) in only_supported {
        let given = config.pointer(&format!("/{key}")).unwrap_or(&Json::Null);
        require!(
            given.is_null() || *given == supported,
            "`{key}` is {given}, and only {supported} is supported"
        );
    }
    Ok(())
}

/// The items of a list, or any other value as a list of one.
pub fn one_or_many(value: &Json) -> &[Json] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}
