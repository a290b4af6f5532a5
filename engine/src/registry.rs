//! The only file of the engine that names a model or links a backend.

use std::sync::Arc;

use descant_cpu::{Cpu, Isa};
use descant_reference::Reference;
use descant_runtime::{GpuKind, Registry};
use plugin_api::linked_table;

pub const DEFAULT_MODEL: &str = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice";
pub const DESIGN_MODEL: &str = "Qwen/Qwen3-TTS-12Hz-1.7B-VoiceDesign";
pub const CLONING_MODEL: &str = "Qwen/Qwen3-TTS-12Hz-0.6B-Base";
pub const SMALLEST_MODEL: &str = "rhasspy/piper-voices";
pub const SMALLEST_CONFIG: &str = "configs/piper.toml";

pub fn cpu(threads: usize) -> Cpu {
    Cpu::new(threads, Isa::detect())
}

pub fn registry() -> Registry {
    Registry {
        cpu: |threads| Arc::new(cpu(threads)),
        reference: |_| Arc::new(Reference),
        gpus: vec![
            GpuKind {
                name: "cuda",
                is_plausible: || true,
                list: descant_cuda::list,
                open: descant_cuda::open,
            },
            GpuKind {
                name: "wgpu",
                is_plausible: descant_wgpu::is_plausible,
                list: descant_wgpu::list,
                open: descant_wgpu::open,
            },
        ],
        onnx: descant_onnx::open,
        linked_plugins: vec![
            linked_table::<qwen3_tts_model::Qwen3Tts>(),
            linked_table::<cosyvoice3_model::CosyVoice3>(),
            linked_table::<moss_tts_model::MossTts>(),
            linked_table::<qwen2_5_omni_model::Qwen25Omni>(),
            linked_table::<piper_model::Piper>(),
        ],
        cache_folder: descant_backend::cache_folder(),
        tap: None,
    }
}
