//! Attention: one launch that prepares the queries and fills the cache, and one that attends.

use std::collections::HashMap;

use descant_backend::fuse::Step;
use descant_backend::{PAGE_POSITIONS, Program};
use plugin_api::op::{Attention, Op, RelativeAttention, RopeStyle};
use plugin_api::shape::Shape;
use plugin_api::{Result, require};

use super::{Builder, Lowering};
use crate::Language;
use crate::kernel::{Constant, Element, Twin, twin};
use crate::plan::{Grid, List, Store, View};

/// A warp holds a head, eight channels to a lane.
const MAX_HEAD_SIZE: usize = 256;

/// Of one position's keys and values, in one layer.
pub fn position_bytes(heads: usize, head_size: usize, exact: bool) -> usize {
    2 * heads * head_size.next_multiple_of(8) * if exact { 4 } else { 2 }
}

/// For each node that has a position, the first that always has the same one. A stack's layers then share one list.
pub fn same_starts(program: &Program, classes: &[usize]) -> Vec<usize> {
    let (mut added, mut first) = (HashMap::<_, Vec<usize>>::new(), HashMap::new());
    let same = program.nodes.iter().enumerate().map(|(index, node)| {
        let (layer, adds) = match node.op {
            Op::Positions { cache } => (cache.map(|cache| (cache, 0)), false),
            Op::Attention(attention) => (attention.cache, attention.cache.is_some()),
            _ => return index,
        };
        let added = added.entry(layer).or_default();
        let same = *first
            .entry((layer.map(|(cache, _)| cache), added.clone()))
            .or_insert(index);
        added.extend(adds.then_some(classes[index]));
        same
    });
    same.collect()
}

/// What the two launches share.
struct Heads<'a> {
    op: &'a Attention,
    out: &'a View,
    queries: usize,
    keys: usize,
    exact: bool,
    store: Store,
    starts: List,
}

impl Heads<'_> {
    fn bind<'a, 'b>(
        &self,
        kernel: Builder<'a, 'b>,
        file: Twin,
        element: Element,
        writes: bool,
    ) -> Builder<'a, 'b> {
        (kernel
            .file(twin!("cache", ".cuh"))
            .file(file)
            .output(self.out))
        .buffer("cache", element, writes, self.store.clone())
        .list("starts", Some(self.starts))
        .list("pages", self.op.cache.map(|(cache, _)| List::Pages(cache)))
        .constant("PAGED", self.op.cache.is_some())
        .constant("PAGE", PAGE_POSITIONS)
        .constant("EXACT", self.exact)
        .constant("QUERY_HEADS", self.queries)
        .constant("KEY_HEADS", self.keys)
        .constant("HEAD_SIZE", self.op.head_size)
        .constant("PIECES", self.op.head_size.div_ceil(8))
    }
}

impl Lowering<'_> {
    pub fn attention(
        &mut self,
        op: &Attention,
        relative: Option<&RelativeAttention>,
        step: &Step,
        inputs: &[View],
        out: &View,
    ) -> Result<()> {
        let size = op.head_size;
        require!(
            size <= MAX_HEAD_SIZE,
            "a GPU attends with heads of up to {MAX_HEAD_SIZE} channels, not {size}"
        );
        let (queries, keys) = (out.shape.channels / size, inputs[1].shape.channels / size);
        let exact = op
            .cache
            .is_none_or(|(cache, _)| self.setup.holds_f32(cache));
        let store = match op.cache {
            Some((cache, layer)) => Store::Cache(cache, layer),
            None => {
                self.temporary(
                    out.class,
                    Shape::floats(position_bytes(keys, size, exact) / 4),
                )
                .store
            }
        };
        let heads = Heads {
            op,
            out,
            queries,
            keys,
            exact,
            store,
            starts: List::Starts {
                node: self.same_start[step.node],
            },
        };
        self.prepare(&heads, step, inputs);
        self.attend(&heads, relative);
        Ok(())
    }

    fn prepare(&mut self, heads: &Heads, step: &Step, inputs: &[View]) {
        let angles = step.rope.map(|rope| self.view(rope.angles));
        let mut prepare = heads.bind(
            self.kernel("prepare_attention"),
            twin!("prepare_attention", ".cu"),
            Element::Bits,
            true,
        );
        for (name, norm) in ["Q", "K"]
            .into_iter()
            .zip(step.rope.map_or([None; 2], |rope| rope.norms))
        {
            prepare = (prepare.constant(&format!("{name}_NORMED"), norm.is_some()))
                .constant(
                    &format!("{name}_EPSILON"),
                    norm.map_or(0.0, |norm| norm.eps),
                )
                .vector(
                    &format!("{}_gain", name.to_lowercase()),
                    norm.and_then(|norm| norm.weight),
                );
        }
        (prepare
            .input("q", &inputs[0])
            .input("k", &inputs[1])
            .input("v", &inputs[2]))
        .optional_input("angles", angles.as_ref(), Element::Floats)
        .constant(
            "ADJACENT",
            step.rope
                .is_some_and(|rope| rope.pairing == RopeStyle::Adjacent),
        )
        .launch_teams(heads.queries + 2 * heads.keys);
    }

    fn attend(&mut self, heads: &Heads, relative: Option<&RelativeAttention>) {
        let (op, group) = (heads.op, heads.queries / heads.keys);
        let is_short = op
            .cache
            .is_some_and(|(cache, _)| self.model.caches[cache.0].call_local);
        let (threads, together) = match self.traits.language {
            // A short cache is bound by latency, and a long one by reading its keys, which a block's heads share.
            Language::Cuda if is_short => (128, 1),
            Language::Cuda => (
                256,
                (1..=4)
                    .rfind(|&count| group.is_multiple_of(count))
                    .unwrap_or(1),
            ),
            Language::Wgsl => (64, 1),
        };
        let limit =
            |blocks: Option<usize>| Constant::Int(blocks.map_or(-1, |blocks| blocks as i64));
        let window = relative.map_or(0, |relative| self.model.shape_of(relative.keys)[0] / 2);
        heads
            .bind(
                self.kernel("attention"),
                twin!("attention", ".cu"),
                Element::FourWords,
                false,
            )
            .constant("SCALE", op.scale)
            .constant("BLOCK", op.sight.block)
            .constant("BACK", limit(op.sight.back))
            .constant("AHEAD", limit(op.sight.ahead))
            .constant("WINDOW", window)
            .vector("relative_keys", relative.map(|relative| relative.keys))
            .vector("relative_values", relative.map(|relative| relative.values))
            .constant("HEADS", together)
            .constant("TEAM", op.head_size.div_ceil(8).next_power_of_two())
            .constant("DEPTH", if is_short { 2usize } else { 4 })
            .launch(threads, Grid::of_rows(heads.queries / together, 1));
    }
}
