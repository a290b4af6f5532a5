//! Lists the files of a `plugin-api` that builds outside this workspace. The crate is not
//! published, so each new project gets a copy.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};

fn main() -> Result<()> {
    let root = PathBuf::from(std::env::var("CARGO_MANIFEST_DIR")?).join("../../..");
    let api = root.join("plugin-api");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    for input in [
        "Cargo.toml",
        "LICENSE",
        "plugin-api/Cargo.toml",
        "plugin-api/src",
    ] {
        println!("cargo::rerun-if-changed=../../../{input}");
    }

    let manifest = standalone(read_manifest(&api)?, &read_manifest(&root)?["workspace"])?;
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
    let list = format!("&[{}]", entries.join(",\n"));
    fs::write(out.join("api_files.rs"), list)?;
    Ok(())
}

fn read_manifest(folder: &Path) -> Result<Table> {
    Ok(fs::read_to_string(folder.join("Cargo.toml"))?.parse()?)
}

/// The workspace's entry for `key`, with what plugin-api's own entry adds to it.
fn inherit(key: &str, own: &Table, inherited: &Value) -> Result<Value> {
    ensure!(
        own.keys()
            .all(|name| name == "workspace" || name == "optional"),
        "plugin-api adds to the workspace's `{key}`, which its copy would lose"
    );
    let Some(optional) = own.get("optional") else {
        return Ok(inherited.clone());
    };
    let mut entry = match inherited {
        Value::Table(entry) => entry.clone(),
        version => Table::from_iter([("version".into(), version.clone())]),
    };
    entry.insert("optional".into(), optional.clone());
    Ok(entry.into())
}

/// Writes out whatever the manifest inherits from the workspace.
fn standalone(mut manifest: Table, workspace: &Value) -> Result<Table> {
    for section in ["package", "dependencies"] {
        let entries = manifest[section]
            .as_table_mut()
            .context("a section is not a table")?;
        for (key, value) in entries {
            if let Some(own) = value.as_table()
                && own.contains_key("workspace")
            {
                *value = inherit(key, own, &workspace[section][key.as_str()])?;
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
