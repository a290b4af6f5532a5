//! Carries one request's pieces from a pipeline's first step to the rest, and on to the reply. It has a thread of its own,
//! since starting a sentence may block.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::task::{Poll, Wake, Waker, ready};

use plugin_api::text::Sentences;
use plugin_api::{Error, ErrorKind, Finish, PortId, Received, Result};
use tracing::Span;

use super::Joint;
use crate::schedule::{Flow, Started};
use crate::{Model, Speech};

pub struct Pump {
    joint: Arc<Joint>,
    span: Span,
    first: Started,
    /// The first's ports that have not ended, and the inputs that they feed.
    links: Vec<(PortId, Option<PortId>)>,
    /// What the rest is asked, for each sentence.
    speech: Speech,
    rest: Option<Started>,
    /// For a speaker that needs all of its text: it gets a request for each sentence, one after the other.
    script: Option<Script>,
    reply: Arc<Flow>,
    /// Audio that the reply has no room for yet.
    unsent: Option<Received>,
    spoken: Finish,
    max_frames: Option<usize>,
}

#[derive(Default)]
struct Script {
    splitter: Sentences,
    sentences: VecDeque<String>,
    is_speaking: bool,
}

struct Bell(SyncSender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.try_send(());
    }
}

impl Pump {
    pub fn start(
        joint: Arc<Joint>,
        whole: &Model,
        first: Started,
        speech: Speech,
        max_frames: Option<usize>,
        span: &Span,
    ) -> Result<Started> {
        let (bell, rings) = sync_channel(1);
        let waker = Waker::from(Arc::new(Bell(bell)));
        let reply = Arc::new(Flow::new(&whole.blueprint, whole.route, speech.incremental, vec![waker.clone()]));
        let unlinked_text = joint.first.route.text.filter(|text| joint.links.iter().all(|link| link.0 != *text));
        let links =
            joint.links.iter().map(|&(from, to)| (from, Some(to))).chain(unlinked_text.map(|text| (text, None)));
        let mut pump = Self {
            links: links.collect(),
            script: (joint.speaks_a_chat() && !joint.rest.offer.takes_live_text).then(Script::default),
            joint,
            span: span.clone(),
            first,
            speech,
            rest: None,
            reply: reply.clone(),
            unsent: None,
            spoken: Finish::default(),
            max_frames,
        };
        // Before any text exists, so that a bad voice is refused before the first byte.
        let mut rest = pump.ask_rest()?;
        let warning = pump.first.warning.take().or(rest.warning.take());
        let started = Started { input: pump.first.input.clone(), output: reply, warning };
        pump.rest = Some(rest);
        let run = move || {
            while !pump.reply.has_failed() {
                match Error::catch("the pipeline", || Ok(pump.poll(&waker))).unwrap_or_else(|error| Err(error).into()) {
                    Poll::Ready(Ok(())) => return,
                    Poll::Ready(Err(error)) => pump.reply.fail(error),
                    Poll::Pending => _ = rings.recv(),
                }
            }
        };
        let thread = std::thread::Builder::new().name("pipeline".into()).spawn(run);
        thread.map_err(|error| Error { kind: ErrorKind::Busy, message: format!("cannot start a thread: {error}") })?;
        Ok(started)
    }

    fn ask_rest(&self) -> Result<Started> {
        let mut speech = self.speech.clone();
        let frames_left = self.max_frames.map(|frames| frames - self.spoken.output_tokens);
        speech.fields.extend(frames_left.map(|frames| ("max_new_tokens".into(), frames.into())));
        self.joint.rest.submit(speech, self.joint.speaks_a_chat() && self.script.is_none(), &self.span)
    }

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        for (from, to) in self.links.clone() {
            while self.links.contains(&(from, to))
                && let Poll::Ready(piece) = self.first.output.poll_receive(from, waker)?
            {
                self.forward(from, to, piece);
            }
        }
        let audio = self.reply.route.audio.expect("a pipeline ends in audio");
        ready!(self.poll_speech(audio, waker))?;
        if !self.links.is_empty() {
            return Poll::Pending;
        }
        self.reply.close(audio, self.spoken);
        Poll::Ready(Ok(()))
    }

    /// The first step never waits for the rest. Each model admits requests in its own order, so they could deadlock.
    fn forward(&mut self, from: PortId, to: Option<PortId>, piece: Received) {
        if let Some(text) = self.reply.route.text.filter(|_| Some(from) == self.joint.first.route.text) {
            match &piece {
                Received::Text(words) => self.reply.push(text, Received::Text(words.clone())),
                Received::End(finish) => self.reply.close(text, *finish),
                Received::Rows(_) => {}
            }
        }
        if matches!(piece, Received::End(_)) {
            self.links.retain(|link| link.0 != from);
        }
        match (&mut self.script, piece, to.zip(self.rest.as_ref())) {
            (Some(script), Received::Text(words), _) => script.sentences.extend(script.splitter.push(&words)),
            (Some(script), _, _) => script.sentences.extend(script.splitter.finish()),
            (None, piece, Some((to, rest))) => rest.input.push(to, piece),
            (None, _, None) => {}
        }
    }

    /// Ready when there is nothing to speak for now.
    fn poll_speech(&mut self, audio: PortId, waker: &Waker) -> Poll<Result<()>> {
        loop {
            if self.unsent.is_some() {
                ready!(self.reply.poll_send(audio, &mut self.unsent, waker));
            }
            if self.script.as_ref().is_some_and(|script| !script.is_speaking) && !self.start_sentence()? {
                return Poll::Ready(Ok(()));
            }
            let Some(rest) = &self.rest else { return Poll::Ready(Ok(())) };
            let port = rest.output.route.audio.expect("a pipeline ends in audio");
            match ready!(rest.output.poll_receive(port, waker)) {
                Ok(Received::End(finish)) => {
                    self.spoken = Finish { output_tokens: self.spoken.output_tokens + finish.output_tokens, ..finish }
                }
                Ok(samples) => {
                    self.unsent = Some(samples);
                    continue;
                }
                // The client did not write these words, and has them as text.
                Err(error)
                    if self.joint.speaks_a_chat() && error.kind == (ErrorKind::Invalid { field: "input".into() }) =>
                {
                    tracing::warn!(parent: &self.span, "a part of the reply is not spoken: {error}")
                }
                Err(error) => return Poll::Ready(Err(error)),
            }
            self.rest = None;
            self.script.iter_mut().for_each(|script| script.is_speaking = false);
        }
    }

    /// Says whether there was one.
    fn start_sentence(&mut self) -> Result<bool> {
        let has_frames_left = self.max_frames.is_none_or(|frames| self.spoken.output_tokens < frames);
        let Some(script) = self.script.as_mut().filter(|_| has_frames_left) else { return Ok(false) };
        let mut sentences = std::iter::from_fn(|| script.sentences.pop_front());
        let Some(sentence) = sentences.find(|sentence| sentence.chars().any(char::is_alphanumeric)) else {
            return Ok(false);
        };
        script.is_speaking = true;
        let rest = self.rest.take().map_or_else(|| self.ask_rest(), Ok)?;
        for piece in [Received::Text(sentence), Received::End(Finish::default())] {
            rest.input.push(self.joint.links[0].1, piece);
        }
        self.rest = Some(rest);
        Ok(true)
    }
}
