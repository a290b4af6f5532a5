//! What the resampler and the stretcher share.

/// Sums in lanes, so that it compiles to vector code.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    lanes.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// The recent part of a signal, addressed by position in the whole.
#[derive(Default)]
pub struct Recent {
    start: u64,
    samples: Vec<f32>,
}

impl Recent {
    pub fn extend(&mut self, samples: &[f32]) {
        self.samples.extend_from_slice(samples);
    }

    pub fn add_silence(&mut self, length: usize) {
        self.samples.resize(self.samples.len() + length, 0.0);
    }

    pub fn end(&self) -> u64 {
        self.start + self.samples.len() as u64
    }

    pub fn at(&self, position: u64, length: usize) -> &[f32] {
        &self.samples[(position - self.start) as usize..][..length]
    }

    pub fn forget_before(&mut self, position: u64) {
        let position = position.clamp(self.start, self.end());
        self.samples.drain(..(position - self.start) as usize);
        self.start = position;
    }
}
