//! Collects decoded frames as mono, up to a limit.

use super::Decoded;

/// The most that MP3 and AAC encoders add, at both ends together: three frames or so.
pub const MAX_CODEC_PADDING: usize = 3200;

pub fn check_rate(rate: u32) -> Result<(), String> {
    if !(8_000..=192_000).contains(&rate) {
        return Err(format!(
            "has a sample rate of {rate} Hz, outside the range of 8000 to 192000 Hz"
        ));
    }
    Ok(())
}

pub struct Mono {
    samples: Vec<f32>,
    rate: u32,
    max_seconds: f32,
    /// Frames still to be dropped from the start.
    delay: usize,
    /// Frames by which the limit may be passed.
    slack: usize,
}

impl Mono {
    pub fn new(rate: u32, max_seconds: f32, delay: usize, slack: usize) -> Result<Self, String> {
        check_rate(rate)?;
        Ok(Self {
            samples: Vec::new(),
            rate,
            max_seconds,
            delay,
            slack,
        })
    }

    pub fn frames(&self) -> usize {
        self.samples.len()
    }

    /// The mean is taken in `f64`, where copies of one channel give exactly that channel.
    pub fn push(&mut self, frame: impl ExactSizeIterator<Item = f64>) -> Result<(), String> {
        if self.delay > 0 {
            self.delay -= 1;
            return Ok(());
        }
        let channels = frame.len() as f64;
        self.samples
            .push((frame.fold(0.0, |sum, sample| sum + sample) / channels) as f32);
        self.check_limit()
    }

    /// With the padding gone, only the rounding of a container's clock may pass the limit.
    pub fn drop_padding(&mut self, real_frames: usize) -> Result<(), String> {
        self.samples.truncate(real_frames);
        self.slack = self.slack.min(self.rate as usize / 100);
        self.check_limit()
    }

    fn check_limit(&self) -> Result<(), String> {
        // Half a frame absorbs the rounding of the limit to `f32`.
        let limit = f64::from(self.max_seconds) * f64::from(self.rate) + 0.5;
        if self.samples.len().saturating_sub(self.slack) as f64 > limit {
            return Err(format!(
                "is longer than the limit of {} s",
                self.max_seconds
            ));
        }
        Ok(())
    }

    pub fn finish(self, media_type: &'static str) -> Decoded {
        Decoded {
            samples: self.samples,
            rate: self.rate,
            media_type,
        }
    }
}
