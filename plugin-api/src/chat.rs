//! Conversations. The host fetches and decodes their media, and brings it to the sizes that the model asks for.

use serde::{Deserialize, Serialize};

use crate::{Result, Rows};

/// What a model that answers chat requests takes. Its reply's text is the text port that no stage reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Chat {
    /// In tokens. Media that cannot fit is refused before it is decoded.
    pub context: usize,
    pub sound: Option<Hearing>,
    pub images: Option<Sizing>,
    pub video: Option<Filming>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hearing {
    pub sample_rate: u32,
    pub max_seconds: f32,
    pub samples_per_token: usize,
}

/// Each side is rounded to whole tokens. If the area is then out of bounds, both are scaled to bring it within them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sizing {
    /// In pixels.
    pub token_side: usize,
    pub min_pixels: usize,
    pub max_pixels: usize,
}

/// Frames are taken evenly, from the first to the last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Filming {
    pub sizing: Sizing,
    pub frames_a_second: f64,
    pub frames_per_token: usize,
    pub min_frames: usize,
    pub max_frames: usize,
    /// Of all the frames together.
    pub total_pixels: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub author: Author,
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Sound(Media),
    Image(Media),
    /// It has samples only if the request asks for its sound.
    Video(Media),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Media {
    /// A key for what is derived from it.
    pub hash: String,
    pub frames: usize,
    pub height: usize,
    pub width: usize,
    /// By frame, row, column, and red, green and blue.
    #[serde(skip)]
    pub pixels: Vec<u8>,
    /// Mono, at [`Hearing::sample_rate`].
    #[serde(skip)]
    pub samples: Vec<f32>,
}

impl Part {
    pub fn media(&self) -> Option<&Media> {
        match self {
            Self::Text(_) => None,
            Self::Sound(media) | Self::Image(media) | Self::Video(media) => Some(media),
        }
    }

    pub(crate) fn media_mut(&mut self) -> Option<&mut Media> {
        match self {
            Self::Text(_) => None,
            Self::Sound(media) | Self::Image(media) | Self::Video(media) => Some(media),
        }
    }
}

impl Media {
    /// The pixels travel four bytes to an id.
    pub(crate) fn bulk(&self) -> [Rows; 2] {
        let word = |bytes: &[u8]| i32::from_le_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        [Rows::ids(1, self.pixels.chunks(4).map(word).collect()), Rows::floats(1, self.samples.clone())]
    }

    pub(crate) fn fill(&mut self, [pixels, samples]: &[Rows; 2]) -> Result<()> {
        self.pixels = pixels.as_ids()?.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.pixels.truncate(self.frames * self.height * self.width * 3);
        self.samples = samples.as_floats()?.into();
        Ok(())
    }
}
