//! One request alone, and what each stage spent on it.

use std::time::Instant;

use anyhow::Result;
use descant_runtime::StageStats;
use descant_session::{Engine, Event, Model, Request};

use super::percentile;

/// A shorter reply's tenths are only a few chunks.
const SECONDS_FOR_TENTHS: f64 = 10.0;

pub struct Round {
    pub rtf: f64,
    pub first_audio_ms: f64,
    pub stages: Vec<StageFigures>,
    /// The stages' time for each second of audio, in its first tenth and in its last. NaN for a short or a whole reply.
    pub compute_in_tenths: [f64; 2],
}

#[derive(Clone, Copy)]
pub struct StageFigures {
    pub ms_per_frame: f64,
    pub gflop_per_s: f64,
    /// The weights that its batches of single steps read. NaN if it had none.
    pub step_gb_per_s: f64,
}

impl Round {
    pub fn run(engine: &Engine, model: &Model, request: Request) -> Result<Self> {
        let stats = || model.stats().map(|(_, stats)| stats);
        let busy = || {
            stats()
                .map(|stats| stats.counters.busy.as_secs_f64())
                .sum::<f64>()
        };
        let (before, is_streamed): (Vec<_>, _) = (stats().collect(), request.is_streamed);
        // The seconds of audio and of compute, as each chunk came.
        let (mut progress, mut seconds, start) = (vec![(0.0, busy())], 0.0, Instant::now());
        let mut session = pollster::block_on(engine.start(model, request))?;
        let mut first_audio = None;
        let frames = loop {
            match pollster::block_on(session.next())? {
                Event::Samples(audio) => {
                    first_audio.get_or_insert(start.elapsed());
                    seconds += audio.len() as f64 / f64::from(session.sample_rate());
                }
                Event::Done(summary) => break summary.finish.output_tokens,
                _ => continue,
            }
            progress.push((seconds, busy()));
        };
        let tenth = |from: f64| {
            (compute_at(&progress, (from + 0.1) * seconds) - compute_at(&progress, from * seconds))
                * 10.0
                / seconds
        };
        Ok(Self {
            rtf: start.elapsed().as_secs_f64() / seconds,
            first_audio_ms: first_audio.map_or(f64::NAN, |time| time.as_secs_f64() * 1e3),
            stages: before
                .iter()
                .zip(stats())
                .map(|(before, after)| StageFigures::between(before, &after, frames))
                .collect(),
            compute_in_tenths: if is_streamed && seconds >= SECONDS_FOR_TENTHS {
                [0.0, 0.9].map(tenth)
            } else {
                [f64::NAN; 2]
            },
        })
    }
}

/// A chunk's compute is spread evenly over its audio.
fn compute_at(progress: &[(f64, f64)], seconds: f64) -> f64 {
    let next = progress
        .partition_point(|(audio, _)| *audio < seconds)
        .clamp(1, progress.len() - 1);
    let ((start, before), (end, after)) = (progress[next - 1], progress[next]);
    before + (after - before) * (seconds - start) / (end - start)
}

impl StageFigures {
    fn between(before: &StageStats, after: &StageStats, frames: usize) -> Self {
        let [busy, stepping] = [
            after.counters.busy - before.counters.busy,
            after.counters.stepping - before.counters.stepping,
        ]
        .map(|time| time.as_secs_f64());
        Self {
            ms_per_frame: busy * 1e3 / frames as f64,
            gflop_per_s: (after.counters.operations - before.counters.operations) / busy / 1e9,
            step_gb_per_s: (after.counters.stepping_bytes - before.counters.stepping_bytes)
                / stepping
                / 1e9,
        }
    }

    pub fn median(rounds: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> f64| percentile(rounds.iter().map(figure).collect(), 50);
        Self {
            ms_per_frame: median(|stage| stage.ms_per_frame),
            gflop_per_s: median(|stage| stage.gflop_per_s),
            step_gb_per_s: median(|stage| stage.step_gb_per_s),
        }
    }
}
