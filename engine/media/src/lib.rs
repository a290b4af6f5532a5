//! Audio and text files.

pub mod playback;
pub mod text;
pub mod wav;
