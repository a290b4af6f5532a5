//! How a core gets the most bandwidth from main memory, which bounds every talker.

use crate::isa::{CacheLevel, Isa};

/// How a thread reads weights from main memory.
#[derive(Clone, Copy)]
pub(crate) struct ReadPattern {
    /// The runs of memory that the bandwidth probe reads side by side. A matmul of one row reads as
    /// many, through the panels that [`Isa::tile_shape`] gives it.
    pub runs: usize,
    /// How far ahead each run is prefetched. Any further upsets the hardware's own prefetcher.
    pub lead_bytes: usize,
    pub level: CacheLevel,
}

impl ReadPattern {
    /// The best on Zen 3, and the choice for every CPU that has not been measured. On Zen 4,
    /// prefetching into L1 would cost a quarter of the bandwidth.
    const USUAL: Self = Self {
        runs: 4,
        lead_bytes: 1024,
        level: CacheLevel::L2,
    };
    /// With this, a talker reads its weights about a third faster on Zen 5. A non-temporal prefetch
    /// gains no more than 2%, and would keep a code predictor out of an L3 cache that could hold it.
    const ZEN_5: Self = Self {
        runs: 1,
        lead_bytes: 6144,
        level: CacheLevel::L1,
    };

    /// The choice changes no result, since tiles of every shape sum in the same order.
    pub(crate) fn of(isa: Isa) -> Self {
        if isa.is_for_zen_5() {
            Self::ZEN_5
        } else {
            Self::USUAL
        }
    }
}
