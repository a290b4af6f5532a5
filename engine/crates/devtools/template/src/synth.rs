//! From notes to samples, as a graph. It is built once, at load, and the host runs it on any
//! backend.

use plugin_api::blueprint::Traits;
use plugin_api::op::{Extent, Op};
use plugin_api::{Blueprint, Kind, Program, Scope, StageId, WeightFormat};

use crate::Config;

pub const WEIGHT_FILE: &str = "synth";

const ECHO_GAIN: f32 = 0.4;
const ECHO_FRAMES: usize = 2;

const TRAITS: Traits = Traits {
    lowest_format: WeightFormat::F32,
    sliceable: true,
    batch_rows: 64,
};

// The second name is for a struct with the same fields, which holds the graph's values.
plugin_api::operands! {
    /// What a call gives the graph. Add a field for each further input.
    pub struct SynthInputs, SynthInputValues {
        /// One note for each frame.
        pub notes: Vec<i32>,
    }
}

/// Gives `frame_samples` samples for each note.
pub type Synth = Program<SynthInputs, Vec<f32>>;

pub fn declare(blueprint: &mut Blueprint, stage: StageId, config: &Config) -> Synth {
    let width = config.frame_samples;
    // This only declares the tensor. The host checks its shape against the file, and loads it.
    let shape = [config.notes as usize, width];
    let table = blueprint.stored(&Scope::file(WEIGHT_FILE), "notes.weight", &shape);
    // Each lane has its own history, so an echo crosses from one call to the next, and never
    // between requests.
    let history = blueprint.history(ECHO_FRAMES, width);

    Program::declare(blueprint, stage, "synth", TRAITS, |g| {
        let notes = g.input(Kind::Ids, 1, Extent::Steps);
        let frames = g.gather(&[table], notes);
        let earlier = g.op(Op::Delay(history), &[frames]);
        let echo = g.affine(earlier, ECHO_GAIN, 0.0);
        let mixed = g.add(frames, echo);
        let samples = g.split_rows(mixed, width);
        (SynthInputValues { notes }, samples)
    })
}
