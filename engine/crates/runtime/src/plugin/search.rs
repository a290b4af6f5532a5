//! Where plugins are looked for: `plugin_dirs`, beside the binary, `../lib/descant`, and last those linked in.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use plugin_api::abi::PluginRef;

use super::{Plugin, PluginFault, library};
use descant_checkpoint::Checkpoint;
use descant_config::unknown;

#[derive(Clone)]
pub struct Finder<'a> {
    pub folders: Vec<PathBuf>,
    linked: &'a [PluginRef],
}

impl<'a> Finder<'a> {
    pub fn new(plugin_dirs: &[PathBuf], linked: &'a [PluginRef]) -> Self {
        let mut folders = plugin_dirs.to_vec();
        if let Some(beside) = std::env::current_exe()
            .ok()
            .as_deref()
            .and_then(Path::parent)
        {
            // In a build tree `deps` is always fresh, while `cargo test` leaves a stale library beside the binary.
            folders.extend([
                beside.join("deps"),
                beside.into(),
                beside.join("../lib/descant"),
            ]);
        }
        Self { folders, linked }
    }

    /// In order of precedence, each loaded only when it is reached. Only libraries that are named as plugins are
    /// opened, since opening one runs its code.
    pub fn candidates(&self) -> impl Iterator<Item = Result<Plugin>> {
        let libraries = self.folders.iter().flat_map(|folder| {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            let mut names: Vec<_> = entries
                .filter_map(|entry| entry.file_name().into_string().ok())
                .collect();
            names.retain(|name| {
                name.starts_with(&format!("{DLL_PREFIX}descant_")) && name.ends_with(DLL_SUFFIX)
            });
            names.sort();
            names.into_iter().map(|name| folder.join(name))
        });
        let linked = self
            .linked
            .iter()
            .map(|&table| Ok(Plugin::new(table, "the engine itself".into(), None)?));
        libraries.map(|path| open(&path)).chain(linked)
    }

    /// The candidates that work.
    pub fn all(&self) -> impl Iterator<Item = Plugin> {
        self.candidates()
            .filter_map(|plugin| plugin.inspect_err(|error| tracing::warn!("{error:#}")).ok())
    }

    pub fn named(&self, name_or_path: &str) -> Result<Plugin> {
        if descant_config::is_plugin_path(name_or_path) {
            return open(Path::new(name_or_path)).map_err(|error| PluginFault(error).into());
        }
        let found = self
            .all()
            .find(|plugin| plugin.description.name == name_or_path);
        found.ok_or_else(|| self.not_found(unknown("plugin", name_or_path, self.names())))
    }

    pub fn detect(&self, checkpoint: &Checkpoint) -> Result<Plugin> {
        for plugin in self.all() {
            for signature in &plugin.description.signatures {
                if checkpoint.matches(signature)? {
                    return Ok(plugin);
                }
            }
        }
        let model_type = checkpoint.json_string("config.json", "/model_type")?;
        let clue = match (checkpoint.file("config.json")?, model_type) {
            (None, _) => checkpoint.lacks("config.json"),
            (_, Some(model_type)) => format!("its model_type is {model_type:?}"),
            (_, None) => "its config.json has no model_type".into(),
        };
        let names = self.names().join(", ");
        Err(self.not_found(format!(
            "no plugin recognises {checkpoint}: {clue}. The plugins are: {names}"
        )))
    }

    /// A library that does not load may be the plugin that was wanted.
    fn not_found(&self, message: String) -> anyhow::Error {
        match self.candidates().find_map(Result::err) {
            Some(cause) => PluginFault(anyhow!("{message}; {cause:#}")).into(),
            None => anyhow!(message),
        }
    }

    fn names(&self) -> Vec<String> {
        let names: std::collections::BTreeSet<_> =
            self.all().map(|plugin| plugin.description.name).collect();
        names.into_iter().collect()
    }
}

pub fn open(path: &Path) -> Result<Plugin> {
    let plugin = library::open(path).and_then(|(table, stamp)| {
        Ok(Plugin::new(table, path.display().to_string(), Some(stamp))?)
    });
    plugin.with_context(|| format!("cannot load the plugin {}", path.display()))
}
