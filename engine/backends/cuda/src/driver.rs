//! Safe wrappers for the few calls that are made of NVIDIA's driver. All of them are in drivers from CUDA 11.4 on.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use descant_backend::NoDevice;
use plugin_api::{Error, Result, require};

const OLDEST_DRIVER: u32 = 11_040;

fn check(call: &str, result: CUresult) -> Result<()> {
    require!(
        result == CUresult::CUDA_SUCCESS,
        "{call} failed with {}",
        name_of(result)
    );
    Ok(())
}

/// Asked of the driver, since a newer one has codes that the bindings do not.
fn name_of(result: CUresult) -> String {
    let mut name = std::ptr::null();
    // SAFETY: it writes a pointer to a static string, or leaves the null.
    unsafe {
        let _ = sys::cuGetErrorName(result, &mut name);
        if name.is_null() {
            "an unknown error".into()
        } else {
            CStr::from_ptr(name).to_string_lossy().into()
        }
    }
}

/// Only inside `unsafe`.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

pub struct Chip {
    pub index: usize,
    handle: sys::CUdevice,
    name: String,
    /// 90 for sm_90.
    pub arch: u32,
    pub processors: u32,
    pub memory: usize,
    /// 12080 for CUDA 12.8.
    pub driver_version: u32,
}

impl Chip {
    pub fn describe(&self) -> String {
        format!(
            "{}, sm_{}, {:.1} GiB",
            self.name,
            self.arch,
            self.memory as f64 / f64::from(1 << 30)
        )
    }
}

/// In the driver's order. Never empty.
pub fn chips() -> Result<Vec<Chip>, NoDevice> {
    let absent = |reason: &str| NoDevice {
        reason: reason.into(),
        is_fault: false,
    };
    // SAFETY: loading NVIDIA's library runs its initialisers, which is what was asked for.
    if !unsafe { sys::is_culib_present() } {
        return Err(absent(
            "there is no NVIDIA driver (libcuda); install one, or start the container with `--gpus all`",
        ));
    }
    // The bindings panic on a symbol that the library lacks.
    let chips = Error::catch("the driver", || {
        let (mut version, mut count) = (0, 0);
        // SAFETY: each call only writes to the locals that it is given.
        unsafe {
            match sys::cuInit(0) {
                CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY => {
                    return Ok(Vec::new());
                }
                result => check("cuInit", result)?,
            }
            call!(cuDriverGetVersion(&mut version))?;
            call!(cuDeviceGetCount(&mut count))?;
        }
        require!(
            version as u32 >= OLDEST_DRIVER,
            "it is older than CUDA 11.4"
        );
        (0..count)
            .map(|index| chip(index, version as u32))
            .collect::<Result<Vec<_>>>()
    });
    match chips {
        Ok(chips) if chips.is_empty() => Err(absent(
            "the NVIDIA driver sees no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
        )),
        Ok(chips) => Ok(chips),
        Err(error) => Err(NoDevice {
            reason: format!(
                "the NVIDIA driver does not work: {error}; check `nvidia-smi`, then update the driver or restart"
            ),
            is_fault: true,
        }),
    }
}

fn chip(index: i32, driver_version: u32) -> Result<Chip> {
    let (mut handle, mut name, mut memory) = (0, [0u8; 256], 0);
    // SAFETY: each call only writes to the locals that it is given, and the name keeps its last zero.
    unsafe {
        call!(cuDeviceGet(&mut handle, index))?;
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle))?;
        call!(cuDeviceTotalMem_v2(&mut memory, handle))?;
    }
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: as above.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, handle)) }.map(|()| value as u32)
    };
    let major = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let arch =
        10 * major + attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let processors = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    let name = CStr::from_bytes_until_nul(&name)
        .map_or(String::new(), |name| name.to_string_lossy().into());
    Ok(Chip {
        index: index as usize,
        handle,
        name,
        arch,
        processors,
        memory,
        driver_version,
    })
}

/// One of the driver's opaque pointers.
struct Handle<T>(*mut T);

// SAFETY: the driver lets any thread use its objects once their context is current there.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above. What must not be used by two threads at once is used under the stream's lock.
unsafe impl<T> Sync for Handle<T> {}

/// A device's primary context, and the one stream that all work goes to.
pub struct Context {
    device: sys::CUdevice,
    context: Handle<sys::CUctx_st>,
    stream: Mutex<Handle<sys::CUstream_st>>,
}

pub struct Buffer {
    context: Arc<Context>,
    address: sys::CUdeviceptr,
    bytes: usize,
}

pub struct Function {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
    function: Handle<sys::CUfunc_st>,
}

/// A kernel with its one parameter, a struct.
pub struct Call {
    pub function: Arc<Function>,
    pub blocks: u32,
    pub threads: u32,
    pub parameter: Vec<u64>,
}

pub struct Graph {
    context: Arc<Context>,
    graph: Handle<sys::CUgraphExec_st>,
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.address
    }

    fn span(&self, offset: usize, bytes: usize) -> Result<sys::CUdeviceptr> {
        require!(
            offset + bytes <= self.bytes,
            "{bytes} bytes at {offset} are outside a buffer of {}",
            self.bytes
        );
        Ok(self.address + offset as u64)
    }
}

impl Context {
    pub fn open(chip: &Chip) -> Result<Arc<Self>> {
        let (mut context, mut stream) = (null_mut(), null_mut());
        // SAFETY: the calls write to these locals, and the context is current before the stream is made.
        unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut context, chip.handle))?;
            call!(cuCtxSetCurrent(context))?;
            call!(cuStreamCreate(
                &mut stream,
                sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32
            ))?;
        }
        Ok(Arc::new(Self {
            device: chip.handle,
            context: Handle(context),
            stream: Mutex::new(Handle(stream)),
        }))
    }

    /// Makes the context current on this thread. The lock keeps other threads' work out of a capture.
    fn enter(&self) -> Result<MutexGuard<'_, Handle<sys::CUstream_st>>> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(cuCtxSetCurrent(self.context.0))? };
        Ok(self.stream.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs `free` once the work that may use its object is done. A device that is lost has nothing left to free.
    fn retire(&self, free: impl FnOnce() -> CUresult) {
        if let Ok(stream) = self.enter() {
            // SAFETY: the stream is live.
            let _ = unsafe { sys::cuStreamSynchronize(stream.0) };
            let _ = free();
        }
    }

    pub fn free_memory(&self) -> Result<usize> {
        let (_stream, mut free, mut total) = (self.enter()?, 0, 0);
        // SAFETY: it writes to these locals.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free)
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        let (_stream, mut address) = (self.enter()?, 0);
        // SAFETY: it writes to this local.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes))? };
        Ok(Buffer {
            context: self.clone(),
            address,
            bytes,
        })
    }

    pub fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let (stream, to) = (self.enter()?, buffer.span(offset, bytes.len())?);
        // SAFETY: the span is checked. The driver has staged pageable memory by the time that it returns.
        unsafe {
            call!(cuMemcpyHtoDAsync_v2(
                to,
                bytes.as_ptr().cast(),
                bytes.len(),
                stream.0
            ))
        }
    }

    pub fn zero(&self, buffer: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        let (stream, to) = (self.enter()?, buffer.span(offset, bytes)?);
        // SAFETY: the span is checked.
        unsafe { call!(cuMemsetD8Async(to, 0, bytes, stream.0)) }
    }

    pub fn copy(&self, from: (&Buffer, usize), to: (&Buffer, usize), bytes: usize) -> Result<()> {
        let (stream, from, to) = (
            self.enter()?,
            from.0.span(from.1, bytes)?,
            to.0.span(to.1, bytes)?,
        );
        // SAFETY: the spans are checked.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream.0)) }
    }

    pub fn read(&self, buffer: &Buffer, out: &mut [u8]) -> Result<()> {
        let (stream, from) = (self.enter()?, buffer.span(0, out.len())?);
        // SAFETY: the span is checked, and the copy has ended before `out` is given back.
        unsafe {
            let copied = call!(cuMemcpyDtoHAsync_v2(
                out.as_mut_ptr().cast(),
                from,
                out.len(),
                stream.0
            ));
            call!(cuStreamSynchronize(stream.0)).and(copied)
        }
    }

    /// `cubin` must be whole, as NVRTC made it.
    pub fn load(self: &Arc<Self>, cubin: &[u8]) -> Result<Function> {
        let (mut module, mut function) = (null_mut(), null_mut());
        let found = {
            let _stream = self.enter()?;
            // SAFETY: the image is complete, and the calls write to these locals.
            unsafe {
                call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast()))?;
                call!(cuModuleGetFunction(&mut function, module, c"run".as_ptr()))
            }
        };
        let function = Function {
            context: self.clone(),
            module: Handle(module),
            function: Handle(function),
        };
        found.map(|()| function)
    }

    pub fn launch(&self, calls: &[Call]) -> Result<()> {
        launch_all(&*self.enter()?, calls)
    }

    pub fn capture(self: &Arc<Self>, calls: &[Call]) -> Result<Graph> {
        let (stream, mut graph, mut ready) = (self.enter()?, null_mut(), null_mut());
        // SAFETY: the stream is live and locked, the capture is always ended, and the graph is destroyed once.
        unsafe {
            call!(cuStreamBeginCapture_v2(
                stream.0,
                sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            ))?;
            let launched = launch_all(&stream, calls);
            let ended = call!(cuStreamEndCapture(stream.0, &mut graph));
            let built = launched
                .and(ended)
                .and_then(|()| call!(cuGraphInstantiateWithFlags(&mut ready, graph, 0)));
            if !graph.is_null() {
                let _ = sys::cuGraphDestroy(graph);
            }
            built.map_err(|error| Error::failed(format!("{error}; try `capture = false`")))?;
        }
        Ok(Graph {
            context: self.clone(),
            graph: Handle(ready),
        })
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        let stream = self.enter()?;
        // SAFETY: both are live.
        unsafe { call!(cuGraphLaunch(graph.graph.0, stream.0)) }
    }
}

fn launch_all(stream: &Handle<sys::CUstream_st>, calls: &[Call]) -> Result<()> {
    calls.iter().try_for_each(
        |Call {
             function,
             blocks,
             threads,
             parameter,
         }| {
            let mut parameters = [parameter.as_ptr().cast_mut().cast::<c_void>()];
            let (function, parameters) = (function.function.0, parameters.as_mut_ptr());
            // SAFETY: the parameter was packed from the description that declared the kernel's struct, and the driver
            // copies it now. The kernel itself touches only device memory.
            unsafe {
                call!(cuLaunchKernel(
                    function,
                    *blocks,
                    1,
                    1,
                    *threads,
                    1,
                    1,
                    0,
                    stream.0,
                    parameters,
                    null_mut()
                ))
            }
        },
    )
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it is freed once.
        self.context
            .retire(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: it is unloaded once, and every call holds its function.
        self.context
            .retire(|| unsafe { sys::cuModuleUnload(self.module.0) });
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        self.context
            .retire(|| unsafe { sys::cuGraphExecDestroy(self.graph.0) });
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that was made in the context holds it, so nothing is left.
        unsafe {
            let _ = self.enter().map(|stream| sys::cuStreamDestroy_v2(stream.0));
            let _ = sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
