//! How a core gets the most bandwidth from main memory, which bounds every talker.

use crate::isa::Isa;

/// The runs of memory that a thread reads side by side.
#[derive(Clone, Copy)]
pub(crate) struct Streams {
    pub count: usize,
    /// How far ahead each is prefetched. Any further upsets the hardware's own prefetcher.
    pub lead_bytes: usize,
}

impl Streams {
    /// The best on Zen 3, and the choice for every CPU that has not been measured.
    const USUAL: Self = Self {
        count: 4,
        lead_bytes: 1024,
    };

    /// The choice changes no result, since tiles of every shape sum in the same order.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub(crate) fn of(isa: Isa) -> Self {
        #[cfg(target_arch = "x86_64")]
        if isa.has_avx512() && *IS_ZEN_5 {
            // With these, a talker reads its weights about a fifth faster there.
            return Self {
                count: 2,
                lead_bytes: 2048,
            };
        }
        Self::USUAL
    }
}

/// No other maker uses this family number.
#[cfg(target_arch = "x86_64")]
static IS_ZEN_5: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    const ZEN_5_FAMILY: u32 = 0x1a;
    let signature = std::arch::x86_64::__cpuid(1).eax;
    let base_family = (signature >> 8) & 0xf;
    let extended_family = (signature >> 20) & 0xff;
    base_family + extended_family == ZEN_5_FAMILY
});
