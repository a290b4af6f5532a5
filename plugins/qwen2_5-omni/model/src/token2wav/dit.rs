//! The flow's estimator. A frame sees its own block, and in a few layers the one before or after.

use plugin_api::blueprint::{Cache, Traits};
use plugin_api::layers::{Dit, angles, linear};
use plugin_api::op::{AttentionMask, Extent};
use plugin_api::{Blueprint, CacheId, Kind, ProgramId, Scope, StageId, WeightFormat};

use super::speaker;
use crate::MODEL_FILE;
use crate::config::DitConfig;
use crate::voices::Voices;

pub struct Estimator {
    /// It takes frames, their codes, and one row of a time and a voice. It gives the velocity.
    pub program: ProgramId,
    /// Of the layers that look back, if any do.
    pub cache: Option<CacheId>,
    /// The blocks that a velocity depends on, before its own and after.
    pub reach: [usize; 2],
    /// The voice of the unguided branch.
    pub no_voice: i32,
}

impl Estimator {
    pub fn declare(
        config: &DitConfig,
        times: &[f32],
        voices: &Voices,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let (scope, width) = (
            Scope::file(MODEL_FILE).at("token2wav.code2wav_dit_model"),
            config.width(),
        );
        let (depth, heads, head_size) = (config.layers(), config.head_count(), config.head_dim);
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
        let among =
            |layers: &[usize]| Vec::from_iter((0..depth).filter(|layer| layers.contains(layer)));
        let (back, ahead) = (
            among(&config.look_backward_layers),
            among(&config.look_ahead_layers),
        );
        let cache = (!back.is_empty()).then(|| {
            blueprint.cache(Cache {
                layers: back.len(),
                heads,
                head_size,
                call_local: false,
            })
        });
        let view = |layer: usize| {
            let place = back.iter().position(|other| *other == layer);
            let sight = AttentionMask {
                block: config.block_size,
                back: Some(place.is_some().into()),
                ahead: Some(ahead.contains(&layer).into()),
            };
            (sight, cache.zip(place))
        };

        let modulations = dit.modulations(blueprint, times);
        let speakers = speaker::table(
            blueprint,
            &scope.at("input_embed.spk_encoder"),
            config,
            voices,
        );
        let codes = blueprint.stored(
            &scope,
            "text_embed.codec_embed.weight",
            &[config.num_embeds + 1, config.emb_dim],
        );
        let traits = Traits {
            lowest_format: WeightFormat::Q8,
            sliceable: false,
            batch_rows: 480,
        };
        let program = blueprint.program(stage, "estimate", traits, |g| {
            let frames = g.input(Kind::Floats, config.mel_dim, Extent::Steps);
            let (ids, choices) = (
                g.input(Kind::Ids, 1, Extent::Steps),
                g.input(Kind::Ids, 2, Extent::One),
            );
            let [time, voice] = [0, 1].map(|column| g.slice(choices, column..column + 1));
            let (modulations, voice, codes) = (
                g.gather(&[modulations], time),
                g.gather(&[speakers], voice),
                g.gather(&[codes], ids),
            );
            let [embedding, vector] = [0..config.enc_dim, config.enc_dim..g.channels(voice)]
                .map(|part| g.slice(voice, part));
            g.label(embedding, "speaker_embedding");
            let joined = g.concat(&[frames, embedding, codes, vector]);
            let x = linear(g, &scope.at("input_embed.proj"), joined, width, true);
            let angles = angles(g, x, cache, head_size, config.rope_base());
            let velocity = dit.apply(g, [x, modulations, angles], view);
            vec![g.label(velocity, "velocity")]
        });
        Self {
            program,
            cache,
            reach: [back.len(), ahead.len()],
            no_voice: voices.0.len() as i32,
        }
    }
}
