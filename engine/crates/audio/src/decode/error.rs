//! The wording that the decoders' errors share.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// For a file that is damaged, or in a format that is not supported.
pub fn undecodable(cause: impl Display) -> String {
    format!("cannot be decoded as audio: {cause}")
}

/// For a file that ends too soon, as after a broken upload.
pub fn cut_short(detail: impl Display) -> String {
    format!("is cut short: {detail}")
}

/// For a file that has headers and nothing else.
pub fn no_samples() -> String {
    "is empty: it holds no samples".into()
}

/// Third-party decoders can panic on damaged input, and such a panic must fail only one request.
/// No decoder is used again after an error.
pub fn catch_panic<T>(decode: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(result) => result,
        Err(_) => Err(undecodable("the file is damaged")),
    }
}
