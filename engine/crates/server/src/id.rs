//! Identifiers for requests, replies and events.

/// `prefix` followed by 32 hexadecimal digits that cannot be guessed.
pub fn random_id(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}
