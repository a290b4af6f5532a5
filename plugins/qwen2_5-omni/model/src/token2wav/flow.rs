//! Solves the flow's ODE with classifier-free guidance. An evaluation's two branches are two sequences, and its time is
//! an input, so requests at different steps share a batch.

use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

use plugin_api::random::Stream;
use plugin_api::{Blueprint, Fields, Io, Lane, Result, Rows, StageId};

use super::dit::Estimator;
use crate::config::DitConfig;
use crate::voices::Voices;

const GUIDANCE: f32 = 0.5;
/// A batch is not interrupted, so a long reply is evaluated in overlapping windows of this many blocks.
const WINDOW_BLOCKS: usize = 40;

/// A Runge-Kutta rule. For each evaluation after the first, and then for the result, the weights of those before it.
type Tableau = &'static [&'static [f32]];
const EULER: Tableau = &[&[1.0]];
const THREE_EIGHTHS: Tableau = &[
    &[1.0 / 3.0],
    &[-1.0 / 3.0, 1.0],
    &[1.0, -1.0, 1.0],
    &[0.125, 0.375, 0.375, 0.125],
];

pub struct Flow {
    /// In frames.
    pub block: usize,
    bands: usize,
    tableau: Tableau,
    /// Of each step.
    spans: Vec<f32>,
    estimator: Estimator,
}

/// What makes two solutions for the same codes differ.
#[derive(Clone, Copy)]
pub struct RowSelection {
    pub seed: i64,
    pub voice: usize,
}

/// How an evaluation finds what is before its frames.
enum Context<'a> {
    /// There is nothing before them.
    Whole,
    /// Two lanes for each evaluation hold it. They are to forget so many of the new frames.
    Carried(&'a [Lane], usize),
}

impl Flow {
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
        let steps = options.count("flow_steps").unwrap_or(9);
        let knots: Vec<_> = (0..=steps)
            .map(|step| (1.0 - (FRAC_PI_2 * step as f64 / steps as f64).cos()) as f32)
            .collect();
        let fractions = || {
            [0.0].into_iter().chain(
                tableau[..tableau.len() - 1]
                    .iter()
                    .map(|weights| weights.iter().sum()),
            )
        };
        let times = knots.windows(2).flat_map(|ends| {
            fractions().map(|fraction: f32| ends[0] + fraction * (ends[1] - ends[0]))
        });
        let estimator =
            Estimator::declare(config, &Vec::from_iter(times), voices, blueprint, stage);
        Self {
            block: config.block_size,
            bands: config.mel_dim,
            tableau,
            spans: knots.windows(2).map(|ends| ends[1] - ends[0]).collect(),
            estimator,
        }
    }

    /// The mel of all the codes, each of which stands for a frame.
    pub async fn whole(
        &self,
        io: &Io,
        RowSelection { seed, voice }: RowSelection,
        codes: &[i32],
    ) -> Result<Vec<f32>> {
        let noise = io.blocking(|| self.noise(seed, 0..codes.len())).await;
        self.solve(io, noise, voice, codes, Context::Whole).await
    }

    pub async fn carried_lanes(&self, io: &Io) -> Vec<Lane> {
        let count = 2 * self.spans.len() * self.tableau.len();
        if let Some(cache) = self.estimator.cache {
            io.reserve(cache, count * 2 * self.block).await;
        }
        (0..count).map(|_| io.lane()).collect()
    }

    /// The mel of the frames that follow those in the lanes, without the last `unkept`.
    pub async fn carried(
        &self,
        io: &Io,
        lanes: &[Lane],
        RowSelection { seed, voice }: RowSelection,
        codes: &[i32],
        frames: Range<usize>,
        unkept: usize,
    ) -> Result<Vec<f32>> {
        let mut mel = self
            .solve(
                io,
                self.noise(seed, frames.clone()),
                voice,
                &codes[frames],
                Context::Carried(lanes, unkept),
            )
            .await?;
        mel.truncate(mel.len() - unkept * self.bands);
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
        for (step, span) in self.spans.iter().enumerate().filter(|_| !codes.is_empty()) {
            let (start, mut slopes) = (y.clone(), Vec::new());
            for (stage, weights) in self.tableau.iter().enumerate() {
                slopes.push(
                    self.velocity(
                        io,
                        &y,
                        step * self.tableau.len() + stage,
                        voice,
                        codes,
                        &context,
                    )
                    .await?,
                );
                for (at, y) in y.iter_mut().enumerate() {
                    *y = start[at]
                        + span
                            * slopes
                                .iter()
                                .zip(*weights)
                                .map(|(slope, weight)| weight * slope[at])
                                .sum::<f32>();
                }
            }
        }
        Ok(y)
    }

    async fn velocity(
        &self,
        io: &Io,
        y: &[f32],
        evaluation: usize,
        voice: usize,
        codes: &[i32],
        context: &Context<'_>,
    ) -> Result<Vec<f32>> {
        let [before, after] = self.estimator.reach.map(|blocks| blocks * self.block);
        let (window, mut velocity) = (
            if let Context::Whole = context {
                WINDOW_BLOCKS * self.block
            } else {
                codes.len()
            },
            Vec::new(),
        );
        for start in (0..codes.len()).step_by(window) {
            let seen = start.saturating_sub(before)..codes.len().min(start + window + after);
            let inputs = |codes: Vec<i32>, voice: i32| {
                let frames = Rows::floats(
                    self.bands,
                    y[seen.start * self.bands..seen.end * self.bands].into(),
                );
                vec![
                    frames,
                    Rows::ids(1, codes),
                    Rows::ids(2, vec![evaluation as i32, voice]),
                ]
            };
            let branches = [
                inputs(codes[seen.clone()].into(), voice as i32),
                inputs(vec![0; seen.len()], self.estimator.no_voice),
            ];
            let fresh;
            let (lanes, unkept) = match *context {
                Context::Carried(lanes, unkept) => (&lanes[2 * evaluation..], unkept),
                Context::Whole => {
                    fresh = [io.lane(), io.lane()];
                    (&fresh[..], 0)
                }
            };
            let outputs = io
                .call_ahead(
                    self.estimator.program,
                    lanes.iter().zip(branches).collect(),
                    unkept,
                )
                .await;
            let both = outputs[0][0]
                .as_floats()?
                .iter()
                .zip(outputs[1][0].as_floats()?);
            let kept = both
                .skip((start - seen.start) * self.bands)
                .take(window * self.bands);
            velocity.extend(kept.map(|(guided, plain)| guided + GUIDANCE * (guided - plain)));
        }
        Ok(velocity)
    }
}
