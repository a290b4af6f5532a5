//! The content hash by which clips and media are cached and checked.

use sha2::{Digest, Sha256};

/// The SHA-256 of `parts` one after another, in hexadecimal.
pub fn sha256(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part);
    }
    hash.finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
