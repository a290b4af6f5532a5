//! Fetches the files that requests refer to, and decodes images and video.
//!
//! All input is untrusted. Every error continues a sentence that starts with the name of a field.

#![warn(missing_docs)]

pub mod fetch;
pub mod picture;
pub mod video;
