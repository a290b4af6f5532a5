//! What the default precision costs.

use serde_json::{Value, json};

use crate::support::*;

fn request(text: &str, frames: usize) -> Value {
    json!({
        "input": text,
        "instructions": "Calm.",
        "seed": 5,
        "max_new_tokens": frames,
        "ignore_eos": true,
    })
}

/// The talker stays at f32, so both codecs get the same codes.
fn check_codec(checkpoint: &str, frames: usize) {
    let [exact, default] = ["f32", "auto"].map(|codec| {
        let engine = load(
            checkpoint,
            &format!("precision = 'f32'\nstages.code2wav.precision = '{codec}'"),
            None,
        );
        speak(
            &engine,
            &request("The gulls follow it out to the light.", frames),
        )
    });
    let snr = snr(&exact, &default);
    println!("{checkpoint}: the codec is at {snr:.1} dB");
    assert!(snr > 40.0, "{snr:.1} dB");
    assert!(snr.is_finite(), "{snr:.1} dB");
}

#[test]
fn the_default_codec_stays_above_40_db() {
    for recipe in RECIPES {
        check_codec(Folder::checkpoint(recipe).path(), 30);
    }
}

/// What the model computes for the first frame of one prompt.
struct FirstFrame {
    /// The code that the talker picks.
    code: f32,
    /// The talker's logits, then the predictor's first logits.
    logits: [Vec<f32>; 2],
}

/// The first frame of each of many prompts. The logits do not depend on any random draw, once the
/// prompts on which the first code differs are left out.
fn first_logits(checkpoint: &str, precision: &str, prompts: usize) -> Vec<FirstFrame> {
    let engine = Probed::load(checkpoint, &format!("precision = '{precision}'"));
    let logits = |index: usize| {
        let text = format!("The train stops at {} stations.", index * 7919);
        let mut made = engine.record(&with(&request(&text, 1), json!({"temperature": 0})));
        let code = made["codes"][0][0];
        let logits =
            ["logits", "predictor_logits"].map(|name| made.remove(name).unwrap().remove(0));
        FirstFrame { code, logits }
    };
    (0..prompts).map(logits).collect()
}

/// Rounds every matrix of the talker to 8 bits in blocks of 32, by the textbook rule, independently
/// of the backend.
fn round_to_8_bits(checkpoint: &Folder) {
    checkpoint.edit_tensors(TALKER, |tensors| {
        for (name, tensor) in tensors.iter_mut() {
            if tensor.shape.len() != 2 || name.contains("embedding") {
                continue;
            }
            for row in tensor.values.chunks_mut(tensor.shape[1]) {
                for block in row.chunks_mut(32) {
                    round_block(block);
                }
            }
        }
    });
}

fn round_block(block: &mut [f32]) {
    let largest = block.iter().map(|value| value.abs()).fold(0.0, f32::max);
    let step = largest / 127.0;
    for value in block {
        *value = (*value / step).round() * step;
    }
}

/// Checks that q8 costs what rounding the weights costs. `copy` is the same checkpoint, and is
/// overwritten.
fn check_logits(checkpoint: &str, copy: &Folder, prompts: usize) {
    round_to_8_bits(copy);
    let runs = [
        (checkpoint, "f32"),
        (copy.path(), "f32"),
        (checkpoint, "q8"),
    ]
    .map(|(folder, precision)| first_logits(folder, precision, prompts));
    let agreeing: Vec<_> = (0..prompts)
        .filter(|&at| runs.iter().all(|run| run[at].code == runs[0][at].code))
        .collect();
    assert!(2 * agreeing.len() > prompts);
    for head in 0..2 {
        let [exact, rounded, q8] = runs.each_ref().map(|run| {
            agreeing
                .iter()
                .flat_map(|&at| run[at].logits[head].clone())
                .collect::<Vec<_>>()
        });
        let explained = snr(&exact, &rounded);
        let found = snr(&exact, &q8);
        println!(
            "{checkpoint}, head {head}: q8 is at {found:.1} dB, and rounding alone at \
             {explained:.1} dB"
        );
        // Two roundings of the same weights differ by chance, and the cache is bf16. One bit less
        // would cost 6 dB.
        assert!(
            (found - explained).abs() < 2.0,
            "head {head}: {found:.1} dB, where rounding explains {explained:.1}"
        );
    }
}

#[test]
fn q8_logits_err_only_as_much_as_rounding_explains() {
    for recipe in RECIPES {
        check_logits(
            Folder::checkpoint(recipe).path(),
            &Folder::checkpoint(recipe),
            24,
        );
    }
}

#[test]
fn both_bounds_hold_at_full_size() {
    let Some(folder) = full_checkpoint() else {
        return;
    };
    check_codec(&folder, 80);
    let copy = Folder::empty();
    for file in [
        TALKER,
        CODEC,
        "config.json",
        "speech_tokenizer/config.json",
        "vocab.json",
        "merges.txt",
        "tokenizer_config.json",
    ] {
        copy.write(file, std::fs::read(format!("{folder}/{file}")).unwrap());
    }
    check_logits(&folder, &copy, 8);
}
