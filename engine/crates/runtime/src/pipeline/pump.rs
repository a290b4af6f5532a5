//! Carries one request's pieces from a pipeline's first step to the rest, and on to the reply. It has a thread of its own,
//! since starting a sentence may block.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::task::{Poll, Wake, Waker, ready};

use plugin_api::text::{Sentences, has_words};
use plugin_api::{Error, ErrorKind, Finish, FinishReason, PortId, Received, Result, Rows};
use tracing::Span;

use super::Joint;
use crate::schedule::{Flow, Started};
use crate::{Model, Speech, WORDLESS_SILENCE, is_blank};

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
    /// The start of a chat's reply, which the speaker does not get until a word has come. `None` after that.
    wordless_start: Option<String>,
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
        let reply = Arc::new(Flow::new(
            &whole.blueprint,
            whole.route,
            speech.incremental,
            vec![waker.clone()],
        ));
        let unlinked_text = joint
            .first
            .route
            .text
            .filter(|text| joint.links.iter().all(|link| link.0 != *text));
        let links = joint
            .links
            .iter()
            .map(|&(from, to)| (from, Some(to)))
            .chain(unlinked_text.map(|text| (text, None)));
        let mut pump = Self {
            links: links.collect(),
            script: (joint.speaks_a_chat() && !joint.rest.offer.takes_live_text)
                .then(Script::default),
            wordless_start: joint.speaks_a_chat().then(String::new),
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
        pump.rest = Some(pump.ask_rest()?);
        pump.pass_warnings();
        let started = Started {
            input: pump.first.input.clone(),
            output: reply,
        };
        let run = move || {
            while !pump.reply.has_failed() {
                match Error::catch("the pipeline", || Ok(pump.poll(&waker)))
                    .unwrap_or_else(|error| Err(error).into())
                {
                    Poll::Ready(Ok(())) => return,
                    Poll::Ready(Err(error)) => pump.reply.fail(error),
                    Poll::Pending => _ = rings.recv(),
                }
            }
        };
        let thread = std::thread::Builder::new()
            .name("pipeline".into())
            .spawn(run);
        thread.map_err(|error| Error {
            kind: ErrorKind::Busy,
            message: format!("cannot start a thread: {error}"),
        })?;
        Ok(started)
    }

    fn ask_rest(&self) -> Result<Started> {
        let mut speech = self.speech.clone();
        let frames_left = self
            .max_frames
            .map(|frames| frames - self.spoken.output_tokens);
        speech
            .fields
            .extend(frames_left.map(|frames| ("max_new_tokens".into(), frames.into())));
        self.joint.rest.submit(
            speech,
            self.joint.speaks_a_chat() && self.script.is_none(),
            &self.span,
        )
    }

    fn pass_warnings(&self) {
        for step in [&self.first].into_iter().chain(&self.rest) {
            step.output.pass_warnings_to(&self.reply);
        }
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
        let mut unspoken = self.script.iter().flat_map(|script| &script.sentences);
        if unspoken.any(|sentence| has_words(sentence)) {
            self.spoken.reason = FinishReason::Length;
        }
        self.pass_warnings();
        self.reply.close(audio, self.spoken);
        Poll::Ready(Ok(()))
    }

    /// The first step never waits for the rest. Each model admits requests in its own order, so they could deadlock.
    fn forward(&mut self, from: PortId, to: Option<PortId>, piece: Received) {
        if let Some(text) = self
            .reply
            .route
            .text
            .filter(|_| Some(from) == self.joint.first.route.text)
        {
            match &piece {
                Received::Text(words) => self.reply.push(text, Received::Text(words.clone())),
                Received::End(finish) => self.reply.close(text, *finish),
                Received::Rows(_) => {}
            }
        }
        if matches!(piece, Received::End(_)) {
            self.links.retain(|link| link.0 != from);
        }
        let Some(piece) = self.after_wordless_start(piece) else {
            return;
        };
        match (&mut self.script, piece, to.zip(self.rest.as_ref())) {
            (Some(script), Received::Text(words), _) => {
                script.sentences.extend(script.splitter.push(&words))
            }
            (Some(script), _, _) => script.sentences.extend(script.splitter.finish()),
            (None, piece, Some((to, rest))) => rest.input.push(to, piece),
            (None, _, None) => {}
        }
    }

    /// Holds a chat's reply back until it has a word. A reply that ends with none becomes a short silence.
    fn after_wordless_start(&mut self, piece: Received) -> Option<Received> {
        let Some(mut start) = self.wordless_start.take() else {
            return Some(piece);
        };
        match piece {
            Received::Text(words) if has_words(&words) => {
                return Some(Received::Text(start + &words));
            }
            Received::Text(signs) => {
                start += &signs;
                self.wordless_start = Some(start);
            }
            Received::Rows(_) | Received::End(_) => {
                self.rest = None;
                let samples =
                    WORDLESS_SILENCE.as_secs_f64() * f64::from(self.joint.rest.offer.sample_rate);
                let silence = Rows::floats(1, vec![0.0; samples as usize]);
                self.unsent = (!is_blank(&start)).then_some(Received::Rows(silence));
            }
        }
        None
    }

    /// Ready when there is nothing to speak for now.
    fn poll_speech(&mut self, audio: PortId, waker: &Waker) -> Poll<Result<()>> {
        loop {
            if self.unsent.is_some() {
                ready!(self.reply.poll_send(audio, &mut self.unsent, waker));
            }
            if self
                .script
                .as_ref()
                .is_some_and(|script| !script.is_speaking)
                && !self.start_sentence()?
            {
                return Poll::Ready(Ok(()));
            }
            let Some(rest) = &self.rest else {
                return Poll::Ready(Ok(()));
            };
            let port = rest.output.route.audio.expect("a pipeline ends in audio");
            match ready!(rest.output.poll_receive(port, waker)) {
                Ok(Received::End(finish)) => {
                    self.spoken.input_tokens = finish.input_tokens;
                    self.spoken.output_tokens += finish.output_tokens;
                    if finish.reason == FinishReason::Length {
                        self.spoken.reason = finish.reason;
                    }
                }
                Ok(samples) => {
                    self.unsent = Some(samples);
                    continue;
                }
                // The client did not write these words, and has them as text.
                Err(error)
                    if self.joint.speaks_a_chat()
                        && error.kind
                            == (ErrorKind::Invalid {
                                field: "input".into(),
                            }) =>
                {
                    tracing::warn!(parent: &self.span, "a part of the reply is not spoken");
                    self.reply
                        .warn([format!("a part of the reply is not spoken: {error}")]);
                }
                Err(error) => return Poll::Ready(Err(error)),
            }
            self.pass_warnings();
            self.rest = None;
            self.script
                .iter_mut()
                .for_each(|script| script.is_speaking = false);
        }
    }

    /// Says whether there was one.
    fn start_sentence(&mut self) -> Result<bool> {
        let has_frames_left = self
            .max_frames
            .is_none_or(|frames| self.spoken.output_tokens < frames);
        let Some(script) = self.script.as_mut().filter(|_| has_frames_left) else {
            return Ok(false);
        };
        let mut sentences = std::iter::from_fn(|| script.sentences.pop_front());
        let Some(sentence) = sentences.find(|sentence| has_words(sentence)) else {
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
