//! A request that is under way. Speech, chats, transcriptions and pipelines all run as a [`Session`].
//!
//! ```text
//! chat model --text--+
//!                    v
//! request's text --> TextQueue --> SegmentQueue --> Leveller --> AudioOutput --> Event
//!                    (markup,      (voices,         (gain)       (gaps, speed,
//!                     segments)     generation)                   encoder)
//! ```

mod cast;
mod dialogue;
mod event;
mod hearing;
mod leveller;
mod output;
mod own_speech;
mod review;
mod segment;
mod segment_queue;
mod speaker;
mod text_queue;
mod tries;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use descant_audio::Format;
use descant_runtime::AdmissionPermit;
pub use event::{AudioChunk, AudioHeader, Collected, Event, FailedSegment, Summary};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hearing::HearingSetup;
use leveller::Leveller;
use output::{AudioOutput, Delivery};
use own_speech::OwnSpeech;
use plugin_api::{Error, ErrorKind, Finish, FinishReason, Result};
use review::{Review, Reviews};
use segment_queue::{SegmentEvent, SegmentQueue, TextSource};
use speaker::Speaker;
pub use speaker::{CachedSegment, SegmentCache};

use crate::chat_server::{ServerOutput, ServerReply};
use crate::generation::{Generation, Output, log_error};
use crate::generator::{Generator, StartOptions};
use crate::listening::{Listener, SegmentWords};
use crate::model::Model;
use crate::prepare::Prepared;
use crate::request::{Input, TextReader};
use crate::transcription::{Transcriber, TranscriberEvent, TranscriptionProgress};

/// One request, from its text or its chat to its encoded audio. It makes progress only while
/// [`Self::next`] is awaited. Dropping it cancels all its work.
pub struct Session {
    /// The source of a live text, until that ends.
    live_text: Option<TextReader>,
    chat: Chat,
    /// `None` if there is no text to read out, and once it is all spoken.
    speech: Option<SegmentQueue>,
    /// `None` if there is no recording, and once it is all transcribed.
    transcriber: Option<Box<Transcriber>>,
    /// `None` unless a chat model speaks its own reply, whose words are to be timed.
    own_speech: Option<OwnSpeech>,
    /// `None` unless the request asks for a loudness.
    leveller: Option<Leveller>,
    peak_limit: Option<f32>,
    output: AudioOutput,
    reviews: Reviews,
    permit: AdmissionPermit,
    /// Events that are ready to be given.
    events: VecDeque<Event>,
    summary: Summary,
}

/// The chat model's part in a session.
enum Chat {
    /// The request is not a chat.
    None,
    /// A chat server writes the reply.
    Remote(ServerReply),
    Unstarted(Generator),
    Running(Generation),
    /// The model has spoken its own reply, and a recogniser is timing the words.
    Aligning {
        finish: Finish,
        text: String,
        words: BoxFuture<'static, Result<SegmentWords>>,
    },
    Done(Finish),
}

impl Session {
    /// Cuts a whole text into segments, and admits or refuses the request. No work is queued until
    /// [`Self::submit`] or [`Self::next`].
    pub fn new(prepared: Prepared) -> Result<Self> {
        Self::admit(prepared).inspect_err(log_error)
    }

    fn admit(prepared: Prepared) -> Result<Self> {
        let Prepared {
            model,
            mut request,
            chat,
            server_reply,
            speech,
            transcriber,
            warnings,
            lexicon,
            cloner,
            voice_finder,
            recogniser,
        } = prepared;
        let chat = match (chat, server_reply) {
            (Some(generator), _) => Some(Chat::Unstarted(generator)),
            (None, reply) => reply.map(Chat::Remote),
        };
        let mut output = AudioOutput::new(&model, &request)?;
        let leveller = Leveller::new(&request, output.sample_rate());
        let peak_limit = request.options.peak_limit();
        let speed = request.options.speed.unwrap_or(1.0);
        let input = std::mem::take(&mut request.input);

        let reviews = Reviews::new(request.options.cue_limits());
        let times_words = recogniser.is_some() && request.options.times_words();

        let mut queue = None;
        let mut own_speech = None;
        if let Some(generator) = speech {
            let source = match &input {
                _ if chat.is_some() => TextSource::ChatReply,
                Input::Text(text) => TextSource::Whole(text),
                Input::LiveText(_) | Input::Chat(_) | Input::Recording(_) => TextSource::Live,
            };
            let speaker = Speaker::new(model.without_writer(), request, generator, cloner);
            let segments = SegmentQueue::new(speaker, source, lexicon.clone(), voice_finder)?;
            let queue = queue.insert(segments);
            if let Some(recogniser) = recogniser {
                queue.set_hearing(HearingSetup {
                    recogniser,
                    lexicon,
                });
            }
        } else if let Some(recogniser) = recogniser {
            own_speech = Some(OwnSpeech::new(Listener::new(recogniser, &model, &request)));
        }
        let mut live_text = None;
        match input {
            Input::Text(text) if chat.is_none() => output.set_whole_text(text),
            Input::LiveText(reader) => live_text = Some(reader),
            Input::Text(_) | Input::Chat(_) | Input::Recording(_) => {}
        }

        let permit = admission_permit(&model, speed)?;
        if let Some(queue) = &mut queue
            && permit.is_counted()
        {
            queue.run_one_at_a_time();
        }
        Ok(Self {
            live_text,
            chat: chat.unwrap_or(Chat::None),
            speech: queue,
            transcriber,
            own_speech,
            leveller,
            peak_limit,
            output,
            reviews,
            permit,
            events: VecDeque::new(),
            summary: Summary {
                warnings,
                words: times_words.then(Vec::new),
                ..Summary::default()
            },
        })
    }

    /// Finds the faults of a request whose text is yet to come, and starts nothing.
    pub fn check(mut prepared: Prepared) -> Result<()> {
        AudioOutput::new(&prepared.model, &prepared.request)?;
        prepared.speech.as_mut().map_or(Ok(()), Generator::check)
    }

    /// Segments that `cache` has are not generated again, and new ones are put in it. It is only
    /// for a request that is not streamed.
    pub fn set_segment_cache(&mut self, cache: Arc<dyn SegmentCache>) {
        if let Some(speech) = &mut self.speech {
            speech.set_cache(cache);
        }
    }

    /// Says how the caller will encode [`Event::Samples`], since that affects their loudness.
    pub fn set_later_encoding(&mut self, format: Format, sample_rate: Option<u32>) {
        if let Some(leveller) = &mut self.leveller {
            leveller.set_encoding(format, sample_rate);
        }
    }

    /// The true peak, in dBTP, at which the caller must limit [`Event::Samples`] as it encodes them.
    pub fn peak_limit(&self) -> Option<f32> {
        self.peak_limit
    }

    /// The model's sample rate, which is that of [`Event::Samples`].
    pub fn sample_rate(&self) -> u32 {
        self.output.sample_rate()
    }

    /// The sample rate of the encoded audio.
    pub fn encoded_sample_rate(&self) -> u32 {
        self.output.encoded_sample_rate()
    }

    /// The request's share of its devices, to which underruns are reported.
    pub fn permit(&self) -> &AdmissionPermit {
        &self.permit
    }

    /// Whether more of a live text may come.
    pub fn awaits_text(&self) -> bool {
        self.live_text.is_some()
    }

    /// The segments and pauses that are known, and have not ended.
    pub fn segments_left(&self) -> usize {
        self.speech.as_ref().map_or(0, SegmentQueue::segments_left)
    }

    /// The memory of the audio that has been made and not given yet.
    pub fn held_bytes(&self) -> usize {
        let queued = self.speech.as_ref().map_or(0, SegmentQueue::held_bytes);
        queued + self.leveller.as_ref().map_or(0, Leveller::held_bytes)
    }

    /// The length of all the pauses that the text has asked for so far.
    pub fn total_pause(&self) -> Duration {
        self.speech
            .as_ref()
            .map_or(Duration::ZERO, SegmentQueue::total_pause)
    }

    /// How much of a recording has been transcribed. `None` unless a recogniser is at work.
    pub fn transcription_progress(&self) -> Option<TranscriptionProgress> {
        self.transcriber.as_deref().map(Transcriber::progress)
    }

    /// The first few warnings so far, in a line that is short enough for a header.
    pub fn warning_line(&self) -> Option<String> {
        self.summary.warnings.line()
    }

    /// Queues whatever can run now. It waits only while weights are loaded or a voice is sampled.
    pub async fn submit(&mut self) -> Result<()> {
        if let Some(transcriber) = &mut self.transcriber {
            transcriber.submit(false).await?;
        }
        if let Chat::Unstarted(generator) = &mut self.chat {
            self.chat = Chat::Running(generator.start("", StartOptions::default()).await?);
        }
        match &mut self.speech {
            Some(speech) => speech.start_segments().await,
            None => Ok(()),
        }
    }

    /// The next event. Nothing follows [`Event::Done`] or an error. If the future is dropped before
    /// it is ready, the session is fit only to be dropped too.
    pub async fn next(&mut self) -> Result<Event> {
        if self.events.is_empty() {
            self.submit().await?;
            std::future::poll_fn(|context| self.poll_sources(context)).await?;
        }
        Ok(self.events.pop_front().unwrap_or(Event::Progress))
    }

    /// Waits for the end, and returns all the text and all the samples.
    pub async fn collect(mut self) -> Result<Collected> {
        let mut text = String::new();
        let mut samples = Vec::new();
        loop {
            match self.next().await? {
                Event::Text(more) => text += &more,
                Event::Samples(more) => samples.extend(more),
                Event::Done(summary) => {
                    return Ok(Collected {
                        text,
                        samples,
                        summary,
                    });
                }
                _ => {}
            }
        }
    }

    /// Ready once the transcription, the live text, the chat or the speech has moved.
    fn poll_sources(&mut self, context: &mut Context) -> Poll<Result<()>> {
        if let Some(event) = self.leveller.as_mut().and_then(Leveller::pop) {
            return Poll::Ready(self.on_segment_event(event));
        }
        if let Some(transcriber) = &mut self.transcriber {
            let event = ready!(transcriber.poll_next(context))?;
            self.summary.warnings.append(transcriber.take_warnings());
            self.on_transcriber_event(event);
            return Poll::Ready(Ok(()));
        }
        if let Chat::Aligning {
            finish,
            text,
            words,
        } = &mut self.chat
        {
            let review = Review {
                words: Some(ready!(words.poll_unpin(context))?),
                verification: None,
            };
            let text = std::mem::take(text);
            self.chat = Chat::Done(*finish);
            return Poll::Ready(self.end_segment(text, review));
        }
        if self.speech.is_none() && !matches!(self.chat, Chat::Running(_) | Chat::Remote(_)) {
            return Poll::Ready(self.finish());
        }
        if let Some(reader) = &self.live_text
            && let Poll::Ready(piece) = reader.poll_next(context)
        {
            return Poll::Ready(self.on_live_text(piece));
        }
        if let Chat::Remote(reply) = &mut self.chat
            && let Poll::Ready(output) = reply.poll_next(context)?
        {
            return Poll::Ready(self.on_server_output(output));
        }
        if let Chat::Running(generation) = &mut self.chat
            && let Poll::Ready(output) = generation.poll_next(context.waker())?
        {
            self.summary.warnings.append(generation.take_warnings());
            let audio_frames = generation.audio_frames();
            return Poll::Ready(self.on_chat_output(output, audio_frames));
        }
        if let Some(speech) = &mut self.speech
            && let Poll::Ready(event) = speech.poll_next(context.waker())?
        {
            self.summary.warnings.append(speech.take_warnings());
            return Poll::Ready(self.level(event));
        }
        Poll::Pending
    }

    fn on_transcriber_event(&mut self, event: TranscriberEvent) {
        match event {
            TranscriberEvent::Text(text) => self.events.push_back(Event::Text(text)),
            TranscriberEvent::Progress => {}
            TranscriberEvent::Done(transcript, finish) => {
                self.transcriber = None;
                self.summary.transcript = Some(Box::new(transcript));
                self.summary.finish = finish;
            }
        }
    }

    fn on_live_text(&mut self, piece: Option<String>) -> Result<()> {
        let speech = self
            .speech
            .as_mut()
            .expect("speech ends only after its text");
        match piece {
            Some(text) => speech.push_text(&text),
            None => {
                self.live_text = None;
                speech.end_text()
            }
        }
    }

    fn on_server_output(&mut self, output: ServerOutput) -> Result<()> {
        match output {
            ServerOutput::Text(text) => self.on_chat_output(Output::Text(text), 0),
            ServerOutput::Done(finish, tool_calls) => {
                self.summary.tool_calls = tool_calls;
                self.on_chat_output(Output::Done(finish), 0)
            }
        }
    }

    fn on_chat_output(&mut self, output: Output, audio_frames: usize) -> Result<()> {
        match output {
            Output::Text(text) => {
                if let Some(speech) = &mut self.speech {
                    speech.push_text(&text)?;
                }
                if let Some(own_speech) = &mut self.own_speech {
                    own_speech.text += &text;
                }
                self.events.push_back(Event::Text(text));
            }
            // A model that speaks its own reply gives all of it as one segment.
            Output::Audio(samples) => {
                if !self.output.is_in_segment() {
                    let delivery = Delivery::plain(self.sample_rate());
                    self.start_segment(String::new(), &delivery)?;
                }
                if let Some(own_speech) = &mut self.own_speech {
                    own_speech.samples.extend(&samples);
                }
                self.level(SegmentEvent::Samples(samples))?;
            }
            Output::Done(finish) => {
                if self.speech.is_none() {
                    self.drain_leveller()?;
                }
                self.chat = Chat::Done(finish);
                self.summary.audio_frames += audio_frames;
                if let Some(speech) = &mut self.speech {
                    speech.end_text()?;
                } else if let Some(own_speech) = self.own_speech.take() {
                    self.chat = Chat::Aligning {
                        finish,
                        text: own_speech.text.clone(),
                        words: own_speech.time_words(),
                    };
                } else {
                    self.end_segment(String::new(), Review::default())?;
                }
            }
        }
        Ok(())
    }

    /// Passes an event on, through the leveller if there is one.
    fn level(&mut self, event: SegmentEvent) -> Result<()> {
        let Some(leveller) = &mut self.leveller else {
            return self.on_segment_event(event);
        };
        leveller.push(event);
        Ok(())
    }

    /// Passes on all that the leveller holds.
    fn drain_leveller(&mut self) -> Result<()> {
        if let Some(leveller) = &mut self.leveller {
            leveller.release_all();
        }
        while let Some(event) = self.leveller.as_mut().and_then(Leveller::pop) {
            self.on_segment_event(event)?;
        }
        Ok(())
    }

    fn on_segment_event(&mut self, event: SegmentEvent) -> Result<()> {
        match event {
            SegmentEvent::Start { text, delivery } => self.start_segment(text, &delivery)?,
            SegmentEvent::Samples(samples) => self.output.push(samples, &mut self.events)?,
            SegmentEvent::End { text, review } => self.end_segment(text, review)?,
            SegmentEvent::ChapterEnd => self.events.push_back(Event::ChapterEnd),
            SegmentEvent::Progress => {}
            SegmentEvent::Done {
                finish,
                has_run_away,
            } => {
                self.speech = None;
                self.summary.finish = finish;
                self.summary.audio_frames += finish.output_tokens;
                self.summary.has_run_away = has_run_away;
            }
        }
        Ok(())
    }

    fn start_segment(&mut self, text: String, delivery: &Delivery) -> Result<()> {
        self.output
            .start_segment(text, delivery, &self.summary.warnings, &mut self.events)
    }

    /// The segment's words come before the events that end it.
    fn end_segment(&mut self, text: String, review: Review) -> Result<()> {
        let mut ending = VecDeque::new();
        self.output.end_segment(text, &mut ending)?;
        if let Some(cue) = self.output.take_cues().pop() {
            self.reviews
                .add(cue, review, &mut self.summary, &mut self.events);
        }
        self.events.extend(ending);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.output.end_file(&mut self.events)?;
        let mut summary = std::mem::take(&mut self.summary);
        summary.samples = self.output.samples_given();
        summary.sample_rate = self.output.sample_rate();
        if let Chat::Done(mut finish) = self.chat {
            if summary.finish.reason == FinishReason::Length {
                finish.reason = FinishReason::Length;
            }
            summary.finish = finish;
        }
        self.events.push_back(Event::Done(summary));
        Ok(())
    }
}

/// With real-time admission, takes a share of the model's devices for a listener at this `speed`.
fn admission_permit(model: &Model, speed: f32) -> Result<AdmissionPermit> {
    let Some(capacity) = &model.capacity else {
        return Ok(AdmissionPermit::default());
    };
    let stages = model.all_steps().map(|step| &step.stages);
    capacity.admit(stages, speed).ok_or_else(|| Error {
        kind: ErrorKind::Busy,
        message: format!(
            "{} has as many streams as it can keep free of gaps; try again",
            model.name
        ),
    })
}
