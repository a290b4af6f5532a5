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

/// Each version of a file is opened once. `abi_stable`'s own loader is not used: it gives the first plugin for every
/// path, and refuses older plugins.
pub fn open(path: &Path) -> Result<(PluginRef, FileStamp)> {
    static LOADED: Mutex<BTreeMap<FileStamp, &Library>> = Mutex::new(BTreeMap::new());
    let stamp = FileStamp::of(path)?;
    let mut loaded = LOADED.lock();
    let library = match loaded.get(&stamp) {
        Some(library) => library,
        // Never unloaded: its code may be on a stack, or behind a destructor, for as long as the process lives.
        None => &*Box::leak(Box::new(load(path, loaded.len())?)),
    };
    loaded.insert(stamp.clone(), library);
    Ok((read_table(library)?, stamp))
}

/// `count` is the number of libraries that were loaded before.
fn load(path: &Path, count: usize) -> Result<Library> {
    // A bare file name would be looked for on the system's library path.
    let path = path.canonicalize()?;
    let copy = private_copy::of(&path)?;
    let load_copy = || copy.as_ref().and_then(|copy| load_file(copy).ok());
    if let Some(library) = load_copy() {
        return Ok(library);
    }
    // The system's loader gives what it first loaded for a path, so each version of a file gets more `./`.
    let original = load_file(
        &path
            .with_file_name("./".repeat(count))
            .join(path.file_name().unwrap_or_default()),
    )?;
    // Only the original finds the libraries that lie beside it. Now that they are loaded, the copy may load too.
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

    let (ours, theirs) = (
        PluginRef::LAYOUT,
        header.layout().context("it does not describe its ABI")?,
    );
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
