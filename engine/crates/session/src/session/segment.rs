//! One segment of a session: a line that is being generated or waits to be heard, or a pause.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use descant_runtime::Warnings;
use plugin_api::{Error, Finish, FinishReason, Result};

use super::speaker::{CachedSegment, SegmentCache, Speaker};
use super::text_queue::Line;
use crate::generation::{Generation, Output};

pub struct Segment {
    pub line: Line,
    /// The model's warnings that the session has not taken yet.
    pub warnings: Warnings,
    pub state: State,
    /// Its place among several lines, counted from 1, for errors.
    number: Option<usize>,
    /// The audio that has been made and not given yet.
    chunks: VecDeque<Vec<f32>>,
    /// A copy of all the audio, if later segments may have to clone it.
    anchor_audio: Option<Vec<f32>>,
    has_audio: bool,
    /// A runaway may be generated again, since none of this audio has been given.
    pub may_retry: bool,
}

pub enum State {
    Generating(Generation),
    /// The model did not end its speech, and the segment is to be generated once more.
    NeedsRetry,
    Pause {
        samples_left: usize,
    },
    Finished(Finish),
    Failed(Error),
}

impl Segment {
    fn new(line: Line, state: State) -> Self {
        Self {
            line,
            warnings: Warnings::default(),
            state,
            number: None,
            chunks: VecDeque::new(),
            anchor_audio: None,
            has_audio: false,
            may_retry: false,
        }
    }

    pub fn pause(samples: usize) -> Self {
        Self::new(
            Line::default(),
            State::Pause {
                samples_left: samples,
            },
        )
    }

    pub fn cached(line: Line, cached: CachedSegment) -> Self {
        let mut segment = Self::new(line, State::Finished(cached.finish));
        segment.warnings = cached.warnings;
        segment.add_audio(cached.samples);
        segment
    }

    pub fn generating(
        line: Line,
        generation: Generation,
        number: Option<usize>,
        speaker: &Speaker,
    ) -> Self {
        Self {
            number,
            anchor_audio: speaker.needs_anchor().then(Vec::new),
            ..Self::new(line, State::Generating(generation))
        }
    }

    pub fn is_pause(&self) -> bool {
        matches!(self.state, State::Pause { .. })
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Generating(_) | State::NeedsRetry)
    }

    /// Whether the model has ended the line with no audio, and has warned of it.
    pub fn is_skipped(&self) -> bool {
        matches!(self.state, State::Finished(_))
            && !self.has_audio
            && !self.warnings.is_empty()
            && !self.line.is_open
    }

    /// Whether the segment's audio may begin. A whole reply holds it back until the segment is
    /// known not to run away. Audio that was made before a failure is given only in a stream.
    pub fn can_start(&self, is_streamed: bool) -> Result<bool> {
        if is_streamed && !self.chunks.is_empty() {
            return Ok(true);
        }
        Ok(self.finish()?.is_some())
    }

    /// How the segment ended. `None` while it is running.
    pub fn finish(&self) -> Result<Option<Finish>> {
        match &self.state {
            State::Generating(_) | State::NeedsRetry => Ok(None),
            State::Pause { .. } => Ok(Some(Finish::default())),
            State::Finished(finish) => Ok(Some(*finish)),
            State::Failed(error) => Err(error.clone()),
        }
    }

    /// The memory of the audio that waits to be given.
    pub fn held_bytes(&self) -> usize {
        self.chunks
            .iter()
            .map(|chunk| size_of_val(chunk.as_slice()))
            .sum()
    }

    pub fn set_ahead(&self, is_ahead: bool) {
        if let State::Generating(generation) = &self.state {
            generation.set_ahead(is_ahead);
        }
    }

    /// Adds to an open line, and passes the words on to the model.
    pub fn extend(&mut self, more: &Line) {
        self.line.extend(more);
        if let State::Generating(generation) = &mut self.state {
            generation.push_text(&more.spoken);
            if !more.is_open {
                generation.end_text();
            }
        }
    }

    /// The next piece of audio. A pause comes in pieces of `pause_chunk` samples, so that it is
    /// never in memory whole.
    pub fn pop_audio(&mut self, pause_chunk: usize) -> Option<Vec<f32>> {
        let State::Pause { samples_left } = &mut self.state else {
            return self.chunks.pop_front();
        };
        let length = pause_chunk.min(*samples_left);
        *samples_left -= length;
        (length > 0).then(|| vec![0.0; length])
    }

    /// Takes in what the model has made, and returns whether there was any. A segment that is being
    /// heard takes one chunk at a time, so that it runs no further ahead than its listener reads.
    pub fn receive(
        &mut self,
        is_heard: bool,
        speaker: &mut Speaker,
        cache: Option<&dyn SegmentCache>,
        waker: &Waker,
    ) -> bool {
        let mut has_received = false;
        while let State::Generating(generation) = &mut self.state {
            if is_heard && !self.chunks.is_empty() {
                break;
            }
            let Poll::Ready(output) = generation.poll_next(waker) else {
                break;
            };
            has_received = true;
            self.warnings.append(generation.take_warnings());
            match output {
                Ok(Output::Audio(samples)) => self.add_audio(samples),
                Ok(Output::Text(_)) => {}
                Ok(Output::Done(finish)) => self.on_done(finish, speaker, cache),
                Err(error) => self.fail(error),
            }
        }
        has_received
    }

    fn add_audio(&mut self, samples: Vec<f32>) {
        if samples.is_empty() {
            return;
        }
        self.has_audio = true;
        if let Some(anchor_audio) = &mut self.anchor_audio {
            anchor_audio.extend(&samples);
        }
        self.chunks.push_back(samples);
    }

    fn on_done(&mut self, finish: Finish, speaker: &mut Speaker, cache: Option<&dyn SegmentCache>) {
        if finish.reason == FinishReason::Length && self.may_retry {
            tracing::warn!("a segment ran away, and is tried again");
            self.may_retry = false;
            self.has_audio = false;
            self.chunks.clear();
            self.anchor_audio = speaker.needs_anchor().then(Vec::new);
            self.state = State::NeedsRetry;
            return;
        }
        if let Some(cache) = cache
            && let Err(error) = self.store(cache, &speaker.cache_key(&self.line.spoken), finish)
        {
            return self.fail(error);
        }
        if let Some(audio) = self.anchor_audio.take() {
            speaker.offer_anchor(&self.line.spoken, &audio, finish);
        }
        self.state = State::Finished(finish);
    }

    /// Puts the audio in the cache, and goes on with it as the cache will give it back.
    fn store(&mut self, cache: &dyn SegmentCache, key: &str, finish: Finish) -> Result<()> {
        let samples = self.chunks.drain(..).flatten().collect();
        let mut cached = CachedSegment {
            samples,
            finish,
            warnings: self.warnings.clone(),
        };
        cache.put(key, &mut cached)?;
        self.chunks.push_back(cached.samples);
        Ok(())
    }

    fn fail(&mut self, error: Error) {
        self.state = State::Failed(match self.number {
            Some(number) => error.within(format!("segment {number}")),
            None => error,
        });
    }
}
