//! GIF and animated WebP, which are decoded in this process.

use std::io::Cursor;

use image::codecs::gif::GifDecoder;
use image::codecs::webp::WebPDecoder;
use image::{AnimationDecoder, ImageFormat};

use super::{MAX_FRAMES, Source, Take, Video};
use crate::picture::{Size, guarded, over_white};

/// What players give a frame that states almost none, in seconds.
const USUAL_DELAY: f64 = 0.1;

pub struct Animation<'a> {
    file: &'a [u8],
    is_gif: bool,
}

impl<'a> Animation<'a> {
    /// `None` for any other format.
    pub fn open(file: &'a [u8]) -> Option<Result<Video<'a>, String>> {
        let (measured, is_gif) = match image::guess_format(file).ok()? {
            ImageFormat::Gif => (guarded(|| measure_gif(file)), true),
            ImageFormat::WebP => (guarded(|| measure_webp(file)), false),
            ImageFormat::Png | ImageFormat::Jpeg => {
                return Some(Err("is a still image; send it as an `image_url`".into()));
            }
            _ => return None,
        };
        Some(measured.and_then(|((width, height), frames, seconds)| {
            let source = Source::Animation(Self { file, is_gif });
            Ok(Video {
                size: Size::checked(width, height)?,
                frames,
                rate: frames as f64 / seconds,
                source,
            })
        }))
    }

    pub fn decode(&self, chosen: &[usize], take: Take) -> Result<(), String> {
        guarded(|| {
            let file = Cursor::new(self.file);
            let frames = if self.is_gif {
                GifDecoder::new(file)?.into_frames()
            } else {
                WebPDecoder::new(file)?.into_frames()
            };
            for (index, frame) in frames
                .take(chosen.last().map_or(0, |last| last + 1))
                .enumerate()
            {
                let image = frame?.into_buffer();
                if chosen.binary_search(&index).is_ok() {
                    take(
                        Size {
                            width: image.width() as usize,
                            height: image.height() as usize,
                        },
                        &over_white(&image),
                    );
                }
            }
            Ok::<_, image::ImageError>(())
        })
    }
}

/// The sides, the frames and the seconds.
type Measures = ((u32, u32), usize, f64);

fn measure_gif(file: &[u8]) -> Result<Measures, Box<dyn std::error::Error>> {
    let mut options = gif::DecodeOptions::new();
    options.skip_frame_decoding(true);
    // Or a frame could be far larger than the screen that the limits are checked on.
    options.check_frame_consistency(true);
    let (mut decoder, mut frames, mut hundredths) = (options.read_info(file)?, 0, 0.0);
    while frames <= MAX_FRAMES
        && let Some(frame) = decoder.read_next_frame()?
    {
        frames += 1;
        hundredths += if frame.delay < 2 {
            100.0 * USUAL_DELAY
        } else {
            frame.delay.into()
        };
    }
    Ok((
        (decoder.width().into(), decoder.height().into()),
        frames,
        hundredths / 100.0,
    ))
}

fn measure_webp(file: &[u8]) -> Result<Measures, Box<dyn std::error::Error>> {
    let decoder = image_webp::WebPDecoder::new(Cursor::new(file))?;
    let (frames, seconds) = (
        decoder.num_frames() as usize,
        decoder.loop_duration() as f64 / 1e3,
    );
    Ok((
        decoder.dimensions(),
        frames,
        if seconds > 0.0 {
            seconds
        } else {
            frames as f64 * USUAL_DELAY
        },
    ))
}
