//! The program that makes one frame: embeddings, the talker, the first code, then a predictor pass for each other code.

use plugin_api::blueprint::Traits;
use plugin_api::layers::linear;
use plugin_api::op::{Extent, Op, Unary};
use plugin_api::{
    Blueprint, CacheId, Graph, Kind, ProgramId, Rows, Sampling, Scope, StageId, Value,
    WeightFormat, WeightId,
};

use crate::TALKER_FILE;
use crate::config::TalkerConfig;

/// One call's inputs. The output is one row of codes.
pub struct Inputs {
    /// One token for each row.
    pub text: Vec<i32>,
    /// One id for each row and codebook.
    pub codes: Vec<i32>,
    pub talker: Sampling,
    pub predictor: Sampling,
    /// One for each codebook.
    pub draws: Vec<f32>,
    pub penalised: Vec<i32>,
    pub forbidden: Vec<[i32; 2]>,
    /// Added to the rows. Only a Base checkpoint takes it: it is zero except where the speaker's embedding goes.
    pub speaker: Option<Rows>,
}

impl Inputs {
    pub fn into_rows(self) -> Vec<Rows> {
        let groups = self.draws.len();
        let rows = [
            Rows::ids(1, self.text),
            Rows::ids(groups, self.codes),
            self.talker.to_row(),
            self.predictor.to_row(),
            Rows::floats(groups, self.draws),
            Rows::ids(1, self.penalised),
            Rows::ids(2, self.forbidden.concat()),
        ];
        rows.into_iter().chain(self.speaker).collect()
    }
}

pub fn program(
    blueprint: &mut Blueprint,
    stage: StageId,
    config: &TalkerConfig,
    cache: CacheId,
    clones: bool,
) -> ProgramId {
    let traits = Traits {
        lowest_format: WeightFormat::Q8,
        sliceable: true,
        batch_rows: 64,
    };
    blueprint.program(stage, "frame", traits, |g| {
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
        let text = embed_text(g, &scope, config, text);
        let codes = g.gather(&tables, codes);
        let mut x = g.add(text, codes);
        if clones {
            let speaker = g.input(Kind::Floats, config.stack.hidden_size, Extent::Steps);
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

        vec![predict(
            g,
            &scope.at("code_predictor"),
            config,
            &tables,
            [hidden, first, predictor_sampling, draws],
        )]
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

/// All the frame's codes, given the talker's state and the first.
fn predict(
    g: &mut Graph,
    scope: &Scope,
    config: &TalkerConfig,
    tables: &[WeightId],
    inputs: [Value; 4],
) -> Value {
    let [hidden, first, sampling, draws] = inputs;
    let small = &config.code_predictor_config;
    let predictor = small.stack.transformer();
    let cache = g.model.cache(predictor.cache(true));
    let mut frame = vec![first];
    for group in 1..config.num_code_groups {
        let mut x = g.gather(&tables[group - 1..group], frame[group - 1]);
        if group == 1 {
            let both = g.concat(&[hidden, x]);
            x = g.split_rows(both, 2);
        }
        if small.stack.hidden_size != config.stack.hidden_size {
            x = linear(
                g,
                &scope.at("small_to_mtp_projection"),
                x,
                small.stack.hidden_size,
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
            small.vocab_size,
            false,
        );
        g.label(logits, "predictor_logits");
        let draw = g.slice(draws, group..group + 1);
        frame.push(g.op(Op::Sample, &[logits, sampling, draw]));
    }
    g.concat(&frame)
}
