//! Fetches files, and decodes images and video.

pub mod fetch;
pub mod picture;
pub mod video;
