//! The flow, run backwards: coupling layers that turn frames of the prior into the decoder's input.
//!
//! The network reverses the order of all the channels between two layers. Here the channels stay where they are, and
//! every other layer has its weights reversed instead.

use plugin_api::op::{Binary, Unary};
use plugin_api::{Graph, Result, Value, require};

use super::file::{Conv, Reader};

pub struct Flow {
    /// In the order of training, which is the opposite of the order in which they run.
    couplings: Vec<Coupling>,
}

/// Computes a shift for one half of the channels from the other half, with a WaveNet.
struct Coupling {
    input: Conv,
    /// Gives a term for every layer's filter and gate.
    speaker_projection: Option<Conv>,
    layers: Vec<WaveNetLayer>,
    output: Conv,
}

struct WaveNetLayer {
    filter: Conv,
    gate: Conv,
    /// The last layer has none.
    residual: Option<Conv>,
    skip: Conv,
}

impl Flow {
    pub fn read(reader: &mut Reader) -> Result<Self> {
        // The reversals have the odd numbers.
        let name = |index: usize| format!("flow.flows.{}", 2 * index);
        let count = reader.count(|index| format!("{}.pre.bias", name(index)));
        require!(
            count > 0 && count.is_multiple_of(2),
            "its flow has {count} coupling layers"
        );
        let mut couplings = Vec::new();
        for index in 0..count {
            let mut coupling = Coupling::read(reader, &name(index))?;
            if index % 2 == 1 {
                let Coupling { input, output, .. } = &mut coupling;
                input.weight = reader.blueprint.reversed(input.weight, 1);
                output.weight = reader.blueprint.reversed(output.weight, 0);
                output.bias = output.bias.map(|bias| reader.blueprint.reversed(bias, 0));
            }
            couplings.push(coupling);
        }
        Ok(Self { couplings })
    }

    /// How many frames on each side affect one frame of its output.
    pub fn reach(&self) -> usize {
        self.couplings.iter().map(Coupling::reach).sum()
    }

    pub fn apply(&self, g: &mut Graph, z: Value, speaker: Option<Value>) -> Value {
        let width = g.channels(z);
        let mut halves = [g.slice(z, 0..width / 2), g.slice(z, width / 2..width)];
        for (index, coupling) in self.couplings.iter().enumerate().rev() {
            let read = index % 2;
            let shift = coupling.apply(g, halves[read], speaker);
            halves[1 - read] = g.binary(Binary::Sub, halves[1 - read], shift);
        }
        g.concat(&halves)
    }
}

impl Coupling {
    fn read(reader: &mut Reader, module: &str) -> Result<Self> {
        let count = reader.count(|index| format!("{module}.enc.in_layers.{index}.bias"));
        require!(count > 0, "{module} has no WaveNet");
        let mut layers = Vec::new();
        for index in 0..count {
            let [filter, gate] = reader
                .conv(&format!("{module}.enc.in_layers.{index}"))?
                .halves(reader.blueprint);
            let outputs = reader.conv(&format!("{module}.enc.res_skip_layers.{index}"))?;
            layers.push(if index + 1 < count {
                let [residual, skip] = outputs.halves(reader.blueprint);
                WaveNetLayer {
                    filter,
                    gate,
                    residual: Some(residual),
                    skip,
                }
            } else {
                WaveNetLayer {
                    filter,
                    gate,
                    residual: None,
                    skip: outputs,
                }
            });
        }
        Ok(Self {
            input: reader.conv(&format!("{module}.pre"))?,
            speaker_projection: reader.optional_conv(&format!("{module}.enc.cond_layer"))?,
            layers,
            output: reader.conv(&format!("{module}.post"))?,
        })
    }

    fn reach(&self) -> usize {
        let layers: usize = self
            .layers
            .iter()
            .map(|layer| layer.filter.reach() + layer.skip.reach())
            .sum();
        self.input.reach() + layers + self.output.reach()
    }

    fn apply(&self, g: &mut Graph, half: Value, speaker: Option<Value>) -> Value {
        let speaker_terms = self
            .speaker_projection
            .zip(speaker)
            .map(|(projection, speaker)| projection.apply(g, speaker));
        let mut x = self.input.apply(g, half);
        let mut skips = None;
        for (index, layer) in self.layers.iter().enumerate() {
            let mut branch = |conv: Conv, term: usize, activation: Unary| {
                let mut y = conv.apply(g, x);
                if let Some(terms) = speaker_terms {
                    let term = g.slice(terms, term * conv.outputs..(term + 1) * conv.outputs);
                    y = g.add(y, term);
                }
                g.unary(activation, y)
            };
            let filtered = branch(layer.filter, 2 * index, Unary::Tanh);
            let gate = branch(layer.gate, 2 * index + 1, Unary::Sigmoid);
            let gated = g.binary(Binary::Mul, filtered, gate);
            if let Some(residual) = layer.residual {
                let change = residual.apply(g, gated);
                x = g.add(x, change);
            }
            let skip = layer.skip.apply(g, gated);
            skips = Some(skips.map_or(skip, |earlier| g.add(earlier, skip)));
        }
        self.output.apply(g, skips.expect("a WaveNet has a layer"))
    }
}
