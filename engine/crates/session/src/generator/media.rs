//! Brings each sound, image and video of a conversation to the size that the model takes.

use descant_audio::decode as audio;
use descant_media::fetch::{Policy, fetch};
use descant_media::picture::{Picture, Size};
use descant_media::video::Video;
use plugin_api::chat::{AudioInputSpec, Chat, ImageInputSpec, Media, Part, VideoInputSpec};

use crate::request::{Conversation, MediaKind};
use crate::voices::sha256;

const MAX_ASPECT_RATIO: usize = 200;
/// The parts are bounded because each may be a download, or a run of ffmpeg.
const MAX_PARTS: usize = 256;

/// Reads the media of one conversation, and keeps their total within the model's context. Each
/// error continues a sentence that starts with a part's name.
pub struct MediaReader<'a> {
    chat: &'a Chat,
    policy: &'a Policy,
    uses_audio_in_video: bool,
    max_pixels: usize,
    parts: usize,
    tokens: usize,
}

impl<'a> MediaReader<'a> {
    pub fn new(chat: &'a Chat, policy: &'a Policy, conversation: &Conversation) -> Self {
        Self {
            chat,
            policy,
            uses_audio_in_video: conversation.use_audio_in_video,
            max_pixels: conversation.max_pixels.unwrap_or(usize::MAX),
            parts: 0,
            tokens: 0,
        }
    }

    /// Fetches and decodes one part. This blocks.
    pub fn read(&mut self, kind: MediaKind, source: &str) -> Result<Part, String> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(format!(
                "is one more than the {MAX_PARTS} sounds, images and videos that a request may have"
            ));
        }
        let file = fetch(source, self.policy)?;
        let unsupported = |what: &str| format!("is {what}, which this model does not take");
        let mut media = match kind {
            MediaKind::Sound => {
                let spec = self.chat.sound.ok_or_else(|| unsupported("a sound"))?;
                self.sound(&file, spec)?
            }
            MediaKind::Image => {
                let spec = self.chat.images.ok_or_else(|| unsupported("an image"))?;
                self.image(&file, spec)?
            }
            MediaKind::Video => {
                let spec = self.chat.video.ok_or_else(|| unsupported("a video"))?;
                self.video(&file, spec)?
            }
        };
        // One file gives other tokens at another size, so the hash covers the size too.
        let form = format!(
            "{} {} {} {} {}",
            kind as u8,
            media.frames,
            media.height,
            media.width,
            media.samples.len()
        );
        media.hash = sha256(&[form.as_bytes(), b"\n", &file]);
        Ok(match kind {
            MediaKind::Sound => Part::Sound(media),
            MediaKind::Image => Part::Image(media),
            MediaKind::Video => Part::Video(media),
        })
    }

    /// Adds to the total, and fails once the media alone would fill the context.
    fn count_tokens(&mut self, tokens: usize) -> Result<(), String> {
        self.tokens += tokens;
        let total = self.tokens;
        let context = self.chat.context;
        if total < context {
            return Ok(());
        }
        Err(format!(
            "brings the media to {total} tokens, and the model's context holds {context}; \
             send less, or set `max_pixels`"
        ))
    }

    fn sound(&mut self, file: &[u8], spec: AudioInputSpec) -> Result<Media, String> {
        let decoded = audio::decode(file, spec.max_seconds)?;
        let samples = audio::resample(&decoded.samples, decoded.rate, spec.sample_rate)?;
        self.count_tokens(samples.len() / spec.samples_per_token.max(1))?;
        Ok(Media {
            samples,
            ..Media::default()
        })
    }

    fn image(&mut self, file: &[u8], sizing: ImageInputSpec) -> Result<Media, String> {
        let picture = Picture::open(file)?;
        let size = fitted(picture.size, sizing, self.max_pixels)?;
        let Size { width, height } = size;
        self.count_tokens(width * height / sizing.token_side.pow(2))?;
        Ok(Media {
            frames: 1,
            height,
            width,
            pixels: picture.decode(size)?,
            ..Media::default()
        })
    }

    fn video(&mut self, file: &[u8], spec: VideoInputSpec) -> Result<Media, String> {
        let video = Video::open(file)?;
        let chosen = chosen_frames(video.frames, video.rate, spec);
        let share_of_pixels = (spec.total_pixels / chosen.len()).max(spec.sizing.min_pixels);
        let size = fitted(
            video.size,
            spec.sizing,
            share_of_pixels.min(self.max_pixels),
        )?;
        let frame_groups = chosen.len() / spec.frames_per_token;
        self.count_tokens(frame_groups * size.width * size.height / spec.sizing.token_side.pow(2))?;

        let mut media = Media::default();
        if self.uses_audio_in_video
            && let Some(sound_spec) = self.chat.sound
            && let Some(track) = video.sound(sound_spec.max_seconds)?
        {
            media = self
                .sound(&track, sound_spec)
                .map_err(|problem| format!("has a sound track that {problem}"))?;
        }
        let (Size { width, height }, pixels) = video.decode(&chosen, size)?;
        Ok(Media {
            frames: chosen.len(),
            height,
            width,
            pixels,
            ..media
        })
    }
}

/// The nearest size whose sides are whole tokens, and whose area is within the bounds.
fn fitted(size: Size, sizing: ImageInputSpec, max_pixels: usize) -> Result<Size, String> {
    if size.width.max(size.height) > MAX_ASPECT_RATIO * size.width.min(size.height) {
        return Err(format!(
            "is {size}, and one side may be at most {MAX_ASPECT_RATIO} times the other"
        ));
    }
    let max_pixels = sizing.max_pixels.min(max_pixels);
    let min_pixels = sizing.min_pixels.min(max_pixels);
    let token_side = sizing.token_side as f64;
    let area = (size.width * size.height) as f64;
    let resized = |tokens_along: &dyn Fn(f64) -> f64| {
        let pixels = |side: usize| sizing.token_side * (tokens_along(side as f64) as usize).max(1);
        Size {
            width: pixels(size.width),
            height: pixels(size.height),
        }
    };

    let rounded = resized(&|side| (side / token_side).round_ties_even());
    let rounded_pixels = rounded.width * rounded.height;
    if rounded_pixels > max_pixels {
        let shrink = (area / max_pixels as f64).sqrt();
        Ok(resized(&|side| (side / shrink / token_side).floor()))
    } else if rounded_pixels < min_pixels {
        let grow = (min_pixels as f64 / area).sqrt();
        Ok(resized(&|side| (side * grow / token_side).ceil()))
    } else {
        Ok(rounded)
    }
}

/// The indices of evenly spaced frames, in order. Only a video that is shorter than one token has a
/// frame twice.
fn chosen_frames(total: usize, rate: f64, spec: VideoInputSpec) -> Vec<usize> {
    let seconds = total as f64 / rate;
    let wanted = (seconds * spec.frames_a_second) as usize;
    let wanted = wanted.max(spec.min_frames).min(spec.max_frames).min(total);
    let count = (wanted / spec.frames_per_token).max(1) * spec.frames_per_token;
    let intervals = (count - 1).max(1) as f64;
    let position = |index: usize| (index * (total - 1)) as f64 / intervals;
    (0..count)
        .map(|index| position(index).round_ties_even() as usize)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZING: ImageInputSpec = ImageInputSpec {
        token_side: 28,
        min_pixels: 3136,
        max_pixels: 12_845_056,
    };

    #[test]
    fn sides_round_to_even_tokens_and_scale_to_the_bounds() {
        let fit = |width, height, most| {
            fitted(Size { width, height }, SIZING, most).map(|size| (size.width, size.height))
        };
        assert_eq!(fit(70, 126, usize::MAX), Ok((56, 112)));
        assert_eq!(fit(37, 22, usize::MAX), Ok((84, 56)));
        assert_eq!(fit(8000, 6000, usize::MAX), Ok((4116, 3080)));
        assert_eq!(fit(4000, 20, 1), Ok((28, 28)));
        assert!(fit(201, 1, usize::MAX).unwrap_err().contains("200 times"));
    }

    #[test]
    fn frames_are_taken_evenly_in_whole_tokens() {
        let spec = VideoInputSpec {
            sizing: SIZING,
            frames_a_second: 2.0,
            frames_per_token: 2,
            min_frames: 4,
            max_frames: 768,
            total_pixels: 0,
        };
        assert_eq!(chosen_frames(11, 10.0, spec), [0, 3, 7, 10]);
        assert_eq!(chosen_frames(3, 1.0, spec), [0, 2]);
        assert_eq!(chosen_frames(1, 25.0, spec), [0, 0]);
        assert_eq!(
            [209, 90_000].map(|total| chosen_frames(total, 30.0, spec).len()),
            [12, 768]
        );
    }
}
