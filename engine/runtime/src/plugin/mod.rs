//! Finds plugins and calls them.

mod calls;
mod library;
mod search;

pub use calls::{Instance, Plugin, PluginTask};
pub use search::{Finder, is_path};
