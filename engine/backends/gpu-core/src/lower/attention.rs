//! Attention: one launch that prepares the queries and fills the KV cache, and one that attends.
//! CUDA does both in one launch where the cache is short.

use descant_backend::PAGE_POSITIONS;
use descant_backend::fuse::Step;
use plugin_api::op::{
    Attention, AttentionMask, CrossAttention, Op, RelativeAttention, RopeStyle, Unary,
};
use plugin_api::shape::Shape;
use plugin_api::{CacheId, Result, WeightFormat, require};

use super::builder::{Entry, LaunchBuilder, LaunchConfig, WARP_THREADS, WORKGROUP_THREADS};
use super::lowering::Lowering;
use crate::device::{Language, WORD_BYTES};
use crate::kernel::{Access, Constant, Element, kernel_file};
use crate::plan::{Grid, List, PIECE_CHANNELS, Storage, View, kv_position_bytes};

/// A head must fit in a warp, with one piece in each lane.
const MAX_HEAD_SIZE: usize = WARP_THREADS * PIECE_CHANNELS;
/// The most query heads that a CUDA block serves from one read of their keys.
const MAX_HEADS_PER_BLOCK: usize = 4;
/// The tiled kernels keep a head's query and its sums in registers.
const MAX_TILED_HEAD_SIZE: usize = 128;
const TILE_QUERIES: usize = 64;
/// The queries that a warp multiplies on tensor cores.
const WARP_QUERIES: usize = 16;
const CUDA_TILE_KEYS: usize = 32;
/// Every adapter has room for this many keys and values of the widest head.
const WGSL_TILE_KEYS: usize = 16;
/// The most that the CUDA kernel adds to a key or a value in shared memory.
const STAGED_PADDING_BYTES: usize = 32;

/// How the blocks of a kernel that takes one row at a time are made up.
struct RowBlock {
    threads: usize,
    /// The query heads that are served together.
    heads: usize,
    /// The keys whose loads each team of lanes issues together.
    keys_in_flight: usize,
}

/// The arguments that the two launches share.
struct AttentionArgs<'a> {
    op: &'a Attention,
    out: &'a View,
    query_heads: usize,
    key_heads: usize,
    cache_holds_f32: bool,
    cache: Storage,
    starts: List,
}

impl AttentionArgs<'_> {
    fn bind<'a, 'b>(
        &self,
        kernel: LaunchBuilder<'a, 'b>,
        element: Element,
        access: Access,
    ) -> LaunchBuilder<'a, 'b> {
        kernel
            .file(kernel_file!(header "cache"))
            .output(self.out)
            .buffer("cache", element, access, self.cache.clone())
            .list("starts", Some(self.starts))
            .list("pages", self.op.cache.map(|(cache, _)| List::Pages(cache)))
            .constant("PAGED", self.op.cache.is_some())
            .constant("PAGE", PAGE_POSITIONS)
            .constant("CACHE_IS_F32", self.cache_holds_f32)
            .constant("QUERY_HEADS", self.query_heads)
            .constant("KEY_HEADS", self.key_heads)
            .constant("HEAD_SIZE", self.op.head_size)
            .constant("PIECES", self.op.head_size.div_ceil(PIECE_CHANNELS))
    }

    fn bind_to_attend<'a, 'b>(
        &self,
        kernel: LaunchBuilder<'a, 'b>,
        access: Access,
        adds_keys: bool,
    ) -> LaunchBuilder<'a, 'b> {
        self.bind(kernel, Element::U32x4, access)
            .file(kernel_file!(header "mask"))
            .constant("SCALE", self.op.scale)
            .constant("ADDS_KEYS", adds_keys)
            .constant("BLOCK", self.op.mask.block)
            .constant("BACK", mask_limit(self.op.mask.back))
            .constant("AHEAD", mask_limit(self.op.mask.ahead))
    }
}

impl RowBlock {
    /// `window` is how many rows the `relative` tables reach to either side.
    fn bind<'a, 'b>(
        &self,
        kernel: LaunchBuilder<'a, 'b>,
        op: &Attention,
        relative: Option<&RelativeAttention>,
        window: usize,
    ) -> LaunchBuilder<'a, 'b> {
        let team_lanes = op.head_size.div_ceil(PIECE_CHANNELS).next_power_of_two();
        kernel
            .file(kernel_file!(cuda_header "attention"))
            .constant("WINDOW", window)
            .vector("relative_keys", relative.map(|relative| relative.keys))
            .vector("relative_values", relative.map(|relative| relative.values))
            .constant("HEADS", self.heads)
            .constant("TEAM", team_lanes)
            .constant("DEPTH", self.keys_in_flight)
    }
}

/// Declares the queries, keys and values, with the norms and RoPE that were fused into `step`.
fn bind_to_prepare<'a, 'b>(
    kernel: LaunchBuilder<'a, 'b>,
    step: &Step,
    inputs: &[View],
    angles: Option<&View>,
) -> LaunchBuilder<'a, 'b> {
    let is_adjacent = step
        .rope
        .is_some_and(|rope| rope.style == RopeStyle::Adjacent);
    let [query_norm, key_norm] = step.rope.map_or([None; 2], |rope| rope.norms);
    kernel
        .file(kernel_file!(cuda_header "prepare_attention"))
        .constant("Q_NORMED", query_norm.is_some())
        .constant("Q_EPSILON", query_norm.map_or(0.0, |norm| norm.eps))
        .vector("q_gain", query_norm.and_then(|norm| norm.weight))
        .constant("K_NORMED", key_norm.is_some())
        .constant("K_EPSILON", key_norm.map_or(0.0, |norm| norm.eps))
        .vector("k_gain", key_norm.and_then(|norm| norm.weight))
        .input("q", &inputs[0])
        .input("k", &inputs[1])
        .input("v", &inputs[2])
        .optional_input("angles", angles, Element::F32)
        .constant("ADJACENT", is_adjacent)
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
        let key_heads = inputs[1].shape.channels / op.head_size;
        let args = self.attention_args(op, key_heads, step, out)?;
        if self.is_short(op) {
            self.short_attention(&args, step, inputs);
        } else {
            self.prepare_attention(&args, step, inputs);
            self.attend(&args, relative, true);
        }
        Ok(())
    }

    /// Prepares an attention that never runs. The keys stand in for its queries, which puts them in
    /// the output.
    pub fn write_cache(
        &mut self,
        cache: CacheId,
        layer: usize,
        step: &Step,
        inputs: &[View],
        out: &View,
    ) -> Result<()> {
        let shape = self.model.caches[cache.0];
        let op = Attention {
            head_size: shape.head_size,
            scale: 1.0,
            mask: AttentionMask::FULL,
            cache: Some((cache, layer)),
        };
        let args = self.attention_args(&op, shape.heads, step, out)?;
        let inputs = [inputs[0].clone(), inputs[0].clone(), inputs[1].clone()];
        self.prepare_attention(&args, step, &inputs);
        Ok(())
    }

    pub fn cross_attention(
        &mut self,
        op: &CrossAttention,
        step: &Step,
        inputs: &[View],
        out: &View,
    ) -> Result<()> {
        let attention = op.as_attention();
        let key_heads = self.model.caches[op.cache.0].heads;
        let args = self.attention_args(&attention, key_heads, step, out)?;
        // The attention kernel finds its queries in its output.
        let copy = Op::Unary(Unary::Affine {
            scale: 1.0,
            shift: 0.0,
        });
        self.elementwise(&copy, inputs, out);
        self.attend(&args, None, false);
        Ok(())
    }

    fn attention_args<'a>(
        &mut self,
        op: &'a Attention,
        key_heads: usize,
        step: &Step,
        out: &'a View,
    ) -> Result<AttentionArgs<'a>> {
        let size = op.head_size;
        require!(
            size <= MAX_HEAD_SIZE,
            "a GPU attends with heads of up to {MAX_HEAD_SIZE} channels, not {size}"
        );
        let cache_holds_f32 = op
            .cache
            .is_none_or(|(cache, _)| self.setup.holds_f32(cache));
        let cache = match op.cache {
            Some((cache, layer)) => Storage::KvCache { cache, layer },
            None => {
                let words = kv_position_bytes(key_heads, size, cache_holds_f32) / WORD_BYTES;
                self.temporary(out.class, Shape::floats(words)).storage
            }
        };
        Ok(AttentionArgs {
            op,
            out,
            query_heads: out.shape.channels / size,
            key_heads,
            cache_holds_f32,
            cache,
            starts: self.first_positions(step.node),
        })
    }

    fn prepare_attention(&mut self, args: &AttentionArgs, step: &Step, inputs: &[View]) {
        let angles = step.rope.map(|rope| self.view(rope.angles));
        let kernel = self.kernel("prepare_attention");
        let kernel = args.bind(kernel, Element::U32, Access::ReadWrite);
        bind_to_prepare(kernel, step, inputs, angles.as_ref())
            .file(kernel_file!("prepare_attention"))
            .launch_warps(args.query_heads + 2 * args.key_heads);
    }

    /// Whether an op is like a code predictor's: a few rows, whose keys last for one call.
    fn is_short(&self, op: &Attention) -> bool {
        let is_call_local = op
            .cache
            .is_some_and(|(cache, _)| self.model.caches[cache.0].call_local);
        is_call_local && !self.has_many_rows() && self.device.language == Language::Cuda
    }

    /// A short cache is bound by the latency of launches and loads, so it gets one small launch.
    fn short_attention(&mut self, args: &AttentionArgs, step: &Step, inputs: &[View]) {
        let block = RowBlock {
            threads: 128,
            heads: heads_per_block(args.query_heads / args.key_heads),
            keys_in_flight: 2,
        };
        let angles = step.rope.map(|rope| self.view(rope.angles));
        let kernel = args.bind_to_attend(self.kernel("short_attention"), Access::ReadWrite, true);
        let kernel = bind_to_prepare(kernel, step, inputs, angles.as_ref());
        block
            .bind(kernel, args.op, None, 0)
            .file(kernel_file!(cuda_kernel "short_attention"))
            .launch(block.threads, Grid::per_row(args.key_heads, 1));
    }

    /// `adds_keys` says that the cache has a new position for each query.
    fn attend(
        &mut self,
        args: &AttentionArgs,
        relative: Option<&RelativeAttention>,
        adds_keys: bool,
    ) {
        if relative.is_none() && self.attends_in_tiles(args.op) {
            self.attend_in_tiles(args, adds_keys);
            return;
        }
        // A long cache is bound by reading its keys, so a block takes several query heads that
        // share them.
        let (threads, heads) = match self.device.language {
            Language::Cuda => (256, heads_per_block(args.query_heads / args.key_heads)),
            Language::Wgsl => (WORKGROUP_THREADS, 1),
        };
        let block = RowBlock {
            threads,
            heads,
            keys_in_flight: 4,
        };
        let window = relative.map_or(0, |relative| self.model.shape_of(relative.keys)[0] / 2);
        let kernel = args.bind_to_attend(self.kernel("attention"), Access::Read, adds_keys);
        block
            .bind(kernel, args.op, relative, window)
            .file(kernel_file!("attention"))
            .launch(threads, Grid::per_row(args.query_heads / heads, 1));
    }

    /// Tensor cores round their inputs, so the precision `f32` does not use them.
    fn attends_in_tiles(&self, op: &Attention) -> bool {
        let has_kernel = match self.device.language {
            Language::Cuda => self.device.tensor_cores && self.format != WeightFormat::F32,
            Language::Wgsl => true,
        };
        has_kernel && self.has_many_rows() && op.head_size <= MAX_TILED_HEAD_SIZE
    }

    fn attend_in_tiles(&mut self, args: &AttentionArgs, adds_keys: bool) {
        let (threads, keys, shared_bytes) = match self.device.language {
            Language::Cuda => {
                let head_bytes = kv_position_bytes(1, args.op.head_size, args.cache_holds_f32);
                let stage_bytes = CUDA_TILE_KEYS * (head_bytes + 2 * STAGED_PADDING_BYTES);
                let threads = TILE_QUERIES / WARP_QUERIES * WARP_THREADS;
                (threads, CUDA_TILE_KEYS, 2 * stage_bytes)
            }
            Language::Wgsl => (TILE_QUERIES, WGSL_TILE_KEYS, 0),
        };
        let config = LaunchConfig {
            threads,
            grid: Grid {
                tile_rows: TILE_QUERIES,
                by_sequence: true,
                units_per_tile: args.query_heads,
                units_per_block: 1,
            },
            max_rows: usize::MAX,
            constants: vec![("TILE_ROWS", TILE_QUERIES.into()), ("KEYS", keys.into())],
            entry: Some(Entry {
                name: "tiled_attention",
                files: vec![
                    kernel_file!(cuda_header "tensor_cores"),
                    kernel_file!(cuda_header "staging"),
                    kernel_file!("tiled_attention"),
                ],
                shared_bytes,
            }),
        };
        let tiles = List::Spans {
            class: args.out.class,
            tile_rows: TILE_QUERIES,
        };
        args.bind_to_attend(self.kernel("tiled_attention"), Access::Read, adds_keys)
            .constant("TENSOR_CORES", true)
            .list("tiles", Some(tiles))
            .launch_one_of(&[config]);
    }
}

/// The most heads, up to [`MAX_HEADS_PER_BLOCK`], that evenly divide those which share their keys.
fn heads_per_block(queries_per_key: usize) -> usize {
    (1..=MAX_HEADS_PER_BLOCK)
        .rfind(|&count| queries_per_key.is_multiple_of(count))
        .unwrap_or(1)
}

/// How many blocks of the mask a query sees in one direction. The kernels take -1 as no limit.
fn mask_limit(blocks: Option<usize>) -> Constant {
    Constant::Int(blocks.map_or(-1, |blocks| blocks as i64))
}
