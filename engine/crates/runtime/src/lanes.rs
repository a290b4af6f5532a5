//! Who owns which lane and which page of each KV cache. The backend holds the bytes behind these numbers.

use std::collections::BTreeSet;

use descant_backend::{PAGE_POSITIONS, PageCopy, PageTable};
use plugin_api::op::AttentionMask;
use plugin_api::{Blueprint, CacheId};

/// Hands out the lowest free number, so that storage grows only to the most ever in use. A number may be shared.
#[derive(Default)]
struct BlockAllocator {
    free: BTreeSet<usize>,
    holders: Vec<usize>,
}

impl BlockAllocator {
    fn take(&mut self) -> usize {
        let number = self.free.pop_first().unwrap_or(self.holders.len());
        self.holders.resize(self.holders.len().max(number + 1), 0);
        self.holders[number] = 1;
        number
    }

    fn release(&mut self, numbers: impl IntoIterator<Item = usize>) {
        for number in numbers {
            self.holders[number] -= 1;
            self.free
                .extend((self.holders[number] == 0).then_some(number));
        }
    }

    fn in_use(&self) -> usize {
        self.holders.len() - self.free.len()
    }
}

struct CachePages {
    numbers: BlockAllocator,
    call_local: bool,
    /// Of the ops that read it.
    sights: Vec<AttentionMask>,
}

/// By cache.
#[derive(Clone, Default)]
pub struct Lane {
    pub lengths: Vec<usize>,
    pub tables: Vec<PageTable>,
}

pub struct Lanes {
    caches: Vec<CachePages>,
    numbers: BlockAllocator,
    lanes: Vec<Lane>,
}

impl Lanes {
    pub fn new(model: &Blueprint) -> Self {
        let pages = |call_local| CachePages {
            numbers: BlockAllocator::default(),
            call_local,
            sights: Vec::new(),
        };
        let caches = model
            .caches
            .iter()
            .map(|cache| pages(cache.call_local))
            .collect();
        Self {
            caches,
            numbers: BlockAllocator::default(),
            lanes: Vec::new(),
        }
    }

    /// Keeps in the cache what an op with this sight can see.
    pub fn keep_visible(&mut self, cache: CacheId, sight: AttentionMask) {
        let sights = &mut self.caches[cache.0].sights;
        if !sights.contains(&sight) {
            sights.push(sight);
        }
    }

    pub fn open(&mut self) -> usize {
        let (lane, caches) = (self.numbers.take(), self.caches.len());
        self.lanes
            .resize(self.numbers.holders.len(), Lane::default());
        self.lanes[lane] = Lane {
            lengths: vec![0; caches],
            tables: vec![PageTable::default(); caches],
        };
        lane
    }

    /// A new lane with the same contents. Full pages never change, so they are shared; the others are to be copied.
    pub fn fork(&mut self, from: usize) -> (usize, Vec<PageCopy>) {
        let (to, mut lane, mut copies) = (self.open(), self.lanes[from].clone(), Vec::new());
        for (index, (cache, table)) in self.caches.iter_mut().zip(&mut lane.tables).enumerate() {
            let full = lane.lengths[index] / PAGE_POSITIONS - table.dropped;
            table.pages[..full]
                .iter()
                .for_each(|&page| cache.numbers.holders[page] += 1);
            for page in &mut table.pages[full..] {
                let from = std::mem::replace(page, cache.numbers.take());
                copies.push(PageCopy {
                    cache: CacheId(index),
                    from,
                    to: *page,
                });
            }
        }
        self.lanes[to] = lane;
        (to, copies)
    }

    pub fn close(&mut self, lane: usize) {
        for (cache, table) in self
            .caches
            .iter_mut()
            .zip(std::mem::take(&mut self.lanes[lane]).tables)
        {
            cache.numbers.release(table.pages);
        }
        self.numbers.release([lane]);
    }

    pub fn get(&self, lane: usize) -> &Lane {
        &self.lanes[lane]
    }

    /// Before a call: gives the lane the pages for these lengths.
    pub fn grow(&mut self, lane: usize, lengths: &[usize]) {
        let lane = &mut self.lanes[lane];
        lane.lengths.copy_from_slice(lengths);
        for ((cache, table), length) in self.caches.iter_mut().zip(&mut lane.tables).zip(lengths) {
            table
                .pages
                .resize_with(length.div_ceil(PAGE_POSITIONS) - table.dropped, || {
                    cache.numbers.take()
                });
        }
    }

    /// After a call: forgets the last `rows` that it added to each cache, which were `before` long.
    pub fn rewind(&mut self, lane: usize, before: &[usize], rows: usize) {
        let lane = &mut self.lanes[lane];
        for (((cache, table), length), &before) in self
            .caches
            .iter_mut()
            .zip(&mut lane.tables)
            .zip(&mut lane.lengths)
            .zip(before)
        {
            *length = length.saturating_sub(rows).max(before);
            cache.numbers.release(
                table
                    .pages
                    .drain(length.div_ceil(PAGE_POSITIONS) - table.dropped..),
            );
        }
    }

    /// After a call: frees the pages that no later query can see.
    pub fn trim(&mut self, lane: usize) {
        let lane = &mut self.lanes[lane];
        for ((cache, table), length) in self
            .caches
            .iter_mut()
            .zip(&mut lane.tables)
            .zip(&mut lane.lengths)
        {
            if cache.call_local {
                cache.numbers.release(table.pages.drain(..));
                *length = 0;
            } else if let Some(oldest) = cache
                .sights
                .iter()
                .map(|sight| sight.keys(*length, *length).start)
                .min()
            {
                cache
                    .numbers
                    .release(table.pages.drain(..oldest / PAGE_POSITIONS - table.dropped));
                table.dropped = oldest / PAGE_POSITIONS;
            }
        }
    }

    pub fn lanes_in_use(&self) -> usize {
        self.numbers.in_use()
    }

    pub fn holds(&self, cache: CacheId, page: usize) -> bool {
        self.caches[cache.0]
            .numbers
            .holders
            .get(page)
            .is_some_and(|&holders| holders > 0)
    }

    pub fn pages_in_use(&self) -> usize {
        self.caches.iter().map(|cache| cache.numbers.in_use()).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use plugin_api::blueprint::Cache;
    use plugin_api::random::Stream;

    use super::*;

    #[test]
    fn only_full_pages_are_shared_none_is_lost_and_a_window_stays_bounded() {
        const WINDOW: usize = 20;
        let mut model = Blueprint::default();
        let caches = [false, false, true].map(|call_local| {
            model.cache(Cache {
                layers: 1,
                heads: 1,
                head_size: 2,
                call_local,
            })
        });
        let mut lanes = Lanes::new(&model);
        for (cache, sight) in caches.into_iter().zip([
            AttentionMask::CAUSAL,
            AttentionMask::window(WINDOW),
            AttentionMask::CAUSAL,
        ]) {
            lanes.keep_visible(cache, sight);
        }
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
                    let (lane, rows) = (open[below(open.len())], 1 + below(40));
                    let before = lanes.get(lane).lengths.clone();
                    lanes.grow(
                        lane,
                        &before
                            .iter()
                            .map(|length| length + rows)
                            .collect::<Vec<_>>(),
                    );
                    let windowed = &lanes.get(lane).tables[1];
                    assert!(
                        windowed.dropped * PAGE_POSITIONS <= before[1].saturating_sub(WINDOW - 1)
                    );
                    lanes.rewind(lane, &before, below(3) * below(30));
                    lanes.trim(lane);
                    let tables = &lanes.get(lane).tables;
                    assert!(
                        tables[0].dropped == 0
                            && tables[1].pages.len() <= 3
                            && tables[2].pages.is_empty()
                    );
                }
            }
            // For each page, whether it is full in each lane that holds it.
            let mut held = HashMap::<_, Vec<bool>>::new();
            for lane in open.iter().map(|&lane| lanes.get(lane)) {
                for (cache, table) in lane.tables.iter().enumerate() {
                    for (end, page) in (table.dropped + 1..).zip(&table.pages) {
                        held.entry((cache, page))
                            .or_default()
                            .push(end * PAGE_POSITIONS <= lane.lengths[cache]);
                    }
                }
            }
            assert!(
                held.values()
                    .all(|holders| holders.len() == 1 || holders.iter().all(|&is_full| is_full))
            );
            assert_eq!(
                (lanes.pages_in_use(), lanes.lanes_in_use()),
                (held.len(), open.len())
            );
        }
    }
}
