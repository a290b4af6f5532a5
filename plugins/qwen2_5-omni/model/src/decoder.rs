//! What the thinker and the talker share: a Qwen2 stack with three positions for each row, and its prefix cache.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{Transformer, rms_norm};
use plugin_api::op::{AttentionMask, Extent, Op};
use plugin_api::{
    Blueprint, CacheId, Graph, Io, Kind, Lane, Rows, Sampling, Scope, Value, WeightFormat,
};
use sha2::{Digest, Sha256};

use crate::config::DecoderConfig;

pub const TRAITS: Traits = Traits {
    lowest_format: WeightFormat::Q8,
    sliceable: true,
    batch_rows: 64,
};
/// Keeping a prefix costs one more pass over the weights, which fewer rows would not repay.
pub const ROWS_WORTH_KEEPING: usize = 32;
/// The rows of the cache that a request reserves at a time.
const RESERVED_ROWS: usize = 256;

/// Time, height and width.
pub type Position = [i32; 3];

pub struct Decoder {
    pub config: DecoderConfig,
    stack: Transformer,
    cache: CacheId,
}

impl Decoder {
    pub fn declare(config: &DecoderConfig, blueprint: &mut Blueprint) -> Self {
        let stack = Transformer {
            layers: config.num_hidden_layers,
            heads: config.num_attention_heads,
            key_heads: config.num_key_value_heads,
            head_size: config.head_size(),
            mlp_width: config.intermediate_size,
            rope_base: config.rope_base(),
            eps: config.rms_norm_eps,
            sight: AttentionMask::CAUSAL,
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

    /// Gives the normed states.
    pub fn apply(&self, g: &mut Graph, scope: &Scope, x: Value, positions: Value) -> Value {
        let pairs = self.stack.head_size / 2;
        let frequency =
            |pair: usize| self.stack.rope_base.powf(-(pair as f64) / pairs as f64) as f32;
        let frequencies = g.model.literal((0..pairs).map(frequency).collect());
        let columns = self
            .config
            .sections()
            .into_iter()
            .enumerate()
            .flat_map(|(axis, count)| vec![axis; count])
            .collect();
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

    /// Makes room for a request to hold so many rows.
    pub async fn reserve(&self, io: &Io, reserved: &mut usize, rows: usize) {
        if rows > *reserved {
            *reserved = rows + RESERVED_ROWS;
            io.reserve(self.cache, *reserved).await;
        }
    }
}

/// Declares the inputs that [`Pick::inputs`] gives.
pub fn sample(g: &mut Graph, logits: Value) -> Value {
    let [sampling, draw] =
        [Sampling::CHANNELS, 1].map(|channels| g.input(Kind::Floats, channels, Extent::One));
    let [penalised, forbidden] = [1, 2].map(|channels| g.input(Kind::Ids, channels, Extent::List));
    g.op(Op::Sample, &[logits, sampling, draw, penalised, forbidden])
}

pub struct Pick {
    pub sampling: Sampling,
    pub draw: f32,
    pub penalised: Vec<i32>,
    pub forbidden: Vec<[i32; 2]>,
}

impl Pick {
    pub fn inputs(self) -> [Rows; 4] {
        [
            self.sampling.to_row(),
            Rows::floats(1, vec![self.draw]),
            Rows::ids(1, self.penalised),
            Rows::ids(2, self.forbidden.concat()),
        ]
    }
}

/// A digest of the rows so far, which names the state after them.
#[derive(Clone, Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    pub fn add(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes);
    }

    pub fn key(&self) -> String {
        format!("{:?}", &self.0.clone().finalize()[..])
    }
}

/// Starts the lane from the longest prefix that is cached. `prefixes` are their lengths and keys, ascending.
pub async fn recall_longest(
    io: &Io,
    lane: &Lane,
    prefixes: &[(usize, String)],
) -> (usize, Vec<Rows>) {
    for (length, key) in prefixes.iter().rev() {
        if let Some(rows) = io.recall(key, [lane]).await {
            return (*length, rows);
        }
    }
    (0, Vec::new())
}
