//! Length expansion: each id's distribution is repeated for its duration, and a frame is drawn from each copy.

use std::ops::Range;

use plugin_api::random::Stream;
use plugin_api::{Error, Result, Rows};

/// About 12 s. Large noise can give a duration no bound, and no sound lasts this long.
const MOST_FRAMES_PER_ID: f32 = 1000.0;

/// A sentence's frames. They are drawn when they are asked for, so a slow sentence takes no more memory than a quick one.
pub struct Prior {
    means: Rows,
    deviations: Rows,
    /// For each id, the number of frames up to its end.
    ends: Vec<usize>,
    noise: Stream,
    noise_scale: f32,
}

impl Prior {
    /// `encoded` is what the text encoder's program gave.
    pub fn new(
        encoded: Vec<Rows>,
        length_scale: f32,
        noise: Stream,
        noise_scale: f32,
    ) -> Result<Self> {
        let [means, deviations, log_durations]: [Rows; 3] = encoded
            .try_into()
            .map_err(|_| Error::failed("the text encoder must give three outputs"))?;
        let mut ends = Vec::new();
        let mut total = 0;
        for log_duration in log_durations.as_floats()? {
            total += (log_duration.exp() * length_scale)
                .ceil()
                .min(MOST_FRAMES_PER_ID) as usize;
            ends.push(total);
        }
        Ok(Self {
            means,
            deviations,
            ends,
            noise,
            noise_scale,
        })
    }

    pub fn frame_count(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// A frame's noise depends only on its number, so windows that overlap agree.
    pub fn draw(&self, frames: Range<usize>) -> Result<Rows> {
        let width = self.means.channels;
        let mut values = Vec::with_capacity(frames.len() * width);
        for frame in frames {
            let id = self.ends.partition_point(|&end| end <= frame);
            // The flow splits the channels in halves, so their number is even.
            let means = self.means.as_floats()?[id * width..][..width]
                .as_chunks::<2>()
                .0;
            let deviations = self.deviations.as_floats()?[id * width..][..width]
                .as_chunks::<2>()
                .0;
            for (pair, (means, deviations)) in
                (frame * width / 2..).zip(means.iter().zip(deviations))
            {
                let noise = self.noise.normal_pair(pair);
                values.extend(
                    [0, 1].map(|side| {
                        means[side] + noise[side] * deviations[side] * self.noise_scale
                    }),
                );
            }
        }
        Ok(Rows::floats(width, values))
    }
}
