//! Linear layers and convolutions, with what was fused into them. A linear layer is a convolution with one tap.

use descant_backend::fuse::Step;
use plugin_api::blueprint::HistoryId;
use plugin_api::op::{Conv1d, Op};
use plugin_api::{Blueprint, WeightFormat};

use super::View;
use super::prologue::{Activation, Part, Prologue};
use crate::Cpu;
use crate::compile::{Packed, WeightBank};
use crate::matmul::{Epilogue, Quantised, Target, Windows, multiply};

/// Every lane's histories. One is allocated when it is first used.
pub struct Histories {
    lens: Vec<usize>,
    lanes: Vec<Vec<Vec<f32>>>,
}

impl Histories {
    pub fn new(model: &Blueprint) -> Self {
        Self {
            lens: model
                .histories
                .iter()
                .map(|history| history.rows * history.channels)
                .collect(),
            lanes: Vec::new(),
        }
    }

    pub fn get(&mut self, lane: usize, id: HistoryId) -> &mut [f32] {
        if lane >= self.lanes.len() {
            self.lanes
                .resize(lane + 1, vec![Vec::new(); self.lens.len()]);
        }
        let history = &mut self.lanes[lane][id.0];
        history.resize(self.lens[id.0], 0.0);
        history
    }

    pub fn copy(&mut self, from: usize, to: usize) {
        if let Some(histories) = self.lanes.get(from).cloned() {
            self.lanes.resize(
                self.lanes.len().max(to + 1),
                vec![Vec::new(); self.lens.len()],
            );
            self.lanes[to] = histories;
        }
    }

    pub fn clear(&mut self, lane: usize) {
        self.lanes
            .get_mut(lane)
            .into_iter()
            .flatten()
            .for_each(Vec::clear);
    }

    pub fn free_cleared(&mut self) {
        self.lanes.iter_mut().flatten().for_each(Vec::shrink_to_fit);
    }
}

#[derive(Default)]
pub struct Scratch {
    /// The prologue's whole result, for the products that read floats.
    staged: Vec<f32>,
    /// Each sequence's history as it was before the call.
    old_histories: Vec<f32>,
    starts: Vec<usize>,
    quantised: Quantised,
}

/// One sequence's share of a product.
pub struct SequenceRows {
    pub lane: usize,
    pub rows_in: usize,
    pub rows_out: usize,
}

pub struct Product<'a> {
    conv: Conv1d,
    packed: &'a Packed,
    outputs: usize,
    activation: Option<Activation<'a>>,
    padding: [usize; 2],
    epilogue: Epilogue<'a>,
}

impl<'a> Product<'a> {
    pub fn new(
        bank: &'a WeightBank,
        model: &Blueprint,
        format: WeightFormat,
        op: &Op,
        step: &Step,
        residuals: [Option<&'a [f32]>; 2],
    ) -> Self {
        let conv = match *op {
            Op::Conv1d(conv) => conv,
            Op::Linear { weight, bias } => Conv1d {
                weight,
                bias,
                stride: 1,
                dilation: 1,
                groups: 1,
                history: None,
            },
            _ => unreachable!("not a product"),
        };
        let [bias, scale] = [conv.bias, step.scale].map(|id| id.map(|id| bank.vector(id)));
        let snake = step.snake.map(|snake| Activation::Snake {
            frequency: bank.vector(snake.frequency),
            gain: bank.vector(snake.gain),
        });
        Self {
            conv,
            packed: bank.packed(
                conv.weight,
                model.format_of(conv.weight, format),
                conv.groups,
            ),
            outputs: model.shape_of(conv.weight)[0],
            activation: snake.or(step.input_activation.map(Activation::Unary)),
            padding: step.padding,
            epilogue: Epilogue {
                bias,
                activation: step.activation,
                scale,
                residuals,
            },
        }
    }

    pub fn run(
        &self,
        cpu: &Cpu,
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
        let sequences = Vec::from_iter(sequences.filter(|sequence| sequence.rows_in > 0));
        old_histories.clear();
        if let Some(id) = self.conv.history {
            for sequence in &sequences {
                old_histories.extend_from_slice(histories.get(sequence.lane, id));
            }
        }

        let history_len = old_histories.len() / sequences.len().max(1);
        let mut prologue = Prologue::new(cpu.isa, width, self.activation);
        let mut inputs = x.values;
        starts.clear();
        for (index, sequence) in sequences.iter().enumerate() {
            let first_row = prologue.rows();
            starts.extend((0..sequence.rows_out).map(|row| first_row + row * self.conv.stride));
            prologue.push(
                history_len / width,
                Part::History(&old_histories[index * history_len..]),
            );
            prologue.push(self.padding[0], Part::Zeros);
            prologue.push(sequence.rows_in, Part::Input(inputs));
            prologue.push(self.padding[1], Part::Zeros);
            inputs = &inputs[sequence.rows_in * width..];
            if let Some(id) = self.conv.history {
                prologue.write(
                    prologue.rows() - history_len / width,
                    histories.get(sequence.lane, id),
                );
            }
        }

        let write = |first_row: usize, rows: &mut [f32]| prologue.write(first_row, rows);
        let mut windows = Windows {
            values: x.values,
            write: None,
            row_len: width,
            starts,
            dilation: self.conv.dilation,
        };
        if self.activation.is_some() || prologue.rows() * width != x.values.len() {
            if matches!(self.packed, Packed::Groups(all) if all.len() == 1 && all[0].layout().is_integer())
            {
                windows.write = Some(&write);
            } else {
                let len = prologue.rows() * width;
                staged.resize(staged.len().max(len), 0.0);
                cpu.split(&mut staged[..len], width, 2 * width, write);
                windows.values = &staged[..len];
            }
        }
        self.multiply(cpu, windows, quantised, out);
    }

    fn multiply(&self, cpu: &Cpu, x: Windows, quantised: &mut Quantised, out: &mut [f32]) {
        match self.packed {
            Packed::Depthwise(weights) => self.depthwise(cpu, weights, x, out),
            Packed::Groups(matrices) => {
                for (group, matrix) in matrices.iter().enumerate() {
                    let first_channel = group * matrix.layout().outputs;
                    let target = Target {
                        values: out,
                        channels: self.outputs,
                        first_channel,
                        epilogue: self.epilogue,
                    };
                    let windows = Windows {
                        values: &x.values[group * matrix.layout().width..],
                        ..x
                    };
                    multiply(cpu, matrix, windows, quantised, target);
                }
            }
        }
    }

    fn depthwise(&self, cpu: &Cpu, weights: &[f32], x: Windows, out: &mut [f32]) {
        let width = self.outputs;
        cpu.split(
            out,
            width,
            weights.len() / 4,
            #[inline(always)]
            |first, rows| {
                for (row, out) in (first..).zip(rows.chunks_exact_mut(width)) {
                    out.fill(0.0);
                    for (tap, weights) in weights.chunks_exact(width).enumerate() {
                        let input =
                            &x.values[(x.starts[row] + tap * x.dilation) * width..][..width];
                        out.iter_mut()
                            .zip(input)
                            .zip(weights)
                            .for_each(|((out, x), weight)| *out += x * weight);
                    }
                    self.epilogue.apply(out, 0, row * width);
                }
            },
        );
    }
}
