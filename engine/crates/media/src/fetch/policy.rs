//! What the server's operator allows a request to fetch.

use std::path::PathBuf;
use std::time::Duration;

/// Where a reference may lead, and how much it may cost.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The directories under which a `file:` URL may be read.
    pub allowed_dirs: Vec<PathBuf>,
    /// Each `host` or `host:port` that may be reached although its address is not public.
    pub allowed_hosts: Vec<String>,
    /// The largest size of the fetched bytes, after any base64 is decoded.
    pub max_bytes: usize,
    /// The time limit for a whole download, with its redirects.
    pub timeout: Duration,
}
