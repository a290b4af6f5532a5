//! Detects a file's format from its first bytes, and recognises the files that often turn up in
//! place of weights.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::safetensors;

const MIN_FILE_BYTES: usize = 8;
/// How much of a file's start is searched for signatures.
const HEAD_BYTES: usize = 64;
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// The number that `torch.save` pickled first, before it wrote zip archives.
const LEGACY_TORCH_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// ONNX has no signature, but its writers begin with the tag of the field `ir_version`.
const ONNX_FIRST_BYTE: u8 = 0x08;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy)]
pub(super) enum Format {
    Safetensors,
    Torch,
    Onnx,
}

impl Format {
    /// The contents decide. The extension counts only for a file with no known signature.
    pub fn detect(path: &Path, bytes: &[u8]) -> Result<Self> {
        ensure!(
            bytes.len() >= MIN_FILE_BYTES,
            "it is cut short: only {} bytes",
            bytes.len()
        );
        // Safetensors is tried first, because its leading length can spell any other signature.
        if safetensors::has_signature(bytes) {
            return Ok(Self::Safetensors);
        }
        if bytes.starts_with(ZIP_MAGIC) {
            return Ok(Self::Torch);
        }
        let head = &bytes[..bytes.len().min(HEAD_BYTES)];
        ensure!(
            !head.starts_with(b"version "),
            "it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder"
        );
        ensure!(
            !is_legacy_torch(head),
            "it is in the format of PyTorch before 1.6; re-save it with a newer PyTorch: \
             `torch.save(torch.load(old, weights_only=True), new)`"
        );
        let by_extension = Self::from_extension(path);
        let expected = match by_extension {
            Some(Self::Safetensors) => "a safetensors",
            Some(Self::Onnx) => "an ONNX",
            _ => "a safetensors, PyTorch or ONNX",
        };
        ensure!(
            !is_web_page(head),
            "it is a web page, not {expected} file; download it again"
        );
        match by_extension {
            Some(format) => Ok(format),
            None if head[0] == ONNX_FIRST_BYTE => Ok(Self::Onnx),
            None => bail!("it is not {expected} file"),
        }
    }

    fn from_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "safetensors" => Some(Self::Safetensors),
            "onnx" => Some(Self::Onnx),
            _ => None,
        }
    }
}

fn is_legacy_torch(head: &[u8]) -> bool {
    head.windows(LEGACY_TORCH_MAGIC.len())
        .any(|window| window == LEGACY_TORCH_MAGIC)
}

fn is_web_page(head: &[u8]) -> bool {
    let text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
    text.trim_ascii_start().starts_with(b"<") && !text.contains(&0)
}

#[cfg(test)]
mod tests {
    use crate::formats::testing::{TINY_RECIPE, assert_refused, fixture, index_of};

    #[test]
    fn files_that_are_not_weights_are_named_whatever_the_extension() {
        let lfs_pointer = b"version https://git-lfs.github.com/spec/v1\n";
        for name in ["a.safetensors", "a.pt", "a.onnx"] {
            assert_refused(index_of(name, b""), "cut short: only 0 bytes");
            assert_refused(index_of(name, lfs_pointer), "git lfs pull");
            assert_refused(index_of(name, b"\n<!DOCTYPE html><html>"), "a web page");
            assert_refused(index_of(name, &fixture("formats/legacy.pt")), "re-save");
        }
    }

    #[test]
    fn an_error_names_the_format_that_the_extension_implies() {
        let page = index_of("a.safetensors", b"<!DOCTYPE html><html>");
        assert_refused(page, "not a safetensors file");
        let text = index_of("a.safetensors", b"Entry not found");
        assert_refused(text, "not a safetensors file");
        let text = index_of("a.pt", b"Entry not found");
        assert_refused(text, "not a safetensors, PyTorch or ONNX file");
    }

    #[test]
    fn contents_outrank_the_extension() {
        let torch = index_of("a.onnx", &fixture("formats/protocol2.pt")).unwrap();
        assert!(torch.contains_key("matrix"));
        let onnx = index_of("a.bin", &fixture(&format!("{TINY_RECIPE}/campplus.onnx"))).unwrap();
        assert!(onnx.contains_key("/head/conv1/Conv.1"));
    }

    #[test]
    fn a_safetensors_header_length_may_spell_another_signature() {
        for header_len in [0x08, u64::from(b'<'), 0x0280] {
            let mut header = b"{}".to_vec();
            header.resize(header_len as usize, b' ');
            let file = [&header_len.to_le_bytes(), &header[..]].concat();
            assert!(index_of("a.pt", &file).unwrap().is_empty());
        }
    }
}
