//! The flow, which turns each piece's codes into a mel by solving an ODE from noise. The clip's
//! codes and mel come first, and the solution goes on from them.

mod condition;
mod dit;
mod solver;

use std::ops::Range;

use condition::Conditioner;
use plugin_api::mel::Mel;
use plugin_api::random::Stream;
use plugin_api::{Blueprint, Fields, Finish, Io, Lane, Next, Result, Rows};
use solver::Solver;

use crate::clip::features;
use crate::config::Config;
use crate::settings::Settings;
use crate::{NEXT_PIECE, Ports};

/// A stream's caches take 90 MB for each second of its clip.
const WANTED_CACHE_BYTES: usize = 8 << 30;
/// A stream reserves memory for this many chunks at a time.
const RESERVED_CHUNKS: usize = 10;
/// A batch is not interrupted, so a clip's chunks are solved a few at a time.
const CHUNKS_PER_CALL: usize = 2;

/// The `flow` stage.
pub struct Flow {
    conditioner: Conditioner,
    solver: Solver,
    mel: Mel,
    frames_per_code: usize,
    /// The codes in a chunk. A streamed frame attends to its own chunk and to earlier ones.
    chunk: usize,
    ports: Ports,
}

/// What the pieces of one request share.
struct Voice {
    codes: Vec<i32>,
    /// The clip's mel, cut to the frames that the clip's codes cover.
    mel: Vec<f32>,
    speaker: Rows,
    noise: Stream,
}

/// The codes of one piece of the text, as they arrive.
struct Piece {
    /// The clip's codes, and then the talker's codes so far.
    codes: Vec<i32>,
    ending: Option<Ending>,
}

enum Ending {
    NextPiece,
    Last(Finish),
}

impl Flow {
    pub(crate) fn load(
        config: &Config,
        options: &Fields,
        blueprint: &mut Blueprint,
        ports: Ports,
    ) -> Self {
        let stage = blueprint.stage(
            "flow",
            &[ports.codes.id(), ports.flow_prompt.id(), ports.speaker.id()],
            &[ports.mel.id()],
        );
        blueprint.stages[stage.0].wanted_cache_bytes = Some(WANTED_CACHE_BYTES);
        let flow = &config.flow;
        Self {
            conditioner: Conditioner::load(flow, blueprint, stage),
            solver: Solver::load(flow, options, blueprint, stage),
            mel: config.mel,
            frames_per_code: flow.token_mel_ratio,
            chunk: flow.decoder.estimator.static_chunk_size / flow.token_mel_ratio,
            ports,
        }
    }

    pub async fn run(&self, io: &Io, settings: &Settings) -> Result<Finish> {
        let voice = self.voice(io, settings).await?;
        loop {
            let mut piece = Piece {
                codes: voice.codes.clone(),
                ending: None,
            };
            if settings.is_streamed {
                let key = format!("{} {}", settings.clip.hash, settings.flow_seed);
                self.stream(io, &voice, &mut piece, &key).await?;
            } else {
                self.whole(io, &voice, &mut piece, settings.speed).await?;
            }
            if let Some(Ending::Last(finish)) = piece.ending {
                return Ok(finish);
            }
        }
    }

    async fn voice(&self, io: &Io, settings: &Settings) -> Result<Voice> {
        let analyse = io.blocking(|| features::mel(&settings.clip, self.mel));
        let mel = io.cached_rows(&settings.clip.hash, analyse).await?;
        let codes = self.ports.flow_prompt.receive_data(io).await?;
        let covered = codes.len() * self.values_per_code();
        Ok(Voice {
            mel: mel.as_floats()?[..covered].into(),
            codes,
            speaker: self.ports.speaker.receive_data(io).await?,
            noise: Stream::seeded(settings.flow_seed, "flow"),
        })
    }

    /// The floats in the mel frames of one code.
    fn values_per_code(&self) -> usize {
        self.frames_per_code * self.mel.bands
    }

    /// Solves a piece at once, with every frame attending to every other.
    async fn whole(
        &self,
        io: &Io,
        voice: &Voice,
        piece: &mut Piece,
        speed: Option<f32>,
    ) -> Result<()> {
        self.receive(io, piece, usize::MAX).await?;
        let condition = self
            .conditioner
            .rows(io, &io.lane(), voice, &piece.codes, 0..piece.codes.len())
            .await?;
        let noise = io
            .blocking(|| self.noise(voice, 0..piece.codes.len()))
            .await;
        let mut mel = self
            .solver
            .whole(io, noise, &condition)
            .await?
            .split_off(voice.mel.len());
        if let Some(speed) = speed {
            mel = stretch(&mel, self.mel.bands, speed);
        }
        self.send(io, &mel, true).await;
        Ok(())
    }

    /// Each chunk is solved once, when its codes and their look-ahead have come.
    async fn stream(&self, io: &Io, voice: &Voice, piece: &mut Piece, key: &str) -> Result<()> {
        let chunk = self.chunk;
        let ahead = self.conditioner.look_ahead;
        let lanes: Vec<_> = (0..=self.solver.lanes()).map(|_| io.lane()).collect();
        // The frames of the clip's first chunks do not depend on the text, so their state is
        // cached.
        let mut done = voice.codes.len().saturating_sub(ahead) / chunk * chunk;
        self.reserve(io, voice, 0).await;
        let solve_clip = async {
            for start in (0..done).step_by(CHUNKS_PER_CALL * chunk) {
                let end = done.min(start + CHUNKS_PER_CALL * chunk);
                self.solve(io, &lanes, voice, &voice.codes, start..end)
                    .await?;
            }
            Ok(())
        };
        io.cached_state(key, &lanes, solve_clip).await?;

        loop {
            // A chunk that is all clip gives no audio, so it is solved together with the next.
            let chunk_end = (done.max(voice.codes.len()) + 1).next_multiple_of(chunk);
            self.receive(io, piece, chunk_end + ahead.max(1)).await?;
            let end = if piece.ending.is_some() {
                piece.codes.len()
            } else {
                chunk_end
            };
            self.reserve(io, voice, end).await;
            let mel = self
                .solve(io, &lanes, voice, &piece.codes, done..end)
                .await?;
            let clip_values = voice
                .mel
                .len()
                .saturating_sub(done * self.values_per_code());
            self.send(
                io,
                &mel[clip_values.min(mel.len())..],
                piece.ending.is_some(),
            )
            .await;
            if piece.ending.is_some() {
                return Ok(());
            }
            done = end;
        }
    }

    /// Reserves the KV cache for a stream of `codes` codes, counting the clip's, rounded up.
    async fn reserve(&self, io: &Io, voice: &Voice, codes: usize) {
        let spoken = codes.saturating_sub(voice.codes.len()).max(1);
        let spoken = spoken.next_multiple_of(RESERVED_CHUNKS * self.chunk);
        let frames = (voice.codes.len() + spoken) * self.frames_per_code;
        self.solver.reserve(io, frames).await;
    }

    /// Gives the frames of the next codes in a stream. The first lane is the conditioner's.
    async fn solve(
        &self,
        io: &Io,
        lanes: &[Lane],
        voice: &Voice,
        codes: &[i32],
        next: Range<usize>,
    ) -> Result<Vec<f32>> {
        let condition = self
            .conditioner
            .rows(io, &lanes[0], voice, codes, next.clone())
            .await?;
        self.solver
            .chunks(io, &lanes[1..], self.noise(voice, next), &condition)
            .await
    }

    fn noise(&self, voice: &Voice, codes: Range<usize>) -> Vec<f32> {
        let each = self.values_per_code();
        (codes.start * each..codes.end * each)
            .map(|index| voice.noise.normal(index))
            .collect()
    }

    /// Receives codes until the piece has `wanted` of them, or has ended.
    async fn receive(&self, io: &Io, piece: &mut Piece, wanted: usize) -> Result<()> {
        while piece.codes.len() < wanted && piece.ending.is_none() {
            match self.ports.codes.receive(io).await? {
                Next::Data(codes) if codes == [NEXT_PIECE] => {
                    piece.ending = Some(Ending::NextPiece)
                }
                Next::Data(codes) => piece.codes.extend(codes),
                Next::End(finish) => piece.ending = Some(Ending::Last(finish)),
            }
        }
        Ok(())
    }

    /// Sends frames to the vocoder, each with the flag that marks the last frame of a piece.
    async fn send(&self, io: &Io, mel: &[f32], ends_piece: bool) {
        let mut flagged = Vec::new();
        for frame in mel.chunks(self.mel.bands) {
            flagged.extend(frame);
            flagged.push(0.0);
        }
        if ends_piece && let Some(flag) = flagged.last_mut() {
            *flag = 1.0;
        }
        self.ports.mel.send(io, flagged).await;
    }
}

/// Linear interpolation between the frames' centres, to `frames / speed` of them.
fn stretch(mel: &[f32], bands: usize, speed: f32) -> Vec<f32> {
    let frames = mel.len() / bands;
    // The speed is widened through its decimal digits, since 1.2 in f32 is a little more than 1.2,
    // and 60 frames would become 49.
    let speed: f64 = speed.to_string().parse().unwrap_or(speed.into());
    let wanted = ((frames as f64 / speed) as usize).max(1);
    let frame = |index: usize| &mel[index.min(frames - 1) * bands..][..bands];
    let mut stretched = Vec::with_capacity(wanted * bands);
    for index in 0..wanted {
        let position = ((index as f64 + 0.5) * frames as f64 / wanted as f64 - 0.5).max(0.0);
        let left = position as usize;
        let fraction = position.fract() as f32;
        for (before, after) in frame(left).iter().zip(frame(left + 1)) {
            stretched.push(before + fraction * (after - before));
        }
    }
    stretched
}

#[cfg(test)]
mod tests {
    use super::stretch;

    /// The values are those of PyTorch's `interpolate(mode="linear")`.
    #[test]
    fn speed_resizes_the_mel_between_frame_centres() {
        let mel = [0.0, 10.0, 4.0, 10.0, 8.0, 18.0, 0.0, 2.0];
        assert_eq!(stretch(&mel, 2, 2.0), [2.0, 10.0, 4.0, 10.0]);
        assert_eq!(
            stretch(&[0.0, 4.0, 12.0], 1, 0.5),
            [0.0, 1.0, 3.0, 6.0, 10.0, 12.0]
        );
        assert_eq!(stretch(&[0.0, 4.0], 1, 4.0), [2.0]);
        assert_eq!(stretch(&[0.0; 60], 1, 1.2).len(), 50);
    }
}
