//! Llama- and Qwen-style chat models, as a plugin with one stage.
//!
//! [`Model::load`] describes the maths once, and [`ChatLlm::reply`] is a plain loop for one request. The host does the
//! batching, paging and quantising, on whichever backend it has.

mod config;
mod graph;
mod prompt;
mod settings;

use std::collections::BTreeSet;
use std::sync::Arc;

use plugin_api::chat::{Chat, Message};
use plugin_api::describe::{FieldType, Signature};
use plugin_api::text::Detokenizer;
use plugin_api::{
    Blueprint, Description, Error, Field, Fields, Finish, FinishReason, Host, Io, Model, PortId,
    PortKind, Request, Result, StageId, Task, Tokenizer,
};

use crate::config::Config;
use crate::graph::Step;
use crate::prompt::ChatMl;
use crate::settings::Settings;

plugin_api::export_plugin!(ChatLlm);

const STAGE: &str = "llm";
/// Cache room is claimed as a reply grows, since most end far short of their limit.
const RESERVED_AT_A_TIME: usize = 256;

struct ChatLlm {
    config: Config,
    template: ChatMl,
    tokenizer: Tokenizer,
    /// The deployment's, and then the checkpoint's.
    defaults: Fields,
    step: Step,
    text: PortId,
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
        let text = blueprint.port("text", PortKind::Text);
        let stage = blueprint.stage(STAGE, &[], &[text]);
        blueprint.offer.chat = Some(Chat {
            context: config.context,
            ..Chat::default()
        });
        Ok(Self {
            template: ChatMl::read(host)?,
            tokenizer: host.described_tokenizer()?,
            defaults: options.or(&settings::published(&generation)
                .map_err(|e| e.within("generation_config.json"))?),
            step: Step::declare(
                &config,
                options.flag("label_all_logits") == Some(true),
                blueprint,
                stage,
            ),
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
    async fn reply(
        self: Arc<Self>,
        io: Io,
        messages: Vec<Message>,
        settings: Settings,
    ) -> Result<Finish> {
        let mut unread = io
            .blocking(|| self.tokenizer.encode(self.template.spans(&messages)))
            .await?;
        let (input_tokens, context) = (unread.len(), self.config.context);
        if input_tokens >= context {
            let problem = format!(
                "are too long: they take {input_tokens} tokens, and the context holds {context}"
            );
            return Err(Error::invalid("messages", problem));
        }
        let limit = settings.max_tokens.min(context - input_tokens);
        let forbidden = if settings.ignore_eos {
            &self.config.end_ids[..]
        } else {
            &[]
        };
        let (lane, mut transcript) = (io.lane(), Detokenizer::new(&settings.stops));
        let (mut penalised, mut output_tokens) = (BTreeSet::new(), 0);
        loop {
            if output_tokens % RESERVED_AT_A_TIME == 0 {
                io.reserve(
                    self.step.cache,
                    input_tokens + limit.min(output_tokens + RESERVED_AT_A_TIME),
                )
                .await;
            }
            if settings.sampling.repetition_penalty != 1.0 {
                penalised.extend(&unread);
            }
            let draw = settings.draws.uniform(output_tokens);
            let inputs = Step::inputs(unread, settings.sampling, draw, &penalised, forbidden);
            let token = io.call(self.step.program, &lane, inputs).await[0].as_ids()?[0];
            output_tokens += 1;

            let is_end = self.config.end_ids.contains(&token);
            let is_last = is_end || output_tokens >= limit;
            let bytes = if is_end {
                Vec::new()
            } else {
                self.tokenizer.decode(&[token])?
            };
            let (text, has_stopped) = transcript.push(&bytes, is_last);
            if !text.is_empty() {
                io.send_text(self.text, text).await;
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
