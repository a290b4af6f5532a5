//! Audio, image, video and text files.

pub mod audio;
pub mod fetch;
pub mod picture;
pub mod playback;
pub mod text;
pub mod video;
