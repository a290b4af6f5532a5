//! GIF and animated WebP, which are decoded in this process.

use std::error::Error;
use std::io::Cursor;

use image::codecs::gif::GifDecoder;
use image::codecs::webp::WebPDecoder;
use image::{AnimationDecoder, Frames, ImageResult};

use super::metadata::{MAX_FRAMES, Metadata};
use crate::picture::{Size, blend_over_white, run_decoder};

/// How long players show a frame that states almost no delay.
const DEFAULT_DELAY_SECONDS: f64 = 0.1;
/// The shortest delay of a GIF frame that players respect, in hundredths of a second.
const MIN_GIF_DELAY: u16 = 2;

/// The bytes of a file in one of the two formats.
pub enum Animation<'a> {
    Gif(&'a [u8]),
    WebP(&'a [u8]),
}

impl<'a> Animation<'a> {
    pub fn metadata(&self) -> Result<Metadata, String> {
        let measured = match self {
            Self::Gif(file) => run_decoder(|| measure_gif(file))?,
            Self::WebP(file) => run_decoder(|| measure_webp(file))?,
        };
        Ok(Metadata {
            size: Size::checked(measured.width, measured.height)?,
            frames: measured.frames,
            frames_per_second: measured.frames as f64 / measured.seconds,
        })
    }

    /// Calls `on_frame` with the size and the RGB bytes of each chosen frame. The indices ascend.
    pub fn decode(
        &self,
        chosen: &[usize],
        mut on_frame: impl FnMut(Size, &[u8]),
    ) -> Result<(), String> {
        let frames_needed = chosen.last().map_or(0, |last| last + 1);
        run_decoder(|| -> ImageResult<()> {
            for (index, frame) in self.frames()?.take(frames_needed).enumerate() {
                let image = frame?.into_buffer();
                if chosen.binary_search(&index).is_ok() {
                    let size = Size {
                        width: image.width() as usize,
                        height: image.height() as usize,
                    };
                    on_frame(size, &blend_over_white(&image));
                }
            }
            Ok(())
        })
    }

    fn frames(&self) -> ImageResult<Frames<'a>> {
        match *self {
            Self::Gif(file) => Ok(GifDecoder::new(Cursor::new(file))?.into_frames()),
            Self::WebP(file) => Ok(WebPDecoder::new(Cursor::new(file))?.into_frames()),
        }
    }
}

/// What a file's headers state, before any limit is checked.
struct Measurements {
    width: u32,
    height: u32,
    frames: usize,
    seconds: f64,
}

fn measure_gif(file: &[u8]) -> Result<Measurements, Box<dyn Error>> {
    let mut options = gif::DecodeOptions::new();
    options.skip_frame_decoding(true);
    // Without this check, a frame could be far larger than the screen that the limits apply to.
    options.check_frame_consistency(true);
    let mut decoder = options.read_info(file)?;
    let mut frames = 0;
    let mut hundredths = 0.0;
    while frames <= MAX_FRAMES
        && let Some(frame) = decoder.read_next_frame()?
    {
        frames += 1;
        hundredths += if frame.delay < MIN_GIF_DELAY {
            100.0 * DEFAULT_DELAY_SECONDS
        } else {
            frame.delay.into()
        };
    }
    Ok(Measurements {
        width: decoder.width().into(),
        height: decoder.height().into(),
        frames,
        seconds: hundredths / 100.0,
    })
}

fn measure_webp(file: &[u8]) -> Result<Measurements, Box<dyn Error>> {
    let decoder = image_webp::WebPDecoder::new(Cursor::new(file))?;
    let (width, height) = decoder.dimensions();
    let frames = decoder.num_frames() as usize;
    let seconds = match decoder.loop_duration() {
        0 => frames as f64 * DEFAULT_DELAY_SECONDS,
        milliseconds => milliseconds as f64 / 1e3,
    };
    Ok(Measurements {
        width,
        height,
        frames,
        seconds,
    })
}
