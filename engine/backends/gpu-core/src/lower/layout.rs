//! The ops that move values without computing.

use descant_backend::Dtype;
use plugin_api::op::{Axis, Edge, Op, RowSelection};
use plugin_api::{Result, WeightFormat, WeightId};

use super::Lowering;
use crate::kernel::{Constant, Element, twin};
use crate::pack::Packed;
use crate::plan::{Store, View};

/// The buffers that one launch joins. Adapters limit how many a kernel may bind.
const PARTS: usize = 4;

/// How `rearrange` finds a row's source.
const RULES: [&str; 7] = [
    "ZEROS",
    "SHARED",
    "LAST",
    "REPLICATE",
    "REFLECT",
    "TO_ROWS",
    "TO_CHANNELS",
];

impl Lowering<'_> {
    pub fn concat(&mut self, parts: &[View], out: &View) {
        let mut start = 0;
        for parts in parts.chunks(PARTS) {
            let channels = parts.iter().map(|part| part.shape.channels).sum();
            let kernel = self.standard("concat", twin!("concat", ".cu"));
            (0..PARTS)
                .fold(kernel, |kernel, at| {
                    kernel.optional_input(&format!("x{at}"), parts.get(at), Element::Bits)
                })
                .output_as(&out.narrowed(start, channels), Element::Bits)
                .launch_threads(channels);
            start += channels;
        }
    }

    pub fn gather(&mut self, tables: &[WeightId], ids: &View, out: &View) -> Result<()> {
        let mut parts = Vec::new();
        for (column, &weight) in tables.iter().enumerate() {
            let (dtype, table_rows) = (
                self.weights.get(weight)?.dtype,
                self.model.shape_of(weight)[0],
            );
            let format = match dtype {
                Dtype::F32 => WeightFormat::F32,
                Dtype::F16 => WeightFormat::F16,
                Dtype::Bf16 => WeightFormat::Bf16,
            };
            let step = (self.traits.max_buffer / (out.shape.channels * dtype.size())).max(1);
            for first in (0..table_rows.max(1)).step_by(step) {
                let rows = first..table_rows.min(first + step);
                let fields = [column, first, rows.len(), table_rows].map(Into::into);
                parts.push((
                    Store::Weight(Packed::Table { weight, rows }),
                    format,
                    fields,
                ));
            }
        }
        for (index, parts) in parts.chunks(PARTS).enumerate() {
            let mut kernel = self
                .kernel("gather")
                .faults()
                .file(twin!("gather", ".cu"))
                .input("ids", ids)
                .output(out);
            for (at, (store, format, fields)) in parts.iter().cycle().take(PARTS).enumerate() {
                kernel =
                    (kernel.buffer(&format!("words{at}"), Element::Bits, false, store.clone()))
                        .fields(&format!("part{at}"), "Part", *fields)
                        .constant(&format!("FORMAT{at}"), *format);
            }
            kernel
                .constant("PARTS", parts.len())
                .constant("ADDS", index > 0)
                .launch_threads(out.shape.channels);
        }
        Ok(())
    }

    /// A constant has no input `x`.
    pub fn rearrange(&mut self, op: &Op, node: usize, x: Option<&View>, out: &View) {
        let (mut x, mut history, mut regroup) = (x.unwrap_or(out).clone(), None, None);
        let (rule, shift) = match *op {
            Op::Constant(weight) => {
                (x.store, x.start) = (Store::Vectors, self.vector(weight).into());
                ("SHARED", 0)
            }
            Op::PadRows {
                before,
                edge: Edge::Zeros,
                ..
            } => ("ZEROS", -(before as i64)),
            Op::PadRows {
                before,
                edge: Edge::Replicate,
                ..
            } => ("REPLICATE", -(before as i64)),
            Op::PadRows {
                before,
                edge: Edge::Reflect,
                ..
            } => ("REFLECT", -(before as i64)),
            Op::Delay(id) => (
                "ZEROS",
                -(self.model.histories[history.insert(id).0].rows as i64),
            ),
            Op::Regroup(given) if regroup.insert(given).to == Axis::Rows => ("TO_ROWS", 0),
            Op::Regroup(_) => ("TO_CHANNELS", 0),
            Op::TakeRows(RowSelection::Last) => ("LAST", 0),
            Op::TakeRows(RowSelection::Trim { start, .. }) => ("ZEROS", start as i64),
            _ => unreachable!("it does not rearrange rows"),
        };
        let kernel = self.standard("rearrange", twin!("rearrange", ".cu"));
        (RULES
            .iter()
            .enumerate()
            .fold(kernel, |kernel, (code, name)| kernel.constant(name, code)))
        .constant(
            "RULE",
            RULES.iter().take_while(|name| **name != rule).count(),
        )
        .constant("SHIFT", Constant::Int(shift))
        .constant("FACTOR", regroup.map_or(1, |regroup| regroup.factor))
        .constant(
            "CHANNEL_MAJOR",
            regroup.is_some_and(|regroup| regroup.channel_major),
        )
        .value_as("x", &x, Element::Bits, false)
        .history(history, node, &x, false)
        .output_as(out, Element::Bits)
        .launch_threads(out.shape.channels);
        self.remember(history, node, &x);
    }
}
