//! Tells a file's format from its first bytes, and recognises what is often found in the place of weights.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::formats::safetensors;

/// The number that `torch.save` pickled first, before it wrote zip archives.
const LEGACY_TORCH_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

#[derive(Clone, Copy)]
pub enum Format {
    Safetensors,
    Torch,
    Onnx,
}

impl Format {
    pub fn of(path: &Path, bytes: &[u8]) -> Result<Self> {
        ensure!(
            bytes.len() >= 8,
            "it is cut short: only {} bytes",
            bytes.len()
        );
        // First, because its leading length can spell any other signature.
        if safetensors::has_signature(bytes) {
            return Ok(Self::Safetensors);
        }
        if bytes.starts_with(b"PK\x03\x04") {
            return Ok(Self::Torch);
        }
        let head = &bytes[..bytes.len().min(64)];
        ensure!(
            !head.starts_with(b"version "),
            "it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder"
        );
        ensure!(
            !head
                .windows(LEGACY_TORCH_MAGIC.len())
                .any(|window| window == LEGACY_TORCH_MAGIC),
            "it is in the format of PyTorch before 1.6; re-save it with a newer PyTorch: \
             `torch.save(torch.load(old, weights_only=True), new)`"
        );
        let (named, expected) = match path.extension().and_then(|extension| extension.to_str()) {
            Some("safetensors") => (Some(Self::Safetensors), "a safetensors"),
            Some("onnx") => (Some(Self::Onnx), "an ONNX"),
            _ => (None, "a safetensors, PyTorch or ONNX"),
        };
        let text = head
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(head)
            .trim_ascii_start();
        let is_markup = text.starts_with(b"<") && !text.contains(&0);
        ensure!(
            !is_markup,
            "it is a web page, not {expected} file; download it again"
        );
        match named {
            Some(format) => Ok(format),
            // ONNX has no signature, but its writers begin with the field `ir_version`.
            None if head[0] == 0x08 => Ok(Self::Onnx),
            None => bail!("it is not {expected} file"),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::formats::testing::{TINY_RECIPE, assert_refused, fixture, index_of};

    #[test]
    fn impostors_are_named_whatever_the_extension() {
        for name in ["a.safetensors", "a.pt", "a.onnx"] {
            assert_refused(index_of(name, b""), "cut short: only 0 bytes");
            assert_refused(
                index_of(name, b"version https://git-lfs.github.com/spec/v1\n"),
                "git lfs pull",
            );
            assert_refused(index_of(name, b"\n<!DOCTYPE html><html>"), "a web page");
            assert_refused(index_of(name, &fixture("formats/legacy.pt")), "re-save");
        }
        assert_refused(
            index_of("a.safetensors", b"<!DOCTYPE html><html>"),
            "not a safetensors file",
        );
        assert_refused(
            index_of("a.safetensors", b"Entry not found"),
            "not a safetensors file",
        );
        assert_refused(
            index_of("a.pt", b"Entry not found"),
            "not a safetensors, PyTorch or ONNX file",
        );
    }

    #[test]
    fn contents_outrank_the_extension() {
        assert!(
            index_of("a.onnx", &fixture("formats/protocol2.pt"))
                .unwrap()
                .contains_key("matrix")
        );
        let model = fixture(&format!("{TINY_RECIPE}/campplus.onnx"));
        assert!(
            index_of("a.bin", &model)
                .unwrap()
                .contains_key("/head/conv1/Conv.1")
        );
        for header_len in [0x08, u64::from(b'<'), 0x0280] {
            let header = format!("{:1$}", "{}", header_len as usize);
            assert!(
                index_of(
                    "a.pt",
                    &[&header_len.to_le_bytes(), header.as_bytes()].concat()
                )
                .unwrap()
                .is_empty()
            );
        }
    }
}
