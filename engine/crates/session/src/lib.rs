//! Speaks a text of any length, whole or as it is written, with any model.
//!
//! The [`Script`] cuts it into lines and pauses. Each line is a [`Take`]: a request of its own, of which several may run
//! at once. Their audio is given in order.

mod dialogue;
mod script;
mod take;
mod voice;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use descant_audio::Stretcher;
use descant_runtime::{Engine, Model, Seat, Warnings};
use descant_text::Cue;
use plugin_api::{Error, ErrorKind, Finish, FinishReason, Result};
pub use script::Split;
use script::{Item, Script};
use serde_json::{Map, Value};
use take::Take;
use voice::Voice;
pub use voice::{Memo, Spoken};

/// The lines that are generated at once. Twice as many may be held.
const BATCH: usize = 8;
/// A stream runs one more line for each such lead over its listener, since they slow down the one that is playing.
const LEAD_SECONDS_A_LINE: f64 = 2.0;
/// A listener who has waited this long has gaps whatever is done, and is best served by throughput.
const HOPELESS_SECONDS: f64 = 1.0;

/// All of a request but its model and its text.
#[derive(Clone, Default)]
pub struct Order {
    pub fields: Map<String, Value>,
    /// The audio is sent as it is made.
    pub is_streamed: bool,
    pub split: Split,
}

pub enum Event {
    /// A segment, with its words as they were written so far. A pause has none.
    Begin(String),
    /// Mono samples at the model's rate and the request's speed.
    Audio(Vec<f32>),
    End,
    /// Something was made that cannot be given yet.
    Progress,
    Done(Summary),
}

#[derive(Default)]
pub struct Summary {
    /// The sum of the segments'. It is `Length` if any of them is.
    pub finish: Finish,
    /// A segment was cut at a limit that the request did not set, so its audio is probably wrong.
    pub has_run_away: bool,
    pub cues: Vec<Cue>,
    pub warnings: Warnings,
}

/// What writes subtitles in the format of this name or extension.
pub fn subtitler(name: &str) -> Option<fn(&[Cue]) -> String> {
    match &*name.to_lowercase() {
        "srt" => Some(descant_text::srt),
        "vtt" | "webvtt" => Some(descant_text::web_vtt),
        _ => None,
    }
}

/// Starting a line may load a stage, so it is for a thread that can block. Dropping it cancels all its work.
pub struct Narration {
    pub rate: u32,
    pub seat: Seat,
    voice: Voice,
    script: Script,
    takes: VecDeque<Take>,
    /// For the first take, once it has begun.
    playing: Option<Playing>,
    follows_speech: bool,
    has_skipped_a_line: bool,
    lines_started: usize,
    samples_given: usize,
    first_audio: Option<Instant>,
    summary: Summary,
}

struct Playing {
    first_sample: usize,
    gap: usize,
    stretcher: Option<Stretcher>,
}

impl Narration {
    /// With no `text`, it is to be [pushed](Self::push).
    pub fn new(engine: &Engine, model: &Model, order: Order, text: Option<&str>) -> Result<Self> {
        let split = order.split;
        let mut voice = Voice::new(engine, model, order)?;
        let granularity = split.granularity(&voice, text.is_none());
        voice.is_running_utterance = granularity.is_none();
        let mut script = Script::new(granularity, engine.lexicon.clone());
        match text {
            Some(text) => {
                script.write_whole(text, &voice, split == Split::Auto && voice.needs_anchor())?;
                match script.line_count() {
                    // No line will reach the model, which would otherwise find the request's faults.
                    0 => voice.check()?,
                    1 => voice.speak_one_line(),
                    _ => voice.check_can_keep()?,
                }
            }
            None if voice.is_running_utterance => {}
            None => voice.check_can_keep()?,
        }
        Ok(Self {
            rate: voice.model.offer().sample_rate,
            seat: voice.model.admit(voice.speed)?,
            voice,
            script,
            takes: VecDeque::new(),
            playing: None,
            follows_speech: false,
            has_skipped_a_line: false,
            lines_started: 0,
            samples_given: 0,
            first_audio: None,
            summary: Summary::default(),
        })
    }

    /// Finds the faults of an order that is to be used later.
    pub fn check(engine: &Engine, model: &Model, order: Order) -> Result<()> {
        Voice::new(engine, model, order)?.check()
    }

    /// Lines that it has are not spoken again, and new ones are put in it. Only for an order that is not streamed.
    pub fn remember_in(&mut self, memo: Arc<dyn Memo>) {
        self.voice.memo = Some(memo);
    }

    pub fn push(&mut self, text: &str) -> Result<()> {
        self.script.write(text)
    }

    pub fn end_text(&mut self) {
        self.script.end();
    }

    /// Those that are known, and have not ended.
    pub fn segments_left(&self) -> usize {
        self.takes.len() + self.script.items.len()
    }

    /// The warnings of the segments that have begun.
    pub fn warnings(&self) -> &Warnings {
        &self.summary.warnings
    }

    /// The memory of the audio that has been made and not yet given.
    pub fn held_bytes(&self) -> usize {
        self.takes.iter().map(Take::held_bytes).sum()
    }

    /// The audio that the text's pauses alone will make.
    pub fn total_pause(&self) -> Duration {
        self.script.total_pause
    }

    pub async fn next(&mut self) -> Result<Event> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    fn poll_next(&mut self, context: &mut Context) -> Poll<Result<Event>> {
        self.start_takes(context)?;
        let mut has_moved = false;
        for (place, take) in self.takes.iter_mut().enumerate() {
            let is_heard = place == 0 && self.voice.is_streamed;
            has_moved |= take.gather(&mut self.voice, is_heard, context);
        }
        match self.give()? {
            Some(event) => Poll::Ready(Ok(event)),
            None if has_moved => Poll::Ready(Ok(Event::Progress)),
            None => Poll::Pending,
        }
    }

    fn start_takes(&mut self, context: &mut Context) -> Result<()> {
        if let Some(open) = self.takes.back_mut().filter(|take| take.line.is_open)
            && let Some(Item::Line(more)) = self.script.items.pop_front()
        {
            open.extend(more);
        }
        while self.has_room()
            && let Some(item) = self.script.take_ready()
        {
            let line = match item {
                Item::Line(line) => line,
                Item::Pause(length) => {
                    self.takes
                        .push_back(Take::pause(self.samples(length.as_secs_f64())));
                    continue;
                }
            };
            if self.lines_started > 0 {
                self.voice.check_can_keep()?;
            }
            let is_alone = self.lines_started == 0 && self.script.is_over();
            match Take::start(
                line.clone(),
                &mut self.voice,
                (!is_alone).then_some(self.lines_started + 1),
            ) {
                Ok(take) => {
                    take.set_ahead(!self.takes.is_empty());
                    self.takes.push_back(take);
                    self.lines_started += 1;
                }
                // The request as a whole is admitted, so a later line waits for room.
                Err(error) if error.kind == ErrorKind::Busy && self.lines_started > 0 => {
                    self.script.items.push_front(Item::Line(line));
                    if self.takes.is_empty() {
                        std::thread::sleep(Duration::from_millis(20));
                        context.waker().wake_by_ref();
                    }
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        let lead = self.first_audio.map_or(0.0, |at| {
            self.time().as_secs_f64() - at.elapsed().as_secs_f64()
        });
        let most = match self.voice.is_streamed {
            _ if self.seat.is_counted() || self.voice.needs_anchor() => 1,
            true if lead > -HOPELESS_SECONDS => {
                BATCH.min(1 + (lead / LEAD_SECONDS_A_LINE) as usize)
            }
            _ => BATCH,
        };
        self.takes.len() < 2 * BATCH
            && self.takes.iter().filter(|take| take.is_running()).count() < most
    }

    /// The next event of the first take, if it has one.
    fn give(&mut self) -> Result<Option<Event>> {
        let gap = self.samples(f64::from(self.voice.gap_seconds / self.voice.speed));
        let Some(take) = self.takes.front_mut() else {
            return if self.script.is_over() {
                self.end().map(Some)
            } else {
                Ok(None)
            };
        };
        let Some(playing) = &mut self.playing else {
            if take.is_skipped() {
                return self.end_take().map(|()| Some(Event::Progress));
            }
            if !take.can_begin(self.voice.is_streamed)? {
                return Ok(None);
            }
            self.summary
                .warnings
                .append(std::mem::take(&mut take.warnings));
            let is_speech = !take.is_pause();
            let gap = if std::mem::replace(&mut self.follows_speech, is_speech) && is_speech {
                gap
            } else {
                0
            };
            let stretcher = self
                .voice
                .stretch
                .filter(|_| is_speech)
                .map(|speed| Stretcher::new(self.rate, speed));
            self.playing = Some(Playing {
                first_sample: self.samples_given + gap,
                gap,
                stretcher,
            });
            return Ok(Some(Event::Begin(take.line.written.clone())));
        };
        let samples = if playing.gap > 0 {
            vec![0.0; std::mem::take(&mut playing.gap)]
        } else if let Some(samples) = take.next_audio(self.rate as usize, self.voice.needs_anchor())
        {
            playing
                .stretcher
                .as_mut()
                .map(|stretcher| stretcher.push(&samples))
                .unwrap_or(samples)
        } else if take.finish()?.is_none() {
            return Ok(None);
        } else if let Some(stretcher) = playing.stretcher.take() {
            stretcher.finish()
        } else {
            return self.end_take().map(|()| Some(Event::End));
        };
        self.samples_given += samples.len();
        self.first_audio.get_or_insert_with(Instant::now);
        Ok(Some(if samples.is_empty() {
            Event::Progress
        } else {
            Event::Audio(samples)
        }))
    }

    fn end_take(&mut self) -> Result<()> {
        let Some(mut take) = self.takes.pop_front() else {
            return Ok(());
        };
        if let Some(next) = self.takes.front() {
            next.set_ahead(false);
        }
        let finish = take.finish()?.unwrap_or_default();
        let summary = &mut self.summary;
        summary.warnings.append(std::mem::take(&mut take.warnings));
        summary.finish.input_tokens += finish.input_tokens;
        summary.finish.output_tokens += finish.output_tokens;
        if finish.reason == FinishReason::Length {
            summary.finish.reason = finish.reason;
            summary.has_run_away |= !self.voice.sets_own_limit();
        }
        if take.line.is_open {
            self.script.skip_rest_of_line();
        }
        match self.playing.take() {
            Some(_) if take.is_pause() => {}
            Some(playing) => {
                let start =
                    Duration::from_secs_f64(playing.first_sample as f64 / f64::from(self.rate));
                self.summary.cues.push(Cue {
                    start,
                    end: self.time(),
                    text: take.line.written.trim().into(),
                });
            }
            None => self.has_skipped_a_line = true,
        }
        Ok(())
    }

    /// A reply in which every line was skipped is no success.
    fn end(&mut self) -> Result<Event> {
        if self.has_skipped_a_line && self.summary.cues.is_empty() {
            return Err(Error::invalid(
                "input",
                "has nothing that this voice can pronounce",
            ));
        }
        Ok(Event::Done(std::mem::take(&mut self.summary)))
    }

    fn samples(&self, seconds: f64) -> usize {
        (seconds * f64::from(self.rate)).round() as usize
    }

    fn time(&self) -> Duration {
        Duration::from_secs_f64(self.samples_given as f64 / f64::from(self.rate))
    }
}
