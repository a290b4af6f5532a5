//! Counts on the device the compute passes that have run to their end.
//!
//! wgpu does not report a Metal command buffer that fails. The outputs then keep what an earlier
//! call left in them, which may be another request's audio. So every readback carries this count,
//! and the host compares it with its own.

use wgpu::{BindGroup, Buffer, BufferUsages, CommandEncoder, ComputePass, ComputePipeline};

const SOURCE: &str = "
@group(0) @binding(0) var<storage, read_write> count: u32;

@compute @workgroup_size(1)
fn run() {
    count += 1u;
}
";

pub(crate) struct PassCounter {
    /// One 32-bit word, which starts at 0.
    buffer: Buffer,
    pipeline: ComputePipeline,
    group: BindGroup,
}

impl PassCounter {
    pub const BYTES: usize = 4;

    pub fn new(device: &wgpu::Device) -> Self {
        let label = Some("pass counter");
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        let buffer = device.create_buffer(&wgpu::BufferDescriptor {
            label,
            size: Self::BYTES as u64,
            usage,
            mapped_at_creation: false,
        });
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label,
            source: wgpu::ShaderSource::Wgsl(SOURCE.into()),
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &module,
            entry_point: Some("run"),
            compilation_options: Default::default(),
            cache: None,
        });
        let entries = [wgpu::BindGroupEntry {
            binding: 0,
            resource: buffer.as_entire_binding(),
        }];
        let layout = pipeline.get_bind_group_layout(0);
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label,
            layout: &layout,
            entries: &entries,
        });
        Self {
            buffer,
            pipeline,
            group,
        }
    }

    /// Copies the count to `offset` in another buffer.
    pub fn copy_to(&self, encoder: &mut CommandEncoder, to: &Buffer, offset: usize) {
        encoder.copy_buffer_to_buffer(&self.buffer, 0, to, offset as u64, Self::BYTES as u64);
    }

    /// Counts a pass. This must be the last work in the pass.
    pub fn increment(&self, pass: &mut ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
    }
}
