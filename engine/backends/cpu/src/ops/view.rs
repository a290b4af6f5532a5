//! How an op sees one of its inputs.

use plugin_api::shape::Shape;
use plugin_api::{Kind, Rows};

/// Some rows of a value. Ids are held as the bits of floats.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub values: &'a [f32],
    pub shape: Shape,
}

impl<'a> View<'a> {
    #[inline(always)]
    pub(crate) fn channels(&self) -> usize {
        self.shape.channels
    }

    pub(crate) fn rows(&self) -> std::slice::ChunksExact<'a, f32> {
        self.values.chunks_exact(self.channels())
    }

    /// One row. A value that has a single row gives that row for every index.
    #[inline(always)]
    pub(crate) fn row(&self, index: usize) -> &'a [f32] {
        if self.values.len() == self.channels() {
            self.values
        } else {
            &self.values[index * self.channels()..][..self.channels()]
        }
    }

    pub(crate) fn ids(&self) -> &'a [i32] {
        bytemuck::cast_slice(self.values)
    }

    pub(crate) fn to_rows(self) -> Rows {
        match self.shape.kind {
            Kind::Floats => Rows::floats(self.channels(), self.values.into()),
            Kind::Ids => Rows::ids(self.channels(), self.ids().into()),
        }
    }
}
