//! One request: each phrase is spoken as soon as it has arrived.

use std::sync::Arc;

use plugin_api::text::has_words;
use plugin_api::{Error, Finish, FinishReason, Io, NetworkInput, Next, Request, Result, Rows};

use crate::Piper;
use crate::phrases::{Phrase, PhraseSplitter};
use crate::vits::{Sentence, Synthesis};
use crate::voice::LONGEST_PIECE;
use crate::whitespace::collapse_whitespace;

/// VITS has no tokens, so `max_new_tokens` counts frames of this length, which is that of the codec
/// models' frames.
const FRAME_MILLISECONDS: usize = 80;
/// The limit on `max_new_tokens` with `ignore_eos`, when nothing else ends the speech: ten minutes.
const MAX_REPEATED_FRAMES: usize = 7_500;
/// The largest factor by which slow speech shortens the pieces on the `onnx` backend.
const MAX_SLOWDOWN: f32 = 16.0;
/// The default pause between two sentences.
pub const SILENCE_SECONDS: f32 = 0.2;

/// The settings and the progress of one request.
pub struct Speech {
    model: Arc<Piper>,
    /// The stage has loaded the ONNX file, and not the engine's own graphs.
    runs_onnx: bool,
    has_live_text: bool,
    seed: i64,
    is_seeded: bool,
    noise_scale: f32,
    length_scale: f32,
    noise_w: f32,
    speaker: Option<i32>,
    silence_samples: usize,
    frame_samples: usize,
    max_samples: usize,
    /// The text is said again and again up to the limit, so that a benchmark times real work.
    repeats: bool,
    sent_samples: usize,
    spoken_pieces: usize,
}

/// The ids for one run of the network.
struct Piece {
    ids: Vec<i32>,
    /// Whether a pause comes before the piece. The request's first piece never gets one.
    starts_sentence: bool,
}

/// The phrases that have been completed since the text port was last read.
struct ReceivedPhrases {
    phrases: Vec<Phrase>,
    /// Whether the request's text has ended.
    is_last: bool,
}

impl Speech {
    /// Takes each setting from the request, else from the options, else from the voice's config.
    pub fn new(model: Arc<Piper>, request: &Request) -> Result<Self> {
        let repeated_frames = request.max_new_tokens.filter(|_| request.ignore_eos);
        if repeated_frames.is_some_and(|frames| frames > MAX_REPEATED_FRAMES) {
            let problem = format!("must be at most {MAX_REPEATED_FRAMES} with `ignore_eos`");
            return Err(Error::invalid("max_new_tokens", problem));
        }
        let fields = request.fields.or(&model.defaults);
        let trained = &model.voice.inference;
        let rate = model.voice.audio.sample_rate as usize;
        let speed = request.speed.unwrap_or(1.0);
        let length_scale = fields
            .number("length_scale")
            .unwrap_or(trained.length_scale)
            / speed;
        let silence = fields.number("sentence_silence").unwrap_or(SILENCE_SECONDS) / speed;
        let frame_samples = rate * FRAME_MILLISECONDS / 1000;
        Ok(Self {
            runs_onnx: request.runs_networks,
            has_live_text: request.has_live_text,
            seed: request.seed,
            is_seeded: request.is_seeded,
            noise_scale: fields.number("noise_scale").unwrap_or(trained.noise_scale),
            length_scale,
            noise_w: fields.number("noise_w").unwrap_or(trained.noise_w),
            speaker: model.voice.speaker_id(request.voice.as_deref()),
            silence_samples: (silence * rate as f32).round() as usize,
            frame_samples,
            max_samples: request
                .max_new_tokens
                .map_or(usize::MAX, |frames| frames.saturating_mul(frame_samples)),
            repeats: repeated_frames.is_some(),
            sent_samples: 0,
            spoken_pieces: 0,
            model,
        })
    }

    /// Speaks until the text ends or `max_new_tokens` is reached.
    pub async fn run(mut self, io: Io) -> Result<Finish> {
        if self.is_seeded && self.runs_onnx && self.noise_scale + self.noise_w > 0.0 {
            io.warn("`seed` is ignored: on the onnx backend, the voice draws its own noise");
        }
        let mut splitter = PhraseSplitter::new(self.has_live_text);
        let mut spoken = Vec::new();
        let mut starts_sentence = true;
        loop {
            let received = self.receive(&io, &mut splitter).await?;
            // The warnings come before any audio, so that the headers of a stream can carry them.
            self.warn_of_unreadable_words(&io, &received.phrases);
            for phrase in received.phrases {
                let phonemes = io
                    .blocking(|| self.model.phonemizer.phonemes(&phrase.text))
                    .await?;
                let pieces = self.model.voice.pieces(&phonemes, self.longest_piece());
                if pieces.is_empty() && has_words(&phrase.text) {
                    io.warn(skipped(&collapse_whitespace(&phrase.text)));
                }
                for ids in pieces {
                    let piece = Piece {
                        ids,
                        starts_sentence,
                    };
                    starts_sentence = false;
                    self.speak(&io, &piece).await?;
                    spoken.push(piece);
                    if self.is_at_limit() {
                        return Ok(self.finish(&spoken));
                    }
                }
                starts_sentence |= phrase.ends_sentence;
            }
            if received.is_last {
                break;
            }
        }
        while self.repeats && !spoken.is_empty() && !self.is_at_limit() {
            self.speak(&io, &spoken[self.spoken_pieces % spoken.len()])
                .await?;
        }
        Ok(self.finish(&spoken))
    }

    /// Waits for more text. A text that is not live is read to its end.
    async fn receive(&self, io: &Io, splitter: &mut PhraseSplitter) -> Result<ReceivedPhrases> {
        let mut phrases = Vec::new();
        while let Next::Data(text) = self.model.text.receive(io).await? {
            phrases.extend(splitter.push(&text));
            if self.has_live_text {
                return Ok(ReceivedPhrases {
                    phrases,
                    is_last: false,
                });
            }
        }
        if let Some(last) = splitter.finish() {
            phrases.push(last);
        }
        Ok(ReceivedPhrases {
            phrases,
            is_last: true,
        })
    }

    fn warn_of_unreadable_words(&self, io: &Io, phrases: &[Phrase]) {
        let model = &self.model;
        for phrase in phrases {
            for words in model.phonemizer.unreadable_runs(&phrase.text, &model.voice) {
                io.warn(skipped(&words));
            }
        }
    }

    /// An ONNX runtime decodes a whole piece at once, so its memory grows with the audio, and slow
    /// speech needs shorter pieces.
    fn longest_piece(&self) -> usize {
        let slowdown = if self.runs_onnx {
            self.length_scale.clamp(1.0, MAX_SLOWDOWN)
        } else {
            1.0
        };
        (LONGEST_PIECE as f32 / slowdown) as usize
    }

    /// Sends one piece's audio, or as much of it as the limit allows.
    async fn speak(&mut self, io: &Io, piece: &Piece) -> Result<()> {
        if piece.starts_sentence && self.spoken_pieces > 0 {
            self.send(io, &vec![0.0; self.silence_samples]).await;
        }
        let sentence = Sentence {
            ids: &piece.ids,
            speaker: self.speaker,
            noise_scale: self.noise_scale,
            length_scale: self.length_scale,
            noise_w: self.noise_w,
            seed: self.seed,
            number: self.spoken_pieces,
            // The writer of a live text may have kept the listener waiting for any piece.
            is_awaited: self.spoken_pieces == 0 || self.has_live_text,
        };
        self.spoken_pieces += 1;
        let model = self.model.clone();
        let vits = match &model.vits {
            Some(vits) if !self.runs_onnx => vits,
            _ => return self.speak_with_onnx(io, &sentence).await,
        };
        let mut synthesis = Synthesis::start(vits, io, &sentence).await?;
        while !self.is_at_limit()
            && let Some(chunk) = synthesis.next_chunk().await?
        {
            self.send(io, chunk.as_floats()?).await;
        }
        Ok(())
    }

    /// Runs the voice's ONNX file, which draws its own noise and gives the whole sentence at once.
    async fn speak_with_onnx(&mut self, io: &Io, sentence: &Sentence<'_>) -> Result<()> {
        let ids = sentence.ids;
        let scales = vec![
            sentence.noise_scale,
            sentence.length_scale,
            sentence.noise_w,
        ];
        let mut inputs = vec![
            NetworkInput::new(&[1, ids.len()], Rows::ids(1, ids.into())),
            NetworkInput::new(&[1], Rows::ids(1, vec![ids.len() as i32])),
            NetworkInput::new(&[3], Rows::floats(1, scales)),
        ];
        if let Some(speaker) = sentence.speaker {
            inputs.push(NetworkInput::new(&[1], Rows::ids(1, vec![speaker])));
        }
        let outputs = self.model.network.run_all(io, inputs).await;
        let audio = outputs.first().filter(|audio| !audio.is_empty());
        let audio = audio.ok_or_else(|| Error::failed("the voice's network gave no audio"))?;
        self.send(io, audio.as_floats()?).await;
        Ok(())
    }

    /// Sends as many of the samples as the request's limit allows.
    async fn send(&mut self, io: &Io, samples: &[f32]) {
        let count = samples.len().min(self.max_samples - self.sent_samples);
        self.sent_samples += count;
        self.model.audio.send(io, samples[..count].to_vec()).await;
    }

    fn is_at_limit(&self) -> bool {
        self.sent_samples == self.max_samples
    }

    fn finish(&self, spoken: &[Piece]) -> Finish {
        Finish {
            reason: if self.is_at_limit() {
                FinishReason::Length
            } else {
                FinishReason::Stop
            },
            input_tokens: spoken.iter().map(|piece| piece.ids.len()).sum(),
            output_tokens: self.sent_samples.div_ceil(self.frame_samples),
        }
    }
}

fn skipped(words: &str) -> String {
    format!("skipped \"{words:.80}\": the voice cannot pronounce it")
}
