//! The buffers that grow with a stage's load: activations, KV caches and histories.

use std::collections::{HashMap, HashSet};

use descant_backend::{PAGE_POSITIONS, PageCopy, Sequence, Setup};
use plugin_api::{CacheId, ErrorKind, Result};

use crate::device::{BufferOffset, Device, WORD_BYTES};
use crate::history::HistoryRings;
use crate::memory::Allocation;
use crate::plan::{List, Plan, kv_position_bytes};
use crate::queue::StageGpu;
use crate::table::Layout;

/// Moving a buffer invalidates every recording, so a KV cache starts with room for a few requests.
const INITIAL_PAGES: usize = 32;
const INITIAL_TABLE_BYTES: usize = 64 << 10;
const INITIAL_READBACK_BYTES: usize = 4 << 10;
/// An idle stage keeps its buffers, and so its recordings, if they take no more than the budget
/// divided by this. Where the budget is not known, it keeps [`MAX_IDLE_BYTES`].
const IDLE_BUDGET_DIVISOR: usize = 8;
const MAX_IDLE_BYTES: usize = 512 << 20;
/// The positions of a KV cache that are set aside for each expected stream.
const POSITIONS_PER_STREAM: usize = 512;
/// The same for a cache that is emptied after every call.
const LOCAL_POSITIONS_PER_STREAM: usize = 32;

/// How much of the buffers that last between calls some lanes reach.
pub(crate) struct Occupancy {
    lanes: usize,
    /// For each KV cache, one more than the highest page number.
    pages: Vec<usize>,
    /// The page numbers that a call's table lists, over all its sequences and caches.
    listed_pages: usize,
}

impl Occupancy {
    pub fn of_batch(setup: &Setup, batch: &[Sequence]) -> Self {
        let mut occupancy = Self {
            lanes: 0,
            pages: vec![0; setup.model.caches.len()],
            listed_pages: 0,
        };
        for sequence in batch {
            occupancy.lanes = occupancy.lanes.max(sequence.lane + 1);
            for (end, table) in occupancy.pages.iter_mut().zip(sequence.pages) {
                occupancy.listed_pages += table.pages.len();
                if let Some(last) = table.pages.iter().max() {
                    *end = (*end).max(last + 1);
                }
            }
        }
        occupancy
    }

    /// What so many streams of a usual length take.
    pub fn of_streams(setup: &Setup, streams: usize) -> Self {
        let mut pages = Vec::new();
        for cache in &setup.model.caches {
            let positions = if cache.call_local {
                LOCAL_POSITIONS_PER_STREAM
            } else {
                POSITIONS_PER_STREAM
            };
            pages.push(streams * positions / PAGE_POSITIONS);
        }
        Self {
            lanes: streams,
            listed_pages: pages.iter().sum(),
            pages,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum BufferId {
    Table,
    Readback,
    /// One of the buffers that temporaries share.
    Slot(usize),
    Histories,
    KvCache {
        cache: CacheId,
        layer: usize,
    },
}

impl BufferId {
    /// Whether the buffer's contents must last from one call to the next.
    fn is_persistent(self) -> bool {
        matches!(self, Self::Histories | Self::KvCache { .. })
    }
}

pub(crate) struct State<D: Device> {
    buffers: HashMap<BufferId, Allocation<D>>,
    /// Set when a buffer is replaced or freed, after which no recording is valid.
    pub buffers_moved: bool,
    pub rings: HistoryRings,
    lanes_in_use: HashSet<usize>,
    /// The size that the buffers were given in advance.
    kept_bytes: usize,
}

impl<D: Device> State<D> {
    pub fn new(setup: &Setup) -> Self {
        Self {
            buffers: HashMap::new(),
            buffers_moved: false,
            rings: HistoryRings::new(&setup.model.histories),
            lanes_in_use: HashSet::new(),
            kept_bytes: 0,
        }
    }

    pub fn buffer(&self, id: BufferId) -> &D::Buffer {
        &self.buffers[&id].buffer
    }

    /// The size of a buffer, which is zero only if the buffer does not exist.
    fn bytes(&self, id: BufferId) -> usize {
        self.buffers.get(&id).map_or(0, Allocation::bytes)
    }

    /// Notes that a batch's lanes hold state until they are cleared.
    pub fn use_lanes(&mut self, batch: &[Sequence]) {
        self.lanes_in_use
            .extend(batch.iter().map(|sequence| sequence.lane));
    }

    /// Makes room for a call. On failure, nothing that a lane holds is lost.
    pub fn reserve(
        &mut self,
        gpu: &StageGpu<D>,
        setup: &Setup,
        plan: &Plan,
        layout: &Layout,
        occupancy: &Occupancy,
    ) -> Result<()> {
        let table_bytes = WORD_BYTES * layout.table_words(occupancy.listed_pages);
        let preferred = INITIAL_TABLE_BYTES.max(2 * table_bytes);
        self.grow(gpu, BufferId::Table, table_bytes, preferred)?;
        let readback_bytes = WORD_BYTES * layout.readback_words();
        self.grow(
            gpu,
            BufferId::Readback,
            readback_bytes,
            INITIAL_READBACK_BYTES,
        )?;
        for (slot, &bytes) in layout.slot_bytes.iter().enumerate() {
            self.grow(gpu, BufferId::Slot(slot), bytes, bytes)?;
        }
        if uses_histories(plan) {
            self.reserve_lanes(gpu, occupancy.lanes)?;
        }
        for cache in caches_of(plan) {
            self.reserve_pages(gpu, setup, cache, occupancy.pages[cache.0])?;
        }
        Ok(())
    }

    /// About how many bytes [`Self::reserve`] would leave the stage with, if it had none before.
    pub fn estimate(
        &self,
        setup: &Setup,
        plan: &Plan,
        layout: &Layout,
        occupancy: &Occupancy,
    ) -> usize {
        let mut bytes: usize = layout.slot_bytes.iter().sum();
        bytes += WORD_BYTES * (2 * layout.table_words(0) + layout.readback_words());
        if uses_histories(plan) {
            bytes += 2 * occupancy.lanes * self.rings.lane_bytes();
        }
        for cache in caches_of(plan) {
            let pages = with_headroom(occupancy.pages[cache.0]);
            bytes += pages * page_bytes(setup, cache) * setup.model.caches[cache.0].layers;
        }
        bytes
    }

    /// Has an idle stage keep at least the buffers that it has now.
    pub fn keep_when_idle(&mut self) {
        self.kept_bytes = self.total_bytes();
    }

    fn reserve_lanes(&mut self, gpu: &StageGpu<D>, lanes: usize) -> Result<()> {
        let needed = lanes * self.rings.lane_bytes();
        self.grow(gpu, BufferId::Histories, needed, 2 * needed)
    }

    fn reserve_pages(
        &mut self,
        gpu: &StageGpu<D>,
        setup: &Setup,
        cache: CacheId,
        pages: usize,
    ) -> Result<()> {
        let layers = setup.model.caches[cache.0].layers;
        let page_bytes = page_bytes(setup, cache);
        // The layers grow together, so each may take its share of half the free memory.
        let free = gpu.shared.budget.free();
        let affordable = self.bytes(BufferId::KvCache { cache, layer: 0 }) + free / (2 * layers);
        let preferred = affordable.min(with_headroom(pages) * page_bytes);
        for layer in 0..layers {
            let id = BufferId::KvCache { cache, layer };
            self.grow(gpu, id, pages * page_bytes, preferred)?;
        }
        Ok(())
    }

    /// Gives the lane `to` the histories of the lane `from`, and copies KV pages in every layer.
    pub fn copy_lane(
        &mut self,
        gpu: &StageGpu<D>,
        setup: &Setup,
        from: usize,
        to: usize,
        pages: &[PageCopy],
    ) -> Result<()> {
        self.lanes_in_use.insert(to);
        if let Some(heads) = self.rings.heads.get(&from).cloned() {
            self.reserve_lanes(gpu, to + 1)?;
            self.rings.heads.insert(to, heads);
            self.copy_entry(gpu, BufferId::Histories, from, to, self.rings.lane_bytes())?;
        }
        for page in pages {
            let cache = page.cache;
            self.reserve_pages(gpu, setup, cache, page.to + 1)?;
            let bytes = page_bytes(setup, cache);
            for layer in 0..setup.model.caches[cache.0].layers {
                let id = BufferId::KvCache { cache, layer };
                self.copy_entry(gpu, id, page.from, page.to, bytes)?;
            }
        }
        Ok(())
    }

    /// Copies one entry over another, in a buffer that is an array of entries of `bytes` each.
    fn copy_entry(
        &self,
        gpu: &StageGpu<D>,
        id: BufferId,
        from: usize,
        to: usize,
        bytes: usize,
    ) -> Result<()> {
        let entry = |index: usize| BufferOffset {
            buffer: self.buffer(id),
            offset: index * bytes,
        };
        gpu.queue().copy(entry(from), entry(to), bytes)
    }

    /// Gives a buffer that is smaller than `needed` the `preferred` size, or else just enough.
    fn grow(
        &mut self,
        gpu: &StageGpu<D>,
        id: BufferId,
        needed: usize,
        preferred: usize,
    ) -> Result<()> {
        if self
            .buffers
            .get(&id)
            .is_some_and(|old| old.bytes() >= needed)
        {
            return Ok(());
        }
        // A buffer whose contents do not matter is freed first, to make room for its successor.
        if !id.is_persistent() && self.buffers.remove(&id).is_some() {
            self.buffers_moved = true;
        }
        let preferred = preferred
            .min(gpu.queue().properties().max_buffer)
            .max(needed);
        let larger = match gpu.shared.allocate(preferred) {
            Err(error) if error.kind == ErrorKind::Busy => gpu.shared.allocate(needed)?,
            outcome => outcome?,
        };
        let kept = self.bytes(id);
        if kept > 0 {
            let start_of = |buffer| BufferOffset { buffer, offset: 0 };
            gpu.queue()
                .copy(start_of(self.buffer(id)), start_of(&larger.buffer), kept)?;
        }
        if id == BufferId::Histories {
            gpu.queue()
                .zero(&larger.buffer, kept, larger.bytes() - kept)?;
        }
        self.buffers.insert(id, larger);
        self.buffers_moved = true;
        Ok(())
    }

    /// Frees the buffers that hold nothing between calls.
    pub fn release_activations(&mut self) {
        self.buffers.retain(|id, _| id.is_persistent());
        self.buffers_moved = true;
    }

    /// Zeroes a lane's histories for its next user. A large stage that goes idle frees everything.
    /// After an error, this may be called again.
    pub fn clear_lane(&mut self, gpu: &StageGpu<D>, lane: usize) -> Result<()> {
        self.lanes_in_use.remove(&lane);
        if self.lanes_in_use.is_empty() && self.total_bytes() > self.idle_limit(gpu) {
            self.buffers.clear();
            self.rings.heads.clear();
            self.buffers_moved = true;
        } else if self.rings.heads.contains_key(&lane) {
            let bytes = self.rings.lane_bytes();
            gpu.queue()
                .zero(self.buffer(BufferId::Histories), lane * bytes, bytes)?;
            self.rings.heads.remove(&lane);
        }
        Ok(())
    }

    fn idle_limit(&self, gpu: &StageGpu<D>) -> usize {
        let budget = &gpu.shared.budget;
        if budget.is_known() {
            self.kept_bytes.max(budget.limit() / IDLE_BUDGET_DIVISOR)
        } else {
            MAX_IDLE_BYTES
        }
    }

    fn total_bytes(&self) -> usize {
        self.buffers.values().map(Allocation::bytes).sum()
    }
}

fn uses_histories(plan: &Plan) -> bool {
    let mut lists = plan.lists.iter();
    lists.any(|list| matches!(list, List::HistoryBases(_)))
}

fn caches_of(plan: &Plan) -> impl Iterator<Item = CacheId> {
    plan.lists.iter().filter_map(|list| match *list {
        List::Pages(cache) => Some(cache),
        _ => None,
    })
}

/// The pages that a KV cache gets when it needs so many.
fn with_headroom(pages: usize) -> usize {
    INITIAL_PAGES.max(pages + pages / 2)
}

/// The size of a page in one layer of a KV cache.
fn page_bytes(setup: &Setup, id: CacheId) -> usize {
    let cache = &setup.model.caches[id.0];
    PAGE_POSITIONS * kv_position_bytes(cache.heads, cache.head_size, setup.holds_f32(id))
}
