//! Budgets, growth, and the limits of an adapter.

use std::sync::Arc;

use descant_runtime::{GpuKind, Registry};
use descant_wgpu::Wgpu;

use super::*;

fn talker_on_cuda(more: &str) -> Deployment {
    Deployment::new(&format!(
        "precision = 'f32'\nbackend = 'cpu'\n\
         stages.talker = {{ backend = 'cuda', max_batch_rows = 32, prepared_streams = 0 }}\n{more}"
    ))
}

fn prompt_of(tokens: usize) -> Value {
    json!({"input": "7".repeat(tokens), "max_new_tokens": 3, "temperature": 0})
}

#[test]
fn memory_is_the_weights_and_the_caches_in_use_and_a_cache_survives_growing() {
    let Some(gpu) = Gpu::emulated() else { return };
    let talker = "stages.talker = { backend = 'cuda', max_batch_rows = 32, cache_memory = '0 MiB', \
        prepared_streams = 0 }";
    let deployment = Deployment::new(&format!("precision = 'f32'\nbackend = 'cpu'\n{talker}"));
    let server = deployment.serve(gpu, &[]);
    let cpu = Server::start(&["--model", deployment.folder.path(), "--precision", "f32"]);
    let tensors = read_tensors(deployment.folder.join(TALKER).as_ref());
    let weights = 4 * tensors
        .values()
        .map(|tensor| tensor.values.len())
        .sum::<usize>();
    // Two caches of two layers, with 1 KiB for each position, start with 512 positions each.
    let idle = *logged_numbers(&deployment.take_calls(), "holds")
        .last()
        .unwrap();
    assert!(
        idle < weights + (1 << 20) + (256 << 10),
        "{idle} bytes for {weights} of weights"
    );

    let snr = snr(
        &cpu.speak(&prompt_of(600)).samples(),
        &server.speak(&prompt_of(600)).samples(),
    );
    let calls = deployment.take_calls();
    assert!(snr > 70.0, "{snr:.1} dB");
    assert_eq!(count_calls(&calls, "copy"), 2);
    for held in logged_numbers(&calls, "holds") {
        assert!(held < idle + (900 << 10), "{held} bytes, from {idle} idle");
    }
}

#[test]
fn a_request_beyond_the_budget_is_refused_and_harms_no_other() {
    let Some(gpu) = Gpu::emulated() else { return };
    const BUDGET: usize = 2_400_000;
    let deployment = talker_on_cuda(&format!(
        "[devices]\ncuda.memory = '1 kB'\n'cuda:0'.memory = '{} kB'",
        BUDGET / 1000
    ));
    let server = deployment.serve(gpu, &[]);
    std::thread::scope(|scope| {
        let long = scope.spawn(|| server.speak(&prompt_of(2000)).error(503, None));
        let case = short_cases().remove(0);
        case.check_on(&server);
        assert_mentions(&long.join().unwrap(), &["memory budget of 2.3 MiB"]);
    });
    check_short_cases_on(&server);
    let held = logged_numbers(&deployment.take_calls(), "holds");
    let most = *held.iter().max().unwrap();
    assert!(most <= BUDGET, "{most} bytes at most");
    assert!(most > BUDGET / 10 * 9, "{most} bytes at most");
}

#[test]
fn weights_and_batches_are_split_to_an_adapters_largest_buffer() {
    let Some(_) = Gpu::wgpu() else { return };
    let open = |index, resources| {
        let mut device = Wgpu::open(index)?;
        // The text table is 104 KiB, the gate 80, and the head 272.
        device.properties.max_buffer = 64 << 10;
        Ok(Arc::new(descant_gpu_core::Gpu::new(device, resources)) as _)
    };
    let parts = Registry {
        gpus: vec![GpuKind {
            name: "wgpu",
            is_plausible: || true,
            list: descant_wgpu::list,
            open,
        }],
        ..registry()
    };
    let checkpoint = Folder::checkpoint("tiny-custom");
    let engine = load_with(
        checkpoint.path(),
        "precision = 'f32'\nbackend = 'cpu'\n\
         stages.talker = { backend = 'wgpu', kernels = 'host' }",
        &parts,
    );
    let replies: Vec<_> = short_cases()
        .into_iter()
        .map(|case| (start(&engine, &case.request, false), case))
        .collect();
    for (reply, case) in replies {
        case.assert_matches(&reply.collect().unwrap().0);
    }

    let error = start(&engine, &prompt_of(200), false)
        .collect()
        .unwrap_err();
    assert_mentions(&error.message, &["that the GPU allows"]);
}
