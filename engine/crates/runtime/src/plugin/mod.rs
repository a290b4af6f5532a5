//! Finds plugins and calls them.

mod calls;
mod fault;
mod library;
mod private_copy;
mod search;
mod services;

pub use calls::Plugin;
pub(crate) use calls::{Instance, PluginTask};
pub use fault::PluginFault;
pub use search::{Finder, open};
