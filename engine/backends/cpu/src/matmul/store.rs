//! Applies the epilogue to a tile's sums, and writes them to the output.

#![allow(unsafe_code)]

use std::hint::black_box;

use plugin_api::op::Unary;

use super::kernel::{Sums, Tile};
use super::layout::PANEL;
use super::output::{Epilogue, Output};
use crate::disjoint::Disjoint;
use crate::isa::{Isa, prefetch};
use crate::math;

/// An [`Output`] into which several threads each store their own tiles.
pub(crate) struct TileWriter<'a> {
    isa: Isa,
    out: Disjoint<'a, f32>,
    pub channels: usize,
    first_channel: usize,
    /// The channel after the matrix's last output.
    end_channel: usize,
    epilogue: Epilogue<'a>,
}

impl<'a> TileWriter<'a> {
    /// For a matmul of `rows` rows, by a matrix that has `outputs` outputs.
    pub(crate) fn new(isa: Isa, output: Output<'a>, rows: usize, outputs: usize) -> Self {
        let Output {
            values,
            channels,
            first_channel,
            epilogue,
        } = output;
        let end_channel = first_channel + outputs;
        assert_eq!(values.len(), rows * channels);
        assert!(end_channel <= channels);
        Self {
            isa,
            out: Disjoint::new(values),
            channels,
            first_channel,
            end_channel,
            epilogue,
        }
    }

    /// The first channel of one of a tile's panels.
    #[inline(always)]
    fn channel_of(&self, tile: &Tile, panel: usize) -> usize {
        self.first_channel + (tile.panel + panel * tile.panel_step) * PANEL
    }

    /// Prefetches a tile's outputs, bias and residuals. Their cache lines are scattered, so the hardware
    /// does not foresee them.
    #[inline(always)]
    pub(crate) fn prefetch(&self, tile: &Tile) {
        for panel in 0..tile.panels {
            let channel = self.channel_of(tile, panel);
            if let Some(bias) = self.epilogue.bias {
                // A bias is not aligned, so a panel of it may span two lines.
                prefetch(bias.as_ptr().wrapping_add(channel));
                prefetch(bias.as_ptr().wrapping_add(channel + PANEL - 1));
            }
            let first_index = tile.row * self.channels + channel;
            for row in 0..tile.rows {
                let index = first_index + row * self.channels;
                prefetch(self.out.as_ptr().wrapping_add(index));
                for residual in self.epilogue.residuals.into_iter().flatten() {
                    prefetch(residual.as_ptr().wrapping_add(index));
                }
            }
        }
    }

    /// Does what [`Epilogue::apply`] does, but in whole vectors, and writes the results.
    ///
    /// # Safety
    /// No other thread may be storing a tile that overlaps this one.
    #[inline(always)]
    pub(crate) unsafe fn store(&self, tile: &Tile, sums: &mut Sums) {
        let Epilogue {
            bias,
            activation,
            scale,
            row_factors,
            residuals: [residual, second_residual],
        } = self.epilogue;
        for panel in 0..tile.panels {
            let channel = self.channel_of(tile, panel);
            let mut index = tile.row * self.channels + channel;
            let sums = &mut sums.0[panel * tile.rows..][..tile.rows];
            let len = self.end_channel - channel;
            if len < PANEL {
                // SAFETY: the caller has the tile to itself.
                unsafe { self.store_partial_panel(sums, len, tile.row, channel) };
                continue;
            }
            // Adding -0.0 and multiplying by 1.0 change no value, so one loop serves with or
            // without a bias and a scale.
            let mut bias = bias.map_or([-0.0; PANEL], |bias| panel_of(bias, channel));
            let scale = scale.map_or([1.0; PANEL], |scale| panel_of(scale, channel));
            if let Some(function) = activation {
                self.activate(function, bias, sums);
                bias = [-0.0; PANEL];
            }
            for (row, &sums) in (tile.row..).zip(sums.iter()) {
                let mut values = multiply(add(sums, bias), scale);
                if let Some(factors) = row_factors {
                    values = multiply(values, panel_of(factors[row], channel));
                }
                if let Some(residual) = residual {
                    values = add(values, panel_of(residual, index));
                }
                if let Some(residual) = second_residual {
                    values = add(values, panel_of(residual, index));
                }
                // SAFETY: the caller has the tile to itself.
                unsafe { self.out.range(index..index + PANEL) }.copy_from_slice(&values);
                index += self.channels;
            }
        }
    }

    /// Adds the bias and applies the activation. This is not inlined, since preparing for every
    /// function would slow the matmuls that have no activation.
    #[inline(never)]
    fn activate(&self, function: Unary, bias: [f32; PANEL], sums: &mut [[f32; PANEL]]) {
        self.isa.vectorised(
            #[inline(always)]
            || {
                for sums in sums.iter_mut() {
                    // Without `black_box`, the compiler vectorises across the rows, with gathers
                    // that take longer than the activation.
                    *sums = add(*black_box(&*sums), bias);
                }
                math::unary(function, sums.as_flattened_mut());
            },
        );
    }

    /// Stores the last panel of a matrix, of which only `len` outputs exist.
    ///
    /// # Safety
    /// No other thread may be storing these outputs.
    #[inline(never)]
    unsafe fn store_partial_panel(
        &self,
        sums: &mut [[f32; PANEL]],
        len: usize,
        first_row: usize,
        channel: usize,
    ) {
        self.isa.vectorised(
            #[inline(always)]
            || {
                for (row, sums) in (first_row..).zip(sums) {
                    let index = row * self.channels + channel;
                    self.epilogue.apply(&mut sums[..len], row, channel, index);
                    // SAFETY: the caller has these outputs to itself.
                    unsafe { self.out.range(index..index + len) }.copy_from_slice(&sums[..len]);
                }
            },
        );
    }
}

#[inline(always)]
fn panel_of(values: &[f32], start: usize) -> [f32; PANEL] {
    *values[start..]
        .first_chunk()
        .expect("a whole panel is inside its row")
}

#[inline(always)]
fn add(mut values: [f32; PANEL], terms: [f32; PANEL]) -> [f32; PANEL] {
    for lane in 0..PANEL {
        values[lane] += terms[lane];
    }
    values
}

#[inline(always)]
fn multiply(mut values: [f32; PANEL], factors: [f32; PANEL]) -> [f32; PANEL] {
    for lane in 0..PANEL {
        values[lane] *= factors[lane];
    }
    values
}
