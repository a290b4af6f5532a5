//! Which vector instructions to use. It is decided at run time, so no build flag is needed for speed.

#![allow(unsafe_code)]

/// Holding one whose `avx2` is true proves that this CPU has AVX2, FMA and F16C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Isa {
    avx2: bool,
}

impl Isa {
    pub const PORTABLE: Self = Self { avx2: false };

    /// The best that this CPU has.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
            return Self { avx2: true };
        }
        Self::PORTABLE
    }

    pub fn name(self) -> &'static str {
        if self.avx2 { "AVX2" } else { "portable kernels" }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(crate) fn has_avx2(self) -> bool {
        self.avx2
    }

    /// Runs plain Rust that the compiler has vectorised for this CPU. Only what is inlined into `work` gains.
    #[inline(always)]
    pub(crate) fn vectorised<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            #[target_feature(enable = "avx2,fma,f16c")]
            fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `detect` has seen these features.
            return unsafe { with_avx2(work) };
        }
        work()
    }
}
