//! A queue of work on a GPU, with the pinned memory through which its calls' data goes.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys;
use descant_gpu_core::BufferOffset;
use plugin_api::{Error, Result};

use super::context::{Buffer, Context, Function, Graph, Handle};
use super::status::call;

/// Enough for the table and the readback of a large batch. A longer transfer goes from pageable
/// memory, which the driver stages itself.
const PINNED_BYTES: usize = 4 << 20;

pub(crate) struct KernelLaunch {
    pub function: Arc<Function>,
    pub blocks: u32,
    pub threads: u32,
    /// The memory of the kernel's one parameter, which is a struct.
    pub args: Vec<u64>,
}

pub(crate) struct Stream {
    context: Arc<Context>,
    /// The lock also keeps other threads' work out of a capture.
    queue: Mutex<Queue>,
}

struct Queue {
    stream: Handle<sys::CUstream_st>,
    pinned: Handle<c_void>,
    /// The bytes at the start of `pinned` that queued copies may still use.
    pinned_in_use: usize,
}

impl Queue {
    /// Takes a span of the pinned memory until the next wait, if there is room.
    fn take_pinned(&mut self, bytes: usize) -> Option<*mut u8> {
        let start = self.pinned_in_use;
        if start + bytes > PINNED_BYTES {
            return None;
        }
        self.pinned_in_use += bytes;
        Some(self.pinned.0.cast::<u8>().wrapping_add(start))
    }

    fn wait(&mut self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.stream.0))? };
        self.pinned_in_use = 0;
        Ok(())
    }
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let created = Self {
            context: context.clone(),
            queue: Mutex::new(Queue {
                stream: Handle(null_mut()),
                pinned: Handle(null_mut()),
                pinned_in_use: 0,
            }),
        };
        {
            let mut queue = created.enter()?;
            let _exclusive = context.enter_exclusively()?;
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            // SAFETY: the calls write only to the two handles.
            unsafe {
                call!(cuStreamCreate(&mut queue.stream.0, flags))?;
                call!(cuMemHostAlloc(&mut queue.pinned.0, PINNED_BYTES, 0))?;
            }
        }
        Ok(created)
    }

    fn enter(&self) -> Result<MutexGuard<'_, Queue>> {
        self.context.make_current()?;
        Ok(self.queue.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let mut queue = self.enter()?;
        let to = buffer.checked_address(offset, bytes.len())?;
        let mut from = bytes.as_ptr();
        if let Some(pinned) = queue.take_pinned(bytes.len()) {
            // SAFETY: the span is as long as `bytes`, and no queued copy uses it.
            unsafe { pinned.copy_from_nonoverlapping(from, bytes.len()) };
            from = pinned;
        }
        // SAFETY: the span is checked. Pinned memory stays as it is until the next wait, and the
        // driver has staged pageable memory when it returns.
        unsafe {
            call!(cuMemcpyHtoDAsync_v2(
                to,
                from.cast(),
                bytes.len(),
                queue.stream.0
            ))
        }
    }

    pub fn zero(&self, buffer: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        let queue = self.enter()?;
        let to = buffer.checked_address(offset, bytes)?;
        // SAFETY: the span is checked.
        unsafe { call!(cuMemsetD8Async(to, 0, bytes, queue.stream.0)) }
    }

    pub fn copy(
        &self,
        from: BufferOffset<Buffer>,
        to: BufferOffset<Buffer>,
        bytes: usize,
    ) -> Result<()> {
        let queue = self.enter()?;
        let from = from.buffer.checked_address(from.offset, bytes)?;
        let to = to.buffer.checked_address(to.offset, bytes)?;
        // SAFETY: both spans are checked.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, queue.stream.0)) }
    }

    pub fn read(&self, buffer: &Buffer, out: &mut [u8]) -> Result<()> {
        let mut queue = self.enter()?;
        let bytes = out.len();
        let from = buffer.checked_address(0, bytes)?;
        let pinned = queue.take_pinned(bytes);
        let to = pinned.unwrap_or(out.as_mut_ptr());
        // SAFETY: the span is checked. The stream is waited for even if the copy fails, so the copy
        // has ended before `out` is given back.
        let copied = unsafe { call!(cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, queue.stream.0)) };
        queue.wait()?;
        copied?;
        if let Some(pinned) = pinned {
            // SAFETY: the copy has filled the span, and the lock keeps other copies out of it.
            unsafe { pinned.copy_to_nonoverlapping(out.as_mut_ptr(), bytes) };
        }
        Ok(())
    }

    pub fn wait(&self) -> Result<()> {
        self.enter()?.wait()
    }

    pub fn launch(&self, launches: &[KernelLaunch]) -> Result<()> {
        let queue = self.enter()?;
        launch_all(queue.stream.0, launches)
    }

    /// Builds a graph of the launches, without running them.
    pub fn capture(&self, launches: &[KernelLaunch]) -> Result<Graph> {
        let queue = self.enter()?;
        let _exclusive = self.context.enter_exclusively()?;
        let stream = queue.stream.0;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let mut graph = null_mut();
        let mut executable = null_mut();
        // SAFETY: the stream is live and locked, the capture is always ended, and the graph is
        // destroyed once.
        let outcome = unsafe {
            call!(cuStreamBeginCapture_v2(stream, mode))?;
            let launched = launch_all(stream, launches);
            let ended = call!(cuStreamEndCapture(stream, &mut graph));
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
            context: self.context.clone(),
            executable: Handle(executable),
        })
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        let queue = self.enter()?;
        // SAFETY: the graph and the stream are both live.
        unsafe { call!(cuGraphLaunch(graph.executable.0, queue.stream.0)) }
    }
}

fn launch_all(stream: sys::CUstream, launches: &[KernelLaunch]) -> Result<()> {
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
                launch.function.shared_bytes,
                stream,
                parameters.as_mut_ptr(),
                null_mut()
            ))?;
        }
    }
    Ok(())
}

impl Drop for Stream {
    fn drop(&mut self) {
        let queue = self.queue.get_mut().unwrap_or_else(PoisonError::into_inner);
        if !queue.pinned.0.is_null() {
            // SAFETY: the memory is freed only here, and no queued work uses it.
            let free = || unsafe { sys::cuMemFreeHost(queue.pinned.0) };
            self.context.free_when_idle(free);
        }
        if !queue.stream.0.is_null() {
            // SAFETY: the stream is destroyed only here.
            let destroy = || unsafe { sys::cuStreamDestroy_v2(queue.stream.0) };
            self.context.free_when_idle(destroy);
        }
    }
}
