//! What every loaded model must do: the requests that `engine plugin check` makes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use descant_session::{Collected, Engine, Event, Request, Session};
use pollster::block_on;

use crate::tally::Tally;

const TEXTS: [&str; 3] = [
    "The ferry leaves at seven. Do not be late.",
    "Hello.",
    "Rain is coming in over the hills.",
];
const FRAMES: usize = 12;
/// For a cancelled request to leave. A batch is not interrupted.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default, PartialEq)]
struct Heard {
    text: String,
    samples: Vec<f32>,
}

/// Checks the engine's first model.
pub fn check(engine: &Engine, tally: &mut Tally) {
    if engine.models()[0].offer().streams_exactly {
        tally.record("chunked against whole", chunked_against_whole(engine));
    } else {
        println!("skip  chunked against whole: its offer does not set `streams_exactly`");
    }
    tally.record("batched against alone", batched_against_alone(engine));
    tally.record("cancellation", cancellation(engine));
}

fn streamed_request(engine: &Engine, text: &str, frames: usize) -> Result<Request> {
    Ok(engine.models()[0].trial(text, frames, Default::default())?)
}

/// Starts a whole reply to one of `TEXTS`. The replies differ in length, so that they leave a batch
/// at different times.
fn start_whole(engine: &Engine, index: usize) -> Result<Session> {
    let mut request = streamed_request(engine, TEXTS[index], FRAMES - 3 * index)?;
    request.is_streamed = false;
    start(engine, request)
}

fn start(engine: &Engine, request: Request) -> Result<Session> {
    Ok(block_on(engine.start(&engine.models()[0], request))?)
}

fn hear(session: Session) -> Result<Heard> {
    let Collected { text, samples, .. } = block_on(session.collect())?;
    Ok(Heard { text, samples })
}

fn compare(expected: &Heard, actual: &Heard) -> Result<String> {
    let (ours, theirs) = (&expected.samples, &actual.samples);
    ensure!(*expected != Heard::default(), "the reply is empty");
    ensure!(
        expected.text == actual.text,
        "the texts differ: {:?} and {:?}",
        expected.text,
        actual.text
    );
    ensure!(
        ours.len() == theirs.len(),
        "one has {} samples, and the other {}",
        ours.len(),
        theirs.len()
    );
    let same = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
    ensure!(same == ours.len(), "they differ from sample {same} on");
    Ok(format!(
        "the same {same} samples and {} bytes of text",
        expected.text.len()
    ))
}

fn chunked_against_whole(engine: &Engine) -> Result<String> {
    let whole = hear(start_whole(engine, 0)?)?;
    let chunked = hear(start(engine, streamed_request(engine, TEXTS[0], FRAMES)?)?)?;
    compare(&whole, &chunked)
}

/// It compares whole replies, since a stream's chunks depend on the clock.
fn batched_against_alone(engine: &Engine) -> Result<String> {
    let model = &engine.models()[0];
    let mut alone = Vec::new();
    for index in 0..TEXTS.len() {
        alone.push(hear(start_whole(engine, index)?)?);
    }
    let together: Vec<_> = (0..TEXTS.len())
        .map(|index| start_whole(engine, index))
        .collect::<Result<_>>()?;
    for (alone, session) in alone.iter().zip(together) {
        compare(alone, &hear(session)?)?;
    }
    let widest = model
        .stats()
        .map(|(_, stats)| stats.counters.widest_batch)
        .max()
        .unwrap_or(0);
    Ok(format!(
        "{} requests give the same bits; the widest batch held {widest}",
        TEXTS.len()
    ))
}

fn cancellation(engine: &Engine) -> Result<String> {
    let model = &engine.models()[0];
    let whole = || hear(start_whole(engine, 1)?);
    let before = whole()?;

    // One request is cancelled at once, and one at its first output.
    let long = streamed_request(engine, &[TEXTS[0]; 8].join(" "), 16 * FRAMES)?;
    drop(start(engine, long.clone())?);
    let mut session = start(engine, long)?;
    while matches!(block_on(session.next())?, Event::Progress) {}
    drop(session);

    let start = Instant::now();
    while let Some((stage, _)) = model.stats().find(|(_, stats)| {
        stats.gauges.requests() + stats.gauges.lanes + stats.gauges.reserved_bytes > 0
    }) {
        ensure!(
            start.elapsed() < PATIENCE,
            "the stage {stage} still holds the request"
        );
        std::thread::sleep(Duration::from_millis(2));
    }
    compare(&before, &whole()?)?;
    Ok("nothing is left behind, and the next reply is unchanged".into())
}
