//! Conversations. The host fetches and decodes their media, and brings it to the sizes that the
//! model asks for.

use serde::{Deserialize, Serialize};

use crate::{Result, Rows};

/// What a model that answers chat requests takes. Its reply's text is the text port that no stage
/// reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Chat {
    /// The size of the context, in tokens. Media that cannot fit is refused before it is decoded.
    pub context: usize,
    /// `None` refuses sounds.
    pub sound: Option<AudioInputSpec>,
    /// `None` refuses images.
    pub images: Option<ImageInputSpec>,
    /// `None` refuses videos.
    pub video: Option<VideoInputSpec>,
}

/// How a model takes sound.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AudioInputSpec {
    /// The rate, in Hz, to which the host resamples each sound.
    pub sample_rate: u32,
    /// The longest that one sound may be.
    pub max_seconds: f32,
    /// For counting a sound against [`Chat::context`].
    pub samples_per_token: usize,
}

/// How a model takes a picture. Each side is rounded to whole tokens. If the area is then out of
/// bounds, both are scaled to bring it within them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ImageInputSpec {
    /// The side of the square that one token covers, in pixels.
    pub token_side: usize,
    /// The least area.
    pub min_pixels: usize,
    /// The greatest area. A request may lower it.
    pub max_pixels: usize,
}

/// How a model takes video. Frames are taken evenly, from the first to the last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VideoInputSpec {
    /// How each frame is resized.
    pub sizing: ImageInputSpec,
    /// The rate at which frames are taken, within the bounds on their number.
    pub frames_a_second: f64,
    /// The number of frames taken is a multiple of this.
    pub frames_per_token: usize,
    /// The fewest to take, if the video has so many.
    pub min_frames: usize,
    /// The most to take.
    pub max_frames: usize,
    /// The greatest area of all the frames together.
    pub total_pixels: usize,
}

/// One turn of a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    /// Its `role` in the request.
    pub author: Author,
    /// In the client's order.
    pub parts: Vec<Part>,
}

/// Who wrote a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    /// Instructions for the model.
    System,
    /// The person who asks.
    User,
    /// The model, in an earlier turn.
    Assistant,
}

/// A piece of a [`Message`]. Media comes only in the kinds that [`Chat`] accepts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// The client's words. Encode them as a [`Span::Text`](crate::Span::Text).
    Text(String),
    /// A sound, which has only samples.
    Sound(Media),
    /// A picture, which has one frame.
    Image(Media),
    /// A video, which has samples only if the request asks for its sound.
    Video(Media),
}

/// A decoded sound, image or video.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Media {
    /// A key for what is derived from it.
    pub hash: String,
    /// 0 for a sound, and 1 for an image.
    pub frames: usize,
    /// In pixels: a multiple of [`ImageInputSpec::token_side`].
    pub height: usize,
    /// In pixels: a multiple of [`ImageInputSpec::token_side`].
    pub width: usize,
    /// By frame, row, column, and red, green and blue.
    #[serde(skip)]
    pub pixels: Vec<u8>,
    /// Mono, at [`AudioInputSpec::sample_rate`].
    #[serde(skip)]
    pub samples: Vec<f32>,
}

impl Part {
    /// `None` for text.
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
        let word = |bytes: &[u8]| {
            let mut padded = [0; 4];
            padded[..bytes.len()].copy_from_slice(bytes);
            i32::from_le_bytes(padded)
        };
        [
            Rows::ids(1, self.pixels.chunks(4).map(word).collect()),
            Rows::floats(1, self.samples.clone()),
        ]
    }

    pub(crate) fn fill(&mut self, [pixels, samples]: &[Rows; 2]) -> Result<()> {
        self.pixels = pixels
            .as_ids()?
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect();
        self.pixels
            .truncate(self.frames * self.height * self.width * 3);
        self.samples = samples.as_floats()?.into();
        Ok(())
    }
}
