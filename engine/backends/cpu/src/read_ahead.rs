//! Lets a thread that waits at a barrier prefetch the weights of the next matmul. A talker is bound
//! by memory, which would otherwise be idle during the small ops between its matmuls.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::isa::{CACHE_LINE, prefetch};

/// The most that a thread prefetches in one wait, which every L2 cache has room for.
const MAX_BYTES: usize = 192 << 10;
/// A thread looks for new work again after this much of each run.
const STEP_BYTES: usize = 8 * CACHE_LINE;

/// Weights that are read as several runs side by side. The threads share each run equally, in order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Runs {
    pub address: usize,
    pub count: usize,
    pub bytes_each: usize,
}

/// The weights that the threads will read next. A reader may see fields of two different
/// announcements, which only wastes its prefetches.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct NextWeights {
    address: AtomicUsize,
    count: AtomicUsize,
    bytes_each: AtomicUsize,
}

impl NextWeights {
    pub(crate) fn announce(&self, runs: Runs) {
        self.address.store(runs.address, Relaxed);
        self.count.store(runs.count, Relaxed);
        self.bytes_each.store(runs.bytes_each, Relaxed);
    }

    /// For a thread that begins to wait.
    pub(crate) fn reader(&self, thread: usize, threads: usize) -> ReadAhead {
        let count = self.count.load(Relaxed);
        let bytes_each = self.bytes_each.load(Relaxed);
        let share = bytes_each / threads;
        let start = self.address.load(Relaxed) + thread * share;
        let bytes = MAX_BYTES.checked_div(count).unwrap_or(0).min(share);
        ReadAhead {
            runs: Runs {
                address: start,
                count,
                bytes_each,
            },
            end: start + bytes,
        }
    }
}

/// One thread's progress through the start of its share of each run.
pub(crate) struct ReadAhead {
    /// Its address is the next one to prefetch in the first run.
    runs: Runs,
    end: usize,
}

impl ReadAhead {
    /// Prefetches a little more, and returns whether there was any left.
    pub(crate) fn step(&mut self) -> bool {
        if self.runs.address >= self.end {
            return false;
        }
        for run in 0..self.runs.count {
            let start = self.runs.address + run * self.runs.bytes_each;
            for address in (start..start + STEP_BYTES).step_by(CACHE_LINE) {
                prefetch(std::ptr::without_provenance::<u8>(address));
            }
        }
        self.runs.address += STEP_BYTES;
        true
    }
}
