//! One segment: a line that is being generated or waits to be heard, or a pause.

use std::task::{Context, Poll};

use descant_runtime::{Event, LiveText, Reply, Warnings};
use plugin_api::{Error, Finish, FinishReason, Result};

use crate::script::Line;
use crate::voice::{Spoken, Voice};

#[derive(Default)]
pub struct Take {
    pub line: Line,
    pub warnings: Warnings,
    /// Its place among several lines, for errors.
    number: Option<usize>,
    /// Dropped before `live`, which would otherwise end the text of a request that is being cancelled.
    reply: Option<Reply>,
    live: Option<LiveText>,
    samples: Vec<f32>,
    /// The first of `samples` that has not been given.
    given: usize,
    /// What is left of a pause, in samples.
    silence: Option<usize>,
    may_retry: bool,
    outcome: Option<Result<Finish>>,
}

impl Take {
    pub fn pause(samples: usize) -> Self {
        Self {
            silence: Some(samples),
            outcome: Some(Ok(Finish::default())),
            ..Self::default()
        }
    }

    pub fn start(line: Line, voice: &mut Voice, number: Option<usize>) -> Result<Self> {
        voice.cast_speakers(&line.spoken)?;
        let mut take = Self {
            may_retry: voice.may_retry() && !voice.is_running_utterance,
            line,
            number,
            ..Self::default()
        };
        match voice.recall(&take.line.spoken) {
            Some(Spoken {
                samples,
                finish,
                warnings,
            }) => {
                take.warnings = warnings;
                voice.anchor(&take.line.spoken, &samples, finish)?;
                (take.samples, take.outcome) = (samples, Some(Ok(finish)));
            }
            None => take.speak(voice)?,
        }
        Ok(take)
    }

    fn speak(&mut self, voice: &Voice) -> Result<()> {
        let (reply, live) = voice.speak(&self.line.spoken)?;
        (self.reply, self.live) = (Some(reply), live.filter(|_| self.line.is_open));
        Ok(())
    }

    pub fn extend(&mut self, more: Line) {
        self.line.extend(&more);
        self.live
            .iter_mut()
            .for_each(|live| live.push(more.spoken.clone()));
        self.live.take_if(|_| !more.is_open);
    }

    /// The memory of the samples that wait to be given.
    pub fn held_bytes(&self) -> usize {
        size_of_val(&self.samples[..])
    }

    /// The model has ended the line with no audio, and has warned of it.
    pub fn is_skipped(&self) -> bool {
        matches!(self.outcome, Some(Ok(_)))
            && self.samples.is_empty()
            && !self.warnings.is_empty()
            && !self.line.is_open
    }

    pub fn set_ahead(&self, is_ahead: bool) {
        self.reply
            .iter()
            .for_each(|reply| reply.set_ahead(is_ahead));
    }

    pub fn is_pause(&self) -> bool {
        self.silence.is_some()
    }

    pub fn is_running(&self) -> bool {
        self.outcome.is_none()
    }

    /// Takes in what the model has made, and says whether there was any. A line that is being heard takes one chunk at a
    /// time, so that it runs no further ahead than its listener reads.
    pub fn gather(&mut self, voice: &mut Voice, is_heard: bool, context: &mut Context) -> bool {
        let mut has_moved = false;
        while !(is_heard && self.given < self.samples.len())
            && let Some(Poll::Ready(event)) =
                self.reply.as_mut().map(|reply| reply.poll_next(context))
        {
            has_moved = true;
            self.warnings.append(
                self.reply
                    .as_ref()
                    .map(Reply::take_warnings)
                    .unwrap_or_default(),
            );
            match event {
                Ok(Event::Audio(samples)) => self.samples.extend(samples),
                Ok(Event::Text(_)) => {}
                Ok(Event::Done(finish)) if self.retries(finish, voice) => {}
                Ok(Event::Done(finish)) => {
                    let kept =
                        voice.keep(&self.line.spoken, &mut self.samples, finish, &self.warnings);
                    self.end(
                        kept.and_then(|()| voice.anchor(&self.line.spoken, &self.samples, finish))
                            .map(|()| finish),
                    );
                }
                Err(error) => self.end(Err(error)),
            }
        }
        has_moved
    }

    /// Once, with another random seed. If that is refused, the first attempt stands.
    fn retries(&mut self, finish: Finish, voice: &Voice) -> bool {
        let retries = finish.reason == FinishReason::Length
            && std::mem::take(&mut self.may_retry)
            && self.speak(voice).is_ok();
        if retries {
            tracing::warn!("a segment ran away, and is tried again");
            self.samples.clear();
        }
        retries
    }

    fn end(&mut self, outcome: Result<Finish>) {
        let place = |error: Error| {
            self.number.iter().fold(error, |error, number| {
                error.within(format!("segment {number}"))
            })
        };
        (self.outcome, self.reply, self.live) = (Some(outcome.map_err(place)), None, None);
    }

    /// A whole reply holds a line until it is known not to run away.
    pub fn can_begin(&mut self, is_streamed: bool) -> Result<bool> {
        let can_begin = is_streamed && !self.samples.is_empty() || self.finish()?.is_some();
        self.may_retry &= !can_begin;
        Ok(can_begin)
    }

    /// With `keeps`, what has been given stays, to be cloned.
    pub fn next_audio(&mut self, most: usize, keeps: bool) -> Option<Vec<f32>> {
        let audio = match &mut self.silence {
            Some(left) => vec![0.0; most.min(std::mem::replace(left, left.saturating_sub(most)))],
            None => Vec::from_iter(self.samples[self.given..].iter().copied().take(most)),
        };
        self.given = self.samples.len().min(self.given + audio.len());
        if self.given == self.samples.len() && !keeps {
            (self.samples, self.given) = (Vec::new(), 0);
        }
        (!audio.is_empty()).then_some(audio)
    }

    pub fn finish(&self) -> Result<Option<Finish>> {
        self.outcome.clone().transpose()
    }
}
