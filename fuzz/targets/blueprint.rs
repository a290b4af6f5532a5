//! Fuzzes a plugin's blueprint. The passes that every backend shares must cope with whatever the
//! checks at load accept.
#![no_main]

// This module is included by path, so that the runtime is not built.
#[allow(dead_code)]
#[path = "../../engine/crates/runtime/src/route.rs"]
mod route;

use descant_backend::fuse::{self, Fusions};
use descant_backend::{Extents, Program};
use plugin_api::op::{Extent, Input};
use plugin_api::{Blueprint, Kind, Rows};

/// A program with a wider input than this is not given inputs, which would take too much memory.
const MAX_INPUT_CHANNELS: usize = 1024;
/// The length of each input that can have more than one row.
const INPUT_ROWS: usize = 12;
/// How many positions each KV cache already holds.
const CACHED_POSITIONS: usize = 5;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(model) = serde_json::from_slice::<Blueprint>(json) else {
        return;
    };
    // The route may be refused, but finding it must not panic.
    let _ = route::Route::of(&model);
    for described in &model.programs {
        if let Ok(program) = Program::new(&model, &described.graph, described.traits) {
            check_fusion(&model, &program, &Fusions::default());
            check_fusion(&model, &program, &all_fusions(&program));
            measure(&model, &program);
        }
    }
});

// Three mutations in four change a JSON value. The fourth is libFuzzer's own, and changes bytes.
libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, max_len: usize, seed: u32| {
    if !seed.is_multiple_of(4)
        && let Some(json) = descant_fuzz::json::mutate(&bytes[..len], seed)
        && json.len() <= max_len
    {
        bytes[..json.len()].copy_from_slice(&json);
        return json.len();
    }
    libfuzzer_sys::fuzzer_mutate(bytes, len, max_len)
});

fn all_fusions(program: &Program) -> Fusions {
    Fusions {
        prologue: true,
        second_residual: true,
        norm: true,
        gate: true,
        rope: true,
        kernels: (0..program.customs.len()).collect(),
    }
}

/// Asserts that the fused steps make each value before it is read, and make every output.
fn check_fusion(model: &Blueprint, program: &Program, fusions: &Fusions) {
    let mut is_made = vec![false; program.nodes.len()];
    for (value, _) in &program.inputs {
        is_made[value.0] = true;
    }
    for step in fuse::steps(model, program, fusions) {
        assert!(
            step.reads().all(|value| is_made[value.0]),
            "{step:?} reads what no step has made"
        );
        is_made[step.output.0] = true;
    }
    assert!(
        program.outputs.iter().all(|value| is_made[value.0]),
        "no step makes an output"
    );
}

/// Measures a call with inputs of zeros. The call may be refused, but must not panic.
fn measure(model: &Blueprint, program: &Program) {
    let mut inputs = Vec::new();
    for (_, input) in &program.inputs {
        if input.channels > MAX_INPUT_CHANNELS {
            return;
        }
        inputs.push(zeros(input));
    }
    program.check_and_count_steps(&inputs).unwrap();
    let positions = vec![CACHED_POSITIONS; model.caches.len()];
    let _ = Extents::measure(model, program, &inputs, &positions, true);
}

fn zeros(input: &Input) -> Rows {
    let rows = match input.extent {
        Extent::One => 1,
        _ => INPUT_ROWS,
    };
    let len = rows * input.channels;
    match input.kind {
        Kind::Floats => Rows::floats(input.channels, vec![0.0; len]),
        Kind::Ids => Rows::ids(input.channels, vec![0; len]),
    }
}
