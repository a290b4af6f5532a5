//! Checks the names that become paths in the cache, so that no name can lead out of it.

/// Whether `name` can be an owner, a model, a commit or an ETag.
pub(super) fn is_plain_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(is_allowed)
}

/// Whether `revision` can be a branch, a tag or a commit, such as `main` or `refs/pr/1`.
pub(super) fn is_revision(revision: &str) -> bool {
    revision.split('/').all(is_plain_name)
}

/// Whether `name` stays inside the folder that it is joined to, on every operating system. The
/// name may be in any script.
pub(super) fn is_file_name(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_control() || c == '\\' || c == ':';
    name.split('/')
        .all(|part| !part.is_empty() && !part.starts_with('.') && !part.contains(is_forbidden))
}
