//! `file:` URLs.

use std::fs::File;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::{Policy, read_limited};

/// `url` is what follows `file:`.
pub fn read(url: &str, policy: &Policy) -> Result<Vec<u8>, String> {
    let path = local_path(url)
        .ok_or("is not a file: URL with an absolute local path, such as file:///voices/anna.wav")?;
    let is_allowed = |path: &PathBuf| {
        policy
            .allowed_dirs
            .iter()
            .filter_map(|dir| dir.canonicalize().ok())
            .any(|dir| path.starts_with(dir))
    };
    // One answer for every failure, so that it tells nothing about what exists.
    let path = path
        .canonicalize()
        .ok()
        .filter(|path| is_allowed(path) && path.is_file())
        .ok_or(
            "is not an existing file in a directory that the server's `allowed_media_dirs` lists",
        )?;
    let explain = |error: std::io::Error| format!("cannot be read: {}", error.kind());
    read_limited(
        File::open(path).map_err(explain)?,
        policy.max_bytes,
        explain,
    )
}

fn local_path(url: &str) -> Option<PathBuf> {
    let path = match url.strip_prefix("//") {
        Some(rest) => {
            let (host, path) = rest.split_at(rest.find('/')?);
            (host.is_empty() || host.eq_ignore_ascii_case("localhost")).then_some(path)?
        }
        None => url,
    };
    let path = percent_decode_str(path).decode_utf8().ok()?;
    let path = if cfg!(windows) {
        path.trim_start_matches(['/', '\\'])
    } else {
        &path
    };
    Some(PathBuf::from(path))
        .filter(|path| path.is_absolute())
        .map(without_parent_steps)
}

/// As in any URL, `..` is resolved in the text. On disk, `/outside/../allowed` would tell that `/outside` exists.
fn without_parent_steps(path: PathBuf) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == std::path::Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}
