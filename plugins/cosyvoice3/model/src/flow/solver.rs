//! Euler's method with classifier-free guidance. A step's two branches are two sequences, and the
//! step is an input, so requests at different steps share a batch.

use std::f64::consts::FRAC_PI_2;

use plugin_api::blueprint::Cache;
use plugin_api::op::AttentionMask;
use plugin_api::{
    Blueprint, CacheId, Fields, Io, Lane, Network, NetworkInput, Result, Rows, StageId, require,
};

use super::dit::{Dit, EstimatorInputs, EstimatorProgram};
use crate::config::FlowConfig;
use crate::files;

const DEFAULT_STEPS: usize = 10;

/// Integrates the estimator's velocity from noise to a mel.
pub struct Solver {
    /// The time at each boundary between steps, from 0 to 1.
    times: Vec<f32>,
    guidance: f32,
    bands: usize,
    whole: Estimator,
    chunked: EstimatorProgram,
    cache: CacheId,
}

/// What estimates the velocity of a whole piece.
enum Estimator {
    Program(EstimatorProgram),
    Onnx(Network),
}

/// The velocity of each value of the mel, with the condition and without it.
struct Velocities {
    guided: Vec<f32>,
    unguided: Vec<f32>,
}

impl Solver {
    pub fn load(
        config: &FlowConfig,
        options: &Fields,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let solver = &config.decoder.cfm_params.content;
        let sizes = &config.decoder.estimator;
        let steps = options.count("flow_steps").unwrap_or(DEFAULT_STEPS);
        let time = |step: usize| {
            let fraction = step as f64 / steps as f64;
            if solver.t_scheduler == "cosine" {
                (1.0 - (fraction * FRAC_PI_2).cos()) as f32
            } else {
                fraction as f32
            }
        };
        let times: Vec<_> = (0..=steps).map(time).collect();
        let dit = Dit::declare(blueprint, sizes, config.output_size, &times[..steps]);
        let whole = match options.text("estimator") {
            Some("onnx") => Estimator::Onnx(Network::declare(blueprint, stage, files::ESTIMATOR)),
            _ => Estimator::Program(dit.program(
                blueprint,
                stage,
                "estimate",
                AttentionMask::FULL,
                None,
            )),
        };
        let cache = blueprint.cache(Cache {
            layers: sizes.depth,
            heads: sizes.heads,
            head_size: sizes.dim_head,
            call_local: false,
        });
        let mask = AttentionMask {
            block: sizes.static_chunk_size,
            back: None,
            ahead: Some(0),
        };
        let chunked = dit.program(blueprint, stage, "estimate_chunks", mask, Some(cache));
        Self {
            times,
            guidance: solver.inference_cfg_rate,
            bands: config.output_size,
            whole,
            chunked,
            cache,
        }
    }

    /// How many lanes a stream needs: one for each step and branch.
    pub fn lanes(&self) -> usize {
        2 * (self.times.len() - 1)
    }

    /// Waits for room in the KV cache for a stream of so many frames.
    pub async fn reserve(&self, io: &Io, frames: usize) {
        io.reserve(self.cache, frames * self.lanes()).await;
    }

    /// Turns the noise `x` into the mel of a whole piece.
    pub async fn whole(&self, io: &Io, mut x: Vec<f32>, condition: &Rows) -> Result<Vec<f32>> {
        for step in 0..self.times.len() - 1 {
            let velocities = match &self.whole {
                Estimator::Program(program) => {
                    let lanes = [io.lane(), io.lane()];
                    estimate(io, program, &lanes, step, &x, condition).await?
                }
                Estimator::Onnx(network) => {
                    self.estimate_with_onnx(io, *network, step, &x, condition)
                        .await?
                }
            };
            self.advance(&mut x, step, &velocities);
        }
        Ok(x)
    }

    /// Turns the noise `x` into the frames that follow those in the lanes. Only a stream's last
    /// call may end within a chunk.
    pub async fn chunks(
        &self,
        io: &Io,
        lanes: &[Lane],
        mut x: Vec<f32>,
        condition: &Rows,
    ) -> Result<Vec<f32>> {
        let (lane_pairs, _) = lanes.as_chunks();
        for (step, pair) in lane_pairs.iter().enumerate() {
            let velocities = estimate(io, &self.chunked, pair, step, &x, condition).await?;
            self.advance(&mut x, step, &velocities);
        }
        Ok(x)
    }

    /// Takes one Euler step.
    fn advance(&self, x: &mut [f32], step: usize, velocities: &Velocities) {
        let span = self.times[step + 1] - self.times[step];
        for ((x, guided), unguided) in x
            .iter_mut()
            .zip(&velocities.guided)
            .zip(&velocities.unguided)
        {
            *x += span * ((1.0 + self.guidance) * guided - self.guidance * unguided);
        }
    }

    /// The publisher's export takes `x`, `mask`, `mu`, `t`, `spks` and `cond`, for both branches,
    /// with time as the last axis.
    async fn estimate_with_onnx(
        &self,
        io: &Io,
        network: Network,
        step: usize,
        x: &[f32],
        condition: &Rows,
    ) -> Result<Velocities> {
        let bands = self.bands;
        let frames = condition.len();
        let mel_size = bands * frames;
        let by_channel = transposed(condition.as_floats()?, condition.channels);
        let clip = &by_channel[..mel_size];
        let mu = &by_channel[mel_size..2 * mel_size];
        let speaker = &condition.as_floats()?[2 * bands..3 * bands];

        let input = |shape: &[usize], values| NetworkInput::new(shape, Rows::floats(1, values));
        let inputs = vec![
            input(&[2, bands, frames], transposed(x, bands).repeat(2)),
            input(&[2, 1, frames], vec![1.0; 2 * frames]),
            input(&[2, bands, frames], with_unguided_zeros(mu)),
            input(&[2], vec![self.times[step]; 2]),
            input(&[2, bands], with_unguided_zeros(speaker)),
            input(&[2, bands, frames], with_unguided_zeros(clip)),
        ];
        let outputs = network.run_all(io, inputs).await;
        let fits =
            outputs.len() == 1 && outputs[0].len() == 2 * bands && outputs[0].channels == frames;
        require!(
            fits,
            "the estimator's ONNX file must give one output, shaped as its first input"
        );
        let (guided, unguided) = outputs[0].as_floats()?.split_at(x.len());
        Ok(Velocities {
            guided: transposed(guided, frames),
            unguided: transposed(unguided, frames),
        })
    }
}

/// Runs both branches of one step in one call.
async fn estimate(
    io: &Io,
    program: &EstimatorProgram,
    lanes: &[Lane; 2],
    step: usize,
    x: &[f32],
    condition: &Rows,
) -> Result<Velocities> {
    let condition = condition.as_floats()?;
    let inputs = |condition| EstimatorInputs {
        noisy_mel: x.to_vec(),
        condition,
        step: step as i32,
    };
    let branches = vec![
        (&lanes[0], inputs(condition.to_vec())),
        (&lanes[1], inputs(vec![0.0; condition.len()])),
    ];
    let outputs = program.call_each(io, branches).await?;
    let [guided, unguided] = outputs
        .try_into()
        .expect("a call gives one output for each sequence");
    Ok(Velocities { guided, unguided })
}

/// The guided branch's values, followed by as many zeros for the unguided branch.
fn with_unguided_zeros(guided: &[f32]) -> Vec<f32> {
    let mut both = guided.to_vec();
    both.resize(2 * guided.len(), 0.0);
    both
}

fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    let mut result = Vec::with_capacity(values.len());
    for column in 0..columns {
        result.extend(values[column..].iter().step_by(columns));
    }
    result
}
