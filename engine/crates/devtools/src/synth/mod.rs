//! Turns a recipe into a checkpoint in its publisher's layout, with seeded weights, so that tests and benchmarks need
//! no download. `docs/testing.md` defines recipes.

mod safetensors;
mod table;
mod torch;

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::table::read_table;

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
        let write = if file.ends_with(".safetensors") {
            safetensors::write
        } else {
            torch::write
        };
        write(&place(out, file)?, tensors).with_context(|| format!("cannot write {file}"))?;
    }
    safetensors::write_shard_indexes(out, &files)
}

/// The path of a file in the checkpoint, with its folder made.
fn place(out: &Path, name: &str) -> Result<PathBuf> {
    let inside = Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    ensure!(inside, "{name} is not a path inside the checkpoint");
    let path = out.join(name);
    fs::create_dir_all(path.parent().unwrap_or(out))
        .with_context(|| format!("cannot create {}", out.display()))?;
    Ok(path)
}

/// Copies the contents only: a read-only source must not make a read-only checkpoint.
fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::read(from)
        .and_then(|bytes| fs::write(to, bytes))
        .with_context(|| format!("cannot copy {}", from.display()))
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_tree(&from, &to)?
        } else {
            copy(&from, &to)?
        }
    }
    Ok(())
}

fn borrow(recipe: &Path, out: &Path) -> Result<()> {
    let recipe = recipe.canonicalize()?;
    for line in fs::read_to_string(recipe.join("borrow.tsv"))?
        .lines()
        .filter(|line| !line.is_empty())
    {
        let (target, source) = line
            .split_once('\t')
            .with_context(|| format!("borrow.tsv: no tab in {line:?}"))?;
        let found = recipe
            .ancestors()
            .map(|folder| folder.join(source))
            .find(|path| path.is_file());
        copy(
            &found
                .with_context(|| format!("borrow.tsv: {source} is not in or above the recipe"))?,
            &place(out, target)?,
        )?;
    }
    Ok(())
}
