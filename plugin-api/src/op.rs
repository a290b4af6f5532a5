//! The op set. Every value is `[rows, channels]`: channels are fixed at load, and each sequence of
//! a call has its own number of rows. An op whose first input has no rows gives no rows.
//!
//! Compatibility: ops and optional fields may be added; a meaning never changes.

use serde::{Deserialize, Serialize};

use crate::ids::{CacheId, HistoryId, WeightId};
use crate::kernel::Kernel;
use crate::rows::Kind;

/// The output of the node with this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Value(pub usize);

/// A finished graph, as [`Graph`](crate::Graph) builds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subgraph {
    /// In order: each reads only those before it.
    pub nodes: Vec<Node>,
    /// In the order in which a call gives them back.
    pub outputs: Vec<Value>,
}

/// One op in a graph. It has one output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// In the order that the op states.
    pub inputs: Vec<Value>,
    /// The plugin's name for the value, for errors and for dumping intermediates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Only for [`Op::Custom`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Box<Kernel>>,
}

/// What a node computes. An op takes one input of floats unless it says otherwise, and never mixes
/// sequences.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// The call's next input, in the order of the nodes.
    Input(Input),
    /// A weight as a value. Its last axis is the channels.
    Constant(WeightId),
    /// The sum of one row from each table, chosen by that table's column of ids. -1 gives zeros.
    Gather {
        /// Each is `[entries, width]`, with one width for all. An id beyond its table fails the
        /// sequence.
        tables: Vec<WeightId>,
    },
    /// `x × weightᵀ + bias`, where the weight is `[out, in]`.
    Linear {
        /// The input has `in` channels, and the output `out`.
        weight: WeightId,
        /// `[out]`.
        bias: Option<WeightId>,
    },
    /// A convolution along the rows.
    Conv1d(Conv1d),
    /// RMSNorm or LayerNorm, within each row.
    Norm(Norm),
    /// The activation of the first half of the channels, times the second half.
    Glu(Unary),
    /// The periodic activation of many vocoders.
    Snake(Snake),
    /// A function of each element.
    Unary(Unary),
    /// The second input may have one row, one channel or both, and is then repeated.
    Binary(Binary),
    /// One id for each of the input's rows, counted on from what the cache's first layer holds by
    /// now, or from 0.
    Positions {
        /// Put the node before the attention that adds these rows to it.
        cache: Option<CacheId>,
    },
    /// Cosines, then sines, of `position × frequency`. `columns` picks the column of ids for each
    /// frequency.
    Angles {
        /// In radians for each position: one for each pair of a head's channels.
        frequencies: WeightId,
        /// As many as there are frequencies. All are 0 where positions have one axis.
        columns: Vec<usize>,
    },
    /// Rotates the first `heads` heads of the first input by the [`Op::Angles`] in the second.
    Rope {
        /// A head is as wide as the angles. Channels after these heads pass unchanged.
        heads: usize,
        /// Which two channels form a pair that is rotated.
        #[serde(rename = "pairing")]
        style: RopeStyle,
    },
    /// Takes queries, keys and values. Keys and values are equally wide, and may have fewer heads:
    /// neighbouring query heads then share one.
    Attention(Attention),
    /// Takes queries, keys and values, as [`Op::Attention`] does. Every query sees every key of its
    /// sequence.
    RelativeAttention(RelativeAttention),
    /// Takes keys and values, and adds them to a layer of a KV cache for [`Op::CrossAttention`] to
    /// read, in this call or in later ones. It gives the keys back, and runs even if nothing reads
    /// them.
    WriteCache {
        /// The cache, whose heads must be as many and as wide as the keys'.
        cache: CacheId,
        /// The layer in it.
        layer: usize,
    },
    /// Takes queries alone. Each one sees every key that a layer of a KV cache holds.
    CrossAttention(CrossAttention),
    /// Shrinks one axis to a length of 1.
    Reduce {
        /// What becomes of the values along it.
        how: Reduction,
        /// The axis that shrinks.
        over: Axis,
    },
    /// A range of the channels of every row.
    Slice {
        /// The first, counted from 0.
        start: usize,
        /// How many. At least 1.
        len: usize,
    },
    /// Joins channels. Later inputs may have one row, which is then repeated.
    Concat,
    /// Adds rows around each sequence, in every call.
    PadRows {
        /// Rows to add at the start.
        before: usize,
        /// Rows to add at the end.
        after: usize,
        /// What they hold.
        edge: Edge,
    },
    /// The input, as many rows late as the history is long.
    Delay(HistoryId),
    /// Turns rows into channels, or back. It takes floats or ids.
    Regroup(Regroup),
    /// Some of each sequence's rows. It takes floats or ids.
    TakeRows(RowSelection),
    /// Picks an id from at most one row of logits. It takes logits, [`Sampling`](crate::Sampling)
    /// and a uniform draw, and optionally ids to penalise and `[start, end)` ranges of ids to
    /// forbid, one to a row.
    ///
    /// The order is penalty, ranges, temperature, top-k (ties stay), then the shortest descending
    /// prefix whose mass reaches top-p. A logit that is not finite fails the sequence.
    Sample,
    /// A family's own op, which may carry a [`Kernel`].
    Custom {
        /// What [`Model::custom_op`](crate::Model::custom_op) is called with, for a function.
        name: String,
        /// What it computes.
        body: Body,
    },
}

/// What a call must give for one input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Input {
    /// Floats or ids.
    pub kind: Kind,
    /// The width of each row.
    pub channels: usize,
    /// How many rows.
    pub extent: Extent,
}

/// How many rows an [`Input`] has, for each sequence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    /// A row for each time step. All such inputs of a call are equally long, and are sliced
    /// together.
    Steps,
    /// Exactly one row, which every slice of the call gets.
    One,
    /// Any number of rows, never sliced.
    List,
}

/// A convolution with no padding. It slides over the history, if there is one, followed by the
/// input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Conv1d {
    /// `[out, in / groups, taps]`.
    pub weight: WeightId,
    /// `[out]`.
    pub bias: Option<WeightId>,
    /// Input rows for each output row. At least 1.
    pub stride: usize,
    /// The distance between taps, in rows. 1 is a plain convolution.
    pub dilation: usize,
    /// 1 mixes all the channels, and the number of channels is depthwise. It must divide `out`.
    pub groups: usize,
    /// Makes it causal and streamable. It holds `(taps - 1) × dilation + 1 - stride` rows.
    pub history: Option<HistoryId>,
}

/// `x / √(mean(x²) + eps) × weight + bias`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Norm {
    /// Subtracts the mean first: LayerNorm instead of RMSNorm.
    pub centred: bool,
    /// Each run of this many channels is normed on its own.
    pub width: usize,
    /// Added under the root.
    pub eps: f32,
    /// `[width]`, shared by the runs.
    pub weight: Option<WeightId>,
    /// `[width]`, shared by the runs.
    pub bias: Option<WeightId>,
}

/// `x + gain × sin²(frequency × x)`, by channel.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Snake {
    /// One for each channel, as it is used: not a logarithm.
    pub frequency: WeightId,
    /// One for each channel.
    pub gain: WeightId,
}

/// A function of one float.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    /// `x × sigmoid(x)`, also called swish.
    Silu,
    /// GELU in its exact form, with erf.
    Gelu,
    /// The tanh approximation of GELU.
    GeluTanh,
    /// A slope of 0 is ReLU, and -1 the absolute value.
    LeakyRelu(f32),
    /// `x` if it is positive, and otherwise `eˣ - 1`.
    Elu,
    /// `x × tanh(ln(1 + eˣ))`.
    Mish,
    /// The hyperbolic tangent, from -1 to 1.
    Tanh,
    /// `1 / (1 + e⁻ˣ)`.
    Sigmoid,
    /// `eˣ`.
    Exp,
    /// The sine of an angle in radians.
    Sin,
    /// The square root, which is NaN for a negative number.
    Sqrt,
    /// `scale × x + shift`.
    Affine {
        /// Applied first.
        scale: f32,
        /// Added after.
        shift: f32,
    },
    /// Both bounds are finite.
    Clamp {
        /// What anything less becomes. A NaN stays a NaN.
        min: f32,
        /// What anything greater becomes.
        max: f32,
    },
}

/// A function of the first input, `a`, and the second, `b`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a × b`.
    Mul,
    /// `a / b`.
    Div,
}

/// Which of a head's channels [`Op::Rope`] turns together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RopeStyle {
    /// Channel `i` turns with channel `i + head size / 2`.
    Halves,
    /// Channel `2i` turns with channel `2i + 1`.
    Adjacent,
}

/// `softmax(scale × q × kᵀ) × v`, for each head. With a cache, the new keys and values are first
/// added to it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attention {
    /// The channels of one head. The numbers of heads follow from the inputs' widths.
    pub head_size: usize,
    /// Usually `1 / √head_size`.
    pub scale: f32,
    /// Which keys each query attends to.
    #[serde(rename = "sight")]
    pub mask: AttentionMask,
    /// The cache and the layer in it. Without one, a query sees only this op's keys.
    pub cache: Option<(CacheId, usize)>,
}

/// Attention with learned relative positions, as Shaw, Uszkoreit and Vaswani (2018) describe it.
///
/// Each table is `[2 × window + 1, head_size]`, and all heads share it. For a key that is `d` rows
/// after the query, row `window + d` of `keys` is added to the key, and that row of `values` to its
/// value. Outside the window nothing is added.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RelativeAttention {
    /// The channels of one head.
    pub head_size: usize,
    /// Usually `1 / √head_size`.
    pub scale: f32,
    /// The table that is added to the keys.
    pub keys: WeightId,
    /// The table that is added to the values.
    pub values: WeightId,
}

impl RelativeAttention {
    /// The same attention with no tables.
    pub fn without_tables(&self) -> Attention {
        Attention {
            head_size: self.head_size,
            scale: self.scale,
            mask: AttentionMask::FULL,
            cache: None,
        }
    }
}

/// Attention to another sequence, such as a decoder's to its encoder's output. It adds nothing to
/// the cache, and fails if the cache is empty.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CrossAttention {
    /// The channels of one head, as in the cache.
    pub head_size: usize,
    /// Usually `1 / √head_size`.
    pub scale: f32,
    /// The cache that [`Op::WriteCache`] has filled.
    pub cache: CacheId,
    /// The layer in it.
    pub layer: usize,
}

impl CrossAttention {
    /// The attention that gives the same result if it has no new keys.
    pub fn as_attention(&self) -> Attention {
        Attention {
            head_size: self.head_size,
            scale: self.scale,
            mask: AttentionMask::FULL,
            cache: Some((self.cache, self.layer)),
        }
    }
}

/// Which keys a query sees: those from `back` blocks before its own block to `ahead` blocks after.
/// `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttentionMask {
    /// The positions in one block. At least 1.
    pub block: usize,
    /// In blocks. With a limit, the host frees the cache's pages that no query can see.
    pub back: Option<usize>,
    /// In blocks. A query never sees keys that a later call brings.
    pub ahead: Option<usize>,
}

impl AttentionMask {
    /// A query sees its own position and all before it.
    pub const CAUSAL: Self = Self {
        block: 1,
        back: None,
        ahead: Some(0),
    };
    /// A query sees every key.
    pub const FULL: Self = Self {
        block: 1,
        back: None,
        ahead: None,
    };

    /// The last `keys` positions, the query's own included.
    pub fn window(keys: usize) -> Self {
        Self {
            back: Some(keys.saturating_sub(1)),
            ..Self::CAUSAL
        }
    }

    /// The positions, out of `total`, that the query at `position` sees.
    pub fn keys(self, position: usize, total: usize) -> std::ops::Range<usize> {
        let block = position / self.block;
        let start = self
            .back
            .map_or(0, |back| block.saturating_sub(back) * self.block);
        let end = match self.ahead {
            Some(ahead) => total.min((block + ahead + 1) * self.block),
            None => total,
        };
        start..end
    }
}

/// How [`Op::Reduce`] combines values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    /// Their total.
    Sum,
    /// Their total, divided by their number.
    Mean,
    /// The greatest.
    Max,
    /// Gives ids. The first of equal values wins.
    ArgMax,
}

/// One of a value's two axes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    /// Within one row.
    Channels,
    /// Along the rows of one sequence.
    Rows,
}

/// What [`Op::PadRows`] adds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    /// Rows of zeros.
    Zeros,
    /// The rows in mirror order, without the one at the edge. There must be more rows than are
    /// added on a side.
    Reflect,
    /// Copies of the row at the edge.
    Replicate,
}

/// Trades rows for channels. A wide row holds `factor` narrow rows: one after the other, or, if
/// `channel_major`, with each channel's `factor` values side by side.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Regroup {
    /// Narrow rows to a wide one. It must divide the axis that shrinks.
    pub factor: usize,
    /// The axis that grows.
    pub to: Axis,
    /// Element `channel × factor + row` of a wide row, instead of `row × narrow width + channel`.
    pub channel_major: bool,
}

/// Which rows [`Op::TakeRows`] keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowSelection {
    /// No row in any but the final slice of a call, so what follows runs once.
    Last,
    /// All but some at each end, in every call.
    Trim {
        /// Rows to drop from the start.
        start: usize,
        /// Rows to drop from the end.
        end: usize,
    },
}

/// What a custom op computes, and what its kernels are tested against.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    /// Standard ops, whose inputs are the custom op's. A backend that has no [`Kernel`] for the op
    /// inlines them.
    Graph(Subgraph),
    /// [`Model::custom_op`](crate::Model::custom_op), on the CPU, for each sequence. It gives as
    /// many rows as its first input has.
    Function {
        /// The kind of the output.
        kind: Kind,
        /// The width of the output.
        channels: usize,
    },
}

impl Op {
    /// The KV cache, and the layer in it, to which the op adds its rows.
    pub fn written_layer(&self) -> Option<(CacheId, usize)> {
        match *self {
            Self::Attention(attention) => attention.cache,
            Self::WriteCache { cache, layer } => Some((cache, layer)),
            _ => None,
        }
    }

    /// The weights that the op reads, apart from those in a custom op's body.
    pub fn weights(&self) -> Vec<WeightId> {
        match self {
            Self::Constant(weight)
            | Self::Angles {
                frequencies: weight,
                ..
            } => vec![*weight],
            Self::Gather { tables } => tables.clone(),
            Self::Linear { weight, bias } | Self::Conv1d(Conv1d { weight, bias, .. }) => {
                [*weight].into_iter().chain(*bias).collect()
            }
            Self::Norm(norm) => norm.weight.into_iter().chain(norm.bias).collect(),
            Self::Snake(snake) => vec![snake.frequency, snake.gain],
            Self::RelativeAttention(attention) => vec![attention.keys, attention.values],
            _ => Vec::new(),
        }
    }
}
