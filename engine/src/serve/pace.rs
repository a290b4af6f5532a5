//! Tells the user at the start if a model speaks more slowly than its audio plays.

use std::time::{Duration, Instant};

use anyhow::Result;
use descant_config::Admission;
use descant_session::{Engine, Event, Model, without_logging};
use tokio::time::timeout;

use crate::registry::SMALLEST_MODEL;

/// The trial ends when it has this much audio.
const ENOUGH_AUDIO: Duration = Duration::from_secs(1);
/// The most by which one model's trial delays the start.
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// Has each loaded model speak briefly, and logs a warning for each that cannot keep up.
pub fn warn_of_slow_models(engine: &Engine) -> Result<()> {
    let deploy = engine.deploy();
    // Real-time admission has timed the models already, and has its own warning.
    if deploy.server.admission == Admission::Realtime {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    for model in engine.loaded_models() {
        if !model.speaks() || model.takes_codes() || deploy.models[&model.name].load_on_demand {
            continue;
        }
        let chunks = without_logging(|| runtime.block_on(trial(model)));
        if chunks.is_some_and(|chunks| is_slower_than_real_time(&chunks)) {
            tracing::warn!(
                "{} is slower than real time on this machine, so its streams will have gaps; for a \
                 model that keeps up, run: engine serve --model {SMALLEST_MODEL}",
                model.name
            );
        }
    }
    Ok(())
}

/// When a chunk of audio came, and how long it plays.
struct Chunk {
    arrival: Duration,
    length: Duration,
}

/// The chunks that come within the time limit. `None` if the speech fails, or ends too soon to judge.
async fn trial(model: &Model) -> Option<Vec<Chunk>> {
    let start = Instant::now();
    let mut chunks = Vec::new();
    let listen = async {
        let mut session = model.start_timing_trial().await.ok()?;
        while total_length(&chunks) < ENOUGH_AUDIO {
            match session.next().await.ok()? {
                Event::Samples(samples) => chunks.push(Chunk {
                    arrival: start.elapsed(),
                    length: Duration::from_secs(samples.len() as u64) / session.sample_rate(),
                }),
                Event::Done(_) => return None,
                _ => {}
            }
        }
        Some(())
    };
    match timeout(TIME_LIMIT, listen).await {
        Ok(None) => None,
        Ok(Some(())) | Err(_) => Some(chunks),
    }
}

fn total_length(chunks: &[Chunk]) -> Duration {
    chunks.iter().map(|chunk| chunk.length).sum()
}

/// The wait for the first of several chunks does not count, since it causes no gap.
fn is_slower_than_real_time(chunks: &[Chunk]) -> bool {
    match chunks {
        _ if total_length(chunks) < ENOUGH_AUDIO => true,
        [first, .., last] => last.arrival - first.arrival > total_length(&chunks[1..]),
        _ => chunks.iter().any(|chunk| chunk.arrival > chunk.length),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_slow(milliseconds: &[(u64, u64)]) -> bool {
        let chunks = milliseconds.iter().map(|&(arrival, length)| Chunk {
            arrival: Duration::from_millis(arrival),
            length: Duration::from_millis(length),
        });
        is_slower_than_real_time(&Vec::from_iter(chunks))
    }

    #[test]
    fn a_model_is_slow_if_its_later_chunks_take_longer_than_they_play() {
        assert!(!is_slow(&[(900, 200), (1300, 500), (1700, 500)]));
        assert!(is_slow(&[(100, 200), (700, 500), (1300, 500)]));
        assert!(!is_slow(&[(900, 1000)]));
        assert!(is_slow(&[(1100, 1000)]));
        assert!(is_slow(&[(100, 80)]));
        assert!(is_slow(&[]));
    }
}
