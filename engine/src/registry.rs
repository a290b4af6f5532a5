//! The only file of the engine that names a model or links a backend.
//!
//! The tests and the examples include this file by its path, so it must use no other module of the
//! binary.

use std::sync::Arc;

use descant_backend::Resources;
use descant_cpu::{Cpu, Isa};
use descant_gpu_core::{Gpu, NullDevice};
use descant_reference::Reference;
use descant_runtime::{GpuKind, Registry};
use plugin_api::linked_table;

/// The checkpoint to load when the user names none.
pub const DEFAULT_MODEL: &str = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice";
/// The default checkpoint for making a voice from a description.
pub const DESIGN_MODEL: &str = "Qwen/Qwen3-TTS-12Hz-1.7B-VoiceDesign";
/// The default checkpoint for a request that clones a clip or uses a stored voice.
pub const CLONING_MODEL: &str = "Qwen/Qwen3-TTS-12Hz-0.6B-Base";
/// The speech recogniser that a command fetches when it needs one and the user names none.
pub const RECOGNISER_MODEL: &str = "openai/whisper-base";
/// The short name of the model with the smallest download, which is faster than real time on any
/// CPU. It is suggested when another model cannot be fetched, or is too slow.
pub const SMALLEST_MODEL: &str = "piper";

/// The CPU backend, with the best instruction set that this processor has.
pub fn cpu(threads: usize) -> Cpu {
    Cpu::new(threads, Isa::detect())
}

/// The backends and plugins that are linked into the binary.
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
        auto_needs_gpu: false,
        onnx: descant_onnx::open,
        linked_plugins: vec![
            linked_table::<qwen3_tts_model::Qwen3Tts>(),
            linked_table::<cosyvoice3_model::CosyVoice3>(),
            linked_table::<chat_llm_model::ChatLlm>(),
            linked_table::<moss_tts_model::MossTts>(),
            linked_table::<qwen2_5_omni_model::Qwen25Omni>(),
            linked_table::<piper_model::Piper>(),
            linked_table::<whisper_model::Whisper>(),
        ],
        cache_folder: descant_backend::cache_folder(),
        tap: None,
    }
}

/// The same plugins, with a device that computes nothing in place of the CPU and every GPU.
pub fn with_null_device() -> Registry {
    Registry {
        cpu: |threads| {
            let resources = Resources {
                threads,
                memory: None,
            };
            Arc::new(Gpu::new(NullDevice::default(), resources))
        },
        gpus: Vec::new(),
        ..registry()
    }
}
