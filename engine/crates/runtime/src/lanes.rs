//! The bookkeeping of the KV caches: which pages each lane holds. A lane is one sequence's state in
//! a stage. The backend holds the bytes behind these numbers.

use std::collections::BTreeSet;

use descant_backend::{PAGE_POSITIONS, PageCopy, PageTable};
use plugin_api::op::AttentionMask;
use plugin_api::{Blueprint, CacheId};

/// Hands out reference-counted numbers. The lowest free number goes first, so that storage grows
/// only to the most that were ever in use.
#[derive(Default)]
struct BlockAllocator {
    free: BTreeSet<usize>,
    ref_counts: Vec<usize>,
}

impl BlockAllocator {
    fn allocate(&mut self) -> usize {
        let Some(number) = self.free.pop_first() else {
            self.ref_counts.push(1);
            return self.ref_counts.len() - 1;
        };
        self.ref_counts[number] = 1;
        number
    }

    fn share(&mut self, numbers: &[usize]) {
        for &number in numbers {
            self.ref_counts[number] += 1;
        }
    }

    fn release(&mut self, numbers: impl IntoIterator<Item = usize>) {
        for number in numbers {
            self.ref_counts[number] -= 1;
            if self.ref_counts[number] == 0 {
                self.free.insert(number);
            }
        }
    }

    fn is_allocated(&self, number: usize) -> bool {
        self.ref_counts.get(number).is_some_and(|&count| count > 0)
    }

    fn in_use(&self) -> usize {
        self.ref_counts.len() - self.free.len()
    }
}

/// The pages of one KV cache.
struct CachePages {
    pages: BlockAllocator,
    /// The cache is emptied after every call.
    call_local: bool,
    /// The masks of the attention ops that read the cache.
    masks: Vec<AttentionMask>,
}

impl CachePages {
    /// The oldest position that the next query of a lane of this length can see.
    fn oldest_visible(&self, length: usize) -> Option<usize> {
        self.masks
            .iter()
            .map(|mask| mask.keys(length, length).start)
            .min()
    }
}

/// One sequence's part of the KV caches. Both lists have an entry for each cache.
#[derive(Clone, Default)]
pub struct Lane {
    pub lengths: Vec<usize>,
    pub tables: Vec<PageTable>,
}

/// All the lanes of a stage.
pub struct Lanes {
    caches: Vec<CachePages>,
    numbers: BlockAllocator,
    lanes: Vec<Lane>,
}

impl Lanes {
    pub fn new(model: &Blueprint) -> Self {
        let caches = model.caches.iter().map(|cache| CachePages {
            pages: BlockAllocator::default(),
            call_local: cache.call_local,
            masks: Vec::new(),
        });
        Self {
            caches: caches.collect(),
            numbers: BlockAllocator::default(),
            lanes: Vec::new(),
        }
    }

    /// Has [`Self::trim`] keep the positions that an op with this mask can see.
    pub fn keep_visible(&mut self, cache: CacheId, mask: AttentionMask) {
        let masks = &mut self.caches[cache.0].masks;
        if !masks.contains(&mask) {
            masks.push(mask);
        }
    }

    /// Returns the number of a new, empty lane.
    pub fn open(&mut self) -> usize {
        let number = self.numbers.allocate();
        if number == self.lanes.len() {
            self.lanes.push(Lane::default());
        }
        self.lanes[number] = Lane {
            lengths: vec![0; self.caches.len()],
            tables: vec![PageTable::default(); self.caches.len()],
        };
        number
    }

    /// Opens a lane with the same contents as `source`. Full pages never change, so they are
    /// shared. The caller must have the backend copy the other pages, which are returned.
    pub fn fork(&mut self, source: usize) -> (usize, Vec<PageCopy>) {
        let mut lane = self.lanes[source].clone();
        let mut copies = Vec::new();
        for (index, cache) in self.caches.iter_mut().enumerate() {
            let table = &mut lane.tables[index];
            let full_pages = lane.lengths[index] / PAGE_POSITIONS - table.dropped;
            cache.pages.share(&table.pages[..full_pages]);
            for page in &mut table.pages[full_pages..] {
                let copy = cache.pages.allocate();
                copies.push(PageCopy {
                    cache: CacheId(index),
                    from: *page,
                    to: copy,
                });
                *page = copy;
            }
        }
        let number = self.open();
        self.lanes[number] = lane;
        (number, copies)
    }

    /// Releases the lane's pages and its number.
    pub fn close(&mut self, number: usize) {
        let lane = std::mem::take(&mut self.lanes[number]);
        for (cache, table) in self.caches.iter_mut().zip(lane.tables) {
            cache.pages.release(table.pages);
        }
        self.numbers.release([number]);
    }

    pub fn get(&self, number: usize) -> &Lane {
        &self.lanes[number]
    }

    /// Before a call: gives the lane the pages for these lengths.
    pub fn grow(&mut self, number: usize, lengths: &[usize]) {
        let lane = &mut self.lanes[number];
        lane.lengths.copy_from_slice(lengths);
        for (index, cache) in self.caches.iter_mut().enumerate() {
            let table = &mut lane.tables[index];
            let needed = pages_needed(table, lengths[index]);
            table.pages.resize_with(needed, || cache.pages.allocate());
        }
    }

    /// After a call: forgets the last `rows` positions that the call added to each cache.
    pub fn rewind(&mut self, number: usize, lengths_before: &[usize], rows: usize) {
        let lane = &mut self.lanes[number];
        for (index, cache) in self.caches.iter_mut().enumerate() {
            let length = lane.lengths[index]
                .saturating_sub(rows)
                .max(lengths_before[index]);
            lane.lengths[index] = length;
            let table = &mut lane.tables[index];
            let needed = pages_needed(table, length);
            cache.pages.release(table.pages.drain(needed..));
        }
    }

    /// After a call: frees the pages that no later query can see.
    pub fn trim(&mut self, number: usize) {
        let lane = &mut self.lanes[number];
        for (index, cache) in self.caches.iter_mut().enumerate() {
            let table = &mut lane.tables[index];
            if cache.call_local {
                cache.pages.release(table.pages.drain(..));
                lane.lengths[index] = 0;
            } else if let Some(oldest) = cache.oldest_visible(lane.lengths[index]) {
                let first_visible_page = oldest / PAGE_POSITIONS;
                let unseen = first_visible_page - table.dropped;
                cache.pages.release(table.pages.drain(..unseen));
                table.dropped = first_visible_page;
            }
        }
    }

    pub fn lanes_in_use(&self) -> usize {
        self.numbers.in_use()
    }

    /// Whether any lane holds this page.
    pub fn holds(&self, cache: CacheId, page: usize) -> bool {
        self.caches[cache.0].pages.is_allocated(page)
    }

    pub fn pages_in_use(&self) -> usize {
        self.caches.iter().map(|cache| cache.pages.in_use()).sum()
    }
}

/// How many pages a table must list for a cache of this length.
fn pages_needed(table: &PageTable, length: usize) -> usize {
    length.div_ceil(PAGE_POSITIONS) - table.dropped
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use plugin_api::blueprint::Cache;
    use plugin_api::random::Stream;

    use super::*;

    const WINDOW: usize = 20;

    /// Three caches: a causal one, one with a window, and one that is local to a call.
    fn three_caches() -> Lanes {
        let mut model = Blueprint::default();
        let [causal, windowed, local] = [false, false, true].map(|call_local| {
            model.cache(Cache {
                layers: 1,
                heads: 1,
                head_size: 2,
                call_local,
            })
        });
        let mut lanes = Lanes::new(&model);
        lanes.keep_visible(causal, AttentionMask::CAUSAL);
        lanes.keep_visible(windowed, AttentionMask::window(WINDOW));
        lanes.keep_visible(local, AttentionMask::CAUSAL);
        lanes
    }

    fn check_call(lanes: &mut Lanes, lane: usize, rows: usize, provisional: usize) {
        let before = lanes.get(lane).lengths.clone();
        let after: Vec<_> = before.iter().map(|length| length + rows).collect();
        lanes.grow(lane, &after);
        let first_held = lanes.get(lane).tables[1].dropped * PAGE_POSITIONS;
        assert!(first_held <= before[1].saturating_sub(WINDOW - 1));

        lanes.rewind(lane, &before, provisional);
        lanes.trim(lane);
        let tables = &lanes.get(lane).tables;
        assert_eq!(tables[0].dropped, 0);
        assert!(tables[1].pages.len() <= 3);
        assert!(tables[2].pages.is_empty());
    }

    fn check_pages(lanes: &Lanes, open: &[usize]) {
        // For each page, whether it is full in each lane that holds it.
        let mut held = HashMap::<_, Vec<bool>>::new();
        for &number in open {
            let lane = lanes.get(number);
            for (cache, table) in lane.tables.iter().enumerate() {
                for (end, page) in (table.dropped + 1..).zip(&table.pages) {
                    let is_full = end * PAGE_POSITIONS <= lane.lengths[cache];
                    held.entry((cache, page)).or_default().push(is_full);
                }
            }
        }
        for is_full in held.values().filter(|holders| holders.len() > 1) {
            assert!(!is_full.contains(&false), "a shared page is not full");
        }
        assert_eq!(lanes.pages_in_use(), held.len());
        assert_eq!(lanes.lanes_in_use(), open.len());
    }

    #[test]
    fn only_full_pages_are_shared_none_is_lost_and_a_window_stays_bounded() {
        let mut lanes = three_caches();
        let mut draws = (0..).map(|index| Stream::named("lanes").uniform(index));
        let mut below = |bound: usize| (draws.next().unwrap() * bound as f32) as usize;
        let mut open = Vec::new();
        for _ in 0..3_000 {
            match below(10) {
                _ if open.is_empty() => open.push(lanes.open()),
                0 => open.push(lanes.open()),
                1 => open.push(lanes.fork(open[below(open.len())]).0),
                2 | 3 => lanes.close(open.swap_remove(below(open.len()))),
                _ => {
                    let lane = open[below(open.len())];
                    let rows = 1 + below(40);
                    let provisional = below(3) * below(30);
                    check_call(&mut lanes, lane, rows, provisional);
                }
            }
            check_pages(&lanes, &open);
        }
    }
}
