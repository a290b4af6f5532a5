//! Tests of the PyTorch reader, on files that `torch.save` wrote and on crafted pickles.

use std::collections::HashMap;
use std::io::{Cursor, Write};

use anyhow::Result;
use descant_backend::Dtype;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::formats::Entry;
use crate::formats::testing::{
    TINY_RECIPE, assert_refused, assert_survives_damage, fixture, floats, index_of, le_bytes,
};

/// Indexes a zip64 archive of these opcodes and one storage, which holds the floats 0 to 3.
fn archived(opcodes: &[u8], byteorder: &str) -> Result<HashMap<String, Entry>> {
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .large_file(true);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let pickle = [b"\x80\x02", opcodes, b"."].concat();
    let storage = le_bytes(&[0.0, 1.0, 2.0, 3.0]);
    for (name, bytes) in [
        ("data.pkl", pickle),
        ("data/0", storage),
        ("byteorder", byteorder.into()),
    ] {
        zip.start_file(format!("模型/{name}"), options).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    index_of("a.pt", zip.finish().unwrap().get_ref())
}

fn pickled(opcodes: &[u8]) -> Result<HashMap<String, Entry>> {
    archived(opcodes, "little")
}

fn int(value: i64) -> Vec<u8> {
    [&b"\x8a\x08"[..], &value.to_le_bytes()].concat()
}

fn tuple(values: &[i64]) -> Vec<u8> {
    let mut opcodes = b"(".to_vec();
    for &value in values {
        opcodes.extend(int(value));
    }
    opcodes.push(b't');
    opcodes
}

/// The opcodes of a view of the archive's storage.
fn tensor(offset: i64, shape: &[i64], strides: &[i64]) -> Vec<u8> {
    let mut opcodes = b"ctorch._utils\n_rebuild_tensor_v2\n(".to_vec();
    opcodes.extend(b"(\x8c\x07storagectorch\nFloatStorage\n\x8c\x010\x8c\x03mpsK\x04tQ");
    opcodes.extend(int(offset));
    opcodes.extend(tuple(shape));
    opcodes.extend(tuple(strides));
    opcodes.extend(b"\x89}tR");
    opcodes
}

/// Indexes a dict that holds one view, named `w`, and returns that view.
fn view(offset: i64, shape: &[i64], strides: &[i64]) -> Result<Entry> {
    let dict = [b"}\x8c\x01w", &tensor(offset, shape, strides)[..], b"s"].concat();
    Ok(pickled(&dict)?["w"].clone())
}

#[test]
fn reads_what_torch_saved() {
    let expected: [(&str, &[usize], &[u8]); 13] = [
        ("matrix", &[2, 3], &[0, 1, 2, 3, 4, 5]),
        ("tied", &[2, 3], &[0, 1, 2, 3, 4, 5]),
        ("transposed", &[3, 2], &[0, 3, 1, 4, 2, 5]),
        ("row", &[3], &[3, 4, 5]),
        ("columns", &[2, 2], &[1, 2, 4, 5]),
        ("permuted", &[2, 2, 2], &[0, 2, 4, 6, 1, 3, 5, 7]),
        ("expanded", &[2, 3], &[3, 4, 5, 3, 4, 5]),
        ("scalar", &[], &[4]),
        ("empty", &[0, 3], &[]),
        ("bf16", &[2], &[0, 2]),
        ("module/weight", &[1, 2], &[7, 7]),
        ("说话人/中文女/parameter", &[3], &[0, 1, 2]),
        ("说话人/3", &[3], &[3, 4, 5]),
    ];
    for protocol in [2, 4, 5] {
        let index = index_of("a.pt", &fixture(&format!("formats/protocol{protocol}.pt"))).unwrap();
        for (name, shape, values) in expected {
            let values: Vec<_> = values.iter().copied().map(f32::from).collect();
            assert_eq!(
                index[name].read(shape).unwrap().to_floats(),
                values,
                "{name}"
            );
        }
        assert_eq!(index["bf16"].check(&[2]).unwrap(), Dtype::Bf16);
        assert_eq!(index["permuted"].check(&[2, 2, 2]).unwrap(), Dtype::F16);
        let others = ["I64", "I32", "BOOL", "U8", "F64", "U16", "F8_E4M3"];
        for name in others {
            assert_refused(index[name].check(&[2]), &format!("is {name}, but only"));
        }
        assert_eq!(index.len(), expected.len() + others.len());
    }
}

#[test]
fn reads_a_state_dict_with_tied_weights() {
    let index = index_of("llm.pt", &fixture(&format!("{TINY_RECIPE}/llm.pt"))).unwrap();
    let embedding = &index["llm.model.model.embed_tokens.weight"];
    assert_eq!(index.len(), 29);
    assert_eq!(embedding.shape(), [640, 64]);
    assert_eq!(
        floats(embedding),
        floats(&index["llm.model.lm_head.weight"])
    );
}

#[test]
fn other_globals_are_refused_by_name() {
    assert_refused(
        index_of("a.pt", &fixture("formats/namespace.pt")),
        "argparse.Namespace",
    );
    assert_refused(pickled(b"\x8c\x05torch\x8c\x04load\x93)R"), "torch.load");
    assert_refused(pickled(b"(ibuiltins\nobject\n"), "opcode 0x69");
}

#[test]
fn values_that_would_be_misread_are_refused() {
    assert_refused(archived(b"}", "big"), "not little-endian");
    assert_refused(
        index_of("a.pt", &fixture("formats/negated.pt")),
        "resolve_neg",
    );
    let scalar = tensor(0, &[], &[]);
    assert_refused(pickled(&scalar), "no dict");
    let twins = [
        b"}\x8c\x03a/b",
        &scalar[..],
        b"s\x8c\x01a}\x8c\x01b",
        &scalar,
        b"ss",
    ]
    .concat();
    assert_refused(pickled(&twins), "two tensors named a/b");
}

#[test]
fn a_view_stays_within_its_storage() {
    assert_eq!(
        floats(&view(1, &[1, 2], &[i64::MAX, 2]).unwrap()),
        [1.0, 3.0]
    );
    for (offset, size, stride) in [
        (4, 1, 1),
        (0, 5, 1),
        (2, 2, 2),
        (i64::MAX, 1, 1),
        (0, 5, 1 << 62),
        (0, 2, 1 << 62),
    ] {
        assert_refused(
            view(offset, &[size], &[stride]),
            "w is damaged: it reaches outside its storage",
        );
    }
    for malformed in [
        view(-1, &[1], &[1]),
        view(3, &[2], &[-1]),
        view(0, &[1], &[]),
        view(0, &[1; 17], &[1; 17]),
    ] {
        assert_refused(malformed, "malformed");
    }
    for size in [1 << 20, 1 << 40] {
        let entry = view(0, &[size, size], &[0, 0]).unwrap();
        assert_refused(entry.read(entry.shape()), "far larger than its data");
    }
}

#[test]
fn costly_pickles_are_refused() {
    assert_refused(pickled(b"}q\x00K\x00h\x00s"), "contain themselves");
    assert_refused(
        pickled(&[b"}K\x00".repeat(100_000), b"}".into(), b"s".repeat(100_000)].concat()),
        "too deeply",
    );
    // Each dict holds the one before it three times.
    let tripling = b"}(K\x00h\x00K\x01h\x00K\x02h\x00uq\x00".repeat(30);
    assert_refused(
        pickled(&[b"}q\x00", &tripling[..]].concat()),
        "far more than any model",
    );
    assert_refused(pickled(&b"(".repeat(1 << 22)), "far longer");
    assert_refused(
        pickled(b"\x8d\xff\xff\xff\xff\xff\xff\xff\xff"),
        "cut short",
    );
    assert_refused(
        pickled(b"}r\xff\xff\xff\xffj\xfe\xff\xff\xff"),
        "never made",
    );
    assert_refused(pickled(b"NN(00t"), "unbalanced");
}

#[test]
fn survives_damage() {
    assert_survives_damage("protocol2.pt", &fixture("formats/protocol2.pt"));
    assert_survives_damage("protocol4.pt", &fixture("formats/protocol4.pt"));
}
