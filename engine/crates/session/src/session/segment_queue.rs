//! Generates a text's segments, several at once, and gives their audio in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use descant_runtime::Warnings;
use descant_text::{Break, Granularity, Lexicon, PreparerSettings, speaker_tag};
use plugin_api::{Error, ErrorKind, Finish, FinishReason, Result};

use super::cast::Cast;
use super::hearing::{Hearing, HearingSetup};
use super::output::Delivery;
use super::review::Review;
use super::segment::{Segment, State};
use super::speaker::{SegmentCache, Speaker};
use super::text_queue::{Item, Line, MIN_ANCHOR_BYTES, TextQueue};
use super::tries::Tries;
use crate::generator::StartOptions;
use crate::request::{Split, blank_text_error};
use crate::resolve::VoiceFinder;
use crate::text_settings::text_settings;

/// The most segments that are generated at once.
const MAX_RUNNING: usize = 8;
/// The most segments that are running or wait to be heard.
const MAX_HELD: usize = 2 * MAX_RUNNING;
/// A stream runs one more segment for each such lead over its listener, since every further segment
/// slows down the one that is playing.
const LEAD_SECONDS_PER_SEGMENT: f64 = 2.0;
/// A listener who has waited this long has underruns whatever is done, and is best served by
/// throughput.
const HOPELESS_LAG_SECONDS: f64 = 1.0;

/// Where a session's text comes from.
pub enum TextSource<'a> {
    Whole(&'a str),
    /// The client sends it in pieces.
    Live,
    /// A chat model writes it. The client gets it as text anyway, so what cannot be spoken is
    /// skipped with a warning.
    ChatReply,
}

pub enum SegmentEvent {
    /// A segment begins, with as much of its text as is known.
    Start {
        text: String,
        delivery: Delivery,
    },
    Samples(Vec<f32>),
    /// The segment has ended. This is all of its text.
    End {
        text: String,
        review: Review,
    },
    ChapterEnd,
    /// Something was made that cannot be given yet.
    Progress,
    Done {
        finish: Finish,
        has_run_away: bool,
    },
}

pub struct SegmentQueue {
    /// The request's own voice.
    speaker: Speaker,
    cast: Cast,
    text: TextQueue,
    /// For each chapter that another follows: how many segments are left when it has ended.
    chapter_ends: VecDeque<usize>,
    cache: Option<Arc<dyn SegmentCache>>,
    hearing: Option<HearingSetup>,
    /// The segments that have been started and not given in full, in order.
    segments: VecDeque<Segment>,
    /// The model gets its text while that is being written, as one utterance.
    is_running_utterance: bool,
    is_chat_reply: bool,
    /// The text is known to be one line, so there is no voice to keep from line to line.
    is_one_line: bool,
    is_one_at_a_time: bool,
    /// The server has accepted the request, so a full queue no longer refuses any of it.
    is_admitted: bool,
    /// What is left of a chat's `max_audio_tokens`.
    frames_left: Option<usize>,
    lines_started: usize,
    has_started_own_voice: bool,
    /// The first of `segments` has given its `Start`.
    is_playing: bool,
    has_spoken_a_line: bool,
    has_skipped_a_line: bool,
    first_audio: Option<Instant>,
    /// How long the audio so far takes to play, at the request's speed.
    seconds_given: f64,
    /// The sum of the segments' that have ended.
    finish: Finish,
    warnings: Warnings,
}

impl SegmentQueue {
    /// Fails if the request cannot be spoken, or if the model's queue is full.
    pub fn new(
        speaker: Speaker,
        source: TextSource,
        lexicon: Lexicon,
        voice_finder: Option<Arc<VoiceFinder>>,
    ) -> Result<Self> {
        let is_chat_reply = matches!(source, TextSource::ChatReply);
        let is_live = !matches!(source, TextSource::Whole(_));
        let granularity = granularity(&speaker, is_live);
        let frames_left = speaker
            .request
            .options
            .max_audio_tokens
            .filter(|_| is_chat_reply);
        let mut settings = text_settings(speaker.model.offer(), &speaker.request.options, lexicon);
        settings.ignores_commands = is_chat_reply;
        let mut text = TextQueue::new(granularity, settings.clone(), voice_finder.clone());
        text.keep_uncut(uncut_bytes(&speaker, granularity, &source));
        let mut queue = Self {
            speaker,
            cast: Cast::new(voice_finder),
            text,
            chapter_ends: VecDeque::new(),
            cache: None,
            hearing: None,
            segments: VecDeque::new(),
            is_running_utterance: granularity.is_none(),
            is_chat_reply,
            is_one_line: false,
            // A segment's share of a limit is known only when the one before it has ended.
            is_one_at_a_time: frames_left.is_some(),
            is_admitted: is_chat_reply,
            frames_left,
            lines_started: 0,
            has_started_own_voice: false,
            is_playing: false,
            has_spoken_a_line: false,
            has_skipped_a_line: false,
            first_audio: None,
            seconds_given: 0.0,
            finish: Finish::default(),
            warnings: Warnings::default(),
        };
        match source {
            TextSource::Whole(text) => queue.set_whole_text(text, &settings)?,
            // The plugin's refusal must come before the first byte of the chat's reply.
            TextSource::ChatReply => queue.speaker.generator.check()?,
            TextSource::Live => {}
        }
        if is_live && !queue.is_running_utterance {
            queue.speaker.check_can_keep_voice()?;
        }
        queue.speaker.generator.check_queues()?;
        Ok(queue)
    }

    fn set_whole_text(&mut self, text: &str, settings: &PreparerSettings) -> Result<()> {
        let starts = &self.speaker.request.chapter_starts;
        if starts.is_empty() {
            self.text.set_whole(text, self.speaker.needs_words());
            self.text.check()?;
        } else {
            self.chapter_ends = self.text.set_chapters(&chapters(text, starts), settings)?;
        }
        if self.speaker.request.split == Split::Auto && self.speaker.needs_anchor() {
            self.text.lengthen_first_line();
        }
        self.is_one_line = self.text.line_count() == 1;
        if self.text.line_count() == 0 {
            // No line will reach the plugin, which would otherwise find the request's faults.
            self.speaker.generator.check()?;
        }
        if self.text.own_line_count() > 1 {
            return self.speaker.check_can_keep_voice();
        }
        self.speaker.forgo_anchor();
        Ok(())
    }

    /// With real-time admission a request has one share of its device, and so runs one segment.
    pub fn run_one_at_a_time(&mut self) {
        self.is_one_at_a_time = true;
    }

    pub fn set_cache(&mut self, cache: Arc<dyn SegmentCache>) {
        self.cache = Some(cache);
    }

    /// Has a recogniser hear each segment.
    pub fn set_hearing(&mut self, setup: HearingSetup) {
        self.hearing = Some(setup);
    }

    pub fn push_text(&mut self, text: &str) -> Result<()> {
        self.text.push(text);
        self.check_text()
    }

    pub fn end_text(&mut self) -> Result<()> {
        self.text.end();
        if self.text.is_blank() && !self.is_chat_reply && self.speaker.needs_words() {
            return Err(blank_text_error());
        }
        self.check_text()
    }

    /// A fault in a chat's reply is only a warning, since the client did not write it.
    fn check_text(&mut self) -> Result<()> {
        match self.text.check() {
            Err(error) if self.is_chat_reply => {
                let warning = format!("a part of the reply may be misread: {error}");
                self.warnings.push(warning);
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub fn segments_left(&self) -> usize {
        self.segments.len() + self.text.len()
    }

    pub fn held_bytes(&self) -> usize {
        self.segments.iter().map(Segment::held_bytes).sum()
    }

    pub fn total_pause(&self) -> Duration {
        self.text.total_pause()
    }

    /// The warnings, since the last call, of the segments that have begun.
    pub fn take_warnings(&mut self) -> Warnings {
        std::mem::take(&mut self.warnings)
    }

    /// Passes new text on to the model, and starts as many segments as may run now.
    pub async fn start_segments(&mut self) -> Result<()> {
        if let Some(open) = self.segments.back_mut()
            && open.line.is_open
            && let Some(more) = self.text.pop_rest_of_line()
        {
            open.extend(&more);
        }
        for name in self.text.take_new_voices() {
            self.cast.add(name).await?;
        }
        if self.text.has_ended() {
            self.cast.close();
        }
        self.retry_segments().await?;
        while self.has_room()
            && let Some(item) = self.text.pop_ready()
        {
            let segment = match item {
                Item::Line(line) if self.frames_left == Some(0) => {
                    self.drop_line(&line);
                    continue;
                }
                Item::Line(line) => self.start_line(line).await?,
                Item::Pause(length) => {
                    let samples = length.as_secs_f64() * f64::from(self.sample_rate());
                    Segment::pause(samples.round() as usize)
                }
            };
            segment.set_ahead(!self.segments.is_empty());
            self.segments.push_back(segment);
            self.is_admitted = true;
        }
        Ok(())
    }

    /// Leaves a line unspoken, because the request's limit has been reached.
    fn drop_line(&mut self, line: &Line) {
        self.finish.reason = FinishReason::Length;
        if line.is_open {
            self.text.skip_rest_of_line();
        }
    }

    async fn start_line(&mut self, line: Line) -> Result<Segment> {
        let speaker = self.cast.speaker_of(&line, &mut self.speaker);
        if line.style.voice.is_none() {
            speaker.adopt_anchor().await?;
            if self.has_started_own_voice {
                speaker.check_can_keep_voice()?;
            }
            self.has_started_own_voice = true;
        }
        if !self.is_one_line {
            speaker.cast_dialogue(&line.spoken).await?;
        }
        let is_only_line = self.lines_started == 0 && self.text.is_over();
        self.lines_started += 1;
        let setup = self.hearing.as_ref();
        let hearing = setup.map(|setup| Hearing::new(setup, speaker, &mut self.warnings));

        if let Some(cache) = &self.cache
            && let Some(cached) = cache.get(&speaker.cache_key(&line.spoken))
        {
            speaker.offer_anchor(&line.spoken, &cached.samples, cached.finish);
            return Ok(Segment::cached(line, cached, hearing));
        }
        let options = StartOptions {
            is_live: self.is_running_utterance,
            is_admitted: self.is_admitted,
            max_frames: self.frames_left,
            earlier_tries: 0,
        };
        let mut generation = speaker.generator.start(&line.spoken, options).await?;
        if !line.is_open {
            generation.end_text();
        }
        let number = (!is_only_line).then_some(self.lines_started);
        let mut segment = Segment::generating(line, generation, number, speaker, hearing);
        segment.may_retry = speaker.may_retry() && !self.is_running_utterance;
        Ok(segment)
    }

    /// Starts again, with another seed, each segment that has run away or has a fault.
    async fn retry_segments(&mut self) -> Result<()> {
        for (position, segment) in self.segments.iter_mut().enumerate() {
            if matches!(segment.state, State::NeedsRetry) {
                let options = StartOptions {
                    is_live: false,
                    is_admitted: true,
                    max_frames: self.frames_left,
                    earlier_tries: segment.tries().map_or(0, Tries::made),
                };
                let speaker = self.cast.speaker_of(&segment.line, &mut self.speaker);
                let generation = speaker
                    .generator
                    .start(&segment.line.spoken, options)
                    .await?;
                generation.set_ahead(position > 0);
                segment.state = State::Generating(generation);
            }
        }
        Ok(())
    }

    /// Whether another segment may start. One always may if none is running, so that a request that
    /// was admitted finishes. Further ones run only while the model's queue has room for them.
    fn has_room(&self) -> bool {
        let running = self
            .segments
            .iter()
            .filter(|segment| segment.is_running())
            .count();
        if self.segments.len() >= MAX_HELD {
            return false;
        }
        if self.frames_left.is_some() {
            // A segment's frames are counted when it has been given in full.
            return self.segments.is_empty();
        }
        running == 0
            || (running < self.max_running() && self.speaker.generator.check_queues().is_ok())
    }

    fn max_running(&self) -> usize {
        if self.is_one_at_a_time || self.speaker.needs_anchor() {
            return 1;
        }
        let lead = match self.first_audio {
            Some(since) => self.seconds_given - since.elapsed().as_secs_f64(),
            None => 0.0,
        };
        if !self.speaker.request.is_streamed || lead <= -HOPELESS_LAG_SECONDS {
            return MAX_RUNNING;
        }
        MAX_RUNNING.min(1 + (lead / LEAD_SECONDS_PER_SEGMENT) as usize)
    }

    pub fn poll_next(&mut self, waker: &Waker) -> Poll<Result<SegmentEvent>> {
        let mut has_received = false;
        for (position, segment) in self.segments.iter_mut().enumerate() {
            let is_heard = position == 0 && self.speaker.request.is_streamed;
            let speaker = self.cast.speaker_of(&segment.line, &mut self.speaker);
            has_received |= segment.receive(is_heard, speaker, self.cache.as_deref(), waker);
        }
        match self.next_event()? {
            Some(event) => Poll::Ready(Ok(event)),
            None if has_received => Poll::Ready(Ok(SegmentEvent::Progress)),
            None => Poll::Pending,
        }
    }

    /// The next event of the first segment, if it has one.
    fn next_event(&mut self) -> Result<Option<SegmentEvent>> {
        if self.chapter_ends.front() == Some(&self.segments_left()) {
            self.chapter_ends.pop_front();
            return Ok(Some(SegmentEvent::ChapterEnd));
        }
        let Some(segment) = self.segments.front_mut() else {
            return if self.text.is_over() {
                self.done().map(Some)
            } else {
                Ok(None)
            };
        };
        if self.is_chat_reply {
            forgive_unspeakable_text(segment);
        }
        let speaker = self.cast.speaker_of(&segment.line, &mut self.speaker);
        let sample_rate = speaker.model.offer().sample_rate;
        let rate = segment.line.style.rate;

        if !self.is_playing {
            if segment.is_skipped() {
                self.has_skipped_a_line = true;
                self.remove_first_segment()?;
                return Ok(Some(SegmentEvent::Progress));
            }
            if !segment.can_start(self.speaker.request.is_streamed)? {
                return Ok(None);
            }
            self.is_playing = true;
            segment.may_retry = false;
            self.warnings.append(std::mem::take(&mut segment.warnings));
            let text = segment.line.written.clone();
            let break_before = segment.line.break_before;
            let delivery = Delivery {
                is_pause: segment.is_pause(),
                voice: segment.line.style.voice.clone(),
                extra_silence: break_before.map_or(Duration::ZERO, Break::extra_silence),
                rate,
                sample_rate,
            };
            return Ok(Some(SegmentEvent::Start { text, delivery }));
        }

        if let Some(samples) = segment.pop_audio(sample_rate as usize) {
            let speed = self
                .speaker
                .request
                .options
                .speed
                .filter(|_| !segment.is_pause())
                .unwrap_or(1.0);
            let seconds = samples.len() as f64 / f64::from(sample_rate);
            self.seconds_given += seconds / f64::from(speed * rate);
            self.first_audio.get_or_insert_with(Instant::now);
            return Ok(Some(SegmentEvent::Samples(samples)));
        }
        if segment.finish()?.is_none() {
            return Ok(None);
        }
        self.is_playing = false;
        self.has_spoken_a_line |= !segment.is_pause();
        let review = std::mem::take(&mut segment.review);
        let text = self.remove_first_segment()?.written;
        Ok(Some(SegmentEvent::End { text, review }))
    }

    /// Adds the first segment, which has ended, to the totals, and returns its line.
    fn remove_first_segment(&mut self) -> Result<Line> {
        let segment = self.segments.pop_front().expect("there is a first segment");
        if let Some(next) = self.segments.front() {
            next.set_ahead(false);
        }
        let finish = segment.finish()?.unwrap_or_default();
        self.warnings.append(segment.warnings);
        self.finish.input_tokens += finish.input_tokens;
        self.finish.output_tokens += finish.output_tokens;
        if finish.reason == FinishReason::Length {
            self.finish.reason = FinishReason::Length;
        }
        if let Some(frames_left) = &mut self.frames_left {
            *frames_left = frames_left.saturating_sub(finish.output_tokens);
        }
        if segment.line.is_open {
            self.text.skip_rest_of_line();
        }
        Ok(segment.line)
    }

    fn done(&self) -> Result<SegmentEvent> {
        if self.has_skipped_a_line && !self.has_spoken_a_line && !self.is_chat_reply {
            return Err(Error::invalid(
                "input",
                "has nothing that this voice can pronounce",
            ));
        }
        let has_run_away =
            self.finish.reason == FinishReason::Length && !self.speaker.sets_own_limit();
        Ok(SegmentEvent::Done {
            finish: self.finish,
            has_run_away,
        })
    }

    fn sample_rate(&self) -> u32 {
        self.speaker.model.offer().sample_rate
    }
}

/// Cuts `text` at the bytes `starts`.
fn chapters<'a>(text: &'a str, starts: &[usize]) -> Vec<&'a str> {
    let bounds = [&[0], starts, &[text.len()]].concat();
    let chapters = bounds.windows(2).map(|pair| &text[pair[0]..pair[1]]);
    chapters.collect()
}

/// Where the text is cut. `None` gives the model one running utterance.
fn granularity(speaker: &Speaker, is_live: bool) -> Option<Granularity> {
    let model = &speaker.model;
    // A running utterance is played before it ends, so it could not be checked first.
    let takes_live_text = model.offer().takes_live_text && !speaker.request.options.verifies();
    match speaker.request.split {
        Split::Sentence => Some(Granularity::Sentence),
        Split::Clause => Some(Granularity::Clause),
        Split::Auto | Split::Never if is_live && takes_live_text => None,
        Split::Auto if is_live => Some(Granularity::Sentence),
        Split::Auto if !speaker.has_whole_text_field() => {
            Some(Granularity::Passage(model.longest_utterance()))
        }
        Split::Auto | Split::Never => Some(Granularity::Whole),
    }
}

/// How much of a text's start is not cut at its headings, paragraphs and items.
fn uncut_bytes(speaker: &Speaker, granularity: Option<Granularity>, source: &TextSource) -> usize {
    let cloning = speaker.model.offer().cloning.as_ref();
    // A model times the turns of a dialogue by itself, and needs to see them together.
    let is_dialogue = cloning.is_some_and(|cloning| cloning.takes_dialogue)
        && matches!(source, TextSource::Whole(text) if speaker_tag(text.trim_start()).is_some());
    let must_stay_whole = speaker.request.split == Split::Never
        || speaker.has_whole_text_field()
        || speaker.check_can_keep_voice().is_err()
        || is_dialogue;
    match granularity {
        Some(Granularity::Sentence | Granularity::Clause) => 0,
        _ if must_stay_whole => usize::MAX,
        _ if speaker.needs_anchor() => MIN_ANCHOR_BYTES,
        _ => 0,
    }
}

/// Turns the model's refusal of a segment's words into a warning.
fn forgive_unspeakable_text(segment: &mut Segment) {
    let State::Failed(error) = &segment.state else {
        return;
    };
    if matches!(&error.kind, ErrorKind::Invalid { field } if field == "input") {
        tracing::warn!("a part of the reply is not spoken");
        segment
            .warnings
            .push(format!("a part of the reply is not spoken: {error}"));
        segment.state = State::Finished(Finish::default());
    }
}
