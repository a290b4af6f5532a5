//! Solves the flow's ODE with classifier-free guidance. An evaluation's two branches are two
//! sequences, and its time is an input, so requests at different steps share a batch.

use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

use plugin_api::random::Stream;
use plugin_api::{Blueprint, Fields, Io, Lane, Result, StageId};

use super::dit::{Estimator, EstimatorInputs};
use crate::config::DitConfig;
use crate::voices::Voices;

/// The strength of classifier-free guidance.
const GUIDANCE: f32 = 0.5;
const DEFAULT_STEPS: usize = 9;
/// A batch is not interrupted, so a long reply is evaluated in overlapping windows of this many
/// blocks.
const WINDOW_BLOCKS: usize = 40;

/// A Runge-Kutta rule. For each evaluation after the first, and then for the result, the weights of
/// those before it.
type Tableau = &'static [&'static [f32]];
const EULER: Tableau = &[&[1.0]];
const THREE_EIGHTHS: Tableau = &[
    &[1.0 / 3.0],
    &[-1.0 / 3.0, 1.0],
    &[1.0, -1.0, 1.0],
    &[0.125, 0.375, 0.375, 0.125],
];

/// Turns codes into mel frames, by integrating from noise.
pub struct Flow {
    /// The frames in one block of the estimator's attention mask.
    pub block: usize,
    bands: usize,
    tableau: Tableau,
    /// The length in time of each step of the solver.
    step_sizes: Vec<f32>,
    estimator: Estimator,
}

/// What makes two solutions for the same codes differ.
#[derive(Clone, Copy)]
pub struct Conditions {
    /// Chooses the starting noise.
    pub seed: i64,
    /// An index into [`Voices`].
    pub voice: usize,
}

/// How an evaluation finds what is before its frames.
enum Context<'a> {
    /// There is nothing before them.
    Whole,
    /// Two lanes for each evaluation hold the earlier frames. The lanes forget the last
    /// `provisional` of the new frames.
    Carried {
        lanes: &'a [Lane],
        provisional: usize,
    },
}

impl Flow {
    /// Chooses the solver and its times, and declares the estimator for those times.
    pub fn load(
        config: &DitConfig,
        options: &Fields,
        voices: &Voices,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let tableau = if options.text("solver") == Some("euler") {
            EULER
        } else {
            THREE_EIGHTHS
        };
        let steps = options.count("flow_steps").unwrap_or(DEFAULT_STEPS);
        let knots: Vec<_> = (0..=steps)
            .map(|step| (1.0 - (FRAC_PI_2 * step as f64 / steps as f64).cos()) as f32)
            .collect();
        let mut times = Vec::new();
        for ends in knots.windows(2) {
            times.push(ends[0]);
            for weights in &tableau[..tableau.len() - 1] {
                let fraction: f32 = weights.iter().sum();
                times.push(ends[0] + fraction * (ends[1] - ends[0]));
            }
        }
        let estimator = Estimator::declare(config, &times, voices, blueprint, stage);
        Self {
            block: config.block_size,
            bands: config.mel_dim,
            tableau,
            step_sizes: knots.windows(2).map(|ends| ends[1] - ends[0]).collect(),
            estimator,
        }
    }

    /// The mel of all the codes, each of which stands for a frame.
    pub async fn solve_whole(
        &self,
        io: &Io,
        Conditions { seed, voice }: Conditions,
        codes: &[i32],
    ) -> Result<Vec<f32>> {
        let noise = io.blocking(|| self.noise(seed, 0..codes.len())).await;
        self.solve(io, noise, voice, codes, Context::Whole).await
    }

    /// The lanes in which [`Self::solve_chunk`] carries a stream's state: two for each evaluation.
    pub async fn stream_lanes(&self, io: &Io) -> Vec<Lane> {
        let count = 2 * self.step_sizes.len() * self.tableau.len();
        if let Some(cache) = self.estimator.cache {
            io.reserve(cache, count * 2 * self.block).await;
        }
        (0..count).map(|_| io.lane()).collect()
    }

    /// The mel of the frames that follow those in the lanes, without the last `provisional`.
    pub async fn solve_chunk(
        &self,
        io: &Io,
        lanes: &[Lane],
        Conditions { seed, voice }: Conditions,
        codes: &[i32],
        frames: Range<usize>,
        provisional: usize,
    ) -> Result<Vec<f32>> {
        let noise = self.noise(seed, frames.clone());
        let context = Context::Carried { lanes, provisional };
        let mut mel = self
            .solve(io, noise, voice, &codes[frames], context)
            .await?;
        mel.truncate(mel.len() - provisional * self.bands);
        Ok(mel)
    }

    fn noise(&self, seed: i64, frames: Range<usize>) -> Vec<f32> {
        let stream = Stream::seeded(seed, "flow");
        (frames.start * self.bands..frames.end * self.bands)
            .map(|index| stream.normal(index))
            .collect()
    }

    async fn solve(
        &self,
        io: &Io,
        mut y: Vec<f32>,
        voice: usize,
        codes: &[i32],
        context: Context<'_>,
    ) -> Result<Vec<f32>> {
        if codes.is_empty() {
            return Ok(y);
        }
        for (step, step_size) in self.step_sizes.iter().enumerate() {
            let start = y.clone();
            let mut slopes = Vec::new();
            for (stage, weights) in self.tableau.iter().enumerate() {
                let evaluation = step * self.tableau.len() + stage;
                let slope = self
                    .velocity(io, &y, evaluation, voice, codes, &context)
                    .await?;
                slopes.push(slope);
                for (index, y) in y.iter_mut().enumerate() {
                    let terms = slopes.iter().zip(*weights);
                    let slope: f32 = terms.map(|(slope, weight)| weight * slope[index]).sum();
                    *y = start[index] + step_size * slope;
                }
            }
        }
        Ok(y)
    }

    /// The guided velocity at `y`. `evaluation` counts the solver's evaluations, and so gives the
    /// time.
    async fn velocity(
        &self,
        io: &Io,
        y: &[f32],
        evaluation: usize,
        voice: usize,
        codes: &[i32],
        context: &Context<'_>,
    ) -> Result<Vec<f32>> {
        let before = self.estimator.blocks_before * self.block;
        let after = self.estimator.blocks_after * self.block;
        let window = match context {
            Context::Whole => WINDOW_BLOCKS * self.block,
            Context::Carried { .. } => codes.len(),
        };
        let mut velocity = Vec::new();
        for start in (0..codes.len()).step_by(window) {
            let seen = start.saturating_sub(before)..codes.len().min(start + window + after);
            let inputs = |codes: Vec<i32>, voice: i32| EstimatorInputs {
                frames: y[seen.start * self.bands..seen.end * self.bands].into(),
                codes,
                time_and_voice: vec![evaluation as i32, voice],
            };
            let branches = [
                inputs(codes[seen.clone()].into(), voice as i32),
                inputs(vec![0; seen.len()], self.estimator.no_voice),
            ];
            let fresh;
            let (lanes, provisional) = match *context {
                Context::Carried { lanes, provisional } => (&lanes[2 * evaluation..], provisional),
                Context::Whole => {
                    fresh = [io.lane(), io.lane()];
                    (&fresh[..], 0)
                }
            };
            let sequences = lanes.iter().zip(branches).collect();
            let program = &self.estimator.program;
            let outputs = program.call_ahead(io, sequences, provisional).await?;
            let both = outputs[0].iter().zip(&outputs[1]);
            let kept = both
                .skip((start - seen.start) * self.bands)
                .take(window * self.bands);
            velocity.extend(kept.map(|(guided, unguided)| guided + GUIDANCE * (guided - unguided)));
        }
        Ok(velocity)
    }
}
