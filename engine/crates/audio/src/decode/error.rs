//! The wording that the decoders' errors share.

use std::fmt::Display;

/// For a file that is damaged, or in a format that is not supported.
pub fn undecodable(cause: impl Display) -> String {
    format!("cannot be decoded as audio: {cause}")
}

/// For a file that ends too soon, as after a broken upload.
pub fn cut_short(detail: impl Display) -> String {
    format!("is cut short: {detail}")
}
