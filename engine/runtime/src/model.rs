//! A loaded model, and the way in for requests.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::Waker;

use plugin_api::describe::Takes;
use plugin_api::protocol::Open;
use plugin_api::{
    Blueprint, Error, ErrorKind, Field, Fields, Finish, Offer, PortId, PortKind, Received, Reference, Request, Result,
};
use serde_json::{Map, Value as Json};

use crate::plugin::Instance;
use crate::schedule::{Flow, Pacer, Reply, Stage, StageStats, Task, lock};
use crate::voices::{About, REFERENCE_FIELDS, Voices, folded, take_inline, too_terse, trial_voice};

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
static COMMON_FIELDS: LazyLock<[Field; 6]> = LazyLock::new(|| {
    [
        Field::new("voice", Takes::Text),
        Field::new("seed", Takes::Integer { min: i64::MIN, max: i64::MAX }),
        Field::new("speed", Takes::Number { min: 0.25, max: 4.0 }),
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
    pub(crate) clones: Arc<Voices>,
    /// Precomputed voices, by name.
    pub(crate) profiles: Vec<(String, Reference)>,
    /// It counts the arrivals. Every stage must admit requests in the same order, or each could be full of those that another keeps waiting.
    pub(crate) submitting: Mutex<u64>,
}

impl Model {
    pub fn offer(&self) -> &Offer {
        &self.blueprint.offer
    }

    /// The names that [`Speech::fields`] can hold.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        COMMON_FIELDS.iter().chain(&self.request_fields).map(|field| field.name.as_str()).chain(REFERENCE_FIELDS)
    }

    pub fn stats(&self) -> impl Iterator<Item = (&str, StageStats)> {
        self.stages.iter().map(|stage| (stage.name(), *stage.stats()))
    }

    /// A request for exactly `frames` frames, with whatever else the model needs to speak.
    pub fn trial(&self, text: &str, frames: usize) -> Speech {
        let mut fields = self.offer().trial_fields.0.clone();
        fields.extend(self.offer().cloning.as_ref().map(trial_voice));
        fields.extend([
            ("max_new_tokens".into(), frames.into()),
            ("ignore_eos".into(), true.into()),
            ("seed".into(), 0.into()),
        ]);
        Speech { text: text.into(), fields, incremental: true }
    }

    /// Checks the request and starts it. It blocks while a voice to clone is fetched and decoded.
    pub fn speak(&self, speech: Speech) -> Result<Reply> {
        let id = REQUESTS.fetch_add(1, Ordering::Relaxed);
        let span = tracing::info_span!("request", id, model = self.name);
        span.in_scope(|| self.start(speech, &span).inspect_err(|error| tracing::info!("refused: {error}")))
    }

    fn start(&self, mut speech: Speech, span: &tracing::Span) -> Result<Reply> {
        let is_blank =
            speech.text.chars().all(|c| c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}' | '\u{feff}'));
        if is_blank && !self.offer().takes_blank_text {
            return Err(Error::invalid("input", "is blank: give the text to speak"));
        }
        let common = Fields::checked(&*COMMON_FIELDS, &speech.fields)?;
        let fields = Fields::checked(&self.request_fields, &speech.fields)?;
        let speed = self.speed(&common, speech.incremental)?;
        let (voice, references) = self.voice(common.text("voice"), &mut speech.fields)?;
        let warning = references
            .iter()
            .find_map(|clip| too_terse(clip.transcript.as_ref()?, clip.samples.len(), clip.sample_rate));
        let request = Request {
            voice,
            references,
            seed: common.integer("seed").unwrap_or_else(|| RandomState::new().hash_one(0) as i64),
            is_seeded: common.integer("seed").is_some(),
            speed,
            max_new_tokens: common.count("max_new_tokens"),
            ignore_eos: common.flag("ignore_eos").unwrap_or(false),
            incremental: speech.incremental,
            fields,
        };
        let open = |stage: &Arc<Stage>| self.instance.open(&Open { stage: stage.id, request: request.clone() });
        let loops: Vec<_> = self.stages.iter().map(open).collect::<Result<_>>()?;

        let drivers = self.stages.iter().map(|stage| stage.inbox.waker()).collect();
        let flow = Arc::new(Flow::new(&self.blueprint, self.reply_port, speech.incremental, drivers));
        let _ = flow.poll_send(self.text_port, &mut Some(Received::Text(speech.text)), Waker::noop());
        flow.close(self.text_port, Finish::default());

        let mut arrivals = lock(&self.submitting);
        *arrivals += 1;
        if let Some(full) = self.stages.iter().find(|stage| is_full(stage)) {
            return Err(Error {
                kind: ErrorKind::Busy,
                message: format!("the {} stage's queue is full; try again later", full.name()),
            });
        }
        let first_chunk = common.count("initial_codec_chunk_frames").filter(|&frames| frames > 0);
        for (stage, plugin) in self.stages.iter().zip(loops) {
            let pacer = self.pacer(stage, speech.incremental, first_chunk);
            stage.inbox.submit(Task::new(stage.clone(), flow.clone(), plugin, pacer, span, *arrivals));
        }
        Ok(Reply::new(flow, self.reply_port, span.clone(), warning))
    }

    /// Ignoring it would give a reply that is not what was asked for.
    fn speed(&self, common: &Fields, incremental: bool) -> Result<Option<f32>> {
        match common.number("speed").filter(|&speed| speed != 1.0) {
            Some(_) if !self.offer().has_native_speed => {
                Err(Error::invalid("speed", "must be 1: this model has no other speeds"))
            }
            Some(_) if incremental => Err(Error::invalid("speed", "must be 1 in a streamed reply")),
            speed => Ok(speed),
        }
    }

    /// A built-in voice, or references to clone. What the request brings wins over a name.
    fn voice(&self, asked: Option<&str>, fields: &mut Map<String, Json>) -> Result<(Option<String>, Vec<Reference>)> {
        let (offer, inline) = (self.offer(), take_inline(fields)?);
        let transcript = inline.transcript.clone();
        let brought = match (&offer.cloning, inline.field) {
            (Some(cloning), _) => inline.resolve(&self.clones, cloning)?,
            (None, Some(field)) => {
                return Err(Error::invalid(field, "is for cloning a voice, which this model cannot do"));
            }
            (None, None) => Vec::new(),
        };
        let asked = asked.filter(|asked| !matches!(&*folded(asked), "" | "default"));
        let asked = asked.or(offer.cloning.as_ref().and_then(|cloning| cloning.default_voice.as_deref()));
        let Some(asked) = asked.filter(|_| brought.is_empty()) else { return Ok((None, brought)) };
        if let Some(voice) = offer.voices.iter().find(|voice| folded(voice) == folded(asked)) {
            return Ok((Some(voice.clone()), Vec::new()));
        }

        let profile = self.profiles.iter().find(|(name, _)| *name == folded(asked));
        let found = match (profile, &offer.cloning) {
            (Some((_, profile)), _) => Some(profile.clone()),
            (None, Some(cloning)) => self.clones.stored(asked, cloning)?,
            (None, None) if self.clones.store.get(asked).is_ok_and(|voice| voice.is_some()) => {
                return Err(Error::invalid("voice", "is a stored voice, and this model cannot clone one"));
            }
            (None, None) => None,
        };
        let unknown = || Error::not_one_of("voice", asked, self.voices(&self.clones.store.list().unwrap_or_default()));
        let found = found.ok_or_else(unknown)?;
        let (transcript_is_stored, transcript) = (transcript.is_none(), transcript.or(found.transcript.clone()));
        Ok((None, vec![Reference { transcript, transcript_is_stored, ..found }]))
    }

    /// One that came with the checkpoint or the deployment, and that no stored voice can replace.
    pub(crate) fn has_own_voice(&self, name: &str) -> bool {
        self.voices(&[]).iter().any(|voice| folded(voice) == folded(name))
    }

    /// The values that `voice` takes, given the voices that are stored.
    pub fn voices<'a>(&'a self, stored: &'a [About]) -> Vec<&'a str> {
        let own = self.offer().voices.iter().chain(self.profiles.iter().map(|(name, _)| name));
        let stored = stored
            .iter()
            .map(|about| &about.name)
            .filter(|name| self.offer().cloning.is_some() && !self.has_own_voice(name));
        own.chain(stored).map(String::as_str).chain(["default"]).collect()
    }

    fn pacer(&self, stage: &Stage, incremental: bool, first_chunk: Option<usize>) -> Option<Pacer> {
        let (declared, limits) = (&self.blueprint.stages[stage.id.0], &stage.limits);
        let first =
            if incremental { first_chunk.unwrap_or(limits.initial_chunk_frames) } else { limits.max_chunk_frames };
        let writes_audio = declared.outputs.iter().any(|port| self.blueprint.ports[port.0].kind == PortKind::Audio);
        (writes_audio && !declared.is_unpaced).then(|| Pacer::new(first, limits.max_chunk_frames))
    }
}

fn is_full(stage: &Stage) -> bool {
    let stats = *stage.stats();
    stats.running + stats.waiting >= stage.limits.max_requests.saturating_add(stage.limits.max_waiting)
}
