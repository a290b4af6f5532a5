//! Tests on small files, which are written field by field with the numbers of `onnx.proto`.

use super::*;
use crate::file::OnnxFile;

// Values of `TensorProto.DataType`.
const F32: usize = 1;
const I32: usize = 6;
const I64: usize = 7;
const BOOL: usize = 9;
const F16: usize = 10;

fn varint(value: usize) -> Vec<u8> {
    if value < 128 {
        vec![value as u8]
    } else {
        [vec![value as u8 | 128], varint(value >> 7)].concat()
    }
}

fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn bytes(field: usize, value: impl AsRef<[u8]>) -> Vec<u8> {
    [
        &varint(field << 3 | 2),
        &varint(value.as_ref().len()),
        value.as_ref(),
    ]
    .concat()
}

fn message(field: usize, parts: &[Vec<u8>]) -> Vec<u8> {
    bytes(field, parts.concat())
}

/// An attribute that holds one integer.
fn int(name: &str, value: usize) -> Vec<u8> {
    message(5, &[bytes(1, name), number(3, value), number(20, 2)])
}

/// An attribute that holds a list of integers.
fn ints(name: &str, values: &[usize]) -> Vec<u8> {
    message(
        5,
        &[
            bytes(1, name),
            values.iter().flat_map(|&value| number(8, value)).collect(),
            number(20, 7),
        ],
    )
}

fn node(op: &str, input: &str, output: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    message(
        1,
        &[
            bytes(1, input),
            bytes(2, output),
            bytes(4, op),
            attributes.concat(),
        ],
    )
}

fn input(name: &str, dtype: usize) -> Vec<u8> {
    message(11, &[bytes(1, name), bytes(2, bytes(1, number(1, dtype)))])
}

fn output(name: &str, dtype: usize) -> Vec<u8> {
    message(12, &[bytes(1, name), bytes(2, bytes(1, number(1, dtype)))])
}

fn model(graph: &[Vec<u8>]) -> Vec<u8> {
    [
        number(1, 8),
        message(7, &[bytes(2, "test"), graph.concat()]),
        bytes(8, number(2, 14)),
    ]
    .concat()
}

/// An `AveragePool` from `x` to `y` that sets `count_include_pad`, with `pad` zeros in front.
fn pool(pad: usize) -> Vec<u8> {
    let window = [
        ints("kernel_shape", &[2]),
        ints("strides", &[2]),
        ints("pads", &[pad, 0]),
    ]
    .concat();
    node(
        "AveragePool",
        "x",
        "y",
        &[window, int("ceil_mode", 1), int("count_include_pad", 1)],
    )
}

#[test]
fn values_take_the_declared_types_and_keep_their_order() {
    let casts = [
        ("e", F16, F32),
        ("a", F32, F16),
        ("d", I64, BOOL),
        ("b", BOOL, I32),
        ("c", I32, I64),
    ];
    let graph = casts.map(|(name, from, to)| {
        let cast = name.to_uppercase();
        [
            node("Cast", name, &cast, &[int("to", to)]),
            input(name, from),
            output(&cast, to),
        ]
        .concat()
    });
    let values = || {
        vec![
            floats(&[], &[1.5]),
            floats(&[1], &[-2.0]),
            ids(&[2], &[0, 1]),
            ids(&[2], &[1, 0]),
            ids(&[0], &[]),
        ]
    };
    for settings in runtimes() {
        let session = open_bytes(&model(&graph), &settings).unwrap();
        let outputs = session.run(values()).unwrap();
        assert_eq!(outputs.len(), casts.len());
        for (output, expected) in outputs.iter().zip(values()) {
            assert_eq!(output.shape, expected.shape);
            assert_eq!(output.data, expected.data);
        }
    }
}

#[test]
fn an_average_counts_padding_but_not_the_overhang_of_its_last_window() {
    for (pad, expected) in [(0, [3.0, 6.0]), (1, [1.0, 5.0])] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let contents = model(&[pool(pad), input("x", F32), output("y", F32)]);
        std::fs::write(&file, contents).unwrap();

        // A new ONNX Runtime is right with or without the patch, so the patch is checked directly.
        let patched = OnnxFile::open(file.path()).unwrap().patched;
        let patched = patched.as_deref().unwrap_or_default();
        let cleared = int("count_include_pad", 0);
        let is_cleared = patched.windows(cleared.len()).any(|part| part == cleared);
        assert_eq!(is_cleared, pad == 0);

        for settings in runtimes() {
            let session = crate::open(file.path(), &settings).unwrap();
            let outputs = session.run(vec![floats(&[1, 1, 3], &[2.0, 4.0, 6.0])]);
            assert_eq!(outputs.unwrap()[0].data, Data::Floats(expected.into()));
        }
    }
}

#[test]
fn a_patched_file_finds_its_external_weights() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("model.data"),
        [2_f32, 4.0, 6.0].map(f32::to_le_bytes).concat(),
    )
    .unwrap();
    let location = [
        ("location", "model.data"),
        ("offset", "0"),
        ("length", "12"),
    ];
    let location = location
        .map(|(key, value)| message(13, &[bytes(1, key), bytes(2, value)]))
        .concat();
    let shape = [1, 1, 3].map(|axis| number(1, axis)).concat();
    let weight = message(
        5,
        &[
            shape,
            number(2, F32),
            bytes(8, "x"),
            location,
            number(14, 1),
        ],
    );
    let path = folder.path().join("model.onnx");
    std::fs::write(&path, model(&[pool(0), weight, output("y", F32)])).unwrap();
    for settings in runtimes() {
        let session = crate::open(&path, &settings).unwrap();
        let outputs = session.run(vec![]).unwrap();
        assert_eq!(outputs[0].data, Data::Floats(vec![3.0, 6.0]));
    }
}

#[test]
fn bad_files_are_refused() {
    let whole = std::fs::read(campplus()).unwrap();
    let compiled = message(
        5,
        &[
            bytes(1, "then_branch"),
            bytes(6, node("EPContext", "x", "y", &[])),
        ],
    );
    let one_node = |op, attributes: &[_]| {
        model(&[
            node(op, "x", "y", attributes),
            input("x", F32),
            output("y", F32),
        ])
    };
    for settings in runtimes() {
        for damaged in [
            &[],
            &whole[..2],
            &whole[..whole.len() / 2],
            &whole[..whole.len() - 1],
            b"<html>",
            &[0; 99],
        ] {
            assert_fails(open_bytes(damaged, &settings), "not an ONNX file");
        }
        assert_fails(
            open_bytes(b"version https://git-lfs.github.com/spec/v1\n", &settings),
            "git lfs pull",
        );
        assert_fails(
            open_bytes(&one_node("If", std::slice::from_ref(&compiled)), &settings),
            "compiled code",
        );
        assert_fails(open_bytes(&one_node("Unheard", &[]), &settings), "Unheard");
        assert_fails(crate::open(&fixture("cases"), &settings), "not a file");
        assert_fails(
            crate::open(&fixture("missing.onnx"), &settings),
            "os error 2",
        );
    }
}
