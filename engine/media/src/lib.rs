//! Audio and text files.

pub mod audio;
pub mod fetch;
pub mod playback;
pub mod text;
pub mod wav;
