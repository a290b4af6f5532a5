//! Writes what `torch.save` would: a zip archive of a pickled dict, and of one storage for each
//! tensor.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::tensor::{Dtype, Tensor, WRITE_BUFFER_BYTES};

/// `torch.save` starts each record at a multiple of this many bytes.
const RECORD_ALIGNMENT: u16 = 64;

// Pickle opcodes.
const PROTOCOL_2: &[u8] = b"\x80\x02";
const STOP: u8 = b'.';
const MARK: u8 = b'(';
const TUPLE: u8 = b't';
const EMPTY_TUPLE: u8 = b')';
const EMPTY_DICT: u8 = b'}';
const SETITEM: u8 = b's';
const GLOBAL: u8 = b'c';
const REDUCE: u8 = b'R';
const BINPERSID: u8 = b'Q';
const BINUNICODE: u8 = b'X';
const NEWFALSE: u8 = 0x89;
const LONG1: u8 = 0x8a;

pub(super) fn write(path: &Path, tensors: &[Tensor]) -> Result<()> {
    let pickle = pickle(tensors)?;
    let options = SimpleFileOptions::DEFAULT
        .compression_method(CompressionMethod::Stored)
        .with_alignment(RECORD_ALIGNMENT);
    let mut zip = ZipWriter::new(File::create(path)?);
    for (name, bytes) in [
        ("data.pkl", &pickle[..]),
        ("byteorder", b"little"),
        ("version", b"3\n"),
    ] {
        zip.start_file(format!("archive/{name}"), options)?;
        zip.write_all(bytes)?;
    }
    for (storage, tensor) in tensors.iter().enumerate() {
        let needs_zip64 = tensor.byte_count() >= u32::MAX as usize;
        let name = format!("archive/data/{storage}");
        zip.start_file(name, options.large_file(needs_zip64))?;
        let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, &mut zip);
        tensor.write(&mut out)?;
        out.flush()?;
    }
    zip.finish()?;
    Ok(())
}

/// Pickles the tensors as a dict. Each `/` in a tensor's name nests another dict.
fn pickle(tensors: &[Tensor]) -> Result<Vec<u8>> {
    let mut members = Vec::new();
    for (storage, tensor) in tensors.iter().enumerate() {
        members.push(Member {
            relative_name: &tensor.name,
            tensor,
            storage,
        });
    }
    let mut pickler = Pickler(PROTOCOL_2.into());
    pickler.dict(members)?;
    pickler.0.push(STOP);
    Ok(pickler.0)
}

/// A tensor somewhere inside a dict.
struct Member<'a> {
    /// The tensor's name without the keys of the dicts around this dict.
    relative_name: &'a str,
    tensor: &'a Tensor,
    /// The number of the tensor's record in the archive.
    storage: usize,
}

/// The tensors whose relative names start with the same key.
#[derive(Default)]
struct Group<'a> {
    /// The tensors that the key itself names.
    direct: Vec<Member<'a>>,
    /// The tensors in a dict under the key.
    nested: Vec<Member<'a>>,
}

/// The opcodes that have been written so far.
struct Pickler(Vec<u8>);

impl Pickler {
    fn dict(&mut self, members: Vec<Member>) -> Result<()> {
        let mut groups = BTreeMap::<&str, Group>::new();
        for mut member in members {
            if let Some((key, inner_name)) = member.relative_name.split_once('/') {
                member.relative_name = inner_name;
                groups.entry(key).or_default().nested.push(member);
            } else {
                let key = member.relative_name;
                groups.entry(key).or_default().direct.push(member);
            }
        }
        self.0.push(EMPTY_DICT);
        for (key, Group { direct, nested }) in groups {
            self.text(key);
            match direct.as_slice() {
                [] => self.dict(nested)?,
                [only] if nested.is_empty() => self.tensor(only.tensor, only.storage),
                [first, ..] => bail!("{} names more than one thing", first.tensor.name),
            }
            self.0.push(SETITEM);
        }
        Ok(())
    }

    /// Writes the call of `_rebuild_tensor_v2` that makes a row-major tensor.
    fn tensor(&mut self, tensor: &Tensor, storage: usize) {
        let shape = &tensor.shape;
        let strides: Vec<usize> = (0..shape.len())
            .map(|axis| shape[axis + 1..].iter().product())
            .collect();
        self.global("torch._utils", "_rebuild_tensor_v2");
        self.0.push(MARK);
        self.storage(tensor, storage);
        // The offset, the shape and the strides.
        self.int(0);
        self.int_tuple(shape);
        self.int_tuple(&strides);
        // `requires_grad`, and an empty dict of backward hooks.
        self.0.push(NEWFALSE);
        self.global("collections", "OrderedDict");
        self.0.extend([EMPTY_TUPLE, REDUCE]);
        self.0.extend([TUPLE, REDUCE]);
    }

    /// Writes the persistent id by which PyTorch finds a tensor's record in the archive.
    fn storage(&mut self, tensor: &Tensor, storage: usize) {
        let class = match tensor.dtype {
            Dtype::F32 => "FloatStorage",
            Dtype::F16 => "HalfStorage",
            Dtype::Bf16 => "BFloat16Storage",
            Dtype::I64 => "LongStorage",
            Dtype::I32 => "IntStorage",
            Dtype::Bool => "BoolStorage",
        };
        self.0.push(MARK);
        self.text("storage");
        self.global("torch", class);
        self.text(&storage.to_string());
        self.text("cpu");
        self.int(tensor.element_count());
        self.0.extend([TUPLE, BINPERSID]);
    }

    fn global(&mut self, module: &str, name: &str) {
        self.0.push(GLOBAL);
        self.0.extend(format!("{module}\n{name}\n").bytes());
    }

    fn text(&mut self, text: &str) {
        self.0.push(BINUNICODE);
        self.0.extend((text.len() as u32).to_le_bytes());
        self.0.extend(text.bytes());
    }

    fn int(&mut self, value: usize) {
        let bytes = (value as u64).to_le_bytes();
        self.0.extend([LONG1, bytes.len() as u8]);
        self.0.extend(bytes);
    }

    fn int_tuple(&mut self, values: &[usize]) {
        self.0.push(MARK);
        for &value in values {
            self.int(value);
        }
        self.0.push(TUPLE);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use descant_checkpoint::formats::read_index;
    use tempfile::TempDir;

    /// Writes the same tensors as a file of each format. A row holds a name, a dtype and a shape.
    fn synthesised(rows: &[&str]) -> anyhow::Result<TempDir> {
        let folder = tempfile::tempdir()?;
        let mut table = String::from("file\tname\tdtype\tshape\tmean\tscale\n");
        for file in ["a.pt", "a.safetensors"] {
            for row in rows {
                table += &format!("{file}\t{}\t1\t5\n", row.replace(' ', "\t"));
            }
        }
        fs::write(folder.path().join("tensors.tsv"), table)?;
        crate::synth::synthesise(folder.path(), folder.path())?;
        Ok(folder)
    }

    #[test]
    fn holds_what_a_safetensors_file_would_and_aligns_it() {
        let rows = [
            "w F32 3x5x7",
            "a/中文/x BF16 3",
            "a/y F16 2x1",
            "scalar F32 ",
            "a/i I32 3",
            "l I64 2",
            "b BOOL 5",
        ];
        let folder = synthesised(&rows).unwrap();
        let torch = read_index(&folder.path().join("a.pt")).unwrap();
        let safetensors = read_index(&folder.path().join("a.safetensors")).unwrap();
        assert_eq!(torch.len(), rows.len());

        let file = fs::read(folder.path().join("a.pt")).unwrap();
        for (name, entry) in &safetensors {
            let found = torch[name].read(entry.shape());
            match entry.read(entry.shape()) {
                Ok(expected) => {
                    let found = found.unwrap();
                    assert_eq!(found.dtype, expected.dtype, "{name}");
                    assert_eq!(found.bytes(), expected.bytes(), "{name}");
                    let mut aligned_starts = (0..file.len()).step_by(64);
                    let is_aligned = aligned_starts.any(|at| file[at..].starts_with(found.bytes()));
                    assert!(is_aligned, "{name}");
                }
                // Integers cannot be read as weights, but the error names their type.
                Err(expected) => {
                    let found = found.err().expect(name);
                    assert_eq!(found.to_string(), expected.to_string());
                }
            }
        }
    }

    #[test]
    fn a_name_is_a_tensor_or_a_dict_but_not_both() {
        let error = synthesised(&["a F32 1", "a/b F32 1"]).unwrap_err();
        assert_eq!(
            format!("{error:#}"),
            "cannot write a.pt: a names more than one thing"
        );
    }
}
