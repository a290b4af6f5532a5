//! Finds the records of the zip archive. They are stored uncompressed, so they can be mapped in place.

use std::collections::HashMap;
use std::io::Cursor;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use zip::{CompressionMethod, ZipArchive};

/// The record that ends an archive, with the longest comment.
const MAX_END_BYTES: usize = 22 + u16::MAX as usize;

pub struct Archive<'a> {
    bytes: &'a [u8],
    /// By their paths within the top folder, which has whatever name the file was first saved under.
    records: HashMap<Vec<u8>, Range<usize>>,
}

impl<'a> Archive<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        // `zip` would search the whole of a cut download for its end.
        let tail = &bytes[bytes.len().saturating_sub(MAX_END_BYTES)..];
        let has_end = tail.windows(4).any(|window| window == b"PK\x05\x06");
        ensure!(
            has_end,
            "it is cut short before its zip directory, so every tensor is lost"
        );
        let mut zip =
            ZipArchive::new(Cursor::new(bytes)).context("its zip directory is damaged")?;
        let mut records = HashMap::new();
        for index in 0..zip.len() {
            let record = zip
                .by_index_raw(index)
                .context("its zip archive is damaged")?;
            let is_plain = record.compression() == CompressionMethod::Stored && !record.encrypted();
            ensure!(
                is_plain,
                "it is a compressed or encrypted zip archive, which `torch.save` does not write"
            );
            let span = record
                .data_start()
                .and_then(|start| Some(start..start.checked_add(record.compressed_size())?));
            let span = span
                .filter(|span| span.end <= bytes.len() as u64)
                .context("its zip archive is damaged")?;
            if let Some(name) = record.name_raw().splitn(2, |&byte| byte == b'/').nth(1) {
                records.insert(name.into(), span.start as usize..span.end as usize);
            }
        }
        Ok(Self { bytes, records })
    }

    pub fn span(&self, name: &str) -> Option<Range<usize>> {
        self.records.get(name.as_bytes()).cloned()
    }

    pub fn record(&self, name: &str) -> Option<&'a [u8]> {
        Some(&self.bytes[self.span(name)?])
    }
}
