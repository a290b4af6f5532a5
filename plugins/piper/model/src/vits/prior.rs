//! Length expansion: each id's distribution is repeated for its duration, and a frame is drawn from
//! each copy.

use std::ops::Range;

use plugin_api::random::Stream;
use plugin_api::{Result, Rows};

use super::programs::EncoderOutputs;

/// About 12 s. Large noise can give a duration no bound, and no sound lasts this long.
const MAX_FRAMES_PER_ID: f32 = 1000.0;

/// A sentence's frames. They are drawn when they are asked for, so a slow sentence takes no more
/// memory than a quick one.
pub struct Prior {
    means: Rows,
    deviations: Rows,
    /// For each id, the number of frames up to its end.
    ends: Vec<usize>,
    noise: Stream,
    noise_scale: f32,
}

impl Prior {
    /// Scales the predicted durations, and rounds each up to whole frames.
    pub fn new(
        encoded: EncoderOutputs,
        length_scale: f32,
        noise: Stream,
        noise_scale: f32,
    ) -> Self {
        let mut ends = Vec::new();
        let mut total = 0;
        for log_duration in encoded.log_durations {
            let frames = (log_duration.exp() * length_scale).ceil();
            total += frames.min(MAX_FRAMES_PER_ID) as usize;
            ends.push(total);
        }
        Self {
            means: encoded.means,
            deviations: encoded.deviations,
            ends,
            noise,
            noise_scale,
        }
    }

    /// The length of the whole sentence, in frames.
    pub fn frame_count(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Draws a row for each frame. A frame's noise depends only on its index, so windows that
    /// overlap agree.
    pub fn draw(&self, frames: Range<usize>) -> Result<Rows> {
        let width = self.means.channels;
        let all_means = self.means.as_floats()?;
        let all_deviations = self.deviations.as_floats()?;
        let mut values = Vec::with_capacity(frames.len() * width);
        for frame in frames {
            let id = self.ends.partition_point(|&end| end <= frame);
            let means = &all_means[id * width..][..width];
            let deviations = &all_deviations[id * width..][..width];
            // Noise comes in pairs. The flow splits the channels in halves, so their number is
            // even.
            let first_pair = frame * width / 2;
            for pair in 0..width / 2 {
                let noise = self.noise.normal_pair(first_pair + pair);
                for (side, noise) in noise.into_iter().enumerate() {
                    let channel = 2 * pair + side;
                    values.push(means[channel] + noise * deviations[channel] * self.noise_scale);
                }
            }
        }
        Ok(Rows::floats(width, values))
    }
}
