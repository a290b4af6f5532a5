//! Who speaks a narration's lines, and with which settings.

use std::sync::Arc;

use descant_runtime::voices::Sample;
use descant_runtime::{Engine, LiveText, Model, Reply, Speech, Warnings};
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Finish, FinishReason, Result};
use serde_json::{Map, Value};

use crate::{Order, dialogue};

/// What a model has made of one line.
pub struct Spoken {
    pub samples: Vec<f32>,
    pub finish: Finish,
    pub warnings: Warnings,
}

/// Lines that were spoken earlier. A key holds a line's words, its voice and its fields.
pub trait Memo: Send + Sync {
    fn get(&self, key: &str) -> Option<Spoken>;

    /// It may round the samples to what `get` will give.
    fn put(
        &self,
        key: &str,
        samples: &mut [f32],
        finish: Finish,
        warnings: &Warnings,
    ) -> Result<()>;
}

pub struct Voice {
    pub model: Model,
    fields: Map<String, Value>,
    pub is_streamed: bool,
    pub is_running_utterance: bool,
    /// The text is known to be one line, so there is no voice to keep from line to line.
    is_one_line: bool,
    pub speed: f32,
    /// The speed, if the model does not see to it.
    pub stretch: Option<f32>,
    pub gap_seconds: f32,
    /// While the model still makes up a voice for each line: the model that is to clone the first.
    cloner: Option<Arc<Model>>,
    pub memo: Option<Arc<dyn Memo>>,
}

impl Voice {
    pub fn new(engine: &Engine, model: &Model, order: Order) -> Result<Self> {
        let (
            Order {
                mut fields,
                is_streamed,
                ..
            },
            offer,
        ) = (order, model.offer());
        if offer.chat.is_some() {
            return Err(model.only_chats());
        }
        let speed = Fields::checked(
            &[Field::new(
                "speed",
                FieldType::Number {
                    min: 0.25,
                    max: 4.0,
                },
            )],
            &fields,
        )?;
        let speed = speed.number("speed").unwrap_or(1.0);
        let is_native = offer.has_native_speed && !is_streamed;
        fields.retain(|name, value| !value.is_null() && (is_native || name != "speed"));
        let model = engine
            .model_for_voice(model, &mut fields)?
            .with_voice_of(&mut fields)?;
        let asked_gap = offer
            .segment_gap_field
            .as_ref()
            .and_then(|name| fields.get(name)?.as_f64());
        Ok(Self {
            cloner: engine
                .cloner_for(&model)
                .filter(|_| model.invents_its_voice())
                .cloned(),
            model,
            fields,
            is_streamed,
            is_running_utterance: false,
            is_one_line: false,
            speed,
            stretch: (speed != 1.0 && !is_native).then_some(speed),
            gap_seconds: asked_gap.map_or(offer.segment_gap_seconds, |seconds| seconds as f32),
            memo: None,
        })
    }

    fn speech(&self, text: &str) -> Speech {
        Speech {
            text: text.into(),
            fields: self.fields.clone(),
            incremental: self.is_streamed,
        }
    }

    pub fn check(&self) -> Result<()> {
        self.model.check(self.speech(""))
    }

    pub fn speak(&self, text: &str) -> Result<(Reply, Option<LiveText>)> {
        match self.is_running_utterance {
            true => self
                .model
                .speak_live(self.speech(text))
                .map(|(reply, live)| (reply, Some(live))),
            false => Ok((self.model.speak(self.speech(text))?, None)),
        }
    }

    /// A field that would mean something else if it applied to each part.
    pub fn describes_whole_text(&self) -> bool {
        let own = self
            .model
            .offer()
            .whole_text_fields
            .iter()
            .map(String::as_str);
        own.chain(["max_new_tokens"])
            .any(|name| self.fields.contains_key(name))
    }

    /// Not if the request asks for one exact result, or for the limit to be reached.
    pub fn may_retry(&self) -> bool {
        !self.fields.contains_key("seed") && !self.describes_whole_text() && !self.sets_own_limit()
    }

    /// The request says where its speech is to be cut, so a line that ends there has not run away.
    pub fn sets_own_limit(&self) -> bool {
        self.fields.contains_key("max_new_tokens")
            || self.fields.get("ignore_eos") == Some(&Value::Bool(true))
    }

    /// A model that makes sound effects, or that takes codes, does not.
    pub fn needs_words(&self) -> bool {
        self.model.reads_text() && !self.model.offer().takes_blank_text
    }

    pub fn speak_one_line(&mut self) {
        self.is_one_line = true;
        self.cloner = None;
    }

    /// Fails if each of several lines would get a voice of its own.
    pub fn check_can_keep(&self) -> Result<()> {
        if self.model.invents_its_voice() && self.cloner.is_none() {
            let problem = "is spoken in several segments, and this model would make up a new voice for each; add a \
                model of its family that can clone, such as Qwen3-TTS Base, to the deploy file";
            return Err(Error::invalid("input", problem));
        }
        Ok(())
    }

    pub fn needs_anchor(&self) -> bool {
        self.cloner.is_some()
    }

    /// Gives each speaker of a dialogue's line who has no voice yet a sample of their own, which all later lines clone.
    pub fn cast_speakers(&mut self, line: &str) -> Result<()> {
        if self.is_one_line {
            return Ok(());
        }
        let seed = self.fields.get("seed").and_then(Value::as_i64).unwrap_or(0);
        for (speaker, words) in dialogue::sample_words(line) {
            if self.model.lacks_speaker(speaker) {
                let seed = seed.wrapping_add(speaker as i64);
                let sample =
                    self.model
                        .speak_sample(&format!("[S1] {words}"), seed, &self.fields)?;
                self.model = self
                    .model
                    .with_speaker(speaker, &Sample { words, ..sample })?;
                self.cloner = None;
            }
        }
        Ok(())
    }

    /// From now on, lines are spoken in the voice of this one, if it is long enough to clone.
    pub fn anchor(&mut self, words: &str, samples: &[f32], finish: Finish) -> Result<()> {
        let Some(cloner) = &self.cloner else {
            return Ok(());
        };
        let rate = self.model.offer().sample_rate;
        let shortest = cloner
            .offer()
            .cloning
            .as_ref()
            .map_or(0.0, |cloning| cloning.min_seconds);
        if (samples.len() as f32) < shortest * rate as f32 {
            return Ok(());
        }
        let is_complete = finish.reason == FinishReason::Stop;
        let mut fields = self.fields.clone();
        cloner.ask_to_clone(
            &Sample {
                words: words.into(),
                audio: samples.into(),
                rate,
                is_complete,
            },
            &mut fields,
        );
        let cannot = |error| Error::failed(error).within("cannot keep the first segment's voice");
        self.model = cloner.with_voice_of(&mut fields).map_err(cannot)?;
        self.fields = fields;
        self.cloner = None;
        Ok(())
    }

    fn key(&self, words: &str) -> String {
        format!(
            "{} {}\n{}\n{words}",
            self.model.name,
            self.model.voice_identity(),
            Value::from(self.fields.clone())
        )
    }

    pub fn recall(&self, words: &str) -> Option<Spoken> {
        self.memo.as_ref()?.get(&self.key(words))
    }

    pub fn keep(
        &self,
        words: &str,
        samples: &mut [f32],
        finish: Finish,
        warnings: &Warnings,
    ) -> Result<()> {
        self.memo.as_ref().map_or(Ok(()), |memo| {
            memo.put(&self.key(words), samples, finish, warnings)
        })
    }
}
