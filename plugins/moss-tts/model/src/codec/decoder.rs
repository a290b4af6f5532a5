//! The `decoder` stage: each frame of codes becomes its samples at once.

use plugin_api::op::{Axis, Extent, Op, Regroup};
use plugin_api::{
    Blueprint, Finish, Graph, Io, Kind, Lane, Next, Program, Result, Value, WeightFormat,
};

use super::modules::{self, Footprint, Side};
use super::{Config, TRAITS, codebook, projection};
use crate::Ports;
use crate::rows::digest;

/// Turns the talker's frames into audio.
pub struct Decoder {
    /// From frames, as rows of the joined codebooks, to samples.
    decode: Program<Vec<i32>, Vec<f32>>,
    footprint: Footprint,
    codebooks: usize,
    codebook_size: usize,
    ports: Ports,
}

impl Decoder {
    pub fn load(
        config: &Config,
        codebooks: usize,
        blueprint: &mut Blueprint,
        ports: Ports,
    ) -> Self {
        let inputs = [ports.frames.id(), ports.unheard.id()];
        let stage = blueprint.stage("decoder", &inputs, &[ports.audio.id()]);
        let mut footprint = Footprint::default();
        let decode = Program::declare(blueprint, stage, "decode", TRAITS, |g| {
            let codes = g.input(Kind::Ids, codebooks, Extent::Steps);
            g.label(codes, "codes");
            let latent = g.at_least(WeightFormat::F32, |g| dequantise(g, config, codes));
            g.label(latent, "decoder_input");
            let samples = modules::apply(g, config, Side::Decoder, latent, &mut footprint);
            (codes, samples)
        });
        Self {
            decode,
            footprint,
            codebooks,
            codebook_size: config.quantizer_kwargs.codebook_size,
            ports,
        }
    }

    /// `prefix_frames` counts the frames of the clips that the speech goes on from, if it does.
    pub async fn run(&self, io: &Io, prefix_frames: Option<usize>) -> Result<Finish> {
        self.footprint.reserve(io).await;
        let lane = io.lane();
        if let Some(frames) = prefix_frames {
            // The publisher also cuts the frame after the prefix.
            self.prime(io, &lane, frames + 1).await?;
        }
        loop {
            let codes = match self.ports.frames.receive(io).await? {
                Next::Data(codes) => codes,
                Next::End(finish) => return Ok(finish),
            };
            let mut samples = self.decode.call(io, &lane, self.table_rows(&codes)).await?;
            // A clamp in the graph would hide an infinite sample from the host's check.
            for sample in &mut samples {
                *sample = sample.clamp(-1.0, 1.0);
            }
            self.ports.audio.send(io, samples).await;
        }
    }

    /// Decodes the first `unheard` frames only for the state that they leave in the lane.
    async fn prime(&self, io: &Io, lane: &Lane, unheard: usize) -> Result<()> {
        let mut seen = 0;
        while seen < unheard {
            let Next::Data(codes) = self.ports.unheard.receive(io).await? else {
                break;
            };
            let frames = codes.len() / self.codebooks;
            let decode = async {
                self.decode.call(io, lane, self.table_rows(&codes)).await?;
                Ok(())
            };
            // The first of two messages depends only on the clips, so its state is cached.
            if seen == 0 && frames < unheard {
                io.cached_state(&digest(&codes), std::slice::from_ref(lane), decode)
                    .await?;
            } else {
                decode.await?;
            }
            seen += frames;
        }
        Ok(())
    }

    /// Each code's row in the table that joins all the codebooks.
    fn table_rows(&self, codes: &[i32]) -> Vec<i32> {
        let mut rows = Vec::with_capacity(codes.len());
        for frame in codes.chunks(self.codebooks) {
            for (book, code) in frame.iter().enumerate() {
                rows.push((book * self.codebook_size) as i32 + code);
            }
        }
        rows
    }
}

/// Sums each codebook's projection of its codeword, as one matmul over the codewords side by side.
fn dequantise(g: &mut Graph, config: &Config, codes: Value) -> Value {
    let codebooks = g.channels(codes);
    let quantiser = &config.quantizer_kwargs;
    let tables: Vec<_> = (0..codebooks)
        .map(|book| codebook(g.model, config, book))
        .collect();
    let table = g.model.joined(&tables, 0);
    let codes = g.split_rows(codes, codebooks);
    let words = g.gather(&[table], codes);
    let side_by_side = Regroup {
        factor: codebooks,
        to: Axis::Channels,
        channel_major: false,
    };
    let words = g.op(Op::Regroup(side_by_side), &[words]);

    let mut weights = Vec::new();
    let mut biases = Vec::new();
    for book in 0..codebooks {
        let name = format!("quantizers.{book}.out_proj");
        let (weight, bias) = projection(g.model, &name, quantiser.codebook_dim, quantiser.rvq_dim);
        weights.push(weight);
        biases.push(bias);
    }
    let weight = g.model.joined(&weights, 1);
    let bias = g.model.computed(&[quantiser.rvq_dim], |g| {
        let biases: Vec<_> = biases.iter().map(|&bias| g.constant(bias)).collect();
        let mut sum = biases[0];
        for &bias in &biases[1..] {
            sum = g.add(sum, bias);
        }
        sum
    });
    let sum = g.linear(words, weight, Some(bias));
    let (weight, bias) = projection(
        g.model,
        "output_proj",
        quantiser.rvq_dim,
        quantiser.output_dim,
    );
    g.linear(sum, weight, Some(bias))
}
