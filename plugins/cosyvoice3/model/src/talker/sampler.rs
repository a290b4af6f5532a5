//! The two ways to pick a code: each one's end of the talker's graph, and its inputs for a step.

use plugin_api::op::{Binary, Extent, Op, Unary};
use plugin_api::{Fields, Graph, Kind, Rows, Sampling, Value};

use super::{CONTROL_IDS, ras};
use crate::config::{LlmConfig, SamplingConfig};

pub struct Sampler {
    /// Plain sampling with penalties, instead of the publisher's.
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

    pub fn apply(&self, g: &mut Graph, logits: Value) -> Value {
        if !self.is_standard {
            let settings = g.input(Kind::Floats, ras::Settings::CHANNELS, Extent::One);
            let recent = g.input(Kind::Ids, self.defaults.win_size, Extent::One);
            return ras::sample(g, logits, settings, recent);
        }
        // The penalties are here, because the sampling op has only one of the three, and that one comes first.
        let ids = g.channels(logits);
        let [divisors, costs] = [(); 2].map(|()| g.input(Kind::Floats, ids, Extent::One));
        let gains = g.unary(Unary::LeakyRelu(0.0), logits);
        let losses = g.binary(Binary::Sub, logits, gains);
        let (gains, losses) = (
            g.binary(Binary::Div, gains, divisors),
            g.binary(Binary::Mul, losses, divisors),
        );
        let scores = g.add(gains, losses);
        let scores = g.binary(Binary::Sub, scores, costs);
        let sampling = g.input(Kind::Floats, Sampling::CHANNELS, Extent::One);
        let draw = g.input(Kind::Floats, 1, Extent::One);
        let (penalised, forbidden) = (
            g.input(Kind::Ids, 1, Extent::List),
            g.input(Kind::Ids, 2, Extent::List),
        );
        g.op(Op::Sample, &[scores, sampling, draw, penalised, forbidden])
    }

    /// `said` are the piece's codes so far, without the clip's.
    pub fn inputs(
        &self,
        fields: &Fields,
        said: &[i32],
        may_stop: bool,
        draws: [f32; 2],
    ) -> Vec<Rows> {
        let SamplingConfig {
            top_p,
            top_k,
            win_size,
            tau_r,
        } = self.defaults;
        let temperature = fields.number("temperature").unwrap_or(1.0);
        let (top_k, top_p) = (
            fields.count("top_k").unwrap_or(top_k),
            fields.number("top_p").unwrap_or(top_p),
        );
        let ids = self.codes + CONTROL_IDS;
        let allowed = if may_stop { ids } else { self.codes };
        if !self.is_standard {
            let repeats = (win_size as f64 * tau_r).ceil() as usize;
            let recent = said
                .iter()
                .rev()
                .copied()
                .chain(std::iter::repeat(-1))
                .take(win_size)
                .collect();
            let settings = ras::Settings {
                temperature,
                top_k,
                top_p,
                allowed,
                repeats,
                draws,
            };
            return vec![settings.to_row(), Rows::ids(win_size, recent)];
        }

        let repetition = fields.number("repetition_penalty").unwrap_or(1.0);
        let [presence, frequency] = ["presence_penalty", "frequency_penalty"]
            .map(|name| fields.number(name).unwrap_or(0.0));
        let (mut divisors, mut costs) = (vec![1.0; ids], vec![0.0; ids]);
        said.iter().for_each(|&code| {
            (divisors[code as usize], costs[code as usize]) = (repetition, presence)
        });
        said.iter()
            .for_each(|&code| costs[code as usize] += frequency);
        vec![
            Rows::floats(ids, divisors),
            Rows::floats(ids, costs),
            Sampling {
                temperature,
                top_k,
                top_p,
                repetition_penalty: 1.0,
            }
            .to_row(),
            Rows::floats(1, vec![draws[0]]),
            Rows::ids(1, Vec::new()),
            Rows::ids(2, vec![allowed as i32, ids as i32]),
        ]
    }
}
