//! Mixes decoded frames down to mono, and enforces the limit on their length.

use crate::resample::check_clip_rate;

/// The most frames that MP3 and AAC encoders add, at both ends together: about three packets.
pub const MAX_CODEC_PADDING: usize = 3200;

/// Collects frames, each of which is one sample of every channel.
pub struct Downmix {
    /// The samples that have not been taken yet.
    samples: Vec<f32>,
    taken: usize,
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
            taken: 0,
            rate,
            max_seconds,
            delay,
            slack,
        })
    }

    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// All the frames so far, including those that were taken.
    pub fn frame_count(&self) -> usize {
        self.taken + self.samples.len()
    }

    /// Adds the frames of `interleaved`, whose samples `level` turns into fractions of full scale.
    /// The mean is taken in `f64`, where copies of one channel give exactly that channel.
    pub fn extend<T: Copy>(
        &mut self,
        interleaved: &[T],
        channels: usize,
        level: impl Fn(T) -> f64,
    ) -> Result<(), String> {
        let dropped = self.delay.min(interleaved.len() / channels);
        self.delay -= dropped;
        let mean = |frame: &[T]| {
            let sum = frame.iter().fold(0.0, |sum, &sample| sum + level(sample));
            (sum / channels as f64) as f32
        };
        let frames = interleaved[dropped * channels..].chunks_exact(channels);
        self.samples.extend(frames.map(mean));
        self.check_length(self.frame_count())
    }

    /// Drops `padding` frames from the end, and checks the limit more strictly.
    pub fn drop_padding(&mut self, padding: usize) -> Result<(), String> {
        self.samples
            .truncate(self.samples.len().saturating_sub(padding));
        // With the padding gone, only the rounding of a container's clock may pass the limit.
        let ten_milliseconds = self.rate as usize / 100;
        self.slack = self.slack.min(ten_milliseconds);
        self.check_length(self.frame_count())
    }

    /// Fails if audio of this many frames is over the limit.
    pub fn check_length(&self, frames: usize) -> Result<(), String> {
        // Half a frame absorbs the rounding of the limit to `f32`.
        let limit = f64::from(self.max_seconds) * f64::from(self.rate) + 0.5;
        if frames.saturating_sub(self.slack) as f64 > limit {
            return Err(format!(
                "is longer than the limit of {} s",
                self.max_seconds
            ));
        }
        Ok(())
    }

    /// How many of the samples that are held lie too far from the end to turn out to be padding.
    pub fn settled_frames(&self) -> usize {
        self.samples.len().saturating_sub(MAX_CODEC_PADDING)
    }

    /// Takes the [settled](Self::settled_frames) samples.
    pub fn take_settled(&mut self) -> Vec<f32> {
        let unsettled = self.samples.split_off(self.settled_frames());
        let settled = self.take_all();
        self.samples = unsettled;
        settled
    }

    /// Takes every sample that is held.
    pub fn take_all(&mut self) -> Vec<f32> {
        self.taken += self.samples.len();
        std::mem::take(&mut self.samples)
    }
}
