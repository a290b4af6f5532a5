//! The [`Device`] seam over the driver and NVRTC.

use std::sync::Arc;

use descant_gpu_core::{Device, Language, Launch, Source, Traits};
use plugin_api::Result;

use crate::Nvrtc;
use crate::cache::Cache;
use crate::driver::{Buffer, Call, Chip, Context, Function, Graph};

pub struct Cuda {
    traits: Traits,
    arch: u32,
    context: Arc<Context>,
    nvrtc: Nvrtc,
    cache: Cache,
}

pub enum Recording {
    Graph(Graph),
    Calls(Vec<Call>),
}

impl Cuda {
    pub fn new(chip: &Chip, nvrtc: Nvrtc) -> Result<Self> {
        let context = Context::open(chip)?;
        let traits = Traits {
            description: format!(
                "cuda:{} ({}, {})",
                chip.index,
                chip.describe(),
                nvrtc.describe()
            ),
            language: Language::Cuda,
            tensor_cores: chip.arch >= 80,
            // The kernels count 16-bit elements in 32-bit integers.
            max_buffer: u32::MAX as usize - 15,
            // The rest is for the driver's own needs, such as kernels and graphs.
            memory: context.free_memory()? / 20 * 19,
        };
        Ok(Self {
            traits,
            arch: chip.arch,
            context,
            nvrtc,
            cache: Cache::open(),
        })
    }
}

impl Device for Cuda {
    type Buffer = Buffer;
    /// With its threads.
    type Kernel = (Arc<Function>, u32);
    type Recording = Recording;

    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.context.allocate(bytes)
    }

    fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            Ok(())
        } else {
            self.context.write(buffer, offset, bytes)
        }
    }

    fn zero(&self, buffer: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        self.context.zero(buffer, offset, bytes)
    }

    fn copy(&self, from: (&Buffer, usize), to: (&Buffer, usize), bytes: usize) -> Result<()> {
        self.context.copy(from, to, bytes)
    }

    fn read(&self, buffer: &Buffer, out: &mut [u8]) -> Result<()> {
        if out.is_empty() {
            Ok(())
        } else {
            self.context.read(buffer, out)
        }
    }

    fn compile(&self, source: &Source) -> Result<Self::Kernel> {
        let key = format!(
            "{}\nsm_{}\n{}",
            self.nvrtc.identity(),
            self.arch,
            source.text
        );
        let cubin = self
            .cache
            .get_or_make(&key, || Ok(self.nvrtc.compile(source, self.arch)?.cubin))?;
        Ok((Arc::new(self.context.load(&cubin)?), source.threads as u32))
    }

    fn record(&self, launches: Vec<Launch<Self>>, capture: bool) -> Result<Recording> {
        let call = |Launch {
                        kernel: (function, threads),
                        blocks,
                        buffers,
                        mut numbers,
                    }: Launch<Self>| {
            numbers.resize(numbers.len().next_multiple_of(2), 0);
            let pairs = numbers
                .as_chunks::<2>()
                .0
                .iter()
                .map(|&pair| bytemuck::cast::<_, u64>(pair));
            let parameter = buffers
                .into_iter()
                .map(Buffer::address)
                .chain(pairs)
                .collect();
            Call {
                function: function.clone(),
                blocks,
                threads: *threads,
                parameter,
            }
        };
        let calls: Vec<_> = launches.into_iter().map(call).collect();
        Ok(if capture && !calls.is_empty() {
            Recording::Graph(self.context.capture(&calls)?)
        } else {
            Recording::Calls(calls)
        })
    }

    fn replay(&self, recording: &Recording) -> Result<()> {
        match recording {
            Recording::Graph(graph) => self.context.replay(graph),
            Recording::Calls(calls) => self.context.launch(calls),
        }
    }
}
