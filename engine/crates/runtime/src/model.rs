//! A loaded model, and the way in for requests.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use descant_checkpoint::formats::FileStamp;
use plugin_api::describe::FieldType;
use plugin_api::protocol::Open;
use plugin_api::{
    Blueprint, Error, ErrorKind, Field, Fields, Finish, Offer, PortId, PortKind, Received,
    Reference, Request, Result,
};
use serde_json::{Map, Value as Json};

use crate::admission::Capacity;
use crate::chat::{self, Conversation};
use crate::idle::Usage;
use crate::live::{LiveText, blank_text, is_blank};
use crate::pipeline::{self, Joint};
use crate::plugin::{Instance, PluginTask};
use crate::route::Route;
use crate::schedule::{Flow, Pacer, Reply, Stage, StageStats, Started, Task, lock, log_refusal};
use crate::voices::separate::SeparateVoices;
use crate::voices::{
    Choice, DIALOGUE_FIELDS, Inventions, REFERENCE_FIELDS, Voices, too_terse, trial_voice,
};

/// A request as any front end makes it.
#[derive(Clone, Debug, Default)]
pub struct Speech {
    pub text: String,
    /// Unchecked. Names that are not in the API are ignored. A chat has `messages` and
    /// `modalities` here, as OpenAI spells them, and no text.
    pub fields: Map<String, Json>,
    /// Somebody plays the reply as it comes.
    pub incremental: bool,
}

/// The fields that mean the same in every family.
static COMMON_FIELDS: LazyLock<[Field; 6]> = LazyLock::new(|| {
    [
        Field::new("voice", FieldType::Text),
        Field::new(
            "seed",
            FieldType::Integer {
                min: i64::MIN,
                max: i64::MAX,
            },
        ),
        Field::new(
            "speed",
            FieldType::Number {
                min: 0.25,
                max: 4.0,
            },
        ),
        Field::count("max_new_tokens", 1),
        Field::new("ignore_eos", FieldType::Flag),
        Field::count("initial_codec_chunk_frames", 0),
    ]
});

static REQUESTS: AtomicU64 = AtomicU64::new(0);

/// A model, some of its stages, or a pipeline of those. A clone shares all that is loaded.
#[derive(Clone)]
pub struct Model {
    /// Its key in the deploy file, or else its checkpoint.
    pub name: String,
    pub checkpoint: String,
    pub(crate) offer: Offer,
    pub(crate) request_fields: Vec<Field>,
    pub(crate) blueprint: Arc<Blueprint>,
    pub(crate) instance: Arc<Instance>,
    pub(crate) route: Route,
    pub(crate) stages: Vec<Arc<Stage>>,
    pub(crate) clones: Arc<Voices>,
    /// Precomputed voices, by name.
    pub(crate) profiles: Arc<[(String, Reference)]>,
    pub(crate) inventions: Arc<Inventions>,
    pub(crate) usage: Arc<Usage>,
    /// The checkpoint's files that it was loaded from.
    pub(crate) files: Arc<BTreeSet<FileStamp>>,
    /// For a model whose voices have separate weights. Its own stages are those of the first voice that loaded.
    pub(crate) separate_voices: Option<Arc<SeparateVoices>>,
    /// The ports at whose other end a pipeline, or the request, stands in for a stage.
    pub(crate) joined: Vec<PortId>,
    /// For a pipeline of several steps.
    pub(crate) joint: Option<Arc<Joint>>,
    /// The voice of all its requests, whatever their fields say.
    pub(crate) pinned: Option<Arc<Choice>>,
    /// With real-time admission.
    pub(crate) capacity: Option<Arc<Capacity>>,
    pub(crate) plugin_name: String,
    /// The size of the longest text that is spoken in one piece.
    pub longest_utterance: usize,
}

struct Opened<'a> {
    stages: Vec<&'a Arc<Stage>>,
    loops: Vec<PluginTask>,
    has_clips: bool,
    is_silent: bool,
    first_chunk: Option<usize>,
    warning: Option<String>,
}

impl Model {
    pub fn offer(&self) -> &Offer {
        &self.offer
    }

    /// A chat model may give only text.
    pub fn speaks(&self) -> bool {
        self.route.audio.is_some() || !self.joined.is_empty()
    }

    /// It takes a text to speak, and not a chat or codes.
    pub fn reads_text(&self) -> bool {
        self.route.input.is_some()
    }

    /// Its requests have `codes`, in place of a text.
    pub fn takes_codes(&self) -> bool {
        self.route.codes.is_some()
    }

    /// The names that [`Speech::fields`] can hold.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        let takes_dialogue = self
            .offer()
            .cloning
            .as_ref()
            .is_some_and(|cloning| cloning.takes_dialogue);
        let voices = REFERENCE_FIELDS
            .into_iter()
            .chain(DIALOGUE_FIELDS.into_iter().filter(move |_| takes_dialogue));
        COMMON_FIELDS
            .iter()
            .chain(&self.request_fields)
            .map(|field| field.name.as_str())
            .chain(
                voices
                    .chain(self.takes_codes().then_some("codes"))
                    .map(|name| -> &str { name }),
            )
    }

    /// Each stage's figures, summed over the separate voices that are loaded.
    pub fn stats(&self) -> impl Iterator<Item = (&str, StageStats)> {
        let others = self.other_voices_stages();
        self.stages.iter().map(move |stage| {
            let mut stats = *stage.stats();
            for other in others.iter().filter(|other| other.name() == stage.name()) {
                stats.add(&other.stats());
            }
            (stage.name(), stats)
        })
    }

    /// A request for exactly `frames` frames, with whatever else the model needs to speak.
    pub fn trial(&self, text: &str, frames: usize) -> Speech {
        let mut fields = self.offer().trial_fields.0.clone();
        fields.extend(
            self.offer()
                .cloning
                .as_ref()
                .filter(|cloning| !cloning.is_optional)
                .map(trial_voice),
        );
        fields.extend(
            self.offer()
                .chat
                .iter()
                .flat_map(|_| chat::trial_fields(text, frames, self.speaks())),
        );
        fields.extend([
            ("max_new_tokens".into(), frames.into()),
            ("ignore_eos".into(), true.into()),
            ("seed".into(), 0.into()),
        ]);
        Speech {
            text: text.into(),
            fields,
            incremental: true,
        }
    }

    /// Checks the request and starts it. It blocks while a voice to clone is fetched and decoded.
    pub fn speak(&self, speech: Speech) -> Result<Reply> {
        Ok(self.start(speech, false)?.0)
    }

    /// As [`Self::speak`], for a text of which only the start is known. A model that needs all of it waits for that.
    pub fn speak_live(&self, speech: Speech) -> Result<(Reply, LiveText)> {
        self.start(speech, true)
    }

    fn start(&self, speech: Speech, is_live: bool) -> Result<(Reply, LiveText)> {
        let id = REQUESTS.fetch_add(1, Ordering::Relaxed);
        let span = tracing::info_span!("request", id, model = self.name);
        span.in_scope(|| self.feed(speech, is_live, &span).inspect_err(log_refusal))
    }

    fn feed(
        &self,
        mut speech: Speech,
        is_live: bool,
        span: &tracing::Span,
    ) -> Result<(Reply, LiveText)> {
        let may_be_blank = self.offer().takes_blank_text || self.route.input.is_none();
        if !is_live && !may_be_blank && is_blank(&speech.text) {
            return Err(blank_text());
        }
        let warnings = self.check_unused_fields(&speech.fields)?;
        let read = |(port, kind)| {
            Ok((
                port,
                pipeline::read_codes(kind, speech.fields.remove("codes"))?,
            ))
        };
        let codes = self.route.codes.map(read).transpose()?;
        let words = std::mem::take(&mut speech.text);
        let started = self.submit(speech, is_live, span)?;
        started.output.warn(warnings);
        if let Some((port, rows)) = codes {
            // In pieces, since each chunk that is taken copies the rest of its piece.
            for start in (0..rows.len()).step_by(256) {
                started.input.push(
                    port,
                    Received::Rows(rows.slice(start..rows.len().min(start + 256))),
                );
            }
            started.input.close(
                port,
                Finish {
                    output_tokens: rows.len(),
                    ..Finish::default()
                },
            );
        }
        let mut text = LiveText::new(started.input.clone(), may_be_blank);
        text.push(words);
        if !is_live {
            text.end();
        }
        Ok((Reply::new(started, span.clone()), text))
    }

    /// Finds most faults of a request that has no text yet, and starts nothing.
    pub fn check(&self, speech: Speech) -> Result<()> {
        self.check_unused_fields(&speech.fields)?;
        if self.joint.is_some() {
            Ok(())
        } else {
            self.open(speech, true).map(drop)
        }
    }

    /// Has the plugin check the request, and make a control loop for each stage that runs.
    fn open(&self, mut speech: Speech, has_live_text: bool) -> Result<Opened<'_>> {
        let common = Fields::checked(&*COMMON_FIELDS, &speech.fields)?;
        self.check_language(&speech.fields)?;
        self.name_the_language(&mut speech.fields);
        let fields = Fields::checked(&self.request_fields, &speech.fields)?;
        let speed = self.speed(&common, speech.incremental)?;
        let Choice {
            built_in: voice,
            references,
            transcript,
        } = match &self.pinned {
            Some(pinned) => Choice::clone(pinned),
            None => self.choose(common.text("voice"), &mut speech.fields)?,
        };
        let warning = references.iter().find_map(|clip| {
            too_terse(
                clip.transcript.as_ref()?,
                clip.samples.len(),
                clip.sample_rate,
            )
        });
        let Conversation {
            messages,
            is_silent,
        } = self.conversation(&mut speech.fields)?;
        let mut request = Request {
            messages,
            is_silent,
            voice,
            references,
            transcript,
            seed: common
                .integer("seed")
                .unwrap_or_else(|| RandomState::new().hash_one(0) as i64),
            is_seeded: common.integer("seed").is_some(),
            speed,
            max_new_tokens: common.count("max_new_tokens"),
            ignore_eos: common.flag("ignore_eos").unwrap_or(false),
            incremental: speech.incremental,
            has_live_text,
            runs_networks: false,
            fields,
        };
        let stages = Vec::from_iter(
            self.stages
                .iter()
                .filter(|stage| !(is_silent && stage.declared().is_for_speech)),
        );
        let open = |stage: &&Arc<Stage>| {
            let messages = std::mem::take(&mut request.messages);
            self.instance.open(&Open {
                stage: stage.id,
                request: Request {
                    messages,
                    runs_networks: stage.has_networks(),
                    ..request.clone()
                },
            })
        };
        let loops = stages.iter().map(open).collect::<Result<_>>()?;
        let first_chunk = common
            .count("initial_codec_chunk_frames")
            .filter(|&frames| frames > 0);
        Ok(Opened {
            stages,
            loops,
            has_clips: !request.references.is_empty(),
            is_silent,
            first_chunk,
            warning,
        })
    }

    /// Starts its tasks, whose input is yet to be fed.
    pub(crate) fn submit(
        &self,
        speech: Speech,
        has_live_text: bool,
        span: &tracing::Span,
    ) -> Result<Started> {
        if let Some(joint) = &self.joint {
            return joint.submit(self, speech, has_live_text, span);
        }
        let incremental = speech.incremental;
        let Opened {
            stages,
            loops,
            has_clips,
            is_silent,
            first_chunk,
            warning,
        } = self.open(speech, has_live_text)?;
        let _loaded = self.usage.keep_loaded();
        let mut needed = stages
            .iter()
            .filter(|stage| !stage.waits_for_clips || has_clips);
        needed.try_for_each(|stage| stage.load())?;

        let drivers = stages.iter().map(|stage| stage.inbox.waker()).collect();
        let flow = Arc::new(Flow::new(&self.blueprint, self.route, incremental, drivers));
        for (id, declared) in self.blueprint.stages.iter().enumerate() {
            if stages.iter().all(|stage| stage.id.0 != id) {
                flow.finish(
                    declared,
                    Finish::default(),
                    if is_silent { &[] } else { &self.joined },
                );
            }
        }

        let mut arrivals = lock(&self.usage.arrivals);
        *arrivals += 1;
        if let Some(full) = stages.iter().find(|stage| is_full(stage)) {
            return Err(Error {
                kind: ErrorKind::Busy,
                message: format!("the {} stage's queue is full; try again later", full.name()),
            });
        }
        for (stage, plugin) in stages.into_iter().zip(loops) {
            let pacer = self.pacer(stage, incremental, first_chunk);
            stage.inbox.submit(Task::new(
                stage.clone(),
                flow.clone(),
                plugin,
                pacer,
                span,
                *arrivals,
            ));
        }
        flow.warn(warning);
        Ok(Started {
            input: flow.clone(),
            output: flow,
        })
    }

    /// Ignoring it would give a reply that is not what was asked for.
    fn speed(&self, common: &Fields, incremental: bool) -> Result<Option<f32>> {
        match common.number("speed").filter(|&speed| speed != 1.0) {
            Some(_) if !self.offer().has_native_speed => Err(Error::invalid(
                "speed",
                "must be 1: this model has no other speeds",
            )),
            Some(_) if incremental => Err(Error::invalid("speed", "must be 1 in a streamed reply")),
            speed => Ok(speed),
        }
    }

    fn pacer(&self, stage: &Stage, incremental: bool, first_chunk: Option<usize>) -> Option<Pacer> {
        let (declared, limits) = (stage.declared(), &stage.limits);
        let first = if incremental {
            first_chunk.unwrap_or(limits.initial_chunk_frames)
        } else {
            limits.max_chunk_frames
        };
        let writes_audio = declared
            .outputs
            .iter()
            .any(|port| self.blueprint.ports[port.0].kind == PortKind::Audio);
        (writes_audio && !declared.is_unpaced).then(|| Pacer::new(first, limits.max_chunk_frames))
    }
}

fn is_full(stage: &Stage) -> bool {
    stage.stats().requests()
        >= stage
            .limits
            .max_requests
            .saturating_add(stage.limits.max_waiting)
}
