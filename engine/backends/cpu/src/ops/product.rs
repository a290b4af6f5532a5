//! Linear layers and convolutions, with what was fused into them. A linear layer is a convolution with one tap.

use descant_backend::fuse::Step;
use plugin_api::blueprint::HistoryId;
use plugin_api::op::{Conv1d, Op, Unary};
use plugin_api::{Blueprint, WeightFormat};

use super::{View, layout, snake, unary};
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
            lens: model.histories.iter().map(|history| history.rows * history.channels).collect(),
            lanes: Vec::new(),
        }
    }

    pub fn get(&mut self, lane: usize, id: HistoryId) -> &mut [f32] {
        if lane >= self.lanes.len() {
            self.lanes.resize(lane + 1, vec![Vec::new(); self.lens.len()]);
        }
        let history = &mut self.lanes[lane][id.0];
        history.resize(self.lens[id.0], 0.0);
        history
    }

    pub fn copy(&mut self, from: usize, to: usize) {
        if let Some(histories) = self.lanes.get(from).cloned() {
            self.lanes.resize(self.lanes.len().max(to + 1), vec![Vec::new(); self.lens.len()]);
            self.lanes[to] = histories;
        }
    }

    pub fn clear(&mut self, lane: usize) {
        self.lanes.get_mut(lane).into_iter().flatten().for_each(Vec::clear);
    }

    pub fn free_cleared(&mut self) {
        self.lanes.iter_mut().flatten().for_each(Vec::shrink_to_fit);
    }
}

#[derive(Default)]
pub struct Scratch {
    /// Each sequence's activated input, after its history or between its padding.
    staged: Vec<f32>,
    starts: Vec<usize>,
    quantised: Quantised,
}

pub struct Product<'a> {
    conv: Conv1d,
    packed: &'a Packed,
    outputs: usize,
    /// The frequency and the gain.
    snake: Option<[&'a [f32]; 2]>,
    input_activation: Option<Unary>,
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
        residual: Option<&'a [f32]>,
    ) -> Self {
        let conv = match *op {
            Op::Conv1d(conv) => conv,
            Op::Linear { weight, bias } => Conv1d { weight, bias, stride: 1, dilation: 1, groups: 1, history: None },
            _ => unreachable!("not a product"),
        };
        let [bias, scale] = [conv.bias, step.scale].map(|id| id.map(|id| bank.vector(id)));
        Self {
            conv,
            packed: bank.packed(conv.weight, model.format_of(conv.weight, format), conv.groups),
            outputs: model.shape_of(conv.weight)[0],
            snake: step.snake.map(|snake| [bank.vector(snake.frequency), bank.vector(snake.gain)]),
            input_activation: step.input_activation,
            padding: step.padding,
            epilogue: Epilogue { bias, activation: step.activation, scale, residual },
        }
    }

    /// `sequences` gives each one's lane, rows in and rows out.
    pub fn run(
        &self,
        cpu: &Cpu,
        x: View,
        sequences: impl Iterator<Item = (usize, usize, usize)>,
        histories: &mut Histories,
        scratch: &mut Scratch,
        out: &mut [f32],
    ) {
        let Scratch { staged, starts, quantised } = scratch;
        let width = x.channels();
        let padding_len = (self.padding[0] + self.padding[1]) * width;
        let is_activated = self.snake.is_some() || self.input_activation.is_some();
        let is_staged = is_activated || self.conv.history.is_some() || padding_len > 0;
        let (mut rest, mut offset) = (x.values, 0);
        starts.clear();
        for (lane, rows_in, rows_out) in sequences.filter(|sequence| sequence.1 > 0) {
            let input;
            (input, rest) = rest.split_at(rows_in * width);
            starts.extend((offset / width..).step_by(self.conv.stride).take(rows_out));
            let history = self.conv.history.map_or(&mut [][..], |id| histories.get(lane, id));
            let end = offset + history.len() + input.len() + padding_len;
            if is_staged {
                staged.resize(staged.len().max(end), 0.0);
                self.stage(cpu, history, View { values: input, ..x }, &mut staged[offset..end]);
            }
            offset = end;
        }

        let values = if is_staged { &staged[..offset] } else { x.values };
        let windows = Windows { values, row_len: width, starts, dilation: self.conv.dilation };
        match self.packed {
            Packed::Depthwise(weights) => self.depthwise(cpu, weights, windows, out),
            Packed::Groups(matrices) => {
                for (group, matrix) in matrices.iter().enumerate() {
                    let first_channel = group * matrix.layout().outputs;
                    let target = Target { values: out, channels: self.outputs, first_channel, epilogue: self.epilogue };
                    let windows = Windows { values: &values[group * matrix.layout().width..], ..windows };
                    multiply(cpu, matrix, windows, quantised, target);
                }
            }
        }
    }

    fn stage(&self, cpu: &Cpu, history: &mut [f32], input: View, staged: &mut [f32]) {
        let (before, rest) = staged.split_at_mut(history.len() + self.padding[0] * input.channels());
        let (new, after) = rest.split_at_mut(input.values.len());
        before.fill(0.0);
        before[..history.len()].copy_from_slice(history);
        after.fill(0.0);
        match (self.snake, self.input_activation) {
            (Some([frequency, gain]), _) => snake(cpu, frequency, gain, input.values, new),
            (None, Some(function)) => unary(cpu, function, input, new),
            (None, None) => layout::copy(cpu, input.values, input.channels(), new),
        }
        history.copy_from_slice(&staged[staged.len() - history.len()..]);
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
                        let input = &x.values[(x.starts[row] + tap * x.dilation) * width..][..width];
                        out.iter_mut().zip(input).zip(weights).for_each(|((out, x), weight)| *out += x * weight);
                    }
                    self.epilogue.apply(out, 0, row * width);
                }
            },
        );
    }
}
