//! The weight file of the template's checkpoint. Its sizes are those of
//! `template/model/config.json`.

use std::f64::consts::{PI, TAU};

const SAMPLE_RATE: f64 = 8000.0;
const FRAME_SAMPLES: usize = 640;
/// A rest, and then a pentatonic scale, in which any notes sound well together.
const PITCHES_HZ: [f64; 9] = [0.0, 262.0, 294.0, 330.0, 392.0, 440.0, 523.0, 587.0, 659.0];

/// One tensor, `notes.weight`, with a frame of audio for each pitch.
pub fn safetensors() -> Vec<u8> {
    let samples = PITCHES_HZ
        .iter()
        .flat_map(|&hz| (0..FRAME_SAMPLES).map(move |index| sample(hz, index)));
    let data: Vec<u8> = samples.flat_map(f32::to_le_bytes).collect();
    let shape = [PITCHES_HZ.len(), FRAME_SAMPLES];
    let offsets = [0, data.len()];
    let header = format!(
        r#"{{"notes.weight":{{"dtype":"F32","shape":{shape:?},"data_offsets":{offsets:?}}}}}"#
    );
    // Padded, so that the floats are aligned when the file is mapped.
    let length = header.len().next_multiple_of(8);
    [
        &(length as u64).to_le_bytes(),
        format!("{header:length$}").as_bytes(),
        &data,
    ]
    .concat()
}

/// A note fades in and out, so that frames join without a click.
fn sample(hz: f64, index: usize) -> f32 {
    let fade = (PI * index as f64 / FRAME_SAMPLES as f64).sin();
    (0.5 * fade * (TAU * hz * index as f64 / SAMPLE_RATE).sin()) as f32
}
