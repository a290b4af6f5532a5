//! The op set. Every value is `[rows, channels]`: channels are fixed at load, and each sequence of a call has its own
//! number of rows. An op whose first input has no rows gives no rows.
//!
//! Compatibility: ops and optional fields may be added; a meaning never changes.

use serde::{Deserialize, Serialize};

use crate::blueprint::HistoryId;
use crate::kernel::Kernel;
use crate::{CacheId, Kind, WeightId};

/// The output of the node with this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Value(pub usize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subgraph {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    /// The plugin's name for the value, for errors and for dumping intermediates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Only for [`Op::Custom`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Box<Kernel>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Input(Input),
    /// A weight as a value. Its last axis is the channels.
    Constant(WeightId),
    /// The sum of one row from each table, chosen by that table's column of ids. -1 gives zeros.
    Gather {
        tables: Vec<WeightId>,
    },
    /// The weight is `[out, in]`.
    Linear {
        weight: WeightId,
        bias: Option<WeightId>,
    },
    Conv1d(Conv1d),
    Norm(Norm),
    /// The activation of the first half of the channels, times the second half.
    Glu(Unary),
    Snake(Snake),
    Unary(Unary),
    /// The second input may have one row, one channel or both, and is then repeated.
    Binary(Binary),
    /// One id for each of the input's rows, counted on from what the cache's first layer holds by now, or from 0.
    Positions {
        cache: Option<CacheId>,
    },
    /// Cosines, then sines, of `position × frequency`. `columns` picks the column of ids for each frequency.
    Angles {
        frequencies: WeightId,
        columns: Vec<usize>,
    },
    /// Turns the first `heads` heads of the first input by the [`Op::Angles`] in the second.
    Rope {
        heads: usize,
        pairing: Pairing,
    },
    /// Takes queries, keys and values.
    Attention(Attention),
    Reduce {
        how: Reduction,
        over: Axis,
    },
    /// Some channels.
    Slice {
        start: usize,
        len: usize,
    },
    /// Joins channels. Later inputs may have one row, which is then repeated.
    Concat,
    PadRows {
        before: usize,
        after: usize,
        edge: Edge,
    },
    /// The input, as many rows late as the history is long.
    Delay(HistoryId),
    Regroup(Regroup),
    TakeRows(Take),
    /// Picks an id from at most one row of logits. It takes logits, [`Sampling`](crate::Sampling) and a uniform
    /// draw, and optionally ids to penalise and `[start, end)` ranges of ids to forbid, one to a row.
    ///
    /// The order is penalty, ranges, temperature, top-k (ties stay), then the shortest descending prefix whose mass
    /// reaches top-p. A logit that is not finite fails the sequence.
    Sample,
    Custom {
        name: String,
        body: Body,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Input {
    pub kind: Kind,
    pub channels: usize,
    pub extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    /// A row for each time step. All such inputs of a call are equally long, and are sliced together.
    Steps,
    One,
    /// Any number of rows, never sliced.
    List,
}

/// Unpadded: it slides over the history, if there is one, followed by the input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Conv1d {
    /// `[out, in / groups, taps]`.
    pub weight: WeightId,
    pub bias: Option<WeightId>,
    pub stride: usize,
    pub dilation: usize,
    pub groups: usize,
    /// Makes it causal and streamable. It holds `(taps - 1) × dilation + 1 - stride` rows.
    pub history: Option<HistoryId>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Norm {
    /// Subtracts the mean first: LayerNorm instead of RMSNorm.
    pub centred: bool,
    /// Each run of this many channels is normed on its own.
    pub width: usize,
    pub eps: f32,
    pub weight: Option<WeightId>,
    pub bias: Option<WeightId>,
}

/// `x + gain × sin²(frequency × x)`, by channel.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Snake {
    pub frequency: WeightId,
    pub gain: WeightId,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    Silu,
    /// The erf form.
    Gelu,
    GeluTanh,
    /// A slope of 0 is ReLU, and -1 the absolute value.
    LeakyRelu(f32),
    Elu,
    Mish,
    Tanh,
    Sigmoid,
    Exp,
    Sin,
    Sqrt,
    Affine {
        scale: f32,
        shift: f32,
    },
    /// Both bounds are finite.
    Clamp {
        min: f32,
        max: f32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pairing {
    /// Channel `i` turns with channel `i + head size / 2`.
    Halves,
    Adjacent,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attention {
    pub head_size: usize,
    pub scale: f32,
    pub sight: Sight,
    /// The cache and the layer in it. Without one, a query sees only this op's keys.
    pub cache: Option<(CacheId, usize)>,
}

/// Which keys a query sees: those from `back` blocks before its own block to `ahead` blocks after. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sight {
    pub block: usize,
    pub back: Option<usize>,
    pub ahead: Option<usize>,
}

impl Sight {
    pub const CAUSAL: Self = Self { block: 1, back: None, ahead: Some(0) };
    pub const FULL: Self = Self { block: 1, back: None, ahead: None };

    /// The last `keys` positions, the query's own included.
    pub fn window(keys: usize) -> Self {
        Self { back: Some(keys.saturating_sub(1)), ..Self::CAUSAL }
    }

    /// The positions, out of `total`, that the query at `position` sees.
    pub fn keys(self, position: usize, total: usize) -> std::ops::Range<usize> {
        let block = position / self.block;
        let start = self.back.map_or(0, |back| block.saturating_sub(back) * self.block);
        start..self.ahead.map_or(total, |ahead| total.min((block + ahead + 1) * self.block))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    Sum,
    Mean,
    Max,
    /// Gives ids. The first of equal values wins.
    ArgMax,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    Channels,
    /// Of one sequence.
    Rows,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    Zeros,
    Reflect,
    Replicate,
}

/// Trades rows for channels. A wide row holds `factor` narrow rows: one after the other, or, if `channel_major`,
/// with each channel's `factor` values side by side.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Regroup {
    pub factor: usize,
    pub to: Axis,
    pub channel_major: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Take {
    /// No row in any but the final slice of a call, so what follows runs once.
    Last,
    Trim {
        start: usize,
        end: usize,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    /// Standard ops, whose inputs are the custom op's. A backend that has no [`Kernel`] for the op inlines them.
    Graph(Subgraph),
    /// [`Model::custom_op`](crate::Model::custom_op), on the CPU, for each sequence. It gives as many rows as its
    /// first input has.
    Function { kind: Kind, channels: usize },
}

impl Op {
    /// The weights that it reads, apart from those in a body.
    pub fn weights(&self) -> Vec<WeightId> {
        match self {
            Self::Constant(weight) | Self::Angles { frequencies: weight, .. } => vec![*weight],
            Self::Gather { tables } => tables.clone(),
            Self::Linear { weight, bias } | Self::Conv1d(Conv1d { weight, bias, .. }) => {
                [*weight].into_iter().chain(*bias).collect()
            }
            Self::Norm(norm) => norm.weight.into_iter().chain(norm.bias).collect(),
            Self::Snake(snake) => vec![snake.frequency, snake.gain],
            _ => Vec::new(),
        }
    }
}
