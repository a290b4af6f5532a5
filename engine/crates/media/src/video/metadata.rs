//! What is known about a video before its frames are decoded, and the limits on a video.

use crate::picture::Size;

pub const MAX_FRAMES: usize = 1 << 18;
const MAX_SECONDS: f64 = 3600.0;

pub struct Metadata {
    pub size: Size,
    /// Counting may stop as soon as the count is over [`MAX_FRAMES`].
    pub frames: usize,
    pub frames_per_second: f64,
}

impl Metadata {
    /// `max_pixels` bounds all the frames together, since every frame is decoded, chosen or not.
    pub fn check_limits(&self, max_pixels: u64) -> Result<(), String> {
        let Self { size, frames, .. } = *self;
        if frames == 0 {
            return Err("has no frames".into());
        }
        if frames > MAX_FRAMES || frames as u64 * size.pixels() as u64 > max_pixels {
            return Err(format!(
                "has {frames} frames of {size}, and the limits are {MAX_FRAMES} frames and \
                 {max_pixels} pixels in all"
            ));
        }
        let seconds = frames as f64 / self.frames_per_second;
        if seconds > MAX_SECONDS {
            return Err(format!(
                "lasts {seconds:.0} s, and the limit is {MAX_SECONDS} s"
            ));
        }
        Ok(())
    }
}
