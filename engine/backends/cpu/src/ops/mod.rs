//! The ops, apart from attention. Each fills an output whose size the host has worked out.

mod elementwise;
mod layout;
mod product;
mod prologue;

pub use elementwise::{angles, binary, glu, norm, reduce, rope, snake, unary};
pub use layout::{
    concat, copy_rows, delay, gather, pad_rows, positions, regroup, slice, take_rows,
};
use plugin_api::shape::Shape;
use plugin_api::{Kind, Result, Rows, Sampling};
pub use product::{Histories, Product, Scratch, SequenceRows};

/// Some rows of a value.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub values: &'a [f32],
    pub shape: Shape,
}

impl<'a> View<'a> {
    #[inline(always)]
    fn channels(&self) -> usize {
        self.shape.channels
    }

    fn rows(&self) -> std::slice::ChunksExact<'a, f32> {
        self.values.chunks_exact(self.channels())
    }

    /// A value with one row repeats it.
    #[inline(always)]
    fn row(&self, index: usize) -> &'a [f32] {
        if self.values.len() == self.channels() {
            self.values
        } else {
            &self.values[index * self.channels()..][..self.channels()]
        }
    }

    fn ids(&self) -> &'a [i32] {
        bytemuck::cast_slice(self.values)
    }

    pub fn to_rows(self) -> Rows {
        match self.shape.kind {
            Kind::Floats => Rows::floats(self.channels(), self.values.into()),
            Kind::Ids => Rows::ids(self.channels(), self.ids().into()),
        }
    }
}

pub fn sample(inputs: &[View], out: &mut [f32]) -> Result<()> {
    let list = |at: usize| inputs.get(at).map_or(&[][..], View::ids);
    let (settings, draw) = (Sampling::from_row(inputs[1].values), inputs[2].values[0]);
    out[0] = bytemuck::cast(descant_backend::sample::sample(
        inputs[0].values,
        settings,
        draw,
        list(3),
        list(4),
    )?);
    Ok(())
}
