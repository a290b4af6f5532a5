//! Llama- and Qwen-style chat models, as a plugin with one stage.
//!
//! [`Model::load`] describes the maths once, and `ChatLlm::reply` is a plain loop for one
//! request. The host does the batching, paging and quantising, on whichever backend it has.

#![warn(missing_docs)]

mod config;
mod graph;
mod prefixes;
mod prompt;
mod published;
mod settings;

use std::collections::BTreeSet;
use std::sync::Arc;

use plugin_api::chat::{Chat, Message};
use plugin_api::describe::{FieldType, Signature};
use plugin_api::text::Detokenizer;
use plugin_api::{
    Blueprint, Description, Error, Field, Fields, Finish, FinishReason, Host, Io, Lane, Model,
    Port, Request, Result, StageId, Task, Tokenizer,
};

use crate::config::Config;
use crate::graph::{Step, StepInputs};
use crate::prefixes::Prefixes;
use crate::prompt::ChatTemplate;
use crate::settings::Settings;

const STAGE: &str = "llm";
/// Cache room is claimed as a reply grows, since most end far short of their limit.
const RESERVED_AT_A_TIME: usize = 256;

/// Any checkpoint whose `model_type` is `llama`, `qwen2` or `qwen3`.
pub struct ChatLlm {
    config: Config,
    template: ChatTemplate,
    tokenizer: Tokenizer,
    /// The default request fields: the deployment's where it sets them, or else the checkpoint's.
    defaults: Fields,
    step: Step,
    /// A text that is being scored must be read in full, so it cannot start from a cached prefix.
    caches_prefixes: bool,
    text: Port<String>,
}

impl Model for ChatLlm {
    fn describe() -> Description {
        let signature = |name: &str| Signature {
            file: "config.json".into(),
            holds: Some(("/model_type".into(), name.into())),
        };
        let options = vec![
            Field::count("context", 2),
            Field::count("max_tokens", 1),
            Field::new("label_all_logits", FieldType::Flag),
        ];
        Description {
            name: "chat-llm".into(),
            signatures: config::MODEL_TYPES.map(signature).into(),
            weight_files: [(graph::WEIGHT_FILE.into(), "model.safetensors".into())].into(),
            stages: vec![STAGE.into()],
            published: published::models(),
            options: [settings::sampling_fields(), options].concat(),
            request_fields: [
                settings::sampling_fields(),
                vec![Field::new("stop", FieldType::Anything)],
            ]
            .concat(),
            ..Description::default()
        }
    }

    fn load(host: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let generation = host
            .optional_json("generation_config.json")?
            .unwrap_or_default();
        let mut config = Config::new(&host.json("config.json")?, &generation)
            .map_err(|e| e.within("config.json"))?;
        if let Some(context) = options.count("context") {
            config.context = config.context.min(context);
        }
        let text = Port::text(blueprint, "text");
        let stage = blueprint.stage(STAGE, &[], &[text.id()]);
        blueprint.offer.chat = Some(Chat {
            context: config.context,
            ..Chat::default()
        });
        let published = settings::published(&generation)
            .map_err(|error| error.within("generation_config.json"))?;
        let label_all_logits = options.flag("label_all_logits") == Some(true);
        Ok(Self {
            template: ChatTemplate::read(host)?,
            tokenizer: host.described_tokenizer()?,
            defaults: options.or(&published),
            step: Step::declare(&config, label_all_logits, blueprint, stage),
            caches_prefixes: !label_all_logits,
            config,
            text,
        })
    }

    fn open(self: Arc<Self>, _: StageId, request: Request, io: Io) -> Result<Task> {
        let settings = Settings::new(&request, &self.defaults)?;
        Ok(Box::pin(self.reply(io, request.messages, settings)))
    }
}

impl ChatLlm {
    /// The prompt's tokens. They must leave room in the context for a reply.
    fn encode(&self, messages: &[Message]) -> Result<Vec<i32>> {
        let tokens = self.tokenizer.encode(self.template.spans(messages)?)?;
        let count = tokens.len();
        let context = self.config.context;
        if count >= context {
            let problem =
                format!("are too long: they take {count} tokens, and the context holds {context}");
            return Err(Error::invalid("messages", problem));
        }
        Ok(tokens)
    }

    /// The ranges of tokens that a request must not pick, as [`StepInputs::forbidden`] takes them.
    fn forbidden_ranges(&self, settings: &Settings) -> Vec<i32> {
        if !settings.ignore_eos {
            return Vec::new();
        }
        self.config
            .end_ids
            .iter()
            .flat_map(|&id| [id, id + 1])
            .collect()
    }

    /// The inputs of the step that reads `unread`, and picks the reply's token with this `index`.
    fn inputs(
        &self,
        settings: &Settings,
        unread: &[i32],
        index: usize,
        penalised: &BTreeSet<i32>,
    ) -> StepInputs {
        StepInputs {
            tokens: unread.into(),
            sampling: settings.sampling,
            draw: settings.draws.uniform(index),
            penalised: penalised.iter().copied().collect(),
            forbidden: self.forbidden_ranges(settings),
        }
    }

    /// Starts `lane` from as much of the `prompt` as is cached, and returns how much of it the lane
    /// has read. A first message is cached by itself, since many conversations share a system prompt.
    async fn read_prefix(
        &self,
        io: &Io,
        lane: &Lane,
        prompt: &[i32],
        settings: &Settings,
    ) -> Result<usize> {
        if !self.caches_prefixes {
            return Ok(0);
        }
        let prefixes = Prefixes::new(prompt, &self.config.end_ids);
        let recalled = prefixes.recall_longest(io, lane).await;
        let Some(end) = prefixes.first_message_end().filter(|&end| end > recalled) else {
            return Ok(recalled);
        };
        let inputs = self.inputs(settings, &prompt[recalled..end], 0, &BTreeSet::new());
        self.step.program.call_prefix(io, lane, inputs).await?;
        prefixes::keep(io, lane, &prompt[..end]).await;
        Ok(end)
    }

    async fn reply(
        self: Arc<Self>,
        io: Io,
        messages: Vec<Message>,
        settings: Settings,
    ) -> Result<Finish> {
        // The prompt, and then the reply so far.
        let mut tokens = io.blocking(|| self.encode(&messages)).await?;
        let input_tokens = tokens.len();
        let limit = settings.max_tokens.min(self.config.context - input_tokens);
        let room_after = |written: usize| input_tokens + limit.min(written + RESERVED_AT_A_TIME);
        io.reserve(self.step.cache, room_after(0)).await;
        let lane = io.lane();
        let mut tokens_read = self.read_prefix(&io, &lane, &tokens, &settings).await?;

        let has_penalty = settings.sampling.repetition_penalty != 1.0;
        let mut penalised = BTreeSet::new();
        if has_penalty {
            penalised.extend(&tokens);
        }
        let mut detokenizer = Detokenizer::new(&settings.stops);
        let mut output_tokens = 0;
        loop {
            let inputs = self.inputs(&settings, &tokens[tokens_read..], output_tokens, &penalised);
            let token = self.step.program.call(&io, &lane, inputs).await?;
            tokens_read = tokens.len();
            output_tokens += 1;

            let is_end = self.config.end_ids.contains(&token);
            let is_last = is_end || output_tokens >= limit;
            // The next turn goes on from the whole reply, or from the prompt if the reply is cut off.
            if self.caches_prefixes && (output_tokens == 1 || is_end) {
                prefixes::keep(&io, &lane, &tokens).await;
            }
            let bytes = if is_end {
                Vec::new()
            } else {
                self.tokenizer.decode(&[token])?
            };
            let (text, has_stopped) = detokenizer.push(&bytes, is_last);
            if !text.is_empty() {
                self.text.send(&io, text).await;
            }
            if is_last || has_stopped {
                let reason = if is_end || has_stopped {
                    FinishReason::Stop
                } else {
                    FinishReason::Length
                };
                return Ok(Finish {
                    reason,
                    input_tokens,
                    output_tokens,
                });
            }

            tokens.push(token);
            if has_penalty {
                penalised.insert(token);
            }
            if output_tokens % RESERVED_AT_A_TIME == 0 {
                io.reserve(self.step.cache, room_after(output_tokens)).await;
            }
        }
    }
}
