//! Finds plugins. The order of precedence is `plugin_dirs`, the binary's own folder,
//! `../lib/descant`, and last the plugins that are linked in.

use std::collections::BTreeSet;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use descant_checkpoint::Checkpoint;
use descant_config::unknown;
use plugin_api::abi::PluginRef;

use super::calls::Plugin;
use super::fault::PluginFault;
use super::library;

/// Looks for a plugin by its name, or by a checkpoint that it recognises.
#[derive(Clone)]
pub struct Finder<'a> {
    /// The folders that are searched, in order of precedence.
    pub folders: Vec<PathBuf>,
    linked: &'a [PluginRef],
}

impl<'a> Finder<'a> {
    /// Searches `plugin_dirs`, then the folders near the binary, and then the `linked` plugins.
    pub fn new(plugin_dirs: &[PathBuf], linked: &'a [PluginRef]) -> Self {
        let mut folders = plugin_dirs.to_vec();
        if let Ok(binary) = std::env::current_exe()
            && let Some(beside) = binary.parent()
        {
            folders.push(beside.into());
            folders.push(beside.join("../lib/descant"));
        }
        Self { folders, linked }
    }

    /// Every plugin in order of precedence, or why it does not load. Each library is loaded only
    /// when the iterator reaches it.
    pub fn candidates(&self) -> impl Iterator<Item = Result<Plugin>> {
        let libraries = self.folders.iter().flat_map(|folder| libraries_in(folder));
        let linked = self
            .linked
            .iter()
            .map(|&table| Ok(Plugin::new(table, "the engine itself".into(), None)?));
        libraries.map(|path| open(&path)).chain(linked)
    }

    /// The plugins that load. Each of the others gets a warning in the log.
    pub fn all(&self) -> impl Iterator<Item = Plugin> {
        self.candidates()
            .filter_map(|plugin| plugin.inspect_err(|error| tracing::warn!("{error:#}")).ok())
    }

    /// The plugin with this name, or the library at this path.
    pub fn named(&self, name_or_path: &str) -> Result<Plugin> {
        if descant_config::is_plugin_path(name_or_path) {
            return open(Path::new(name_or_path)).map_err(|error| PluginFault(error).into());
        }
        let found = self
            .all()
            .find(|plugin| plugin.description.name == name_or_path);
        found.ok_or_else(|| self.not_found(unknown("plugin", name_or_path, self.names())))
    }

    /// The first plugin that recognises the checkpoint.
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

    /// Adds the error of any library that does not load, since that may be the wanted plugin.
    fn not_found(&self, message: String) -> anyhow::Error {
        match self.candidates().find_map(Result::err) {
            Some(cause) => PluginFault(anyhow!("{message}; {cause:#}")).into(),
            None => anyhow!(message),
        }
    }

    fn names(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.all().map(|plugin| plugin.description.name).collect();
        names.into_iter().collect()
    }
}

/// The libraries in a folder that are named as plugins are, sorted. No other library may be opened,
/// since opening one runs its code.
fn libraries_in(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(folder) else {
        return Vec::new();
    };
    let prefix = format!("{DLL_PREFIX}descant_");
    let mut paths = Vec::new();
    for entry in entries.flatten() {
        if let Some(name) = entry.file_name().to_str()
            && name.starts_with(&prefix)
            && name.ends_with(DLL_SUFFIX)
        {
            paths.push(entry.path());
        }
    }
    paths.sort();
    paths
}

/// Loads the plugin in the shared library at `path`.
pub fn open(path: &Path) -> Result<Plugin> {
    let context = || format!("cannot load the plugin {}", path.display());
    let (table, stamp) = library::open(path).with_context(context)?;
    Plugin::new(table, path.display().to_string(), Some(stamp)).with_context(context)
}
