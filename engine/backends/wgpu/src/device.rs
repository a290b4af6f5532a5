//! The [`Device`] seam over wgpu.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use descant_gpu_core::{Device, Language, Launch, Source, Traits};
use plugin_api::{Error, Result, require};
use wgpu::{
    BindGroup, BindGroupEntry, BindGroupLayout, BindingResource, Buffer, BufferBindingType,
    BufferUsages, CommandEncoder, ComputePipeline, ErrorFilter,
};

use crate::counter::PassCounter;

/// The most that one of the host's kernels binds.
const STORAGE_BUFFERS: u32 = 10;
/// Larger writes go in pieces of this size, each waited for: wgpu holds a copy of every write until then.
const STAGING_BYTES: usize = 32 << 20;
/// A system's watchdog ends a submission that takes a few seconds, so a long call is cut at either of these.
const SUBMISSION_LAUNCHES: usize = 256;
const SUBMISSION_BLOCKS: u64 = 1 << 18;

/// A kernel, its buffers, and its blocks across and down.
type Dispatch = (ComputePipeline, BindGroup, [u32; 2]);

pub struct Wgpu {
    pub traits: Traits,
    device: wgpu::Device,
    queue: wgpu::Queue,
    counter: PassCounter,
    /// What is to be submitted with the next read, so that a short call is one submission.
    pending: Mutex<Pending>,
    /// An error outside any scope, or the loss of the device.
    fault: Arc<OnceLock<String>>,
}

#[derive(Default)]
struct Pending {
    commands: Option<CommandEncoder>,
    staged_bytes: usize,
    readback: Option<Buffer>,
    /// The compute passes that have been given to the device. It wraps around, as the device's count does.
    passes: u32,
    passes_at_last_read: u32,
}

impl Wgpu {
    pub fn open(index: usize) -> Result<Self> {
        let adapter = crate::adapters()?
            .into_iter()
            .nth(index)
            .ok_or_else(|| Error::failed("there is no such adapter"))?;
        let limits = adapter.limits();
        let bindable = limits.max_storage_buffers_per_shader_stage;
        require!(
            bindable >= STORAGE_BUFFERS,
            "its shaders bind {bindable} buffers, not {STORAGE_BUFFERS}; update its driver"
        );
        let traits = Traits {
            description: format!("wgpu:{index} ({})", crate::describe(&adapter.get_info())),
            language: Language::Wgsl,
            tensor_cores: false,
            max_buffer: limits
                .max_storage_buffer_binding_size
                .min(limits.max_buffer_size)
                .min(u32::MAX.into()) as usize
                & !15,
            // wgpu cannot tell. An allocation that fails is handled like a budget that is used up.
            memory: usize::MAX,
        };
        let memory_hints = wgpu::MemoryHints::MemoryUsage;
        let wanted = wgpu::DeviceDescriptor {
            required_limits: limits,
            memory_hints,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&wanted))
            .map_err(|error| Error::failed(format!("{error}; update its driver")))?;

        // Left alone, wgpu panics on an error.
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(one_line(error))));
        device.set_device_lost_callback(move |_, why| {
            _ = on_loss.set(format!("the device was lost: {why}"))
        });
        let counter = PassCounter::new(&device);
        Ok(Self {
            traits,
            device,
            queue,
            counter,
            pending: Mutex::default(),
            fault,
        })
    }

    /// Turns what wgpu reports during `work` into an error.
    fn checked<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let filters = [
            ErrorFilter::Internal,
            ErrorFilter::OutOfMemory,
            ErrorFilter::Validation,
        ];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let errors: Vec<_> = scopes
            .into_iter()
            .rev()
            .filter_map(|scope| pollster::block_on(scope.pop()))
            .collect();
        let error = self
            .fault
            .get()
            .cloned()
            .or(errors.into_iter().next_back().map(one_line));
        error.map_or(Ok(result), |error| Err(Error::failed(error)))
    }

    fn module(&self, source: &Source) -> Result<wgpu::ShaderModule> {
        let text = wgpu::ShaderSource::Wgsl(source.text.as_str().into());
        let described = wgpu::ShaderModuleDescriptor {
            label: Some(&source.name),
            source: text,
        };
        // A bounded loop cannot be unrolled, and then a tile's sums do not stay in registers.
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        let mut module = None;
        #[allow(unsafe_code)]
        let made = self.checked(|| {
            // SAFETY: the host's loops all end, and a plugin is trusted native code. Accesses stay checked.
            module = Some(unsafe { self.device.create_shader_module_trusted(described, checks) });
        });
        // The error itself says only that there is one.
        let messages = module
            .iter()
            .flat_map(|module| pollster::block_on(module.get_compilation_info()).messages);
        let mut errors =
            messages.filter(|message| message.message_type == wgpu::CompilationMessageType::Error);
        made.map_err(|error| {
            errors
                .next()
                .map_or(error, |detail| Error::failed(one_line(detail.message)))
        })?;
        module.ok_or_else(|| Error::failed("wgpu gave no module"))
    }

    fn buffer(&self, bytes: usize, usage: BufferUsages) -> Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage,
            mapped_at_creation: false,
        })
    }

    fn with_pending<T>(&self, work: impl FnOnce(&mut Pending) -> T) -> Result<T> {
        self.checked(|| work(&mut self.pending.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    fn commands<'a>(&self, pending: &'a mut Pending) -> &'a mut CommandEncoder {
        pending
            .commands
            .get_or_insert_with(|| self.device.create_command_encoder(&Default::default()))
    }

    fn add_pass(&self, pending: &mut Pending, dispatches: &[Dispatch]) {
        pending.passes = pending.passes.wrapping_add(1);
        let mut pass = self
            .commands(pending)
            .begin_compute_pass(&Default::default());
        for (pipeline, group, [across, down]) in dispatches {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(*across, *down, 1);
        }
        self.counter.count(&mut pass);
    }

    fn submit(&self, pending: &mut Pending) {
        self.queue
            .submit(pending.commands.take().map(CommandEncoder::finish));
    }

    fn wait(&self, pending: &mut Pending) -> Result<()> {
        pending.staged_bytes = 0;
        self.device
            .poll(wgpu::PollType::wait_indefinitely())
            .map(drop)
            .map_err(Error::failed)
    }
}

/// How many of the dispatches go in the next submission. It is at least one, unless there is none.
fn submission_length(dispatches: &[Dispatch]) -> usize {
    let mut blocks = 0;
    let has_room = |(_, _, [across, down]): &&Dispatch| {
        let was_full = blocks >= SUBMISSION_BLOCKS;
        blocks += u64::from(*across) * u64::from(*down);
        !was_full
    };
    dispatches
        .iter()
        .take(SUBMISSION_LAUNCHES)
        .take_while(has_room)
        .count()
}

fn one_line(error: impl ToString) -> String {
    error
        .to_string()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

impl Device for Wgpu {
    type Buffer = Buffer;
    type Kernel = (ComputePipeline, BindGroupLayout);
    /// wgpu cannot reuse a command buffer, but it can everything that goes into one.
    type Recording = Vec<Dispatch>;

    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.checked(|| {
            self.buffer(
                bytes,
                BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
            )
        })
    }

    fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.with_pending(|pending| {
            // A write goes before all the commands of its submission.
            if pending.commands.is_some() {
                self.submit(pending);
            }
            for (offset, piece) in (offset..)
                .step_by(STAGING_BYTES)
                .zip(bytes.chunks(STAGING_BYTES))
            {
                self.queue.write_buffer(buffer, offset as u64, piece);
                pending.staged_bytes += piece.len();
                if pending.staged_bytes >= STAGING_BYTES {
                    self.submit(pending);
                    self.wait(pending)?;
                }
            }
            Ok(())
        })?
    }

    fn zero(&self, buffer: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        self.with_pending(|pending| {
            self.commands(pending)
                .clear_buffer(buffer, offset as u64, Some(bytes as u64))
        })
    }

    fn copy(
        &self,
        (from, source): (&Buffer, usize),
        (to, target): (&Buffer, usize),
        bytes: usize,
    ) -> Result<()> {
        let [source, target, size] = [source, target, bytes].map(|count| count as u64);
        self.with_pending(|pending| {
            if from == to {
                // wgpu does not copy within a buffer.
                let between = self.buffer(bytes, BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
                self.commands(pending)
                    .copy_buffer_to_buffer(from, source, &between, 0, size);
                self.commands(pending)
                    .copy_buffer_to_buffer(&between, 0, to, target, size);
                return Ok(());
            }
            // Waited for, so that a cache that grows frees each old layer before it takes the next new one.
            self.commands(pending)
                .copy_buffer_to_buffer(from, source, to, target, size);
            self.submit(pending);
            self.wait(pending)
        })?
    }

    fn read(&self, buffer: &Buffer, out: &mut [u8]) -> Result<()> {
        let bytes = out.len().max(4);
        let with_count = bytes + PassCounter::BYTES;
        self.with_pending(|pending| {
            // The count must differ from the one that the last read left in the readback buffer.
            if pending.passes == pending.passes_at_last_read {
                self.add_pass(pending, &[]);
            }
            pending.passes_at_last_read = pending.passes;
            let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
            let kept = pending
                .readback
                .take()
                .filter(|readback| readback.size() >= with_count as u64);
            let readback =
                kept.unwrap_or_else(|| self.buffer(with_count.next_power_of_two(), usage));
            let commands = self.commands(pending);
            commands.copy_buffer_to_buffer(buffer, 0, &readback, 0, bytes as u64);
            commands.copy_buffer_to_buffer(
                &self.counter.buffer,
                0,
                &readback,
                bytes as u64,
                PassCounter::BYTES as u64,
            );
            self.submit(pending);
            // If the mapping fails, so does getting its range.
            readback.map_async(wgpu::MapMode::Read, ..with_count as u64, drop);
            self.wait(pending)?;
            let mapped = readback
                .get_mapped_range(..with_count as u64)
                .map_err(Error::failed)?;
            if mapped[bytes..] != pending.passes.to_le_bytes() {
                // Every request's state on the device is now in doubt, so the device counts as lost.
                return Err(Error::failed(
                    self.fault
                        .get_or_init(|| "the device dropped some of its work".into()),
                ));
            }
            out.copy_from_slice(&mapped[..out.len()]);
            drop(mapped);
            readback.unmap();
            pending.readback = Some(readback);
            Ok(())
        })?
    }

    fn compile(&self, source: &Source) -> Result<Self::Kernel> {
        let buffers = source
            .writes
            .iter()
            .map(|writes| BufferBindingType::Storage { read_only: !writes });
        let entry = |(ty, binding)| {
            let ty = wgpu::BindingType::Buffer {
                ty,
                has_dynamic_offset: false,
                min_binding_size: None,
            };
            wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty,
                count: None,
            }
        };
        let entries: Vec<_> = [BufferBindingType::Uniform]
            .into_iter()
            .chain(buffers)
            .zip(0..)
            .map(entry)
            .collect();
        let (device, label, module) = (
            &self.device,
            Some(source.name.as_str()),
            self.module(source)?,
        );
        self.checked(|| {
            let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label,
                entries: &entries,
            });
            let layout = wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&group)],
                immediate_size: 0,
            };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&device.create_pipeline_layout(&layout)),
                module: &module,
                entry_point: Some("run"),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
            (pipeline, group)
        })
    }

    fn record(&self, launches: Vec<Launch<Self>>, _capture: bool) -> Result<Self::Recording> {
        let limits = self.device.limits();
        let longest = launches
            .iter()
            .map(|launch| 4 * launch.numbers.len())
            .max()
            .unwrap_or(1);
        let stride =
            longest.next_multiple_of(limits.min_uniform_buffer_offset_alignment.max(16) as usize);
        let mut numbers = vec![0; stride / 4 * launches.len().max(1)];
        for (slot, launch) in numbers.chunks_mut(stride / 4).zip(&launches) {
            slot[..launch.numbers.len()].copy_from_slice(&launch.numbers);
        }
        let uniforms = self.checked(|| {
            self.buffer(
                4 * numbers.len(),
                BufferUsages::UNIFORM | BufferUsages::COPY_DST,
            )
        })?;
        self.write(&uniforms, 0, bytemuck::cast_slice(&numbers))?;

        let bind = |(index, launch): (usize, Launch<Self>)| {
            let (pipeline, layout) = launch.kernel;
            let own = wgpu::BufferBinding {
                buffer: &uniforms,
                offset: (index * stride) as u64,
                size: NonZeroU64::new(stride as u64),
            };
            let resources = [BindingResource::Buffer(own)]
                .into_iter()
                .chain(launch.buffers.into_iter().map(Buffer::as_entire_binding));
            let entries: Vec<_> = resources
                .zip(0..)
                .map(|(resource, binding)| BindGroupEntry { binding, resource })
                .collect();
            let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries,
            });
            let folds = launch
                .blocks
                .div_ceil(limits.max_compute_workgroups_per_dimension);
            (
                pipeline.clone(),
                group,
                [launch.blocks.div_ceil(folds), folds],
            )
        };
        self.checked(|| launches.into_iter().enumerate().map(bind).collect())
    }

    fn replay(&self, recording: &Self::Recording) -> Result<()> {
        self.with_pending(|pending| {
            let mut rest = &recording[..];
            while !rest.is_empty() {
                let part;
                (part, rest) = rest.split_at(submission_length(rest));
                self.add_pass(pending, part);
                if !rest.is_empty() {
                    self.submit(pending);
                }
            }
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
            return eprintln!("skipped: there is no adapter");
        };
        let source = Source {
            name: "increment".into(),
            text: INCREMENT.into(),
            threads: 1,
            writes: vec![true],
        };
        let kernel = device.compile(&source).unwrap();
        let value = device.allocate(4).unwrap();
        let launch = |_| Launch {
            kernel: &kernel,
            blocks: 1,
            buffers: vec![&value],
            numbers: vec![0],
        };
        let launches = 2 * SUBMISSION_LAUNCHES + 1;
        let recording = device
            .record((0..launches).map(launch).collect(), false)
            .unwrap();
        let mut result = [0; 4];
        device.replay(&recording).unwrap();
        device.read(&value, &mut result).unwrap();
        assert_eq!(u32::from_le_bytes(result), launches as u32);

        device.replay(&recording).unwrap();
        // To wgpu's caller, a command buffer that Metal gives up on looks the same as one that never ran.
        device.pending.lock().unwrap().commands = None;
        assert!(
            device
                .read(&value, &mut result)
                .unwrap_err()
                .message
                .contains("dropped")
        );
    }
}
