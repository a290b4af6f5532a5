//! Reads `file:` URLs, within the directories that the policy allows.

use std::fs::File;
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::limits::read_limited;
use super::policy::Policy;

const NOT_LOCAL: &str =
    "is not a file: URL with an absolute local path, such as file:///voices/anna.wav";
/// One answer for every failure to find a file, so that the answer tells nothing about what exists.
const NOT_ALLOWED: &str =
    "is not an existing file in a directory that the server's `allowed_media_dirs` lists";

/// `url` is what follows `file:`.
pub fn read(url: &str, policy: &Policy) -> Result<Vec<u8>, String> {
    let path = local_path(url).ok_or(NOT_LOCAL)?;
    let path = path.canonicalize().map_err(|_| NOT_ALLOWED)?;
    if !is_under_any(&path, &policy.allowed_dirs) || !path.is_file() {
        return Err(NOT_ALLOWED.into());
    }
    let explain = |error: std::io::Error| format!("cannot be read: {}", error.kind());
    let file = File::open(path).map_err(explain)?;
    read_limited(file, policy.max_bytes, explain)
}

fn is_under_any(canonical_path: &Path, dirs: &[PathBuf]) -> bool {
    dirs.iter()
        .filter_map(|dir| dir.canonicalize().ok())
        .any(|dir| canonical_path.starts_with(dir))
}

fn local_path(url: &str) -> Option<PathBuf> {
    let decoded = percent_decode_str(without_local_host(url)?)
        .decode_utf8()
        .ok()?;
    let path = if cfg!(windows) {
        // The URL has a slash before the drive's letter.
        Path::new(decoded.trim_start_matches(['/', '\\']))
    } else {
        Path::new(&*decoded)
    };
    path.is_absolute().then(|| resolve_parent_components(path))
}

/// The path of the URL, or `None` if the URL names another host.
fn without_local_host(url: &str) -> Option<&str> {
    let Some(host_and_path) = url.strip_prefix("//") else {
        return Some(url);
    };
    let (host, path) = host_and_path.split_at(host_and_path.find('/')?);
    let is_local = host.is_empty() || host.eq_ignore_ascii_case("localhost");
    is_local.then_some(path)
}

/// Resolves `..` in the text, as in any URL. If `..` were resolved on disk, `/outside/../allowed`
/// would tell a client that `/outside` exists.
fn resolve_parent_components(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    resolved
}
