//! Tests of the ONNX reader, mostly on files that are written field by field with the numbers of
//! `onnx.proto`.

use std::fs;

use descant_backend::Dtype;

use crate::formats::testing::{
    TINY_RECIPE, assert_refused, assert_survives_damage, fixture, floats, index_of, le_bytes,
};
use crate::formats::{read_index, read_onnx_nodes};

fn varint(value: usize) -> Vec<u8> {
    if value < 0x80 {
        vec![value as u8]
    } else {
        [vec![value as u8 | 0x80], varint(value >> 7)].concat()
    }
}

fn int(number: usize, value: usize) -> Vec<u8> {
    [varint(number << 3), varint(value)].concat()
}

fn bytes(number: usize, value: impl AsRef<[u8]>) -> Vec<u8> {
    [
        varint(number << 3 | 2),
        varint(value.as_ref().len()),
        value.as_ref().into(),
    ]
    .concat()
}

// Values of `TensorProto.DataType`.
const F32: usize = 1;
const I64: usize = 7;
const F16: usize = 10;
const BF16: usize = 16;

fn node(name: &str, op: &str, inputs: &[&str], output: &str) -> Vec<u8> {
    let inputs = inputs.iter().flat_map(|input| bytes(1, input)).collect();
    bytes(
        1,
        [inputs, bytes(2, output), bytes(3, name), bytes(4, op)].concat(),
    )
}

/// An initializer of two elements.
fn initializer(name: &str, data_type: usize, data: Vec<u8>) -> Vec<u8> {
    bytes(
        5,
        [bytes(1, [2]), int(2, data_type), bytes(8, name), data].concat(),
    )
}

fn model(graph: &[Vec<u8>]) -> Vec<u8> {
    [int(1, 8), bytes(7, graph.concat()), bytes(8, int(2, 16))].concat()
}

fn sample() -> Vec<u8> {
    model(&[
        node("", "Identity", &["raw"], "copy"),
        node("", "Identity", &["copy"], "copy of copy"),
        node("/Constant", "Constant", &[], "constant"),
        node("/Neg", "Neg", &["raw"], "negated"),
        node(
            "/a/Sum",
            "Sum",
            &["negated", "packed", "constant", "", "copy of copy"],
            "a",
        ),
        node("/b/Sum", "Sum", &["f16", "bf16", "ids", "varints"], "b"),
        initializer("raw", F32, bytes(9, le_bytes(&[1.0, 2.0]))),
        initializer("packed", F32, bytes(4, le_bytes(&[3.0, 4.0]))),
        initializer("f16", F16, bytes(9, [0x00, 0x3c, 0x00, 0xc0])),
        initializer("bf16", BF16, bytes(9, [0x80, 0x3f, 0x00, 0xc0])),
        initializer("ids", I64, bytes(7, [1, 2])),
        initializer("varints", F16, bytes(5, [0, 0])),
    ])
}

#[test]
fn weights_are_named_by_their_nodes() {
    let index = index_of("a.onnx", &sample()).unwrap();
    assert_eq!(index.len(), 7);
    assert_eq!(floats(&index["/a/Sum.0"]), [3.0, 4.0]);
    assert_eq!(floats(&index["/a/Sum.1"]), [1.0, 2.0]);
    for (name, dtype) in [("/b/Sum.0", Dtype::F16), ("/b/Sum.1", Dtype::Bf16)] {
        assert_eq!(index[name].check(&[2]).unwrap(), dtype);
        assert_eq!(floats(&index[name]), [1.0, -2.0]);
    }
    assert_refused(index["/b/Sum.2"].check(&[2]), "is I64, but only");
    assert_refused(index["/b/Sum.3"].check(&[2]), "neither as `raw_data`");
}

#[test]
fn a_node_is_listed_with_its_weights_and_integer_attributes() {
    let attribute = |name: &str, values: Vec<u8>| bytes(5, [bytes(1, name), values].concat());
    let conv = [
        [
            bytes(1, "x"),
            bytes(1, "w"),
            bytes(3, "/Conv"),
            bytes(4, "Conv"),
        ]
        .concat(),
        attribute("group", int(3, 2)),
        attribute("pads", [int(8, 3), int(8, 300)].concat()),
        attribute("strides", bytes(8, [4, 5])),
        attribute("auto_pad", bytes(4, "NOTSET")),
    ];
    let graph = [
        node("/Neg", "Neg", &["input"], "x"),
        bytes(1, conv.concat()),
        initializer("w", F32, bytes(9, [0; 8])),
    ];
    let file = tempfile::NamedTempFile::with_suffix(".onnx").unwrap();
    fs::write(&file, model(&graph)).unwrap();

    let nodes = read_onnx_nodes(file.path()).unwrap();
    assert_eq!(nodes.len(), 1);
    let conv = &nodes[0];
    assert_eq!(conv.name, "/Conv");
    assert_eq!(conv.op, "Conv");
    assert_eq!(conv.weights, ["w"]);
    assert_eq!(conv.attributes.len(), 3);
    assert_eq!(conv.attributes["group"], [2]);
    assert_eq!(conv.attributes["pads"], [3, 300]);
    assert_eq!(conv.attributes["strides"], [4, 5]);
}

#[test]
fn reads_what_torch_exported() {
    let file = fixture(&format!("{TINY_RECIPE}/speech_tokenizer_v3.onnx"));
    let index = index_of("a.onnx", &file).unwrap();
    assert_eq!(index.len(), 38);
    assert_eq!(index["/conv1/Conv.0"].shape(), [128, 128, 3]);
    let query = &index["/blocks.0/attn/query/MatMul.0"];
    let query = query.read(&[128, 128]).unwrap().to_floats();
    // The expected values are those that Python's `onnx` package reads.
    assert_eq!(f64::from(query[0]), -0.06872142851352692);
    assert_eq!(f64::from(query[128 * 128 - 1]), -0.19828729331493378);
}

#[test]
fn external_data_comes_only_from_the_models_folder() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    let outside = root.path().join("outside");
    fs::create_dir(&folder).unwrap();
    for path in [&folder.join("data"), &outside] {
        fs::write(path, le_bytes(&[1.0, 2.0, 3.0])).unwrap();
    }
    let read = |pairs: &[(&str, &str)]| {
        let pairs = pairs
            .iter()
            .flat_map(|(key, value)| bytes(13, [bytes(1, key), bytes(2, value)].concat()));
        let graph = [
            node("n", "Neg", &["w"], "out"),
            initializer("w", F32, pairs.chain(int(14, 1)).collect()),
        ];
        fs::write(folder.join("a.onnx"), model(&graph)).unwrap();
        let index = read_index(&folder.join("a.onnx"))?;
        anyhow::Ok(index["n.0"].read(&[2])?.to_floats())
    };
    assert_eq!(read(&[("location", "./data")]).unwrap(), [1.0, 2.0]);
    assert_eq!(
        read(&[("location", "data"), ("offset", "4"), ("length", "8")]).unwrap(),
        [2.0, 3.0]
    );
    assert_refused(
        read(&[("location", "data"), ("length", "4")]),
        "do not fit its shape",
    );
    assert_refused(read(&[("location", "data"), ("offset", "8")]), "is cut off");
    assert_refused(
        read(&[("location", "data"), ("offset", &u64::MAX.to_string())]),
        "damaged",
    );
    assert_refused(read(&[("location", "absent")]), "cannot open \"absent\"");
    for location in ["../outside", outside.to_str().unwrap(), ""] {
        assert_refused(
            read(&[("location", location)]),
            "not inside the model's folder",
        );
    }
}

#[test]
fn ambiguous_and_costly_graphs_are_refused() {
    let read = |nodes: Vec<u8>| {
        index_of(
            "a.onnx",
            &model(&[nodes, initializer("w", F32, bytes(9, [0; 8]))]),
        )
    };
    assert_refused(
        read(node("n", "Neg", &["w"], "out").repeat(2)),
        "two tensors named n.0",
    );
    assert_refused(
        read(node(
            &"n".repeat(100_000),
            "Sum",
            &["w"].repeat(100_000),
            "out",
        )),
        "far more than any model",
    );
    assert_refused(read(bytes(5, bytes(1, [1; 17]))), "more than 16 axes");
}

#[test]
fn survives_damage() {
    assert_survives_damage("a.onnx", &sample());
}
