//! One stage on a GPU.

use std::collections::HashMap;
use std::sync::Arc;

use descant_backend::{Executor, PageCopy, Program, Sequence, Setup, Weights};
use plugin_api::{Error, ErrorKind, Result, Rows, require};

use crate::memory::Held;
use crate::pack::Packed;
use crate::plan::{Dispatch, Plan, Store, View, Work};
use crate::state::{Pool, State};
use crate::table::{Bucket, Layout, rows_of, total_rows, words_of};
use crate::{Device, Launch, Shared, lower};

/// Fields drop in order: recordings before what they use, and the device last.
pub struct GpuExecutor<D: Device> {
    /// By program and bucket: one for each run of launches between a plugin's functions.
    recordings: HashMap<(usize, Bucket), Vec<D::Recording>>,
    programs: Vec<Loaded<D>>,
    weights: HashMap<Packed, Arc<Held<D>>>,
    state: State<D>,
    /// How many of the reply's first words are known to hold no fault.
    clean_faults: usize,
    /// A lane could not be cleared, so its next user would hear the last one.
    broken: Option<Error>,
    setup: Setup,
    gpu: Arc<Shared<D>>,
}

struct Loaded<D: Device> {
    plan: Plan,
    kernels: Vec<Arc<D::Kernel>>,
    vectors: Held<D>,
}

type Results = Vec<Result<Vec<Rows>>>;

impl<D: Device> GpuExecutor<D> {
    pub fn new(gpu: Arc<Shared<D>>, setup: Setup) -> Self {
        let (recordings, weights, state) = (HashMap::new(), HashMap::new(), State::new(&setup));
        Self {
            recordings,
            programs: Vec::new(),
            weights,
            state,
            clean_faults: 0,
            broken: None,
            setup,
            gpu,
        }
    }

    fn forget_stale_recordings(&mut self) {
        if std::mem::take(&mut self.state.moved) {
            self.recordings.clear();
            self.clean_faults = 0;
        }
    }

    fn reserve(&mut self, index: usize, batch: &[Sequence]) -> Result<(Bucket, Layout)> {
        let plan = &self.programs[index].plan;
        let rows = |input: usize| {
            batch
                .iter()
                .map(|sequence| sequence.inputs[input].len())
                .sum()
        };
        let bucket = Bucket::holding(&plan.program, &self.setup.gpu.buckets, batch.len(), rows);
        let layout = Layout::new(&self.setup.model, plan, &bucket);
        let reserve =
            |state: &mut State<D>| state.reserve(&self.gpu, &self.setup, plan, &layout, batch);
        let reserved = reserve(&mut self.state).or_else(|_| {
            // They may be sized for a larger batch.
            self.state.release_activations();
            reserve(&mut self.state)
        });
        self.forget_stale_recordings();
        reserved.map(|()| (bucket, layout))
    }

    fn buffer<'a>(&'a self, loaded: &'a Loaded<D>, store: &Store) -> &'a D::Buffer {
        self.state.buffer(match *store {
            Store::Vectors => return &loaded.vectors.buffer,
            Store::Weight(ref packed) => return &self.weights[packed].buffer,
            Store::Table => Pool::Table,
            Store::Reply => Pool::Reply,
            Store::Histories => Pool::Histories,
            Store::Temporary(index) => Pool::Slot(loaded.plan.slots.of[index]),
            Store::Cache(cache, layer) => Pool::Cache(cache, layer),
        })
    }

    fn record(&self, loaded: &Loaded<D>, layout: &Layout) -> Result<Vec<D::Recording>> {
        let launch = |dispatch: &Dispatch| {
            let rows = dispatch
                .class
                .map_or(layout.sequences, |class| layout.capacities[class]);
            let (source, blocks) = dispatch.sized(rows, layout.sequences);
            (blocks > 0).then(|| Launch {
                kernel: &*loaded.kernels[source],
                blocks: blocks as u32,
                buffers: dispatch
                    .buffers
                    .iter()
                    .map(|store| self.buffer(loaded, store))
                    .collect(),
                numbers: dispatch
                    .numbers
                    .iter()
                    .map(|&number| layout.resolve(number) as i32)
                    .collect(),
            })
        };
        let runs = loaded
            .plan
            .works
            .split(|work| matches!(work, Work::Function { .. }));
        let record = |works: &[Work]| {
            let launches = works.iter().filter_map(|work| {
                if let Work::Launch(dispatch) = work {
                    launch(dispatch)
                } else {
                    None
                }
            });
            let launches: Vec<_> = launches.collect();
            tracing::debug!(
                launches = launches.len(),
                sequences = layout.sequences,
                "recording"
            );
            self.gpu.device.record(launches, self.setup.gpu.capture)
        };
        runs.map(record).collect()
    }

    fn call(
        &mut self,
        key: (usize, Bucket),
        layout: &Layout,
        batch: &[Sequence],
    ) -> Result<Results> {
        let (device, loaded) = (&self.gpu.device, &self.programs[key.0]);
        if !self.recordings.contains_key(&key) {
            self.recordings
                .insert(key.clone(), self.record(loaded, layout)?);
        }
        let table = layout.table(&loaded.plan, batch, &mut self.state.lanes);
        device.write(
            self.state.buffer(Pool::Table),
            0,
            bytemuck::cast_slice(&table),
        )?;
        if std::mem::take(&mut self.clean_faults) < layout.sequences {
            device.zero(self.state.buffer(Pool::Reply), 0, 4 * layout.sequences)?;
        }

        let mut failures = vec![None; batch.len()];
        let mut functions = loaded
            .plan
            .works
            .iter()
            .filter(|work| matches!(work, Work::Function { .. }));
        for recording in &self.recordings[&key] {
            device.replay(recording)?;
            if let Some(Work::Function {
                name,
                inputs,
                output,
            }) = functions.next()
            {
                let inputs = inputs
                    .iter()
                    .map(|input| self.download(loaded, layout, batch, input));
                let words = self.function_on_each(
                    name,
                    inputs.collect::<Result<_>>()?,
                    output,
                    batch,
                    &mut failures,
                );
                device.write(
                    self.buffer(loaded, &output.store),
                    0,
                    bytemuck::cast_slice::<i32, _>(&words),
                )?;
            }
        }

        let mut reply = vec![0; layout.used_reply_words(&loaded.plan.program, batch)];
        device.read(
            self.state.buffer(Pool::Reply),
            bytemuck::cast_slice_mut(&mut reply),
        )?;
        self.clean_faults = reply[..layout.sequences]
            .iter()
            .take_while(|&&fault| fault == 0)
            .count();
        let results = layout
            .results(&loaded.plan.program, batch, &reply)
            .into_iter()
            .zip(failures);
        Ok(results
            .map(|(result, failure)| failure.map_or(result, Err))
            .collect())
    }

    /// The batch's output, packed. `inputs` yield each sequence's rows in turn.
    fn function_on_each(
        &self,
        name: &str,
        mut inputs: Vec<std::vec::IntoIter<Rows>>,
        output: &View,
        batch: &[Sequence],
        failures: &mut [Option<Error>],
    ) -> Vec<i32> {
        let mut words = Vec::new();
        for (sequence, failure) in batch.iter().zip(failures) {
            let given = inputs.iter_mut().filter_map(Iterator::next).collect();
            let rows = sequence.extents.rows[output.class];
            let end = words.len() + rows * output.shape.channels;
            match (rows > 0).then(|| self.function(name, given, output, rows)) {
                Some(Ok(result)) => words.extend(words_of(&result)),
                Some(Err(error)) => _ = failure.get_or_insert(error),
                None => {}
            }
            // Zeros are harmless as floats and as ids, so the rest of the batch goes on.
            words.resize(end, 0);
        }
        words
    }

    fn function(&self, name: &str, inputs: Vec<Rows>, output: &View, rows: usize) -> Result<Rows> {
        let result = (self.setup.functions)(name, inputs)?;
        let fits = result
            .check(output.shape.kind, output.shape.channels)
            .and_then(|()| {
                require!(
                    result.len() == rows,
                    "it gave {} rows, not {rows}",
                    result.len()
                );
                Ok(())
            });
        fits.map(|()| result)
            .map_err(|error| error.within(format!("the custom op `{name}`")))
    }

    /// Each sequence's rows of a value.
    fn download(
        &self,
        loaded: &Loaded<D>,
        layout: &Layout,
        batch: &[Sequence],
        view: &View,
    ) -> Result<std::vec::IntoIter<Rows>> {
        let (start, channels) = (layout.resolve(view.start), view.shape.channels);
        let end = total_rows(batch, view.class)
            .checked_sub(1)
            .map_or(0, |last| start + last * view.stride + channels);
        let mut words = vec![0; end];
        self.gpu.device.read(
            self.buffer(loaded, &view.store),
            bytemuck::cast_slice_mut(&mut words),
        )?;
        let mut rows = words[start.min(end)..]
            .chunks(view.stride)
            .map(|row| &row[..channels]);
        let take = |sequence: &Sequence| {
            rows_of(
                view.shape,
                rows.by_ref()
                    .take(sequence.extents.rows[view.class])
                    .flatten()
                    .copied()
                    .collect(),
            )
        };
        Ok(batch.iter().map(take).collect::<Vec<_>>().into_iter())
    }
}

impl<D: Device> Executor for GpuExecutor<D> {
    fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()> {
        let mut plan = lower::lower(self.gpu.device.traits(), &self.setup, program, weights)?;
        let kernels = self.gpu.compile(&std::mem::take(&mut plan.sources))?;
        for store in plan.works.iter().flat_map(Work::stores) {
            if let Store::Weight(packed) = store
                && !self.weights.contains_key(packed)
            {
                let (gpu, id) = (&self.gpu, packed.weight());
                let upload =
                    || packed.with_bytes(&weights.get(id)?, gpu.threads, |bytes| gpu.upload(bytes));
                let held = gpu
                    .weights
                    .get_or_pack(weights.identity(id), packed.form(), upload)?;
                self.weights.insert(packed.clone(), held);
            }
        }
        let vectors = self
            .gpu
            .upload(bytemuck::cast_slice(&std::mem::take(&mut plan.vectors)))?;
        self.programs.push(Loaded {
            plan,
            kernels,
            vectors,
        });
        Ok(())
    }

    fn run(&mut self, program: usize, batch: &[Sequence]) -> Results {
        if batch.is_empty() {
            return Vec::new();
        }
        let results = match self
            .broken
            .clone()
            .map_or_else(|| self.reserve(program, batch), Err)
        {
            Ok((bucket, layout)) => self.call((program, bucket), &layout, batch),
            // Smaller batches need less, and only the sequences that cannot fit should fail.
            Err(error) if error.kind == ErrorKind::Busy && batch.len() > 1 => Ok(batch
                .chunks(batch.len().div_ceil(2))
                .flat_map(|half| self.run(program, half))
                .collect()),
            Err(error) => Err(error),
        };
        results.unwrap_or_else(|error| vec![Err(error); batch.len()])
    }

    fn copy_lane(&mut self, from: usize, to: usize, pages: &[PageCopy]) -> Result<()> {
        let copied = self
            .state
            .copy_lane(&self.gpu, &self.setup, from, to, pages);
        self.forget_stale_recordings();
        copied
    }

    fn clear_lane(&mut self, lane: usize) {
        if let Err(error) = self.state.clear_lane(&self.gpu, lane) {
            self.broken = Some(error);
        }
        self.forget_stale_recordings();
    }
}
