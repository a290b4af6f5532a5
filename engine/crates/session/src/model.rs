//! What clients call a model: a pipeline of steps, of which a plain model has one.

use std::sync::Arc;

use descant_runtime::{Capacity, StageGroup, StageStats};
use plugin_api::{Field, Offer, PortId, Reference};

use crate::chat_server::{ChatServer, FORWARDED_FIELDS};
use crate::languages::{closeness, language_codes, language_name};
use crate::request::{DIALOGUE_FIELDS, Options, PART_FIELDS, REFERENCE_FIELDS};
use crate::voices::{SampleCache, SeparateVoices, StoredVoice, Voices, folded};

/// A deployed model or pipeline. A clone shares everything that is loaded.
#[derive(Clone)]
pub struct Model {
    /// Its key in the deploy file, or else its checkpoint.
    pub name: String,
    /// The folder or hub id that it was loaded from. A pipeline has its name here.
    pub checkpoint: String,
    pub(crate) is_pipeline: bool,
    /// In a pipeline that hears a chat: the recogniser, which turns the chat's sounds into text.
    pub(crate) listener: Option<Step>,
    /// The name under which `listener` is deployed.
    listener_name: Option<String>,
    /// In a pipeline that speaks a chat: the chat model, whose text `steps` read out.
    pub(crate) writer: Option<Step>,
    /// Another program that takes the place of `writer`.
    pub(crate) chat_server: Option<Arc<ChatServer>>,
    /// The steps that run together for each segment, joined by their ports. Never empty.
    pub(crate) steps: Vec<Step>,
    /// Only with real-time admission.
    pub(crate) capacity: Option<Arc<Capacity>>,
    offer: Offer,
}

/// Some or all of the stages of one checkpoint, with that checkpoint's voices.
#[derive(Clone)]
pub(crate) struct Step {
    pub stages: StageGroup,
    pub offer: Offer,
    /// The ports by which the previous step feeds this one.
    pub inputs: Vec<PortLink>,
    /// The deployment's stored voices.
    pub voices: Arc<Voices>,
    /// The precomputed voices that fit the checkpoint, by name.
    pub profiles: Arc<[(String, Reference)]>,
    /// The samples of the voices that the model has made up for OpenAI's voice names.
    pub invented_voices: Arc<SampleCache>,
    /// Only if each voice has its own weights. `stages` are then those of the first that loaded.
    pub separate_voices: Option<Arc<SeparateVoices<Model>>>,
    /// The characters in the longest text that is spoken in one piece.
    pub longest_utterance: usize,
}

/// Joins an output port of one step to an input port of the next.
#[derive(Clone, Copy)]
pub(crate) struct PortLink {
    pub from: PortId,
    pub to: PortId,
}

/// What clients are told about one voice.
pub struct VoiceDetails {
    /// The languages that it speaks, as codes such as `en` or `en-US`.
    pub languages: Vec<String>,
    /// The rate of its audio, in Hz.
    pub sample_rate: u32,
}

impl Model {
    /// A model alone, which is a pipeline of one step.
    pub(crate) fn single(name: &str, checkpoint: &str, step: Step) -> Self {
        Self {
            checkpoint: checkpoint.into(),
            is_pipeline: false,
            ..Self::pipeline(name, None, vec![step])
        }
    }

    pub(crate) fn pipeline(name: &str, writer: Option<Step>, steps: Vec<Step>) -> Self {
        Self {
            name: name.into(),
            checkpoint: name.into(),
            is_pipeline: true,
            offer: joint_offer(writer.as_ref(), &steps),
            listener: None,
            listener_name: None,
            writer,
            chat_server: None,
            steps,
            capacity: None,
        }
    }

    /// The same chat model or pipeline, with the recogniser called `name` before it.
    pub(crate) fn with_listener(self, name: &str, listener: Step) -> Self {
        Self {
            listener: Some(listener),
            listener_name: Some(name.into()),
            ..self
        }
    }

    /// The same speech model or pipeline, which reads out what `chat_server` writes.
    pub(crate) fn with_chat_server(mut self, chat_server: Arc<ChatServer>) -> Self {
        self.offer.chat = Some(chat_server.offer());
        self.chat_server = Some(chat_server);
        self
    }

    /// The same model with another step in place of the one that has the voices.
    pub(crate) fn with_voice_step(&self, step: Step) -> Self {
        let mut model = self.clone();
        model.steps[0] = step;
        model.offer = joint_offer(model.writer.as_ref(), &model.steps);
        match &self.chat_server {
            Some(chat_server) => model.with_chat_server(chat_server.clone()),
            None => model,
        }
    }

    /// The model that reads out this pipeline's chat, or else this model itself.
    pub(crate) fn without_writer(&self) -> Self {
        Self {
            listener: None,
            listener_name: None,
            writer: None,
            chat_server: None,
            offer: joint_offer(None, &self.steps),
            ..self.clone()
        }
    }

    /// What the model can do.
    pub fn offer(&self) -> &Offer {
        &self.offer
    }

    /// Whether it answers conversations, instead of reading texts out.
    pub fn chats(&self) -> bool {
        self.offer.chat.is_some()
    }

    /// Whether a chat's `tools` reach the model, which may then call them.
    pub fn calls_tools(&self) -> bool {
        self.chat_server.is_some()
    }

    /// The name of the recogniser with which this pipeline starts, if a chat model follows it.
    pub fn listener_name(&self) -> Option<&str> {
        self.listener_name.as_deref()
    }

    /// Whether a chat model or a chat server writes the text that the steps read out.
    pub(crate) fn has_writer(&self) -> bool {
        self.writer.is_some() || self.chat_server.is_some()
    }

    /// Whether it turns recordings into text.
    pub fn transcribes(&self) -> bool {
        self.offer.recogniser.is_some()
    }

    /// Whether it can give audio. A chat model may give only text.
    pub fn speaks(&self) -> bool {
        self.steps
            .iter()
            .any(|step| step.stages.route().audio.is_some())
    }

    /// Whether its input is a text to speak, and not a chat or codes.
    pub fn reads_text(&self) -> bool {
        !self.has_writer() && self.voice_step().stages.route().input.is_some()
    }

    /// Whether its requests have `codes` in place of a text.
    pub fn takes_codes(&self) -> bool {
        self.voice_step().stages.route().codes.is_some()
    }

    /// The characters in the longest text that is spoken in one piece.
    pub fn longest_utterance(&self) -> usize {
        self.voice_step().longest_utterance
    }

    /// The streams that it is admitted to run at once. `None` without real-time admission.
    pub fn max_streams(&self) -> Option<usize> {
        self.capacity.as_ref().map(|capacity| capacity.streams())
    }

    /// The names of all the request fields that it knows.
    pub fn field_names(&self) -> Vec<&str> {
        let mut names = vec!["voice"];
        names.extend(Options::names());
        for field in self.plugin_fields() {
            if !names.contains(&field.name.as_str()) {
                names.push(&field.name);
            }
        }
        names.extend(REFERENCE_FIELDS);
        names.extend(PART_FIELDS);
        if self
            .offer
            .cloning
            .as_ref()
            .is_some_and(|cloning| cloning.takes_dialogue)
        {
            names.extend(DIALOGUE_FIELDS);
        }
        if self.takes_codes() {
            names.push("codes");
        }
        names
    }

    /// Whether a field that only some families have changes what this model does.
    pub(crate) fn uses_field(&self, name: &str) -> bool {
        let is_checked_by_host = name == "language" && !self.offer.languages.is_empty();
        let is_declared = self.plugin_fields().any(|field| field.name == name);
        let is_unused = self.offer.unused_fields.iter().any(|unused| unused == name);
        let is_forwarded = self.chat_server.is_some() && FORWARDED_FIELDS.contains(&name);
        is_forwarded || ((is_checked_by_host || is_declared) && !is_unused)
    }

    /// Each stage's name and figures, summed over the separate voices that are loaded.
    pub fn stats(&self) -> impl Iterator<Item = (&str, StageStats)> {
        self.all_steps().flat_map(Step::stats)
    }

    /// The values that the field `voice` takes, given the voices that are stored.
    pub fn voices<'a>(&'a self, stored: &'a [StoredVoice]) -> Vec<&'a str> {
        if self.transcribes() {
            return Vec::new();
        }
        self.voice_step().voice_names(stored)
    }

    /// The languages and the rate of one of its [voices](Self::voices).
    pub fn voice_details(&self, name: &str) -> VoiceDetails {
        let mut languages = &self.offer.languages;
        let mut sample_rate = self.offer.sample_rate;
        if let Some(voices) = &self.voice_step().separate_voices {
            let voice = voices.voice_for(name);
            languages = &voice.languages;
            sample_rate = voice.sample_rate.unwrap_or(sample_rate);
        }
        VoiceDetails {
            languages: language_codes(languages),
            sample_rate,
        }
    }

    /// Whether `language` is a known one, and is not among those that the model speaks.
    pub fn lacks_language(&self, language: &str) -> bool {
        let speaks_any = self.offer.languages.is_empty() || self.offer.takes_any_language;
        language_name(language).is_some() && !self.lists_language(language) && !speaks_any
    }

    /// Whether `language` is among those that the model is known to speak.
    pub(crate) fn lists_language(&self, language: &str) -> bool {
        let mut offered = self.offer.languages.iter();
        offered.any(|own| closeness(language, own) > 0)
    }

    /// Whether `name` is a voice with weights of its own, or a speaker of one.
    pub fn has_separate_voice(&self, name: &str) -> bool {
        self.voice_step().has_separate_voice(name)
    }

    /// The step whose voices the model offers.
    pub(crate) fn voice_step(&self) -> &Step {
        &self.steps[0]
    }

    pub(crate) fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.listener.iter().chain(&self.writer).chain(&self.steps)
    }

    /// The plugins' request fields that this model follows.
    pub fn own_fields(&self) -> Vec<&Field> {
        let mut fields: Vec<&Field> = Vec::new();
        for field in self.plugin_fields() {
            if self.uses_field(&field.name) && !fields.iter().any(|it| it.name == field.name) {
                fields.push(field);
            }
        }
        fields
    }

    fn plugin_fields(&self) -> impl Iterator<Item = &Field> {
        let steps = self.writer.iter().chain(&self.steps);
        steps.flat_map(|step| step.stages.request_fields())
    }
}

/// A pipeline offers its writer's chat, its first step's voices, and its last step's rate.
fn joint_offer(writer: Option<&Step>, steps: &[Step]) -> Offer {
    let mut offer = steps[0].offer.clone();
    for later in &steps[1..] {
        offer.sample_rate = later.offer.sample_rate;
        offer.trial_fields = offer.trial_fields.or(&later.offer.trial_fields);
    }
    if let Some(writer) = writer {
        offer.chat = writer.offer.chat.clone();
        offer.trial_fields = writer.offer.trial_fields.or(&offer.trial_fields);
    }
    offer
}

impl Step {
    /// The stages of the loaded separate voices, apart from the voice whose stages are this step's.
    pub fn other_voices_stages(&self) -> Vec<StageGroup> {
        let loaded = self
            .separate_voices
            .iter()
            .flat_map(|voices| voices.loaded());
        let groups = loaded.map(|voice| voice.voice_step().stages.clone());
        groups
            .filter(|group| !group.has_same_model(&self.stages))
            .collect()
    }

    fn stats(&self) -> Vec<(&str, StageStats)> {
        let mut totals: Vec<_> = self.stages.stats().collect();
        for group in self.other_voices_stages() {
            for (name, stats) in group.stats() {
                if let Some((_, total)) = totals.iter_mut().find(|(own, _)| *own == name) {
                    total.add(&stats);
                }
            }
        }
        totals
    }

    /// Whether the model makes up a new voice for a request that names none.
    pub fn can_invent_a_voice(&self) -> bool {
        let is_clip_optional = self
            .offer
            .cloning
            .as_ref()
            .is_some_and(|cloning| cloning.is_optional);
        // A model that takes blank text makes sounds, which have no voice to keep.
        (self.offer.designs_voices || is_clip_optional) && !self.offer.takes_blank_text
    }

    /// The voices that the loaded weights have, and the precomputed ones.
    pub fn built_in_voices(&self) -> impl Iterator<Item = &String> {
        let precomputed = self.profiles.iter().map(|(name, _)| name);
        self.offer.voices.iter().chain(precomputed)
    }

    pub fn voice_names<'a>(&'a self, stored: &'a [StoredVoice]) -> Vec<&'a str> {
        let mut names: Vec<_> = self.built_in_voices().map(String::as_str).collect();
        if let Some(voices) = &self.separate_voices {
            names.extend(voices.listed_names().map(String::as_str));
        }
        if self.offer.cloning.is_some() {
            let stored_names = stored.iter().map(|voice| voice.name.as_str());
            names.extend(stored_names.filter(|name| !self.has_own_voice(name)));
        }
        names.push("default");
        names
    }

    /// Whether the voice came with the checkpoint or the deployment. No stored voice replaces one.
    pub fn has_own_voice(&self, name: &str) -> bool {
        let name = folded(name);
        self.voice_names(&[])
            .iter()
            .any(|voice| folded(voice) == name)
    }

    pub fn has_separate_voice(&self, name: &str) -> bool {
        self.separate_voices
            .as_ref()
            .is_some_and(|voices| voices.find(name).is_some())
    }

    /// Whether the field `voice` can be this name.
    pub fn knows_voice(&self, name: &str) -> bool {
        let is_alias = self
            .offer
            .voice_aliases
            .iter()
            .any(|(alias, _)| folded(alias) == folded(name));
        self.has_own_voice(name)
            || self.has_separate_voice(name)
            || is_alias
            || (self.offer.cloning.is_some() && self.voices.store.has(name))
    }
}
