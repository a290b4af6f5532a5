//! Gets the bytes that a request refers to: inline, in a file, or on the web.

mod address;
mod file;
mod inline;
mod limits;
mod policy;
#[cfg(test)]
mod tests;
mod web;

use limits::excerpt;
pub use policy::Policy;

/// Gets the bytes of bare base64, or of a `data:`, `file:`, `http:` or `https:` URL.
///
/// This call blocks. An error continues a sentence that starts with the name of a field.
pub fn fetch(reference: &str, policy: &Policy) -> Result<Vec<u8>, String> {
    let reference = reference.trim();
    let bytes = match reference.split_once(':') {
        Some((scheme, rest)) if is_scheme(scheme) => fetch_url(scheme, rest, policy)?,
        _ => inline::decode_bare_base64(reference, policy.max_bytes)?,
    };
    if bytes.is_empty() {
        return Err("is empty".into());
    }
    Ok(bytes)
}

/// `rest` is what follows the scheme's colon.
fn fetch_url(scheme: &str, rest: &str, policy: &Policy) -> Result<Vec<u8>, String> {
    match scheme.to_ascii_lowercase().as_str() {
        "data" => inline::decode_data_url(rest, policy.max_bytes),
        "file" => file::read(rest, policy),
        scheme @ ("http" | "https") => web::download(&format!("{scheme}:{rest}"), policy),
        _ => Err(format!(
            "has the URL scheme `{}`; use data:, http:, https: or file:",
            excerpt(scheme)
        )),
    }
}

/// A single letter is not a scheme but a Windows drive.
fn is_scheme(text: &str) -> bool {
    text.len() > 1
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}
