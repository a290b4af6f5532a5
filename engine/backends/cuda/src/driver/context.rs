//! An open GPU, and the buffers, functions and graphs that are made on it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUresult};
use descant_gpu_core::BufferOffset;
use plugin_api::{Error, Result, require};

use super::discovery::PhysicalDevice;
use super::status::call;

/// One of the driver's opaque pointers.
struct Handle<T>(*mut T);

// SAFETY: the driver lets any thread use its objects once their context is current there.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: whatever two threads must not use at once is used only under the stream's lock.
unsafe impl<T> Sync for Handle<T> {}

type Stream = Handle<sys::CUstream_st>;

/// A device's primary context, and the one stream that all work goes to.
pub(crate) struct Context {
    device: sys::CUdevice,
    context: Handle<sys::CUctx_st>,
    stream: Mutex<Stream>,
}

pub(crate) struct Buffer {
    context: Arc<Context>,
    address: sys::CUdeviceptr,
    bytes: usize,
}

/// The entry point of a loaded cubin.
pub(crate) struct Function {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
    function: Handle<sys::CUfunc_st>,
}

pub(crate) struct KernelLaunch {
    pub function: Arc<Function>,
    pub blocks: u32,
    pub threads: u32,
    /// The memory of the kernel's one parameter, which is a struct.
    pub args: Vec<u64>,
}

/// A CUDA graph that is ready to launch.
pub(crate) struct Graph {
    context: Arc<Context>,
    executable: Handle<sys::CUgraphExec_st>,
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The address of a span, if the span is inside the buffer.
    fn checked_address(&self, offset: usize, bytes: usize) -> Result<sys::CUdeviceptr> {
        require!(
            offset + bytes <= self.bytes,
            "{bytes} bytes at {offset} are outside a buffer of {}",
            self.bytes
        );
        Ok(self.address + offset as u64)
    }
}

impl Context {
    pub fn open(gpu: &PhysicalDevice) -> Result<Arc<Self>> {
        let mut context = null_mut();
        let mut stream = null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the calls write to locals. The context is current before the stream is made.
        unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut context, gpu.handle))?;
            call!(cuCtxSetCurrent(context))?;
            call!(cuStreamCreate(&mut stream, flags))?;
        }
        Ok(Arc::new(Self {
            device: gpu.handle,
            context: Handle(context),
            stream: Mutex::new(Handle(stream)),
        }))
    }

    /// Makes the context current on this thread, and locks the stream. The lock keeps other
    /// threads' work out of a capture.
    fn enter(&self) -> Result<MutexGuard<'_, Stream>> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(cuCtxSetCurrent(self.context.0))? };
        Ok(self.stream.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs `free` once the queued work, which may use the object, is done. Errors are ignored,
    /// since a lost device has nothing left to free.
    fn free_when_idle(&self, free: impl FnOnce() -> CUresult) {
        if let Ok(stream) = self.enter() {
            // SAFETY: the stream is live.
            let _ = unsafe { sys::cuStreamSynchronize(stream.0) };
            let _ = free();
        }
    }

    /// The bytes that no process has allocated.
    pub fn free_memory(&self) -> Result<usize> {
        let _stream = self.enter()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the call writes only to these locals.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free)
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        let _stream = self.enter()?;
        let mut address = 0;
        // SAFETY: the call writes only to `address`.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes))? };
        Ok(Buffer {
            context: self.clone(),
            address,
            bytes,
        })
    }

    pub fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let stream = self.enter()?;
        let from = bytes.as_ptr().cast();
        let to = buffer.checked_address(offset, bytes.len())?;
        // SAFETY: the span is checked, and the driver has staged pageable memory when it returns.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, from, bytes.len(), stream.0)) }
    }

    pub fn zero(&self, buffer: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        let stream = self.enter()?;
        let to = buffer.checked_address(offset, bytes)?;
        // SAFETY: the span is checked.
        unsafe { call!(cuMemsetD8Async(to, 0, bytes, stream.0)) }
    }

    pub fn copy(
        &self,
        from: BufferOffset<Buffer>,
        to: BufferOffset<Buffer>,
        bytes: usize,
    ) -> Result<()> {
        let stream = self.enter()?;
        let from = from.buffer.checked_address(from.offset, bytes)?;
        let to = to.buffer.checked_address(to.offset, bytes)?;
        // SAFETY: both spans are checked.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream.0)) }
    }

    pub fn read(&self, buffer: &Buffer, out: &mut [u8]) -> Result<()> {
        let stream = self.enter()?;
        let bytes = out.len();
        let from = buffer.checked_address(0, bytes)?;
        let to = out.as_mut_ptr().cast();
        // SAFETY: the span is checked. The stream is synchronised even if the copy fails, so the
        // copy has ended before `out` is given back.
        unsafe {
            let copied = call!(cuMemcpyDtoHAsync_v2(to, from, bytes, stream.0));
            call!(cuStreamSynchronize(stream.0))?;
            copied
        }
    }

    /// Loads a cubin, which must be whole, as NVRTC made it.
    pub fn load(self: &Arc<Self>, cubin: &[u8]) -> Result<Function> {
        let mut module = null_mut();
        let mut function = null_mut();
        let stream = self.enter()?;
        // SAFETY: the image is complete, and the calls write only to these locals.
        let found = unsafe {
            call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast()))?;
            call!(cuModuleGetFunction(&mut function, module, c"run".as_ptr()))
        };
        // If there is no entry point, dropping the `Function` unloads the module under this lock.
        drop(stream);
        let function = Function {
            context: self.clone(),
            module: Handle(module),
            function: Handle(function),
        };
        found?;
        Ok(function)
    }

    pub fn launch(&self, launches: &[KernelLaunch]) -> Result<()> {
        let stream = self.enter()?;
        launch_all(&stream, launches)
    }

    /// Builds a graph of the launches, without running them.
    pub fn capture(self: &Arc<Self>, launches: &[KernelLaunch]) -> Result<Graph> {
        let stream = self.enter()?;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let mut graph = null_mut();
        let mut executable = null_mut();
        // SAFETY: the stream is live and locked, the capture is always ended, and the graph is
        // destroyed once.
        let outcome = unsafe {
            call!(cuStreamBeginCapture_v2(stream.0, mode))?;
            let launched = launch_all(&stream, launches);
            let ended = call!(cuStreamEndCapture(stream.0, &mut graph));
            let mut outcome = launched.and(ended);
            if outcome.is_ok() {
                outcome = call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
            }
            if !graph.is_null() {
                let _ = sys::cuGraphDestroy(graph);
            }
            outcome
        };
        outcome.map_err(|error| Error::failed(format!("{error}; try `capture = false`")))?;
        Ok(Graph {
            context: self.clone(),
            executable: Handle(executable),
        })
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        let stream = self.enter()?;
        // SAFETY: the graph and the stream are both live.
        unsafe { call!(cuGraphLaunch(graph.executable.0, stream.0)) }
    }
}

fn launch_all(stream: &Stream, launches: &[KernelLaunch]) -> Result<()> {
    const DYNAMIC_SHARED_BYTES: u32 = 0;
    for launch in launches {
        let mut parameters = [launch.args.as_ptr().cast_mut().cast::<c_void>()];
        // SAFETY: the arguments were packed from the description that declared the kernel's struct,
        // and the driver copies them now. The kernel itself touches only device memory.
        unsafe {
            call!(cuLaunchKernel(
                launch.function.function.0,
                launch.blocks,
                1,
                1,
                launch.threads,
                1,
                1,
                DYNAMIC_SHARED_BYTES,
                stream.0,
                parameters.as_mut_ptr(),
                null_mut()
            ))?;
        }
    }
    Ok(())
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the memory is freed only here, and no queued work uses it.
        let free = || unsafe { sys::cuMemFree_v2(self.address) };
        self.context.free_when_idle(free);
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the module is unloaded only here, and every `KernelLaunch` holds its function.
        let unload = || unsafe { sys::cuModuleUnload(self.module.0) };
        self.context.free_when_idle(unload);
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is destroyed only here, and no queued work uses it.
        let destroy = || unsafe { sys::cuGraphExecDestroy(self.executable.0) };
        self.context.free_when_idle(destroy);
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that was made in the context holds the context, so nothing is left.
        unsafe {
            if let Ok(stream) = self.enter() {
                let _ = sys::cuStreamDestroy_v2(stream.0);
            }
            let _ = sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
