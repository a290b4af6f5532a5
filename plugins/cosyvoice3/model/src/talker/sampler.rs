//! The two ways to pick a code: each one's end of the talker's graph, and its inputs for a step.

use plugin_api::op::{Binary, Extent, Op, Unary};
use plugin_api::{Fields, Graph, Kind, Sampling, Value};

use super::{CONTROL_IDS, ras};
use crate::NO_ID;
use crate::config::{LlmConfig, SamplingConfig};

plugin_api::operands! {
    /// What the publisher's repetition-aware sampler reads.
    pub struct RasInputs, RasInputValues {
        pub settings: ras::Settings,
        /// The latest codes, newest first, padded with [`NO_ID`].
        pub recent: Vec<i32>,
    }
}

plugin_api::operands! {
    /// What the standard sampler reads.
    pub struct StandardInputs, StandardInputValues {
        /// The repetition penalty of each id.
        divisors: Vec<f32>,
        /// The presence and frequency penalties of each id, summed.
        costs: Vec<f32>,
        sampling: Sampling,
        draw: f32,
        /// Always empty, since the graph has applied the penalties before the sampling op.
        penalised: Vec<i32>,
        /// The range of ids that cannot be picked.
        forbidden: Vec<i32>,
    }
}

plugin_api::operands! {
    /// The inputs of whichever sampler the deployment chose. Exactly one field is set.
    pub struct SamplerInputs, SamplerInputValues {
        pub ras: Option<RasInputs>,
        pub standard: Option<StandardInputs>,
    }
}

/// Picks the talker's next id from its logits.
pub struct Sampler {
    /// Whether to use plain sampling with penalties, instead of the publisher's sampler.
    is_standard: bool,
    defaults: SamplingConfig,
    codes: usize,
}

impl Sampler {
    pub fn new(config: &LlmConfig, options: &Fields) -> Self {
        let is_standard = options.text("sampler") == Some("standard");
        Self {
            is_standard,
            defaults: config.sampling,
            codes: config.speech_token_size,
        }
    }

    /// Ends the graph with the sampler, and gives the sampler's inputs and its pick.
    pub fn apply(&self, g: &mut Graph, logits: Value) -> (SamplerInputValues, Value) {
        if self.is_standard {
            let (inputs, pick) = sample_with_penalties(g, logits);
            return (
                SamplerInputValues {
                    ras: None,
                    standard: Some(inputs),
                },
                pick,
            );
        }
        let settings = g.input(Kind::Floats, ras::Settings::CHANNELS, Extent::One);
        let recent = g.input(Kind::Ids, self.defaults.win_size, Extent::One);
        let inputs = SamplerInputValues {
            ras: Some(RasInputValues { settings, recent }),
            standard: None,
        };
        (inputs, ras::sample(g, logits, settings, recent))
    }

    /// The inputs for one step. `generated` are the piece's codes so far, without the clip's.
    pub fn inputs(
        &self,
        fields: &Fields,
        generated: &[i32],
        may_stop: bool,
        draws: [f32; 2],
    ) -> SamplerInputs {
        let sampling = Sampling {
            temperature: fields.number("temperature").unwrap_or(1.0),
            top_k: fields.count("top_k").unwrap_or(self.defaults.top_k),
            top_p: fields.number("top_p").unwrap_or(self.defaults.top_p),
            repetition_penalty: 1.0,
        };
        let allowed = if may_stop { self.ids() } else { self.codes };
        if self.is_standard {
            let inputs = self.standard_inputs(fields, generated, sampling, allowed, draws[0]);
            SamplerInputs {
                ras: None,
                standard: Some(inputs),
            }
        } else {
            let inputs = self.ras_inputs(generated, sampling, allowed, draws);
            SamplerInputs {
                ras: Some(inputs),
                standard: None,
            }
        }
    }

    fn ids(&self) -> usize {
        self.codes + CONTROL_IDS
    }

    fn ras_inputs(
        &self,
        generated: &[i32],
        sampling: Sampling,
        allowed: usize,
        draws: [f32; 2],
    ) -> RasInputs {
        let window = self.defaults.win_size;
        let mut recent: Vec<i32> = generated.iter().rev().take(window).copied().collect();
        recent.resize(window, NO_ID);
        let settings = ras::Settings {
            temperature: sampling.temperature,
            top_k: sampling.top_k,
            top_p: sampling.top_p,
            allowed,
            repeats: (window as f64 * self.defaults.tau_r).ceil() as usize,
            draws,
        };
        RasInputs { settings, recent }
    }

    fn standard_inputs(
        &self,
        fields: &Fields,
        generated: &[i32],
        sampling: Sampling,
        allowed: usize,
        draw: f32,
    ) -> StandardInputs {
        let repetition = fields.number("repetition_penalty").unwrap_or(1.0);
        let presence = fields.number("presence_penalty").unwrap_or(0.0);
        let frequency = fields.number("frequency_penalty").unwrap_or(0.0);
        let mut divisors = vec![1.0; self.ids()];
        let mut costs = vec![0.0; self.ids()];
        for &code in generated {
            divisors[code as usize] = repetition;
            costs[code as usize] = presence;
        }
        for &code in generated {
            costs[code as usize] += frequency;
        }
        StandardInputs {
            divisors,
            costs,
            sampling,
            draw,
            penalised: Vec::new(),
            forbidden: vec![allowed as i32, self.ids() as i32],
        }
    }
}

/// The graph applies the penalties itself, because the sampling op has only the repetition penalty,
/// which must come before the other two.
fn sample_with_penalties(g: &mut Graph, logits: Value) -> (StandardInputValues, Value) {
    let ids = g.channels(logits);
    let divisors = g.input(Kind::Floats, ids, Extent::One);
    let costs = g.input(Kind::Floats, ids, Extent::One);
    let positive = g.unary(Unary::LeakyRelu(0.0), logits);
    let negative = g.binary(Binary::Sub, logits, positive);
    let positive = g.binary(Binary::Div, positive, divisors);
    let negative = g.binary(Binary::Mul, negative, divisors);
    let scores = g.add(positive, negative);
    let scores = g.binary(Binary::Sub, scores, costs);
    let sampling = g.input(Kind::Floats, Sampling::CHANNELS, Extent::One);
    let draw = g.input(Kind::Floats, 1, Extent::One);
    let penalised = g.input(Kind::Ids, 1, Extent::List);
    let forbidden = g.input(Kind::Ids, 2, Extent::List);
    let pick = g.op(Op::Sample, &[scores, sampling, draw, penalised, forbidden]);
    (
        StandardInputValues {
            divisors,
            costs,
            sampling,
            draw,
            penalised,
            forbidden,
        },
        pick,
    )
}
