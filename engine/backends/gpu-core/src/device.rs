//! The interface between the shared GPU code and a driver.

use plugin_api::Result;

/// The size of a word: an `f32`, an id, or one of a kernel's integers.
pub const WORD_BYTES: usize = 4;

/// Kernels may bind a buffer as vectors of this many words, so values start at a multiple of it.
pub(crate) const VECTOR_WORDS: usize = 4;

/// The language that a device compiles kernels from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    /// CUDA C with no headers, as NVRTC takes it.
    Cuda,
    /// WebGPU's shading language, with no optional features.
    Wgsl,
}

/// What the shared code must know about a device to choose kernels and size buffers.
#[derive(Clone)]
pub struct DeviceProperties {
    /// The device's name in logs, such as "cuda:0 (NVIDIA H100, sm_90, 80 GiB)".
    pub description: String,
    /// The language that [`Device::compile`] takes.
    pub language: Language,
    /// Whether kernels may multiply in TF32 on tensor cores.
    pub tensor_cores: bool,
    /// Whether [`Device::with_new_queue`] gives one.
    pub has_queues: bool,
    /// The most bytes that a kernel can bind as one buffer.
    pub max_buffer: usize,
    /// The bytes that may be used unless the deployment says otherwise.
    pub memory: usize,
}

/// A whole translation unit. Its entry point, `run`, takes buffers and then 32-bit integers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    /// The kernel's name in errors and profiles. Several sources may share a name.
    pub name: String,
    /// The code, with its constants and declarations.
    pub text: String,
    /// The threads in one block.
    pub threads: usize,
    /// The dynamic shared memory that a block needs, in CUDA.
    pub shared_bytes: usize,
    /// For each buffer, whether the kernel writes it. No launch reads a buffer through one name
    /// and writes it through another.
    pub writes: Vec<bool>,
}

/// One run of a kernel, with its arguments.
pub struct Launch<'a, D: Device> {
    /// What [`Device::compile`] gave for the kernel's source.
    pub kernel: &'a D::Kernel,
    /// The size of the one-dimensional grid. It is never zero.
    pub blocks: u32,
    /// The buffer arguments, in the order of [`Source::writes`].
    pub buffers: Vec<&'a D::Buffer>,
    /// The integer arguments, in the order in which the source declares them.
    pub integers: Vec<i32>,
}

/// One end of a copy.
pub struct BufferOffset<'a, B> {
    /// The buffer that is read or written.
    pub buffer: &'a B,
    /// The bytes from the buffer's start to the first that is copied.
    pub offset: usize,
}

/// A GPU, and one queue of work on it.
///
/// Work is done in the order in which it is given, and only [`Device::read`] and [`Device::finish`]
/// wait for it. Offsets and sizes are in bytes, and are multiples of [`WORD_BYTES`].
pub trait Device: Send + Sync + Sized + 'static {
    /// Device memory, which is freed on drop.
    type Buffer: Send + Sync;
    /// A compiled [`Source`].
    type Kernel: Send + Sync;
    /// Launches that are ready to replay. A recording is valid while its kernels and buffers live.
    type Recording: Send;

    /// The device's limits and features, which never change.
    fn properties(&self) -> &DeviceProperties;

    /// The same GPU with a queue of its own, whose work may overlap this queue's. The two share
    /// their buffers and kernels. `None` if the GPU has only one queue.
    fn with_new_queue(&self) -> Result<Option<Self>> {
        Ok(None)
    }

    /// Makes a buffer whose contents are undefined. The error is `Busy` only if memory is short.
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer>;

    /// Copies host memory into a buffer. The caller may reuse `bytes` as soon as this returns.
    fn write(&self, buffer: &Self::Buffer, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Fills a part of a buffer with zeros.
    fn zero(&self, buffer: &Self::Buffer, offset: usize, bytes: usize) -> Result<()>;

    /// Copies on the device. The two buffers may be the same, but the spans must not overlap.
    fn copy(
        &self,
        from: BufferOffset<Self::Buffer>,
        to: BufferOffset<Self::Buffer>,
        bytes: usize,
    ) -> Result<()>;

    /// Waits for all earlier work, and fills `out` from the start of a buffer.
    fn read(&self, buffer: &Self::Buffer, out: &mut [u8]) -> Result<()>;

    /// Waits for all earlier work. It takes no memory, and fails if the device is lost.
    fn finish(&self) -> Result<()>;

    /// Compiles a kernel. Several threads call this at once.
    fn compile(&self, source: &Source) -> Result<Self::Kernel>;

    /// Prepares all that it can for [`Device::replay`]. With `capture`, that may be a CUDA graph.
    fn record(&self, launches: Vec<Launch<Self>>, capture: bool) -> Result<Self::Recording>;

    /// Queues a recording's launches, in order.
    fn replay(&self, recording: &Self::Recording) -> Result<()>;
}
