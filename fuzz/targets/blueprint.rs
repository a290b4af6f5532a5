//! A plugin's blueprint. What the checks at load accept, the passes that every backend shares must cope with.
#![no_main]

// By path, so that the runtime is not built.
#[allow(dead_code)]
#[path = "../../engine/crates/runtime/src/route.rs"]
mod route;

use descant_backend::fuse::{self, Fusions};
use descant_backend::{Extents, Program};
use plugin_api::op::{Extent, Input};
use plugin_api::{Blueprint, Kind, Rows};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(model) = serde_json::from_slice::<Blueprint>(json) else {
        return;
    };
    let _ = route::Route::of(&model);
    for program in model
        .programs
        .iter()
        .flat_map(|program| Program::new(&model, &program.graph, program.traits))
    {
        exercise(&model, &program);
    }
});

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, max_len: usize, seed: u32| {
    let changed = (!seed.is_multiple_of(4))
        .then(|| descant_fuzz::json::mutate(&bytes[..len], seed))
        .flatten();
    let Some(json) = changed.filter(|json| json.len() <= max_len) else {
        return libfuzzer_sys::fuzzer_mutate(bytes, len, max_len);
    };
    bytes[..json.len()].copy_from_slice(&json);
    json.len()
});

fn exercise(model: &Blueprint, program: &Program) {
    let kernels = (0..program.customs.len()).collect();
    let all = Fusions {
        prologue: true,
        second_residual: true,
        norm: true,
        gate: true,
        rope: true,
        kernels,
    };
    for fusions in [Fusions::default(), all] {
        let mut is_made = vec![false; program.nodes.len()];
        program
            .inputs
            .iter()
            .for_each(|(value, _)| is_made[value.0] = true);
        for step in fuse::steps(model, program, &fusions) {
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
    if program
        .inputs
        .iter()
        .all(|(_, input)| input.channels <= 1024)
    {
        let inputs: Vec<_> = program
            .inputs
            .iter()
            .map(|(_, input)| zeros(input))
            .collect();
        program.steps(&inputs).unwrap();
        let _ = Extents::measure(model, program, &inputs, &vec![5; model.caches.len()], true);
    }
}

fn zeros(input: &Input) -> Rows {
    let len = input.channels * if input.extent == Extent::One { 1 } else { 12 };
    match input.kind {
        Kind::Floats => Rows::floats(input.channels, vec![0.0; len]),
        Kind::Ids => Rows::ids(input.channels, vec![0; len]),
    }
}
