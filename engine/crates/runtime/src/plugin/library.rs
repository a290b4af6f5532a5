//! Opens a shared library and checks its table.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::path::Path;

use abi_stable::StableAbi;
use abi_stable::abi_stability::abi_checking::check_layout_compatibility;
use abi_stable::library::AbiHeaderRef;
use anyhow::{Context, Result, anyhow, bail};
use descant_checkpoint::formats::FileStamp;
use libloading::Library;
use parking_lot::Mutex;
use plugin_api::abi::{HEADER_SYMBOL, PluginRef};

use super::private_copy;

/// Loads a plugin's library, once for each version of the file. `abi_stable`'s own loader is not
/// used, because it returns the first plugin for every path, and refuses older plugins.
pub fn open(path: &Path) -> Result<(PluginRef, FileStamp)> {
    static LOADED: Mutex<BTreeMap<FileStamp, &Library>> = Mutex::new(BTreeMap::new());
    let stamp = FileStamp::of(path)?;
    let mut loaded = LOADED.lock();
    let library = match loaded.get(&stamp) {
        Some(library) => library,
        // A library is never unloaded: its code may be on a stack, or behind a destructor, for as
        // long as the process lives.
        None => &*Box::leak(Box::new(load(path, loaded.len())?)),
    };
    loaded.insert(stamp.clone(), library);
    Ok((read_table(library)?, stamp))
}

/// Loads a private copy of the library if that works, and otherwise the file itself.
fn load(path: &Path, loaded_before: usize) -> Result<Library> {
    // A bare file name would be looked for on the system's library path.
    let path = path.canonicalize()?;
    let copy = private_copy::of(&path)?;
    let load_copy = || copy.as_ref().and_then(|copy| load_file(copy).ok());
    if let Some(library) = load_copy() {
        return Ok(library);
    }
    // The system's loader returns what it first loaded for a path. So each version of a file is
    // given a new path to the same place, with one more `./` in it.
    let folder = path.with_file_name("./".repeat(loaded_before));
    let original = load_file(&folder.join(path.file_name().unwrap_or_default()))?;
    // Only the original finds the libraries that lie beside it. Now that those are loaded, the copy
    // may load too.
    Ok(load_copy().unwrap_or(original))
}

fn load_file(path: &Path) -> Result<Library> {
    // SAFETY: loading runs the library's initialisers. Plugins are trusted native code.
    unsafe { Library::new(path) }.context("it is not a library that this machine can load")
}

fn read_table(library: &'static Library) -> Result<PluginRef> {
    // SAFETY: the symbol with this name is the header that `export_plugin!` emits.
    let header = unsafe { library.get::<AbiHeaderRef>(HEADER_SYMBOL) };
    let header = *header.map_err(|_| anyhow!("it is a library, but not a Descant plugin"))?;
    let header = header
        .upgrade()
        .map_err(|_| anyhow!("it was built with an incompatible abi_stable"))?;

    let ours = PluginRef::LAYOUT;
    let theirs = header.layout().context("it does not describe its ABI")?;
    // Either side may have appended fields that the other lacks.
    if let Err(report) = check_layout_compatibility(ours, theirs)
        && check_layout_compatibility(theirs, ours).is_err()
    {
        tracing::debug!("{report}");
        bail!(
            "it was built for another ABI (version {}); rebuild it",
            header.version_strings()
        );
    }
    // SAFETY: the layout was checked just above.
    unsafe { header.init_root_module_with_unchecked_layout() }.map_err(|error| anyhow!("{error}"))
}
