//! The flow, run backwards: coupling layers that turn frames of the prior into the decoder's input.
//!
//! The network reverses the order of all the channels between two layers. Here the channels stay
//! where they are, and every other layer has its weights reversed instead.

use plugin_api::op::{Binary, Unary};
use plugin_api::{Graph, Result, Value, require};

use super::conv::Conv;
use super::file::Reader;

/// The weights of the module `flow`.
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
    /// Declares the weights, with those of every other coupling layer reversed.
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

    /// Turns frames `z` of the prior into as many frames for the decoder.
    pub fn apply(&self, g: &mut Graph, z: Value, speaker: Option<Value>) -> Value {
        let width = g.channels(z);
        let mut halves = [g.slice(z, 0..width / 2), g.slice(z, width / 2..width)];
        for (index, coupling) in self.couplings.iter().enumerate().rev() {
            let kept = index % 2;
            let changed = 1 - kept;
            let shift = coupling.apply(g, halves[kept], speaker);
            halves[changed] = g.binary(Binary::Sub, halves[changed], shift);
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
            let mut layer = WaveNetLayer {
                filter,
                gate,
                residual: None,
                skip: outputs,
            };
            if index + 1 < count {
                let [residual, skip] = outputs.halves(reader.blueprint);
                layer.residual = Some(residual);
                layer.skip = skip;
            }
            layers.push(layer);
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
            let filtered = conditioned(g, layer.filter, x, speaker_terms, 2 * index);
            let filtered = g.unary(Unary::Tanh, filtered);
            let gate = conditioned(g, layer.gate, x, speaker_terms, 2 * index + 1);
            let gate = g.unary(Unary::Sigmoid, gate);
            let gated = g.binary(Binary::Mul, filtered, gate);
            if let Some(residual) = layer.residual {
                let change = residual.apply(g, gated);
                x = g.add(x, change);
            }
            let skip = layer.skip.apply(g, gated);
            skips = match skips {
                Some(earlier) => Some(g.add(earlier, skip)),
                None => Some(skip),
            };
        }
        self.output.apply(g, skips.expect("a WaveNet has a layer"))
    }
}

/// Applies `conv`, and adds the speaker's term at `term_index` if the voice has several speakers.
fn conditioned(
    g: &mut Graph,
    conv: Conv,
    x: Value,
    speaker_terms: Option<Value>,
    term_index: usize,
) -> Value {
    let y = conv.apply(g, x);
    let Some(terms) = speaker_terms else {
        return y;
    };
    let start = term_index * conv.outputs;
    let term = g.slice(terms, start..start + conv.outputs);
    g.add(y, term)
}
