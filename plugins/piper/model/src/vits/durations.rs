//! The stochastic duration predictor. Spline flows, run backwards, turn two channels of noise into
//! the logarithm of each id's number of frames.

use plugin_api::op::{Binary, Norm, Op, Unary};
use plugin_api::{Graph, Result, Value, WeightId, require};

use super::conv::{Conv, add_speaker};
use super::file::Reader;
use super::spline;

/// The noise values that the predictor takes for each id.
pub const NOISE_CHANNELS: usize = 2;

/// The weights of the module `dp`.
pub struct DurationPredictor {
    condition: ConvStack,
    speaker_projection: Option<Conv>,
    /// In the order of training, which is the opposite of the order in which they run.
    flows: Vec<ConvStack>,
    /// The last step is `(z - shift) × exp(log_scale)`. Each has a value for each channel.
    shift: WeightId,
    log_scale: WeightId,
}

/// Dilated, depthwise separable convolutions between two projections.
struct ConvStack {
    input: Conv,
    layers: Vec<SeparableLayer>,
    output: Conv,
}

struct SeparableLayer {
    depthwise: Conv,
    depthwise_norm: Norm,
    pointwise: Conv,
    pointwise_norm: Norm,
}

impl DurationPredictor {
    /// Declares the weights, and fails unless every flow gives a spline's parameters.
    pub fn read(reader: &mut Reader) -> Result<Self> {
        // Flips have the even numbers. The flow numbered 1 does not affect the result, and is not
        // exported.
        let flow_name = |index: usize| format!("dp.flows.{}", 3 + 2 * index);
        let count = reader.count(|index| format!("{}.pre.bias", flow_name(index)));
        let mut flows = Vec::new();
        for index in 0..count {
            flows.push(ConvStack::read(reader, &flow_name(index))?);
        }
        // A spline of n bins has 3n - 1 parameters.
        let has_splines =
            |flow: &ConvStack| flow.output.outputs % 3 == 2 && flow.output.outputs > 2;
        require!(
            flows.iter().all(has_splines),
            "its duration flows do not give the parameters of a spline"
        );
        let (shift, [_, _]) = reader.weight("dp.flows.0.m")?;
        // The exporter negates this weight ahead of time, which loses its name.
        let (log_scale, [_, _]) = reader.weight_of_op("Exp")?;
        Ok(Self {
            condition: ConvStack::read(reader, "dp")?,
            speaker_projection: reader.optional_conv("dp.cond")?,
            flows,
            shift,
            log_scale,
        })
    }

    /// Gives one channel: the logarithm of each id's frames.
    pub fn apply(
        &self,
        g: &mut Graph,
        hidden: Value,
        noise: Value,
        speaker: Option<Value>,
    ) -> Value {
        let x = self.condition.input.apply(g, hidden);
        let x = add_speaker(g, x, self.speaker_projection, speaker);
        let condition = self.condition.apply_after_input(g, x);

        // The channels change places before every step.
        let mut kept = g.slice(noise, 1..2);
        let mut changed = g.slice(noise, 0..1);
        for flow in self.flows.iter().rev() {
            let x = flow.input.apply(g, kept);
            let x = g.add(x, condition);
            let parameters = flow.apply_after_input(g, x);
            let transformed = spline::invert(g, changed, parameters, flow.input.outputs);
            changed = kept;
            kept = transformed;
        }

        let shift = first_channel(g, self.shift);
        let log_scale = first_channel(g, self.log_scale);
        let shifted = g.binary(Binary::Sub, kept, shift);
        let scale = g.unary(Unary::Exp, log_scale);
        g.binary(Binary::Mul, shifted, scale)
    }
}

/// The first channel of a weight, as a constant. Only that channel becomes the duration.
fn first_channel(g: &mut Graph, weight: WeightId) -> Value {
    let channel = g.model.narrowed(weight, 0, 0..1);
    g.constant(channel)
}

impl ConvStack {
    fn read(reader: &mut Reader, module: &str) -> Result<Self> {
        let mut layers = Vec::new();
        for index in 0..reader.count(|index| format!("{module}.convs.convs_sep.{index}.bias")) {
            layers.push(SeparableLayer {
                depthwise: reader.conv(&format!("{module}.convs.convs_sep.{index}"))?,
                depthwise_norm: reader.layer_norm(&format!("{module}.convs.norms_1.{index}"))?,
                pointwise: reader.conv(&format!("{module}.convs.convs_1x1.{index}"))?,
                pointwise_norm: reader.layer_norm(&format!("{module}.convs.norms_2.{index}"))?,
            });
        }
        let input = reader.conv(&format!("{module}.pre"))?;
        Ok(Self {
            input,
            layers,
            output: reader.conv(&format!("{module}.proj"))?,
        })
    }

    /// Everything after the input projection, to whose output callers first add their conditioning.
    fn apply_after_input(&self, g: &mut Graph, mut x: Value) -> Value {
        for layer in &self.layers {
            let y = layer.depthwise.apply(g, x);
            let y = g.op(Op::Norm(layer.depthwise_norm), &[y]);
            let y = g.unary(Unary::Gelu, y);
            let y = layer.pointwise.apply(g, y);
            let y = g.op(Op::Norm(layer.pointwise_norm), &[y]);
            let y = g.unary(Unary::Gelu, y);
            x = g.add(x, y);
        }
        self.output.apply(g, x)
    }
}
