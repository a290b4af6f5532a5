//! HiFT, the vocoder. It predicts each mel frame's pitch, makes a harmonic source from that, and
//! shapes the source into speech. However the mel is cut up, the samples are the same.

mod body;
pub mod istft;
mod layers;
pub mod source;

use std::ops::Range;

use body::{Body, BodyInputs};
use plugin_api::blueprint::Traits;
use plugin_api::layers::{CausalConv, linear};
use plugin_api::op::{Extent, Op, Unary};
use plugin_api::random::Stream;
use plugin_api::{
    Blueprint, Finish, Graph, Host, Io, Kind, Lane, Next, Program, Result, Scope, Value,
    WeightFormat,
};
use source::SourceInputs;

use crate::config::{Config, HiftConfig};
use crate::{Ports, files};

/// The later frames that a frame's pitch depends on.
const PITCH_LOOK_AHEAD: usize = 3;
const FRAMES_PER_CALL: usize = 25;

/// The `hift` stage.
pub struct Hift {
    config: HiftConfig,
    /// From mel frames and their look-ahead to each frame's pitch.
    pitch: Program<Vec<f32>, Vec<f32>>,
    source: Program<SourceInputs, Vec<f32>>,
    /// The body, for a piece's first frames.
    opening: Program<BodyInputs, Vec<f32>>,
    /// The body, for a piece's later frames.
    later: Program<BodyInputs, Vec<f32>>,
    ports: Ports,
}

/// The vocoder's state within one piece of the text.
struct Piece {
    lane: Lane,
    noise: Stream,
    /// All the frames so far. After the piece has ended, zeros follow them for the look-ahead.
    mel: Vec<f32>,
    /// How many frames have arrived.
    frames: usize,
    has_ended: bool,
    /// How many frames have their source.
    sourced: usize,
    /// How many frames have become audio.
    spoken: usize,
    /// The fundamental's phase. Its errors add up over the piece, so it is not left to a GPU's f32.
    turns: f64,
    /// The source's samples from the start of the next STFT frame.
    source: Vec<f32>,
}

impl Piece {
    fn new(io: &Io, seed: i64) -> Self {
        Self {
            lane: io.lane(),
            noise: Stream::seeded(seed, "source"),
            mel: Vec::new(),
            frames: 0,
            has_ended: false,
            sourced: 0,
            spoken: 0,
            turns: 0.0,
            source: Vec::new(),
        }
    }
}

impl Hift {
    pub(crate) fn load(
        host: &Host,
        config: &Config,
        blueprint: &mut Blueprint,
        ports: Ports,
    ) -> Result<Self> {
        let stage = blueprint.stage("hift", &[ports.mel.id()], &[ports.audio.id()]);
        // The flow's chunks set the pace.
        blueprint.stages[stage.0].is_unpaced = true;
        let config = config.hift.clone();
        let mut scope = Scope::file(files::HIFT);
        // A file that was saved in training holds the discriminator too.
        let tensors = host.tensors(files::HIFT)?;
        if tensors.keys().any(|name| name.starts_with("generator.")) {
            scope = scope.at("generator");
        }
        let exact = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: false,
            batch_rows: 256,
        };
        let pitch = Program::declare(blueprint, stage, "pitch", exact, |g| {
            let mel = g.input(Kind::Floats, config.in_channels, Extent::Steps);
            (
                mel,
                predict_pitch(g, &scope.at("f0_predictor"), &config, mel),
            )
        });
        let source = Program::declare(blueprint, stage, "source", exact, |g| {
            source::graph(g, &scope, &config)
        });
        let body = Body::declare(blueprint, &scope, &config);
        let traits = Traits {
            lowest_format: WeightFormat::F16,
            batch_rows: 2 * FRAMES_PER_CALL + 8,
            ..exact
        };
        let opening = Program::declare(blueprint, stage, "vocode_opening", traits, |g| {
            body.graph(g, true)
        });
        let later = Program::declare(blueprint, stage, "vocode", traits, |g| body.graph(g, false));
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
        let mut piece = Piece::new(io, seed);
        loop {
            let flagged = match self.ports.mel.receive(io).await? {
                Next::Data(flagged) => flagged,
                Next::End(finish) => return Ok(finish),
            };
            for frame in flagged.chunks(bands + 1) {
                piece.mel.extend(&frame[..bands]);
                piece.frames += 1;
            }
            piece.has_ended = flagged.last() == Some(&1.0);
            if piece.has_ended {
                piece.mel.resize((piece.frames + look_ahead) * bands, 0.0);
                let ready = piece.frames;
                self.speak(io, &mut piece, ready).await?;
                piece = Piece::new(io, seed);
            } else {
                let ready = piece.frames.saturating_sub(look_ahead);
                self.speak(io, &mut piece, ready).await?;
            }
        }
    }

    /// Sends the audio up to the frame `ready`, in calls of about equal length.
    async fn speak(&self, io: &Io, piece: &mut Piece, ready: usize) -> Result<()> {
        while piece.spoken < ready {
            let frames_left = ready - piece.spoken;
            let calls_left = frames_left.div_ceil(FRAMES_PER_CALL);
            let end = piece.spoken + frames_left.div_ceil(calls_left);
            self.make_source(io, piece, end + 1).await?;
            let samples = self.vocode(io, piece, end).await?;
            self.ports.audio.send(io, samples).await;
        }
        Ok(())
    }

    fn mel(&self, piece: &Piece, frames: Range<usize>) -> Vec<f32> {
        let bands = self.config.in_channels;
        piece.mel[frames.start * bands..frames.end * bands].to_vec()
    }

    /// Extends the source up to the frame `end`. Past either end of the piece, the source is its
    /// own reflection.
    async fn make_source(&self, io: &Io, piece: &mut Piece, end: usize) -> Result<()> {
        let frames = piece.sourced..end.min(piece.frames);
        let padding = self.config.istft_params.n_fft / 2;
        if !frames.is_empty() {
            let mel = self.mel(piece, frames.start..frames.end + PITCH_LOOK_AHEAD);
            let pitches = self.pitch.call(io, &piece.lane, mel).await?;
            let inputs = source::inputs(
                &self.config,
                &pitches,
                frames.start,
                &mut piece.turns,
                piece.noise,
            );
            let samples = self.source.call(io, &piece.lane, inputs).await?;
            if frames.start == 0 {
                piece.source.extend(samples[1..=padding].iter().rev());
            }
            piece.source.extend(samples);
            piece.sourced = frames.end;
        }
        if end > piece.frames {
            let backwards = piece.source.iter().rev();
            let reflection: Vec<f32> = backwards.skip(1).take(padding).copied().collect();
            piece.source.extend(reflection);
        }
        Ok(())
    }

    /// Gives the samples of the frames that are not yet spoken, up to the frame `end`.
    async fn vocode(&self, io: &Io, piece: &mut Piece, end: usize) -> Result<Vec<f32>> {
        let stft = self.config.istft_params;
        let is_opening = piece.spoken == 0;
        let mut consumed = (end - piece.spoken) * self.config.frame_samples();
        if is_opening {
            // The STFT has one frame more than it has hops, and the opening takes that frame.
            consumed += stft.hop_len;
        }
        let inputs = BodyInputs {
            mel: self.mel(piece, piece.spoken..end + self.config.conv_pre_look_right),
            source: piece.source[..consumed + stft.n_fft - stft.hop_len].to_vec(),
        };
        piece.source.drain(..consumed);
        let program = if is_opening {
            &self.opening
        } else {
            &self.later
        };
        let samples = program.call(io, &piece.lane, inputs).await?;
        piece.spoken = end;

        let is_last = piece.has_ended && end == piece.frames;
        let kept_start = if is_opening { stft.n_fft / 2 } else { 0 };
        let kept_end = if is_last { samples.len() } else { consumed };
        Ok(samples[kept_start..kept_end].to_vec())
    }
}

/// Gives each frame's pitch in hertz. `mel` ends with [`PITCH_LOOK_AHEAD`] later frames.
fn predict_pitch(g: &mut Graph, scope: &Scope, config: &HiftConfig, mel: Value) -> Value {
    let width = config.f0_predictor.cond_channels;
    let own = g.trim_rows(mel, 0, PITCH_LOOK_AHEAD);
    g.label(own, "mel");
    let mut x = mel;
    for layer in [0, 2, 4, 6, 8] {
        let scope = scope.at("condnet").at(layer);
        let inputs = g.channels(x);
        let conv = if layer == 0 {
            layers::looking_ahead(g.model, &scope, inputs, width, PITCH_LOOK_AHEAD)
        } else {
            layers::causal(g.model, &scope, inputs, CausalConv::new(width, 3))
        };
        x = g.op(Op::Conv1d(conv), &[x]);
        x = g.unary(Unary::Elu, x);
    }
    let signed = linear(g, &scope.at("classifier"), x, 1, true);
    // A slope of -1 gives the absolute value.
    let pitch = g.unary(Unary::LeakyRelu(-1.0), signed);
    g.label(pitch, "f0")
}
