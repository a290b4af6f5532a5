//! Reads a recipe's `tensors.tsv`, which has one row for each tensor.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use plugin_api::random::Stream;

use super::tensor::{Dtype, Tensor};

/// The tensors of each weight file, in the order in which they are written.
pub(super) type Table = BTreeMap<String, Vec<Tensor>>;

pub(super) fn read_table(path: &Path) -> Result<Table> {
    let text = fs::read_to_string(path)?;
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.is_empty());
    let (header, _) = lines.next().context("it is empty")?;
    let mut table = Table::new();
    for (line, number) in lines {
        let row = Row(header.split('\t').zip(line.split('\t')).collect());
        add_row(&mut table, &row).with_context(|| format!("line {number}"))?;
    }
    // The safetensors library writes the widest types first, which keeps every tensor aligned.
    for tensors in table.values_mut() {
        tensors.sort_by(|a, b| {
            let widest_first = b.dtype.size().cmp(&a.dtype.size());
            widest_first.then_with(|| a.name.cmp(&b.name))
        });
    }
    Ok(table)
}

fn add_row(table: &mut Table, row: &Row) -> Result<()> {
    let file = row.cell("file")?;
    let name = row.cell("name")?;
    // Tensors with the same key draw the same random numbers. The name is the default key.
    let key = match row.cell("key") {
        Ok(key) if !key.is_empty() => key,
        _ => name,
    };
    let tensor = Tensor {
        name: name.into(),
        dtype: Dtype::parse(row.cell("dtype")?)?,
        shape: parse_shape(row.cell("shape")?)?,
        mean: row.number("mean")?,
        scale: row.number("scale")?,
        stream: Stream::named(key),
    };
    table.entry(file.into()).or_default().push(tensor);
    Ok(())
}

/// Parses a shape such as `3x5x7`. The shape of a scalar is empty.
fn parse_shape(text: &str) -> Result<Vec<usize>> {
    let sizes = text.split('x').filter(|size| !size.is_empty());
    sizes.map(|size| size.parse().context("shape")).collect()
}

/// The cells of one line, by the names of their columns.
struct Row<'a>(BTreeMap<&'a str, &'a str>);

impl Row<'_> {
    fn cell(&self, column: &str) -> Result<&str> {
        let cell = self.0.get(column).copied();
        cell.with_context(|| format!("no `{column}` column"))
    }

    fn number(&self, column: &str) -> Result<f32> {
        let number: f64 = self.cell(column)?.parse().context(column.to_owned())?;
        Ok(number as f32)
    }
}
