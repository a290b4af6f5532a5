//! The vector instructions that this CPU has. They are found at run time, so no build flag is
//! needed for speed.

#![allow(unsafe_code)]

/// The bytes of a cache line.
pub(crate) const CACHE_LINE: usize = 64;

/// An instruction set, and so a set of kernels. Holding one proves that this CPU has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Isa(Kernels);

/// The sets of kernels that are built for this architecture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kernels {
    Portable,
    /// AVX2, with FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// AVX-512 F, BW, DQ and VL, and all of `Avx2`. Skylake servers have no more.
    #[cfg(target_arch = "x86_64")]
    Avx512Bw,
    /// AVX-512 VNNI, and all of `Avx512Bw`.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// The instructions of `Avx512`, used in the ways that are fastest on AMD's Zen 5. The results
    /// have the same bits.
    #[cfg(target_arch = "x86_64")]
    Zen5,
    /// NEON, with the dot product instruction.
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Isa {
    /// Plain Rust, which runs on every CPU.
    pub const PORTABLE: Self = Self(Kernels::Portable);

    /// All the instruction sets that this CPU has, the best first.
    pub fn available() -> Vec<Self> {
        let mut all = vec![Self::PORTABLE];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            all.push(Self(Kernels::Avx2));
            if is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl")
            {
                all.push(Self(Kernels::Avx512Bw));
                if is_x86_feature_detected!("avx512vnni") {
                    // Every CPU with VNNI can run both sets, so that tests cover both. The later one
                    // is preferred.
                    let mut with_vnni = [Self(Kernels::Zen5), Self(Kernels::Avx512)];
                    if is_zen_5() {
                        with_vnni.reverse();
                    }
                    all.extend(with_vnni);
                }
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            all.push(Self(Kernels::Neon));
        }
        all.reverse();
        all
    }

    /// What logs call the instruction set, such as "AVX2".
    pub fn name(self) -> &'static str {
        match self.0 {
            Kernels::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512Bw => "AVX-512BW",
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Kernels::Zen5 => "AVX-512-Zen5",
            #[cfg(target_arch = "aarch64")]
            Kernels::Neon => "NEON",
        }
    }

    #[inline(always)]
    pub(crate) fn kernels(self) -> Kernels {
        self.0
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(crate) fn has_avx2(self) -> bool {
        self != Self::PORTABLE
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(crate) fn has_avx512(self) -> bool {
        matches!(self.0, Kernels::Avx512Bw | Kernels::Avx512 | Kernels::Zen5)
    }

    /// Whether a multiplication and an addition can be one instruction.
    #[inline(always)]
    pub(crate) fn has_fma(self) -> bool {
        self != Self::PORTABLE
    }

    /// Whether 8-bit inputs are multiplied faster than 16-bit ones.
    pub(crate) fn multiplies_bytes(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return matches!(self.0, Kernels::Avx512 | Kernels::Zen5);
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    #[inline(always)]
    pub(crate) fn is_for_zen_5(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self.0 == Kernels::Zen5;
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    /// Runs plain Rust that the compiler has vectorised for this CPU. Only what is inlined into
    /// `work` gains.
    #[inline(always)]
    pub(crate) fn vectorised<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` has seen these features.
            Kernels::Avx2 => unsafe { with_avx2(work) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` has seen these features.
            Kernels::Avx512Bw | Kernels::Avx512 | Kernels::Zen5 => unsafe { with_avx512(work) },
            _ => work(),
        }
    }
}

/// No other maker uses Zen 5's family number.
#[cfg(target_arch = "x86_64")]
fn is_zen_5() -> bool {
    const ZEN_5_FAMILY: u32 = 0x1a;
    let signature = std::arch::x86_64::__cpuid(1).eax;
    let base_family = (signature >> 8) & 0xf;
    let extended_family = (signature >> 20) & 0xff;
    base_family + extended_family == ZEN_5_FAMILY
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// The level of the CPU's caches into which a line is prefetched.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CacheLevel {
    L1,
    L2,
}

/// Prefetches a line into the L2 cache. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(at: *const T) {
    prefetch_into(CacheLevel::L2, at);
}

/// Prefetches a line. The address need not be valid.
#[inline(always)]
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(unused_variables)
)]
pub(crate) fn prefetch_into<T>(level: CacheLevel, at: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instructions, and they never fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match level {
            CacheLevel::L1 => _mm_prefetch::<_MM_HINT_T0>(at.cast()),
            CacheLevel::L2 => _mm_prefetch::<_MM_HINT_T1>(at.cast()),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 has the instructions, and they never fault.
    unsafe {
        use std::arch::asm;
        match level {
            CacheLevel::L1 => {
                asm!("prfm pldl1keep, [{}]", in(reg) at, options(readonly, nostack, preserves_flags));
            }
            CacheLevel::L2 => {
                asm!("prfm pldl2keep, [{}]", in(reg) at, options(readonly, nostack, preserves_flags));
            }
        }
    }
}

/// Prefetches every line of `items`, or of an equally long run that starts `distance` bytes later.
#[inline(always)]
pub(crate) fn prefetch_slice<T>(items: &[T], distance: usize) {
    for offset in (0..size_of_val(items)).step_by(CACHE_LINE) {
        prefetch(items.as_ptr().wrapping_byte_add(distance + offset));
    }
}
