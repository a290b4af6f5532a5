//! The seam between the shared GPU code and a driver.

use plugin_api::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Cuda,
    Wgsl,
}

#[derive(Clone)]
pub struct Traits {
    /// For logs: "cuda:0 (NVIDIA H100, sm_90, 80 GiB)".
    pub description: String,
    pub language: Language,
    pub tensor_cores: bool,
    /// The most bytes that a kernel can bind as one buffer.
    pub max_buffer: usize,
    /// The bytes that may be used unless the deployment says otherwise.
    pub memory: usize,
}

/// A whole translation unit, whose entry point is `run`. It takes buffers, and then 32-bit integers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    pub name: String,
    pub text: String,
    pub threads: usize,
    /// For each buffer, whether it is written. No launch reads a buffer through one name and writes it through another.
    pub writes: Vec<bool>,
}

pub struct Launch<'a, D: Device> {
    pub kernel: &'a D::Kernel,
    pub blocks: u32,
    pub buffers: Vec<&'a D::Buffer>,
    pub numbers: Vec<i32>,
}

/// Work is done in the order in which it is given, and only `read` waits for it. Offsets and sizes are in bytes, and
/// are multiples of 4.
pub trait Device: Send + Sync + Sized + 'static {
    type Buffer: Send + Sync;
    type Kernel: Send + Sync;
    /// Valid for as long as its kernels and buffers live.
    type Recording: Send;

    fn traits(&self) -> &Traits;

    /// Its contents are undefined.
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer>;
    fn write(&self, buffer: &Self::Buffer, offset: usize, bytes: &[u8]) -> Result<()>;
    fn zero(&self, buffer: &Self::Buffer, offset: usize, bytes: usize) -> Result<()>;
    /// Each is a buffer and an offset. The buffers may be the same, but the spans do not overlap.
    fn copy(
        &self,
        from: (&Self::Buffer, usize),
        to: (&Self::Buffer, usize),
        bytes: usize,
    ) -> Result<()>;
    fn read(&self, buffer: &Self::Buffer, out: &mut [u8]) -> Result<()>;

    /// Several threads call it at once.
    fn compile(&self, source: &Source) -> Result<Self::Kernel>;
    /// Does ahead all that it can for `replay`. With `capture` that may include building a graph.
    fn record(&self, launches: Vec<Launch<Self>>, capture: bool) -> Result<Self::Recording>;
    fn replay(&self, recording: &Self::Recording) -> Result<()>;
}
