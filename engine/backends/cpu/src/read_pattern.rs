//! How a core gets the most bandwidth from main memory, which bounds every talker.

use crate::isa::Isa;

/// How a thread reads weights from main memory.
#[derive(Clone, Copy)]
pub(crate) struct ReadPattern {
    /// The runs of memory that the thread reads side by side.
    pub runs: usize,
    /// How far ahead each run is prefetched. Any further upsets the hardware's own prefetcher.
    pub lead_bytes: usize,
}

impl ReadPattern {
    /// The best on Zen 3, and the choice for every CPU that has not been measured.
    const USUAL: Self = Self {
        runs: 4,
        lead_bytes: 1024,
    };
    /// With this, a talker reads its weights about a fifth faster on Zen 5.
    const ZEN_5: Self = Self {
        runs: 2,
        lead_bytes: 2048,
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
