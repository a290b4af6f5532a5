//! Fetches the files of a Hugging Face model, through the cache that the Python tools use.
//!
//! Downloads resume after an interruption, and are checked. The `hf-hub` crate is not used because
//! it starts an interrupted download from zero.

mod access;
mod cache;
mod client;
mod download;
mod downloaded;
mod names;
mod repo;
mod retry;
mod settings;

pub use access::{HubAccess, is_hub_id};
pub use downloaded::Downloaded;
pub(crate) use repo::Repo;
