//! The flow, which turns each piece's codes into a mel by solving an ODE from noise. The clip's codes and mel come
//! first, and the solution goes on from them.

mod condition;
mod dit;
mod solver;

use std::ops::Range;

use condition::Conditioner;
use plugin_api::mel::Mel;
use plugin_api::random::Stream;
use plugin_api::{Blueprint, Fields, Finish, Io, Lane, Received, Result, Rows};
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

pub struct Flow {
    conditioner: Conditioner,
    solver: Solver,
    mel: Mel,
    frames_per_code: usize,
    /// In codes. A streamed frame sees its own chunk and those before.
    chunk: usize,
    ports: Ports,
}

/// What the pieces of one request share.
struct Voice {
    codes: Vec<i32>,
    /// As many frames as the codes cover.
    mel: Vec<f32>,
    speaker: Rows,
    noise: Stream,
}

struct Piece {
    /// The clip's, and then those of the talker so far.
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
            &[ports.codes, ports.flow_prompt, ports.speaker],
            &[ports.mel],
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
                self.stream(
                    io,
                    &voice,
                    &mut piece,
                    &format!("{} {}", settings.clip.hash, settings.flow_seed),
                )
                .await?;
            } else {
                self.whole(io, &voice, &mut piece, settings.speed).await?;
            }
            if let Some(Ending::Last(finish)) = piece.ending {
                return Ok(finish);
            }
        }
    }

    async fn voice(&self, io: &Io, settings: &Settings) -> Result<Voice> {
        let analyse = async {
            Ok(vec![
                io.blocking(|| features::mel(&settings.clip, self.mel))
                    .await?,
            ])
        };
        let mel = io
            .cached(&settings.clip.hash, &[], analyse)
            .await?
            .remove(0);
        let codes = io
            .receive_rows(self.ports.flow_prompt)
            .await?
            .as_ids()?
            .to_vec();
        Ok(Voice {
            mel: mel.as_floats()?[..codes.len() * self.frames_per_code * self.mel.bands].into(),
            codes,
            speaker: io.receive_rows(self.ports.speaker).await?,
            noise: Stream::seeded(settings.flow_seed, "flow"),
        })
    }

    /// Every frame sees every other.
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
        let (chunk, ahead) = (self.chunk, self.conditioner.look_ahead);
        let lanes: Vec<_> = (0..=self.solver.lanes()).map(|_| io.lane()).collect();
        // No word of the text reaches these codes' frames.
        let mut done = voice.codes.len().saturating_sub(ahead) / chunk * chunk;
        let reserve = |codes: usize| {
            let spoken = codes
                .saturating_sub(voice.codes.len())
                .max(1)
                .next_multiple_of(RESERVED_CHUNKS * chunk);
            self.solver
                .reserve(io, (voice.codes.len() + spoken) * self.frames_per_code)
        };
        reserve(0).await;
        let solve_clip = async {
            for start in (0..done).step_by(CHUNKS_PER_CALL * chunk) {
                self.solve(
                    io,
                    &lanes,
                    voice,
                    &voice.codes,
                    start..done.min(start + CHUNKS_PER_CALL * chunk),
                )
                .await?;
            }
            Ok(Vec::new())
        };
        io.cached(key, &lanes, solve_clip).await?;

        loop {
            self.receive(io, piece, done + chunk + ahead.max(1)).await?;
            let end = if piece.ending.is_some() {
                piece.codes.len()
            } else {
                done + chunk
            };
            reserve(end).await;
            let mel = self
                .solve(io, &lanes, voice, &piece.codes, done..end)
                .await?;
            let of_clip = voice
                .mel
                .len()
                .saturating_sub(done * self.frames_per_code * self.mel.bands);
            self.send(io, &mel[of_clip.min(mel.len())..], piece.ending.is_some())
                .await;
            if piece.ending.is_some() {
                return Ok(());
            }
            done = end;
        }
    }

    /// The frames of the next codes in a stream. The first lane is the conditioner's.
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
        let each = self.frames_per_code * self.mel.bands;
        (codes.start * each..codes.end * each)
            .map(|index| voice.noise.normal(index))
            .collect()
    }

    /// Until the piece has so many codes, or has ended.
    async fn receive(&self, io: &Io, piece: &mut Piece, wanted: usize) -> Result<()> {
        while piece.codes.len() < wanted && piece.ending.is_none() {
            match io.receive(self.ports.codes).await? {
                Received::Rows(code) if code.as_ids()? == [NEXT_PIECE] => {
                    piece.ending = Some(Ending::NextPiece)
                }
                Received::Rows(code) => piece.codes.extend(code.as_ids()?),
                Received::End(finish) => piece.ending = Some(Ending::Last(finish)),
                Received::Text(_) => unreachable!("the port carries ids"),
            }
        }
        Ok(())
    }

    async fn send(&self, io: &Io, mel: &[f32], ends_piece: bool) {
        let mut flagged: Vec<_> = mel
            .chunks(self.mel.bands)
            .flat_map(|frame| frame.iter().copied().chain([0.0]))
            .collect();
        if let Some(flag) = flagged.last_mut().filter(|_| ends_piece) {
            *flag = 1.0;
        }
        io.send(self.ports.mel, Rows::floats(self.mel.bands + 1, flagged))
            .await;
    }
}

/// Linear interpolation between the frames' centres, to `frames / speed` of them.
fn stretch(mel: &[f32], bands: usize, speed: f32) -> Vec<f32> {
    let frames = mel.len() / bands;
    // By way of its digits, since 1.2 in f32 is a little more, and 60 frames would become 49.
    let speed: f64 = speed.to_string().parse().unwrap_or(speed.into());
    let wanted = ((frames as f64 / speed) as usize).max(1);
    let frame = |index: usize| {
        let place = ((index as f64 + 0.5) * frames as f64 / wanted as f64 - 0.5).max(0.0);
        let [before, after] =
            [0, 1].map(|next| &mel[(place as usize + next).min(frames - 1) * bands..][..bands]);
        before
            .iter()
            .zip(after)
            .map(move |(before, after)| before + place.fract() as f32 * (after - before))
    };
    (0..wanted).flat_map(frame).collect()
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
