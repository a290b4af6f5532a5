//! From a deploy file to loaded models. A [`Loader`] finds everything that can be wrong with a
//! model, and only then does [`CheckedModel::load`] pack its weights.

mod checked;
mod loader;
mod offline;
mod settings;

pub use checked::{CheckedModel, Fingerprint};
pub use loader::{Loader, plugin_cases};
pub use offline::OfflineCheck;
