//! Linear layers and convolutions, with the ops that were fused into them. A linear layer is a
//! convolution with one tap.

use descant_backend::fuse::Step;
use plugin_api::Blueprint;
use plugin_api::op::{Conv1d, Op};

use super::prologue::{Activation, Part, Prologue};
use super::view::View;
use crate::compile::Compiled;
use crate::histories::Histories;
use crate::matmul::{Epilogue, Input, Matrix, Output, Quantised, multiply};
use crate::weights::{MatrixKey, Packed, StageWeights};
use crate::workers::Workers;

/// Allocations that matmuls reuse.
#[derive(Default)]
pub(crate) struct Scratch {
    /// The prologue's whole result, for the matmuls that read floats.
    staged: Vec<f32>,
    /// Each sequence's history as it was before the call.
    old_histories: Vec<f32>,
    /// For each output row, the row of its first tap.
    starts: Vec<usize>,
    quantised: Quantised,
}

/// One sequence's share of a matmul.
pub(crate) struct SequenceRows {
    pub lane: usize,
    pub rows_in: usize,
    pub rows_out: usize,
}

/// A step that multiplies by a matrix, with its weights looked up.
pub(crate) struct Matmul<'a> {
    conv: Conv1d,
    packed: &'a Packed,
    outputs: usize,
    input_activation: Option<Activation<'a>>,
    padding: [usize; 2],
    epilogue: Epilogue<'a>,
}

impl<'a> Matmul<'a> {
    pub(crate) fn new(
        weights: &'a StageWeights,
        model: &Blueprint,
        compiled: &Compiled,
        step: &Step,
        row_factors: Option<&'a [&'a [f32]]>,
        residuals: [Option<&'a [f32]>; 2],
    ) -> Self {
        let conv = match compiled.program.nodes[step.node].op {
            Op::Conv1d(conv) => conv,
            Op::Linear { weight, bias } => Conv1d {
                weight,
                bias,
                stride: 1,
                dilation: 1,
                groups: 1,
                history: None,
            },
            _ => unreachable!("not a matmul"),
        };
        let input_activation = match step.snake {
            Some(snake) => Some(Activation::Snake {
                frequency: weights.vector(snake.frequency),
                gain: weights.vector(snake.gain),
            }),
            None => step.input_activation.map(Activation::Unary),
        };
        let key = MatrixKey::new(model, conv.weight, compiled, conv.groups);
        Self {
            conv,
            packed: weights.matrix(key),
            outputs: model.shape_of(conv.weight)[0],
            input_activation,
            padding: step.padding,
            epilogue: Epilogue {
                bias: conv.bias.map(|id| weights.vector(id)),
                activation: step.activation,
                scale: step.scale.map(|id| weights.vector(id)),
                row_factors,
                residuals,
            },
        }
    }

    /// Computes the whole batch, and advances each sequence's history.
    pub(crate) fn run(
        &self,
        workers: &Workers,
        x: View,
        sequences: impl Iterator<Item = SequenceRows>,
        histories: &mut Histories,
        scratch: &mut Scratch,
        out: &mut [f32],
    ) {
        let Scratch {
            staged,
            old_histories,
            starts,
            quantised,
        } = scratch;
        let width = x.channels();
        let sequences: Vec<_> = sequences.filter(|sequence| sequence.rows_in > 0).collect();
        old_histories.clear();
        if let Some(id) = self.conv.history {
            for sequence in &sequences {
                old_histories.extend_from_slice(histories.get(sequence.lane, id));
            }
        }

        // Lay the sequences end to end, each after its history and between its padding.
        let history_len = old_histories.len() / sequences.len().max(1);
        let history_rows = history_len / width;
        let [zeros_before, zeros_after] = self.padding;
        let mut prologue = Prologue::new(workers.isa, width, self.input_activation);
        let mut inputs = x.values;
        starts.clear();
        for (index, sequence) in sequences.iter().enumerate() {
            let first_row = prologue.rows();
            starts.extend((0..sequence.rows_out).map(|row| first_row + row * self.conv.stride));
            let history = &old_histories[index * history_len..];
            prologue.push(history_rows, Part::History(history));
            prologue.push(zeros_before, Part::Zeros);
            prologue.push(sequence.rows_in, Part::Input(inputs));
            prologue.push(zeros_after, Part::Zeros);
            inputs = &inputs[sequence.rows_in * width..];
            if let Some(id) = self.conv.history {
                let new_history = histories.get(sequence.lane, id);
                prologue.write(prologue.rows() - history_rows, new_history);
            }
        }

        let write = |first_row: usize, rows: &mut [f32]| prologue.write(first_row, rows);
        let mut input = Input {
            values: x.values,
            write: None,
            row_len: width,
            starts,
            dilation: self.conv.dilation,
        };
        let len = prologue.rows() * width;
        let prologue_changes_input = self.input_activation.is_some() || len != x.values.len();
        if prologue_changes_input {
            if self.takes_computed_rows() {
                input.write = Some(&write);
            } else {
                if staged.len() < len {
                    staged.resize(len, 0.0);
                }
                workers.split(&mut staged[..len], width, 2 * width, write);
                input.values = &staged[..len];
            }
        }
        match self.packed {
            Packed::Groups(matrices) => {
                self.multiply_groups(workers, matrices, input, quantised, out)
            }
            Packed::Depthwise(weights) => self.depthwise(workers, weights, input, out),
        }
    }

    /// Whether the matrix can read its rows from [`Input::write`], so that they need no staging.
    fn takes_computed_rows(&self) -> bool {
        match self.packed {
            Packed::Groups(matrices) => matrices.len() == 1 && matrices[0].layout.is_integer(),
            Packed::Depthwise(_) => false,
        }
    }

    fn multiply_groups(
        &self,
        workers: &Workers,
        matrices: &[Matrix],
        x: Input,
        quantised: &mut Quantised,
        out: &mut [f32],
    ) {
        for (group, matrix) in matrices.iter().enumerate() {
            let input = Input {
                values: &x.values[group * matrix.layout.width..],
                ..x
            };
            let output = Output {
                values: out,
                channels: self.outputs,
                first_channel: group * matrix.layout.outputs,
                epilogue: self.epilogue,
            };
            multiply(workers, matrix, input, quantised, output);
        }
    }

    fn depthwise(&self, workers: &Workers, weights: &[f32], x: Input, out: &mut [f32]) {
        let width = self.outputs;
        workers.for_each_piece(
            out,
            width,
            weights.len() / 4,
            #[inline(always)]
            |row, out| {
                out.fill(0.0);
                for (tap, weights) in weights.chunks_exact(width).enumerate() {
                    let input_row = x.starts[row] + tap * x.dilation;
                    let input = &x.values[input_row * width..][..width];
                    for ((out, x), weight) in out.iter_mut().zip(input).zip(weights) {
                        *out += x * weight;
                    }
                }
                self.epilogue.apply(out, row, 0, row * width);
            },
        );
    }
}
