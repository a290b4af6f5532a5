//! What a GPU is asked to do under load, and how many bytes the tiled kernels load.

use std::sync::atomic::Ordering::SeqCst;

use super::*;

#[test]
fn nothing_is_allocated_or_recorded_on_the_way_to_64_streams() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let made_under_load = |is_prepared: bool| {
        let (engine, watch) = watched::load(&checkpoint);
        if is_prepared {
            engine.prepare_for_streams();
        }
        let counts = || [&watch.allocations, &watch.recordings].map(|count| count.swap(0, SeqCst));
        counts();
        for streams in [1, 3, 10, 30, 64] {
            let mut replies = Vec::new();
            for index in 0..streams {
                let text = "Hello. ".repeat(1 + index % 9);
                let request = json!({"input": text, "max_new_tokens": 40, "ignore_eos": true});
                replies.push(start(&engine, &request, true));
            }
            for reply in replies {
                reply.collect().unwrap();
            }
        }
        counts()
    };
    let unprepared = made_under_load(false);
    println!("unprepared, [allocations, recordings] under load are {unprepared:?}");
    assert!(!unprepared.contains(&0), "{unprepared:?}");
    assert_eq!(made_under_load(true), [0, 0]);
}

/// The bytes that each launch of a self-test's case copied to shared memory. The tiled kernels load
/// their weights, inputs, keys and values in no other way.
fn staged_bytes(gpu: Gpu, case: &str) -> Vec<usize> {
    let deployment = Deployment::new("");
    succeeds(&mut deployment.command(gpu, &["selftest", "--only", case]));
    logged_numbers(&deployment.take_calls(), "staged")
}

#[test]
fn a_matmul_of_1500_rows_does_50_flop_for_each_byte() {
    const FLOP: usize = 2 * 1500 * 32 * 512;
    let Some(gpu) = Gpu::emulated() else { return };
    let bytes = staged_bytes(gpu, "a product of 1500 rows");
    let intensity = FLOP as f64 / *bytes.iter().max().unwrap() as f64;
    println!("{intensity:.1} FLOP for each byte");
    assert!(intensity >= 50.0, "{intensity}");
}

#[test]
fn tiled_attention_loads_a_twentieth_of_what_a_block_for_each_row_would() {
    /// Each row would read every key and value, which are 16 floats each.
    const BYTES_BY_ROW: usize = 750 * 750 * 2 * 16 * 4;
    let Some(gpu) = Gpu::emulated() else { return };
    let bytes = staged_bytes(gpu, "attention over 750 rows");
    let saving = BYTES_BY_ROW as f64 / *bytes.iter().max().unwrap() as f64;
    println!("1/{saving:.0} of the bytes");
    assert!(saving >= 20.0, "{saving}");
}
