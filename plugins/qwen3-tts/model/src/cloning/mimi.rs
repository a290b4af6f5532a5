//! The codec's encoder, Mimi. It is causal, so the host can slice a long clip between other
//! requests' frames.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{CausalConv, Transformer};
use plugin_api::op::{Axis, Binary, Extent, Op, Reduction, Unary};
use plugin_api::{
    Blueprint, Graph, Host, Io, Kind, Program, Result, Rows, Scope, StageId, Value, WeightFormat,
    require,
};
use serde::Deserialize;

use crate::CODEC_FILE;
use crate::codec::codebook;
use crate::config::StackConfig;

/// The transformer's steps in a frame. The last convolution sees twice as many.
const STEPS_PER_FRAME: usize = 2;

#[derive(Deserialize)]
struct File {
    encoder_config: Config,
}

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    stack: StackConfig,
    num_filters: usize,
    upsampling_ratios: Vec<usize>,
    kernel_size: usize,
    last_kernel_size: usize,
    residual_kernel_size: usize,
    num_residual_layers: u32,
    dilation_growth_rate: usize,
    compress: usize,
    codebook_size: usize,
    codebook_dim: usize,
    num_semantic_quantizers: usize,
    use_causal_conv: bool,
    use_conv_shortcut: bool,
    pad_mode: String,
}

plugin_api::operands! {
    /// A clip, with one row for each frame.
    struct Clip, ClipValues {
        /// Padded with zeros to whole frames.
        samples: Rows,
        /// For each strided convolution, 1 where its input is within the clip and 0 beyond.
        masks: Vec<Rows>,
    }
}

/// Turns a clip into frames of codes.
pub struct Mimi {
    /// The strides of the downsampling convolutions, in the order in which they apply.
    strides: Vec<usize>,
    encode: Program<Clip, Rows>,
    quantise: Program<Vec<f32>, Rows>,
}

impl Mimi {
    /// Reads the encoder's config, and declares programs that give `groups` codes for each frame.
    pub fn load(
        host: &Host,
        blueprint: &mut Blueprint,
        stage: StageId,
        groups: usize,
    ) -> Result<Self> {
        let file = "speech_tokenizer/config.json";
        let scope = Scope::file(CODEC_FILE).at("encoder");
        let config = host.json::<File>(file)?.encoder_config;
        config
            .stack
            .check("gelu")
            .map_err(|error| error.within(file))?;
        let is_supported =
            config.use_causal_conv && !config.use_conv_shortcut && config.pad_mode == "constant";
        require!(
            is_supported,
            "{file}: the encoder must be causal and padded with zeros, \
             with no convolution shortcuts"
        );
        let strides: Vec<_> = config.upsampling_ratios.iter().rev().copied().collect();
        require!(
            !strides.contains(&0) && config.compress > 0,
            "{file}: a ratio of the encoder is 0"
        );

        let traits = Traits {
            lowest_format: WeightFormat::F16,
            sliceable: true,
            batch_rows: 8,
        };
        let encode = Program::declare(blueprint, stage, "encode", traits, |g| {
            let (clip, x) = convolutions(g, &scope.at("encoder.layers"), &config, &strides);
            g.label(x, "ref_conv");
            // The config declares a window, which the publisher's code does not apply.
            let stack = Transformer {
                classic: true,
                head_norms: false,
                layer_scales: true,
                ..config.stack.transformer()
            };
            let cache = g.model.cache(stack.cache(false));
            let steps = stack.apply_layers(g, &scope.at("encoder_transformer"), x, cache);
            (clip, steps)
        });
        // A near tie between two codewords should not hang on rounded weights.
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: true,
            batch_rows: 64,
        };
        let quantise = Program::declare(blueprint, stage, "quantise", traits, |g| {
            let window_width = 2 * STEPS_PER_FRAME * config.stack.hidden_size;
            let windows = g.input(Kind::Floats, window_width, Extent::Steps);
            (windows, quantiser(g, &scope, &config, groups, windows))
        });
        Ok(Self {
            strides,
            encode,
            quantise,
        })
    }

    /// The codes of a clip, with one row for each frame.
    pub async fn encode(&self, io: &Io, samples: &[f32]) -> Result<Rows> {
        let clip = io.blocking(|| self.clip(samples)).await;
        let steps = self.encode.call(io, &io.lane(), clip).await?;

        // The last convolution repeats the steps at the clip's true ends.
        let width = steps.channels;
        let values = steps.as_floats()?;
        let last = samples.len().div_ceil(self.strides.iter().product()) - 1;
        let mut windows = Vec::with_capacity(2 * values.len());
        for frame in 0..steps.len() / STEPS_PER_FRAME {
            for padded_step in frame * STEPS_PER_FRAME..(frame + 2) * STEPS_PER_FRAME {
                let step = padded_step.saturating_sub(STEPS_PER_FRAME).min(last);
                windows.extend_from_slice(&values[step * width..][..width]);
            }
        }
        self.quantise.call(io, &io.lane(), windows).await
    }

    fn clip(&self, samples: &[f32]) -> Clip {
        let mut per_frame = STEPS_PER_FRAME * self.strides.iter().product::<usize>();
        let frames = samples.len().div_ceil(per_frame);
        let padded = |mut values: Vec<f32>, per_frame: usize| {
            values.resize(frames * per_frame, 0.0);
            Rows::floats(per_frame, values)
        };
        let mut rows_in_clip = samples.len();
        let samples = padded(samples.into(), per_frame);
        let mut masks = Vec::new();
        for &stride in &self.strides {
            masks.push(padded(vec![1.0; rows_in_clip], per_frame));
            rows_in_clip = rows_in_clip.div_ceil(stride);
            per_frame /= stride;
        }
        Clip { samples, masks }
    }
}

/// Declares a clip's inputs, and gives them with the convolutions' output. The checkpoint's layer
/// numbers count the activations too.
fn convolutions(
    g: &mut Graph,
    scope: &Scope,
    config: &Config,
    strides: &[usize],
) -> (ClipValues, Value) {
    let mut per_frame = STEPS_PER_FRAME * strides.iter().product::<usize>();
    let samples = g.input(Kind::Floats, per_frame, Extent::Steps);
    let column = g.split_rows(samples, per_frame);
    let first = CausalConv::new(config.num_filters, config.kernel_size);
    let mut x = first.apply(g, &scope.at("0.conv"), column);
    let mut masks = Vec::new();
    let mut layer = 0;
    for &stride in strides {
        let width = g.channels(x);
        for depth in 0..config.num_residual_layers {
            layer += 1;
            let block = scope.at(layer).at("block");
            let dilation = config.dilation_growth_rate.pow(depth);
            let narrowing = CausalConv {
                dilation,
                ..CausalConv::new(width / config.compress, config.residual_kernel_size)
            };
            let y = g.unary(Unary::Elu, x);
            let y = narrowing.apply(g, &block.at("1.conv"), y);
            let y = g.unary(Unary::Elu, y);
            let y = CausalConv::new(width, 1).apply(g, &block.at("3.conv"), y);
            x = g.add(x, y);
        }
        // Each strided convolution pads its own input with zeros, which padding the samples once
        // would not give.
        let activated = g.unary(Unary::Elu, x);
        let mask = g.input(Kind::Floats, per_frame, Extent::Steps);
        masks.push(mask);
        let mask = g.split_rows(mask, per_frame);
        let padded = g.binary(Binary::Mul, activated, mask);
        layer += 2;
        per_frame /= stride;
        let downsample = CausalConv {
            stride,
            ..CausalConv::new(2 * width, 2 * stride)
        };
        x = downsample.apply(g, &scope.at(layer).at("conv"), padded);
    }
    let x = g.unary(Unary::Elu, x);
    let last = CausalConv::new(config.stack.hidden_size, config.last_kernel_size);
    let x = last.apply(g, &scope.at(layer + 2).at("conv"), x);
    (ClipValues { samples, masks }, x)
}

/// Takes the steps that each frame sees, side by side, and gives its codes.
fn quantiser(
    g: &mut Graph,
    scope: &Scope,
    config: &Config,
    groups: usize,
    windows: Value,
) -> Value {
    let width = config.stack.hidden_size;
    let shape = [config.codebook_size, config.codebook_dim];

    let weight = g.model.stored(
        scope,
        "downsample.conv.weight",
        &[width, width, 2 * STEPS_PER_FRAME],
    );
    let weight = g.model.permuted(weight, &[0, 2, 1]);
    let weight = g
        .model
        .reshaped(weight, &[width, 2 * STEPS_PER_FRAME * width]);
    let latent = g.linear(windows, weight, None);
    g.label(latent, "ref_latent");

    let semantic = config.num_semantic_quantizers.min(groups);
    let mut codes = Vec::new();
    for (name, layers) in [("semantic", semantic), ("acoustic", groups - semantic)] {
        let scope = scope.at(format!("quantizer.{name}_residual_vector_quantizer"));
        let projection = g
            .model
            .stored(&scope, "input_proj.weight", &[shape[1], width, 1]);
        let projection = g.model.reshaped(projection, &[shape[1], width]);
        let mut residual = g.linear(latent, projection, None);
        for layer in 0..layers {
            let words = codebook(
                g,
                &scope.at("layers").at(layer).at("codebook"),
                "embed_sum",
                shape,
            );
            // The nearest word has the largest x·w - w·w / 2.
            let offsets = g.model.computed(&shape[..1], |g| {
                let words = g.constant(words);
                let squares = g.binary(Binary::Mul, words, words);
                let lengths = g.op(
                    Op::Reduce {
                        how: Reduction::Sum,
                        over: Axis::Channels,
                    },
                    &[squares],
                );
                g.affine(lengths, -0.5, 0.0)
            });
            let scores = g.linear(residual, words, Some(offsets));
            let code = g.op(
                Op::Reduce {
                    how: Reduction::ArgMax,
                    over: Axis::Channels,
                },
                &[scores],
            );
            let word = g.gather(&[words], code);
            residual = g.binary(Binary::Sub, residual, word);
            codes.push(code);
        }
    }
    let codes = g.concat(&codes);
    g.label(codes, "ref_codes")
}
