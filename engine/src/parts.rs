//! The only file of the engine that names a model or a backend.

use std::sync::Arc;

use descant_cpu::{Cpu, Isa};
use descant_reference::Reference;
use descant_runtime::{BackendKind, Parts};

pub const DEFAULT_MODEL: &str = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice";

pub fn cpu(threads: usize) -> Cpu {
    Cpu::new(threads, Isa::detect())
}

pub fn parts() -> Parts {
    Parts {
        backends: vec![
            BackendKind { name: "cpu", open: |threads| Arc::new(cpu(threads)) },
            BackendKind { name: "reference", open: |_| Arc::new(Reference) },
        ],
        linked_plugins: vec![plugin_api::linked_table::<qwen3_tts_model::Qwen3Tts>()],
        tap: None,
    }
}
