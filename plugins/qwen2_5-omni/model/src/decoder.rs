//! What the thinker and the talker share: a Qwen2 stack with three positions for each row, and its
//! prefix cache.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{Transformer, rms_norm};
use plugin_api::op::{AttentionMask, Extent, Op};
use plugin_api::{
    Blueprint, CacheId, Graph, Io, Kind, Lane, Rows, Sampling, Scope, Value, WeightFormat, WeightId,
};
use sha2::{Digest, Sha256};

use crate::MODEL_FILE;
use crate::config::DecoderConfig;

/// How the host may run a step of the thinker or of the talker.
pub const TRAITS: Traits = Traits {
    lowest_format: WeightFormat::Q8,
    sliceable: true,
    batch_rows: 64,
};
/// Keeping a prefix costs one more pass over the weights, which fewer rows would not repay.
pub const ROWS_WORTH_KEEPING: usize = 32;
/// The rows of the cache that a request reserves at a time.
const RESERVED_ROWS: usize = 256;

/// A token's place in the multimodal rotary embedding: time, height and width.
pub type Position = [i32; 3];

/// A Qwen2 transformer and its KV cache.
pub struct Decoder {
    pub config: DecoderConfig,
    stack: Transformer,
    cache: CacheId,
}

impl Decoder {
    /// Declares the KV cache. The weights are declared by [`Self::apply`].
    pub fn declare(config: &DecoderConfig, blueprint: &mut Blueprint) -> Self {
        let stack = Transformer {
            layers: config.num_hidden_layers,
            heads: config.num_attention_heads,
            key_heads: config.num_key_value_heads,
            head_size: config.head_size(),
            mlp_width: config.intermediate_size,
            rope_base: config.rope_base(),
            eps: config.rms_norm_eps,
            mask: AttentionMask::CAUSAL,
            attention_bias: true,
            output_bias: false,
            head_norms: false,
            layer_scales: false,
            classic: false,
        };
        Self {
            config: config.clone(),
            cache: blueprint.cache(stack.cache(false)),
            stack,
        }
    }

    /// Runs every layer on `x`, and gives the states after the final norm.
    pub fn apply(&self, g: &mut Graph, scope: &Scope, x: Value, positions: Value) -> Value {
        let pairs = self.stack.head_size / 2;
        let frequency =
            |pair: usize| self.stack.rope_base.powf(-(pair as f64) / pairs as f64) as f32;
        let frequencies = g.model.literal((0..pairs).map(frequency).collect());
        let mut columns = Vec::new();
        for (axis, count) in self.config.sections().into_iter().enumerate() {
            columns.extend(std::iter::repeat_n(axis, count));
        }
        let angles = g.op(
            Op::Angles {
                frequencies,
                columns,
            },
            &[positions],
        );
        let x = self.stack.apply_layers_at(g, scope, x, self.cache, angles);
        rms_norm(
            g,
            &scope.at("norm"),
            x,
            self.config.hidden_size,
            self.stack.eps,
        )
    }

    /// Makes room in the KV cache for `rows`, unless the request has `reserved` that many already.
    pub async fn reserve(&self, io: &Io, reserved: &mut usize, rows: usize) {
        if rows > *reserved {
            *reserved = rows + RESERVED_ROWS;
            io.reserve(self.cache, *reserved).await;
        }
    }
}

/// The thinker's token embeddings, of which the talker uses a few rows too.
pub fn embeddings(blueprint: &mut Blueprint, vocabulary: usize, width: usize) -> WeightId {
    blueprint.stored(
        &Scope::file(MODEL_FILE),
        "thinker.model.embed_tokens.weight",
        &[vocabulary, width],
    )
}

plugin_api::operands! {
    /// What the choice of a token depends on, beside the logits.
    pub struct SamplerInputs, SamplerInputValues {
        /// The request's temperature, top-k, top-p and repetition penalty.
        pub sampling: Sampling,
        /// A uniform random number.
        pub draw: f32,
        /// The ids to which the repetition penalty applies.
        pub penalised: Vec<i32>,
        /// The start and the end of each range of ids that cannot be chosen.
        pub forbidden: Vec<i32>,
    }
}

/// Samples a token from `logits`. Gives the inputs that this declares, and the token.
pub fn sample(g: &mut Graph, logits: Value) -> (SamplerInputValues, Value) {
    let sampling = g.input(Kind::Floats, Sampling::CHANNELS, Extent::One);
    let draw = g.input(Kind::Floats, 1, Extent::One);
    let penalised = g.input(Kind::Ids, 1, Extent::List);
    let forbidden = g.input(Kind::Ids, 2, Extent::List);
    let token = g.op(Op::Sample, &[logits, sampling, draw, penalised, forbidden]);
    (
        SamplerInputValues {
            sampling,
            draw,
            penalised,
            forbidden,
        },
        token,
    )
}

/// A digest of the rows so far, which names the state after them.
#[derive(Clone, Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    /// Appends to what the digest covers.
    pub fn add(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes);
    }

    /// The cache key for all that has been added.
    pub fn key(&self) -> String {
        format!("{:?}", &self.0.clone().finalize()[..])
    }
}

/// The first rows of a sequence, whose state may be in the stage's cache.
pub struct Prefix {
    /// How many rows the prefix has.
    pub length: usize,
    /// The [`Fingerprint::key`] of those rows.
    pub key: String,
}

/// Starts the lane from the longest of `prefixes`, which ascend, that is cached. Gives its length,
/// and the rows that were kept with it.
pub async fn recall_longest(io: &Io, lane: &Lane, prefixes: &[Prefix]) -> (usize, Vec<Rows>) {
    for prefix in prefixes.iter().rev() {
        if let Some(rows) = io.recall(&prefix.key, [lane]).await {
            return (prefix.length, rows);
        }
    }
    (0, Vec::new())
}
