//! The program that makes one frame: embeddings, the talker, the first code, then a predictor pass
//! for each other code.

use plugin_api::blueprint::Traits;
use plugin_api::layers::linear;
use plugin_api::op::{Extent, Op, Unary};
use plugin_api::{
    Blueprint, CacheId, Graph, Kind, Program, Sampling, Scope, StageId, Value, WeightFormat,
    WeightId,
};

use crate::TALKER_FILE;
use crate::config::TalkerConfig;

plugin_api::operands! {
    /// What the talker reads to make one frame of codes.
    pub struct FrameInputs, FrameInputValues {
        /// One text token for each row.
        pub text: Vec<i32>,
        /// One id for each row and codebook.
        pub codes: Vec<i32>,
        /// How the first code is sampled.
        pub talker_sampling: Sampling,
        /// How the other codes are sampled.
        pub predictor_sampling: Sampling,
        /// One uniform random number for each codebook.
        pub draws: Vec<f32>,
        /// The first codes to which the repetition penalty applies.
        pub penalised: Vec<i32>,
        /// The start and the end of each range of ids that cannot be the first code.
        pub forbidden: Vec<i32>,
        /// Added to the rows, in a Base checkpoint only. Zero, except in the speaker's row.
        pub speaker: Option<Vec<f32>>,
    }
}

/// Declares the program, whose output is one code for each codebook.
pub fn program(
    blueprint: &mut Blueprint,
    stage: StageId,
    config: &TalkerConfig,
    cache: CacheId,
    clones: bool,
) -> Program<FrameInputs, Vec<i32>> {
    let traits = Traits {
        lowest_format: WeightFormat::Q8,
        sliceable: true,
        batch_rows: 64,
    };
    Program::declare(blueprint, stage, "frame", traits, |g| {
        let groups = config.num_code_groups;
        let text = g.input(Kind::Ids, 1, Extent::Steps);
        let codes = g.input(Kind::Ids, groups, Extent::Steps);
        let talker_sampling = g.input(Kind::Floats, Sampling::CHANNELS, Extent::One);
        let predictor_sampling = g.input(Kind::Floats, Sampling::CHANNELS, Extent::One);
        let draws = g.input(Kind::Floats, groups, Extent::One);
        let penalised = g.input(Kind::Ids, 1, Extent::List);
        let forbidden = g.input(Kind::Ids, 2, Extent::List);

        let scope = Scope::file(TALKER_FILE).at("talker");
        let tables = code_tables(g, &scope, config);
        let text_embeddings = embed_text(g, &scope, config, text);
        let code_embeddings = g.gather(&tables, codes);
        let mut x = g.add(text_embeddings, code_embeddings);
        let speaker =
            clones.then(|| g.input(Kind::Floats, config.stack.hidden_size, Extent::Steps));
        if let Some(speaker) = speaker {
            x = g.add(x, speaker);
        }
        g.label(x, "talker_input");

        let states = config
            .stack
            .transformer()
            .apply(g, &scope.at("model"), x, cache);
        let hidden = g.last_row(states);
        g.label(hidden, "hidden");
        let logits = linear(g, &scope.at("codec_head"), hidden, config.vocab_size, false);
        g.label(logits, "logits");
        let draw = g.slice(draws, 0..1);
        let first = g.op(
            Op::Sample,
            &[logits, talker_sampling, draw, penalised, forbidden],
        );

        let inputs = FrameInputValues {
            text,
            codes,
            talker_sampling,
            predictor_sampling,
            draws,
            penalised,
            forbidden,
            speaker,
        };
        let scope = scope.at("code_predictor");
        let frame = predict(g, &scope, config, &tables, &inputs, hidden, first);
        (inputs, frame)
    })
}

/// The embedding table of each codebook, all as wide as the talker.
fn code_tables(g: &mut Graph, scope: &Scope, config: &TalkerConfig) -> Vec<WeightId> {
    let width = config.stack.hidden_size;
    let mut tables = vec![g.model.stored(
        scope,
        "model.codec_embedding.weight",
        &[config.vocab_size, width],
    )];
    for group in 1..config.num_code_groups {
        let table = scope
            .at("code_predictor.model.codec_embedding")
            .at(group - 1);
        tables.push(g.model.stored(
            &table,
            "weight",
            &[config.code_predictor_config.vocab_size, width],
        ));
    }
    tables
}

fn embed_text(g: &mut Graph, scope: &Scope, config: &TalkerConfig, ids: Value) -> Value {
    let shape = [config.text_vocab_size, config.text_hidden_size];
    let table = g.model.stored(scope, "model.text_embedding.weight", &shape);
    g.label(ids, "text_tokens");
    let x = g.gather(&[table], ids);
    let x = linear(
        g,
        &scope.at("text_projection.linear_fc1"),
        x,
        config.text_hidden_size,
        true,
    );
    let x = g.unary(Unary::Silu, x);
    let x = linear(
        g,
        &scope.at("text_projection.linear_fc2"),
        x,
        config.stack.hidden_size,
        true,
    );
    g.label(x, "text_side")
}

/// Runs the code predictor on the talker's `hidden` state and `first` code. Gives the whole frame.
fn predict(
    g: &mut Graph,
    scope: &Scope,
    config: &TalkerConfig,
    tables: &[WeightId],
    inputs: &FrameInputValues,
    hidden: Value,
    first: Value,
) -> Value {
    let predictor_config = &config.code_predictor_config;
    let predictor = predictor_config.stack.transformer();
    let cache = g.model.cache(predictor.cache(true));
    let mut frame = vec![first];
    for group in 1..config.num_code_groups {
        let mut x = g.gather(&tables[group - 1..group], frame[group - 1]);
        if group == 1 {
            let both = g.concat(&[hidden, x]);
            x = g.split_rows(both, 2);
        }
        if predictor_config.stack.hidden_size != config.stack.hidden_size {
            x = linear(
                g,
                &scope.at("small_to_mtp_projection"),
                x,
                predictor_config.stack.hidden_size,
                true,
            );
        }
        x = predictor.apply(g, &scope.at("model"), x, cache);
        if group == 1 {
            x = g.last_row(x);
        }
        let logits = linear(
            g,
            &scope.at("lm_head").at(group - 1),
            x,
            predictor_config.vocab_size,
            false,
        );
        g.label(logits, "predictor_logits");
        let draw = g.slice(inputs.draws, group..group + 1);
        frame.push(g.op(Op::Sample, &[logits, inputs.predictor_sampling, draw]));
    }
    g.concat(&frame)
}
