//! A loaded model, and the way in for requests.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::Waker;

use plugin_api::describe::Takes;
use plugin_api::protocol::Open;
use plugin_api::{
    Blueprint, Error, ErrorKind, Field, Fields, Finish, Offer, PortId, PortKind, Received, Request, Result,
};
use serde_json::{Map, Value as Json};

use crate::plugin::Instance;
use crate::schedule::{Flow, Pacer, Reply, Stage, StageStats, Task, lock};

/// A request as any front end makes it.
#[derive(Clone, Debug, Default)]
pub struct Speech {
    pub text: String,
    /// Unchecked. Names that neither the host nor the plugin knows are ignored.
    pub fields: Map<String, Json>,
    /// Somebody plays the reply as it comes.
    pub incremental: bool,
}

/// The fields that mean the same in every family.
static COMMON_FIELDS: LazyLock<[Field; 5]> = LazyLock::new(|| {
    [
        Field::new("voice", Takes::Text),
        Field::new("seed", Takes::Integer { min: i64::MIN, max: i64::MAX }),
        Field::count("max_new_tokens", 1),
        Field::new("ignore_eos", Takes::Flag),
        Field::count("initial_codec_chunk_frames", 0),
    ]
});

static REQUESTS: AtomicU64 = AtomicU64::new(0);

pub struct Model {
    /// Its key in the deploy file, or else its checkpoint.
    pub name: String,
    pub checkpoint: String,
    pub(crate) request_fields: Vec<Field>,
    pub(crate) blueprint: Arc<Blueprint>,
    pub(crate) instance: Arc<Instance>,
    pub(crate) text_port: PortId,
    pub(crate) reply_port: PortId,
    pub(crate) stages: Vec<Arc<Stage>>,
    /// Every stage must admit requests in the same order, or each could be full of those that another keeps waiting.
    pub(crate) submitting: Mutex<()>,
}

impl Model {
    pub fn offer(&self) -> &Offer {
        &self.blueprint.offer
    }

    /// The names that [`Speech::fields`] can hold.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        COMMON_FIELDS.iter().chain(&self.request_fields).map(|field| field.name.as_str())
    }

    pub fn stats(&self) -> impl Iterator<Item = (&str, StageStats)> {
        self.stages.iter().map(|stage| (stage.name(), *stage.stats()))
    }

    /// A request for exactly `frames` frames, with whatever else the model needs to speak.
    pub fn trial(&self, text: &str, frames: usize) -> Speech {
        let mut fields = self.offer().trial_fields.0.clone();
        fields.extend([
            ("max_new_tokens".into(), frames.into()),
            ("ignore_eos".into(), true.into()),
            ("seed".into(), 0.into()),
        ]);
        Speech { text: text.into(), fields, incremental: true }
    }

    /// Checks the request and starts it. It does not block.
    pub fn speak(&self, speech: Speech) -> Result<Reply> {
        let id = REQUESTS.fetch_add(1, Ordering::Relaxed);
        let span = tracing::info_span!("request", id, model = self.name);
        span.in_scope(|| self.start(speech, &span).inspect_err(|error| tracing::info!("refused: {error}")))
    }

    fn start(&self, speech: Speech, span: &tracing::Span) -> Result<Reply> {
        let is_blank =
            speech.text.chars().all(|c| c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}' | '\u{feff}'));
        if is_blank && !self.offer().takes_blank_text {
            return Err(Error::invalid("input", "is blank: give the text to speak"));
        }
        let common = Fields::checked(&*COMMON_FIELDS, &speech.fields)?;
        let request = Request {
            voice: self.voice(common.text("voice"))?,
            seed: common.integer("seed").unwrap_or_else(|| RandomState::new().hash_one(0) as i64),
            max_new_tokens: common.count("max_new_tokens"),
            ignore_eos: common.flag("ignore_eos").unwrap_or(false),
            incremental: speech.incremental,
            fields: Fields::checked(&self.request_fields, &speech.fields)?,
        };
        let open = |stage: &Arc<Stage>| self.instance.open(&Open { stage: stage.id, request: request.clone() });
        let loops: Vec<_> = self.stages.iter().map(open).collect::<Result<_>>()?;

        let drivers = self.stages.iter().map(|stage| stage.inbox.waker()).collect();
        let flow = Arc::new(Flow::new(&self.blueprint, self.reply_port, speech.incremental, drivers));
        let _ = flow.poll_send(self.text_port, &mut Some(Received::Text(speech.text)), Waker::noop());
        flow.close(self.text_port, Finish::default());

        let _in_order = lock(&self.submitting);
        if let Some(full) = self.stages.iter().find(|stage| is_full(stage)) {
            return Err(Error {
                kind: ErrorKind::Busy,
                message: format!("the {} stage's queue is full; try again later", full.name()),
            });
        }
        let first_chunk = common.count("initial_codec_chunk_frames").filter(|&frames| frames > 0);
        for (stage, plugin) in self.stages.iter().zip(loops) {
            let pacer = self.pacer(stage, speech.incremental, first_chunk);
            stage.inbox.submit(Task::new(stage.clone(), flow.clone(), plugin, pacer, span));
        }
        Ok(Reply::new(flow, self.reply_port, span.clone()))
    }

    fn voice(&self, asked: Option<&str>) -> Result<Option<String>> {
        let voices = &self.offer().voices;
        let Some(asked) = asked.map(str::trim) else { return Ok(None) };
        match voices.iter().find(|voice| voice.to_lowercase() == asked.to_lowercase()) {
            Some(voice) => Ok(Some(voice.clone())),
            None if asked.is_empty() || asked.eq_ignore_ascii_case("default") => Ok(None),
            None => Err(Error::not_one_of("voice", asked, self.voices())),
        }
    }

    /// The values that `voice` takes.
    pub fn voices(&self) -> Vec<&str> {
        self.offer().voices.iter().map(String::as_str).chain(["default"]).collect()
    }

    fn pacer(&self, stage: &Stage, incremental: bool, first_chunk: Option<usize>) -> Option<Pacer> {
        let mut outputs = self.blueprint.stages[stage.id.0].outputs.iter();
        let limits = &stage.limits;
        let first =
            if incremental { first_chunk.unwrap_or(limits.initial_chunk_frames) } else { limits.max_chunk_frames };
        outputs
            .any(|port| self.blueprint.ports[port.0].kind == PortKind::Audio)
            .then(|| Pacer::new(first, limits.max_chunk_frames))
    }
}

fn is_full(stage: &Stage) -> bool {
    let stats = *stage.stats();
    stats.running + stats.waiting >= stage.limits.max_requests.saturating_add(stage.limits.max_waiting)
}
