//! Writes what `torch.save` would: a zip archive of a pickled dict, and of one storage for each tensor.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::synth::table::Tensor;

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

pub fn write(path: &Path, tensors: &[Tensor]) -> Result<()> {
    let mut pickle = Pickle(PROTOCOL_2.into());
    pickle.dict(
        tensors,
        tensors
            .iter()
            .map(|tensor| tensor.name.as_str())
            .zip(0..)
            .collect(),
    )?;
    pickle.0.push(STOP);

    let options = SimpleFileOptions::DEFAULT
        .compression_method(CompressionMethod::Stored)
        .with_alignment(64);
    let mut zip = ZipWriter::new(File::create(path)?);
    for (name, bytes) in [
        ("data.pkl", &pickle.0[..]),
        ("byteorder", b"little"),
        ("version", b"3\n"),
    ] {
        zip.start_file(format!("archive/{name}"), options)?;
        zip.write_all(bytes)?;
    }
    for (storage, tensor) in tensors.iter().enumerate() {
        zip.start_file(
            format!("archive/data/{storage}"),
            options.large_file(tensor.bytes() >= u32::MAX as usize),
        )?;
        let mut out = BufWriter::with_capacity(1 << 20, &mut zip);
        tensor.write(&mut out)?;
        out.flush()?;
    }
    zip.finish()?;
    Ok(())
}

struct Pickle(Vec<u8>);

impl Pickle {
    /// Each member is what is left of a tensor's name, in which `/` nests a dict, and the tensor's index.
    fn dict(&mut self, tensors: &[Tensor], members: Vec<(&str, usize)>) -> Result<()> {
        let mut keys = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (name, index) in members {
            match name.split_once('/') {
                None => keys.entry(name).or_default().0.push(index),
                Some((key, rest)) => keys.entry(key).or_default().1.push((rest, index)),
            }
        }
        self.0.push(EMPTY_DICT);
        for (key, (leaves, nested)) in keys {
            self.text(key);
            match leaves[..] {
                [] => self.dict(tensors, nested)?,
                [index] if nested.is_empty() => self.tensor(&tensors[index], index),
                [index, ..] => bail!("{} names more than one thing", tensors[index].name),
            }
            self.0.push(SETITEM);
        }
        Ok(())
    }

    fn tensor(&mut self, tensor: &Tensor, storage: usize) {
        let class = match tensor.dtype.as_str() {
            "F32" => "FloatStorage",
            "F16" => "HalfStorage",
            "BF16" => "BFloat16Storage",
            "I64" => "LongStorage",
            "I32" => "IntStorage",
            _ => "BoolStorage",
        };
        let shape = &tensor.shape;
        self.global("torch._utils", "_rebuild_tensor_v2");
        self.0.extend([MARK, MARK]);
        self.text("storage");
        self.global("torch", class);
        self.text(&storage.to_string());
        self.text("cpu");
        self.int(shape.iter().product());
        self.0.extend([TUPLE, BINPERSID]);
        // The offset, shape and strides, then `requires_grad` and the hooks.
        self.int(0);
        self.ints(shape.iter().copied());
        self.ints((1..=shape.len()).map(|inner| shape[inner..].iter().product()));
        self.0.push(NEWFALSE);
        self.global("collections", "OrderedDict");
        self.0.extend([EMPTY_TUPLE, REDUCE, TUPLE, REDUCE]);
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
        self.0.extend([LONG1, 8]);
        self.0.extend((value as u64).to_le_bytes());
    }

    fn ints(&mut self, values: impl Iterator<Item = usize>) {
        self.0.push(MARK);
        values.for_each(|value| self.int(value));
        self.0.push(TUPLE);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use descant_checkpoint::formats::read_index;
    use tempfile::TempDir;

    /// The same rows, as a file of each format.
    fn synthesised(rows: &[&str]) -> anyhow::Result<TempDir> {
        let folder = tempfile::tempdir()?;
        let mut table = String::from("file\tname\tdtype\tshape\tmean\tscale\n");
        for file in ["a.pt", "a.safetensors"] {
            table.extend(
                rows.iter()
                    .map(|row| format!("{file}\t{}\t1\t5\n", row.replace(' ', "\t"))),
            );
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
        let [torch, safetensors] =
            ["a.pt", "a.safetensors"].map(|file| read_index(&folder.path().join(file)).unwrap());
        assert_eq!(torch.len(), rows.len());
        let file = std::fs::read(folder.path().join("a.pt")).unwrap();
        let reason = |result: anyhow::Result<_>| result.err().map(|error| error.to_string());
        for (name, expected) in &safetensors {
            match (
                torch[name].read(expected.shape()),
                expected.read(expected.shape()),
            ) {
                (Ok(found), Ok(expected)) => {
                    assert_eq!(
                        (found.dtype, found.bytes()),
                        (expected.dtype, expected.bytes()),
                        "{name}"
                    );
                    assert!(
                        (0..file.len())
                            .step_by(64)
                            .any(|at| file[at..].starts_with(found.bytes())),
                        "{name}"
                    );
                }
                (found, expected) => assert_eq!(reason(found), reason(expected)),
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
