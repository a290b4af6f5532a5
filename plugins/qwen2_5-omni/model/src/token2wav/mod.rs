//! The `token2wav` stage: a flow from noise to the mel, and a vocoder.

mod dit;
mod flow;
mod snake;
mod speaker;
mod vocoder;

use flow::{Flow, RowSelection};
use plugin_api::{Blueprint, Fields, Finish, Io, PortId, PortKind, Received, Result, Rows};
pub use snake::examples;
use vocoder::{Stream, Vocoder};

use crate::config::Token2WavConfig;
use crate::settings::Settings;
use crate::voices::Voices;

pub const SAMPLE_RATE: u32 = 24_000;

pub struct Token2Wav {
    flow: Flow,
    vocoder: Vocoder,
    frames_per_code: usize,
    /// A stream's chunks, in the flow's blocks. Each is one longer than the last.
    first_chunk: usize,
    max_chunk: usize,
    look_ahead: usize,
    codes: PortId,
    audio: PortId,
}

/// The talker's codes, once for each frame.
struct Codes {
    frames: Vec<i32>,
    finish: Option<Finish>,
}

impl Token2Wav {
    pub fn load(
        config: &Token2WavConfig,
        options: &Fields,
        voices: &Voices,
        blueprint: &mut Blueprint,
        codes: PortId,
    ) -> Self {
        let audio = blueprint.port("audio", PortKind::Audio);
        let stage = blueprint.stage("token2wav", &[codes], &[audio]);
        let declared = &mut blueprint.stages[stage.0];
        // A chunk's size changes its sound, so the schedule is fixed.
        (
            declared.is_for_speech,
            declared.is_unpaced,
            declared.has_unbounded_inputs,
        ) = (true, true, true);
        let max_chunk = options.count("max_chunk_blocks").unwrap_or(4);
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
                .unwrap_or(2)
                .min(max_chunk),
            max_chunk,
            look_ahead: options.count("look_ahead_blocks").unwrap_or(1),
            codes,
            audio,
        }
    }

    pub async fn run(&self, io: &Io, settings: &Settings, voice: usize) -> Result<Finish> {
        let (mut codes, mut vocoder) = (
            Codes {
                frames: Vec::new(),
                finish: None,
            },
            self.vocoder.stream(),
        );
        let take = RowSelection {
            seed: settings.seed,
            voice,
        };
        if settings.is_streamed {
            self.stream(io, take, &mut codes, &mut vocoder).await?;
        } else {
            self.receive(io, &mut codes, usize::MAX).await?;
            let mel = self.flow.whole(io, take, &codes.frames).await?;
            self.vocode(io, &mut vocoder, &mel, true).await?;
        }
        Ok(codes.finish.unwrap_or_default())
    }

    /// Each chunk is solved with some blocks after it, which are then thrown away.
    async fn stream(
        &self,
        io: &Io,
        take: RowSelection,
        codes: &mut Codes,
        vocoder: &mut Stream<'_>,
    ) -> Result<()> {
        let (lanes, ahead) = (
            self.flow.carried_lanes(io).await,
            self.look_ahead * self.flow.block,
        );
        let mut done = 0;
        for blocks in self.first_chunk.. {
            let wanted = done + blocks.min(self.max_chunk) * self.flow.block + ahead;
            self.receive(io, codes, wanted).await?;
            // A window that cannot be filled is the last, and all of it is kept.
            let (end, is_last) = (wanted.min(codes.frames.len()), codes.frames.len() < wanted);
            let unkept = if is_last { 0 } else { ahead };
            let mel = self
                .flow
                .carried(io, &lanes, take, &codes.frames, done..end, unkept)
                .await?;
            self.vocode(io, vocoder, &mel, is_last).await?;
            if is_last {
                break;
            }
            done = end - unkept;
        }
        Ok(())
    }

    async fn receive(&self, io: &Io, codes: &mut Codes, frames: usize) -> Result<()> {
        while codes.frames.len() < frames && codes.finish.is_none() {
            match io.receive(self.codes).await? {
                Received::Rows(more) => codes.frames.extend(
                    more.as_ids()?
                        .iter()
                        .flat_map(|&code| vec![code; self.frames_per_code]),
                ),
                Received::End(finish) => codes.finish = Some(finish),
                Received::Text(_) => unreachable!("the port carries ids"),
            }
        }
        Ok(())
    }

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
            let is_over = pieces.peek().is_none();
            // Clamped here and not in the graph, where it would hide an infinite sample from the host's check.
            let samples = vocoder
                .push(io, piece, is_last && is_over)
                .await?
                .into_iter()
                .map(|sample| sample.clamp(-1.0, 1.0));
            io.send(self.audio, Rows::floats(1, samples.collect()))
                .await;
            if is_over {
                return Ok(());
            }
        }
    }
}
