//! An open GPU, and the buffers, functions and graphs that are made on it.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUresult};
use plugin_api::{Result, require};

use super::discovery::PhysicalDevice;
use super::status::call;

/// One of the driver's opaque pointers.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: the driver lets any thread use its objects once their context is current there.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: whatever two threads must not use at once is used only under its stream's lock.
unsafe impl<T> Sync for Handle<T> {}

/// A device's primary context.
pub(crate) struct Context {
    device: sys::CUdevice,
    context: Handle<sys::CUctx_st>,
    /// A call that may wait for the whole device would spoil a capture on any stream. Such calls,
    /// and captures, hold this lock.
    exclusive: Mutex<()>,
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
    pub(super) function: Handle<sys::CUfunc_st>,
    /// The dynamic shared memory that each block gets.
    pub(super) shared_bytes: u32,
}

/// A CUDA graph that is ready to launch.
pub(crate) struct Graph {
    pub(super) context: Arc<Context>,
    pub(super) executable: Handle<sys::CUgraphExec_st>,
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The address of a span, if the span is inside the buffer.
    pub(super) fn checked_address(&self, offset: usize, bytes: usize) -> Result<sys::CUdeviceptr> {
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
        // SAFETY: the call writes only to `context`.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, gpu.handle))? };
        Ok(Arc::new(Self {
            device: gpu.handle,
            context: Handle(context),
            exclusive: Mutex::new(()),
        }))
    }

    /// Makes this the context of the calling thread.
    pub(super) fn make_current(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(cuCtxSetCurrent(self.context.0)) }
    }

    pub(super) fn enter_exclusively(&self) -> Result<MutexGuard<'_, ()>> {
        self.make_current()?;
        Ok(self
            .exclusive
            .lock()
            .unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs `free` once the queued work, which may use the object, is done. Errors are ignored,
    /// since a lost device has nothing left to free.
    pub(super) fn free_when_idle(&self, free: impl FnOnce() -> CUresult) {
        if let Ok(_exclusive) = self.enter_exclusively() {
            // SAFETY: the context is current, and none of its streams is being captured.
            let _ = unsafe { sys::cuCtxSynchronize() };
            let _ = free();
        }
    }

    /// The bytes that no process has allocated.
    pub fn free_memory(&self) -> Result<usize> {
        let _exclusive = self.enter_exclusively()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the call writes only to these locals.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free)
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        let _exclusive = self.enter_exclusively()?;
        let mut address = 0;
        // SAFETY: the call writes only to `address`.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes))? };
        Ok(Buffer {
            context: self.clone(),
            address,
            bytes,
        })
    }

    /// Loads a cubin, which must be whole, as NVRTC made it.
    pub fn load(self: &Arc<Self>, cubin: &[u8], shared_bytes: usize) -> Result<Function> {
        let mut module = null_mut();
        let mut function = null_mut();
        let exclusive = self.enter_exclusively()?;
        // SAFETY: the image is complete, and the calls write only to these locals.
        let mut outcome = unsafe {
            call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast()))?;
            call!(cuModuleGetFunction(&mut function, module, c"run".as_ptr()))
        };
        if outcome.is_ok() && shared_bytes > 0 {
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is loaded.
            outcome = unsafe { call!(cuFuncSetAttribute(function, limit, shared_bytes as i32)) };
        }
        // After an error, dropping the `Function` unloads the module under this lock.
        drop(exclusive);
        let function = Function {
            context: self.clone(),
            module: Handle(module),
            function: Handle(function),
            shared_bytes: shared_bytes as u32,
        };
        outcome?;
        Ok(function)
    }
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
        let _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}
