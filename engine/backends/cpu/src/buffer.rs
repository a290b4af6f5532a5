//! Floats that begin at a cache line, so that a panel of a row is one line and no vector straddles two.

use std::ops::{Deref, DerefMut};

const LINE_BYTES: usize = 64;

#[derive(Default)]
pub struct Buffer {
    values: Vec<f32>,
    start: usize,
}

impl Buffer {
    /// At least `len`.
    pub fn zeros(len: usize) -> Self {
        let values = vec![0.0; len + LINE_BYTES / 4];
        Self {
            start: values.as_ptr().addr().wrapping_neg() % LINE_BYTES / 4,
            values,
        }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.values[self.start..]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.start..]
    }
}
