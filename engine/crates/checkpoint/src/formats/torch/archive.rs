//! Finds the records of a zip archive. `torch.save` stores them uncompressed, so they can be read
//! in place.

use std::collections::HashMap;
use std::io::Cursor;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use zip::{CompressionMethod, ZipArchive};

const END_RECORD_MAGIC: &[u8] = b"PK\x05\x06";
/// The size of the record that ends an archive, with the longest possible comment.
const MAX_END_RECORD_BYTES: usize = 22 + u16::MAX as usize;
const DAMAGED: &str = "its zip archive is damaged";

pub(super) struct Archive<'a> {
    bytes: &'a [u8],
    /// Where each record lies, by its path within the top folder. That folder has whatever name the
    /// file was first saved under.
    records: HashMap<Vec<u8>, Range<usize>>,
}

impl<'a> Archive<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        // The `zip` crate would search the whole of a truncated download for the end record.
        ensure!(
            has_end_record(bytes),
            "it is cut short before its zip directory, so every tensor is lost"
        );
        let mut zip =
            ZipArchive::new(Cursor::new(bytes)).context("its zip directory is damaged")?;
        let mut records = HashMap::new();
        for index in 0..zip.len() {
            let record = zip.by_index_raw(index).context(DAMAGED)?;
            ensure!(
                record.compression() == CompressionMethod::Stored && !record.encrypted(),
                "it is a compressed or encrypted zip archive, which `torch.save` does not write"
            );
            let start = record.data_start().context(DAMAGED)?;
            let end = start.saturating_add(record.compressed_size());
            ensure!(end <= bytes.len() as u64, DAMAGED);
            let path = record.name_raw();
            if let Some(slash) = path.iter().position(|&byte| byte == b'/') {
                records.insert(path[slash + 1..].to_vec(), start as usize..end as usize);
            }
        }
        Ok(Self { bytes, records })
    }

    /// Where a record lies in the file.
    pub fn span(&self, name: &str) -> Option<Range<usize>> {
        self.records.get(name.as_bytes()).cloned()
    }

    pub fn record(&self, name: &str) -> Option<&'a [u8]> {
        Some(&self.bytes[self.span(name)?])
    }
}

fn has_end_record(bytes: &[u8]) -> bool {
    let tail = &bytes[bytes.len().saturating_sub(MAX_END_RECORD_BYTES)..];
    tail.windows(END_RECORD_MAGIC.len())
        .any(|window| window == END_RECORD_MAGIC)
}
