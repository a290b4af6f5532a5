//! The `token2wav` stage: a flow from noise to the mel, and a vocoder.

mod dit;
mod flow;
mod snake;
mod speaker;
mod vocoder;

use flow::{Conditions, Flow};
use plugin_api::{Blueprint, Fields, Finish, Io, Next, Port, Result};
pub use snake::examples;
use vocoder::{Stream, Vocoder};

use crate::config::Token2WavConfig;
use crate::settings::Settings;
use crate::voices::Voices;

/// The rate of the vocoder's output, which no config states.
pub const SAMPLE_RATE: u32 = 24_000;

const DEFAULT_FIRST_CHUNK_BLOCKS: usize = 2;
const DEFAULT_MAX_CHUNK_BLOCKS: usize = 4;
const DEFAULT_LOOK_AHEAD_BLOCKS: usize = 1;

/// Turns the talker's codes into audio.
pub struct Token2Wav {
    flow: Flow,
    vocoder: Vocoder,
    frames_per_code: usize,
    /// A stream's first chunk, in the flow's blocks. Each later chunk is one block longer, up to
    /// `max_chunk`.
    first_chunk: usize,
    max_chunk: usize,
    look_ahead: usize,
    codes: Port<Vec<i32>>,
    audio: Port<Vec<f32>>,
}

/// The talker's codes, once for each frame.
#[derive(Default)]
struct Codes {
    frames: Vec<i32>,
    finish: Option<Finish>,
}

impl Token2Wav {
    /// Declares the stage, its audio port and its programs.
    pub fn load(
        config: &Token2WavConfig,
        options: &Fields,
        voices: &Voices,
        blueprint: &mut Blueprint,
        codes: Port<Vec<i32>>,
    ) -> Self {
        let audio = Port::audio(blueprint, "audio");
        let stage = blueprint.stage("token2wav", &[codes.id()], &[audio.id()]);
        let declared = &mut blueprint.stages[stage.0];
        declared.is_for_speech = true;
        // A chunk's size changes its sound, so the schedule is fixed.
        declared.is_unpaced = true;
        declared.has_unbounded_inputs = true;
        let max_chunk = options
            .count("max_chunk_blocks")
            .unwrap_or(DEFAULT_MAX_CHUNK_BLOCKS);
        Self {
            flow: Flow::load(&config.dit_config, options, voices, blueprint, stage),
            vocoder: Vocoder::load(
                &config.bigvgan_config,
                config.dit_config.mel_dim,
                blueprint,
                stage,
            ),
            frames_per_code: config.dit_config.repeats,
            first_chunk: options
                .count("first_chunk_blocks")
                .unwrap_or(DEFAULT_FIRST_CHUNK_BLOCKS)
                .min(max_chunk),
            max_chunk,
            look_ahead: options
                .count("look_ahead_blocks")
                .unwrap_or(DEFAULT_LOOK_AHEAD_BLOCKS),
            codes,
            audio,
        }
    }

    /// Runs the stage for one request. `voice` is an index into [`Voices`].
    pub async fn run(&self, io: &Io, settings: &Settings, voice: usize) -> Result<Finish> {
        let mut codes = Codes::default();
        let mut vocoder = self.vocoder.stream();
        let conditions = Conditions {
            seed: settings.seed,
            voice,
        };
        if settings.is_streamed {
            self.stream(io, conditions, &mut codes, &mut vocoder)
                .await?;
        } else {
            self.receive(io, &mut codes, usize::MAX).await?;
            let mel = self.flow.solve_whole(io, conditions, &codes.frames).await?;
            self.vocode(io, &mut vocoder, &mel, true).await?;
        }
        Ok(codes.finish.unwrap_or_default())
    }

    /// Each chunk is solved with some blocks after it, which are then thrown away.
    async fn stream(
        &self,
        io: &Io,
        conditions: Conditions,
        codes: &mut Codes,
        vocoder: &mut Stream<'_>,
    ) -> Result<()> {
        let lanes = self.flow.stream_lanes(io).await;
        let ahead = self.look_ahead * self.flow.block;
        let mut done = 0;
        for blocks in self.first_chunk.. {
            let wanted = done + blocks.min(self.max_chunk) * self.flow.block + ahead;
            self.receive(io, codes, wanted).await?;
            // A window that cannot be filled is the last, and all of it is kept.
            let end = wanted.min(codes.frames.len());
            let is_last = codes.frames.len() < wanted;
            let provisional = if is_last { 0 } else { ahead };
            let mel = self
                .flow
                .solve_chunk(
                    io,
                    &lanes,
                    conditions,
                    &codes.frames,
                    done..end,
                    provisional,
                )
                .await?;
            self.vocode(io, vocoder, &mel, is_last).await?;
            if is_last {
                break;
            }
            done = end - provisional;
        }
        Ok(())
    }

    /// Waits until there are codes for so many `frames`, or the talker has ended.
    async fn receive(&self, io: &Io, codes: &mut Codes, frames: usize) -> Result<()> {
        while codes.frames.len() < frames && codes.finish.is_none() {
            match self.codes.receive(io).await? {
                Next::Data(more) => {
                    for code in more {
                        codes
                            .frames
                            .extend(std::iter::repeat_n(code, self.frames_per_code));
                    }
                }
                Next::End(finish) => codes.finish = Some(finish),
            }
        }
        Ok(())
    }

    /// Sends the audio of more mel frames, a bounded piece at a time.
    async fn vocode(
        &self,
        io: &Io,
        vocoder: &mut Stream<'_>,
        mel: &[f32],
        is_last: bool,
    ) -> Result<()> {
        let mut pieces = mel.chunks(self.vocoder.piece_values()).peekable();
        loop {
            let piece = pieces.next().unwrap_or_default();
            let is_last_piece = pieces.peek().is_none();
            let mut samples = vocoder.push(io, piece, is_last && is_last_piece).await?;
            // Clamped here and not in the graph, where it would hide an infinite sample from the
            // host's check.
            for sample in &mut samples {
                *sample = sample.clamp(-1.0, 1.0);
            }
            self.audio.send(io, samples).await;
            if is_last_piece {
                return Ok(());
            }
        }
    }
}
