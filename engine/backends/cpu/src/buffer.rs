//! Floats that begin at a cache line, so that a panel of a row is one line and no vector straddles
//! two lines.

use std::ops::{Deref, DerefMut};

use crate::isa::CACHE_LINE;

/// An aligned slice of floats.
#[derive(Default)]
pub(crate) struct Buffer {
    values: Vec<f32>,
    /// The first of `values` that is at the start of a cache line.
    start: usize,
}

impl Buffer {
    /// A buffer of at least `len` zeros.
    pub(crate) fn zeros(len: usize) -> Self {
        let values = vec![0.0; len + CACHE_LINE / size_of::<f32>()];
        let address = values.as_ptr().addr();
        let start = (address.next_multiple_of(CACHE_LINE) - address) / size_of::<f32>();
        Self { values, start }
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
