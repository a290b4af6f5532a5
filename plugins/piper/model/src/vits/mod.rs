//! Piper's VITS as the engine's own graphs, with the weights of the voice's ONNX file.
//!
//! One program reads a whole sentence, and gives each id's duration and prior distribution. Three more turn frames that
//! are drawn from the prior into samples: the flow, and the decoder's front and back. [`Synthesis`] runs those in windows.

mod decoder;
mod durations;
mod encoder;
mod file;
mod flow;
mod prior;
pub mod spline;
mod synthesis;

use decoder::{Decoder, Geometry};
use durations::{DurationPredictor, NOISE_CHANNELS};
use encoder::TextEncoder;
use file::Reader;
pub use file::VoiceFile;
use flow::Flow;
use plugin_api::blueprint::Traits;
use plugin_api::op::Extent;
use plugin_api::shape::infer_all;
use plugin_api::{
    Blueprint, Graph, Kind, ProgramId, Result, StageId, Value, WeightFormat, WeightId,
};
pub use synthesis::{Sentence, Synthesis};

/// The most frames that one call of each program keeps. The flow and the front recompute many frames at a window's edges,
/// so their windows are long. The back has the largest activations, so its window is short, to keep them in a CPU's caches.
const FLOW_WINDOW: usize = 512;
const FRONT_WINDOW: usize = 384;
const BACK_WINDOW: usize = 64;

pub struct Vits {
    pub sizes: Sizes,
    encode: ProgramId,
    /// From the prior's frames to samples, in order.
    chain: [WindowedProgram; 3],
}

/// What a voice's config must agree with.
pub struct Sizes {
    pub symbols: usize,
    pub speakers: usize,
}

/// A program of convolutions, which gives the same rows for any window of its input that has enough rows around them.
struct WindowedProgram {
    id: ProgramId,
    takes_speaker: bool,
    /// The rows of its input in one frame.
    rows_per_frame: usize,
    geometry: Geometry,
    /// In frames.
    longest_window: usize,
    /// While a listener waits, its next window is up to this many times as long as all that it has made. The back has
    /// most of the work, so it grows slowest: each chunk must be made before the earlier ones have played.
    growth: usize,
}

impl Vits {
    /// Declares the programs. If the file is not a network that it knows, the error says why, and the blueprint stays as
    /// it was.
    pub fn declare(file: &VoiceFile, blueprint: &mut Blueprint, stage: StageId) -> Result<Self> {
        let mut draft = blueprint.clone();
        let vits = Network::read(Reader::new(file, &mut draft))?.declare(&mut draft, stage);
        for program in &draft.programs {
            infer_all(&draft, &program.graph)
                .map_err(|error| error.within(format!("its {}", program.name)))?;
        }
        *blueprint = draft;
        Ok(vits)
    }
}

/// The weights of a file that is Piper's VITS.
struct Network {
    encoder: TextEncoder,
    durations: DurationPredictor,
    flow: Flow,
    decoder: Decoder,
    /// The embedding and its rows, in a voice with several speakers.
    speakers: Option<(WeightId, usize)>,
}

impl Network {
    fn read(mut reader: Reader) -> Result<Self> {
        let mut speakers = None;
        if reader.has("emb_g.weight") {
            let (embedding, [count, _]) = reader.weight("emb_g.weight")?;
            speakers = Some((embedding, count));
        }
        let network = Self {
            encoder: TextEncoder::read(&mut reader)?,
            durations: DurationPredictor::read(&mut reader)?,
            flow: Flow::read(&mut reader)?,
            decoder: Decoder::read(&mut reader)?,
            speakers,
        };
        reader.finish()?;
        Ok(network)
    }

    /// Declares the input for a speaker's id, if the voice has several, and gives the speaker's embedding.
    fn speaker(&self, g: &mut Graph) -> Option<Value> {
        let (embedding, _) = self.speakers?;
        let id = g.input(Kind::Ids, 1, Extent::One);
        Some(g.gather(&[embedding], id))
    }

    fn declare(&self, blueprint: &mut Blueprint, stage: StageId) -> Vits {
        let takes_speaker = self.speakers.is_some();
        let width = self.encoder.latent_width();
        let traits = |batch_rows| Traits {
            lowest_format: WeightFormat::F16,
            sliceable: false,
            batch_rows,
        };

        // Durations are rounded up to whole frames, so the least error here would move all the speech that follows.
        let exact = Traits {
            lowest_format: WeightFormat::F32,
            ..traits(512)
        };
        let encode = blueprint.program(stage, "text encoder", exact, |g| {
            let ids = g.input(Kind::Ids, 1, Extent::Steps);
            let noise = g.input(Kind::Floats, NOISE_CHANNELS, Extent::Steps);
            let speaker = self.speaker(g);
            let encoded = self.encoder.apply(g, ids);
            let log_durations = self.durations.apply(g, encoded.hidden, noise, speaker);
            vec![
                encoded.means,
                encoded.deviations,
                g.label(log_durations, "log_durations"),
            ]
        });
        let flow = WindowedProgram {
            id: blueprint.program(stage, "flow", traits(FLOW_WINDOW), |g| {
                let frames = g.input(Kind::Floats, width, Extent::Steps);
                let speaker = self.speaker(g);
                vec![self.flow.apply(g, frames, speaker)]
            }),
            takes_speaker,
            rows_per_frame: 1,
            geometry: Geometry {
                upsampling: 1,
                reach: self.flow.reach(),
            },
            longest_window: FLOW_WINDOW,
            growth: 4,
        };
        let front = WindowedProgram {
            id: blueprint.program(stage, "decoder's front", traits(FRONT_WINDOW), |g| {
                let frames = g.input(Kind::Floats, width, Extent::Steps);
                let speaker = self.speaker(g);
                vec![self.decoder.front(g, frames, speaker)]
            }),
            takes_speaker,
            rows_per_frame: 1,
            geometry: self.decoder.front_geometry(),
            longest_window: FRONT_WINDOW,
            growth: 3,
        };
        let rows_per_frame = front.geometry.upsampling;
        let back = WindowedProgram {
            id: blueprint.program(
                stage,
                "decoder's back",
                traits(BACK_WINDOW * rows_per_frame),
                |g| {
                    let rows = g.input(Kind::Floats, self.decoder.middle_width(), Extent::Steps);
                    vec![self.decoder.back(g, rows)]
                },
            ),
            takes_speaker: false,
            rows_per_frame,
            geometry: self.decoder.back_geometry(),
            longest_window: BACK_WINDOW,
            growth: 1,
        };
        let sizes = Sizes {
            symbols: self.encoder.symbols,
            speakers: self.speakers.map_or(1, |(_, count)| count),
        };
        Vits {
            sizes,
            encode,
            chain: [flow, front, back],
        }
    }
}
