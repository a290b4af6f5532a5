//! Pipelines: one model's output port feeds another's input. To the server a pipeline is one more [`Model`].
//!
//! Each step runs as a request of its own. A pipeline of several is its first step, joined to the pipeline of the rest.

mod plan;
mod pump;

use std::sync::Arc;

pub use plan::Plan;
use plugin_api::{Blueprint, Error, Field, Fields, Offer, PortId, PortKind, Result, Rows};
use pump::Pump;
use serde_json::{Value as Json, json};
use tracing::Span;

use crate::route::Route;
use crate::schedule::Started;
use crate::voices::{DIALOGUE_FIELDS, REFERENCE_FIELDS};
use crate::{Model, Speech, chat};

/// Of a request's `codes`: over twenty minutes at 50 frames a second.
const MAX_ROWS: usize = 1 << 16;

pub struct Joint {
    first: Model,
    rest: Model,
    /// From the first's outputs to the rest's inputs, the main one first.
    links: Vec<(PortId, PortId)>,
}

impl Joint {
    fn model(first: Model, rest: Model, links: &[(PortId, PortId)]) -> Model {
        let joint = Self {
            first,
            rest,
            links: links.into(),
        };
        let Self { first, rest, .. } = &joint;
        let voiced = if joint.speaks_a_chat() { rest } else { first };
        let offer = Offer {
            chat: first.offer.chat.clone(),
            sample_rate: rest.offer.sample_rate,
            trial_fields: first.offer.trial_fields.or(&rest.offer.trial_fields),
            ..voiced.offer.clone()
        };
        let mut reply = Blueprint::default();
        reply.offer.sample_rate = offer.sample_rate;
        let text = first.route.text.map(|_| reply.port("text", PortKind::Text));
        let audio = Some(reply.port("audio", PortKind::Audio));
        let whole = Model {
            offer,
            request_fields: [&first.request_fields[..], &rest.request_fields].concat(),
            blueprint: reply.into(),
            route: Route {
                text,
                audio,
                ..first.route
            },
            stages: [&first.stages[..], &rest.stages].concat(),
            files: Arc::new(first.files.union(&rest.files).cloned().collect()),
            joined: Vec::new(),
            ..voiced.clone()
        };
        Model {
            joint: Some(joint.into()),
            ..whole
        }
    }

    /// `whole`, which is this joint's model, with what `change` makes of the step that has the voices.
    pub fn with_speaking_step(
        &self,
        whole: &Model,
        change: impl FnOnce(&Model) -> Result<Model>,
    ) -> Result<Model> {
        let changed = if self.speaks_a_chat() {
            Self::model(self.first.clone(), change(&self.rest)?, &self.links)
        } else {
            Self::model(change(&self.first)?, self.rest.clone(), &self.links)
        };
        Ok(Model {
            name: whole.name.clone(),
            checkpoint: whole.checkpoint.clone(),
            capacity: whole.capacity.clone(),
            ..changed
        })
    }

    /// The step that reads out what a chat model writes, if there is one.
    pub fn chat_speaker(&self) -> Option<&Model> {
        self.speaks_a_chat().then_some(&self.rest)
    }

    /// The rest reads out what the first writes.
    fn speaks_a_chat(&self) -> bool {
        self.first.route.text == Some(self.links[0].0)
    }

    pub fn submit(
        self: &Arc<Self>,
        whole: &Model,
        speech: Speech,
        has_live_text: bool,
        span: &Span,
    ) -> Result<Started> {
        let is_silent =
            self.first.route.text.is_some() && !chat::wants_audio(speech.fields.get("modalities"))?;
        let max_frames = Fields::checked(&[Field::count("max_audio_tokens", 1)], &speech.fields)?;
        let max_frames = max_frames
            .count("max_audio_tokens")
            .filter(|_| self.speaks_a_chat());
        let (of_first, of_rest) = if self.speaks_a_chat() {
            self.share_out(speech)
        } else {
            (speech.clone(), speech)
        };
        let first = self.first.submit(of_first, has_live_text, span)?;
        if is_silent {
            Ok(first)
        } else {
            Pump::start(self.clone(), whole, first, of_rest, max_frames, span)
        }
    }

    /// The voice is the speaker's, and what both models know, such as `temperature`, is the writer's.
    fn share_out(&self, mut written: Speech) -> (Speech, Speech) {
        let is_of_voice = |name: &str| {
            ["voice", "speed"].contains(&name)
                || REFERENCE_FIELDS.contains(&name)
                || DIALOGUE_FIELDS.contains(&name)
        };
        let is_of_writer = |name: &str| {
            [
                "messages",
                "modalities",
                "max_new_tokens",
                "ignore_eos",
                "temperature",
                "top_p",
            ]
            .contains(&name)
                || self
                    .first
                    .request_fields
                    .iter()
                    .any(|field| field.name == name)
        };
        let fields = written
            .fields
            .iter()
            .filter(|(name, _)| !is_of_writer(name));
        let fields = fields
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        written.fields.retain(|name, _| !is_of_voice(name));
        written.fields.insert("modalities".into(), json!(["text"]));
        let spoken = Speech {
            text: String::new(),
            fields,
            incremental: written.incremental,
        };
        (written, spoken)
    }
}

/// A request's `codes`: a list of rows. A row of one value may be that value.
pub fn read_codes(kind: PortKind, given: Option<Json>) -> Result<Rows> {
    let (channels, what) = match kind {
        PortKind::Ids { channels } => (channels, "whole numbers from 0 up"),
        PortKind::Rows { channels } => (channels, "numbers"),
        PortKind::Text | PortKind::Audio => return Err(Error::failed("the port takes no codes")),
    };
    let read = |given: Json| {
        let rows = given
            .as_array()
            .filter(|rows| (1..=MAX_ROWS).contains(&rows.len()))?
            .iter();
        let rows = rows.map(|row| {
            row.as_array()
                .map_or(std::slice::from_ref(row), Vec::as_slice)
        });
        let values = rows
            .clone()
            .all(|row| row.len() == channels)
            .then(|| rows.flatten().map(Json::as_f64))?;
        if matches!(kind, PortKind::Ids { .. }) {
            let id = |value: f64| {
                (value.fract() == 0.0 && (0.0..=i32::MAX.into()).contains(&value))
                    .then_some(value as i32)
            };
            Some(Rows::ids(
                channels,
                values.map(|value| id(value?)).collect::<Option<_>>()?,
            ))
        } else {
            let float = |value: f64| Some(value as f32).filter(|value| value.is_finite());
            Some(Rows::floats(
                channels,
                values.map(|value| float(value?)).collect::<Option<_>>()?,
            ))
        }
    };
    given.and_then(read).ok_or_else(|| {
        Error::invalid(
            "codes",
            format!("must be a list of 1 to {MAX_ROWS} rows, each of {channels} {what}"),
        )
    })
}
