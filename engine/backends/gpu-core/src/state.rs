//! The buffers that grow with a stage's load: activations, caches and histories.

use std::collections::{HashMap, HashSet};

use descant_backend::{PAGE_POSITIONS, PageCopy, Sequence, Setup};
use plugin_api::blueprint::{History, HistoryId};
use plugin_api::{CacheId, Result};

use crate::lower::position_bytes;
use crate::memory::Held;
use crate::plan::{List, Plan};
use crate::table::{Layout, Rings};
use crate::{Device, Shared};

/// Moving a buffer costs every recording, so a cache starts with room for a few requests.
const FIRST_PAGES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pool {
    Table,
    Reply,
    Slot(usize),
    Histories,
    Cache(CacheId, usize),
}

pub struct State<D: Device> {
    pools: HashMap<Pool, Held<D>>,
    /// A buffer has been replaced or freed, so no recording is valid.
    pub moved: bool,
    pub lanes: Lanes,
}

/// A lane holds all the model's histories, one after the other. Each is a ring.
pub struct Lanes {
    histories: Vec<History>,
    /// In words, with a lane's size last.
    starts: Vec<usize>,
    heads: HashMap<usize, Vec<usize>>,
    in_use: HashSet<usize>,
}

impl Lanes {
    fn bytes(&self) -> usize {
        4 * self.starts[self.histories.len()]
    }
}

impl Rings for Lanes {
    fn base(&self, lane: usize, history: HistoryId) -> usize {
        lane * self.bytes() / 4 + self.starts[history.0]
    }

    fn advance(&mut self, lane: usize, history: HistoryId, rows: usize) -> usize {
        let head = &mut self
            .heads
            .entry(lane)
            .or_insert_with(|| vec![0; self.histories.len()])[history.0];
        std::mem::replace(head, (*head + rows) % self.histories[history.0].rows)
    }
}

impl<D: Device> State<D> {
    pub fn new(setup: &Setup) -> Self {
        let (histories, mut starts) = (setup.model.histories.clone(), vec![0]);
        for history in &histories {
            starts.push(
                (starts[starts.len() - 1] + history.rows * history.channels).next_multiple_of(4),
            );
        }
        let lanes = Lanes {
            histories,
            starts,
            heads: HashMap::new(),
            in_use: HashSet::new(),
        };
        Self {
            pools: HashMap::new(),
            moved: false,
            lanes,
        }
    }

    pub fn buffer(&self, pool: Pool) -> &D::Buffer {
        &self.pools[&pool].buffer
    }

    /// Makes room for a call. On failure nothing that a lane holds is lost.
    pub fn reserve(
        &mut self,
        gpu: &Shared<D>,
        setup: &Setup,
        plan: &Plan,
        layout: &Layout,
        batch: &[Sequence],
    ) -> Result<()> {
        self.lanes
            .in_use
            .extend(batch.iter().map(|sequence| sequence.lane));
        let table = 4 * layout.table_words(batch);
        self.grow(gpu, Pool::Table, table, (2 * table).max(1 << 16))?;
        self.grow(gpu, Pool::Reply, 4 * layout.reply_words(), 1 << 12)?;
        let mut slots = vec![0; plan.slots.count];
        for (&slot, (class, channels)) in plan.slots.of.iter().zip(&plan.temporaries) {
            slots[slot] = slots[slot].max(4 * layout.capacities[*class] * channels);
        }
        slots
            .into_iter()
            .enumerate()
            .try_for_each(|(slot, bytes)| self.grow(gpu, Pool::Slot(slot), bytes, bytes))?;

        if plan.lists.iter().any(|list| matches!(list, List::Bases(_))) {
            self.hold_lanes(
                gpu,
                batch
                    .iter()
                    .map(|sequence| sequence.lane + 1)
                    .max()
                    .unwrap_or(0),
            )?;
        }
        for list in &plan.lists {
            let List::Pages(id) = *list else { continue };
            let pages = batch
                .iter()
                .flat_map(|sequence| &sequence.pages[id.0].pages)
                .max()
                .map_or(0, |last| last + 1);
            self.hold_pages(gpu, setup, id, pages)?;
        }
        Ok(())
    }

    fn hold_lanes(&mut self, gpu: &Shared<D>, lanes: usize) -> Result<()> {
        self.grow(
            gpu,
            Pool::Histories,
            lanes * self.lanes.bytes(),
            2 * lanes * self.lanes.bytes(),
        )
    }

    /// Gives the bytes of a page in one layer.
    fn hold_pages(
        &mut self,
        gpu: &Shared<D>,
        setup: &Setup,
        id: CacheId,
        pages: usize,
    ) -> Result<usize> {
        let (cache, exact) = (setup.model.caches[id.0], setup.holds_f32(id));
        let page = PAGE_POSITIONS * position_bytes(cache.heads, cache.head_size, exact);
        // The layers grow together, so the spare room is what all of them can have.
        let held = self.pools.get(&Pool::Cache(id, 0)).map_or(0, Held::bytes);
        let affordable = held + (gpu.budget.limit() - gpu.budget.used()) / (2 * cache.layers);
        let roomy = (FIRST_PAGES.max(pages + pages / 2) * page).min(affordable);
        (0..cache.layers)
            .try_for_each(|layer| self.grow(gpu, Pool::Cache(id, layer), pages * page, roomy))?;
        Ok(page)
    }

    pub fn copy_lane(
        &mut self,
        gpu: &Shared<D>,
        setup: &Setup,
        from: usize,
        to: usize,
        pages: &[PageCopy],
    ) -> Result<()> {
        self.lanes.in_use.insert(to);
        let copy = |state: &Self, pool, from: usize, to: usize, bytes: usize| {
            gpu.device.copy(
                (state.buffer(pool), from * bytes),
                (state.buffer(pool), to * bytes),
                bytes,
            )
        };
        if let Some(heads) = self.lanes.heads.get(&from).cloned() {
            self.hold_lanes(gpu, to + 1)?;
            self.lanes.heads.insert(to, heads);
            copy(self, Pool::Histories, from, to, self.lanes.bytes())?;
        }
        for &PageCopy { cache, from, to } in pages {
            let bytes = self.hold_pages(gpu, setup, cache, to + 1)?;
            (0..setup.model.caches[cache.0].layers)
                .try_for_each(|layer| copy(self, Pool::Cache(cache, layer), from, to, bytes))?;
        }
        Ok(())
    }

    /// If the pool has fewer than `needed` bytes it gets `roomy`, or failing that just enough.
    fn grow(&mut self, gpu: &Shared<D>, pool: Pool, needed: usize, roomy: usize) -> Result<()> {
        if self
            .pools
            .get(&pool)
            .is_some_and(|held| held.bytes() >= needed)
        {
            return Ok(());
        }
        if !matches!(pool, Pool::Histories | Pool::Cache(..)) {
            self.moved |= self.pools.remove(&pool).is_some();
        }
        let roomy = roomy.min(gpu.device.traits().max_buffer).max(needed);
        let larger = gpu.allocate(roomy).or_else(|_| gpu.allocate(needed))?;
        let kept = self.pools.get(&pool).map_or(0, Held::bytes);
        if kept > 0 {
            gpu.device
                .copy((self.buffer(pool), 0), (&larger.buffer, 0), kept)?;
        }
        if pool == Pool::Histories {
            gpu.device
                .zero(&larger.buffer, kept, larger.bytes() - kept)?;
        }
        self.pools.insert(pool, larger);
        self.moved = true;
        Ok(())
    }

    /// Frees what no lane needs.
    pub fn release_activations(&mut self) {
        self.pools
            .retain(|pool, _| matches!(pool, Pool::Histories | Pool::Cache(..)));
        self.moved = true;
    }

    pub fn clear_lane(&mut self, gpu: &Shared<D>, lane: usize) -> Result<()> {
        /// An idle stage keeps this much, and with it its recordings.
        const IDLE_BYTES: usize = 512 << 20;
        let had_histories = self.lanes.heads.remove(&lane).is_some();
        self.lanes.in_use.remove(&lane);
        let is_large = || {
            self.pools.values().map(Held::bytes).sum::<usize>()
                > IDLE_BYTES.min(gpu.budget.limit() / 8)
        };
        if self.lanes.in_use.is_empty() && is_large() {
            self.pools.clear();
            self.moved = true;
        } else if had_histories {
            gpu.device.zero(
                self.buffer(Pool::Histories),
                lane * self.lanes.bytes(),
                self.lanes.bytes(),
            )?;
        }
        Ok(())
    }
}
