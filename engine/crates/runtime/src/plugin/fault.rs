//! The kind of error that does not stop a server from starting.

use anyhow::Error;

/// A plugin cannot be used, or the ports of two plugins do not fit. The server goes on with its
/// other models.
#[derive(Debug)]
pub struct PluginFault(pub Error);

impl std::fmt::Display for PluginFault {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:#}", self.0)
    }
}

impl std::error::Error for PluginFault {}
