//! Writes the tokens of a batch of windows, and tries again where the text is implausible.

mod logits;
mod probe;
mod rules;

use plugin_api::random::Stream;
use plugin_api::{Io, Lane, Result};

use self::logits::{log_sum_exp, pick, probability};
pub use self::probe::{detect_language, probe};
use crate::network::{Network, Window};
use crate::settings::Settings;

/// Text that compresses better than this repeats itself.
const MAX_COMPRESSION_RATIO: f32 = 2.4;
/// Text whose tokens are less likely than this, on average, is a guess.
const MIN_AVG_LOGPROB: f32 = -1.0;
/// Above this, the model believes that nobody speaks.
const NO_SPEECH_THRESHOLD: f32 = 0.6;

/// One window to decode.
pub struct Job<'a> {
    pub window: &'a Window,
    /// The tokens of the text before the window. Only the last ones are used.
    pub prompt: &'a [i32],
    /// The window's first sample in the recording, which names its random draws.
    pub start: usize,
}

/// The text of one window.
#[derive(Default)]
pub struct Decoded {
    /// Text and timestamps, without the end token.
    pub tokens: Vec<i32>,
    /// One for each of `tokens`.
    pub logprobs: Vec<f32>,
    pub temperature: f32,
    pub avg_logprob: f32,
    pub compression_ratio: f32,
    pub no_speech_prob: f32,
}

impl Decoded {
    /// Whether the window holds only silence, noise or music, so that its text is invented.
    pub fn is_non_speech(&self) -> bool {
        self.no_speech_prob > NO_SPEECH_THRESHOLD && self.is_unlikely()
    }

    /// Whether the model itself has little faith in the text.
    pub fn is_unlikely(&self) -> bool {
        self.avg_logprob < MIN_AVG_LOGPROB
    }

    fn is_repetitive(&self) -> bool {
        self.compression_ratio > MAX_COMPRESSION_RATIO
    }

    fn is_plausible(&self) -> bool {
        !self.is_repetitive() && self.avg_logprob >= MIN_AVG_LOGPROB
    }

    /// Compares two tries that are both implausible.
    fn is_better_than(&self, other: &Self) -> bool {
        if self.is_repetitive() != other.is_repetitive() {
            return other.is_repetitive();
        }
        self.avg_logprob > other.avg_logprob
    }
}

/// Decodes windows of one language, for one request.
pub struct BatchDecoder<'a> {
    pub io: &'a Io,
    pub network: &'a Network,
    pub settings: &'a Settings,
    pub language: &'a str,
}

/// One window's text while it is being written.
struct Sequence {
    lane: Lane,
    /// The tokens that the lane has not read yet.
    unread: Vec<i32>,
    /// The most tokens that it may write.
    limit: usize,
    draws: Stream,
    /// Includes the end token's.
    sum_logprobs: f32,
    is_done: bool,
    decoded: Decoded,
}

impl BatchDecoder<'_> {
    /// Decodes every job at the first temperature, and those that fail at each later one.
    pub async fn decode(&self, jobs: &[Job<'_>]) -> Result<Vec<Decoded>> {
        let mut best: Vec<Option<Decoded>> = jobs.iter().map(|_| None).collect();
        let mut open: Vec<usize> = (0..jobs.len()).collect();
        for &temperature in &self.settings.temperatures {
            if open.is_empty() {
                break;
            }
            let indices = std::mem::take(&mut open);
            let batch: Vec<_> = indices.iter().map(|&index| &jobs[index]).collect();
            let tries = self.decode_once(&batch, temperature).await?;
            for (index, decoded) in indices.into_iter().zip(tries) {
                let is_skipped = self.settings.skips_non_speech && decoded.is_non_speech();
                let is_final = decoded.is_plausible() || is_skipped;
                if is_final
                    || best[index]
                        .as_ref()
                        .is_none_or(|best| decoded.is_better_than(best))
                {
                    best[index] = Some(decoded);
                }
                if !is_final {
                    open.push(index);
                }
            }
        }
        Ok(best.into_iter().flatten().collect())
    }

    async fn decode_once(&self, jobs: &[&Job<'_>], temperature: f32) -> Result<Vec<Decoded>> {
        let vocabulary = &self.network.vocabulary;
        let has_timestamps = self.settings.has_timestamps;
        let task =
            vocabulary.task_tokens(self.language, self.settings.translates(), has_timestamps);
        let mut sequences = Vec::new();
        for job in jobs {
            sequences.push(self.begin(job, task.len(), temperature).await);
        }

        // The logits after the start token tell whether anybody speaks.
        let mut all_logits = self.read_unread(&mut sequences).await?;
        for (sequence, logits) in sequences.iter_mut().zip(&all_logits) {
            sequence.decoded.no_speech_prob = probability(logits, &[vocabulary.no_speech]);
            sequence.unread = task.clone();
        }
        if !task.is_empty() {
            all_logits = self.read_unread(&mut sequences).await?;
        }

        while !all_logits.is_empty() {
            let unfinished = sequences.iter_mut().filter(|sequence| !sequence.is_done);
            for (sequence, logits) in unfinished.zip(all_logits) {
                self.write_token(sequence, logits);
            }
            all_logits = self.read_unread(&mut sequences).await?;
        }
        sequences
            .into_iter()
            .map(|sequence| self.finish(sequence))
            .collect()
    }

    /// A sequence that is about to read its prompt and the start token.
    async fn begin(&self, job: &Job<'_>, task_length: usize, temperature: f32) -> Sequence {
        let vocabulary = &self.network.vocabulary;
        let context = self.network.config.max_target_positions;
        let mut unread = Vec::new();
        if !job.prompt.is_empty() {
            let skipped = job.prompt.len().saturating_sub(context / 2 - 1);
            unread.push(vocabulary.previous);
            unread.extend(&job.prompt[skipped..]);
        }
        unread.push(vocabulary.start);
        // The last token that is written is never read, so it needs no position.
        let room = context + 1 - unread.len() - task_length;
        Sequence {
            lane: self.io.fork(&job.window.lane).await,
            unread,
            limit: room.min(context / 2),
            draws: Stream::seeded(self.settings.seed, &format!("{}:{temperature}", job.start)),
            sum_logprobs: 0.0,
            is_done: false,
            decoded: Decoded {
                temperature,
                ..Decoded::default()
            },
        }
    }

    /// Has each unfinished sequence read its new tokens, and returns the logits of each.
    async fn read_unread(&self, sequences: &mut [Sequence]) -> Result<Vec<Vec<f32>>> {
        let mut calls = Vec::new();
        for sequence in sequences.iter_mut().filter(|sequence| !sequence.is_done) {
            calls.push((&sequence.lane, std::mem::take(&mut sequence.unread)));
        }
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        self.network.decoder.step.call_each(self.io, calls).await
    }

    fn write_token(&self, sequence: &mut Sequence, mut logits: Vec<f32>) {
        let vocabulary = &self.network.vocabulary;
        let decoded = &mut sequence.decoded;
        let has_timestamps = self.settings.has_timestamps;
        rules::apply(vocabulary, has_timestamps, &decoded.tokens, &mut logits);
        let draw = sequence.draws.uniform(decoded.tokens.len());
        let token = pick(&logits, decoded.temperature, draw);
        let logprob = logits[token] - log_sum_exp(&logits);
        sequence.sum_logprobs += logprob;

        let token = token as i32;
        if token == vocabulary.end {
            sequence.is_done = true;
            return;
        }
        decoded.tokens.push(token);
        decoded.logprobs.push(logprob);
        sequence.unread = vec![token];
        sequence.is_done = decoded.tokens.len() >= sequence.limit;
    }

    fn finish(&self, sequence: Sequence) -> Result<Decoded> {
        let mut decoded = sequence.decoded;
        decoded.avg_logprob = sequence.sum_logprobs / (decoded.tokens.len() + 1) as f32;
        let text = self.network.vocabulary.text(&decoded.tokens)?;
        decoded.compression_ratio = compression_ratio(text.trim());
        tracing::debug!(
            temperature = decoded.temperature,
            tokens = decoded.tokens.len(),
            avg_logprob = decoded.avg_logprob,
            compression_ratio = decoded.compression_ratio,
            no_speech_prob = decoded.no_speech_prob,
            "decoded a window"
        );
        Ok(decoded)
    }
}

fn compression_ratio(text: &str) -> f32 {
    const ZLIB_DEFAULT_LEVEL: u8 = 6;
    let compressed =
        miniz_oxide::deflate::compress_to_vec_zlib(text.as_bytes(), ZLIB_DEFAULT_LEVEL);
    text.len() as f32 / compressed.len() as f32
}
