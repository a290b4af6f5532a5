//! Audio and text files.

pub mod text;
pub mod wav;
