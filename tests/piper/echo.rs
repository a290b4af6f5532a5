//! A stand-in Piper voice whose samples spell out the inputs that its network was given.
//!
//! The network is written as protobuf by hand. Field numbers are those of `onnx.proto`.

use serde_json::{Map, Value, json};

use crate::support::Folder;

/// The voice's phonemes and marks. A sign's id is its position in this string.
const SIGNS: &str = "_^$ .,!?ˈˌːabdefhijklmnopstuvwzæðŋɐɑɒɔəɚɛɜɡɪɹɾʃʊʌʒθᵻrxyçɕʲ";
/// The network divides its output by this number, so that every sample is in range.
pub const FULL_SCALE: f32 = 128.0;

/// ONNX's code for tensors of `f32`.
const FLOAT: usize = 1;
/// ONNX's code for tensors of `i64`.
const INT64: usize = 7;

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn message(field: usize, parts: &[Vec<u8>]) -> Vec<u8> {
    let body = parts.concat();
    [varint(field << 3 | 2), varint(body.len()), body].concat()
}

fn string(field: usize, text: &str) -> Vec<u8> {
    message(field, &[text.into()])
}

/// Declares an input (field 11) or an output (field 12) of the graph.
fn value_info(field: usize, name: &str, element_type: usize) -> Vec<u8> {
    let tensor_type = message(1, &[number(1, element_type)]);
    message(field, &[string(1, name), message(2, &[tensor_type])])
}

fn int_attribute(name: &str, value: usize) -> Vec<u8> {
    message(5, &[string(1, name), number(3, value), number(20, 2)])
}

fn node(op: &str, inputs: &[String], output: &str, attribute: Vec<u8>) -> Vec<u8> {
    let inputs: Vec<u8> = inputs.iter().flat_map(|name| string(1, name)).collect();
    message(1, &[inputs, string(2, output), string(4, op), attribute])
}

/// An initializer of the graph that holds one float.
fn scalar(name: &str, value: f32) -> Vec<u8> {
    let raw_data = message(9, &[value.to_le_bytes().into()]);
    message(5, &[number(2, FLOAT), string(8, name), raw_data])
}

/// An ONNX file that joins its inputs into one row, and divides the row by [`FULL_SCALE`].
fn network(has_speakers: bool) -> Vec<u8> {
    let mut inputs = vec![
        ("input", INT64),
        ("input_lengths", INT64),
        ("scales", FLOAT),
    ];
    if has_speakers {
        inputs.push(("sid", INT64));
    }

    let mut graph = vec![
        string(2, "echo"),
        scalar("divisor", FULL_SCALE),
        value_info(12, "output", FLOAT),
    ];
    let mut rows = Vec::new();
    for (name, element_type) in inputs {
        let cast = format!("{name}_cast");
        let row = format!("{name}_row");
        graph.push(value_info(11, name, element_type));
        graph.push(node(
            "Cast",
            &[name.into()],
            &cast,
            int_attribute("to", FLOAT),
        ));
        graph.push(node("Flatten", &[cast], &row, int_attribute("axis", 0)));
        rows.push(row);
    }
    graph.push(node("Concat", &rows, "joined", int_attribute("axis", 1)));
    graph.push(node(
        "Div",
        &["joined".into(), "divisor".into()],
        "output",
        Vec::new(),
    ));

    let ir_version = number(1, 8);
    let opset = message(8, &[number(2, 14)]);
    [ir_version, message(7, &graph), opset].concat()
}

/// A folder that holds the voice. `speakers` maps names to ids, and may be empty.
pub fn voice(language: &str, speakers: Value) -> Folder {
    let ids: Map<_, _> = SIGNS
        .chars()
        .enumerate()
        .map(|(id, sign)| (String::from(sign), json!([id])))
        .collect();
    let count = speakers.as_object().unwrap().len().max(1);
    let config = json!({
        "audio": {"sample_rate": 1000},
        "espeak": {"voice": language},
        "inference": {"noise_scale": 0.5, "length_scale": 1, "noise_w": 0.25},
        "phoneme_id_map": ids,
        "num_speakers": count,
        "speaker_id_map": speakers,
    });
    let folder = Folder::empty();
    folder.write("echo.onnx", network(count > 1));
    folder.write("echo.onnx.json", config.to_string());
    folder
}

/// The samples for one sentence. `settings` are the three scales, and any speaker's id.
pub fn echo_with(phonemes: &str, settings: &[f32]) -> Vec<f32> {
    let id = |sign| SIGNS.chars().position(|known| known == sign).unwrap() as f32;
    let mut values: Vec<_> = format!("^{phonemes}")
        .chars()
        .flat_map(|sign| [id(sign), id('_')])
        .collect();
    values.push(id('$'));
    values.push(values.len() as f32);
    values
        .iter()
        .chain(settings)
        .map(|value| value / FULL_SCALE)
        .collect()
}

/// As [`echo_with`], for a voice with one speaker and the default scales.
pub fn echo(phonemes: &str) -> Vec<f32> {
    echo_with(phonemes, &[0.5, 1.0, 0.25])
}

/// The opposite of [`echo`], for any number of sentences. Each silence is shown as its milliseconds
/// in braces.
pub fn phonemes_in(samples: &[f32]) -> String {
    let signs = Vec::from_iter(SIGNS.chars());
    let mut phonemes = String::new();
    let mut rest = samples;
    while let Some(start) = rest.iter().position(|&sample| sample != 0.0) {
        if start > 0 {
            phonemes += &format!("{{{start}}}");
        }
        let ids = rest[start..].iter().step_by(2);
        let sentence: String = ids
            .map(|sample| signs[(sample * FULL_SCALE) as usize])
            .skip(1)
            .take_while(|&sign| sign != '$')
            .collect();
        rest = &rest[start + echo(&sentence).len()..];
        phonemes += &sentence;
    }
    phonemes
}
