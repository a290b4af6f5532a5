//! Brings each sound, image and video of a conversation to the size that the model takes.

use descant_audio::decode as audio;
use descant_media::fetch::{Policy, fetch};
use descant_media::picture::{Picture, Size};
use descant_media::video::Video;
use plugin_api::chat::{AudioInputSpec, Chat, ImageInputSpec, Media, Part, VideoInputSpec};

use crate::request::{Conversation, MediaKind};
use crate::voices::sha256;

const MAX_ASPECT_RATIO: usize = 200;
/// Each may be a download, or a run of ffmpeg.
const MAX_PARTS: usize = 256;

/// Its errors continue a sentence that starts with a part's name.
pub struct MediaReader<'a> {
    chat: &'a Chat,
    policy: &'a Policy,
    hears_video: bool,
    max_pixels: usize,
    parts: usize,
    tokens: usize,
}

impl<'a> MediaReader<'a> {
    pub fn new(chat: &'a Chat, policy: &'a Policy, conversation: &Conversation) -> Self {
        Self {
            chat,
            policy,
            hears_video: conversation.use_audio_in_video,
            max_pixels: conversation.max_pixels.unwrap_or(usize::MAX),
            parts: 0,
            tokens: 0,
        }
    }

    pub fn read(&mut self, kind: MediaKind, source: &str) -> Result<Part, String> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(format!(
                "is one more than the {MAX_PARTS} sounds, images and videos that a request may have"
            ));
        }
        let (chat, file) = (self.chat, fetch(source, self.policy)?);
        let lacks = |what: &str| format!("is {what}, which this model does not take");
        let (part, mut media): (fn(Media) -> Part, _) = match kind {
            MediaKind::Sound => (
                Part::Sound,
                self.sound(&file, chat.sound.ok_or_else(|| lacks("a sound"))?)?,
            ),
            MediaKind::Image => (
                Part::Image,
                self.image(&file, chat.images.ok_or_else(|| lacks("an image"))?)?,
            ),
            MediaKind::Video => (
                Part::Video,
                self.video(&file, chat.video.ok_or_else(|| lacks("a video"))?)?,
            ),
        };
        let form = format!(
            "{} {} {} {} {}",
            kind as u8,
            media.frames,
            media.height,
            media.width,
            media.samples.len()
        );
        media.hash = sha256(&[form.as_bytes(), b"\n", &file]);
        Ok(part(media))
    }

    fn spend(&mut self, tokens: usize) -> Result<(), String> {
        self.tokens += tokens;
        let (total, context) = (self.tokens, self.chat.context);
        if total < context {
            return Ok(());
        }
        Err(format!(
            "brings the media to {total} tokens, and the model's context holds {context}; send less, or set `max_pixels`"
        ))
    }

    fn sound(&mut self, file: &[u8], hearing: AudioInputSpec) -> Result<Media, String> {
        let decoded = audio::decode(file, hearing.max_seconds)?;
        let samples = audio::resample(&decoded.samples, decoded.rate, hearing.sample_rate)?;
        self.spend(samples.len() / hearing.samples_per_token.max(1))?;
        Ok(Media {
            samples,
            ..Media::default()
        })
    }

    fn image(&mut self, file: &[u8], sizing: ImageInputSpec) -> Result<Media, String> {
        let picture = Picture::open(file)?;
        let size @ Size { width, height } = fitted(picture.size, sizing, self.max_pixels)?;
        self.spend(width * height / sizing.token_side.pow(2))?;
        Ok(Media {
            frames: 1,
            height,
            width,
            pixels: picture.decode(size)?,
            ..Media::default()
        })
    }

    fn video(&mut self, file: &[u8], filming: VideoInputSpec) -> Result<Media, String> {
        let video = Video::open(file)?;
        let chosen = chosen_frames(video.frames, video.rate, filming);
        let each = self
            .max_pixels
            .min((filming.total_pixels / chosen.len()).max(filming.sizing.min_pixels));
        let size = fitted(video.size, filming.sizing, each)?;
        self.spend(
            chosen.len() / filming.frames_per_token * size.width * size.height
                / filming.sizing.token_side.pow(2),
        )?;
        let mut media = Media::default();
        if let Some(hearing) = self.chat.sound.filter(|_| self.hears_video)
            && let Some(track) = video.sound(hearing.max_seconds)?
        {
            media = self
                .sound(&track, hearing)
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

fn fitted(size: Size, sizing: ImageInputSpec, max_pixels: usize) -> Result<Size, String> {
    let sides = [size.width, size.height];
    if size.width.max(size.height) > MAX_ASPECT_RATIO * size.width.min(size.height) {
        return Err(format!(
            "is {size}, and one side may be at most {MAX_ASPECT_RATIO} times the other"
        ));
    }
    let (unit, area) = (sizing.token_side as f64, (size.width * size.height) as f64);
    let most = sizing.max_pixels.min(max_pixels);
    let least = sizing.min_pixels.min(most);
    let in_units = |round: &dyn Fn(f64) -> f64| {
        sides.map(|side| sizing.token_side * (round(side as f64) as usize).max(1))
    };
    let [width, height] = match in_units(&|side| (side / unit).round_ties_even()) {
        [width, height] if width * height > most => {
            in_units(&|side| (side / (area / most as f64).sqrt() / unit).floor())
        }
        [width, height] if width * height < least => {
            in_units(&|side| (side * (least as f64 / area).sqrt() / unit).ceil())
        }
        rounded => rounded,
    };
    Ok(Size { width, height })
}

/// Ascending. Only a video that is shorter than one token has a frame twice.
fn chosen_frames(total: usize, rate: f64, filming: VideoInputSpec) -> Vec<usize> {
    let wanted = ((total as f64 / rate * filming.frames_a_second) as usize)
        .max(filming.min_frames)
        .min(filming.max_frames);
    let count = (wanted.min(total) / filming.frames_per_token).max(1) * filming.frames_per_token;
    (0..count)
        .map(|index| {
            ((index * (total - 1)) as f64 / (count - 1).max(1) as f64).round_ties_even() as usize
        })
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
        let filming = VideoInputSpec {
            sizing: SIZING,
            frames_a_second: 2.0,
            frames_per_token: 2,
            min_frames: 4,
            max_frames: 768,
            total_pixels: 0,
        };
        assert_eq!(chosen_frames(11, 10.0, filming), [0, 3, 7, 10]);
        assert_eq!(chosen_frames(3, 1.0, filming), [0, 2]);
        assert_eq!(chosen_frames(1, 25.0, filming), [0, 0]);
        assert_eq!(
            [209, 90_000].map(|total| chosen_frames(total, 30.0, filming).len()),
            [12, 768]
        );
    }
}
