//! Counter-based random streams. A value depends only on the stream's name and its index, so a seed
//! means the same on every backend, in any batch and for any chunking.

/// An endless sequence of random numbers, read by index. It has no state, so use each index once.
#[derive(Clone, Copy, Debug)]
pub struct Stream(u64);

impl Stream {
    /// The same stream in every request and process.
    pub fn named(key: &str) -> Self {
        let fnv1a = |state: u64, byte| (state ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        Self(key.bytes().fold(0xCBF2_9CE4_8422_2325, fnv1a))
    }

    /// The stream that a request with this seed uses for one purpose.
    pub fn seeded(seed: i64, purpose: &str) -> Self {
        Self::named(&format!("{seed}:{purpose}"))
    }

    /// A uniform value in [0, 1), by SplitMix64.
    #[inline]
    pub fn uniform(self, index: usize) -> f32 {
        let x = self
            .0
            .wrapping_add((index as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((x ^ (x >> 31)) >> 40) as f32 / (1 << 24) as f32
    }

    /// Two independent standard normal values, from the uniform values that [`Self::normal`] reads
    /// at this index. It works in f32, and is several times as fast.
    #[inline]
    pub fn normal_pair(self, index: usize) -> [f32; 2] {
        let radius = (-2.0 * (1.0 - self.uniform(2 * index)).ln()).sqrt();
        let (sine, cosine) = (std::f32::consts::TAU * self.uniform(2 * index + 1)).sin_cos();
        [radius * cosine, radius * sine]
    }

    /// Standard normal, by Box-Muller on two uniform values.
    pub fn normal(self, index: usize) -> f32 {
        let radius = f64::from(self.uniform(2 * index));
        let turn = f64::from(self.uniform(2 * index + 1));
        ((-2.0 * (1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * turn).cos()) as f32
    }
}
