//! What every loaded model must do: give the same reply whether it is streamed, batched or alone,
//! and free a cancelled request.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use descant_session::{Collected, Engine, Event, Model, Request, Session};
use pollster::block_on;

use crate::tally::Tally;

/// A text to speak, and the number of frames to generate for it.
struct Prompt {
    text: &'static str,
    frames: usize,
}

const LONG: Prompt = Prompt {
    text: "The ferry leaves at seven. Do not be late.",
    frames: 12,
};
const MEDIUM: Prompt = Prompt {
    text: "Hello.",
    frames: 9,
};
const SHORT: Prompt = Prompt {
    text: "Rain is coming in over the hills.",
    frames: 6,
};
/// The replies differ in length, so that they leave a batch at different times.
const BATCH: [Prompt; 3] = [LONG, MEDIUM, SHORT];

/// How long a cancelled request may take to leave its stages. A running batch is not interrupted.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

struct Reply {
    text: String,
    samples: Vec<f32>,
}

/// Checks the engine's first model.
pub(super) fn check(engine: &Engine, tally: &mut Tally) {
    if model(engine).offer().streams_exactly {
        tally.record("chunked against whole", chunked_against_whole(engine));
    } else {
        let reason = "its offer does not set `streams_exactly`";
        tally.skip("chunked against whole", reason);
    }
    tally.record("batched against alone", batched_against_alone(engine));
    tally.record("cancellation", cancellation(engine));
}

fn chunked_against_whole(engine: &Engine) -> Result<String> {
    let whole = collect(start_whole(engine, &LONG)?)?;
    let request = streamed_request(engine, LONG.text, LONG.frames)?;
    let chunked = collect(start(engine, request)?)?;
    compare(&whole, &chunked)
}

/// Compares whole replies, since the chunks of a stream depend on the clock.
fn batched_against_alone(engine: &Engine) -> Result<String> {
    let mut alone = Vec::new();
    for prompt in &BATCH {
        alone.push(collect(start_whole(engine, prompt)?)?);
    }
    let mut batched = Vec::new();
    for prompt in &BATCH {
        batched.push(start_whole(engine, prompt)?);
    }
    for (expected, session) in alone.iter().zip(batched) {
        compare(expected, &collect(session)?)?;
    }

    let widest = model(engine)
        .stats()
        .map(|(_, stats)| stats.counters.widest_batch)
        .max()
        .unwrap_or(0);
    Ok(format!(
        "{} requests give the same bits; the widest batch held {widest}",
        BATCH.len()
    ))
}

fn cancellation(engine: &Engine) -> Result<String> {
    let before = collect(start_whole(engine, &MEDIUM)?)?;

    // Dropping a session cancels it. One is cancelled at once, and one at its first output.
    let long_text = [LONG.text; 8].join(" ");
    let request = streamed_request(engine, &long_text, 16 * LONG.frames)?;
    drop(start(engine, request.clone())?);
    let mut session = start(engine, request)?;
    while matches!(block_on(session.next())?, Event::Progress) {}
    drop(session);

    let cancelled_at = Instant::now();
    while let Some(stage) = first_busy_stage(model(engine)) {
        ensure!(
            cancelled_at.elapsed() < CANCEL_TIMEOUT,
            "the stage {stage} still holds the request"
        );
        std::thread::sleep(POLL_INTERVAL);
    }

    let after = collect(start_whole(engine, &MEDIUM)?)?;
    compare(&before, &after)?;
    Ok("nothing is left behind, and the next reply is unchanged".into())
}

/// The name of a stage that still holds a request, a lane or reserved memory.
fn first_busy_stage(model: &Model) -> Option<&str> {
    for (name, stats) in model.stats() {
        let gauges = &stats.gauges;
        if gauges.requests() > 0 || gauges.lanes > 0 || gauges.reserved_bytes > 0 {
            return Some(name);
        }
    }
    None
}

fn model(engine: &Engine) -> &Model {
    &engine.models()[0]
}

fn streamed_request(engine: &Engine, text: &str, frames: usize) -> Result<Request> {
    Ok(model(engine).trial(text, frames, Default::default())?)
}

fn start_whole(engine: &Engine, prompt: &Prompt) -> Result<Session> {
    let mut request = streamed_request(engine, prompt.text, prompt.frames)?;
    request.is_streamed = false;
    start(engine, request)
}

fn start(engine: &Engine, request: Request) -> Result<Session> {
    Ok(block_on(engine.start(&engine.models()[0], request))?)
}

fn collect(session: Session) -> Result<Reply> {
    let Collected {
        mut text,
        samples,
        summary,
    } = block_on(session.collect())?;
    // A recogniser may rightly hear no words in a trial's sound. Its language and times count too.
    if let Some(transcript) = summary.transcript {
        text = format!("{transcript:?}");
    }
    Ok(Reply { text, samples })
}

/// Fails unless the replies are equal and not empty. On success, says how much was compared.
fn compare(expected: &Reply, actual: &Reply) -> Result<String> {
    let is_empty = expected.text.is_empty() && expected.samples.is_empty();
    ensure!(!is_empty, "the reply is empty");
    ensure!(
        expected.text == actual.text,
        "the texts differ: {:?} and {:?}",
        expected.text,
        actual.text
    );
    let length = expected.samples.len();
    ensure!(
        length == actual.samples.len(),
        "one has {length} samples, and the other {}",
        actual.samples.len()
    );
    let pairs = expected.samples.iter().zip(&actual.samples);
    let same = pairs.take_while(|(left, right)| left == right).count();
    ensure!(same == length, "they differ from sample {same} on");
    Ok(format!(
        "the same {length} samples and {} bytes of text",
        expected.text.len()
    ))
}
