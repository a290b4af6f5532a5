//! Reads a voice's modules, and declares the four programs that run them.

use plugin_api::blueprint::Traits;
use plugin_api::op::Extent;
use plugin_api::shape::infer_all;
use plugin_api::{
    Blueprint, Graph, Kind, Program, Result, Rows, StageId, Value, WeightFormat, WeightId,
};

use super::decoder::{Decoder, Geometry};
use super::durations::{DurationPredictor, NOISE_CHANNELS};
use super::encoder::TextEncoder;
use super::file::{Reader, VoiceFile};
use super::flow::Flow;

// The most frames that one call of each program keeps. The flow and the decoder's front recompute
// many frames at a window's edges, so their windows are long. The decoder's back has the largest
// activations, so its window is short, to keep them in a CPU's caches.
const FLOW_WINDOW: usize = 512;
const FRONT_WINDOW: usize = 384;
const BACK_WINDOW: usize = 64;
/// The phoneme ids in one batch of the text encoder.
const ENCODER_BATCH_ROWS: usize = 512;

plugin_api::operands! {
    /// What the text encoder and the duration predictor read.
    pub struct EncoderInputs, EncoderInputValues {
        /// One sentence's phoneme ids.
        pub ids: Vec<i32>,
        /// [`NOISE_CHANNELS`] values for each id, already scaled by `noise_w`.
        pub noise: Vec<f32>,
        /// `None` in a voice with one speaker.
        pub speaker: Option<i32>,
    }
}

plugin_api::operands! {
    /// Each phoneme id's prior distribution and duration.
    pub struct EncoderOutputs, EncoderOutputValues {
        /// A row of means for each id.
        pub means: Rows,
        /// A row of standard deviations for each id.
        pub deviations: Rows,
        /// The logarithm of each id's number of frames.
        pub log_durations: Vec<f32>,
    }
}

plugin_api::operands! {
    /// What a [`WindowedProgram`] reads.
    pub struct WindowInputs, WindowInputValues {
        /// The window's rows, including the context on both sides.
        pub rows: Rows,
        /// `None` in a voice with one speaker, and always for the decoder's back.
        pub speaker: Option<i32>,
    }
}

/// The programs of one voice.
pub struct Vits {
    /// The sizes of the embeddings in the voice's file.
    pub sizes: Sizes,
    /// The text encoder and the duration predictor.
    pub(super) encoder: Program<EncoderInputs, EncoderOutputs>,
    /// The flow, the decoder's front and the decoder's back. Each reads the previous one's output.
    pub(super) chain: [WindowedProgram; 3],
}

/// What a voice's config must agree with.
pub struct Sizes {
    /// The rows of the phoneme embedding.
    pub symbols: usize,
    /// The rows of the speaker embedding, or 1 if the voice has none.
    pub speakers: usize,
}

/// A program of convolutions, which gives the same rows for any window of its input that has enough
/// rows around them.
pub(super) struct WindowedProgram {
    /// Gives the outputs of a whole window, including those of the context.
    pub program: Program<WindowInputs, Rows>,
    /// The input rows in one frame.
    pub rows_per_frame: usize,
    /// The program's upsampling and the context that it needs.
    pub geometry: Geometry,
    /// The most frames that one call keeps.
    pub longest_window: usize,
    /// While a listener waits, the next window is up to this many times as long as all the earlier
    /// ones together. The decoder's back has most of the work, so it grows slowest: each chunk must
    /// be made before the earlier ones have played.
    pub growth: usize,
}

impl Vits {
    /// Declares the programs. If the file is not Piper's VITS, the error says why, and the
    /// blueprint stays as it was.
    pub fn declare(file: &VoiceFile, blueprint: &mut Blueprint, stage: StageId) -> Result<Self> {
        let mut draft = blueprint.clone();
        let modules = Modules::read(Reader::new(file, &mut draft))?;
        let encoder = modules.declare_encoder(&mut draft, stage);
        let flow = modules.declare_flow(&mut draft, stage);
        let front = modules.declare_front(&mut draft, stage);
        let back = modules.declare_back(&mut draft, stage);
        for program in &draft.programs {
            infer_all(&draft, &program.graph)
                .map_err(|error| error.within(format!("its {}", program.name)))?;
        }
        *blueprint = draft;
        Ok(Self {
            sizes: modules.sizes(),
            encoder,
            chain: [flow, front, back],
        })
    }
}

/// The weights of a file that is Piper's VITS.
struct Modules {
    encoder: TextEncoder,
    durations: DurationPredictor,
    flow: Flow,
    decoder: Decoder,
    /// `None` in a voice with one speaker.
    speakers: Option<SpeakerTable>,
}

struct SpeakerTable {
    embedding: WeightId,
    count: usize,
}

/// A graph's speaker input and its embedding. Both are `None` in a voice with one speaker.
#[derive(Default)]
struct SpeakerInput {
    id: Option<Value>,
    embedding: Option<Value>,
}

impl Modules {
    fn read(mut reader: Reader) -> Result<Self> {
        let mut speakers = None;
        if reader.has("emb_g.weight") {
            let (embedding, [count, _]) = reader.weight("emb_g.weight")?;
            speakers = Some(SpeakerTable { embedding, count });
        }
        let modules = Self {
            encoder: TextEncoder::read(&mut reader)?,
            durations: DurationPredictor::read(&mut reader)?,
            flow: Flow::read(&mut reader)?,
            decoder: Decoder::read(&mut reader)?,
            speakers,
        };
        reader.finish()?;
        Ok(modules)
    }

    fn sizes(&self) -> Sizes {
        Sizes {
            symbols: self.encoder.symbols,
            speakers: self.speakers.as_ref().map_or(1, |table| table.count),
        }
    }

    fn speaker_input(&self, g: &mut Graph) -> SpeakerInput {
        let Some(table) = &self.speakers else {
            return SpeakerInput::default();
        };
        let id = g.input(Kind::Ids, 1, Extent::One);
        let embedding = g.gather(&[table.embedding], id);
        SpeakerInput {
            id: Some(id),
            embedding: Some(embedding),
        }
    }

    fn declare_encoder(
        &self,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Program<EncoderInputs, EncoderOutputs> {
        // Durations are rounded up to whole frames, so the least error here would move all the
        // speech that follows.
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: false,
            batch_rows: ENCODER_BATCH_ROWS,
        };
        Program::declare(blueprint, stage, "text encoder", traits, |g| {
            let ids = g.input(Kind::Ids, 1, Extent::Steps);
            let noise = g.input(Kind::Floats, NOISE_CHANNELS, Extent::Steps);
            let speaker = self.speaker_input(g);
            g.label(ids, "phoneme_ids");
            let encoded = self.encoder.apply(g, ids);
            let log_durations = self
                .durations
                .apply(g, encoded.hidden, noise, speaker.embedding);
            let inputs = EncoderInputValues {
                ids,
                noise,
                speaker: speaker.id,
            };
            let outputs = EncoderOutputValues {
                means: encoded.means,
                deviations: encoded.deviations,
                log_durations: g.label(log_durations, "log_durations"),
            };
            (inputs, outputs)
        })
    }

    fn declare_flow(&self, blueprint: &mut Blueprint, stage: StageId) -> WindowedProgram {
        let traits = window_traits(FLOW_WINDOW);
        let program = Program::declare(blueprint, stage, "flow", traits, |g| {
            let rows = g.input(Kind::Floats, self.encoder.latent_width(), Extent::Steps);
            let speaker = self.speaker_input(g);
            let output = self.flow.apply(g, rows, speaker.embedding);
            let inputs = WindowInputValues {
                rows,
                speaker: speaker.id,
            };
            (inputs, output)
        });
        WindowedProgram {
            program,
            rows_per_frame: 1,
            geometry: Geometry {
                upsampling: 1,
                reach: self.flow.reach(),
            },
            longest_window: FLOW_WINDOW,
            growth: 4,
        }
    }

    fn declare_front(&self, blueprint: &mut Blueprint, stage: StageId) -> WindowedProgram {
        let traits = window_traits(FRONT_WINDOW);
        let program = Program::declare(blueprint, stage, "decoder's front", traits, |g| {
            let rows = g.input(Kind::Floats, self.encoder.latent_width(), Extent::Steps);
            let speaker = self.speaker_input(g);
            let output = self.decoder.front(g, rows, speaker.embedding);
            let inputs = WindowInputValues {
                rows,
                speaker: speaker.id,
            };
            (inputs, output)
        });
        WindowedProgram {
            program,
            rows_per_frame: 1,
            geometry: self.decoder.front_geometry(),
            longest_window: FRONT_WINDOW,
            growth: 3,
        }
    }

    fn declare_back(&self, blueprint: &mut Blueprint, stage: StageId) -> WindowedProgram {
        let rows_per_frame = self.decoder.front_geometry().upsampling;
        let traits = window_traits(BACK_WINDOW * rows_per_frame);
        let program = Program::declare(blueprint, stage, "decoder's back", traits, |g| {
            let rows = g.input(Kind::Floats, self.decoder.middle_width(), Extent::Steps);
            let output = self.decoder.back(g, rows);
            let inputs = WindowInputValues {
                rows,
                speaker: None,
            };
            (inputs, output)
        });
        WindowedProgram {
            program,
            rows_per_frame,
            geometry: self.decoder.back_geometry(),
            longest_window: BACK_WINDOW,
            growth: 1,
        }
    }
}

fn window_traits(batch_rows: usize) -> Traits {
    Traits {
        lowest_format: WeightFormat::F16,
        sliceable: false,
        batch_rows,
    }
}
