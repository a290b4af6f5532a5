//! Runs a session to its end, and hands its audio to an output.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use descant_session::{Event, Session, Summary};
use pollster::block_on;

use super::output::Output;
use super::progress::Progress;
use super::segment_cache::SegmentFolder;
use super::source::Chapter;

/// How many pieces of audio may wait for the encoder.
const QUEUE_LENGTH: usize = 4;

/// A session that has run to its end.
pub struct Spoken {
    pub summary: Summary,
    /// When each chapter begins.
    pub chapter_starts: Vec<Duration>,
    pub length: Duration,
}

enum Piece {
    Samples(Vec<f32>),
    ChapterEnd,
}

/// Speaks `chapters` into `output`. The encoder has a thread of its own, so that the model is given
/// its next segments while the audio of earlier ones is being encoded.
pub fn record(
    session: &mut Session,
    output: &mut Output,
    chapters: &[Chapter],
    cache: Option<&SegmentFolder>,
) -> Result<Spoken> {
    let (sender, receiver) = sync_channel(QUEUE_LENGTH);
    thread::scope(|scope| {
        let encoder = scope.spawn(|| encode(receiver, output));
        let spoken = speak(session, sender, chapters, cache);
        // If the encoder has failed, that is why the speaking has.
        encoder.join().expect("the encoder does not panic")?;
        spoken
    })
}

fn encode(pieces: Receiver<Piece>, output: &mut Output) -> Result<()> {
    for piece in pieces {
        match piece {
            Piece::Samples(samples) => output.write(&samples)?,
            Piece::ChapterEnd => output.end_chapter()?,
        }
    }
    Ok(())
}

fn speak(
    session: &mut Session,
    encoder: SyncSender<Piece>,
    chapters: &[Chapter],
    cache: Option<&SegmentFolder>,
) -> Result<Spoken> {
    let mut progress = Progress::new(chapters, session.segments_left());
    let sample_rate = f64::from(session.sample_rate());
    let time_at = |sample: usize| Duration::from_secs_f64(sample as f64 / sample_rate);
    let mut sample_count = 0;
    let mut chapter_starts = vec![Duration::ZERO];
    loop {
        match block_on(session.next())? {
            Event::Samples(samples) => {
                sample_count += samples.len();
                encoder.send(Piece::Samples(samples))?;
            }
            Event::ChapterEnd => {
                chapter_starts.push(time_at(sample_count));
                encoder.send(Piece::ChapterEnd)?;
                progress.begin_chapter();
            }
            Event::Done(summary) => {
                return Ok(Spoken {
                    summary,
                    chapter_starts,
                    length: time_at(sample_count),
                });
            }
            _ => {}
        }
        let reused_segments = cache.map_or(0, SegmentFolder::reused_count);
        progress.update(session.segments_left(), reused_segments);
    }
}
