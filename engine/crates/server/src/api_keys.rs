//! The API keys that the server accepts.

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

/// Keys are kept as digests, so that a comparison takes the same time whatever their lengths.
pub struct ApiKeys(Vec<[u8; 32]>);

impl ApiKeys {
    /// Hashes `keys`.
    pub fn new<'a>(keys: impl Iterator<Item = &'a str>) -> Self {
        Self(keys.map(|key| Sha256::digest(key).into()).collect())
    }

    /// Whether the server has no keys, and so asks for none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `key` is one of the keys. Every key is compared, in constant time.
    pub fn contains(&self, key: &str) -> bool {
        let digest = Sha256::digest(key);
        let mut is_known = Choice::from(0);
        for known in &self.0 {
            is_known |= known.ct_eq(&digest[..]);
        }
        is_known.into()
    }
}
