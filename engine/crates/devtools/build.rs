//! Lists the files of a `plugin-api` that builds outside this workspace. The crate is not published, so each new
//! project gets a copy.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};

fn main() -> Result<()> {
    let root = PathBuf::from(std::env::var("CARGO_MANIFEST_DIR")?).join("../../..");
    let (api, out) = (
        root.join("plugin-api"),
        PathBuf::from(std::env::var("OUT_DIR")?),
    );
    for input in [
        "Cargo.toml",
        "LICENSE",
        "plugin-api/Cargo.toml",
        "plugin-api/src",
    ] {
        println!("cargo::rerun-if-changed=../../../{input}");
    }

    let read = |folder: &Path| {
        anyhow::Ok(fs::read_to_string(folder.join("Cargo.toml"))?.parse::<Table>()?)
    };
    let manifest = standalone(read(&api)?, &read(&root)?["workspace"])?;
    fs::write(out.join("manifest.toml"), manifest.to_string())?;

    let mut files = vec![
        ("Cargo.toml".to_owned(), out.join("manifest.toml")),
        ("LICENSE".into(), root.join("LICENSE")),
    ];
    add_sources(&api, "src", &mut files)?;
    files.sort();
    let entries: Vec<_> = files
        .iter()
        .map(|(name, path)| format!("({name:?}, include_str!({path:?}))"))
        .collect();
    Ok(fs::write(
        out.join("api_files.rs"),
        format!("&[{}]", entries.join(",\n")),
    )?)
}

/// Writes out whatever the manifest inherits from the workspace.
fn standalone(mut manifest: Table, workspace: &Value) -> Result<Table> {
    for section in ["package", "dependencies"] {
        for (key, value) in manifest[section]
            .as_table_mut()
            .context("a section is not a table")?
        {
            if let Some(own) = value.as_table().filter(|own| own.contains_key("workspace")) {
                ensure!(
                    own.len() == 1,
                    "plugin-api adds to the workspace's `{key}`, which its copy would lose"
                );
                *value = workspace[section][key.as_str()].clone();
            }
        }
    }
    manifest.insert("lints".into(), workspace["lints"].clone());
    manifest.remove("dev-dependencies");
    Ok(manifest)
}

fn add_sources(api: &Path, folder: &str, files: &mut Vec<(String, PathBuf)>) -> Result<()> {
    for entry in fs::read_dir(api.join(folder))? {
        let entry = entry?;
        let name = format!("{folder}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            add_sources(api, &name, files)?;
        } else if name.ends_with(".rs") {
            files.push((name, entry.path()));
        }
    }
    Ok(())
}
