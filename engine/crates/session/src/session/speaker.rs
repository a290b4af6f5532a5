//! Who speaks a session's segments. A model that makes voices up is held to one voice for the whole
//! text, and to one for each speaker of a dialogue.

use std::sync::Arc;

use descant_runtime::Warnings;
use plugin_api::{Error, Finish, FinishReason, Reference, Result, Role};
use serde_json::Value as Json;

use super::dialogue;
use crate::generator::Generator;
use crate::model::Model;
use crate::request::Request;
use crate::sampling::{ask_to_clone, speak_sample};
use crate::voices::{Sample, samples_reference};

/// What a model has made of one segment.
pub struct CachedSegment {
    /// Mono, at the model's rate.
    pub samples: Vec<f32>,
    /// How the model ended the segment.
    pub finish: Finish,
    /// The model's warnings about the segment.
    pub warnings: Warnings,
}

/// Segments that were generated earlier, so that an interrupted text can be resumed. A key holds a
/// segment's words, its voice and the request's fields.
pub trait SegmentCache: Send + Sync {
    /// `None` if the segment is not there, or is damaged.
    fn get(&self, key: &str) -> Option<CachedSegment>;

    /// Keeps a segment. It may round the samples to what [`Self::get`] will give.
    fn put(&self, key: &str, segment: &mut CachedSegment) -> Result<()>;
}

pub struct Speaker {
    pub model: Model,
    pub request: Request,
    pub generator: Generator,
    /// While the model still makes up a new voice for each segment: the model that will clone the
    /// first segment's voice for the others.
    cloner: Option<Arc<Model>>,
    /// The first segment, from when it has ended until `cloner` takes over.
    anchor: Option<Sample>,
}

impl Speaker {
    pub fn new(
        model: Model,
        request: Request,
        generator: Generator,
        cloner: Option<Arc<Model>>,
    ) -> Self {
        let mut speaker = Self {
            model,
            request,
            generator,
            cloner: None,
            anchor: None,
        };
        if speaker.invents_its_voice() {
            speaker.cloner = cloner;
        }
        speaker
    }

    /// Whether the request has a field that would mean something else if it applied to each part of
    /// the text.
    pub fn has_whole_text_field(&self) -> bool {
        let plugin_fields = &self.request.plugin_fields;
        self.request.options.max_new_tokens.is_some()
            || self
                .model
                .offer()
                .whole_text_fields
                .iter()
                .any(|name| plugin_fields.contains_key(name))
    }

    /// Whether the request says where its speech is cut, so that ending there is no runaway.
    pub fn sets_own_limit(&self) -> bool {
        let options = &self.request.options;
        options.max_new_tokens.is_some()
            || options.max_audio_tokens.is_some()
            || options.ignore_eos == Some(true)
    }

    /// A runaway is generated again, unless the request asks for one exact result or for the limit.
    pub fn may_retry(&self) -> bool {
        self.request.options.seed.is_none()
            && !self.has_whole_text_field()
            && !self.sets_own_limit()
    }

    /// False for a model that makes sound effects, or that takes codes.
    pub fn needs_words(&self) -> bool {
        self.model.reads_text() && !self.model.offer().takes_blank_text
    }

    /// Whether each generation would get a new voice.
    fn invents_its_voice(&self) -> bool {
        let voice = self.generator.voice_request();
        let is_one_step = self.model.steps.len() == 1;
        is_one_step
            && self.model.voice_step().can_invent_a_voice()
            && voice.voice.is_none()
            && voice.references.is_empty()
    }

    /// Fails if each of several segments would get a voice of its own.
    pub fn check_can_keep_voice(&self) -> Result<()> {
        if self.invents_its_voice() && self.cloner.is_none() {
            let problem = "is spoken in several segments, and this model would make up a new voice \
                for each; add a model of its family that can clone, such as Qwen3-TTS Base, to the \
                deploy file";
            return Err(Error::invalid("input", problem));
        }
        Ok(())
    }

    /// Whether later segments must wait for the present one, so that they can clone its voice.
    pub fn needs_anchor(&self) -> bool {
        self.cloner.is_some()
    }

    /// For a text of one segment, which has no voice to keep.
    pub fn forgo_anchor(&mut self) {
        self.cloner = None;
    }

    /// Takes a finished segment as the voice of the later ones, if one is needed and this one is
    /// long enough to clone.
    pub fn offer_anchor(&mut self, words: &str, samples: &[f32], finish: Finish) {
        let Some(cloning) = self
            .cloner
            .as_ref()
            .and_then(|cloner| cloner.offer().cloning.as_ref())
        else {
            return;
        };
        let rate = self.model.offer().sample_rate;
        if self.anchor.is_none() && samples.len() as f32 >= cloning.min_seconds * rate as f32 {
            let is_complete = finish.reason == FinishReason::Stop;
            self.anchor = Some(Sample {
                words: words.into(),
                audio: samples.into(),
                rate,
                is_complete,
            });
        }
    }

    /// Hands the text over to the cloner, once there is an anchor.
    pub async fn adopt_anchor(&mut self) -> Result<()> {
        let Some(anchor) = self.anchor.take() else {
            return Ok(());
        };
        let cloner = self
            .cloner
            .take()
            .expect("an anchor is kept only for a cloner");
        ask_to_clone(&cloner, &anchor, &mut self.request);
        let generator = Generator::prepare(&cloner.name, &cloner.steps, &mut self.request).await;
        self.generator = generator.map_err(|error| {
            Error::failed(error).within("cannot keep the first segment's voice")
        })?;
        self.model = Model::clone(&cloner);
        Ok(())
    }

    /// Has each speaker of a dialogue's `text` who has no voice yet speak a sample, which all later
    /// segments clone.
    pub async fn cast_dialogue(&mut self, text: &str) -> Result<()> {
        let first_seed = self.request.options.seed.unwrap_or(0);
        for (index, words) in dialogue::sample_words(text) {
            if !self.lacks_dialogue_speaker(index) {
                continue;
            }
            let seed = first_seed.wrapping_add(index as i64);
            let tagged = format!("[S1] {words}");
            let sample = speak_sample(&self.model, &tagged, seed, &self.request.options).await?;
            self.add_dialogue_speaker(index, &Sample { words, ..sample })?;
            self.cloner = None;
        }
        Ok(())
    }

    /// Whether the model takes a clip for this speaker, counted from 0, and has none.
    fn lacks_dialogue_speaker(&self, index: usize) -> bool {
        let Some(cloning) = &self.model.offer().cloning else {
            return false;
        };
        let takes_speaker =
            cloning.takes_dialogue && cloning.max_clips > 1 && index < cloning.max_clips;
        let references = &self.generator.voice_request().references;
        takes_speaker
            && self.model.voice_step().can_invent_a_voice()
            && references
                .iter()
                .all(|clip| clip.role != Role::Speaker(index))
    }

    fn add_dialogue_speaker(&mut self, index: usize, sample: &Sample) -> Result<()> {
        let cloning = self
            .model
            .offer()
            .cloning
            .as_ref()
            .expect("a dialogue model can clone");
        let audio = sample.first_seconds(cloning.max_seconds);
        let clip =
            samples_reference("voices", audio, sample.rate, cloning).map_err(Error::failed)?;

        let voice = self.generator.voice_request_mut();
        let is_earlier =
            |clip: &Reference| matches!(clip.role, Role::Speaker(other) if other < index);
        let position = voice.references.partition_point(is_earlier);
        // The request's transcript is of all its clips in order, and a model that continues them
        // needs the words of each.
        if let Some(given) = &mut voice.transcript {
            let tagged = format!("[S{}] {}", index + 1, sample.words);
            *given = if position == 0 {
                format!("{tagged} {given}")
            } else {
                format!("{given} {tagged}")
            };
        }
        let others_have_words = voice
            .references
            .iter()
            .any(|clip| clip.transcript.is_some());
        let transcript = (sample.is_complete || others_have_words).then(|| sample.words.clone());
        let role = Role::Speaker(index);
        voice.references.insert(
            position,
            Reference {
                role,
                transcript,
                transcript_is_stored: true,
                ..clip
            },
        );
        Ok(())
    }

    /// Names all that a segment's audio depends on: the checkpoint's files, the voice, the
    /// request's fields, and the words.
    pub fn cache_key(&self, words: &str) -> String {
        let voice = self.generator.voice_request();
        let files: Vec<_> = self
            .model
            .steps
            .iter()
            .map(|step| step.stages.files())
            .collect();
        let clips: Vec<_> = voice
            .references
            .iter()
            .map(|clip| (&clip.hash, &clip.transcript))
            .collect();
        let fields = Json::from(self.request.all_fields());
        format!(
            "{} {files:?} {:?} {clips:?}\n{fields}\n{words}",
            self.model.name, voice.voice
        )
    }
}
