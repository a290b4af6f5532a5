//! One segment of a session: a line that is being generated or waits to be heard, or a pause.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use descant_runtime::Warnings;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use plugin_api::{Error, Finish, FinishReason, Result};

use super::hearing::Hearing;
use super::review::Review;
use super::speaker::{CachedSegment, SegmentCache, Speaker};
use super::text_queue::Line;
use super::tries::{Take, Tries, Verification};
use crate::generation::{Generation, Output};
use crate::listening::{SegmentWords, Verdict};

pub struct Segment {
    pub line: Line,
    /// The model's warnings that the session has not taken yet.
    pub warnings: Warnings,
    pub state: State,
    /// Its place among several lines, counted from 1, for errors.
    number: Option<usize>,
    /// The audio that has been made and not given yet.
    chunks: VecDeque<Vec<f32>>,
    /// A copy of all the audio, if a recogniser is to hear it or later segments may clone it.
    all_audio: Option<Vec<f32>>,
    /// `None` unless the request needs a recogniser.
    hearing: Option<Hearing>,
    /// What the recogniser has found so far.
    pub review: Review,
    has_audio: bool,
    /// A runaway may be generated again, since none of this audio has been given.
    pub may_retry: bool,
}

pub enum State {
    Generating(Generation),
    /// The recogniser is judging the latest try.
    Checking(BoxFuture<'static, Result<(Take, Verdict)>>),
    /// The latest try ran away or has a fault, and the segment is to be generated once more.
    NeedsRetry,
    /// The audio is final, and the recogniser is timing its words.
    Aligning {
        finish: Finish,
        words: BoxFuture<'static, Result<SegmentWords>>,
    },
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
            all_audio: None,
            hearing: None,
            review: Review::default(),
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

    /// Only segments that have passed any verification are in the cache.
    pub fn cached(line: Line, cached: CachedSegment, mut hearing: Option<Hearing>) -> Self {
        let mut segment = Self::new(line, State::Finished(cached.finish));
        let tries = hearing.as_mut().and_then(|hearing| hearing.tries.take());
        segment.review.verification = tries.map(|_| Verification::default());
        segment.all_audio = hearing.is_some().then(Vec::new);
        segment.hearing = hearing;
        segment.warnings = cached.warnings;
        segment.add_audio(cached.samples);
        segment.time_words_and_finish(cached.finish);
        segment
    }

    pub fn generating(
        line: Line,
        generation: Generation,
        number: Option<usize>,
        speaker: &Speaker,
        hearing: Option<Hearing>,
    ) -> Self {
        Self {
            number,
            all_audio: (speaker.needs_anchor() || hearing.is_some()).then(Vec::new),
            hearing,
            ..Self::new(line, State::Generating(generation))
        }
    }

    /// The tries so far, while the segment is being verified.
    pub fn tries(&self) -> Option<&Tries> {
        self.hearing.as_ref()?.tries.as_ref()
    }

    pub fn is_pause(&self) -> bool {
        matches!(self.state, State::Pause { .. })
    }

    pub fn is_running(&self) -> bool {
        matches!(
            self.state,
            State::Generating(_) | State::Checking(_) | State::NeedsRetry
        )
    }

    /// Whether the model has ended the line with no audio, and has warned of it.
    pub fn is_skipped(&self) -> bool {
        matches!(self.state, State::Finished(_)) && self.is_unspeakable()
    }

    fn is_unspeakable(&self) -> bool {
        !self.has_audio && !self.warnings.is_empty() && !self.line.is_open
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
            State::Generating(_)
            | State::Checking(_)
            | State::NeedsRetry
            | State::Aligning { .. } => Ok(None),
            State::Pause { .. } => Ok(Some(Finish::default())),
            State::Finished(finish) => Ok(Some(*finish)),
            State::Failed(error) => Err(error.clone()),
        }
    }

    /// The memory of the audio that waits to be given, or to be heard by the recogniser.
    pub fn held_bytes(&self) -> usize {
        let pieces = self.chunks.iter().chain(&self.all_audio);
        let bytes: usize = pieces.map(|piece| size_of_val(piece.as_slice())).sum();
        bytes + self.tries().map_or(0, Tries::held_bytes)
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
        while self.poll_recogniser(speaker, cache, waker) {
            has_received = true;
        }
        has_received
    }

    /// Takes in the recogniser's answer, and returns whether there was one.
    fn poll_recogniser(
        &mut self,
        speaker: &mut Speaker,
        cache: Option<&dyn SegmentCache>,
        waker: &Waker,
    ) -> bool {
        let context = &mut Context::from_waker(waker);
        match &mut self.state {
            State::Checking(check) => match check.poll_unpin(context) {
                Poll::Ready(Ok((take, verdict))) => self.on_verdict(take, verdict, speaker, cache),
                Poll::Ready(Err(error)) => self.fail(error),
                Poll::Pending => return false,
            },
            State::Aligning { finish, words } => match words.poll_unpin(context) {
                Poll::Ready(Ok(words)) => {
                    self.review.words = Some(words);
                    self.state = State::Finished(*finish);
                }
                Poll::Ready(Err(error)) => self.fail(error),
                Poll::Pending => return false,
            },
            _ => return false,
        }
        true
    }

    /// While the segment is being verified, none of its audio can be given.
    fn add_audio(&mut self, samples: Vec<f32>) {
        if samples.is_empty() {
            return;
        }
        self.has_audio = true;
        if let Some(all_audio) = &mut self.all_audio {
            all_audio.extend(&samples);
        }
        if self.tries().is_none() {
            self.chunks.push_back(samples);
        }
    }

    fn forget_audio(&mut self) {
        self.has_audio = false;
        self.chunks.clear();
        if let Some(all_audio) = &mut self.all_audio {
            all_audio.clear();
        }
    }

    fn on_done(&mut self, finish: Finish, speaker: &mut Speaker, cache: Option<&dyn SegmentCache>) {
        if let Some(hearing) = &self.hearing
            && hearing.tries.is_some()
            && !self.is_unspeakable()
        {
            let take = Take {
                samples: self.all_audio.as_deref().unwrap_or_default().into(),
                finish,
                warnings: std::mem::take(&mut self.warnings),
            };
            self.state = State::Checking(hearing.check(&self.line, take));
        } else if finish.reason == FinishReason::Length && self.may_retry {
            tracing::warn!("a segment ran away, and is tried again");
            self.may_retry = false;
            self.forget_audio();
            self.state = State::NeedsRetry;
        } else {
            self.accept(finish, speaker, cache);
        }
    }

    fn on_verdict(
        &mut self,
        take: Take,
        verdict: Verdict,
        speaker: &mut Speaker,
        cache: Option<&dyn SegmentCache>,
    ) {
        self.forget_audio();
        let hearing = self
            .hearing
            .as_mut()
            .expect("a segment is heard to be checked");
        let tries = hearing.tries.as_mut().expect("a checked segment has tries");
        let Some((best, verification)) = tries.record(take, verdict) else {
            self.state = State::NeedsRetry;
            return;
        };
        hearing.tries = None;
        self.review.verification = Some(verification);
        self.warnings = best.warnings;
        for second in best
            .samples
            .chunks(speaker.model.offer().sample_rate as usize)
        {
            self.add_audio(second.into());
        }
        self.accept(best.finish, speaker, cache);
    }

    /// Makes the audio final. If it has a fault, it is not cached, so that a resumed run reports it
    /// too, and it is cloned without its words, which it does not say.
    fn accept(&mut self, finish: Finish, speaker: &mut Speaker, cache: Option<&dyn SegmentCache>) {
        let verification = self.review.verification.as_ref();
        let has_fault = verification.is_some_and(|verification| verification.failure.is_some());
        if let Some(cache) = cache.filter(|_| !has_fault)
            && let Err(error) = self.store(cache, &speaker.cache_key(&self.line.spoken), finish)
        {
            return self.fail(error);
        }
        if let Some(audio) = &self.all_audio {
            let mut anchor_finish = finish;
            if has_fault {
                anchor_finish.reason = FinishReason::Length;
            }
            speaker.offer_anchor(&self.line.spoken, audio, anchor_finish);
        }
        self.time_words_and_finish(finish);
    }

    fn time_words_and_finish(&mut self, finish: Finish) {
        let audio = self.all_audio.take().unwrap_or_default();
        let hearing = self.hearing.as_ref().filter(|_| !self.is_unspeakable());
        self.state = match hearing.and_then(|hearing| hearing.time_words(&self.line, &audio)) {
            Some(words) => State::Aligning { finish, words },
            None => State::Finished(finish),
        };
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
