//! Resolves the paths in a deploy file, and tells paths from names.

use std::path::{Path, PathBuf};

/// Whether a model's `plugin` key is a library's path, and not a plugin's name.
pub fn is_plugin_path(plugin: &str) -> bool {
    plugin.contains(std::path::is_separator) || plugin.ends_with(std::env::consts::DLL_SUFFIX)
}

/// Expands a leading `~`, and takes any other relative path to be relative to `folder`.
pub(crate) fn resolve(folder: &Path, path: &Path) -> PathBuf {
    if let Ok(in_home) = path.strip_prefix("~")
        && let Some(home) = std::env::home_dir()
    {
        return home.join(in_home);
    }
    folder.join(path)
}

/// Resolves a library's path, and leaves a plugin's name as it is.
pub(crate) fn resolve_plugin(folder: &Path, plugin: &str) -> String {
    if !is_plugin_path(plugin) {
        return plugin.into();
    }
    resolve(folder, Path::new(plugin)).to_string_lossy().into()
}

/// Resolves a folder's path, and leaves a hub id as it is. A folder wins over a hub id of the same
/// name.
pub(crate) fn resolve_checkpoint(folder: &Path, name: &str) -> String {
    if descant_checkpoint::is_hub_id(name) && !folder.join(name).exists() {
        return name.into();
    }
    resolve(folder, Path::new(name)).to_string_lossy().into()
}

/// `XDG_DATA_HOME`, or else `~/.local/share`.
pub(crate) fn user_data_folder() -> PathBuf {
    if let Some(folder) = std::env::var_os("XDG_DATA_HOME")
        && !folder.is_empty()
    {
        return folder.into();
    }
    let home = std::env::home_dir().unwrap_or_default();
    home.join(".local/share")
}
