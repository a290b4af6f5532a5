//! The `decoder` stage: each frame of codes becomes its samples at once.

use plugin_api::op::{Axis, Extent, Op, Regroup};
use plugin_api::{
    Blueprint, Finish, Graph, Io, Kind, ProgramId, Received, Result, Rows, Value, WeightFormat,
};

use super::modules::{self, Footprint, Side};
use super::{Config, TRAITS, codebook, projection};
use crate::Ports;
use crate::rows::digest;

pub struct Decoder {
    /// It takes frames of rows in the joined codebooks.
    decode: ProgramId,
    footprint: Footprint,
    codebook_size: usize,
    ports: Ports,
}

impl Decoder {
    pub fn load(config: &Config, books: usize, blueprint: &mut Blueprint, ports: Ports) -> Self {
        let stage = blueprint.stage("decoder", &[ports.frames, ports.unheard], &[ports.audio]);
        let mut footprint = Footprint::default();
        let decode = blueprint.program(stage, "decode", TRAITS, |g| {
            let codes = g.input(Kind::Ids, books, Extent::Steps);
            g.label(codes, "codes");
            let latent = g.at_least(WeightFormat::F32, |g| dequantise(g, config, codes));
            g.label(latent, "decoder_input");
            let samples;
            (samples, footprint) = modules::apply(g, config, Side::Decoder, latent);
            vec![samples]
        });
        Self {
            decode,
            footprint,
            codebook_size: config.quantizer_kwargs.codebook_size,
            ports,
        }
    }

    /// `prefix_frames` are those that the speech goes on from, if it does.
    pub async fn run(&self, io: &Io, prefix_frames: Option<usize>) -> Result<Finish> {
        self.footprint.reserve(io).await;
        let lanes = [io.lane()];
        // The publisher also cuts the frame after the prefix.
        let (unheard, mut seen) = (prefix_frames.map_or(0, |frames| frames + 1), 0);
        while seen < unheard {
            let Received::Rows(codes) = io.receive(self.ports.unheard).await? else {
                break;
            };
            let decode = async {
                io.call(self.decode, &lanes[0], self.inputs(&codes)?).await;
                Ok(Vec::new())
            };
            // The first of two pieces depends only on the clips.
            match seen == 0 && codes.len() < unheard {
                true => io.cached(&digest(codes.as_ids()?), &lanes, decode).await?,
                false => decode.await?,
            };
            seen += codes.len();
        }
        loop {
            let codes = match io.receive(self.ports.frames).await? {
                Received::Rows(codes) => codes,
                Received::End(finish) => return Ok(finish),
                Received::Text(_) => {
                    return Err(plugin_api::Error::failed("expected codes, got text"));
                }
            };
            let wave = io
                .call(self.decode, &lanes[0], self.inputs(&codes)?)
                .await
                .remove(0);
            // Clamped here and not in the graph, where it would hide an infinite sample from the host's check.
            let samples = wave
                .as_floats()?
                .iter()
                .map(|sample| sample.clamp(-1.0, 1.0))
                .collect();
            io.send(self.ports.audio, Rows::floats(1, samples)).await;
        }
    }

    fn inputs(&self, codes: &Rows) -> Result<Vec<Rows>> {
        let starts = (0..codes.channels)
            .map(|book| (book * self.codebook_size) as i32)
            .cycle();
        Ok(vec![Rows::ids(
            codes.channels,
            codes
                .as_ids()?
                .iter()
                .zip(starts)
                .map(|(code, start)| start + code)
                .collect(),
        )])
    }
}

/// The sum of each codebook's projection of its word, as one product over the words side by side.
fn dequantise(g: &mut Graph, config: &Config, codes: Value) -> Value {
    let (books, quantiser) = (g.channels(codes), &config.quantizer_kwargs);
    let tables: Vec<_> = (0..books)
        .map(|book| codebook(g.model, config, book))
        .collect();
    let table = g.model.joined(&tables, 0);
    let codes = g.split_rows(codes, books);
    let words = g.gather(&[table], codes);
    let words = g.op(
        Op::Regroup(Regroup {
            factor: books,
            to: Axis::Channels,
            channel_major: false,
        }),
        &[words],
    );

    let each = |book| {
        projection(
            g.model,
            &format!("quantizers.{book}.out_proj"),
            quantiser.codebook_dim,
            quantiser.rvq_dim,
        )
    };
    let (weights, biases): (Vec<_>, Vec<_>) = (0..books).map(each).unzip();
    let weight = g.model.joined(&weights, 1);
    let bias = g.model.computed(&[quantiser.rvq_dim], |g| {
        let biases: Vec<_> = biases.iter().map(|&bias| g.constant(bias)).collect();
        biases[1..]
            .iter()
            .fold(biases[0], |sum, &bias| g.add(sum, bias))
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
