//! Mixes decoded frames down to mono, and enforces the limit on their length.

use crate::resample::check_clip_rate;

/// The most frames that MP3 and AAC encoders add, at both ends together: about three packets.
pub const MAX_CODEC_PADDING: usize = 3200;

/// The audio of a file, as one channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Decoded {
    /// The mean of the channels. Never empty, and all finite.
    pub samples: Vec<f32>,
    /// The file's sample rate, in Hz.
    pub rate: u32,
    /// The media type of the container that was found, such as `audio/ogg`.
    pub media_type: &'static str,
}

/// Collects frames, each of which is one sample of every channel.
pub struct Downmix {
    samples: Vec<f32>,
    rate: u32,
    max_seconds: f32,
    /// How many frames are still to be dropped from the start.
    delay: usize,
    /// By how many frames the limit may be passed.
    slack: usize,
}

impl Downmix {
    pub fn new(rate: u32, max_seconds: f32, delay: usize, slack: usize) -> Result<Self, String> {
        check_clip_rate(rate)?;
        Ok(Self {
            samples: Vec::new(),
            rate,
            max_seconds,
            delay,
            slack,
        })
    }

    pub fn frame_count(&self) -> usize {
        self.samples.len()
    }

    /// The mean is taken in `f64`, where copies of one channel give exactly that channel.
    pub fn push(&mut self, frame: impl ExactSizeIterator<Item = f64>) -> Result<(), String> {
        if self.delay > 0 {
            self.delay -= 1;
            return Ok(());
        }
        let channels = frame.len() as f64;
        let sum = frame.fold(0.0, |sum, sample| sum + sample);
        self.samples.push((sum / channels) as f32);
        self.check_limit()
    }

    /// Drops `padding` frames from the end, and checks the limit more strictly.
    pub fn drop_padding(&mut self, padding: usize) -> Result<(), String> {
        self.samples
            .truncate(self.samples.len().saturating_sub(padding));
        // With the padding gone, only the rounding of a container's clock may pass the limit.
        let ten_milliseconds = self.rate as usize / 100;
        self.slack = self.slack.min(ten_milliseconds);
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
