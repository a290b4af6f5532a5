//! One request: each sentence is spoken as soon as it has arrived.

use std::sync::Arc;

use plugin_api::text::Sentences;
use plugin_api::{Error, Finish, FinishReason, Io, Received, Request, Result, Rows};

use crate::Piper;

/// VITS has no tokens, so `max_new_tokens` counts frames of this length, which is that of the codec models' frames.
const FRAME_MILLISECONDS: usize = 80;
/// Ten minutes. With `ignore_eos` nothing else ends the speech.
const MOST_REPEATED_FRAMES: usize = 7_500;
pub const SILENCE_SECONDS: f32 = 0.2;

pub struct Speech {
    model: Arc<Piper>,
    io: Io,
    /// Noise, length and the noise in lengths, as the network takes them.
    scales: [f32; 3],
    speaker: Option<i32>,
    silence_samples: usize,
    frame_samples: usize,
    most_samples: usize,
    /// The text is said again and again up to the limit, so that a benchmark times real work.
    repeats: bool,
    sent_samples: usize,
}

impl Speech {
    pub fn new(model: Arc<Piper>, request: &Request, io: Io) -> Result<Self> {
        let repeated_frames = request.max_new_tokens.filter(|_| request.ignore_eos);
        if repeated_frames.is_some_and(|frames| frames > MOST_REPEATED_FRAMES) {
            let problem = format!("must be at most {MOST_REPEATED_FRAMES} with `ignore_eos`");
            return Err(Error::invalid("max_new_tokens", problem));
        }
        let (fields, trained) = (request.fields.or(&model.defaults), &model.voice.inference);
        let (rate, speed) = (model.voice.audio.sample_rate as usize, request.speed.unwrap_or(1.0));
        let length_scale = fields.number("length_scale").unwrap_or(trained.length_scale) / speed;
        let silence = fields.number("sentence_silence").unwrap_or(SILENCE_SECONDS) / speed;
        let frame_samples = rate * FRAME_MILLISECONDS / 1000;
        Ok(Self {
            scales: [
                fields.number("noise_scale").unwrap_or(trained.noise_scale),
                // The network's memory grows with it, so `speed` may not multiply the field's own limit.
                length_scale.min(4.0 * trained.length_scale.max(1.0)),
                fields.number("noise_w").unwrap_or(trained.noise_w),
            ],
            speaker: model.voice.speaker_id(request.voice.as_deref()),
            silence_samples: (silence * rate as f32).round() as usize,
            frame_samples,
            most_samples: request.max_new_tokens.map_or(usize::MAX, |frames| frames.saturating_mul(frame_samples)),
            repeats: repeated_frames.is_some(),
            sent_samples: 0,
            model,
            io,
        })
    }

    pub async fn run(mut self) -> Result<Finish> {
        let (mut sentences, mut spoken, mut has_ended) = (Sentences::default(), Vec::new(), false);
        while !has_ended {
            let complete = match self.io.receive(self.model.text).await? {
                Received::Text(text) => sentences.push(&text),
                Received::End(_) => {
                    has_ended = true;
                    Vec::from_iter(sentences.finish())
                }
                Received::Rows(_) => return Err(Error::failed("expected text from the port, got rows")),
            };
            for sentence in complete {
                let phonemes = self.io.blocking(|| self.model.phonemizer.phonemes(&sentence)).await?;
                for ids in self.model.voice.pieces(&phonemes) {
                    let reason = self.say(&ids).await?;
                    spoken.push(ids);
                    if reason == FinishReason::Length {
                        return Ok(self.finish(reason, &spoken));
                    }
                }
            }
        }
        if spoken.is_empty() {
            return Err(Error::invalid("input", "has nothing that this voice can pronounce"));
        }
        if !self.repeats {
            return Ok(self.finish(FinishReason::Stop, &spoken));
        }
        for ids in spoken.iter().cycle() {
            if self.say(ids).await? == FinishReason::Length {
                break;
            }
        }
        Ok(self.finish(FinishReason::Length, &spoken))
    }

    /// Sends one piece, after a silence unless it is the first. Gives `Length` once the limit is reached.
    async fn say(&mut self, ids: &[i32]) -> Result<FinishReason> {
        let mut inputs = vec![
            (vec![1, ids.len()], Rows::ids(1, ids.into())),
            (vec![1], Rows::ids(1, vec![ids.len() as i32])),
            (vec![3], Rows::floats(1, self.scales.into())),
        ];
        inputs.extend(self.speaker.map(|id| (vec![1], Rows::ids(1, vec![id]))));
        let outputs = self.io.run(self.model.network, inputs).await;
        let audio = outputs.first().filter(|audio| !audio.is_empty());
        let audio = audio.ok_or_else(|| Error::failed("the voice's network gave no audio"))?.as_floats()?;

        let mut samples = vec![0.0; if self.sent_samples == 0 { 0 } else { self.silence_samples }];
        samples.extend(audio);
        samples.truncate(self.most_samples - self.sent_samples);
        self.sent_samples += samples.len();
        self.io.send(self.model.audio, Rows::floats(1, samples)).await;
        Ok(if self.sent_samples == self.most_samples { FinishReason::Length } else { FinishReason::Stop })
    }

    fn finish(&self, reason: FinishReason, spoken: &[Vec<i32>]) -> Finish {
        let input_tokens = spoken.iter().map(Vec::len).sum();
        Finish { reason, input_tokens, output_tokens: self.sent_samples.div_ceil(self.frame_samples) }
    }
}
