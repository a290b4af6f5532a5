//! A program as a GPU runs it: a fixed list of launches, whose sizes and offsets follow from a bucket.

use std::sync::Arc;

use descant_backend::{Program, Slots};
use plugin_api::CacheId;
use plugin_api::blueprint::HistoryId;
use plugin_api::shape::Shape;

use crate::Source;
use crate::pack::Packed;

pub struct Plan {
    pub program: Arc<Program>,
    /// The row class of each value: the first value that always has as many rows.
    pub classes: Vec<usize>,
    pub works: Vec<Work>,
    pub sources: Vec<Source>,
    /// What the table holds for each sequence.
    pub lists: Vec<List>,
    /// The class and the channels of each [`Store::Temporary`].
    pub temporaries: Vec<(usize, usize)>,
    pub slots: Slots,
    /// The weights that are read as they are, in one buffer.
    pub vectors: Vec<f32>,
}

pub enum Work {
    Launch(Dispatch),
    /// A custom op with neither a kernel nor a graph. The call waits while the plugin computes it.
    Function {
        name: String,
        inputs: Vec<View>,
        output: View,
    },
}

pub struct Dispatch {
    /// By ascending tile height. The first that covers the bucket's rows is used, or else the last.
    pub variants: Vec<Variant>,
    /// The class whose rows size the grid. `None` is one row for each sequence.
    pub class: Option<usize>,
    pub buffers: Vec<Store>,
    pub numbers: Vec<Number>,
}

pub struct Variant {
    /// In [`Plan::sources`].
    pub source: usize,
    pub grid: Grid,
}

/// Each `tile_rows` rows make `units` units of work, and a block takes `per_block` of them.
#[derive(Clone, Copy)]
pub struct Grid {
    pub tile_rows: usize,
    /// Each sequence starts a new tile.
    pub by_sequence: bool,
    pub units: usize,
    pub per_block: usize,
}

#[derive(Clone, PartialEq)]
pub enum Store {
    /// The lists, and the call's inputs.
    Table,
    /// Each sequence's fault, and the call's outputs.
    Reply,
    Vectors,
    Histories,
    Temporary(usize),
    Cache(CacheId, usize),
    Weight(Packed),
}

/// A kernel's integer: an offset from something that the bucket fixes.
#[derive(Clone, Copy)]
pub struct Number(pub Base, pub usize);

#[derive(Clone, Copy)]
pub enum Base {
    Zero,
    Sequences,
    List(usize),
    Input(usize),
    Output(usize),
}

impl From<usize> for Number {
    fn from(value: usize) -> Self {
        Self(Base::Zero, value)
    }
}

/// Where a value is. A slice is its source's view, narrowed.
#[derive(Clone)]
pub struct View {
    pub store: Store,
    pub start: Number,
    pub stride: usize,
    pub class: usize,
    pub shape: Shape,
}

impl View {
    pub fn narrowed(&self, start: usize, channels: usize) -> Self {
        let (start, shape) = (
            Number(self.start.0, self.start.1 + start),
            Shape {
                channels,
                ..self.shape
            },
        );
        Self {
            start,
            shape,
            ..self.clone()
        }
    }
}

/// A number for each sequence of a call.
#[derive(Clone, Copy, PartialEq)]
pub enum List {
    /// Its first tile of this many rows in a class, and then the total. With 1, these are rows.
    Spans { class: usize, tile_rows: usize },
    /// The position of this node's first row.
    Starts { node: usize },
    /// Where the table holds its page numbers.
    Pages(CacheId),
    /// Where its lane holds the history.
    Bases(HistoryId),
    /// The history's next row, before this node adds the rows of a class.
    Heads {
        history: HistoryId,
        node: usize,
        class: usize,
    },
}

impl Work {
    pub fn stores(&self) -> Vec<&Store> {
        match self {
            Self::Launch(dispatch) => dispatch.buffers.iter().collect(),
            Self::Function { inputs, output, .. } => inputs
                .iter()
                .chain([output])
                .map(|view| &view.store)
                .collect(),
        }
    }
}

impl Dispatch {
    /// The source and the number of blocks.
    pub fn sized(&self, rows: usize, sequences: usize) -> (usize, usize) {
        let covers = self
            .variants
            .iter()
            .find(|variant| variant.grid.tile_rows >= rows);
        let Variant { source, grid } = covers.unwrap_or(&self.variants[self.variants.len() - 1]);
        let tiles =
            rows.div_ceil(grid.tile_rows) + if grid.by_sequence { sequences - 1 } else { 0 };
        (
            *source,
            (tiles.min(rows) * grid.units).div_ceil(grid.per_block),
        )
    }
}
