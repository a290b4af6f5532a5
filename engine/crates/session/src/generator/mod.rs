//! A model together with a request's checked fields and decoded media. It starts a
//! [`Generation`] for each segment, so nothing is fetched or decoded twice.

mod codes;
mod media;
mod messages;
mod transcripts;
mod voice;

use std::sync::atomic::{AtomicU64, Ordering};

use descant_runtime::{Link, OpenedRequest, RunningRequest, SubmitOptions};
use plugin_api::{Fields, PortId, Result, Rows};
use tracing::{Instrument, Span};
pub(crate) use voice::unknown_voice_error;

use crate::generation::{Generation, log_error};
use crate::languages::{check_language, own_spelling};
use crate::model::Step;
use crate::pool::LONG_JOBS;
use crate::request::{Input, Request, blank_text_error, is_blank};
use crate::voices::{ClipOrigin, terse_transcript_warning};

/// Numbers the generations, for the log.
static GENERATIONS: AtomicU64 = AtomicU64::new(0);

/// What each further try at a segment adds to the request's seed. It is far from the small steps
/// by which clients vary their seeds.
const SEED_STEP: i64 = 0x1E37_79B9_7F4A_7C15;

pub(crate) struct Generator {
    model_name: String,
    /// Each step, and what its plugin is asked.
    steps: Vec<(Step, plugin_api::Request)>,
    codes: Option<(PortId, Rows)>,
    first_chunk_frames: Option<usize>,
    /// Where the request's clips have come from.
    origins: Vec<ClipOrigin>,
}

/// What differs between the generations of one request.
#[derive(Clone, Copy, Default)]
pub(crate) struct StartOptions {
    /// More of the text will be pushed.
    pub is_live: bool,
    /// The server has accepted the request already, so a full queue does not refuse this part.
    pub is_admitted: bool,
    /// In place of the request's `max_new_tokens`.
    pub max_frames: Option<usize>,
    /// How often this text has been tried before. Each try has a seed of its own.
    pub earlier_tries: usize,
}

impl Generator {
    /// Checks `request` against each of `steps`, and then fetches and decodes its media. The clips,
    /// the messages and the codes are moved out of `request`.
    pub async fn prepare(model_name: &str, steps: &[Step], request: &mut Request) -> Result<Self> {
        let is_silent = !request.wants_audio();
        // A reply of text alone needs none of the steps that follow the chat model.
        let steps = if is_silent { &steps[..1] } else { steps };
        let first = &steps[0];

        let mut prepared = Vec::new();
        for step in steps {
            request.voice.check(step.offer.cloning.as_ref())?;
            prepared.push((step.clone(), plugin_request(step, request)?));
        }
        let codes = match first.stages.route().codes {
            Some((port, kind)) => Some((port, codes::read(kind, request.codes.take())?)),
            None => None,
        };

        let asked_voice =
            voice::fetch_clips(std::mem::take(&mut request.voice), &first.voices).await?;
        let mut origins = Vec::new();
        for (step, plugin_request) in &mut prepared {
            let voice = voice::choose(step, asked_voice.clone()).await?;
            plugin_request.voice = voice.built_in;
            plugin_request.references = voice.references;
            plugin_request.transcript = voice.transcript;
            origins.extend(voice.origins);
        }
        if let Input::Chat(conversation) = &mut request.input {
            let conversation = std::mem::take(conversation);
            prepared[0].1.messages = messages::prepare(first, conversation).await?;
        }

        Ok(Self {
            model_name: model_name.into(),
            steps: prepared,
            codes,
            first_chunk_frames: request
                .options
                .initial_codec_chunk_frames
                .filter(|&frames| frames > 0),
            origins,
        })
    }

    /// What the step that has the voices is asked.
    pub fn voice_request(&self) -> &plugin_api::Request {
        &self.steps[0].1
    }

    pub fn voice_request_mut(&mut self) -> &mut plugin_api::Request {
        &mut self.steps[0].1
    }

    /// Warnings for the client about the clips that it asked for. What was done to a stored voice's
    /// clip has been said when it was stored.
    pub fn clip_warnings(&self) -> Vec<String> {
        let unstored = self.origins.iter().filter(|origin| origin.voice.is_none());
        let reports = unstored.filter_map(|origin| origin.fitting.as_ref()?.report());
        reports.chain(self.terse_transcript_warning()).collect()
    }

    fn terse_transcript_warning(&self) -> Option<String> {
        self.voice_request().references.iter().find_map(|clip| {
            terse_transcript_warning(
                clip.transcript.as_ref()?,
                clip.samples.len(),
                clip.sample_rate,
            )
        })
    }

    /// Has the plugins check the request, and starts nothing.
    pub fn check(&mut self) -> Result<()> {
        self.open(StartOptions {
            is_live: true,
            ..StartOptions::default()
        })?;
        Ok(())
    }

    /// Fails with a `Busy` error if a stage's queue has no room for another generation.
    pub fn check_queues(&self) -> Result<()> {
        self.steps
            .iter()
            .try_for_each(|(step, _)| step.stages.check_queues())
    }

    /// Starts a generation. It waits only if a stage's weights have to be loaded first.
    pub async fn start(&mut self, text: &str, options: StartOptions) -> Result<Generation> {
        let span = request_span(&self.model_name);
        let started = self
            .start_in(&span, text, options)
            .instrument(span.clone())
            .await;
        started.inspect_err(|error| span.in_scope(|| log_error(error)))
    }

    async fn start_in(
        &mut self,
        span: &Span,
        text: &str,
        options: StartOptions,
    ) -> Result<Generation> {
        let first = &self.steps[0].0;
        let first_route = first.stages.route();
        let needs_text = first_route.input.is_some() && !first.offer.takes_blank_text;
        if needs_text && !options.is_live && is_blank(text) {
            return Err(blank_text_error());
        }

        let opened = load_stages(self.open(options)?).await?;
        let running = self.submit(opened, options.is_admitted, span)?;
        let last_route = self.steps[self.steps.len() - 1].0.stages.route();
        let mut generation = Generation::new(running, first_route, last_route, span.clone());
        if let Some((port, codes)) = &self.codes {
            generation.send_codes(*port, codes);
        }
        generation.push_text(text);
        if !options.is_live {
            generation.end_text();
        }
        Ok(generation)
    }

    fn open(&mut self, options: StartOptions) -> Result<Vec<OpenedRequest>> {
        let seed_offset = SEED_STEP.wrapping_mul(options.earlier_tries as i64);
        let mut opened = Vec::new();
        for (step, prepared) in &mut self.steps {
            // A chat has one generation, and its messages may hold a whole video.
            let messages = std::mem::take(&mut prepared.messages);
            let request = plugin_api::Request {
                messages,
                seed: if prepared.is_seeded {
                    prepared.seed.wrapping_add(seed_offset)
                } else {
                    fastrand::i64(..)
                },
                max_new_tokens: options.max_frames.or(prepared.max_new_tokens),
                has_live_text: options.is_live && opened.is_empty(),
                ..prepared.clone()
            };
            opened.push(step.stages.open(request)?);
        }
        Ok(opened)
    }

    /// The last step is queued first, so that each step's reader exists before it writes.
    fn submit(
        &self,
        opened: Vec<OpenedRequest>,
        is_admitted: bool,
        span: &Span,
    ) -> Result<Vec<RunningRequest>> {
        let mut running: Vec<RunningRequest> = Vec::new();
        for (index, request) in opened.into_iter().enumerate().rev() {
            let mut links = Vec::new();
            if let Some(reader) = running.first() {
                let (next_step, _) = &self.steps[index + 1];
                for link in &next_step.inputs {
                    links.push(Link {
                        from: link.from,
                        reader,
                        to: link.to,
                    });
                }
            }
            let first_chunk_frames = self.first_chunk_frames;
            let submitted = request.submit(SubmitOptions {
                is_admitted,
                first_chunk_frames,
                links,
                span,
            })?;
            running.insert(0, submitted);
        }
        Ok(running)
    }
}

/// What `step`'s plugin is asked, without the voice and the messages.
fn plugin_request(step: &Step, request: &Request) -> Result<plugin_api::Request> {
    let options = &request.options;
    let schema = step.stages.request_fields();
    check_language(options.asked_language(), &step.offer, schema)?;
    let mut fields = request.all_fields();
    if let Some(language) = options
        .language
        .as_ref()
        .and_then(|asked| own_spelling(asked, &step.offer))
    {
        fields.insert("language".into(), language.into());
    }
    let is_speed_native = step.offer.has_native_speed && !request.is_streamed;
    Ok(plugin_api::Request {
        fields: Fields::checked(schema, &fields)?,
        seed: options.seed.unwrap_or(0),
        is_seeded: options.seed.is_some(),
        speed: options
            .speed
            .filter(|&speed| is_speed_native && speed != 1.0),
        max_new_tokens: options.max_new_tokens,
        ignore_eos: options.ignore_eos.unwrap_or(false),
        incremental: request.is_streamed,
        transcription: None,
        is_silent: !request.wants_audio(),
        has_live_text: false,
        runs_networks: false,
        voice: None,
        references: Vec::new(),
        transcript: None,
        messages: Vec::new(),
    })
}

/// The span under which one run of a model logs.
pub(crate) fn request_span(model_name: &str) -> Span {
    let id = GENERATIONS.fetch_add(1, Ordering::Relaxed);
    tracing::info_span!("request", id, model = model_name)
}

/// Loads any weights that the requests need and that are not loaded yet.
pub(crate) async fn load_stages(opened: Vec<OpenedRequest>) -> Result<Vec<OpenedRequest>> {
    if !opened.iter().any(OpenedRequest::needs_loading) {
        return Ok(opened);
    }
    let load = move || {
        opened.iter().try_for_each(OpenedRequest::load_stages)?;
        Ok(opened)
    };
    LONG_JOBS.run(load).await
}
