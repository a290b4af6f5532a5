//! Runs one stage's programs on a GPU.

use std::collections::HashMap;
use std::sync::Arc;

use descant_backend::{Executor, ExpectedLoad, PageCopy, Program, Sequence, Setup, Weights};
use plugin_api::{Error, ErrorKind, Result, Rows, require};

use crate::bucket::Bucket;
use crate::context::DeviceContext;
use crate::device::{Device, Launch, WORD_BYTES};
use crate::lower::lower;
use crate::memory::Allocation;
use crate::pack::PackedWeight;
use crate::plan::{Command, Dispatch, HostCall, Plan, Storage, View};
use crate::queue::StageGpu;
use crate::state::{BufferId, Occupancy, State};
use crate::table::{Layout, as_words, rows_from_words, total_rows};

/// A stage sizes its buffers in advance from no more than the free memory divided by this.
const PREPARED_MEMORY_DIVISOR: usize = 8;

/// Fields drop in order: recordings before what they use, and the device last.
pub(crate) struct GpuExecutor<D: Device> {
    /// A program's host calls cut its launches into runs, and each run has one recording.
    recordings: HashMap<RecordingKey, Vec<D::Recording>>,
    /// A layout takes a pass over the whole program, which is too slow for every call.
    layouts: HashMap<RecordingKey, Arc<Layout>>,
    programs: Vec<LoadedProgram<D>>,
    weights: HashMap<PackedWeight, Arc<Allocation<D>>>,
    state: State<D>,
    /// The host's copy of the readback buffer, which is kept to save allocations.
    readback: Vec<i32>,
    /// How many fault codes at the start of the readback buffer are known to be zero.
    zeroed_faults: usize,
    /// The lanes that could not be cleared. Their next users would get the last users' state, so
    /// nothing runs until they are.
    uncleared_lanes: Vec<usize>,
    is_prepared: bool,
    setup: Setup,
    gpu: StageGpu<D>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct RecordingKey {
    program: usize,
    bucket: Bucket,
}

struct LoadedProgram<D: Device> {
    plan: Plan,
    kernels: Vec<Arc<D::Kernel>>,
    vectors: Allocation<D>,
}

/// Each sequence's outputs, or its own error.
type BatchResults = Vec<Result<Vec<Rows>>>;

impl<D: Device> GpuExecutor<D> {
    pub fn new(gpu: Arc<DeviceContext<D>>, setup: Setup) -> Self {
        Self {
            recordings: HashMap::new(),
            layouts: HashMap::new(),
            programs: Vec::new(),
            weights: HashMap::new(),
            state: State::new(&setup),
            readback: Vec::new(),
            zeroed_faults: 0,
            uncleared_lanes: Vec::new(),
            is_prepared: false,
            setup,
            gpu: StageGpu::new(gpu),
        }
    }

    /// Packs and uploads a weight, unless a stage on this device already holds it.
    fn load_weight(&mut self, packed: &PackedWeight, weights: &dyn Weights) -> Result<()> {
        if self.weights.contains_key(packed) {
            return Ok(());
        }
        let gpu = &self.gpu.shared;
        let id = packed.weight();
        let upload = || gpu.upload(&packed.bytes(&weights.get(id)?, gpu.threads));
        let allocation =
            gpu.weights
                .get_or_pack(weights.identity(id), packed.without_id(), upload)?;
        self.weights.insert(packed.clone(), allocation);
        Ok(())
    }

    fn forget_stale_recordings(&mut self) {
        if self.state.buffers_moved {
            self.state.buffers_moved = false;
            self.recordings.clear();
            self.zeroed_faults = 0;
        }
    }

    fn clear_uncleared_lanes(&mut self) -> Result<()> {
        while let Some(&lane) = self.uncleared_lanes.last() {
            self.state.clear_lane(&self.gpu, lane)?;
            self.uncleared_lanes.pop();
        }
        self.forget_stale_recordings();
        Ok(())
    }

    /// The buckets that a load reaches, with their layouts. Each program's largest comes last.
    fn buckets_of(&self, load: &ExpectedLoad) -> Vec<Vec<(Bucket, Layout)>> {
        let mut by_program = Vec::new();
        for (loaded, &steps) in self.programs.iter().zip(&load.batch_rows) {
            let plan = &loaded.plan;
            let sizes = &self.setup.gpu.buckets;
            let mut buckets = Vec::new();
            for bucket in Bucket::all_up_to(&plan.program, sizes, load.streams, steps) {
                let layout = Layout::new(&self.setup.model, plan, &bucket);
                buckets.push((bucket, layout));
            }
            by_program.push(buckets);
        }
        by_program
    }

    /// Halves a load until its buffers fit the stage's share of the free memory.
    fn affordable_part_of(&self, load: &ExpectedLoad) -> Option<ExpectedLoad> {
        let share = self.gpu.shared.budget.free() / PREPARED_MEMORY_DIVISOR;
        let mut part = load.clone();
        while part.streams > 0 {
            let occupancy = Occupancy::of_streams(&self.setup, part.streams);
            // The programs share their buffers, so the largest need stands for all.
            let mut bytes = 0;
            for (loaded, buckets) in self.programs.iter().zip(self.buckets_of(&part)) {
                if let Some((_, largest)) = buckets.last() {
                    let needed =
                        self.state
                            .estimate(&self.setup, &loaded.plan, largest, &occupancy);
                    bytes = bytes.max(needed);
                }
            }
            if bytes <= share {
                return Some(part);
            }
            part.streams /= 2;
            for rows in &mut part.batch_rows {
                *rows = rows.div_ceil(2);
            }
        }
        None
    }

    /// Chooses a batch's bucket, and makes the buffers large enough for it.
    fn reserve(
        &mut self,
        program: usize,
        batch: &[Sequence],
    ) -> Result<(RecordingKey, Arc<Layout>)> {
        let setup = &self.setup;
        let plan = &self.programs[program].plan;
        let rows_of_input = |input: usize| {
            let rows = batch.iter().map(|sequence| sequence.inputs[input].len());
            rows.sum()
        };
        let bucket = Bucket::for_batch(
            &plan.program,
            &setup.gpu.buckets,
            batch.len(),
            rows_of_input,
        );
        let key = RecordingKey { program, bucket };
        let layout = self
            .layouts
            .entry(key.clone())
            .or_insert_with(|| Arc::new(Layout::new(&setup.model, plan, &key.bucket)))
            .clone();
        let occupancy = Occupancy::of_batch(setup, batch);
        self.state.use_lanes(batch);
        let mut reserved = self
            .state
            .reserve(&self.gpu, setup, plan, &layout, &occupancy);
        if reserved.is_err() {
            // The activations may be sized for a larger batch than this one.
            self.state.release_activations();
            reserved = self
                .state
                .reserve(&self.gpu, setup, plan, &layout, &occupancy);
        }
        self.forget_stale_recordings();
        reserved?;
        Ok((key, layout))
    }

    fn buffer<'a>(&'a self, loaded: &'a LoadedProgram<D>, storage: &Storage) -> &'a D::Buffer {
        let id = match *storage {
            Storage::Vectors => return &loaded.vectors.buffer,
            Storage::Weight(ref packed) => return &self.weights[packed].buffer,
            Storage::Table => BufferId::Table,
            Storage::Readback => BufferId::Readback,
            Storage::Histories => BufferId::Histories,
            Storage::Temporary(index) => BufferId::Slot(loaded.plan.slots.of[index]),
            Storage::KvCache { cache, layer } => BufferId::KvCache { cache, layer },
        };
        self.state.buffer(id)
    }

    /// The launch that a dispatch becomes in a bucket, unless its grid is empty there.
    fn launch<'a>(
        &'a self,
        loaded: &'a LoadedProgram<D>,
        layout: &Layout,
        dispatch: &Dispatch,
    ) -> Option<Launch<'a, D>> {
        let rows = match dispatch.class {
            Some(class) => layout.capacities[class],
            None => layout.sequences,
        };
        let variant = dispatch.variant_for(rows);
        let blocks = variant.grid.blocks(rows, layout.sequences);
        if blocks == 0 {
            return None;
        }
        let buffers = dispatch
            .buffers
            .iter()
            .map(|storage| self.buffer(loaded, storage));
        let integers = dispatch
            .integers
            .iter()
            .map(|&arg| layout.resolve(arg) as i32);
        Some(Launch {
            kernel: &*loaded.kernels[variant.source],
            blocks: blocks as u32,
            buffers: buffers.collect(),
            integers: integers.collect(),
        })
    }

    fn record(&self, loaded: &LoadedProgram<D>, layout: &Layout) -> Result<Vec<D::Recording>> {
        let mut recordings = Vec::new();
        let is_host_call = |command: &Command| matches!(command, Command::HostCall(_));
        for run in loaded.plan.commands.split(is_host_call) {
            let mut launches = Vec::new();
            for command in run {
                if let Command::Dispatch(dispatch) = command
                    && let Some(launch) = self.launch(loaded, layout, dispatch)
                {
                    launches.push(launch);
                }
            }
            tracing::debug!(
                launches = launches.len(),
                sequences = layout.sequences,
                "recording"
            );
            recordings.push(self.gpu.queue().record(launches, self.setup.gpu.capture)?);
        }
        Ok(recordings)
    }

    /// Runs a batch whose buffers are reserved. The outer error fails every sequence.
    fn execute(
        &mut self,
        key: RecordingKey,
        layout: &Layout,
        batch: &[Sequence],
    ) -> Result<BatchResults> {
        let device = self.gpu.queue();
        let loaded = &self.programs[key.program];
        let plan = &loaded.plan;
        if !self.recordings.contains_key(&key) {
            let recordings = self.record(loaded, layout)?;
            self.recordings.insert(key.clone(), recordings);
        }
        let table = layout.build_table(plan, batch, &mut self.state.rings);
        let table_buffer = self.state.buffer(BufferId::Table);
        for part in &table.parts {
            let offset = WORD_BYTES * part.start;
            device.write(table_buffer, offset, bytemuck::cast_slice(&part.words))?;
        }

        // No fault code is known to be zero again until this call has been read back.
        let zeroed_faults = std::mem::take(&mut self.zeroed_faults);
        let readback_buffer = self.state.buffer(BufferId::Readback);
        if zeroed_faults < layout.sequences {
            device.zero(readback_buffer, 0, WORD_BYTES * layout.sequences)?;
        }

        let mut host_errors = vec![None; batch.len()];
        let mut host_calls = plan.commands.iter().filter_map(Command::as_host_call);
        for recording in &self.recordings[&key] {
            device.replay(recording)?;
            if let Some(call) = host_calls.next() {
                self.run_host_call(loaded, layout, call, batch, &mut host_errors)?;
            }
        }

        let words = layout.used_readback_words(&plan.program, batch);
        if self.readback.len() < words {
            self.readback.resize(words, 0);
        }
        let readback = &mut self.readback[..words];
        device.read(readback_buffer, bytemuck::cast_slice_mut(readback))?;
        let fault_codes = &readback[..layout.sequences];
        self.zeroed_faults = fault_codes.iter().take_while(|&&code| code == 0).count();

        let mut results = layout.split_readback(&plan.program, batch, readback);
        for (result, host_error) in results.iter_mut().zip(host_errors) {
            if let Some(error) = host_error {
                *result = Err(error);
            }
        }
        Ok(results)
    }

    /// Downloads a custom op's inputs, calls the plugin for each sequence, and uploads the output.
    /// Each sequence's first error goes into `errors`.
    fn run_host_call(
        &self,
        loaded: &LoadedProgram<D>,
        layout: &Layout,
        call: &HostCall,
        batch: &[Sequence],
        errors: &mut [Option<Error>],
    ) -> Result<()> {
        let mut inputs = Vec::new();
        for view in &call.inputs {
            inputs.push(self.download(loaded, layout, batch, view)?.into_iter());
        }
        let mut words = Vec::new();
        for (sequence, first_error) in batch.iter().zip(errors) {
            let arguments = inputs.iter_mut().filter_map(Iterator::next).collect();
            let rows = sequence.extents.rows(call.output.class);
            if rows == 0 {
                continue;
            }
            match self.call_plugin(call, arguments, rows) {
                Ok(output) => words.extend(as_words(&output)),
                Err(error) => {
                    first_error.get_or_insert(error);
                    // Zeros are harmless as floats and as ids, so the other sequences go on.
                    words.resize(words.len() + rows * call.output.shape.channels, 0);
                }
            }
        }
        let buffer = self.buffer(loaded, &call.output.storage);
        self.gpu
            .queue()
            .write(buffer, 0, bytemuck::cast_slice::<i32, u8>(&words))
    }

    fn call_plugin(&self, call: &HostCall, arguments: Vec<Rows>, rows: usize) -> Result<Rows> {
        let output = (self.setup.functions)(&call.name, arguments)?;
        check_shape(&output, &call.output, rows)
            .map_err(|error| error.within(format!("the custom op `{}`", call.name)))?;
        Ok(output)
    }

    /// Reads each sequence's rows of a value from the device.
    fn download(
        &self,
        loaded: &LoadedProgram<D>,
        layout: &Layout,
        batch: &[Sequence],
        view: &View,
    ) -> Result<Vec<Rows>> {
        let start = layout.resolve(view.start);
        let channels = view.shape.channels;
        let end = match total_rows(batch, view.class) {
            0 => 0,
            rows => start + (rows - 1) * view.stride + channels,
        };
        let mut words = vec![0i32; end];
        let buffer = self.buffer(loaded, &view.storage);
        self.gpu
            .queue()
            .read(buffer, bytemuck::cast_slice_mut(&mut words))?;

        let mut values = Vec::with_capacity(batch.len());
        let mut row_start = start;
        for sequence in batch {
            let rows = sequence.extents.rows(view.class);
            let mut packed = Vec::with_capacity(rows * channels);
            for _ in 0..rows {
                packed.extend_from_slice(&words[row_start..row_start + channels]);
                row_start += view.stride;
            }
            values.push(rows_from_words(view.shape, packed));
        }
        Ok(values)
    }
}

fn check_shape(output: &Rows, view: &View, rows: usize) -> Result<()> {
    output.check(view.shape.kind, view.shape.channels)?;
    require!(
        output.len() == rows,
        "it gave {} rows, not {rows}",
        output.len()
    );
    Ok(())
}

impl<D: Device> Executor for GpuExecutor<D> {
    fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()> {
        self.gpu.open_queue()?;
        let mut plan = lower(self.gpu.queue().properties(), &self.setup, program, weights)?;
        // The host has no use for the sources or the vectors once the device has them.
        let kernels = self
            .gpu
            .shared
            .compile(&std::mem::take(&mut plan.sources))?;
        for storage in plan.commands.iter().flat_map(Command::storages) {
            if let Storage::Weight(packed) = storage {
                self.load_weight(packed, weights)?;
            }
        }
        let vectors = std::mem::take(&mut plan.vectors);
        let vectors = self.gpu.shared.upload(bytemuck::cast_slice(&vectors))?;
        // The uploads went to the shared queue, and the stage's own queue does not wait for that.
        self.gpu.shared.device.finish()?;
        self.programs.push(LoadedProgram {
            plan,
            kernels,
            vectors,
        });
        Ok(())
    }

    fn run(&mut self, program: usize, batch: &[Sequence]) -> BatchResults {
        if batch.is_empty() {
            return Vec::new();
        }
        let fail_all = |error: Error| vec![Err(error); batch.len()];
        if let Err(error) = self.clear_uncleared_lanes() {
            return fail_all(error);
        }
        match self.reserve(program, batch) {
            Ok((key, layout)) => self.execute(key, &layout, batch).unwrap_or_else(fail_all),
            // Smaller batches need less memory, and only the sequences that cannot fit should fail.
            Err(error) if error.kind == ErrorKind::Busy && batch.len() > 1 => {
                let (first_half, second_half) = batch.split_at(batch.len().div_ceil(2));
                let mut results = self.run(program, first_half);
                results.extend(self.run(program, second_half));
                results
            }
            Err(error) => fail_all(error),
        }
    }

    fn copy_lane(&mut self, from: usize, to: usize, pages: &[PageCopy]) -> Result<()> {
        self.clear_uncleared_lanes()?;
        let copied = self
            .state
            .copy_lane(&self.gpu, &self.setup, from, to, pages);
        self.forget_stale_recordings();
        copied
    }

    fn clear_lane(&mut self, lane: usize) {
        self.uncleared_lanes.push(lane);
        // The next call tries again, and reports the error if it lasts.
        let _ = self.clear_uncleared_lanes();
    }

    fn prepare_for(&mut self, load: &ExpectedLoad) -> Result<()> {
        if self.is_prepared || !self.gpu.shared.budget.is_known() {
            return Ok(());
        }
        self.is_prepared = true;
        let Some(load) = self.affordable_part_of(load) else {
            return Ok(());
        };
        let buckets = self.buckets_of(&load);
        let occupancy = Occupancy::of_streams(&self.setup, load.streams);
        // A buffer that moves spoils every recording, so all the buffers come first.
        let reserved = self
            .programs
            .iter()
            .zip(&buckets)
            .try_for_each(|(loaded, buckets)| {
                let Some((_, largest)) = buckets.last() else {
                    return Ok(());
                };
                self.state
                    .reserve(&self.gpu, &self.setup, &loaded.plan, largest, &occupancy)
            });
        self.forget_stale_recordings();
        reserved?;
        self.state.keep_when_idle();
        for (program, buckets) in buckets.into_iter().enumerate() {
            for (bucket, layout) in buckets {
                let recordings = self.record(&self.programs[program], &layout)?;
                self.recordings
                    .insert(RecordingKey { program, bucket }, recordings);
            }
        }
        tracing::debug!(
            streams = load.streams,
            recordings = self.recordings.len(),
            "prepared"
        );
        Ok(())
    }
}
