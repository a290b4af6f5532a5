//! Euler's method with classifier-free guidance. A step's two branches are two sequences, and the step is an input, so
//! requests at different steps share a batch.

use std::f64::consts::FRAC_PI_2;

use plugin_api::blueprint::Cache;
use plugin_api::op::AttentionMask;
use plugin_api::{
    Blueprint, CacheId, Fields, Io, Lane, NetworkId, ProgramId, Result, Rows, StageId, require,
};

use super::dit::Dit;
use crate::config::FlowConfig;
use crate::files;

const DEFAULT_STEPS: usize = 10;

pub struct Solver {
    /// From 0 to 1.
    times: Vec<f32>,
    guidance: f32,
    bands: usize,
    whole: Estimator,
    chunked: ProgramId,
    cache: CacheId,
}

#[derive(Clone, Copy)]
enum Estimator {
    Program(ProgramId),
    Onnx(NetworkId),
}

impl Solver {
    pub fn load(
        config: &FlowConfig,
        options: &Fields,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let (solver, sizes) = (
            &config.decoder.cfm_params.content,
            &config.decoder.estimator,
        );
        let steps = options.count("flow_steps").unwrap_or(DEFAULT_STEPS);
        let time = |step: usize| match step as f64 / steps as f64 {
            even if solver.t_scheduler == "cosine" => (1.0 - (even * FRAC_PI_2).cos()) as f32,
            even => even as f32,
        };
        let times: Vec<_> = (0..=steps).map(time).collect();
        let dit = Dit::declare(blueprint, sizes, config.output_size, &times[..steps]);
        let whole = match options.text("estimator") {
            Some("onnx") => Estimator::Onnx(blueprint.network(stage, files::ESTIMATOR)),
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
        let sight = AttentionMask {
            block: sizes.static_chunk_size,
            back: None,
            ahead: Some(0),
        };
        let chunked = dit.program(blueprint, stage, "estimate_chunks", sight, Some(cache));
        Self {
            times,
            guidance: solver.inference_cfg_rate,
            bands: config.output_size,
            whole,
            chunked,
            cache,
        }
    }

    /// A stream has one for each step and branch.
    pub fn lanes(&self) -> usize {
        2 * (self.times.len() - 1)
    }

    pub async fn reserve(&self, io: &Io, frames: usize) {
        io.reserve(self.cache, frames * self.lanes()).await;
    }

    /// From noise to the mel.
    pub async fn whole(&self, io: &Io, mut x: Vec<f32>, condition: &Rows) -> Result<Vec<f32>> {
        for step in 0..self.times.len() - 1 {
            let velocities = match self.whole {
                Estimator::Program(program) => {
                    self.call(io, program, &[io.lane(), io.lane()], step, &x, condition)
                        .await
                }
                Estimator::Onnx(network) => self.run(io, network, step, &x, condition).await,
            };
            self.advance(&mut x, step, &velocities?);
        }
        Ok(x)
    }

    /// The same, for the frames that follow those in the lanes. Only the last call may end within a chunk.
    pub async fn chunks(
        &self,
        io: &Io,
        lanes: &[Lane],
        mut x: Vec<f32>,
        condition: &Rows,
    ) -> Result<Vec<f32>> {
        for (step, lanes) in lanes.as_chunks().0.iter().enumerate() {
            let velocities = self
                .call(io, self.chunked, lanes, step, &x, condition)
                .await?;
            self.advance(&mut x, step, &velocities);
        }
        Ok(x)
    }

    /// `velocities` are the guided branch's, then the free one's.
    fn advance(&self, x: &mut [f32], step: usize, velocities: &[f32]) {
        let (span, (guided, free)) = (
            self.times[step + 1] - self.times[step],
            velocities.split_at(x.len()),
        );
        for ((x, guided), free) in x.iter_mut().zip(guided).zip(free) {
            *x += span * ((1.0 + self.guidance) * guided - self.guidance * free);
        }
    }

    async fn call(
        &self,
        io: &Io,
        program: ProgramId,
        lanes: &[Lane; 2],
        step: usize,
        x: &[f32],
        condition: &Rows,
    ) -> Result<Vec<f32>> {
        let nothing = Rows::floats(
            condition.channels,
            vec![0.0; condition.len() * condition.channels],
        );
        let inputs = |condition| {
            vec![
                Rows::floats(self.bands, x.into()),
                condition,
                Rows::ids(1, vec![step as i32]),
            ]
        };
        let outputs = io
            .call_each(
                program,
                lanes
                    .iter()
                    .zip([condition.clone(), nothing].map(inputs))
                    .collect(),
            )
            .await;
        Ok([outputs[0][0].as_floats()?, outputs[1][0].as_floats()?].concat())
    }

    /// The publisher's export takes `x`, `mask`, `mu`, `t`, `spks` and `cond`, for both branches, with time last.
    async fn run(
        &self,
        io: &Io,
        network: NetworkId,
        step: usize,
        x: &[f32],
        condition: &Rows,
    ) -> Result<Vec<f32>> {
        let (bands, frames) = (self.bands, condition.len());
        let by_channel = transposed(condition.as_floats()?, condition.channels);
        let [clip, mu] = [0, 1].map(|part| &by_channel[part * bands * frames..][..bands * frames]);
        let speaker = &condition.as_floats()?[2 * bands..3 * bands];
        let guided = |values: &[f32]| [values, &vec![0.0; values.len()]].concat();
        let inputs = [
            (vec![2, bands, frames], transposed(x, bands).repeat(2)),
            (vec![2, 1, frames], vec![1.0; 2 * frames]),
            (vec![2, bands, frames], guided(mu)),
            (vec![2], vec![self.times[step]; 2]),
            (vec![2, bands], guided(speaker)),
            (vec![2, bands, frames], guided(clip)),
        ];
        let outputs = io
            .run(
                network,
                inputs
                    .map(|(shape, values)| (shape, Rows::floats(1, values)))
                    .into(),
            )
            .await;
        let fits =
            outputs.len() == 1 && (outputs[0].len(), outputs[0].channels) == (2 * bands, frames);
        require!(
            fits,
            "the estimator's ONNX file must give one output, shaped as its first input"
        );
        Ok(outputs[0]
            .as_floats()?
            .chunks(x.len())
            .flat_map(|branch| transposed(branch, frames))
            .collect())
    }
}

fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    (0..columns)
        .flat_map(|column| values[column..].iter().step_by(columns))
        .copied()
        .collect()
}
