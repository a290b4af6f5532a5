//! Videos from strangers, as some of their frames. An error continues a sentence that starts with the name of a field.

mod animation;
mod ffmpeg;

use animation::Animation;
use ffmpeg::Movie;

use crate::picture::{Size, resize};

const MAX_SECONDS: f64 = 3600.0;
const MAX_FRAMES: usize = 1 << 18;

/// One that has been measured, and not decoded.
pub struct Video<'a> {
    /// As it is stored.
    pub size: Size,
    /// At least one.
    pub frames: usize,
    /// On average, in frames a second.
    pub rate: f64,
    source: Source<'a>,
}

enum Source<'a> {
    Animation(Animation<'a>),
    Movie(Movie),
}

/// Gets a chosen frame's size and its RGB bytes.
type Take<'a> = &'a mut dyn FnMut(Size, &[u8]);

impl<'a> Video<'a> {
    /// Goes by content.
    pub fn open(file: &'a [u8]) -> Result<Self, String> {
        let video = Animation::open(file).unwrap_or_else(|| Movie::open(file))?;
        let Self {
            size, frames, rate, ..
        } = video;
        // Every frame is decoded, chosen or not.
        let most_pixels: u64 = if matches!(video.source, Source::Movie(_)) {
            1 << 36
        } else {
            1 << 31
        };
        if frames == 0 {
            return Err("has no frames".into());
        }
        if frames > MAX_FRAMES || frames as u64 * size.pixels() as u64 > most_pixels {
            return Err(format!(
                "has {frames} frames of {size}, and the limits are {MAX_FRAMES} frames and {most_pixels} pixels in all"
            ));
        }
        let seconds = frames as f64 / rate;
        if seconds > MAX_SECONDS {
            Err(format!(
                "lasts {seconds:.0} s, and the limit is {MAX_SECONDS} s"
            ))
        } else {
            Ok(video)
        }
    }

    /// Its first sound track as a WAV file, if it has one. No more than a second beyond `max_seconds` is decoded.
    pub fn sound(&self, max_seconds: f32) -> Result<Option<Vec<u8>>, String> {
        match &self.source {
            Source::Animation(_) => Ok(None),
            Source::Movie(movie) => movie.sound(max_seconds + 1.0),
        }
    }

    /// The `chosen` frames, which ascend, one after the other. They have the given size, turned if the video is.
    pub fn decode(&self, chosen: &[usize], size: Size) -> Result<(Size, Vec<u8>), String> {
        let mut distinct = chosen.to_vec();
        distinct.dedup();
        let (mut upright, mut frames) = (None, Vec::new());
        let mut take = |from: Size, pixels: &[u8]| {
            let to = *upright.get_or_insert(if from != self.size && from == self.size.turned() {
                size.turned()
            } else {
                size
            });
            frames.push(resize::in_floats(pixels, from, to));
        };
        match &self.source {
            Source::Animation(animation) => animation.decode(&distinct, &mut take)?,
            Source::Movie(movie) => movie.decode(&distinct, &mut take)?,
        }
        // A container may count a packet or two that give no frame.
        let size = upright
            .filter(|_| frames.len() + 1 >= distinct.len())
            .ok_or("is damaged: some of its frames cannot be decoded")?;
        let frame = |index: &usize| {
            &frames[distinct
                .partition_point(|other| other < index)
                .min(frames.len() - 1)][..]
        };
        Ok((size, chosen.iter().map(frame).collect::<Vec<_>>().concat()))
    }
}
