//! Llama- and Qwen-style chat models, as a plugin with one stage.
//!
//! [`Model::load`] describes the maths once, and [`ChatLlm::reply`] is a plain loop for one
//! request. The host does the batching, paging and quantising, on whichever backend it has.

mod config;
mod graph;
mod prompt;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use plugin_api::chat::{Chat, Message};
use plugin_api::describe::{FieldType, Signature};
use plugin_api::text::Detokenizer;
use plugin_api::{
    Blueprint, Description, Error, Field, Fields, Finish, FinishReason, Host, Io, Model, Port,
    Request, Result, StageId, Task, Tokenizer,
};

use crate::config::Config;
use crate::graph::{Step, StepInputs};
use crate::prompt::ChatTemplate;
use crate::settings::Settings;

plugin_api::export_plugin!(ChatLlm);

const STAGE: &str = "llm";
/// Cache room is claimed as a reply grows, since most end far short of their limit.
const RESERVED_AT_A_TIME: usize = 256;

struct ChatLlm {
    config: Config,
    template: ChatTemplate,
    tokenizer: Tokenizer,
    /// The default request fields: the deployment's where it sets them, or else the checkpoint's.
    defaults: Fields,
    step: Step,
    text: Port<String>,
}

impl Model for ChatLlm {
    fn describe() -> Description {
        let signature = |name: &str| Signature {
            file: "config.json".into(),
            holds: Some(("/model_type".into(), name.into())),
        };
        let options = vec![
            Field::count("max_tokens", 1),
            Field::new("label_all_logits", FieldType::Flag),
        ];
        Description {
            name: "chat-llm".into(),
            signatures: config::MODEL_TYPES.map(signature).into(),
            weight_files: [(graph::WEIGHT_FILE.into(), "model.safetensors".into())].into(),
            stages: vec![STAGE.into()],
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
        let config = Config::new(&host.json("config.json")?, &generation)
            .map_err(|e| e.within("config.json"))?;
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

    async fn reply(
        self: Arc<Self>,
        io: Io,
        messages: Vec<Message>,
        settings: Settings,
    ) -> Result<Finish> {
        let mut unread = io.blocking(|| self.encode(&messages)).await?;
        let input_tokens = unread.len();
        let limit = settings.max_tokens.min(self.config.context - input_tokens);
        let lane = io.lane();
        let mut detokenizer = Detokenizer::new(&settings.stops);
        let mut penalised = BTreeSet::new();
        let mut output_tokens = 0;
        loop {
            if output_tokens % RESERVED_AT_A_TIME == 0 {
                let positions = input_tokens + limit.min(output_tokens + RESERVED_AT_A_TIME);
                io.reserve(self.step.cache, positions).await;
            }
            if settings.sampling.repetition_penalty != 1.0 {
                penalised.extend(&unread);
            }
            let inputs = StepInputs {
                tokens: unread,
                sampling: settings.sampling,
                draw: settings.draws.uniform(output_tokens),
                penalised: penalised.iter().copied().collect(),
                forbidden: self.forbidden_ranges(&settings),
            };
            let token = self.step.program.call(&io, &lane, inputs).await?;
            output_tokens += 1;

            let is_end = self.config.end_ids.contains(&token);
            let is_last = is_end || output_tokens >= limit;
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
            unread = vec![token];
        }
    }
}
