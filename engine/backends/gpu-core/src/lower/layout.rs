//! The ops that move values without computing.

use descant_backend::Dtype;
use plugin_api::blueprint::HistoryId;
use plugin_api::op::{Axis, Edge, Op, RowSelection};
use plugin_api::{Result, WeightFormat, WeightId};

use super::lowering::Lowering;
use crate::kernel::{Access, Constant, Element, kernel_file};
use crate::pack::PackedWeight;
use crate::plan::{IntArg, Storage, View};

/// The buffers that one launch joins. Adapters limit how many a kernel may bind.
const PARTS_PER_LAUNCH: usize = 4;

/// How the `rearrange` kernel finds the source of a row.
#[derive(Clone, Copy)]
enum Rule {
    /// Rows outside the input are zeros, or come from the history if there is one.
    Zeros,
    /// Every sequence reads the same rows.
    Shared,
    Last,
    Replicate,
    Reflect,
    ToRows,
    ToChannels,
}

/// The constants by which the kernel knows the rules.
const RULES: [(&str, Rule); 7] = [
    ("ZEROS", Rule::Zeros),
    ("SHARED", Rule::Shared),
    ("LAST", Rule::Last),
    ("REPLICATE", Rule::Replicate),
    ("REFLECT", Rule::Reflect),
    ("TO_ROWS", Rule::ToRows),
    ("TO_CHANNELS", Rule::ToChannels),
];

/// As many rows of an embedding table as fit in one buffer.
struct EmbeddingPart {
    storage: Storage,
    format: WeightFormat,
    /// The fields of the kernels' `Part`.
    fields: [IntArg; 4],
}

impl Lowering<'_> {
    pub fn concat(&mut self, inputs: &[View], out: &View) {
        let mut first_channel = 0;
        for parts in inputs.chunks(PARTS_PER_LAUNCH) {
            let channels = parts.iter().map(|part| part.shape.channels).sum();
            let mut kernel = self.kernel("concat").file(kernel_file!("concat"));
            for slot in 0..PARTS_PER_LAUNCH {
                kernel = kernel.optional_input(&format!("x{slot}"), parts.get(slot), Element::U32);
            }
            kernel
                .output_as(&out.narrow(first_channel, channels), Element::U32)
                .launch_threads(channels);
            first_channel += channels;
        }
    }

    pub fn gather(&mut self, tables: &[WeightId], ids: &View, out: &View) -> Result<()> {
        let all_parts = self.embedding_parts(tables, out.shape.channels)?;
        for (launch, parts) in all_parts.chunks(PARTS_PER_LAUNCH).enumerate() {
            let mut kernel = self
                .kernel("gather")
                .faults()
                .file(kernel_file!("gather"))
                .input("ids", ids)
                .output(out);
            for slot in 0..PARTS_PER_LAUNCH {
                // Every slot must be bound, so the spare ones repeat a part.
                let part = &parts[slot % parts.len()];
                let storage = part.storage.clone();
                kernel = kernel
                    .buffer(&format!("words{slot}"), Element::U32, Access::Read, storage)
                    .structure(&format!("part{slot}"), "Part", part.fields)
                    .constant(&format!("FORMAT{slot}"), part.format);
            }
            kernel
                .constant("PARTS", parts.len())
                .constant("ACCUMULATES", launch > 0)
                .launch_threads(out.shape.channels);
        }
        Ok(())
    }

    fn embedding_parts(&self, tables: &[WeightId], channels: usize) -> Result<Vec<EmbeddingPart>> {
        let mut parts = Vec::new();
        for (column, &weight) in tables.iter().enumerate() {
            let dtype = self.weights.get(weight)?.dtype;
            let format = match dtype {
                Dtype::F32 => WeightFormat::F32,
                Dtype::F16 => WeightFormat::F16,
                Dtype::Bf16 => WeightFormat::Bf16,
            };
            let table_rows = self.model.shape_of(weight)[0];
            let rows_per_part = (self.device.max_buffer / (channels * dtype.size())).max(1);
            for first_row in (0..table_rows.max(1)).step_by(rows_per_part) {
                let rows = first_row..table_rows.min(first_row + rows_per_part);
                parts.push(EmbeddingPart {
                    fields: [column, first_row, rows.len(), table_rows].map(IntArg::from),
                    storage: Storage::Weight(PackedWeight::Embedding { weight, rows }),
                    format,
                });
            }
        }
        Ok(parts)
    }

    /// Lowers an op that picks each output row from one input. A constant has no `input`.
    pub fn rearrange(&mut self, op: &Op, node: usize, input: Option<&View>, out: &View) {
        let mut x = input.unwrap_or(out).clone();
        let mut history = None;
        let mut shift = 0;
        let mut factor = 1;
        let mut channel_major = false;
        let rule = match *op {
            Op::Constant(weight) => {
                x.storage = Storage::Vectors;
                x.start = self.vector_start(weight).into();
                Rule::Shared
            }
            Op::PadRows { before, edge, .. } => {
                shift = -(before as i64);
                match edge {
                    Edge::Zeros => Rule::Zeros,
                    Edge::Replicate => Rule::Replicate,
                    Edge::Reflect => Rule::Reflect,
                }
            }
            Op::Delay(id) => {
                history = Some(id);
                shift = -(self.model.histories[id.0].rows as i64);
                Rule::Zeros
            }
            Op::Regroup(regroup) => {
                factor = regroup.factor;
                channel_major = regroup.channel_major;
                if regroup.to == Axis::Rows {
                    Rule::ToRows
                } else {
                    Rule::ToChannels
                }
            }
            Op::TakeRows(RowSelection::Last) => Rule::Last,
            Op::TakeRows(RowSelection::Trim { start, .. }) => {
                shift = start as i64;
                Rule::Zeros
            }
            _ => unreachable!("the op does not rearrange rows"),
        };
        let mut kernel = self.kernel("rearrange").file(kernel_file!("rearrange"));
        for (name, code) in RULES {
            kernel = kernel.constant(name, code as usize);
        }
        kernel
            .constant("RULE", rule as usize)
            .constant("SHIFT", Constant::Int(shift))
            .constant("FACTOR", factor)
            .constant("CHANNEL_MAJOR", channel_major)
            .value("x", &x, Element::U32, Access::Read)
            .history(history, node, &x, Access::Read)
            .output_as(out, Element::U32)
            .launch_threads(out.shape.channels);
        self.update_history(history, node, &x);
    }

    /// Stores the last rows of `x` in a history. This is a launch of its own, after those that read
    /// the history, since a write in the same launch would race with their reads.
    pub fn update_history(&mut self, history: Option<HistoryId>, node: usize, x: &View) {
        let Some(id) = history else { return };
        let words = self.model.histories[id.0].rows * x.shape.channels;
        if words == 0 {
            return;
        }
        self.kernel("update_history")
            .file(kernel_file!("update_history"))
            .input("x", x)
            .history(history, node, x, Access::ReadWrite)
            .constant("CHANNELS", x.shape.channels)
            .launch_threads(words);
    }
}
