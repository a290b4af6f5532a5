//! Finds plugins and calls them.

mod calls;
mod library;
mod search;

pub use calls::Plugin;
pub(crate) use calls::{Instance, PluginTask};
pub use search::{Finder, is_path, open};
