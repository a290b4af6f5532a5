//! What the two talkers share: the Qwen3 stack over rows, and feeding it a prompt.

use plugin_api::blueprint::Traits;
use plugin_api::op::Extent;
use plugin_api::{
    Blueprint, CacheId, Error, Graph, Io, Kind, Lane, Program, Result, Scope, StageId, Value,
    WeightFormat, WeightId,
};

use crate::TALKER_FILE;
use crate::config::LanguageConfig;
use crate::rows::{Prompt, digest};
use crate::sampler::Controls;

/// A talker sometimes never ends. Speech takes about four frames for each text token.
const RUNAWAY_FRAMES_PER_TOKEN: usize = 12;
const RUNAWAY_FLOOR: usize = 192;
/// The rows of the cache that a request reserves at a time.
const RESERVED_ROWS: usize = 256;

/// The frames after which a talker is taken to have missed its end.
pub fn runaway_frames(text_tokens: usize) -> usize {
    RUNAWAY_FLOOR.max(RUNAWAY_FRAMES_PER_TOKEN * text_tokens)
}

plugin_api::operands! {
    /// What a talker's heads need to pick their ids.
    #[derive(Clone)]
    pub struct HeadInputs, HeadInputValues {
        /// For the choice between going on and ending, which only the Delay talker has.
        pub ending: Option<Controls>,
        pub codes: Controls,
    }
}

plugin_api::operands! {
    struct StepInputs, StepInputValues {
        rows: Vec<i32>,
        heads: HeadInputs,
    }
}

/// A talker's transformer, with its heads.
pub struct Backbone {
    /// Feeds rows, and gives the ids that the heads pick after the last one.
    program: Program<StepInputs, Vec<i32>>,
    cache: CacheId,
    /// The ids in a row.
    width: usize,
    /// The most rows that the model holds.
    context: usize,
}

/// One request's state in the backbone.
pub struct Sequence<'a> {
    backbone: &'a Backbone,
    io: &'a Io,
    lane: Lane,
    /// The rows that have been fed.
    rows: usize,
    /// The rows for which the KV cache has room.
    reserved: usize,
}

impl Backbone {
    /// `tables` embed a row's columns, and `heads` turns the last row's state into ids.
    pub fn new(
        config: &LanguageConfig,
        blueprint: &mut Blueprint,
        stage: StageId,
        tables: &[WeightId],
        heads: impl FnOnce(&mut Graph, Value) -> (HeadInputValues, Value),
    ) -> Self {
        let stack = config.stack.transformer();
        let cache = blueprint.cache(stack.cache(false));
        let traits = Traits {
            lowest_format: WeightFormat::Q4,
            sliceable: true,
            batch_rows: 64,
        };
        let program = Program::declare(blueprint, stage, "step", traits, |g| {
            let rows = g.input(Kind::Ids, tables.len(), Extent::Steps);
            g.label(rows, "rows");
            let x = g.gather(tables, rows);
            g.label(x, "embedding");
            let states = stack.apply(g, &Scope::file(TALKER_FILE).at("language_model"), x, cache);
            let state = g.last_row(states);
            g.label(state, "state");
            // A rounding error in a head goes straight into a pick.
            let (heads, picks) = g.at_least(WeightFormat::Q8, |g| heads(g, state));
            (StepInputValues { rows, heads }, picks)
        });
        Self {
            program,
            cache,
            width: tables.len(),
            context: config.max_position_embeddings,
        }
    }

    /// Fails unless a prompt of so many rows leaves room for speech.
    pub fn check_fits(&self, rows: usize) -> Result<()> {
        if rows < self.context {
            return Ok(());
        }
        let problem = format!(
            "is too long: with its clips it takes {rows} rows, and the model holds {}; \
             send it in parts",
            self.context
        );
        Err(Error::invalid("input", problem))
    }

    /// Starts a sequence from the prompt's latest cache point that is cached, and feeds the rows up
    /// to its last cache point. Gives the sequence, and the rows that are still to be fed.
    ///
    /// The heads do not run, so `heads` may be any inputs that they accept.
    pub async fn begin<'a>(
        &'a self,
        io: &'a Io,
        mut prompt: Prompt,
        heads: &HeadInputs,
    ) -> Result<(Sequence<'a>, Vec<i32>)> {
        self.check_fits(prompt.len())?;
        let mut sequence = Sequence {
            backbone: self,
            io,
            lane: io.lane(),
            rows: 0,
            reserved: 0,
        };
        sequence.reserve(prompt.len()).await;
        let key = |rows: usize| digest(&prompt.ids[..rows * self.width]);
        for &rows in prompt.cache_points.iter().rev() {
            if io.recall_state(&key(rows), [&sequence.lane]).await {
                sequence.rows = rows;
                break;
            }
        }
        // The first cache point ends the voice, and the last ends the conversation so far.
        let worth_keeping = [prompt.cache_points.first(), prompt.cache_points.last()];
        for &end in worth_keeping.into_iter().flatten() {
            if end > sequence.rows {
                let inputs = StepInputs {
                    rows: prompt.ids[sequence.rows * self.width..end * self.width].to_vec(),
                    heads: heads.clone(),
                };
                self.program.call_prefix(io, &sequence.lane, inputs).await?;
                io.keep_state(&key(end), [&sequence.lane]).await;
                sequence.rows = end;
            }
        }
        let unfed = prompt.ids.split_off(sequence.rows * self.width);
        Ok((sequence, unfed))
    }
}

impl Sequence<'_> {
    async fn reserve(&mut self, rows: usize) {
        if rows > self.reserved {
            self.reserved = rows + RESERVED_ROWS;
            self.io.reserve(self.backbone.cache, self.reserved).await;
        }
    }

    /// Whether the model has no room for another row.
    pub fn is_full(&self) -> bool {
        self.rows >= self.backbone.context
    }

    /// Feeds rows, and gives what the heads pick after them.
    pub async fn step(&mut self, rows: Vec<i32>, heads: HeadInputs) -> Result<Vec<i32>> {
        self.rows += rows.len() / self.backbone.width;
        self.reserve(self.rows).await;
        let inputs = StepInputs { rows, heads };
        self.backbone
            .program
            .call(self.io, &self.lane, inputs)
            .await
    }
}
