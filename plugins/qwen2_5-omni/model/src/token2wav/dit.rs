//! The flow's estimator. A frame sees its own block, and in a few layers the one before or after.

use plugin_api::blueprint::{Cache, Traits};
use plugin_api::layers::{Dit, angles, linear};
use plugin_api::op::{AttentionMask, Extent};
use plugin_api::{Blueprint, CacheId, Kind, Program, Scope, StageId, WeightFormat};

use super::speaker;
use crate::MODEL_FILE;
use crate::config::DitConfig;
use crate::voices::Voices;

plugin_api::operands! {
    /// What one evaluation of the estimator reads.
    pub struct EstimatorInputs, EstimatorInputValues {
        /// The mel frames as far as they have been solved.
        pub frames: Vec<f32>,
        /// One code for each frame.
        pub codes: Vec<i32>,
        /// One row: an index into the solver's times, and an index into the voices.
        pub time_and_voice: Vec<i32>,
    }
}

/// The diffusion transformer that estimates the flow's velocity.
pub struct Estimator {
    /// Gives the velocity of each frame.
    pub program: Program<EstimatorInputs, Vec<f32>>,
    /// The KV cache of the layers that look back, if any do.
    pub cache: Option<CacheId>,
    /// How many blocks before its own a velocity depends on.
    pub blocks_before: usize,
    /// How many blocks after its own a velocity depends on.
    pub blocks_after: usize,
    /// The voice of the unguided branch.
    pub no_voice: i32,
}

impl Estimator {
    /// Declares the program, with what depends only on the `times` or the `voices` computed at
    /// load.
    pub fn declare(
        config: &DitConfig,
        times: &[f32],
        voices: &Voices,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let scope = Scope::file(MODEL_FILE).at("token2wav.code2wav_dit_model");
        let width = config.width();
        let depth = config.layers();
        let heads = config.head_count();
        let head_size = config.head_dim;
        let mlp_names = ["ff.ff.0", "ff.ff.3"];
        let dit = Dit {
            scope: scope.clone(),
            width,
            depth,
            heads,
            head_size,
            mlp_width: width * config.ff_mult,
            mlp_names,
            outputs: config.mel_dim,
        };
        let existing_layers =
            |layers: &[usize]| Vec::from_iter((0..depth).filter(|layer| layers.contains(layer)));
        let back_layers = existing_layers(&config.look_backward_layers);
        let ahead_layers = existing_layers(&config.look_ahead_layers);
        let cache = (!back_layers.is_empty()).then(|| {
            blueprint.cache(Cache {
                layers: back_layers.len(),
                heads,
                head_size,
                call_local: false,
            })
        });
        let view = |layer: usize| {
            let place = back_layers.iter().position(|other| *other == layer);
            let mask = AttentionMask {
                block: config.block_size,
                back: Some(place.is_some().into()),
                ahead: Some(ahead_layers.contains(&layer).into()),
            };
            (mask, cache.zip(place))
        };

        let modulation_table = dit.modulations(blueprint, times);
        let speakers = speaker::table(
            blueprint,
            &scope.at("input_embed.spk_encoder"),
            config,
            voices,
        );
        let code_table = blueprint.stored(
            &scope,
            "text_embed.codec_embed.weight",
            &[config.num_embeds + 1, config.emb_dim],
        );
        let traits = Traits {
            lowest_format: WeightFormat::Q8,
            sliceable: false,
            batch_rows: 480,
        };
        let program = Program::declare(blueprint, stage, "estimate", traits, |g| {
            let frames = g.input(Kind::Floats, config.mel_dim, Extent::Steps);
            let codes = g.input(Kind::Ids, 1, Extent::Steps);
            let time_and_voice = g.input(Kind::Ids, 2, Extent::One);
            let time = g.slice(time_and_voice, 0..1);
            let voice = g.slice(time_and_voice, 1..2);
            let modulations = g.gather(&[modulation_table], time);
            let speaker = g.gather(&[speakers], voice);
            let embedded_codes = g.gather(&[code_table], codes);
            let speaker_width = g.channels(speaker);
            let embedding = g.slice(speaker, 0..config.enc_dim);
            let vector = g.slice(speaker, config.enc_dim..speaker_width);
            g.label(embedding, "speaker_embedding");
            let joined = g.concat(&[frames, embedding, embedded_codes, vector]);
            let x = linear(g, &scope.at("input_embed.proj"), joined, width, true);
            let angles = angles(g, x, cache, head_size, config.rope_base());
            let velocity = dit.apply(g, [x, modulations, angles], view);
            (
                EstimatorInputValues {
                    frames,
                    codes,
                    time_and_voice,
                },
                g.label(velocity, "velocity"),
            )
        });
        Self {
            program,
            cache,
            blocks_before: back_layers.len(),
            blocks_after: ahead_layers.len(),
            no_voice: voices.0.len() as i32,
        }
    }
}
