//! From notes to samples, as a graph. It is built once, at load, and the host runs it on any backend.

use plugin_api::blueprint::Traits;
use plugin_api::op::{Extent, Op, Unary};
use plugin_api::{Blueprint, Kind, ProgramId, Scope, StageId, WeightFormat};

use crate::Config;

pub const WEIGHT_FILE: &str = "synth";

const ECHO_GAIN: f32 = 0.4;
const ECHO_FRAMES: usize = 2;

/// Takes `[frames, 1]` ids, and gives `[frames × frame_samples, 1]` samples.
pub fn program(blueprint: &mut Blueprint, stage: StageId, config: &Config) -> ProgramId {
    let width = config.frame_samples;
    // This only declares the tensor. The host checks its shape against the file, and loads it.
    let table = blueprint.stored(
        &Scope::file(WEIGHT_FILE),
        "notes.weight",
        &[config.notes as usize, width],
    );
    // Each lane has its own history, so an echo crosses from one call to the next, and never between requests.
    let history = blueprint.history(ECHO_FRAMES, width);

    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 64,
    };
    blueprint.program(stage, "synth", traits, |g| {
        let notes = g.input(Kind::Ids, 1, Extent::Steps);
        let frames = g.gather(&[table], notes);
        let earlier = g.op(Op::Delay(history), &[frames]);
        let echo = g.unary(
            Unary::Affine {
                scale: ECHO_GAIN,
                shift: 0.0,
            },
            earlier,
        );
        let mixed = g.add(frames, echo);
        vec![g.split_rows(mixed, width)]
    })
}

#[cfg(test)]
mod tests {
    use plugin_api::shape::{Shape, infer_all};

    use super::*;

    #[test]
    fn the_graph_is_well_formed_and_gives_mono_samples() {
        let mut blueprint = Blueprint::default();
        let stage = blueprint.stage("sound", &[], &[]);
        let id = program(
            &mut blueprint,
            stage,
            &Config {
                sample_rate: 8000,
                frame_samples: 4,
                notes: 3,
            },
        );
        let graph = &blueprint.programs[id.0].graph;
        let shapes = infer_all(&blueprint, graph).unwrap();
        assert_eq!(shapes[graph.outputs[0].0], Shape::floats(1));
    }
}
