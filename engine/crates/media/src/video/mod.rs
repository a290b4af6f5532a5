//! Decodes chosen frames, and the sound, of untrusted videos.
//!
//! An error from this module continues a sentence that starts with the name of a field.

mod animation;
mod ffmpeg;
mod framecrc;
mod metadata;
mod movie;

use animation::Animation;
use image::ImageFormat;
use movie::Movie;

use crate::picture::{Size, resize};

/// The most pixels in all the frames of a GIF or WebP file, which is decoded in this process.
const MAX_ANIMATION_PIXELS: u64 = 1 << 31;
/// The most pixels in all the frames of a video that ffmpeg decodes.
const MAX_MOVIE_PIXELS: u64 = 1 << 36;

/// A video that has been measured, and not yet decoded.
pub struct Video<'a> {
    /// The size of the frames as they are stored, before any rotation.
    pub size: Size,
    /// The number of frames, which is at least one.
    pub frames: usize,
    /// The average number of frames in a second.
    pub rate: f64,
    source: Source<'a>,
}

enum Source<'a> {
    Animation(Animation<'a>),
    Movie(Movie),
}

impl<'a> Video<'a> {
    /// Measures a video, whose format is told by its content, and checks it against the limits.
    ///
    /// Every format but GIF and WebP needs `ffmpeg` on the `PATH`. This call blocks.
    pub fn open(file: &'a [u8]) -> Result<Self, String> {
        let source = match image::guess_format(file) {
            Ok(ImageFormat::Gif) => Source::Animation(Animation::Gif(file)),
            Ok(ImageFormat::WebP) => Source::Animation(Animation::WebP(file)),
            Ok(ImageFormat::Png | ImageFormat::Jpeg) => {
                return Err("is a still image; send it as an `image_url`".into());
            }
            _ => Source::Movie(Movie::new(file)?),
        };
        let metadata = match &source {
            Source::Animation(animation) => animation.metadata()?,
            Source::Movie(movie) => movie.metadata()?,
        };
        let max_pixels = match source {
            Source::Animation(_) => MAX_ANIMATION_PIXELS,
            Source::Movie(_) => MAX_MOVIE_PIXELS,
        };
        metadata.check_limits(max_pixels)?;
        Ok(Self {
            size: metadata.size,
            frames: metadata.frames,
            rate: metadata.frames_per_second,
            source,
        })
    }

    /// The first sound track as a WAV file, if the video has a sound track.
    ///
    /// No more than a second beyond `max_seconds` is decoded, which is enough to show that the
    /// sound is too long.
    pub fn sound(&self, max_seconds: f32) -> Result<Option<Vec<u8>>, String> {
        match &self.source {
            Source::Animation(_) => Ok(None),
            Source::Movie(movie) => movie.sound(max_seconds + 1.0),
        }
    }

    /// Decodes the frames with the `chosen` indices, which ascend and may repeat.
    ///
    /// Gives the frames' size, and their RGB bytes one frame after the other. The size is `size`,
    /// with its sides swapped if the video asks for a quarter turn.
    pub fn decode(&self, chosen: &[usize], size: Size) -> Result<(Size, Vec<u8>), String> {
        let mut distinct = chosen.to_vec();
        distinct.dedup();

        let mut output_size = size;
        let mut frames = Vec::new();
        let on_frame = |decoded_size: Size, pixels: &[u8]| {
            if frames.is_empty() && self.is_quarter_turned(decoded_size) {
                output_size = size.transposed();
            }
            frames.push(resize::like_pytorch(pixels, decoded_size, output_size));
        };
        match &self.source {
            Source::Animation(animation) => animation.decode(&distinct, on_frame)?,
            Source::Movie(movie) => movie.decode(&distinct, on_frame)?,
        }
        // A container may count a packet or two that give no frame, so one chosen frame may be
        // missing. The last frame stands in for the missing one.
        if frames.is_empty() || frames.len() + 1 < distinct.len() {
            return Err("is damaged: some of its frames cannot be decoded".into());
        }

        let mut bytes = Vec::with_capacity(chosen.len() * frames[0].len());
        for index in chosen {
            let position = distinct.partition_point(|other| other < index);
            bytes.extend_from_slice(&frames[position.min(frames.len() - 1)]);
        }
        Ok((output_size, bytes))
    }

    /// FFmpeg applies a video's rotation as it decodes, which shows only in the frames' size.
    fn is_quarter_turned(&self, decoded_size: Size) -> bool {
        decoded_size != self.size && decoded_size == self.size.transposed()
    }
}
