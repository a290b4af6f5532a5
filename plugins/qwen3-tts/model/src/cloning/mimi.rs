//! The codec's encoder, Mimi. It is causal, so the host can slice a long clip between other requests' frames.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{CausalConv, Transformer};
use plugin_api::op::{Axis, Binary, Extent, Op, Reduction, Unary};
use plugin_api::{
    Blueprint, Graph, Host, Io, Kind, ProgramId, Result, Rows, Scope, StageId, Value, WeightFormat,
    require,
};
use serde::Deserialize;

use crate::CODEC_FILE;
use crate::codec::codebook;
use crate::config::StackConfig;

/// The transformer's steps in a frame. The last convolution sees twice as many.
const STEPS: usize = 2;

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

pub struct Mimi {
    /// In the order in which they apply.
    strides: Vec<usize>,
    encode: ProgramId,
    quantise: ProgramId,
}

impl Mimi {
    pub fn load(
        host: &Host,
        blueprint: &mut Blueprint,
        stage: StageId,
        groups: usize,
    ) -> Result<Self> {
        let (file, scope) = (
            "speech_tokenizer/config.json",
            Scope::file(CODEC_FILE).at("encoder"),
        );
        let config = host.json::<File>(file)?.encoder_config;
        config
            .stack
            .check("gelu")
            .map_err(|error| error.within(file))?;
        let is_supported =
            config.use_causal_conv && !config.use_conv_shortcut && config.pad_mode == "constant";
        require!(
            is_supported,
            "{file}: the encoder must be causal and padded with zeros, with no convolution shortcuts"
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
        let encode = blueprint.program(stage, "encode", traits, |g| {
            let x = convolutions(g, &scope.at("encoder.layers"), &config, &strides);
            g.label(x, "ref_conv");
            // The config declares a window, which the publisher's code does not apply.
            let stack = Transformer {
                classic: true,
                head_norms: false,
                layer_scales: true,
                ..config.stack.transformer()
            };
            let cache = g.model.cache(stack.cache(false));
            vec![stack.apply_layers(g, &scope.at("encoder_transformer"), x, cache)]
        });
        // A near tie between two codewords should not hang on rounded weights.
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: true,
            batch_rows: 64,
        };
        let quantise = blueprint.program(stage, "quantise", traits, |g| {
            vec![quantiser(g, &scope, &config, groups)]
        });
        Ok(Self {
            strides,
            encode,
            quantise,
        })
    }

    pub async fn encode(&self, io: &Io, samples: &[f32]) -> Result<Rows> {
        let inputs = io.blocking(|| self.frames(samples)).await;
        let steps = io.call(self.encode, &io.lane(), inputs).await.remove(0);

        // The last convolution repeats the steps at the clip's true ends.
        let (width, values) = (steps.channels, steps.as_floats()?);
        let last = samples.len().div_ceil(self.strides.iter().product()) - 1;
        let seen = (0..steps.len() / STEPS).flat_map(|frame| frame * STEPS..(frame + 2) * STEPS);
        let windows: Vec<_> = seen
            .map(|step| &values[step.saturating_sub(STEPS).min(last) * width..][..width])
            .collect();
        Ok(io
            .call(
                self.quantise,
                &io.lane(),
                vec![Rows::floats(2 * STEPS * width, windows.concat())],
            )
            .await
            .remove(0))
    }

    /// The samples in whole frames, and for each strided convolution which of its input's rows are within the clip.
    fn frames(&self, samples: &[f32]) -> Vec<Rows> {
        let mut per_frame = STEPS * self.strides.iter().product::<usize>();
        let (frames, mut inside) = (samples.len().div_ceil(per_frame), samples.len());
        let filled = |mut values: Vec<f32>, per_frame: usize| {
            values.resize(frames * per_frame, 0.0);
            Rows::floats(per_frame, values)
        };
        let mut inputs = vec![filled(samples.into(), per_frame)];
        for &stride in &self.strides {
            inputs.push(filled(vec![1.0; inside], per_frame));
            (inside, per_frame) = (inside.div_ceil(stride), per_frame / stride);
        }
        inputs
    }
}

/// Takes the inputs of [`Mimi::frames`]. The layers are numbered with the activations between them.
fn convolutions(g: &mut Graph, scope: &Scope, config: &Config, strides: &[usize]) -> Value {
    let column = |g: &mut Graph, per_frame: usize| {
        let rows = g.input(Kind::Floats, per_frame, Extent::Steps);
        g.split_rows(rows, per_frame)
    };
    let (mut per_frame, mut layer) = (STEPS * strides.iter().product::<usize>(), 0);
    let samples = column(g, per_frame);
    let mut x = CausalConv::new(config.num_filters, config.kernel_size).apply(
        g,
        &scope.at("0.conv"),
        samples,
    );
    for &stride in strides {
        let width = g.channels(x);
        for depth in 0..config.num_residual_layers {
            layer += 1;
            let (block, dilation) = (
                scope.at(layer).at("block"),
                config.dilation_growth_rate.pow(depth),
            );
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
        // Each of these pads its own input with zeros, which padding the samples once would not give.
        let (activated, inside) = (g.unary(Unary::Elu, x), column(g, per_frame));
        let padded = g.binary(Binary::Mul, activated, inside);
        (layer, per_frame) = (layer + 2, per_frame / stride);
        x = CausalConv {
            stride,
            ..CausalConv::new(2 * width, 2 * stride)
        }
        .apply(g, &scope.at(layer).at("conv"), padded);
    }
    let x = g.unary(Unary::Elu, x);
    CausalConv::new(config.stack.hidden_size, config.last_kernel_size).apply(
        g,
        &scope.at(layer + 2).at("conv"),
        x,
    )
}

/// Takes the steps that each frame sees, side by side, and gives its codes.
fn quantiser(g: &mut Graph, scope: &Scope, config: &Config, groups: usize) -> Value {
    let (width, shape) = (
        config.stack.hidden_size,
        [config.codebook_size, config.codebook_dim],
    );
    let windows = g.input(Kind::Floats, 2 * STEPS * width, Extent::Steps);
    let weight = g
        .model
        .stored(scope, "downsample.conv.weight", &[width, width, 2 * STEPS]);
    let weight = g.model.permuted(weight, &[0, 2, 1]);
    let weight = g.model.reshaped(weight, &[width, 2 * STEPS * width]);
    let latent = g.linear(windows, weight, None);
    g.label(latent, "ref_latent");

    let (semantic, mut codes) = (config.num_semantic_quantizers.min(groups), Vec::new());
    for (name, layers) in [("semantic", semantic), ("acoustic", groups - semantic)] {
        let scope = scope.at(format!("quantizer.{name}_residual_vector_quantizer"));
        let projection = g
            .model
            .stored(&scope, "input_proj.weight", &[shape[1], width, 1]);
        let projection = g.model.reshaped(projection, &[shape[1], width]);
        let mut rest = g.linear(latent, projection, None);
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
                g.unary(
                    Unary::Affine {
                        scale: -0.5,
                        shift: 0.0,
                    },
                    lengths,
                )
            });
            let nearness = g.linear(rest, words, Some(offsets));
            let code = g.op(
                Op::Reduce {
                    how: Reduction::ArgMax,
                    over: Axis::Channels,
                },
                &[nearness],
            );
            let word = g.gather(&[words], code);
            rest = g.binary(Binary::Sub, rest, word);
            codes.push(code);
        }
    }
    let codes = g.concat(&codes);
    g.label(codes, "ref_codes")
}
