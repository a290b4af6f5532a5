//! Turns a recipe into a checkpoint in its publisher's layout, with seeded weights, so that tests
//! and benchmarks need no download. `docs/testing.md` defines recipes.

mod safetensors;
mod table;
mod tensor;
mod torch;

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::table::read_table;

/// Writes the checkpoint that the folder `recipe` describes into the folder `out`.
///
/// The files that the recipe's `borrow.tsv` names are looked for in the recipe's folder and in each
/// folder above it.
pub fn synthesise(recipe: &Path, out: &Path) -> Result<()> {
    let table_path = recipe.join("tensors.tsv");
    let table = read_table(&table_path).with_context(|| table_path.display().to_string())?;
    let plain_files = recipe.join("files");
    if plain_files.is_dir() {
        copy_tree(&plain_files, out)?;
    }
    if recipe.join("borrow.tsv").exists() {
        copy_borrowed_files(recipe, out)?;
    }
    for (file, tensors) in &table {
        let path = prepare_path(out, file)?;
        let written = if file.ends_with(".safetensors") {
            safetensors::write(&path, tensors)
        } else {
            torch::write(&path, tensors)
        };
        written.with_context(|| format!("cannot write {file}"))?;
    }
    safetensors::write_shard_indexes(out, &table)
}

/// Returns the path of a file in the checkpoint, after creating the file's folder.
fn prepare_path(out: &Path, name: &str) -> Result<PathBuf> {
    let is_inside = Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_inside, "{name} is not a path inside the checkpoint");
    let path = out.join(name);
    fs::create_dir_all(path.parent().unwrap_or(out))
        .with_context(|| format!("cannot create {}", out.display()))?;
    Ok(path)
}

/// Copies a file without its permissions: a read-only source must not make a read-only checkpoint.
fn copy_contents(from: &Path, to: &Path) -> Result<()> {
    fs::read(from)
        .and_then(|bytes| fs::write(to, bytes))
        .with_context(|| format!("cannot copy {}", from.display()))
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let source = entry.path();
        let target = to.join(entry.file_name());
        if source.is_dir() {
            copy_tree(&source, &target)?;
        } else {
            copy_contents(&source, &target)?;
        }
    }
    Ok(())
}

/// Each line of `borrow.tsv` holds a name in the checkpoint, a tab, and the file to copy there.
fn copy_borrowed_files(recipe: &Path, out: &Path) -> Result<()> {
    let recipe = recipe.canonicalize()?;
    let text = fs::read_to_string(recipe.join("borrow.tsv"))?;
    for line in text.lines().filter(|line| !line.is_empty()) {
        let (target, source) = line
            .split_once('\t')
            .with_context(|| format!("borrow.tsv: no tab in {line:?}"))?;
        let found = recipe
            .ancestors()
            .map(|folder| folder.join(source))
            .find(|path| path.is_file())
            .with_context(|| format!("borrow.tsv: {source} is not in or above the recipe"))?;
        copy_contents(&found, &prepare_path(out, target)?)?;
    }
    Ok(())
}
