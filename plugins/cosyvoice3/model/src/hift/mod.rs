//! HiFT, the vocoder. It predicts each mel frame's pitch, makes a harmonic source from that, and shapes the source into
//! speech. However the mel is cut up, the samples are the same.

mod body;
pub mod istft;
mod layers;
pub mod source;

use body::Body;
use plugin_api::blueprint::Traits;
use plugin_api::layers::{CausalConv, linear};
use plugin_api::op::{Extent, Op, Unary};
use plugin_api::random::Stream;
use plugin_api::{
    Blueprint, Finish, Graph, Host, Io, Kind, Lane, ProgramId, Received, Result, Rows, Scope,
    Value, WeightFormat,
};

use crate::config::{Config, HiftConfig};
use crate::{Ports, files};

/// The later frames that a frame's pitch depends on.
const PITCH_LOOK_AHEAD: usize = 3;
const FRAMES_PER_CALL: usize = 25;

pub struct Hift {
    config: HiftConfig,
    pitch: ProgramId,
    source: ProgramId,
    /// The body, for a piece's first frames and for its later ones.
    opening: ProgramId,
    later: ProgramId,
    ports: Ports,
}

/// One piece's state.
struct Piece {
    lane: Lane,
    noise: Stream,
    /// All that has come, and once that is all, zeros to look ahead into.
    mel: Vec<f32>,
    frames: usize,
    has_ended: bool,
    /// The frames that have their source, and those that have been spoken.
    sourced: usize,
    spoken: usize,
    /// The fundamental's phase. Its errors add up over the piece, so it is not left to a GPU's f32.
    turns: f64,
    /// From the start of the next STFT frame.
    source: Vec<f32>,
}

impl Hift {
    pub(crate) fn load(
        host: &Host,
        config: &Config,
        blueprint: &mut Blueprint,
        ports: Ports,
    ) -> Result<Self> {
        let stage = blueprint.stage("hift", &[ports.mel], &[ports.audio]);
        // The flow's chunks set the pace.
        blueprint.stages[stage.0].is_unpaced = true;
        let (config, mut scope) = (config.hift.clone(), Scope::file(files::HIFT));
        // A file that was saved in training holds the discriminator too.
        if host
            .tensors(files::HIFT)?
            .keys()
            .any(|name| name.starts_with("generator."))
        {
            scope = scope.at("generator");
        }
        let exact = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: false,
            batch_rows: 256,
        };
        let pitch = blueprint.program(stage, "pitch", exact, |g| {
            vec![pitch(g, &scope.at("f0_predictor"), &config)]
        });
        let source = blueprint.program(stage, "source", exact, |g| {
            vec![source::graph(g, &scope, &config)]
        });
        let body = Body::declare(blueprint, &scope, &config);
        let traits = Traits {
            lowest_format: WeightFormat::F16,
            batch_rows: 2 * FRAMES_PER_CALL + 8,
            ..exact
        };
        let [opening, later] =
            [("vocode_opening", true), ("vocode", false)].map(|(name, is_opening)| {
                blueprint.program(stage, name, traits, |g| vec![body.graph(g, is_opening)])
            });
        Ok(Self {
            config,
            pitch,
            source,
            opening,
            later,
            ports,
        })
    }

    pub async fn run(&self, io: &Io, seed: i64) -> Result<Finish> {
        let bands = self.config.in_channels;
        // A frame's last STFT frames reach into the next frame's source.
        let look_ahead = self.config.conv_pre_look_right.max(PITCH_LOOK_AHEAD + 1);
        let start = || Piece {
            lane: io.lane(),
            noise: Stream::seeded(seed, "source"),
            mel: Vec::new(),
            frames: 0,
            has_ended: false,
            sourced: 0,
            spoken: 0,
            turns: 0.0,
            source: Vec::new(),
        };
        let mut piece = start();
        loop {
            let flagged = match io.receive(self.ports.mel).await? {
                Received::Rows(flagged) => flagged,
                Received::End(finish) => return Ok(finish),
                Received::Text(_) => unreachable!("the port carries rows"),
            };
            piece.mel.extend(
                flagged
                    .as_floats()?
                    .chunks(bands + 1)
                    .flat_map(|frame| &frame[..bands]),
            );
            piece.frames += flagged.len();
            piece.has_ended = flagged.as_floats()?.last() == Some(&1.0);
            let ready = if piece.has_ended {
                piece.frames
            } else {
                piece.frames.saturating_sub(look_ahead)
            };
            if piece.has_ended {
                piece.mel.resize((piece.frames + look_ahead) * bands, 0.0);
            }
            while piece.spoken < ready {
                let (left, next) = (ready - piece.spoken, piece.spoken);
                let end = next + left.div_ceil(left.div_ceil(FRAMES_PER_CALL));
                self.make_source(io, &mut piece, end + 1).await?;
                io.send(self.ports.audio, self.vocode(io, &mut piece, end).await?)
                    .await;
            }
            if piece.has_ended {
                piece = start();
            }
        }
    }

    fn mel(&self, piece: &Piece, frames: std::ops::Range<usize>) -> Rows {
        let bands = self.config.in_channels;
        Rows::floats(
            bands,
            piece.mel[frames.start * bands..frames.end * bands].into(),
        )
    }

    /// Up to the frame `end`. Past either end of the piece, the source is its own reflection.
    async fn make_source(&self, io: &Io, piece: &mut Piece, end: usize) -> Result<()> {
        let (frames, padding) = (
            piece.sourced..end.min(piece.frames),
            self.config.istft_params.n_fft / 2,
        );
        if !frames.is_empty() {
            let mel = self.mel(piece, frames.start..frames.end + PITCH_LOOK_AHEAD);
            let pitches = io.call(self.pitch, &piece.lane, vec![mel]).await.remove(0);
            let inputs = source::inputs(
                &self.config,
                pitches.as_floats()?,
                frames.start,
                &mut piece.turns,
                piece.noise,
            );
            let samples = io.call(self.source, &piece.lane, inputs).await.remove(0);
            if frames.start == 0 {
                piece
                    .source
                    .extend(samples.as_floats()?[1..=padding].iter().rev());
            }
            piece.source.extend(samples.as_floats()?);
            piece.sourced = frames.end;
        }
        if end > piece.frames {
            let reflection: Vec<_> = piece
                .source
                .iter()
                .rev()
                .skip(1)
                .take(padding)
                .copied()
                .collect();
            piece.source.extend(reflection);
        }
        Ok(())
    }

    async fn vocode(&self, io: &Io, piece: &mut Piece, end: usize) -> Result<Rows> {
        let (stft, is_opening) = (self.config.istft_params, piece.spoken == 0);
        // The STFT has one frame more than it has hops, and the opening takes that one.
        let hopped = (end - piece.spoken) * self.config.frame_samples()
            + if is_opening { stft.hop_len } else { 0 };
        let source = Rows::floats(
            stft.hop_len,
            piece.source[..hopped + stft.n_fft - stft.hop_len].into(),
        );
        piece.source.drain(..hopped);
        let mel = self.mel(piece, piece.spoken..end + self.config.conv_pre_look_right);
        let program = if is_opening { self.opening } else { self.later };
        let samples = io
            .call(program, &piece.lane, vec![mel, source])
            .await
            .remove(0);
        piece.spoken = end;

        let samples = samples.as_floats()?;
        let is_last = piece.has_ended && end == piece.frames;
        let kept = if is_opening { stft.n_fft / 2 } else { 0 }..if is_last {
            samples.len()
        } else {
            hopped
        };
        Ok(Rows::floats(1, samples[kept].into()))
    }
}

/// In hertz.
fn pitch(g: &mut Graph, scope: &Scope, config: &HiftConfig) -> Value {
    let (width, mel) = (
        config.f0_predictor.cond_channels,
        g.input(Kind::Floats, config.in_channels, Extent::Steps),
    );
    let own = g.trim_rows(mel, 0, PITCH_LOOK_AHEAD);
    g.label(own, "mel");
    let x = [0, 2, 4, 6, 8].into_iter().fold(mel, |x, layer| {
        let (scope, inputs) = (scope.at("condnet").at(layer), g.channels(x));
        let conv = match layer {
            0 => layers::looking_ahead(g.model, &scope, inputs, width, PITCH_LOOK_AHEAD),
            _ => layers::causal(g.model, &scope, inputs, CausalConv::new(width, 3)),
        };
        let x = g.op(Op::Conv1d(conv), &[x]);
        g.unary(Unary::Elu, x)
    });
    let signed = linear(g, &scope.at("classifier"), x, 1, true);
    let pitch = g.unary(Unary::LeakyRelu(-1.0), signed);
    g.label(pitch, "f0")
}
