//! One request: each phrase is spoken as soon as it has arrived.

use std::sync::Arc;

use plugin_api::text::has_words;
use plugin_api::{Error, Finish, FinishReason, Io, Received, Request, Result, Rows};

use crate::Piper;
use crate::phrases::{Phrase, Phrases};
use crate::vits::{Sentence, Synthesis};
use crate::voice::LONGEST_PIECE;

/// VITS has no tokens, so `max_new_tokens` counts frames of this length, which is that of the codec models' frames.
const FRAME_MILLISECONDS: usize = 80;
/// Ten minutes. With `ignore_eos` nothing else ends the speech.
const MOST_REPEATED_FRAMES: usize = 7_500;
pub const SILENCE_SECONDS: f32 = 0.2;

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
    most_samples: usize,
    /// The text is said again and again up to the limit, so that a benchmark times real work.
    repeats: bool,
    sent_samples: usize,
    said_pieces: usize,
}

/// The ids for one run of the network.
struct Piece {
    ids: Vec<i32>,
    /// A silence comes before it, unless it is the first.
    starts_sentence: bool,
}

impl Speech {
    pub fn new(model: Arc<Piper>, request: &Request) -> Result<Self> {
        let repeated_frames = request.max_new_tokens.filter(|_| request.ignore_eos);
        if repeated_frames.is_some_and(|frames| frames > MOST_REPEATED_FRAMES) {
            let problem = format!("must be at most {MOST_REPEATED_FRAMES} with `ignore_eos`");
            return Err(Error::invalid("max_new_tokens", problem));
        }
        let (fields, trained) = (request.fields.or(&model.defaults), &model.voice.inference);
        let (rate, speed) = (
            model.voice.audio.sample_rate as usize,
            request.speed.unwrap_or(1.0),
        );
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
            most_samples: request
                .max_new_tokens
                .map_or(usize::MAX, |frames| frames.saturating_mul(frame_samples)),
            repeats: repeated_frames.is_some(),
            sent_samples: 0,
            said_pieces: 0,
            model,
        })
    }

    pub async fn run(mut self, io: Io) -> Result<Finish> {
        if self.is_seeded && self.runs_onnx && self.noise_scale + self.noise_w > 0.0 {
            io.warn("`seed` is ignored: on the onnx backend, the voice draws its own noise");
        }
        let mut phrases = Phrases::new(self.has_live_text);
        let mut spoken = Vec::new();
        let mut starts_sentence = true;
        let mut has_ended = false;
        while !has_ended {
            let complete;
            (complete, has_ended) = self.receive(&io, &mut phrases).await?;
            // Before any of them is spoken, so that the headers of a stream can carry the warnings.
            for phrase in &complete {
                for words in self
                    .model
                    .phonemizer
                    .unreadable_runs(&phrase.text, &self.model.voice)
                {
                    io.warn(skipped(&words));
                }
            }
            for phrase in complete {
                let phonemes = io
                    .blocking(|| self.model.phonemizer.phonemes(&phrase.text))
                    .await?;
                let pieces = self.model.voice.pieces(&phonemes, self.longest_piece());
                if pieces.is_empty() && has_words(&phrase.text) {
                    io.warn(skipped(
                        &Vec::from_iter(phrase.text.split_whitespace()).join(" "),
                    ));
                }
                for ids in pieces {
                    let piece = Piece {
                        ids,
                        starts_sentence,
                    };
                    starts_sentence = false;
                    self.say(&io, &piece).await?;
                    spoken.push(piece);
                    if self.is_at_limit() {
                        return Ok(self.finish(&spoken));
                    }
                }
                starts_sentence |= phrase.ends_sentence;
            }
        }
        while self.repeats && !spoken.is_empty() && !self.is_at_limit() {
            self.say(&io, &spoken[self.said_pieces % spoken.len()])
                .await?;
        }
        Ok(self.finish(&spoken))
    }

    /// Gives the next phrases, and whether the text has ended. A text that is not live comes all at once.
    async fn receive(&self, io: &Io, phrases: &mut Phrases) -> Result<(Vec<Phrase>, bool)> {
        let mut complete = Vec::new();
        loop {
            match io.receive(self.model.text).await? {
                Received::Text(text) if self.has_live_text => {
                    return Ok((phrases.push(&text), false));
                }
                Received::Text(text) => complete.extend(phrases.push(&text)),
                Received::End(_) => {
                    complete.extend(phrases.finish());
                    return Ok((complete, true));
                }
                Received::Rows(_) => {
                    return Err(Error::failed("expected text from the port, got rows"));
                }
            }
        }
    }

    /// An ONNX runtime decodes a whole piece at once, so its memory grows with the audio, and slow speech needs shorter
    /// pieces.
    fn longest_piece(&self) -> usize {
        let slowness = if self.runs_onnx {
            self.length_scale.clamp(1.0, 16.0)
        } else {
            1.0
        };
        (LONGEST_PIECE as f32 / slowness) as usize
    }

    /// Sends one piece's audio, or as much of it as the limit allows.
    async fn say(&mut self, io: &Io, piece: &Piece) -> Result<()> {
        if piece.starts_sentence && self.said_pieces > 0 {
            self.send(io, &vec![0.0; self.silence_samples]).await;
        }
        let sentence = Sentence {
            ids: &piece.ids,
            speaker: self.speaker,
            noise_scale: self.noise_scale,
            length_scale: self.length_scale,
            noise_w: self.noise_w,
            seed: self.seed,
            number: self.said_pieces,
            // The writer of a live text may have kept the listener waiting for any piece.
            is_awaited: self.said_pieces == 0 || self.has_live_text,
        };
        self.said_pieces += 1;
        let model = self.model.clone();
        let Some(vits) = model.vits.as_ref().filter(|_| !self.runs_onnx) else {
            return self.say_with_onnx(io, &sentence).await;
        };
        let mut synthesis = Synthesis::start(vits, io, &sentence).await?;
        while !self.is_at_limit()
            && let Some(chunk) = synthesis.next_chunk().await?
        {
            self.send(io, chunk.as_floats()?).await;
        }
        Ok(())
    }

    /// The file draws its own noise, and gives the whole sentence at once.
    async fn say_with_onnx(&mut self, io: &Io, sentence: &Sentence<'_>) -> Result<()> {
        let Sentence {
            ids,
            noise_scale,
            length_scale,
            noise_w,
            ..
        } = *sentence;
        let mut inputs = vec![
            (vec![1, ids.len()], Rows::ids(1, ids.into())),
            (vec![1], Rows::ids(1, vec![ids.len() as i32])),
            (
                vec![3],
                Rows::floats(1, vec![noise_scale, length_scale, noise_w]),
            ),
        ];
        inputs.extend(sentence.speaker.map(|id| (vec![1], Rows::ids(1, vec![id]))));
        let outputs = io.run(self.model.network, inputs).await;
        let audio = outputs.first().filter(|audio| !audio.is_empty());
        let audio = audio.ok_or_else(|| Error::failed("the voice's network gave no audio"))?;
        self.send(io, audio.as_floats()?).await;
        Ok(())
    }

    async fn send(&mut self, io: &Io, samples: &[f32]) {
        let allowed = &samples[..samples.len().min(self.most_samples - self.sent_samples)];
        self.sent_samples += allowed.len();
        io.send(self.model.audio, Rows::floats(1, allowed.into()))
            .await;
    }

    fn is_at_limit(&self) -> bool {
        self.sent_samples == self.most_samples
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
