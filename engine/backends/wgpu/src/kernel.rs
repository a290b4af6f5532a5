//! Compiles a kernel, and binds it to its arguments.
//!
//! Binding 0 is a uniform buffer with the kernel's integers. Its storage buffers follow, in order.

use descant_gpu_core::Source;
use plugin_api::{Error, Result};
use wgpu::{
    BindGroup, BindGroupEntry, BindGroupLayout, BindGroupLayoutEntry, BindingResource, Buffer,
    BufferBinding, BufferBindingType, CompilationMessageType, ComputePass, ComputePipeline,
    ShaderModule,
};

use crate::errors::{ErrorMonitor, one_line};

/// A compute pipeline, with the layout of its arguments.
pub struct Kernel {
    pipeline: ComputePipeline,
    layout: BindGroupLayout,
}

/// A kernel with its arguments and its grid, ready to go into any compute pass.
pub struct Dispatch {
    pipeline: ComputePipeline,
    bind_group: BindGroup,
    workgroups_x: u32,
    workgroups_y: u32,
}

impl Kernel {
    pub(crate) fn compile(
        device: &wgpu::Device,
        errors: &ErrorMonitor,
        source: &Source,
    ) -> Result<Self> {
        let module = compile_module(device, errors, source)?;
        let label = Some(source.name.as_str());
        let mut entries = vec![layout_entry(0, BufferBindingType::Uniform)];
        for (binding, writes) in (1..).zip(&source.writes) {
            let storage = BufferBindingType::Storage { read_only: !writes };
            entries.push(layout_entry(binding, storage));
        }
        errors.check(|| {
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label,
                entries: &entries,
            });
            let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&layout)],
                immediate_size: 0,
            });
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&pipeline_layout),
                module: &module,
                entry_point: Some("run"),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
            Self { pipeline, layout }
        })
    }

    pub(crate) fn bind(
        &self,
        device: &wgpu::Device,
        integers: BufferBinding,
        buffers: &[&Buffer],
        workgroups: u32,
    ) -> Dispatch {
        let mut entries = vec![BindGroupEntry {
            binding: 0,
            resource: BindingResource::Buffer(integers),
        }];
        for (binding, buffer) in (1..).zip(buffers) {
            entries.push(BindGroupEntry {
                binding,
                resource: buffer.as_entire_binding(),
            });
        }
        let bind_group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.layout,
            entries: &entries,
        });
        // A grid that is too long for one axis is folded into two. The kernels' prelude unfolds it.
        let max_per_axis = device.limits().max_compute_workgroups_per_dimension;
        let workgroups_y = workgroups.div_ceil(max_per_axis);
        Dispatch {
            pipeline: self.pipeline.clone(),
            bind_group,
            workgroups_x: workgroups.div_ceil(workgroups_y),
            workgroups_y,
        }
    }
}

impl Dispatch {
    pub(crate) fn workgroups(&self) -> u64 {
        u64::from(self.workgroups_x) * u64::from(self.workgroups_y)
    }

    pub(crate) fn encode(&self, pass: &mut ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[]);
        pass.dispatch_workgroups(self.workgroups_x, self.workgroups_y, 1);
    }
}

fn layout_entry(binding: u32, ty: BufferBindingType) -> BindGroupLayoutEntry {
    BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    }
}

#[allow(unsafe_code)]
fn compile_module(
    device: &wgpu::Device,
    errors: &ErrorMonitor,
    source: &Source,
) -> Result<ShaderModule> {
    let descriptor = wgpu::ShaderModuleDescriptor {
        label: Some(&source.name),
        source: wgpu::ShaderSource::Wgsl(source.text.as_str().into()),
    };
    // A bounded loop cannot be unrolled, and then a tile's sums do not stay in registers.
    let checks = wgpu::ShaderRuntimeChecks {
        force_loop_bounding: false,
        ..wgpu::ShaderRuntimeChecks::checked()
    };
    // The module is kept even on failure, since it holds the compiler's messages.
    let mut module = None;
    let outcome = errors.check(|| {
        // SAFETY: the host's loops all end, and a plugin is trusted native code. Memory accesses
        // stay checked.
        module = Some(unsafe { device.create_shader_module_trusted(descriptor, checks) });
    });
    let module = module.ok_or_else(|| Error::failed("wgpu gave no module"))?;
    match outcome {
        Ok(()) => Ok(module),
        // wgpu's own error says only that compiling failed.
        Err(error) => Err(first_compiler_error(&module).unwrap_or(error)),
    }
}

fn first_compiler_error(module: &ShaderModule) -> Option<Error> {
    let messages = pollster::block_on(module.get_compilation_info()).messages;
    let error = messages
        .into_iter()
        .find(|message| message.message_type == CompilationMessageType::Error)?;
    Some(Error::failed(one_line(error.message)))
}
