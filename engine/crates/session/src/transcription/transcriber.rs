//! One run of a recogniser over one recording.

use std::task::{Context, Poll, ready};
use std::time::Instant;

use descant_runtime::{OpenedRequest, RunningRequest, SubmitOptions, Warnings};
use plugin_api::transcription::{TranscriptionRequest, TranscriptionTask};
use plugin_api::{Error, Event, Fields, Finish, PortId, Received, Result};
use tracing::Span;

use super::feed::Feed;
use super::language::offered_code;
use super::transcript::{Transcript, TranscriptionProgress};
use crate::generation::log_error;
use crate::generator::{load_stages, request_span};
use crate::model::Step;
use crate::request::{Request, Transcription};

pub(crate) enum TranscriberEvent {
    /// More of the text. The pieces, joined, are the transcript's text.
    Text(String),
    /// Something has moved that gives no text.
    Progress,
    /// The last event.
    Done(Transcript, Finish),
}

/// Dropping a transcriber cancels it.
pub(crate) struct Transcriber {
    /// The request until it is queued.
    opened: Option<OpenedRequest>,
    running: Option<RunningRequest>,
    feed: Feed,
    audio_port: PortId,
    /// Each of these ports is `None` once it has ended.
    text_port: Option<PortId>,
    events_port: Option<PortId>,
    transcript: Transcript,
    /// Spaces that become a part of the text only if more text follows them.
    held_spaces: String,
    seconds_done: f64,
    finish: Finish,
    span: Span,
    started: Instant,
    has_ended: bool,
}

impl Transcriber {
    /// Checks the transcription, the other `fields` of its request, and its recording, against the
    /// recogniser of `step`. Nothing is queued yet.
    pub async fn prepare(
        model_name: &str,
        step: &Step,
        transcription: Transcription,
        fields: &Request,
    ) -> Result<Self> {
        let route = step.stages.route();
        let (Some(abilities), Some(audio_port)) = (&step.offer.recogniser, route.audio_input)
        else {
            unreachable!("only a recogniser is given a recording");
        };
        let asked = checked_request(model_name, step, transcription.request)?;
        let transcript = Transcript {
            language: asked.language.clone(),
            ..Transcript::default()
        };
        let opened = step.stages.open(plugin_request(step, asked, fields)?)?;
        Ok(Self {
            feed: Feed::open(transcription.recording, abilities.sample_rate).await?,
            opened: Some(opened),
            running: None,
            audio_port,
            text_port: route.text,
            events_port: route.events,
            transcript,
            held_spaces: String::new(),
            seconds_done: 0.0,
            finish: Finish::default(),
            span: request_span(model_name),
            started: Instant::now(),
            has_ended: false,
        })
    }

    /// Queues the work, unless that has been done. It waits only while weights are loaded. A full
    /// queue does not refuse work that `is_admitted`.
    pub async fn submit(&mut self, is_admitted: bool) -> Result<()> {
        let Some(opened) = self.opened.take() else {
            return Ok(());
        };
        let options = SubmitOptions {
            is_admitted,
            first_chunk_frames: None,
            links: Vec::new(),
            span: &self.span,
        };
        let loaded = load_stages(vec![opened]).await;
        let submitted = loaded.and_then(|mut loaded| loaded.remove(0).submit(options));
        let running = submitted.inspect_err(|error| self.span.in_scope(|| log_error(error)))?;
        self.running = Some(running);
        Ok(())
    }

    /// Queues the work, and waits for all of the transcript.
    pub async fn collect(mut self, is_admitted: bool) -> Result<Transcript> {
        self.submit(is_admitted).await?;
        loop {
            let event = std::future::poll_fn(|context| self.poll_next(context)).await?;
            if let TranscriberEvent::Done(transcript, _) = event {
                return Ok(transcript);
            }
        }
    }

    pub fn progress(&self) -> TranscriptionProgress {
        let seconds_in_all = self.feed.seconds();
        TranscriptionProgress {
            seconds_done: self.seconds_done.min(seconds_in_all),
            seconds_in_all,
        }
    }

    /// The plugin's warnings since the last call.
    pub fn take_warnings(&self) -> Warnings {
        let running = self.running.as_ref();
        running.map_or_else(Warnings::default, RunningRequest::take_warnings)
    }

    /// The next event of a transcriber that has been submitted.
    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Result<TranscriberEvent>> {
        let event = ready!(self.poll_ports(context));
        self.log(&event);
        Poll::Ready(event)
    }

    fn poll_ports(&mut self, context: &mut Context) -> Poll<Result<TranscriberEvent>> {
        let running = self.running.as_ref().expect("it has been submitted");
        if let Some(port) = self.text_port
            && let Poll::Ready(piece) = running.poll_receive(port, context.waker())?
        {
            return Poll::Ready(Ok(self.on_text(piece)));
        }
        if let Some(port) = self.events_port
            && let Poll::Ready(piece) = running.poll_receive(port, context.waker())?
        {
            self.on_event(piece);
            return Poll::Ready(Ok(TranscriberEvent::Progress));
        }
        if self.text_port.is_none() && self.events_port.is_none() {
            let mut transcript = std::mem::take(&mut self.transcript);
            transcript.seconds = self.feed.seconds();
            return Poll::Ready(Ok(TranscriberEvent::Done(transcript, self.finish)));
        }
        ready!(self.feed.poll_send(running, self.audio_port, context))?;
        Poll::Ready(Ok(TranscriberEvent::Progress))
    }

    fn on_text(&mut self, piece: Received) -> TranscriberEvent {
        match piece {
            Received::Text(text) => self.add_text(&text),
            Received::End(finish) => {
                self.finish = finish;
                self.text_port = None;
                TranscriberEvent::Progress
            }
            Received::Rows(_) => unreachable!("a text port takes only text"),
        }
    }

    fn add_text(&mut self, piece: &str) -> TranscriberEvent {
        let mut text = std::mem::take(&mut self.held_spaces) + piece;
        self.held_spaces = text.split_off(text.trim_end().len());
        if self.transcript.text.is_empty() {
            text = text.trim_start().into();
        }
        if text.is_empty() {
            return TranscriberEvent::Progress;
        }
        self.transcript.text += &text;
        TranscriberEvent::Text(text)
    }

    fn on_event(&mut self, piece: Received) {
        let Received::Text(json) = piece else {
            self.events_port = None;
            return;
        };
        match Event::from_json(&json) {
            Ok(Event::Language { code }) => self.transcript.language = Some(code),
            Ok(Event::Segment(segment)) => {
                self.seconds_done = self.seconds_done.max(segment.end);
                self.transcript.segments.push(segment);
            }
            Ok(Event::Progress { seconds }) => self.seconds_done = self.seconds_done.max(seconds),
            // A plugin for a later version of the ABI may send kinds of event that are new.
            Ok(_) => {}
            Err(error) => tracing::warn!(parent: &self.span, "{error}"),
        }
    }

    fn log(&mut self, event: &Result<TranscriberEvent>) {
        match event {
            Ok(TranscriberEvent::Text(_) | TranscriberEvent::Progress) => {}
            Ok(TranscriberEvent::Done(transcript, finish)) => {
                self.has_ended = true;
                tracing::info!(
                    parent: &self.span,
                    language = transcript.language,
                    audio_ms = (transcript.seconds * 1000.0) as u64,
                    tokens = finish.output_tokens,
                    total_ms = self.started.elapsed().as_millis(),
                    "transcribed"
                );
            }
            Err(error) => {
                self.has_ended = true;
                self.span.in_scope(|| log_error(error));
            }
        }
    }
}

impl Drop for Transcriber {
    fn drop(&mut self) {
        if self.running.is_some() && !self.has_ended {
            tracing::info!(parent: &self.span, "cancelled");
        }
    }
}

/// Refuses what the recogniser cannot do, and gives the language the recogniser's own code.
fn checked_request(
    model_name: &str,
    step: &Step,
    mut asked: TranscriptionRequest,
) -> Result<TranscriptionRequest> {
    let abilities = step.offer.recogniser.clone().unwrap_or_default();
    let cannot = |what: &str| {
        let problem = format!("is {model_name}, which cannot {what}; use another recogniser");
        Err(Error::invalid("model", problem))
    };
    if asked.task == TranscriptionTask::Translate && !abilities.translates {
        return cannot("translate");
    }
    let is_alignment = matches!(asked.task, TranscriptionTask::Align { .. });
    if (asked.wants_word_times || is_alignment) && !abilities.times_words {
        return cannot("give the times of words");
    }
    asked.language = offered_code(asked.language.as_deref(), &step.offer.languages)?;
    Ok(asked)
}

fn plugin_request(
    step: &Step,
    asked: TranscriptionRequest,
    request: &Request,
) -> Result<plugin_api::Request> {
    let options = &request.options;
    // At a temperature of 0, a client expects the same text each time, even where the model falls
    // back on sampling.
    let default_seed = if asked.temperature == 0.0 {
        0
    } else {
        fastrand::i64(..)
    };
    Ok(plugin_api::Request {
        fields: Fields::checked(step.stages.request_fields(), &request.all_fields())?,
        seed: options.seed.unwrap_or(default_seed),
        is_seeded: options.seed.is_some(),
        max_new_tokens: options.max_new_tokens,
        ignore_eos: options.ignore_eos.unwrap_or(false),
        transcription: Some(asked),
        // Nobody plays a transcript, so even one that is streamed is as urgent as a whole reply.
        incremental: false,
        ..plugin_api::Request::default()
    })
}
