//! Writes a new plugin project: a small working model, its checkpoint, and a copy of `plugin-api`.

mod weights;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Cargo's registries allow 64, and the package's name starts with `descant-`.
const LONGEST_NAME: usize = 56;

const API_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/api_files.rs"));

/// The manifest and the ignore file are stored under other names, so that cargo and git do not act
/// on them here.
const TEMPLATES: &[(&str, &str)] = &[
    (".gitignore", include_str!("../../template/gitignore")),
    ("Cargo.toml", include_str!("../../template/Cargo.toml.in")),
    ("README.md", include_str!("../../template/README.md")),
    ("deploy.toml", include_str!("../../template/deploy.toml")),
    (
        "model/config.json",
        include_str!("../../template/model/config.json"),
    ),
    ("src/lib.rs", include_str!("../../template/src/lib.rs")),
    (
        "src/melody.rs",
        include_str!("../../template/src/melody.rs"),
    ),
    ("src/synth.rs", include_str!("../../template/src/synth.rs")),
];

/// Writes the plugin `name` into `folder`, which must be empty or not yet exist. Gives its
/// library's file name.
pub fn new_project(name: &str, folder: &Path) -> Result<String> {
    check_name(name)?;
    check_vacant(folder)?;
    let crate_name = format!("descant_{}", name.replace('-', "_"));
    let library = format!("{DLL_PREFIX}{crate_name}{DLL_SUFFIX}");
    for (path, template) in TEMPLATES {
        let text = template
            .replace("{{name}}", name)
            .replace("{{crate}}", &crate_name)
            .replace("{{library}}", &library);
        write(&folder.join(path), text)?;
    }
    for (path, text) in API_FILES {
        write(&folder.join("plugin-api").join(path), text)?;
    }
    write(
        &folder.join("model/model.safetensors"),
        weights::safetensors(),
    )?;
    Ok(library)
}

/// The name is used in the package, the library and the checkpoint, so it must suit all three.
fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_' || c == '-';
    let is_valid = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_allowed)
    };
    if !is_valid(name) {
        let near = name.to_ascii_lowercase().replace([' ', '.'], "-");
        let hint = if is_valid(&near) {
            format!("; try {near}")
        } else {
            String::new()
        };
        let rule = "start with a-z, and use only a-z, 0-9, - and _";
        bail!("{name:?} cannot name a plugin's library: {rule}{hint}");
    }
    ensure!(
        name.len() <= LONGEST_NAME,
        "a plugin's name may have {LONGEST_NAME} characters, not {}",
        name.len()
    );
    Ok(())
}

fn check_vacant(folder: &Path) -> Result<()> {
    // Files would be written under an empty path, although listing it finds nothing.
    match fs::read_dir(Path::new(".").join(folder)).map(|mut entries| entries.next()) {
        Ok(None) => Ok(()),
        Ok(Some(_)) => bail!("{} already exists and is not empty", folder.display()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => {
            Err(error).with_context(|| format!("cannot use {} as a folder", folder.display()))
        }
    }
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let failure = || format!("cannot write {}", path.display());
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).with_context(failure)?;
    }
    fs::write(path, contents).with_context(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_has_its_name_and_needs_nothing_from_this_workspace() {
        let empty = tempfile::tempdir().unwrap();
        new_project("my-tts2", empty.path()).unwrap();
        let read = |path: &str| fs::read_to_string(empty.path().join(path)).unwrap();
        for (path, _) in TEMPLATES {
            assert!(!read(path).contains("{{"), "{path} has a placeholder left");
        }
        let parse = |text: &str| text.parse::<toml::Table>().unwrap();
        assert_eq!(
            parse(&read("Cargo.toml"))["lib"]["name"].as_str(),
            Some("descant_my_tts2")
        );

        let api = read("plugin-api/Cargo.toml");
        let root = parse(include_str!("../../../../../Cargo.toml"));
        assert!(!api.contains("workspace"), "{api}");
        assert_eq!(
            parse(&api)["dependencies"]["abi_stable"],
            root["workspace"]["dependencies"]["abi_stable"]
        );
        let safetensors = &parse(&api)["dependencies"]["safetensors"];
        assert_eq!(safetensors["optional"].as_bool(), Some(true));
        assert_eq!(
            read("plugin-api/src/sdk/io.rs"),
            include_str!("../../../../../plugin-api/src/sdk/io.rs")
        );
    }

    #[test]
    fn a_bad_name_is_refused_before_anything_is_written() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("project");
        let long = "a".repeat(LONGEST_NAME + 1);
        let refusal = |name: &str| new_project(name, &folder).unwrap_err().to_string();
        for name in ["", "2nd", "_a", "a/b", "..", "naïve", "a\"b"] {
            assert!(
                refusal(name).ends_with("use only a-z, 0-9, - and _"),
                "{}",
                refusal(name)
            );
        }
        for name in ["my.tts", "My TTS"] {
            assert!(refusal(name).ends_with("try my-tts"), "{}", refusal(name));
        }
        assert!(refusal(&long).contains("56 characters, not 57"));
        assert!(!folder.exists());
        new_project(&long[1..], &folder).unwrap();
    }

    #[test]
    fn existing_files_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("README.md");
        fs::write(&file, "mine").unwrap();
        assert!(
            new_project("a", folder.path())
                .unwrap_err()
                .to_string()
                .ends_with("is not empty")
        );
        assert!(
            new_project("a", &file)
                .unwrap_err()
                .to_string()
                .ends_with("as a folder")
        );
        assert_eq!(fs::read_to_string(&file).unwrap(), "mine");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
