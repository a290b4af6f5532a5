//! Times one request that runs alone, and what each stage spends on it.

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::Result;
use descant_backend::SharedWork;
use descant_runtime::StageStats;
use descant_session::{Engine, Event, Model, Request};
use pollster::block_on;

use super::statistics::median;

/// Drift is not measured on a shorter reply, since a tenth of it is only a few chunks.
const MIN_SECONDS_FOR_DRIFT: f64 = 10.0;

/// How fast a model answers a request that has the machine to itself.
pub struct Timings {
    /// The real-time factor: seconds of waiting for each second of audio.
    pub rtf: f64,
    /// The time until the first samples came. NaN if there was no audio.
    pub first_audio_ms: f64,
    /// What each stage spent, in the model's order of stages.
    pub stages: Vec<StageFigures>,
    /// How often a CPU's threads waited for each other, for each frame.
    pub barriers_per_frame: f64,
    /// The part of the stages' busy time in which only one thread worked.
    pub serial_share: f64,
    /// Whether the model slows down as the reply grows.
    pub drift: Drift,
}

/// What one stage spent on a request.
pub struct StageFigures {
    /// The stage's name, as the plugin declares it.
    pub name: String,
    /// The stage's busy time, divided by the frames of the reply.
    pub ms_per_frame: f64,
    /// The rate of arithmetic while the stage was busy.
    pub gflop_per_s: f64,
    /// The rate at which batches of single steps read weights. NaN if the stage ran none.
    pub step_gb_per_s: f64,
}

/// Seconds of compute for each second of audio, at both ends of a reply. Both figures are NaN if
/// the reply was short or not streamed.
pub struct Drift {
    /// The figure for the first tenth of the audio.
    pub first_tenth: f64,
    /// The figure for the last tenth of the audio.
    pub last_tenth: f64,
}

/// Running totals, taken when a chunk of audio comes.
struct Progress {
    audio_seconds: f64,
    compute_seconds: f64,
}

/// Runs `request` for `rounds` rounds, one after another, and gives the median of each figure.
pub fn time_single_request(
    engine: &Engine,
    model: &Model,
    request: &Request,
    rounds: NonZeroUsize,
) -> Result<Timings> {
    // A voice is loaded, and a clip is encoded, on first use. The rounds leave that time out.
    let mut warm_up = request.clone();
    warm_up.options.max_new_tokens = Some(1);
    let session = block_on(engine.start(model, warm_up))?;
    block_on(session.collect())?;

    let mut timings = Vec::new();
    for _ in 0..rounds.get() {
        timings.push(time_round(engine, model, request.clone())?);
    }
    let mut medians = medians(&timings);
    // A stage that only recalled a voice has nothing to show.
    medians.stages.retain(|stage| stage.ms_per_frame > 0.0);
    Ok(medians)
}

fn medians(rounds: &[Timings]) -> Timings {
    let mut stages = Vec::new();
    for (index, stage) in rounds[0].stages.iter().enumerate() {
        stages.push(StageFigures {
            name: stage.name.clone(),
            ms_per_frame: median(rounds, |round| round.stages[index].ms_per_frame),
            gflop_per_s: median(rounds, |round| round.stages[index].gflop_per_s),
            step_gb_per_s: median(rounds, |round| round.stages[index].step_gb_per_s),
        });
    }
    Timings {
        rtf: median(rounds, |round| round.rtf),
        first_audio_ms: median(rounds, |round| round.first_audio_ms),
        stages,
        barriers_per_frame: median(rounds, |round| round.barriers_per_frame),
        serial_share: median(rounds, |round| round.serial_share),
        drift: Drift {
            first_tenth: median(rounds, |round| round.drift.first_tenth),
            last_tenth: median(rounds, |round| round.drift.last_tenth),
        },
    }
}

fn time_round(engine: &Engine, model: &Model, request: Request) -> Result<Timings> {
    let is_streamed = request.is_streamed;
    let stats_before: Vec<StageStats> = model.stats().map(|(_, stats)| stats).collect();
    let mut progress = vec![Progress {
        audio_seconds: 0.0,
        compute_seconds: busy_seconds(model),
    }];
    let shared_before = shared_work(engine);
    let mut audio_seconds = 0.0;
    let mut first_audio = None;

    let start = Instant::now();
    let mut session = block_on(engine.start(model, request))?;
    let frames = loop {
        match block_on(session.next())? {
            Event::Samples(samples) => {
                first_audio.get_or_insert(start.elapsed());
                audio_seconds += samples.len() as f64 / f64::from(session.sample_rate());
                progress.push(Progress {
                    audio_seconds,
                    compute_seconds: busy_seconds(model),
                });
            }
            Event::Done(summary) => break summary.finish.output_tokens,
            _ => {}
        }
    };
    let elapsed = start.elapsed();
    let shared = shared_work(engine);
    let shared_seconds = (shared.time - shared_before.time).as_secs_f64();
    let compute_seconds = busy_seconds(model) - progress[0].compute_seconds;

    let mut stages = Vec::new();
    for (before, (name, after)) in stats_before.iter().zip(model.stats()) {
        stages.push(StageFigures::between(name, before, &after, frames));
    }
    let drift = if is_streamed && audio_seconds >= MIN_SECONDS_FOR_DRIFT {
        Drift::measure(&progress, audio_seconds)
    } else {
        Drift::UNKNOWN
    };
    Ok(Timings {
        rtf: elapsed.as_secs_f64() / audio_seconds,
        first_audio_ms: first_audio.map_or(f64::NAN, |time| time.as_secs_f64() * 1e3),
        stages,
        barriers_per_frame: (shared.barriers - shared_before.barriers) as f64 / frames as f64,
        serial_share: 1.0 - shared_seconds / compute_seconds,
        drift,
    })
}

fn shared_work(engine: &Engine) -> SharedWork {
    let mut total = SharedWork::default();
    for device in engine.schedulers().devices() {
        let work = device.backend.shared_work();
        total.barriers += work.barriers;
        total.time += work.time;
    }
    total
}

/// The time that all of a model's stages have been busy since the model was loaded.
fn busy_seconds(model: &Model) -> f64 {
    model
        .stats()
        .map(|(_, stats)| stats.counters.busy.as_secs_f64())
        .sum()
}

impl StageFigures {
    fn between(name: &str, before: &StageStats, after: &StageStats, frames: usize) -> Self {
        let before = &before.counters;
        let after = &after.counters;
        let busy_seconds = (after.busy - before.busy).as_secs_f64();
        let stepping_seconds = (after.stepping - before.stepping).as_secs_f64();
        Self {
            name: name.to_owned(),
            ms_per_frame: busy_seconds * 1e3 / frames as f64,
            gflop_per_s: (after.operations - before.operations) / busy_seconds / 1e9,
            step_gb_per_s: (after.stepping_bytes - before.stepping_bytes) / stepping_seconds / 1e9,
        }
    }
}

impl Drift {
    const UNKNOWN: Self = Self {
        first_tenth: f64::NAN,
        last_tenth: f64::NAN,
    };

    fn measure(progress: &[Progress], audio_seconds: f64) -> Self {
        let tenth_from = |fraction: f64| {
            let at_start = compute_at(progress, fraction * audio_seconds);
            let at_end = compute_at(progress, (fraction + 0.1) * audio_seconds);
            (at_end - at_start) * 10.0 / audio_seconds
        };
        Self {
            first_tenth: tenth_from(0.0),
            last_tenth: tenth_from(0.9),
        }
    }
}

/// The compute spent up to a point in the audio. A chunk's compute is spread evenly over its audio.
fn compute_at(progress: &[Progress], audio_seconds: f64) -> f64 {
    let next = progress
        .partition_point(|point| point.audio_seconds < audio_seconds)
        .clamp(1, progress.len() - 1);
    let start = &progress[next - 1];
    let end = &progress[next];
    let chunk_compute = end.compute_seconds - start.compute_seconds;
    let chunk_audio = end.audio_seconds - start.audio_seconds;
    start.compute_seconds + chunk_compute * (audio_seconds - start.audio_seconds) / chunk_audio
}
