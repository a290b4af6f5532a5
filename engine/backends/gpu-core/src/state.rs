//! The buffers that grow with a stage's load: activations, KV caches and histories.

use std::collections::{HashMap, HashSet};

use descant_backend::{PAGE_POSITIONS, PageCopy, Sequence, Setup};
use plugin_api::{CacheId, Result};

use crate::context::DeviceContext;
use crate::device::{BufferOffset, Device, WORD_BYTES};
use crate::history::HistoryRings;
use crate::memory::Allocation;
use crate::plan::{List, Plan, kv_position_bytes};
use crate::table::Layout;

/// Moving a buffer invalidates every recording, so a KV cache starts with room for a few requests.
const INITIAL_PAGES: usize = 32;
const INITIAL_TABLE_BYTES: usize = 64 << 10;
const INITIAL_READBACK_BYTES: usize = 4 << 10;
/// An idle stage keeps its buffers, and so its recordings, if they take no more than this and no
/// more than an eighth of the budget.
const MAX_IDLE_BYTES: usize = 512 << 20;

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
}

impl<D: Device> State<D> {
    pub fn new(setup: &Setup) -> Self {
        Self {
            buffers: HashMap::new(),
            buffers_moved: false,
            rings: HistoryRings::new(&setup.model.histories),
            lanes_in_use: HashSet::new(),
        }
    }

    pub fn buffer(&self, id: BufferId) -> &D::Buffer {
        &self.buffers[&id].buffer
    }

    /// The size of a buffer, which is zero only if the buffer does not exist.
    fn bytes(&self, id: BufferId) -> usize {
        self.buffers.get(&id).map_or(0, Allocation::bytes)
    }

    /// Makes room for a call. On failure, nothing that a lane holds is lost.
    pub fn reserve(
        &mut self,
        gpu: &DeviceContext<D>,
        setup: &Setup,
        plan: &Plan,
        layout: &Layout,
        batch: &[Sequence],
    ) -> Result<()> {
        self.lanes_in_use
            .extend(batch.iter().map(|sequence| sequence.lane));
        let table_bytes = WORD_BYTES * layout.table_words(batch);
        let preferred = INITIAL_TABLE_BYTES.max(2 * table_bytes);
        self.grow(gpu, BufferId::Table, table_bytes, preferred)?;
        let readback_bytes = WORD_BYTES * layout.readback_words();
        self.grow(
            gpu,
            BufferId::Readback,
            readback_bytes,
            INITIAL_READBACK_BYTES,
        )?;

        let mut slot_bytes = vec![0; plan.slots.count];
        for (&slot, temporary) in plan.slots.of.iter().zip(&plan.temporaries) {
            let bytes = WORD_BYTES * layout.capacities[temporary.class] * temporary.channels;
            slot_bytes[slot] = slot_bytes[slot].max(bytes);
        }
        for (slot, bytes) in slot_bytes.into_iter().enumerate() {
            self.grow(gpu, BufferId::Slot(slot), bytes, bytes)?;
        }

        let uses_histories = plan
            .lists
            .iter()
            .any(|list| matches!(list, List::HistoryBases(_)));
        if uses_histories {
            let last_lane = batch.iter().map(|sequence| sequence.lane).max();
            self.reserve_lanes(gpu, last_lane.map_or(0, |last| last + 1))?;
        }
        for list in &plan.lists {
            let List::Pages(cache) = *list else { continue };
            let last_page = batch
                .iter()
                .flat_map(|sequence| &sequence.pages[cache.0].pages)
                .max();
            self.reserve_pages(gpu, setup, cache, last_page.map_or(0, |last| last + 1))?;
        }
        Ok(())
    }

    fn reserve_lanes(&mut self, gpu: &DeviceContext<D>, lanes: usize) -> Result<()> {
        let needed = lanes * self.rings.lane_bytes();
        self.grow(gpu, BufferId::Histories, needed, 2 * needed)
    }

    fn reserve_pages(
        &mut self,
        gpu: &DeviceContext<D>,
        setup: &Setup,
        cache: CacheId,
        pages: usize,
    ) -> Result<()> {
        let layers = setup.model.caches[cache.0].layers;
        let page_bytes = page_bytes(setup, cache);
        // The layers grow together, so each may take its share of half the free memory.
        let free = gpu.budget.limit() - gpu.budget.used();
        let affordable = self.bytes(BufferId::KvCache { cache, layer: 0 }) + free / (2 * layers);
        let preferred = affordable.min(INITIAL_PAGES.max(pages + pages / 2) * page_bytes);
        for layer in 0..layers {
            let id = BufferId::KvCache { cache, layer };
            self.grow(gpu, id, pages * page_bytes, preferred)?;
        }
        Ok(())
    }

    /// Gives the lane `to` the histories of the lane `from`, and copies KV pages in every layer.
    pub fn copy_lane(
        &mut self,
        gpu: &DeviceContext<D>,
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
        gpu: &DeviceContext<D>,
        id: BufferId,
        from: usize,
        to: usize,
        bytes: usize,
    ) -> Result<()> {
        let entry = |index: usize| BufferOffset {
            buffer: self.buffer(id),
            offset: index * bytes,
        };
        gpu.device.copy(entry(from), entry(to), bytes)
    }

    /// Gives a buffer that is smaller than `needed` the `preferred` size, or else just enough.
    fn grow(
        &mut self,
        gpu: &DeviceContext<D>,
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
            .min(gpu.device.properties().max_buffer)
            .max(needed);
        let larger = gpu.allocate(preferred).or_else(|_| gpu.allocate(needed))?;
        let kept = self.bytes(id);
        if kept > 0 {
            let start_of = |buffer| BufferOffset { buffer, offset: 0 };
            gpu.device
                .copy(start_of(self.buffer(id)), start_of(&larger.buffer), kept)?;
        }
        if id == BufferId::Histories {
            gpu.device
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
    pub fn clear_lane(&mut self, gpu: &DeviceContext<D>, lane: usize) -> Result<()> {
        let had_histories = self.rings.heads.remove(&lane).is_some();
        self.lanes_in_use.remove(&lane);
        let idle_limit = MAX_IDLE_BYTES.min(gpu.budget.limit() / 8);
        if self.lanes_in_use.is_empty() && self.total_bytes() > idle_limit {
            self.buffers.clear();
            self.buffers_moved = true;
        } else if had_histories {
            let bytes = self.rings.lane_bytes();
            gpu.device
                .zero(self.buffer(BufferId::Histories), lane * bytes, bytes)?;
        }
        Ok(())
    }

    fn total_bytes(&self) -> usize {
        self.buffers.values().map(Allocation::bytes).sum()
    }
}

/// The size of a page in one layer of a KV cache.
fn page_bytes(setup: &Setup, id: CacheId) -> usize {
    let cache = &setup.model.caches[id.0];
    PAGE_POSITIONS * kv_position_bytes(cache.heads, cache.head_size, setup.holds_f32(id))
}
