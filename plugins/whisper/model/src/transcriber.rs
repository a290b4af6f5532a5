//! Walks through a recording, a batch of windows at a time.
//!
//! Whisper's own procedure is sequential: a window begins where the last whole segment ended, and
//! has the text so far as its prompt. A batch of one window follows that procedure. A larger batch
//! divides the audio at pauses into stretches, and follows the procedure in each of them. Only the
//! first stretch knows the text before it, so the others begin from the request's prompt.

use std::ops::Range;

use plugin_api::transcription::TranscriptSegment;
use plugin_api::{Finish, Io, Result};

use crate::config::{FRAME_SAMPLES, SAMPLE_RATE, seconds};
use crate::decoding::{BatchDecoder, Decoded, Job, detect_language, probe};
use crate::loudness::is_audible;
use crate::network::{Network, Window};
use crate::recording::Recording;
use crate::segments::{self, Span};
use crate::settings::Settings;
use crate::timing::{self, WordTimer};
use crate::transcript::Transcript;
use crate::vocabulary::ENGLISH;

/// Text that needed a higher temperature than this would mislead the next window.
const MAX_PROMPT_TEMPERATURE: f32 = 0.5;
/// Only the end of a prompt fits in the decoder, and this many characters are more than that.
const MAX_PROMPT_CHARACTERS: usize = 8_000;
/// No word is shorter than this, so the model could only invent one for less audio.
const MIN_SAMPLES: usize = SAMPLE_RATE / 10;
/// A segment's words may lie this far outside its timestamps.
const TIMESTAMP_SLACK: usize = SAMPLE_RATE;
/// Speech has several tokens a second, so a segment with one in this long is mostly something else.
const SPARSE_SAMPLES_PER_TOKEN: usize = 2 * SAMPLE_RATE;

pub struct Transcriber<'a> {
    io: &'a Io,
    network: &'a Network,
    settings: &'a Settings,
    recording: Recording,
    transcript: Transcript,
    /// The request's language, or that of the first speech. `None` until there has been some.
    language: Option<String>,
    request_prompt: Vec<i32>,
}

/// A part of the recording that is decoded in order, window by window.
struct Stretch {
    /// The samples that are still to be decoded.
    left: Range<usize>,
    /// The recording goes on after the stretch, so the next batch takes what its window leaves.
    is_open_ended: bool,
    is_done: bool,
    prompt: Vec<i32>,
    segments: Vec<TranscriptSegment>,
}

impl<'a> Transcriber<'a> {
    pub async fn new(
        io: &'a Io,
        network: &'a Network,
        settings: &'a Settings,
        recording: Recording,
        transcript: Transcript,
    ) -> Result<Self> {
        let mut request_prompt = Vec::new();
        let prompt = settings.prompt.trim();
        if !prompt.is_empty() {
            let first = prompt.char_indices().nth_back(MAX_PROMPT_CHARACTERS);
            let text = format!(" {}", &prompt[first.map_or(0, |(at, _)| at)..]);
            request_prompt = io.blocking(|| network.vocabulary.encode(&text)).await?;
        }
        Ok(Self {
            io,
            network,
            settings,
            recording,
            transcript,
            language: settings.language.clone(),
            request_prompt,
        })
    }

    pub async fn run(mut self) -> Result<Finish> {
        let io = self.io;
        let count = self.settings.batch_windows;
        let length = self.network.config.window_samples();
        let mut prompt = self.request_prompt.clone();
        loop {
            let windows = self.recording.next_windows(io, count, length).await?;
            let mut stretches = self.stretches(windows, prompt);
            let Some(last) = stretches.len().checked_sub(1) else {
                break;
            };
            while stretches.iter().any(|stretch| !stretch.is_done) {
                self.advance(&mut stretches).await?;
            }

            let language = self.language.as_deref().unwrap_or(ENGLISH);
            for stretch in &mut stretches {
                for segment in stretch.segments.drain(..) {
                    self.transcript.add(io, language, segment).await;
                }
            }
            let position = stretches[last].left.start;
            prompt = std::mem::take(&mut stretches[last].prompt);
            self.recording.drop_before(position);
            self.transcript.report_progress(io, position).await;
        }
        let language = self.language.as_deref().unwrap_or(ENGLISH);
        Ok(self
            .transcript
            .finish(io, language, self.recording.start())
            .await)
    }

    fn stretches(&self, windows: Vec<Range<usize>>, first_prompt: Vec<i32>) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        for left in windows {
            stretches.push(Stretch {
                left,
                is_open_ended: false,
                is_done: false,
                prompt: self.request_prompt.clone(),
                segments: Vec::new(),
            });
        }
        if let Some(first) = stretches.first_mut() {
            first.prompt = first_prompt;
        }
        if let Some(last) = stretches.last_mut() {
            last.is_open_ended = !self.recording.ends_at(last.left.end);
        }
        stretches
    }

    /// Decodes one window of each stretch that is not done.
    async fn advance(&mut self, stretches: &mut [Stretch]) -> Result<()> {
        let skips_non_speech = self.settings.skips_non_speech;
        let mut audible = Vec::new();
        for stretch in stretches.iter_mut().filter(|stretch| !stretch.is_done) {
            let samples = self.recording.get(&stretch.left);
            let may_hold_speech = samples.len() >= MIN_SAMPLES && is_audible(samples);
            if may_hold_speech || !skips_non_speech {
                audible.push(stretch);
            } else {
                stretch.skip();
            }
        }
        if audible.is_empty() {
            return Ok(());
        }

        let windows = self.encode(&audible).await?;
        let probes = probe(self.io, self.network, &windows).await?;
        let language = self.language.as_deref();
        let language = language.unwrap_or(detect_language(&probes)).to_owned();
        let mut spoken = Vec::new();
        for ((stretch, window), probe) in audible.into_iter().zip(&windows).zip(probes) {
            if probe.holds_speech || !skips_non_speech {
                spoken.push((stretch, window));
            } else {
                stretch.skip();
            }
        }

        let mut jobs = Vec::new();
        for (stretch, window) in &spoken {
            jobs.push(Job {
                window,
                prompt: &stretch.prompt,
                start: stretch.left.start,
            });
        }
        let decoder = BatchDecoder {
            io: self.io,
            network: self.network,
            settings: self.settings,
            language: &language,
        };
        let all_decoded = decoder.decode(&jobs).await?;

        for ((stretch, window), decoded) in spoken.into_iter().zip(all_decoded) {
            if skips_non_speech && decoded.is_non_speech() {
                stretch.skip();
                continue;
            }
            self.language = Some(language.clone());
            self.add_window(stretch, window, &decoded, &language)
                .await?;
        }
        Ok(())
    }

    /// Has the encoder hear what is left of each stretch.
    async fn encode(&self, stretches: &[&mut Stretch]) -> Result<Vec<Window>> {
        self.network.reserve(self.io, stretches.len()).await;
        let encoder = &self.network.encoder;
        let for_alignment = self.settings.wants_word_times;
        let mut windows = Vec::new();
        for stretch in stretches {
            let samples = self.recording.get(&stretch.left);
            windows.push(encoder.encode(self.io, samples, for_alignment).await?);
        }
        Ok(windows)
    }

    /// Adds a window's segments to its stretch, and moves the stretch on.
    async fn add_window(
        &self,
        stretch: &mut Stretch,
        window: &Window,
        decoded: &Decoded,
        language: &str,
    ) -> Result<()> {
        let vocabulary = &self.network.vocabulary;
        let samples = self.recording.get(&stretch.left);
        let timestamps: Vec<_> = decoded
            .tokens
            .iter()
            .map(|&token| vocabulary.timestamp(token))
            .collect();
        let split = segments::split(&timestamps, samples.len());

        let mut segments = Vec::new();
        for span in &split.spans {
            let mut segment = self.segment(stretch.left.start, span, decoded)?;
            let is_invented = !has_sound(samples, span) || is_guess(span, decoded);
            if (is_invented && self.settings.skips_non_speech) || segment.text.trim().is_empty() {
                continue;
            }
            if self.settings.wants_word_times {
                let logprobs = &decoded.logprobs[span.tokens.clone()];
                segment.words = timing::decoded_words(vocabulary, &segment, logprobs)?;
            }
            stretch.prompt.extend(&segment.tokens);
            segments.push(segment);
        }
        if self.settings.wants_word_times {
            let timer = WordTimer {
                io: self.io,
                network: self.network,
                window,
                samples: &samples[..split.consumed],
                start: stretch.left.start,
                task: vocabulary.task_tokens(language, self.settings.translates(), false),
            };
            timer.time_segments(&mut segments).await?;
        }
        stretch.segments.extend(segments);

        let is_reliable = decoded.temperature <= MAX_PROMPT_TEMPERATURE;
        if !self.settings.conditions_on_previous_text || !is_reliable {
            stretch.prompt = self.request_prompt.clone();
        }
        let unused = stretch
            .prompt
            .len()
            .saturating_sub(self.network.config.max_target_positions);
        stretch.prompt.drain(..unused);
        stretch.consume(split.consumed);
        Ok(())
    }

    fn segment(
        &self,
        window_start: usize,
        span: &Span,
        decoded: &Decoded,
    ) -> Result<TranscriptSegment> {
        let tokens = &decoded.tokens[span.tokens.clone()];
        Ok(TranscriptSegment {
            start: seconds(window_start + span.samples.start),
            end: seconds(window_start + span.samples.end),
            text: self.network.vocabulary.text(tokens)?,
            tokens: tokens.into(),
            seek: window_start / FRAME_SAMPLES,
            temperature: decoded.temperature,
            avg_logprob: decoded.avg_logprob,
            compression_ratio: decoded.compression_ratio,
            no_speech_prob: decoded.no_speech_prob,
            words: Vec::new(),
        })
    }
}

impl Stretch {
    /// Moves past the rest of the stretch, which holds no speech.
    fn skip(&mut self) {
        let length = self.left.len();
        // A word may begin at the very end of a window that was not cut at a pause, so the next
        // window hears that end again.
        let overlap = if self.is_open_ended { length / 10 } else { 0 };
        self.consume(length - overlap);
    }

    fn consume(&mut self, samples: usize) {
        self.left.start += samples;
        self.is_done = self.is_open_ended || self.left.is_empty();
    }
}

/// Whether a segment lies in its window's audio, and near something that can be heard.
fn has_sound(samples: &[f32], span: &Span) -> bool {
    let start = span.samples.start.saturating_sub(TIMESTAMP_SLACK);
    let end = samples.len().min(span.samples.end + TIMESTAMP_SLACK);
    !span.samples.is_empty() && is_audible(&samples[start..end])
}

/// Whether a segment is a few unlikely words that are spread over a long time. The model writes
/// those for music, in a window that passes the probe because speech comes later in it.
fn is_guess(span: &Span, decoded: &Decoded) -> bool {
    decoded.is_unlikely() && span.samples.len() > span.tokens.len() * SPARSE_SAMPLES_PER_TOKEN
}
