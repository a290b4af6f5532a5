//! Turns a recipe into a checkpoint in its publisher's layout, with seeded weights, so that tests and benchmarks need
//! no download. `docs/testing.md` defines recipes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use plugin_api::random::Stream;
use serde_json::{Map, json};

/// The sources in the recipe's `borrow.tsv` are looked for in its folder and in each folder above it.
pub fn synthesise(recipe: &Path, out: &Path) -> Result<()> {
    let table = recipe.join("tensors.tsv");
    let files = read_table(&table).with_context(|| table.display().to_string())?;
    if recipe.join("files").is_dir() {
        copy_tree(&recipe.join("files"), out)?;
    }
    if recipe.join("borrow.tsv").exists() {
        borrow(recipe, out)?;
    }
    for (file, tensors) in &files {
        write_safetensors(&place(out, file)?, tensors).with_context(|| format!("cannot write {file}"))?;
    }
    write_shard_indexes(out, &files)
}

/// The path of a file in the checkpoint, with its folder made.
fn place(out: &Path, name: &str) -> Result<PathBuf> {
    let inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(inside, "{name} is not a path inside the checkpoint");
    let path = out.join(name);
    fs::create_dir_all(path.parent().unwrap_or(out)).with_context(|| format!("cannot create {}", out.display()))?;
    Ok(path)
}

/// Copies the contents only: a read-only source must not make a read-only checkpoint.
fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::read(from).and_then(|bytes| fs::write(to, bytes)).with_context(|| format!("cannot copy {}", from.display()))
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_tree(&from, &to)? } else { copy(&from, &to)? }
    }
    Ok(())
}

fn borrow(recipe: &Path, out: &Path) -> Result<()> {
    let recipe = recipe.canonicalize()?;
    for line in fs::read_to_string(recipe.join("borrow.tsv"))?.lines().filter(|line| !line.is_empty()) {
        let (target, source) = line.split_once('\t').with_context(|| format!("borrow.tsv: no tab in {line:?}"))?;
        let found = recipe.ancestors().map(|folder| folder.join(source)).find(|path| path.is_file());
        copy(
            &found.with_context(|| format!("borrow.tsv: {source} is not in or above the recipe"))?,
            &place(out, target)?,
        )?;
    }
    Ok(())
}

struct Tensor {
    name: String,
    dtype: String,
    element_bytes: usize,
    shape: Vec<usize>,
    mean: f32,
    scale: f32,
    stream: Stream,
}

type Files = BTreeMap<String, Vec<Tensor>>;

fn read_table(path: &Path) -> Result<Files> {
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
        tensors.sort_by(|a, b| b.element_bytes.cmp(&a.element_bytes).then_with(|| a.name.cmp(&b.name)));
    }
    Ok(files)
}

fn read_row(row: &BTreeMap<&str, &str>) -> Result<(String, Tensor)> {
    let cell = |column: &str| row.get(column).copied().with_context(|| format!("no `{column}` column"));
    let number = |column: &str| Ok::<_, anyhow::Error>(cell(column)?.parse::<f64>().context(column.to_owned())? as f32);
    let (file, name, dtype) = (cell("file")?, cell("name")?, cell("dtype")?);
    ensure!(file.ends_with(".safetensors"), "only safetensors files can be written, not {file}");
    let element_bytes = match dtype {
        "I64" => 8,
        "F32" | "I32" => 4,
        "F16" | "BF16" => 2,
        "BOOL" => 1,
        _ => bail!("unknown dtype {dtype}"),
    };
    let shape = cell("shape")?.split('x').filter(|size| !size.is_empty()).map(str::parse).collect::<Result<_, _>>();
    let tensor = Tensor {
        name: name.into(),
        dtype: dtype.into(),
        element_bytes,
        shape: shape.context("shape")?,
        mean: number("mean")?,
        scale: number("scale")?,
        stream: Stream::named(cell("key").ok().filter(|key| !key.is_empty()).unwrap_or(name)),
    };
    Ok((file.into(), tensor))
}

impl Tensor {
    fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element_bytes
    }

    fn write(&self, out: &mut impl Write) -> std::io::Result<()> {
        match self.dtype.as_str() {
            "F32" => self.write_as(out, f32::to_le_bytes),
            "F16" => self.write_as(out, |value| f16::from_f32(value).to_le_bytes()),
            "BF16" => self.write_as(out, |value| bf16::from_f32(value).to_le_bytes()),
            "I64" => self.write_as(out, |value| (value as i64).to_le_bytes()),
            "I32" => self.write_as(out, |value| (value as i32).to_le_bytes()),
            _ => self.write_as(out, |value| [u8::from(value != 0.0)]),
        }
    }

    fn write_as<const N: usize>(&self, out: &mut impl Write, encode: impl Fn(f32) -> [u8; N]) -> std::io::Result<()> {
        let value = |index| self.mean + self.scale * (2.0 * self.stream.uniform(index) - 1.0);
        (0..self.bytes() / N).try_for_each(|index| out.write_all(&encode(value(index))))
    }
}

fn write_safetensors(path: &Path, tensors: &[Tensor]) -> Result<()> {
    let mut header = Map::from_iter([("__metadata__".into(), json!({"format": "pt"}))]);
    let mut end = 0;
    for tensor in tensors {
        let offsets = [end, end + tensor.bytes()];
        header.insert(
            tensor.name.clone(),
            json!({"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}),
        );
        end = offsets[1];
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    tensors.iter().try_for_each(|tensor| tensor.write(&mut out))?;
    Ok(out.flush()?)
}

fn write_shard_indexes(out: &Path, files: &Files) -> Result<()> {
    let mut folders = BTreeMap::<_, (usize, Map<_, _>)>::new();
    for (file, tensors) in files.iter().filter(|(file, _)| file.contains("-of-")) {
        let (folder, shard) = file.rsplit_once('/').unwrap_or(("", file));
        let (total, map) = folders.entry(folder).or_default();
        *total += tensors.iter().map(Tensor::bytes).sum::<usize>();
        map.extend(tensors.iter().map(|tensor| (tensor.name.clone(), shard.into())));
    }
    for (folder, (total, map)) in folders {
        let index = json!({"metadata": {"total_size": total}, "weight_map": map});
        fs::write(out.join(folder).join("model.safetensors.index.json"), index.to_string())?;
    }
    Ok(())
}
