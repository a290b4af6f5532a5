//! The interpreter that plugins' own tests use must compute what the reference backend computes.

use std::sync::Arc;

use descant_backend::{
    Backend, Extents, GpuSettings, Precision, Program, Sequence, Setup, Tensor, Weights,
};
use descant_reference::Reference;
use plugin_api::blueprint::Traits;
use plugin_api::layers::{self, CausalConv, Ecapa, TdnnLayer, Transformer};
use plugin_api::op::{
    AttentionMask, Axis, Binary, Edge, Extent, Op, Reduction, Regroup, RelativeAttention,
    RopeStyle, Unary,
};
use plugin_api::random::Stream;
use plugin_api::testing::{Interpreter, LaneState};
use plugin_api::weights::Recipe;
use plugin_api::{
    Blueprint, Data, Error, Graph, Kind, Result, Rows, Sampling, Scope, Value, WeightFormat,
    WeightId,
};

const CHANNELS: usize = 8;
/// The rows of each call on one lane. The later calls read what the earlier ones left there.
const CALL_ROWS: [usize; 3] = [12, 6, 8];
const TOLERANCE: f32 = 1e-4;
const TRAITS: Traits = Traits {
    lowest_format: WeightFormat::F32,
    sliceable: false,
    batch_rows: 1,
};

fn noise(name: &str, count: usize) -> Vec<f32> {
    let stream = Stream::named(name);
    (0..count)
        .map(|index| stream.uniform(index) - 0.5)
        .collect()
}

fn no_custom_op(name: &str, _: &[Rows]) -> Result<Rows> {
    Err(Error::failed(name))
}

fn interpreter(blueprint: &Blueprint) -> Interpreter {
    let read = |_: &str, name: &str, shape: &[usize]| Ok(noise(name, shape.iter().product()));
    Interpreter::new(blueprint.clone(), no_custom_op, read).unwrap()
}

/// The values of one weight, as the SDK's interpreter makes them.
fn weight_values(blueprint: &Blueprint, weight: WeightId) -> Vec<f32> {
    let mut blueprint = blueprint.clone();
    let stage = blueprint.stage("weight", &[], &[]);
    let program = blueprint.program(stage, "weight", TRAITS, |g| vec![g.constant(weight)]);
    let outputs = interpreter(&blueprint).run(program, &mut LaneState::default(), &[]);
    outputs.unwrap()[0].as_floats().unwrap().to_vec()
}

struct SeededWeights<'a>(&'a Blueprint);

impl Weights for SeededWeights<'_> {
    fn get(&self, id: WeightId) -> Result<Tensor> {
        let weight = &self.0.weights[id.0];
        let values = match &weight.recipe {
            Recipe::Stored { name, .. } => noise(name, weight.shape.iter().product()),
            _ => weight_values(self.0, id),
        };
        Ok(Tensor::from_floats(weight.shape.clone(), &values))
    }
}

fn assert_close(actual: &Rows, expected: &Rows, place: &str) {
    assert_eq!(actual.channels, expected.channels, "{place}");
    assert_eq!(actual.len(), expected.len(), "{place}");
    let (Data::Floats(actual), Data::Floats(expected)) = (&actual.data, &expected.data) else {
        assert_eq!(actual, expected, "{place}");
        return;
    };
    for (actual, expected) in actual.iter().zip(expected) {
        let allowed = TOLERANCE * expected.abs().max(1.0);
        assert!(
            (actual - expected).abs() <= allowed,
            "{place}: {actual} is not {expected}"
        );
    }
}

/// Runs the graph that `build` makes from one input on both, and compares every output.
fn compare(build: impl FnOnce(&mut Graph, Value) -> Vec<Value>) {
    let mut blueprint = Blueprint::default();
    let stage = blueprint.stage("test", &[], &[]);
    let id = blueprint.program(stage, "test", TRAITS, |g| {
        let x = g.input(Kind::Floats, CHANNELS, Extent::Steps);
        build(g, x)
    });
    let program =
        Arc::new(Program::new(&blueprint, &blueprint.programs[id.0].graph, TRAITS).unwrap());
    let mut reference = Reference.executor(Setup {
        model: Arc::new(blueprint.clone()),
        precision: Precision::F32,
        functions: Arc::new(|name, inputs| no_custom_op(name, &inputs)),
        gpu: GpuSettings::default(),
    });
    reference
        .compile(program.clone(), &SeededWeights(&blueprint))
        .unwrap();

    let interpreter = interpreter(&blueprint);
    let mut lane = LaneState::default();
    let mut cache_lengths = vec![0; blueprint.caches.len()];
    for rows in CALL_ROWS {
        let values = noise(&format!("input {rows}"), rows * CHANNELS);
        let inputs = [Rows::floats(
            CHANNELS,
            values.iter().map(|value| 4.0 * value).collect(),
        )];
        let extents =
            Extents::measure(&blueprint, &program, &inputs, &cache_lengths, true).unwrap();
        let sequence = Sequence {
            lane: 0,
            inputs: &inputs,
            extents: &extents,
            pages: &[],
        };
        let expected = reference.run(0, &[sequence]).pop().unwrap().unwrap();
        let actual = interpreter.run(id, &mut lane, &inputs).unwrap();
        assert_eq!(actual.len(), expected.len());
        for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            assert_close(actual, expected, &format!("output {index} of {rows} rows"));
        }
        cache_lengths = extents.lengths;
    }
}

fn scope(name: &str) -> Scope {
    Scope::file("test").at(name)
}

#[test]
fn elementwise_ops_agree() {
    compare(|g, x| {
        let functions = [
            Unary::Silu,
            Unary::Gelu,
            Unary::GeluTanh,
            Unary::LeakyRelu(0.1),
            Unary::Elu,
            Unary::Mish,
            Unary::Tanh,
            Unary::Sigmoid,
            Unary::Exp,
            Unary::Sin,
            Unary::Affine {
                scale: 2.0,
                shift: -1.0,
            },
            Unary::Clamp {
                min: -0.5,
                max: 1.0,
            },
        ];
        let mut outputs = functions.map(|function| g.unary(function, x)).to_vec();
        let positive = g.unary(Unary::Exp, x);
        outputs.push(g.unary(Unary::Sqrt, positive));
        let one_row = g.last_row(positive);
        let one_channel = g.slice(positive, 2..3);
        for function in [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div] {
            for other in [positive, one_row, one_channel] {
                outputs.push(g.binary(function, x, other));
            }
        }
        let snake = layers::snake_beta(g.model, &scope("snake"), CHANNELS);
        outputs.push(g.op(Op::Snake(snake), &[x]));
        outputs.push(g.custom("twice", &[x], |g, inputs| g.add(inputs[0], inputs[0])));
        outputs
    });
}

#[test]
fn ops_that_move_or_reduce_values_agree() {
    compare(|g, x| {
        let last = g.last_row(x);
        let mut outputs = vec![g.concat(&[x, last, x]), g.trim_rows(x, 2, 5)];
        for edge in [Edge::Zeros, Edge::Reflect, Edge::Replicate] {
            outputs.push(g.op(
                Op::PadRows {
                    before: 2,
                    after: 3,
                    edge,
                },
                &[x],
            ));
        }
        for axis in [Axis::Rows, Axis::Channels] {
            for channel_major in [false, true] {
                let regroup = Regroup {
                    factor: 2,
                    to: axis,
                    channel_major,
                };
                outputs.push(g.op(Op::Regroup(regroup), &[x]));
            }
            for how in [
                Reduction::Sum,
                Reduction::Mean,
                Reduction::Max,
                Reduction::ArgMax,
            ] {
                outputs.push(g.op(Op::Reduce { how, over: axis }, &[x]));
            }
        }
        let ids = g.op(
            Op::Reduce {
                how: Reduction::ArgMax,
                over: Axis::Channels,
            },
            &[x],
        );
        let ids = g.concat(&[ids, ids]);
        let tables = ["a", "b"].map(|name| g.model.stored(&scope("tables"), name, &[CHANNELS, 3]));
        outputs.push(g.gather(&tables, ids));
        outputs
    });
}

#[test]
fn convolutions_and_histories_agree() {
    compare(|g, x| {
        let grouped = CausalConv {
            stride: 2,
            dilation: 2,
            groups: 2,
            ..CausalConv::new(6, 3)
        };
        let history = g.model.history(7, CHANNELS);
        let ecapa = Ecapa {
            scope: scope("ecapa"),
            layers: TdnnLayer::from_lists(&[8, 8, 8, 16], &[5, 3, 3, 1], &[1, 2, 3, 1]),
            res2net_scale: 4,
            se_channels: 3,
            attention_channels: 5,
            embedding_size: 6,
        };
        vec![
            grouped.apply(g, &scope("grouped"), x),
            layers::upsample(g, &scope("upsample"), x, 3, 2, 2),
            g.op(Op::Delay(history), &[x]),
            ecapa.apply(g, x),
        ]
    });
}

#[test]
fn attention_and_caches_agree() {
    compare(|g, x| {
        let blocks = AttentionMask {
            block: 4,
            back: Some(1),
            ahead: Some(1),
        };
        let mut outputs = Vec::new();
        for (mask, classic) in [(AttentionMask::CAUSAL, false), (blocks, true)] {
            let stack = Transformer {
                layers: 2,
                heads: 4,
                key_heads: 2,
                head_size: 4,
                mlp_width: 6,
                rope_base: 100.0,
                eps: 1e-5,
                mask,
                attention_bias: true,
                output_bias: true,
                head_norms: true,
                layer_scales: true,
                classic,
            };
            let cache = g.model.cache(stack.cache(false));
            outputs.push(stack.apply(g, &scope("stack"), x, cache));
        }
        let angles = layers::angles(g, x, None, 4, 100.0);
        let turned = g.op(
            Op::Rope {
                heads: 1,
                style: RopeStyle::Adjacent,
            },
            &[x, angles],
        );
        let relative = RelativeAttention {
            head_size: 4,
            scale: 0.5,
            keys: g.model.stored(&scope("relative"), "keys", &[5, 4]),
            values: g.model.stored(&scope("relative"), "values", &[5, 4]),
        };
        outputs.push(g.op(Op::RelativeAttention(relative), &[x, turned, x]));
        outputs
    });
}

#[test]
fn sampling_agrees() {
    compare(|g, x| {
        let logits = g.last_row(x);
        let penalised = g.op(
            Op::Reduce {
                how: Reduction::ArgMax,
                over: Axis::Channels,
            },
            &[x],
        );
        let positions = g.op(Op::Positions { cache: None }, &[x]);
        let ranges = g.op(
            Op::Regroup(Regroup {
                factor: 2,
                to: Axis::Channels,
                channel_major: false,
            }),
            &[positions],
        );
        let forbidden = g.trim_rows(ranges, 0, 2);
        let mut outputs = Vec::new();
        for (temperature, top_k, top_p) in
            [(0.0, 0, 1.0), (2.0, 0, 1.0), (1.0, 3, 1.0), (1.5, 0, 0.6)]
        {
            let settings = Sampling {
                temperature,
                top_k,
                top_p,
                repetition_penalty: 1.7,
            };
            let settings = g.model.literal(settings.to_row().into_floats().unwrap());
            let settings = g.constant(settings);
            for draw in [0.0, 0.3, 0.6, 0.99] {
                let draw = g.model.literal(vec![draw]);
                let draw = g.constant(draw);
                outputs.push(g.op(Op::Sample, &[logits, settings, draw]));
                outputs.push(g.op(Op::Sample, &[logits, settings, draw, penalised, forbidden]));
            }
        }
        outputs
    });
}

/// The comparisons above give both sides the same derived weights, so recipes are checked here.
#[test]
fn recipes_rearrange_weights() {
    let mut blueprint = Blueprint::default();
    let values = blueprint.literal(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let matrix = blueprint.reshaped(values, &[2, 3]);
    let transposed = blueprint.permuted(matrix, &[1, 0]);
    let reversed = blueprint.reversed(matrix, 1);
    let column = blueprint.narrowed(matrix, 1, 1..2);
    let joined = blueprint.joined(&[column, matrix], 1);
    assert_eq!(
        weight_values(&blueprint, transposed),
        [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]
    );
    assert_eq!(
        weight_values(&blueprint, reversed),
        [3.0, 2.0, 1.0, 6.0, 5.0, 4.0]
    );
    assert_eq!(
        weight_values(&blueprint, joined),
        [2.0, 1.0, 2.0, 3.0, 5.0, 4.0, 5.0, 6.0]
    );
}
