//! Who speaks a narration's lines, and with which settings.

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use descant_runtime::{Engine, LiveText, Model, Reply, Speech};
use plugin_api::describe::Takes;
use plugin_api::{Error, Field, Fields, Finish, FinishReason, Result};
use serde_json::{Map, Value};

use crate::Order;

/// Lines that were spoken earlier. A key holds a line's words, its voice and its fields.
pub trait Memo: Send + Sync {
    fn get(&self, key: &str) -> Option<(Vec<f32>, Finish)>;

    /// It may round the samples to what `get` will give.
    fn put(&self, key: &str, samples: &mut [f32], finish: Finish) -> Result<()>;
}

pub struct Voice {
    pub model: Model,
    fields: Map<String, Value>,
    pub is_streamed: bool,
    pub is_running_utterance: bool,
    pub speed: f32,
    /// The speed, if the model does not see to it.
    pub stretch: Option<f32>,
    pub gap_seconds: f32,
    /// While the model still makes up a voice for each line: the model that is to clone the first.
    pub cloner: Option<Arc<Model>>,
    pub memo: Option<Arc<dyn Memo>>,
}

impl Voice {
    pub fn new(engine: &Engine, model: &Model, order: Order) -> Result<Self> {
        let (Order { mut fields, is_streamed, .. }, offer) = (order, model.offer());
        if offer.chat.is_some() {
            return Err(model.only_chats());
        }
        let speed = Fields::checked(&[Field::new("speed", Takes::Number { min: 0.25, max: 4.0 })], &fields)?;
        let speed = speed.number("speed").unwrap_or(1.0);
        let is_native = offer.has_native_speed && !is_streamed;
        fields.retain(|name, value| !value.is_null() && (is_native || name != "speed"));
        let model = engine.model_for_voice(model, &mut fields)?.with_voice_of(&mut fields)?;
        Ok(Self {
            cloner: engine.cloner_for(&model).filter(|_| model.invents_its_voice() && !offer.takes_blank_text).cloned(),
            model,
            fields,
            is_streamed,
            is_running_utterance: false,
            speed,
            stretch: (speed != 1.0 && !is_native).then_some(speed),
            gap_seconds: offer.segment_gap_seconds,
            memo: None,
        })
    }

    fn speech(&self, text: &str) -> Speech {
        Speech { text: text.into(), fields: self.fields.clone(), incremental: self.is_streamed }
    }

    pub fn check(&self) -> Result<()> {
        self.model.check(self.speech(""))
    }

    pub fn speak(&self, text: &str) -> Result<(Reply, Option<LiveText>)> {
        match self.is_running_utterance {
            true => self.model.speak_live(self.speech(text)).map(|(reply, live)| (reply, Some(live))),
            false => Ok((self.model.speak(self.speech(text))?, None)),
        }
    }

    /// A field that would mean something else if it applied to each part.
    pub fn describes_whole_text(&self) -> bool {
        let own = self.model.offer().whole_text_fields.iter().map(String::as_str);
        own.chain(["max_new_tokens"]).any(|name| self.fields.contains_key(name))
    }

    /// Not if the request asks for one exact result, or for the limit to be reached.
    pub fn may_retry(&self) -> bool {
        !self.fields.contains_key("seed")
            && !self.describes_whole_text()
            && self.fields.get("ignore_eos") != Some(&Value::Bool(true))
    }

    pub fn needs_anchor(&self) -> bool {
        self.cloner.is_some()
    }

    /// From now on, lines are spoken in the voice of this one, if it is long enough to clone.
    pub fn anchor(&mut self, words: &str, samples: &[f32], finish: Finish) -> Result<()> {
        let Some(cloner) = &self.cloner else { return Ok(()) };
        let (cloning, rate) = (cloner.offer().cloning.clone().unwrap_or_default(), self.model.offer().sample_rate);
        let clip = &samples[..samples.len().min((cloning.max_seconds * rate as f32) as usize)];
        if (clip.len() as f32) < cloning.min_seconds * rate as f32 {
            return Ok(());
        }
        let file = BASE64_STANDARD.encode(descant_sound::wav_file(rate, clip));
        let mut fields = self.fields.clone();
        fields.retain(|name, _| !["task_type", "voice"].contains(&name.as_str()));
        fields.insert("ref_audio".into(), format!("data:audio/wav;base64,{file}").into());
        // A transcript must hold just what the clip says.
        match clip.len() == samples.len() && finish.reason == FinishReason::Stop {
            true => fields.insert("ref_text".into(), words.into()),
            false => fields.insert("x_vector_only_mode".into(), true.into()),
        };
        let cannot = |error| Error::failed(error).within("cannot keep the first segment's voice");
        self.model = cloner.with_voice_of(&mut fields).map_err(cannot)?;
        (self.fields, self.cloner) = (fields, None);
        Ok(())
    }

    fn key(&self, words: &str) -> String {
        format!("{} {}\n{}\n{words}", self.model.name, self.model.voice_identity(), Value::from(self.fields.clone()))
    }

    pub fn recall(&self, words: &str) -> Option<(Vec<f32>, Finish)> {
        self.memo.as_ref()?.get(&self.key(words))
    }

    pub fn keep(&self, words: &str, samples: &mut [f32], finish: Finish) -> Result<()> {
        self.memo.as_ref().map_or(Ok(()), |memo| memo.put(&self.key(words), samples, finish))
    }
}
