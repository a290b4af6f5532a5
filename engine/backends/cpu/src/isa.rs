//! Which vector instructions to use. It is decided at run time, so no build flag is needed for speed.

#![allow(unsafe_code)]

use std::sync::OnceLock;

/// Names a set of kernels to use instead of the best.
const CHOICE_VARIABLE: &str = "DESCANT_CPU_KERNELS";

/// Holding one proves that this CPU has its instructions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Isa(Kernels);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kernels {
    Portable,
    /// With FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// F, BW, DQ and VL, and all of `Avx2`. Skylake servers have no more.
    #[cfg(target_arch = "x86_64")]
    Avx512Bw,
    /// VNNI, and all of `Avx512Bw`.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// With the dot product.
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Isa {
    pub const PORTABLE: Self = Self(Kernels::Portable);

    /// All that this CPU has, the best first.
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
                    all.push(Self(Kernels::Avx512));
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

    /// The best whose kernels agree with the portable ones on this CPU, unless the environment names another.
    pub fn detect() -> Self {
        static CHOSEN: OnceLock<Isa> = OnceLock::new();
        *CHOSEN.get_or_init(|| {
            let wanted = std::env::var_os(CHOICE_VARIABLE).unwrap_or_default();
            Self::choose(&wanted.to_string_lossy(), crate::check::against_portable)
        })
    }

    fn choose(wanted: &str, check: impl Fn(Self) -> plugin_api::Result<()>) -> Self {
        let all = Self::available();
        let named = all.iter().position(|isa| {
            isa.name()
                .replace('-', "")
                .eq_ignore_ascii_case(&wanted.replace('-', ""))
        });
        if named.is_none() && !wanted.is_empty() {
            let names = Vec::from_iter(all.iter().map(|isa| isa.name().to_lowercase())).join(", ");
            tracing::warn!(
                "{CHOICE_VARIABLE} is ignored: this CPU has no {wanted:?} kernels; it has {names}"
            );
        }
        let passes = |isa: &Self| {
            let refuse =
                |error: &_| tracing::warn!("the {} kernels are not used: {error}", isa.name());
            *isa == Self::PORTABLE || check(*isa).inspect_err(refuse).is_ok()
        };
        all.into_iter()
            .skip(named.unwrap_or(0))
            .find(passes)
            .unwrap_or(Self::PORTABLE)
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Kernels::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512Bw => "AVX-512BW",
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512 => "AVX-512",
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

    /// Runs plain Rust that the compiler has vectorised for this CPU. Only what is inlined into `work` gains.
    #[inline(always)]
    pub(crate) fn vectorised<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` has seen these features.
            Kernels::Avx2 => unsafe { with_avx2(work) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Kernels::Avx512Bw | Kernels::Avx512 => unsafe { with_avx512(work) },
            _ => work(),
        }
    }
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

/// Into the L2 cache. On Zen 4, prefetching into L1 costs a quarter of the bandwidth. It may name any address.
#[inline(always)]
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(unused_variables)
)]
pub fn prefetch<T>(at: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has it, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(at.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 has it, and it never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) at, options(readonly, nostack, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    use plugin_api::Error;

    use super::*;

    #[test]
    fn the_choice_follows_the_name_and_passes_over_kernels_that_fail() {
        let all = Isa::available();
        for (index, &isa) in all.iter().enumerate() {
            assert_eq!(
                Isa::choose(&isa.name().to_lowercase().replace('-', ""), |_| Ok(())),
                isa
            );
            let fails = |tried| {
                if tried == isa {
                    Err(Error::failed("wrong"))
                } else {
                    Ok(())
                }
            };
            assert_eq!(
                Isa::choose(isa.name(), fails),
                *all.get(index + 1).unwrap_or(&Isa::PORTABLE)
            );
        }
        for unknown in ["", "mmx"] {
            assert_eq!(Isa::choose(unknown, |_| Ok(())), all[0]);
        }
    }
}
