//! What every loaded model must do: the requests that `engine plugin check` makes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use descant_runtime::{Model, Reply, Speech};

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

pub fn check(model: &Model, tally: &mut Tally) {
    if model.offer().streams_exactly {
        tally.record("chunked against whole", chunked_against_whole(model));
    } else {
        println!("skip  chunked against whole: its offer does not set `streams_exactly`");
    }
    tally.record("batched against alone", batched_against_alone(model));
    tally.record("cancellation", cancellation(model));
}

/// They differ in length, so that they leave a batch at different times.
fn request(model: &Model, index: usize) -> Speech {
    model.trial(TEXTS[index], FRAMES - 3 * index)
}

fn hear(reply: Reply) -> Result<Heard> {
    let (text, samples, _) = reply.gather()?;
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

fn chunked_against_whole(model: &Model) -> Result<String> {
    let whole = hear(model.speak(Speech {
        incremental: false,
        ..request(model, 0)
    })?)?;
    compare(&whole, &hear(model.speak(request(model, 0))?)?)
}

/// Whole replies, since a stream's chunks depend on the clock.
fn batched_against_alone(model: &Model) -> Result<String> {
    let start = |index| {
        model.speak(Speech {
            incremental: false,
            ..request(model, index)
        })
    };
    let alone: Vec<_> = (0..TEXTS.len())
        .map(|index| hear(start(index)?))
        .collect::<Result<_>>()?;
    let together: Vec<_> = (0..TEXTS.len()).map(start).collect::<Result<_, _>>()?;
    for (alone, reply) in alone.iter().zip(together) {
        compare(alone, &hear(reply)?)?;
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

fn cancellation(model: &Model) -> Result<String> {
    let whole = || {
        hear(model.speak(Speech {
            incremental: false,
            ..request(model, 1)
        })?)
    };
    let before = whole()?;
    let long = model.trial(&[TEXTS[0]; 8].join(" "), 16 * FRAMES);
    drop(model.speak(long.clone())?);
    model.speak(long)?.wait()?;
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
