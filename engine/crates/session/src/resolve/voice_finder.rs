//! Finds the voices that a text names with `[voice NAME]` or with SSML, while it is being spoken.

use std::sync::Arc;

use descant_text::Language;
use plugin_api::{Error, ErrorKind, Result};

use super::Resolver;
use crate::factory::ModelFactory;
use crate::generator::Generator;
use crate::model::Model;
use crate::request::Request;
use crate::text_settings::text_language;
use crate::transcription::Recogniser;

/// All that it takes to resolve another voice for one request. It outlives a reload, so that a live
/// text keeps the voices that it started with.
pub struct VoiceFinder {
    factory: Arc<ModelFactory>,
    /// The model that the client asked for, before its voice was resolved.
    model: Model,
    cloner: Option<Arc<Model>>,
    recogniser: Option<Recogniser>,
    /// The client's request, with no text and no voice.
    request: Request,
}

/// A voice that is ready to speak.
pub struct FoundVoice {
    pub model: Model,
    pub request: Request,
    pub generator: Generator,
}

impl VoiceFinder {
    /// `request` must not have been resolved yet.
    pub fn new(
        resolver: &Resolver,
        model: &Model,
        request: &Request,
        recogniser: Option<Recogniser>,
    ) -> Self {
        Self {
            factory: resolver.factory.clone(),
            model: model.clone(),
            cloner: resolver.cloner_for(model).cloned(),
            recogniser,
            request: Request {
                options: request.options.clone(),
                plugin_fields: request.plugin_fields.clone(),
                is_streamed: request.is_streamed,
                ..Request::default()
            },
        }
    }

    /// Resolves a name as the request field `voice` is resolved. This waits while a voice is
    /// loaded, or while a model makes one up.
    pub async fn find(&self, name: &str) -> Result<FoundVoice> {
        self.prepare(name).await.map_err(|error| match &error.kind {
            ErrorKind::Invalid { field } if field == "voice" => {
                let problem = format!("names a voice that cannot be used: {error}");
                Error::invalid("input", problem)
            }
            _ => error,
        })
    }

    /// The language of a voice that has weights for one language.
    pub fn language_of(&self, name: &str) -> Option<Language> {
        let name = self
            .resolver()
            .alias_target(&self.model, name)
            .unwrap_or(name);
        let voices = self.model.voice_step().separate_voices.as_ref()?;
        let (slot, _) = voices.find(name)?;
        Some(text_language(slot.voice.languages.first()?))
    }

    async fn prepare(&self, name: &str) -> Result<FoundVoice> {
        let mut request = self.request.clone();
        request.voice.name = Some(name.into());
        if self.language_of(name).is_some() {
            // The request's language is that of its own voice, and this one may speak another.
            request.options.language = None;
        }
        let model = self.resolver().resolve(&self.model, &mut request).await?;
        let mut generator = Generator::prepare(&model.name, &model.steps, &mut request).await?;
        generator
            .add_missing_transcripts(self.recogniser.as_ref())
            .await?;
        generator.check()?;
        Ok(FoundVoice {
            model,
            request,
            generator,
        })
    }

    fn resolver(&self) -> Resolver<'_> {
        Resolver {
            aliases: &self.factory.deploy.aliases,
            models: self.cloner.as_slice(),
            factory: &self.factory,
        }
    }
}
