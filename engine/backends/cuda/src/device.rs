//! Implements [`Device`] with NVIDIA's driver and NVRTC.

use std::sync::Arc;

use descant_gpu_core::{BufferOffset, Device, DeviceProperties, Language, Launch, Source};
use plugin_api::Result;

use crate::cache::KernelCache;
use crate::driver::{Buffer, Context, Function, Graph, KernelLaunch, PhysicalDevice, Stream};
use crate::nvrtc::Nvrtc;

/// Ampere, the first architecture whose tensor cores take TF32.
const OLDEST_TF32_ARCH: u32 = 80;
/// The last multiple of 16 below 4 GiB. The kernels count 16-bit elements in 32-bit integers.
const MAX_BUFFER_BYTES: usize = u32::MAX as usize - 15;

pub(crate) struct Cuda {
    properties: DeviceProperties,
    arch: u32,
    context: Arc<Context>,
    stream: Stream,
    nvrtc: Arc<Nvrtc>,
    cache: Arc<KernelCache>,
}

pub(crate) struct Kernel {
    function: Arc<Function>,
    threads: u32,
}

pub(crate) enum Recording {
    Graph(Graph),
    /// Launches that are made one by one, where capture is off.
    Launches(Vec<KernelLaunch>),
}

impl Cuda {
    pub fn new(gpu: &PhysicalDevice, nvrtc: Nvrtc) -> Result<Self> {
        let context = Context::open(gpu)?;
        let properties = DeviceProperties {
            description: format!(
                "cuda:{} ({}, {})",
                gpu.index,
                gpu.describe(),
                nvrtc.describe()
            ),
            language: Language::Cuda,
            tensor_cores: gpu.arch >= OLDEST_TF32_ARCH,
            has_queues: true,
            max_buffer: MAX_BUFFER_BYTES,
            // A twentieth is left for the driver's own needs, such as kernels and graphs.
            memory: context.free_memory()? / 20 * 19,
        };
        Ok(Self {
            properties,
            arch: gpu.arch,
            stream: Stream::new(&context)?,
            context,
            nvrtc: Arc::new(nvrtc),
            cache: Arc::new(KernelCache::open()),
        })
    }
}

/// Lays out a launch's arguments as `Args`: pointers, then integers, padded to 8 bytes.
fn pack_arguments(launch: Launch<Cuda>) -> KernelLaunch {
    let mut args: Vec<u64> = launch.buffers.into_iter().map(Buffer::address).collect();
    for integers in launch.integers.chunks(2) {
        let pair = [integers[0], integers.get(1).copied().unwrap_or(0)];
        args.push(bytemuck::cast(pair));
    }
    KernelLaunch {
        function: launch.kernel.function.clone(),
        blocks: launch.blocks,
        threads: launch.kernel.threads,
        args,
    }
}

impl Device for Cuda {
    type Buffer = Buffer;
    type Kernel = Kernel;
    type Recording = Recording;

    fn properties(&self) -> &DeviceProperties {
        &self.properties
    }

    fn with_new_queue(&self) -> Result<Option<Self>> {
        Ok(Some(Self {
            properties: self.properties.clone(),
            arch: self.arch,
            context: self.context.clone(),
            stream: Stream::new(&self.context)?,
            nvrtc: self.nvrtc.clone(),
            cache: self.cache.clone(),
        }))
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.context.allocate(bytes)
    }

    fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.stream.write(buffer, offset, bytes)
    }

    fn zero(&self, buffer: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        self.stream.zero(buffer, offset, bytes)
    }

    fn copy(
        &self,
        from: BufferOffset<Buffer>,
        to: BufferOffset<Buffer>,
        bytes: usize,
    ) -> Result<()> {
        self.stream.copy(from, to, bytes)
    }

    fn read(&self, buffer: &Buffer, out: &mut [u8]) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        self.stream.read(buffer, out)
    }

    fn finish(&self) -> Result<()> {
        self.stream.wait()
    }

    fn compile(&self, source: &Source) -> Result<Kernel> {
        let key = format!(
            "{}\nsm_{}\n{}",
            self.nvrtc.identity(),
            self.arch,
            source.text
        );
        let compile = || Ok(self.nvrtc.compile(source, self.arch)?.cubin);
        let cubin = self.cache.get_or_compile(&key, compile)?;
        Ok(Kernel {
            function: Arc::new(self.context.load(&cubin, source.shared_bytes)?),
            threads: source.threads as u32,
        })
    }

    fn record(&self, launches: Vec<Launch<Self>>, capture: bool) -> Result<Recording> {
        let launches: Vec<_> = launches.into_iter().map(pack_arguments).collect();
        if capture && !launches.is_empty() {
            Ok(Recording::Graph(self.stream.capture(&launches)?))
        } else {
            Ok(Recording::Launches(launches))
        }
    }

    fn replay(&self, recording: &Recording) -> Result<()> {
        match recording {
            Recording::Graph(graph) => self.stream.replay(graph),
            Recording::Launches(launches) => self.stream.launch(launches),
        }
    }
}
