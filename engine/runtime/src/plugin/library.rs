//! Opens a shared library and checks its table.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use abi_stable::StableAbi;
use abi_stable::abi_stability::abi_checking::check_layout_compatibility;
use abi_stable::library::AbiHeaderRef;
use anyhow::{Context, Result, anyhow, bail};
use descant_formats::Stamp;
use plugin_api::abi::{HEADER_SYMBOL, PluginRef};

use crate::schedule::lock;

/// `abi_stable`'s own loader is not used: it gives the first plugin for every path, and refuses older plugins.
pub fn open(path: &Path) -> Result<(PluginRef, Stamp)> {
    let stamp = Stamp::of(path)?;
    // A bare file name would be looked for on the system's library path.
    Ok((read_table(&fresh_spelling(&path.canonicalize()?, &stamp))?, stamp))
}

/// The system's loader gives what it first loaded for a path, so each version of a file gets one more `./`.
fn fresh_spelling(path: &Path, stamp: &Stamp) -> PathBuf {
    static VERSIONS: Mutex<BTreeMap<PathBuf, Vec<Stamp>>> = Mutex::new(BTreeMap::new());
    let mut all = lock(&VERSIONS);
    let versions = all.entry(path.into()).or_default();
    let earlier = versions.iter().position(|known| known == stamp).unwrap_or_else(|| {
        versions.push(stamp.clone());
        versions.len() - 1
    });
    path.with_file_name("./".repeat(earlier)).join(path.file_name().unwrap_or_default())
}

fn read_table(path: &Path) -> Result<PluginRef> {
    // SAFETY: loading runs the library's initialisers. Plugins are trusted native code.
    let library =
        unsafe { libloading::Library::new(path) }.context("it is not a library that this machine can load")?;
    // Never unloaded: its code may be on a stack, or behind a destructor, for as long as the process lives.
    let library = Box::leak(Box::new(library));
    // SAFETY: the symbol with this name is the header that `export_plugin!` emits.
    let header = unsafe { library.get::<AbiHeaderRef>(HEADER_SYMBOL) };
    let header = *header.map_err(|_| anyhow!("it is a library, but not a Descant plugin"))?;
    let header = header.upgrade().map_err(|_| anyhow!("it was built with an incompatible abi_stable"))?;

    let (ours, theirs) = (PluginRef::LAYOUT, header.layout().context("it does not describe its ABI")?);
    // Either side may have appended fields that the other lacks.
    if let Err(report) = check_layout_compatibility(ours, theirs)
        && check_layout_compatibility(theirs, ours).is_err()
    {
        tracing::debug!("{report}");
        bail!("it was built for another ABI (version {}); rebuild it", header.version_strings());
    }
    // SAFETY: the layout was checked just above.
    unsafe { header.init_root_module_with_unchecked_layout() }.map_err(|error| anyhow!("{error}"))
}
