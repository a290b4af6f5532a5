//! What the two talkers share: the Qwen3 stack over rows, and feeding it a prompt.

use plugin_api::blueprint::Traits;
use plugin_api::op::Extent;
use plugin_api::{
    Blueprint, CacheId, Error, Graph, Io, Kind, Lane, ProgramId, Result, Rows, Scope, StageId,
    Value, WeightFormat, WeightId,
};

use crate::TALKER_FILE;
use crate::config::LanguageConfig;
use crate::rows::{Prompt, digest};

/// A talker sometimes never ends. Speech takes about four frames for each text token.
const RUNAWAY_FRAMES_PER_TOKEN: usize = 12;
const RUNAWAY_FLOOR: usize = 192;
/// The rows of the cache that a request reserves at a time.
const RESERVED_ROWS: usize = 256;

pub fn runaway_frames(text_tokens: usize) -> usize {
    RUNAWAY_FLOOR.max(RUNAWAY_FRAMES_PER_TOKEN * text_tokens)
}

pub struct Backbone {
    /// It takes rows, and then what its heads declare.
    program: ProgramId,
    cache: CacheId,
    width: usize,
    /// The rows that it can hold.
    context: usize,
}

/// One request's place in the backbone.
pub struct Thread<'a> {
    backbone: &'a Backbone,
    io: &'a Io,
    lane: Lane,
    rows: usize,
    reserved: usize,
}

impl Backbone {
    /// `tables` embed a row's columns, and `heads` turns the last row's state into ids.
    pub fn new(
        config: &LanguageConfig,
        blueprint: &mut Blueprint,
        stage: StageId,
        tables: &[WeightId],
        heads: impl FnOnce(&mut Graph, Value) -> Value,
    ) -> Self {
        let stack = config.stack.transformer();
        let cache = blueprint.cache(stack.cache(false));
        let traits = Traits {
            lowest_format: WeightFormat::Q4,
            sliceable: true,
            batch_rows: 64,
        };
        let program = blueprint.program(stage, "step", traits, |g| {
            let rows = g.input(Kind::Ids, tables.len(), Extent::Steps);
            g.label(rows, "rows");
            let x = g.gather(tables, rows);
            g.label(x, "embedding");
            let states = stack.apply(g, &Scope::file(TALKER_FILE).at("language_model"), x, cache);
            let state = g.last_row(states);
            g.label(state, "state");
            // An error here goes straight into a pick.
            vec![g.at_least(WeightFormat::Q8, |g| heads(g, state))]
        });
        Self {
            program,
            cache,
            width: tables.len(),
            context: config.max_position_embeddings,
        }
    }

    pub fn check_fits(&self, rows: usize) -> Result<()> {
        let problem = format!(
            "is too long: with its clips it takes {rows} rows, and the model holds {}; send it in parts",
            self.context
        );
        if rows < self.context {
            Ok(())
        } else {
            Err(Error::invalid("input", problem))
        }
    }

    /// Goes on from the latest milestone that is cached, and feeds the rows up to the last one. The rest are returned.
    /// `inputs` are any that the heads accept.
    pub async fn begin<'a>(
        &'a self,
        io: &'a Io,
        mut prompt: Prompt,
        inputs: &[Rows],
    ) -> Result<(Thread<'a>, Vec<i32>)> {
        self.check_fits(prompt.len())?;
        let mut thread = Thread {
            backbone: self,
            io,
            lane: io.lane(),
            rows: 0,
            reserved: 0,
        };
        thread.reserve(prompt.len()).await;
        let key = |rows: usize| digest(&prompt.ids[..rows * self.width]);
        for &rows in prompt.milestones.iter().rev() {
            if io.recall(&key(rows), [&thread.lane]).await.is_some() {
                thread.rows = rows;
                break;
            }
        }
        // The first is a voice, and the last is where a conversation stands.
        for &rows in prompt
            .milestones
            .first()
            .into_iter()
            .chain(prompt.milestones.last())
        {
            if rows > thread.rows {
                let ids = Rows::ids(
                    self.width,
                    prompt.ids[thread.rows * self.width..rows * self.width].into(),
                );
                io.call_prefix(self.program, &thread.lane, [&[ids], inputs].concat())
                    .await;
                io.keep(&key(rows), [&thread.lane], Vec::new()).await;
                thread.rows = rows;
            }
        }
        let rest = prompt.ids.split_off(thread.rows * self.width);
        Ok((thread, rest))
    }
}

impl Thread<'_> {
    async fn reserve(&mut self, rows: usize) {
        if rows > self.reserved {
            self.reserved = rows + RESERVED_ROWS;
            self.io.reserve(self.backbone.cache, self.reserved).await;
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows >= self.backbone.context
    }

    /// Feeds rows, and gives what the heads pick after them.
    pub async fn step(&mut self, ids: Vec<i32>, inputs: Vec<Rows>) -> Result<Vec<i32>> {
        let ids = Rows::ids(self.backbone.width, ids);
        self.rows += ids.len();
        self.reserve(self.rows).await;
        let inputs = std::iter::once(ids).chain(inputs).collect();
        Ok(self
            .io
            .call(self.backbone.program, &self.lane, inputs)
            .await[0]
            .as_ids()?
            .into())
    }
}
