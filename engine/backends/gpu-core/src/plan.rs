//! A program as a GPU runs it: a fixed list of launches, whose sizes and offsets follow from a
//! bucket.

use std::sync::Arc;

use descant_backend::{Program, Slots};
use plugin_api::CacheId;
use plugin_api::blueprint::HistoryId;
use plugin_api::shape::Shape;

use crate::device::Source;
use crate::pack::PackedWeight;

/// Kernels load a head's keys and values in pieces of this many channels.
pub(crate) const PIECE_CHANNELS: usize = 8;

/// The bytes of one position's keys and values in one layer of a KV cache, in f32 or else bf16.
pub(crate) fn kv_position_bytes(heads: usize, head_size: usize, holds_f32: bool) -> usize {
    let element_bytes = if holds_f32 { 4 } else { 2 };
    2 * heads * head_size.next_multiple_of(PIECE_CHANNELS) * element_bytes
}

pub(crate) struct Plan {
    pub program: Arc<Program>,
    /// The row class of each value: the first value that always has as many rows.
    pub classes: Vec<usize>,
    pub commands: Vec<Command>,
    pub sources: Vec<Source>,
    /// The lists at the start of each call's table.
    pub lists: Vec<List>,
    /// The size of each [`Storage::Temporary`].
    pub temporaries: Vec<Temporary>,
    /// The buffer of each temporary. Temporaries that are never live together share one.
    pub slots: Slots,
    /// The contents of [`Storage::Vectors`].
    pub vectors: Vec<f32>,
}

/// A value that lives only during a call.
pub(crate) struct Temporary {
    pub class: usize,
    pub channels: usize,
}

pub(crate) enum Command {
    Dispatch(Dispatch),
    HostCall(HostCall),
}

impl Command {
    /// Every buffer that the command reads or writes.
    pub fn storages(&self) -> Vec<&Storage> {
        match self {
            Self::Dispatch(dispatch) => dispatch.buffers.iter().collect(),
            Self::HostCall(call) => {
                let views = call.inputs.iter().chain([&call.output]);
                views.map(|view| &view.storage).collect()
            }
        }
    }

    pub fn as_host_call(&self) -> Option<&HostCall> {
        match self {
            Self::Dispatch(_) => None,
            Self::HostCall(call) => Some(call),
        }
    }
}

/// A custom op with neither a kernel nor a graph. The GPU waits while the plugin computes it.
pub(crate) struct HostCall {
    pub name: String,
    pub inputs: Vec<View>,
    pub output: View,
}

/// A kernel launch, before a bucket has fixed its grid and its integers.
pub(crate) struct Dispatch {
    /// The kernel's tile sizes, by ascending height. There is at least one.
    pub variants: Vec<Variant>,
    /// The class whose rows size the grid. `None` means one row for each sequence.
    pub class: Option<usize>,
    pub buffers: Vec<Storage>,
    pub integers: Vec<IntArg>,
}

impl Dispatch {
    /// The first variant that is meant for so many rows, or else the tallest.
    pub fn variant_for(&self, rows: usize) -> &Variant {
        let tallest = &self.variants[self.variants.len() - 1];
        self.variants
            .iter()
            .find(|variant| variant.max_rows >= rows)
            .unwrap_or(tallest)
    }
}

/// A kernel that is compiled for one tile size.
pub(crate) struct Variant {
    /// An index into [`Plan::sources`].
    pub source: usize,
    pub grid: Grid,
    /// A bucket with more rows than these takes a taller tile, if there is one.
    pub max_rows: usize,
}

/// How the number of blocks follows from the number of rows.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub tile_rows: usize,
    /// Whether each sequence starts a new tile.
    pub by_sequence: bool,
    /// The units of work that each `tile_rows` rows make.
    pub units_per_tile: usize,
    pub units_per_block: usize,
}

impl Grid {
    /// A grid whose tiles are single rows.
    pub fn per_row(units_per_row: usize, units_per_block: usize) -> Self {
        Self {
            tile_rows: 1,
            by_sequence: false,
            units_per_tile: units_per_row,
            units_per_block,
        }
    }

    /// Enough blocks for any batch with at most this many rows and sequences.
    pub fn blocks(&self, rows: usize, sequences: usize) -> usize {
        let mut tiles = rows.div_ceil(self.tile_rows);
        if self.by_sequence {
            tiles += sequences - 1;
        }
        (tiles.min(rows) * self.units_per_tile).div_ceil(self.units_per_block)
    }
}

/// The buffer that a kernel's argument is bound to.
#[derive(Clone, PartialEq)]
pub(crate) enum Storage {
    /// What a call uploads: its lists and its inputs.
    Table,
    /// What a call reads back: each sequence's fault, and the outputs.
    Readback,
    /// The program's weights that are read unpacked in f32, such as biases.
    Vectors,
    /// The histories of every lane.
    Histories,
    /// An index into [`Plan::temporaries`].
    Temporary(usize),
    KvCache {
        cache: CacheId,
        layer: usize,
    },
    Weight(PackedWeight),
}

/// A kernel's integer argument: an offset from something that the bucket fixes.
#[derive(Clone, Copy)]
pub(crate) struct IntArg {
    pub base: Base,
    pub offset: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Base {
    Zero,
    /// The number of sequences in the bucket.
    Sequences,
    /// Where one of [`Plan::lists`] starts in the table.
    List(usize),
    /// Where one of the program's inputs starts in the table.
    Input(usize),
    /// Where one of the program's outputs starts in the readback buffer.
    Output(usize),
}

impl From<usize> for IntArg {
    fn from(offset: usize) -> Self {
        Self {
            base: Base::Zero,
            offset,
        }
    }
}

impl From<Base> for IntArg {
    fn from(base: Base) -> Self {
        Self { base, offset: 0 }
    }
}

/// Where a value's rows are. `start` and `stride` are in words.
#[derive(Clone)]
pub(crate) struct View {
    pub storage: Storage,
    pub start: IntArg,
    pub stride: usize,
    pub class: usize,
    pub shape: Shape,
}

impl View {
    /// The same rows, with only `channels` channels from `first_channel` on.
    pub fn narrow(&self, first_channel: usize, channels: usize) -> Self {
        let mut view = self.clone();
        view.start.offset += first_channel;
        view.shape.channels = channels;
        view
    }
}

/// A list in the table, which has one integer for each sequence of a call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum List {
    /// Each sequence's first tile among the rows of a class, and then the total number of tiles.
    Spans { class: usize, tile_rows: usize },
    /// The position of each sequence's first row at a node.
    Starts { node: usize },
    /// Where the table holds each sequence's page numbers.
    Pages(CacheId),
    /// Where each sequence's lane holds a history.
    HistoryBases(HistoryId),
    /// The row of a history that is written next, before `node` adds the rows of `class`.
    HistoryHeads {
        history: HistoryId,
        node: usize,
        class: usize,
    },
}
