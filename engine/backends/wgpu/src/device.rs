//! Implements [`Device`] with wgpu.

use std::num::NonZeroU64;
use std::sync::{Mutex, PoisonError};

use descant_gpu_core::{
    BufferOffset, Device, DeviceProperties, Language, Launch, Source, WORD_BYTES,
};
use plugin_api::{Error, Result, require};
use wgpu::{Buffer, BufferUsages, CommandEncoder};

use crate::adapter;
use crate::counter::PassCounter;
use crate::errors::ErrorMonitor;
use crate::kernel::{Dispatch, Kernel};

/// The most storage buffers that one of the host's kernels binds.
const STORAGE_BUFFERS: u32 = 10;
/// Buffers and uniforms are sized in vectors of this many bytes.
const VECTOR_BYTES: usize = 16;
/// wgpu holds a copy of every write until the device is waited for, so large writes go in pieces of
/// this size, each with a wait.
const STAGING_BYTES: usize = 32 << 20;
// A system's watchdog ends a submission that takes a few seconds, so a long call is cut into
// several submissions at either of these limits.
const SUBMISSION_DISPATCHES: usize = 256;
const SUBMISSION_WORKGROUPS: u64 = 1 << 18;

/// An open adapter.
pub struct Wgpu {
    /// The adapter's limits. They may be lowered before the device is given to a backend.
    pub properties: DeviceProperties,
    device: wgpu::Device,
    queue: wgpu::Queue,
    counter: PassCounter,
    pending: Mutex<Pending>,
    errors: ErrorMonitor,
}

/// The work that waits to be submitted with the next read, so that a short call is one submission.
#[derive(Default)]
struct Pending {
    encoder: Option<CommandEncoder>,
    /// The bytes that have been written since the device was last waited for.
    staged_bytes: usize,
    /// The last read's mappable buffer, which the next read uses if it is large enough.
    readback: Option<Buffer>,
    /// The compute passes that have been encoded. The count wraps around, as the device's does.
    passes: u32,
    passes_at_last_read: u32,
}

impl Wgpu {
    /// Opens the adapter that has this index in [`list`](crate::list), with all its limits.
    pub fn open(index: usize) -> Result<Self> {
        let Some(adapter) = adapter::enumerate()?.into_iter().nth(index) else {
            return Err(Error::failed("there is no such adapter"));
        };
        let limits = adapter.limits();
        let bindable = limits.max_storage_buffers_per_shader_stage;
        require!(
            bindable >= STORAGE_BUFFERS,
            "its shaders bind {bindable} buffers, not {STORAGE_BUFFERS}; update its driver"
        );
        let max_buffer = limits
            .max_storage_buffer_binding_size
            .min(limits.max_buffer_size)
            .min(u32::MAX.into()) as usize;
        let properties = DeviceProperties {
            description: format!("wgpu:{index} ({})", adapter::describe(&adapter.get_info())),
            language: Language::Wgsl,
            tensor_cores: false,
            has_queues: false,
            max_buffer: max_buffer / VECTOR_BYTES * VECTOR_BYTES,
            // wgpu does not tell how much memory there is. It refuses a buffer that would not fit,
            // which is handled like a budget that is used up.
            memory: usize::MAX,
        };
        let descriptor = wgpu::DeviceDescriptor {
            required_limits: limits,
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|error| Error::failed(format!("{error}; update its driver")))?;
        let errors = ErrorMonitor::install(&device);
        let counter = PassCounter::new(&device);
        Ok(Self {
            properties,
            device,
            queue,
            counter,
            pending: Mutex::default(),
            errors,
        })
    }

    fn create_buffer(&self, bytes: usize, usage: BufferUsages) -> Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage,
            mapped_at_creation: false,
        })
    }

    /// Runs `work` under the lock. An error that wgpu reports comes before an error of `work`.
    fn with_pending(&self, work: impl FnOnce(&mut Pending) -> Result<()>) -> Result<()> {
        self.errors.check(|| {
            let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
            work(&mut pending)
        })?
    }

    fn encoder<'a>(&self, pending: &'a mut Pending) -> &'a mut CommandEncoder {
        pending
            .encoder
            .get_or_insert_with(|| self.device.create_command_encoder(&Default::default()))
    }

    fn encode_pass(&self, pending: &mut Pending, dispatches: &[Dispatch]) {
        pending.passes = pending.passes.wrapping_add(1);
        let mut pass = self
            .encoder(pending)
            .begin_compute_pass(&Default::default());
        for dispatch in dispatches {
            dispatch.encode(&mut pass);
        }
        self.counter.increment(&mut pass);
    }

    fn submit(&self, pending: &mut Pending) {
        let commands = pending.encoder.take().map(CommandEncoder::finish);
        self.queue.submit(commands);
    }

    fn wait(&self, pending: &mut Pending) -> Result<()> {
        pending.staged_bytes = 0;
        self.device
            .poll(wgpu::PollType::wait_indefinitely())
            .map_err(Error::failed)?;
        Ok(())
    }

    fn take_readback_buffer(&self, pending: &mut Pending, bytes: usize) -> Buffer {
        if let Some(buffer) = pending.readback.take()
            && buffer.size() >= bytes as u64
        {
            return buffer;
        }
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        self.create_buffer(bytes.next_power_of_two(), usage)
    }

    /// Reads a buffer together with the device's count of passes, and checks that count.
    fn read_and_verify(
        &self,
        pending: &mut Pending,
        buffer: &Buffer,
        out: &mut [u8],
    ) -> Result<()> {
        // The count must differ from the one that the last read left in the readback buffer.
        if pending.passes == pending.passes_at_last_read {
            self.encode_pass(pending, &[]);
        }
        pending.passes_at_last_read = pending.passes;

        let data_bytes = out.len().max(WORD_BYTES);
        let total_bytes = data_bytes + PassCounter::BYTES;
        let readback = self.take_readback_buffer(pending, total_bytes);
        let encoder = self.encoder(pending);
        encoder.copy_buffer_to_buffer(buffer, 0, &readback, 0, data_bytes as u64);
        self.counter.copy_to(encoder, &readback, data_bytes);
        self.submit(pending);

        // The callback ignores a failure to map, since getting the range then fails too.
        readback.map_async(wgpu::MapMode::Read, ..total_bytes as u64, drop);
        self.wait(pending)?;
        let mapped = readback
            .get_mapped_range(..total_bytes as u64)
            .map_err(Error::failed)?;
        if mapped[data_bytes..] != pending.passes.to_le_bytes() {
            // Every request's state on the device is now in doubt.
            return Err(self.errors.mark_lost("the device dropped some of its work"));
        }
        out.copy_from_slice(&mapped[..out.len()]);
        drop(mapped);
        readback.unmap();
        pending.readback = Some(readback);
        Ok(())
    }
}

/// How many of the dispatches go in the next submission: at least one, unless there is none.
fn submission_length(dispatches: &[Dispatch]) -> usize {
    let mut workgroups = 0;
    for (count, dispatch) in dispatches.iter().enumerate() {
        if count == SUBMISSION_DISPATCHES || workgroups >= SUBMISSION_WORKGROUPS {
            return count;
        }
        workgroups += dispatch.workgroups();
    }
    dispatches.len()
}

impl Device for Wgpu {
    type Buffer = Buffer;
    type Kernel = Kernel;
    /// wgpu cannot reuse a command buffer, but it can reuse everything that goes into one.
    type Recording = Vec<Dispatch>;

    fn properties(&self) -> &DeviceProperties {
        &self.properties
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.errors.check(|| self.create_buffer(bytes, usage))
    }

    fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.with_pending(|pending| {
            // wgpu puts a write before all the commands of its submission, so earlier commands
            // must be submitted first.
            if pending.encoder.is_some() {
                self.submit(pending);
            }
            for (index, piece) in bytes.chunks(STAGING_BYTES).enumerate() {
                let piece_offset = offset + index * STAGING_BYTES;
                self.queue.write_buffer(buffer, piece_offset as u64, piece);
                pending.staged_bytes += piece.len();
                if pending.staged_bytes >= STAGING_BYTES {
                    self.submit(pending);
                    self.wait(pending)?;
                }
            }
            Ok(())
        })
    }

    fn zero(&self, buffer: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        self.with_pending(|pending| {
            let encoder = self.encoder(pending);
            encoder.clear_buffer(buffer, offset as u64, Some(bytes as u64));
            Ok(())
        })
    }

    fn copy(
        &self,
        from: BufferOffset<Buffer>,
        to: BufferOffset<Buffer>,
        bytes: usize,
    ) -> Result<()> {
        let from_offset = from.offset as u64;
        let to_offset = to.offset as u64;
        let size = bytes as u64;
        self.with_pending(|pending| {
            let encoder = self.encoder(pending);
            if from.buffer == to.buffer {
                // wgpu does not copy within a buffer.
                let usage = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
                let staging = self.create_buffer(bytes, usage);
                encoder.copy_buffer_to_buffer(from.buffer, from_offset, &staging, 0, size);
                encoder.copy_buffer_to_buffer(&staging, 0, to.buffer, to_offset, size);
                return Ok(());
            }
            encoder.copy_buffer_to_buffer(from.buffer, from_offset, to.buffer, to_offset, size);
            // The wait lets a growing KV cache free each old layer before it takes a new one.
            self.submit(pending);
            self.wait(pending)
        })
    }

    fn read(&self, buffer: &Buffer, out: &mut [u8]) -> Result<()> {
        self.with_pending(|pending| self.read_and_verify(pending, buffer, out))
    }

    fn finish(&self) -> Result<()> {
        self.with_pending(|pending| {
            self.submit(pending);
            self.wait(pending)
        })
    }

    fn compile(&self, source: &Source) -> Result<Kernel> {
        Kernel::compile(&self.device, &self.errors, source)
    }

    fn record(&self, launches: Vec<Launch<Self>>, _capture: bool) -> Result<Self::Recording> {
        // One uniform buffer holds the integers of all the launches, each in a slot of equal size.
        let alignment = self.device.limits().min_uniform_buffer_offset_alignment as usize;
        let most_integers = launches.iter().map(|launch| launch.integers.len()).max();
        let slot_bytes =
            (WORD_BYTES * most_integers.unwrap_or(1)).next_multiple_of(alignment.max(VECTOR_BYTES));
        let slot_words = slot_bytes / WORD_BYTES;
        let mut integers = vec![0; slot_words * launches.len().max(1)];
        for (slot, launch) in integers.chunks_mut(slot_words).zip(&launches) {
            slot[..launch.integers.len()].copy_from_slice(&launch.integers);
        }
        let bytes: &[u8] = bytemuck::cast_slice(&integers);
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let uniforms = self
            .errors
            .check(|| self.create_buffer(bytes.len(), usage))?;
        self.write(&uniforms, 0, bytes)?;

        self.errors.check(|| {
            let mut dispatches = Vec::with_capacity(launches.len());
            for (index, launch) in launches.iter().enumerate() {
                let slot = wgpu::BufferBinding {
                    buffer: &uniforms,
                    offset: (index * slot_bytes) as u64,
                    size: NonZeroU64::new(slot_bytes as u64),
                };
                let kernel = launch.kernel;
                dispatches.push(kernel.bind(&self.device, slot, &launch.buffers, launch.blocks));
            }
            dispatches
        })
    }

    fn replay(&self, recording: &Self::Recording) -> Result<()> {
        self.with_pending(|pending| {
            let mut remaining = recording.as_slice();
            while !remaining.is_empty() {
                let length = submission_length(remaining);
                self.encode_pass(pending, &remaining[..length]);
                remaining = &remaining[length..];
                // The last part waits, and is submitted with the next read.
                if !remaining.is_empty() {
                    self.submit(pending);
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INCREMENT: &str = "
        @group(0) @binding(1) var<storage, read_write> value: u32;
        @compute @workgroup_size(1) fn run() { value += 1u; }";

    #[test]
    fn a_submission_that_fails_in_silence_is_an_error_and_not_an_old_result() {
        let Ok(device) = Wgpu::open(0) else {
            assert!(
                std::env::var_os("DESCANT_REQUIRE_TOOLS").is_none(),
                "this test needs a Vulkan adapter"
            );
            eprintln!("skipped: there is no adapter");
            return;
        };
        let source = Source {
            name: "increment".into(),
            text: INCREMENT.into(),
            threads: 1,
            shared_bytes: 0,
            writes: vec![true],
        };
        let kernel = device.compile(&source).unwrap();
        let value = device.allocate(WORD_BYTES).unwrap();
        let count = 2 * SUBMISSION_DISPATCHES + 1;
        let launches = (0..count).map(|_| Launch {
            kernel: &kernel,
            blocks: 1,
            buffers: vec![&value],
            integers: vec![0],
        });
        let recording = device.record(launches.collect(), false).unwrap();
        let mut result = [0; WORD_BYTES];
        device.replay(&recording).unwrap();
        device.read(&value, &mut result).unwrap();
        assert_eq!(u32::from_le_bytes(result), count as u32);

        device.replay(&recording).unwrap();
        // To wgpu's caller, a command buffer that Metal gives up on looks like one that never ran.
        device.pending.lock().unwrap().encoder = None;
        let error = device.read(&value, &mut result).unwrap_err();
        assert!(error.message.contains("dropped"), "{error}");
    }
}
