//! A recipe's `tensors.tsv`, and the values that its rows stand for.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use half::{bf16, f16};
use plugin_api::random::Stream;

pub struct Tensor {
    pub name: String,
    pub dtype: String,
    element_bytes: usize,
    pub shape: Vec<usize>,
    mean: f32,
    scale: f32,
    stream: Stream,
}

pub type Files = BTreeMap<String, Vec<Tensor>>;

pub fn read_table(path: &Path) -> Result<Files> {
    let text = fs::read_to_string(path)?;
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.is_empty());
    let header: Vec<_> = lines.next().context("it is empty")?.0.split('\t').collect();
    let mut files = Files::new();
    for (line, number) in lines {
        let row = header.iter().copied().zip(line.split('\t')).collect();
        let (file, tensor) = read_row(&row).with_context(|| format!("line {number}"))?;
        files.entry(file).or_default().push(tensor);
    }
    // The order of the safetensors library, which keeps every tensor aligned.
    for tensors in files.values_mut() {
        tensors.sort_by(|a, b| {
            b.element_bytes
                .cmp(&a.element_bytes)
                .then_with(|| a.name.cmp(&b.name))
        });
    }
    Ok(files)
}

fn read_row(row: &BTreeMap<&str, &str>) -> Result<(String, Tensor)> {
    let cell = |column: &str| {
        row.get(column)
            .copied()
            .with_context(|| format!("no `{column}` column"))
    };
    let number = |column: &str| {
        Ok::<_, anyhow::Error>(cell(column)?.parse::<f64>().context(column.to_owned())? as f32)
    };
    let (file, name, dtype) = (cell("file")?, cell("name")?, cell("dtype")?);
    let element_bytes = match dtype {
        "I64" => 8,
        "F32" | "I32" => 4,
        "F16" | "BF16" => 2,
        "BOOL" => 1,
        _ => bail!("unknown dtype {dtype}"),
    };
    let shape = cell("shape")?
        .split('x')
        .filter(|size| !size.is_empty())
        .map(str::parse)
        .collect::<Result<_, _>>();
    let tensor = Tensor {
        name: name.into(),
        dtype: dtype.into(),
        element_bytes,
        shape: shape.context("shape")?,
        mean: number("mean")?,
        scale: number("scale")?,
        stream: Stream::named(
            cell("key")
                .ok()
                .filter(|key| !key.is_empty())
                .unwrap_or(name),
        ),
    };
    Ok((file.into(), tensor))
}

impl Tensor {
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element_bytes
    }

    pub fn write(&self, out: &mut impl Write) -> std::io::Result<()> {
        match self.dtype.as_str() {
            "F32" => self.write_as(out, f32::to_le_bytes),
            "F16" => self.write_as(out, |value| f16::from_f32(value).to_le_bytes()),
            "BF16" => self.write_as(out, |value| bf16::from_f32(value).to_le_bytes()),
            "I64" => self.write_as(out, |value| (value as i64).to_le_bytes()),
            "I32" => self.write_as(out, |value| (value as i32).to_le_bytes()),
            _ => self.write_as(out, |value| [u8::from(value != 0.0)]),
        }
    }

    fn write_as<const N: usize>(
        &self,
        out: &mut impl Write,
        encode: impl Fn(f32) -> [u8; N],
    ) -> std::io::Result<()> {
        let value = |index| self.mean + self.scale * (2.0 * self.stream.uniform(index) - 1.0);
        (0..self.bytes() / N).try_for_each(|index| out.write_all(&encode(value(index))))
    }
}
