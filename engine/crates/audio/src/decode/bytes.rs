//! Holds a file's bytes, and reads fixed-size fields from bytes that may be too short.

use std::sync::Arc;

/// The bytes of a file, in whatever owns or borrows them. A clone shares them.
#[derive(Clone)]
pub struct FileBytes<'a>(Arc<dyn AsRef<[u8]> + Send + Sync + 'a>);

impl<'a> FileBytes<'a> {
    /// Takes the bytes without copying them. `owner` is dropped with the last clone.
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'a) -> Self {
        Self(Arc::new(owner))
    }
}

impl AsRef<[u8]> for FileBytes<'_> {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

/// The `N` bytes at `offset`, if there are that many.
pub fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// An unsigned big-endian number of up to eight bytes.
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}
