//! Checks a request against its model, and fetches and decodes all that the request refers to.

mod unused_fields;

use std::sync::Arc;

use descant_runtime::Warnings;
use descant_text::Lexicon;
use plugin_api::{Error, Result};
use unused_fields::check_unused_fields;

use crate::chat_server::ServerReply;
use crate::generator::Generator;
use crate::model::{Model, Step};
use crate::request::{Input, Options, Request};
use crate::resolve::VoiceFinder;
use crate::transcription::{Recogniser, Transcriber, transcribe_sounds};

/// Sampling fields that go to the chat model of a pipeline, even if its plugin does not know them.
const WRITER_FIELDS: [&str; 2] = ["temperature", "top_p"];

/// A request whose names, fields and media are known to be good. A
/// [`Session`](crate::Session) runs it.
pub struct Prepared {
    pub(crate) model: Model,
    /// Without its clips, messages and codes, which the generators now hold.
    pub(crate) request: Request,
    /// Answers a chat. A model such as Qwen2.5-Omni also speaks the answer with it.
    pub(crate) chat: Option<Generator>,
    /// Answers a chat in place of `chat`.
    pub(crate) server_reply: Option<ServerReply>,
    /// Speaks the request's text, or the text that `chat` writes.
    pub(crate) speech: Option<Generator>,
    /// Turns the request's recording into text.
    pub(crate) transcriber: Option<Box<Transcriber>>,
    pub(crate) warnings: Warnings,
    pub(crate) lexicon: Lexicon,
    /// A deployed model that can clone a voice which `model` makes up.
    pub(crate) cloner: Option<Arc<Model>>,
    /// Finds the other voices that the text names. `None` if it may name none.
    pub(crate) voice_finder: Option<Arc<VoiceFinder>>,
    /// Checks the speech or times its words, if the request asks for either.
    pub(crate) recogniser: Option<Recogniser>,
}

impl Prepared {
    /// Prepares `request` for exactly this model, with no aliases and no lexicon.
    pub(crate) async fn new(model: Model, mut request: Request) -> Result<Self> {
        check_input_kind(&model, &request)?;
        let mut warnings = check_unused_fields(&model, &request)?;

        if let Some(listener) = &model.listener
            && let Input::Chat(conversation) = &mut request.input
        {
            transcribe_sounds(&model.name, listener, conversation).await?;
        }

        let mut chat = None;
        let mut server_reply = None;
        let mut speech = None;
        let mut transcriber = None;
        if let Input::Recording(transcription) = &request.input {
            let step = model.voice_step();
            let prepared = Transcriber::prepare(&model.name, step, transcription.clone(), &request);
            transcriber = Some(Box::new(prepared.await?));
        } else if let Some(chat_server) = &model.chat_server {
            let wants_audio = request.wants_audio();
            server_reply = Some(chat_server.prepare(&mut request)?);
            if wants_audio {
                speech = Some(Generator::prepare(&model.name, &model.steps, &mut request).await?);
            }
        } else if let Some(writer) = &model.writer {
            let wants_audio = request.wants_audio();
            let mut writer_request = take_writer_request(writer, &mut request);
            if wants_audio {
                speech = Some(Generator::prepare(&model.name, &model.steps, &mut request).await?);
            }
            let steps = std::slice::from_ref(writer);
            chat = Some(Generator::prepare(&model.name, steps, &mut writer_request).await?);
        } else if model.chats() {
            chat = Some(Generator::prepare(&model.name, &model.steps, &mut request).await?);
        } else {
            speech = Some(Generator::prepare(&model.name, &model.steps, &mut request).await?);
        }

        warnings.extend(
            speech
                .iter()
                .chain(&chat)
                .flat_map(Generator::clip_warnings),
        );
        Ok(Self {
            model,
            request,
            chat,
            server_reply,
            speech,
            transcriber,
            warnings,
            lexicon: Lexicon::default(),
            cloner: None,
            voice_finder: None,
            recogniser: None,
        })
    }

    /// The model that will answer, with the weights of the voice that was asked for.
    pub fn model(&self) -> &Model {
        &self.model
    }
}

/// Refuses an input that is for another kind of model, and audio from a model with none.
pub(crate) fn check_input_kind(model: &Model, request: &Request) -> Result<()> {
    let suits = match request.input {
        Input::Text(_) | Input::LiveText(_) => !model.chats() && !model.transcribes(),
        Input::Chat(_) => model.chats(),
        Input::Recording(_) => model.transcribes(),
    };
    if !suits {
        let route = if model.transcribes() {
            "/v1/audio/transcriptions and /v1/audio/translations"
        } else if model.chats() {
            "/v1/chat/completions"
        } else {
            "/v1/audio/speech"
        };
        let problem = format!("is {}, which answers only POST {route}", model.name);
        return Err(Error::invalid("model", problem));
    }
    if request.wants_audio() && !model.speaks() {
        return Err(Error::invalid(
            "modalities",
            "must be [\"text\"]: this deployment has no speech",
        ));
    }
    Ok(())
}

/// Moves what is for a pipeline's chat model out of `request`, which is left with what is for the
/// speech model. Both get the seed. A field that both know, such as `temperature`, is the writer's.
fn take_writer_request(writer: &Step, request: &mut Request) -> Request {
    let mut input = std::mem::take(&mut request.input);
    if let Input::Chat(conversation) = &mut input {
        conversation.wants_audio = false;
    }
    let writer_request = Request {
        input,
        options: Options {
            speed: None,
            language: None,
            ..request.options.clone()
        },
        plugin_fields: request.plugin_fields.clone(),
        is_streamed: request.is_streamed,
        ..Request::default()
    };

    let schema = writer.stages.request_fields();
    request.plugin_fields.retain(|name, _| {
        !WRITER_FIELDS.contains(&name.as_str()) && !schema.iter().any(|field| field.name == *name)
    });
    request.options.max_new_tokens = None;
    request.options.ignore_eos = None;
    writer_request
}
