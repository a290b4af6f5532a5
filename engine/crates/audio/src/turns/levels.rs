//! The levels of a stream's latest frames.

use std::collections::VecDeque;

/// A level is the mean over this many frames, which evens out the chance variation of noise.
pub const SMOOTHED_FRAMES: usize = 3;
/// The quietest frame of the last two seconds is taken as the background.
const KEPT_FRAMES: usize = 125;
/// Weakens rumble, whose level varies much from frame to frame.
const PRE_EMPHASIS: f32 = 0.9;
/// Gives digital silence a level, of -100 dB.
const MIN_POWER: f32 = 1e-10;

#[derive(Default)]
pub struct Levels {
    previous_sample: f32,
    /// The mean squares of the latest frames, with the newest last.
    powers: [f32; SMOOTHED_FRAMES],
    /// In decibels, with the newest last.
    levels: VecDeque<f32>,
}

impl Levels {
    pub fn push(&mut self, frame: &[f32]) {
        let mut energy = 0.0;
        for &sample in frame {
            energy += (sample - PRE_EMPHASIS * self.previous_sample).powi(2);
            self.previous_sample = sample;
        }
        self.powers.rotate_left(1);
        self.powers[SMOOTHED_FRAMES - 1] = energy / frame.len() as f32;

        let power = self.powers.iter().sum::<f32>() / SMOOTHED_FRAMES as f32;
        if self.levels.len() == KEPT_FRAMES {
            self.levels.pop_front();
        }
        self.levels.push_back(10.0 * (power + MIN_POWER).log10());
    }

    /// How far the newest frame is above the background, in decibels.
    pub fn above_background(&self) -> f32 {
        let newest = self.levels.back();
        newest.map_or(0.0, |level| level - self.lowest(KEPT_FRAMES))
    }

    /// How many of the latest `frames` are at least `decibels` above the quietest of them.
    pub fn count_loud(&self, frames: usize, decibels: f32) -> usize {
        let least = self.lowest(frames) + decibels;
        self.latest(frames).filter(|&level| level >= least).count()
    }

    fn lowest(&self, frames: usize) -> f32 {
        self.latest(frames).fold(f32::INFINITY, f32::min)
    }

    fn latest(&self, frames: usize) -> impl Iterator<Item = f32> {
        self.levels.iter().rev().take(frames).copied()
    }
}
