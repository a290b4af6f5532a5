//! The way in for a request: [`StageGroup::open`] has the plugin check it,
//! [`OpenedRequest::submit`] queues it, and dropping the [`RunningRequest`] cancels it.

use std::sync::Arc;
use std::task::{Poll, Waker};

use plugin_api::protocol::Open;
use plugin_api::{Error, Finish, PortId, PortKind, Received, Request, Result};
use tracing::Span;

use crate::idle::Lease;
use crate::model::{PlacedStage, StageGroup};
use crate::plugin::PluginTask;
use crate::scheduler::{Pacer, RequestState, Stage, Task};
use crate::warnings::Warnings;

/// A request that the plugin has accepted, and that is not queued yet.
pub struct OpenedRequest {
    group: StageGroup,
    /// The plugin's control loop in each stage that runs.
    tasks: Vec<(PlacedStage, PluginTask)>,
    has_clips: bool,
    is_silent: bool,
    is_streamed: bool,
    _lease: Lease,
}

/// How to queue a request.
pub struct SubmitOptions<'a> {
    /// The request continues work that the server has already accepted, so a full queue does not
    /// refuse it.
    pub is_admitted: bool,
    /// The frames in a stream's first chunk of audio, in place of the stage's own setting.
    pub first_chunk_frames: Option<usize>,
    /// Where the request's outputs go, if it is a step of a pipeline.
    pub links: Vec<Link<'a>>,
    /// The span under which the stages log.
    pub span: &'a Span,
}

/// Sends everything that is written to one of a request's ports on to another request.
pub struct Link<'a> {
    /// An output port of the request that is being submitted.
    pub from: PortId,
    /// The request that reads it.
    pub reader: &'a RunningRequest,
    /// The reader's input port.
    pub to: PortId,
}

/// The caller's end of a queued request. Dropping it cancels the request in every stage, and frees
/// its KV cache.
pub struct RunningRequest {
    state: Arc<RequestState>,
}

impl StageGroup {
    /// Has the plugin check `request` and make a control loop for each stage. Nothing runs yet.
    pub fn open(&self, mut request: Request) -> Result<OpenedRequest> {
        // Only the first stage gets the messages, which may hold a whole video.
        let mut messages = std::mem::take(&mut request.messages);
        let mut tasks = Vec::new();
        for placed in self.placed_stages() {
            let stage = &placed.stage;
            if request.is_silent && stage.declared().is_for_speech {
                continue;
            }
            let stage_request = Request {
                messages: std::mem::take(&mut messages),
                runs_networks: stage.has_networks(),
                ..request.clone()
            };
            let task = self.model.instance.open(&Open {
                stage: stage.id,
                request: stage_request,
            })?;
            tasks.push((placed.clone(), task));
        }
        Ok(OpenedRequest {
            group: self.clone(),
            tasks,
            has_clips: !request.references.is_empty(),
            is_silent: request.is_silent,
            is_streamed: request.incremental,
            _lease: self.model.usage.lease(),
        })
    }
}

impl OpenedRequest {
    /// Whether [`Self::load_stages`] must be called before [`Self::submit`].
    pub fn needs_loading(&self) -> bool {
        self.stages_with_work().any(|stage| !stage.is_loaded())
    }

    /// Loads the weights of the stages that the request needs. This blocks, maybe for minutes.
    pub fn load_stages(&self) -> Result<()> {
        self.stages_with_work().try_for_each(Stage::load)
    }

    /// Queues a task in each stage, and returns at once. A full queue is a `Busy` error.
    pub fn submit(self, options: SubmitOptions) -> Result<RunningRequest> {
        let state = Arc::new(self.new_state(&options.links));

        // The lock is held until every task is queued, so all stages see one order of arrival.
        let mut arrivals = self.group.model.usage.arrivals.lock();
        *arrivals += 1;
        if !options.is_admitted {
            for (placed, _) in &self.tasks {
                placed.stage.check_queue()?;
            }
        }
        for (PlacedStage { stage, scheduler }, plugin_task) in self.tasks {
            let pacer = pacer_for(&stage, self.is_streamed, options.first_chunk_frames);
            let task = Task::new(
                stage,
                state.clone(),
                plugin_task,
                pacer,
                options.span,
                *arrivals,
            );
            scheduler.submit(task);
        }
        Ok(RunningRequest { state })
    }

    /// A stage that only encodes clips needs no weights for a request that has none.
    fn stages_with_work(&self) -> impl Iterator<Item = &Stage> {
        let stages = self.tasks.iter().map(|(placed, _)| &*placed.stage);
        stages.filter(|stage| self.has_clips || !stage.waits_for_clips)
    }

    fn new_state(&self, links: &[Link]) -> RequestState {
        let blueprint = self.group.blueprint();
        let schedulers = self
            .tasks
            .iter()
            .map(|(placed, _)| placed.scheduler.waker())
            .collect();
        let state = RequestState::new(blueprint, self.group.route(), self.is_streamed, schedulers);
        for link in links {
            state.forward(link.from, link.reader.state.clone(), link.to);
        }

        // A stage that does not run has ended from the start, so that no other waits for it.
        let external_ports: &[PortId] = if self.is_silent {
            &[]
        } else {
            &self.group.external_ports
        };
        for (index, declared) in blueprint.stages.iter().enumerate() {
            let runs = self
                .tasks
                .iter()
                .any(|(placed, _)| placed.stage.id.0 == index);
            if !runs {
                state.finish_stage(declared, Finish::default(), external_ports);
            }
        }
        state
    }
}

/// Only a stage that writes audio has its input paced.
fn pacer_for(stage: &Stage, is_streamed: bool, first_chunk_frames: Option<usize>) -> Option<Pacer> {
    let declared = stage.declared();
    let is_audio = |port: &PortId| stage.model.ports[port.0].kind == PortKind::Audio;
    if declared.is_unpaced || !declared.outputs.iter().any(is_audio) {
        return None;
    }
    let limits = &stage.limits;
    let first = if is_streamed {
        first_chunk_frames.unwrap_or(limits.initial_chunk_frames)
    } else {
        limits.max_chunk_frames
    };
    Some(Pacer::new(first, limits.max_chunk_frames))
}

impl RunningRequest {
    /// Writes to an input port. The port grows as needed, so this never waits.
    pub fn send(&self, port: PortId, piece: Received) {
        self.state.push(port, piece);
    }

    /// Ready when an input port has room for another piece, so that a long recording need not be in
    /// memory whole. It is ready too once the request has failed, when its output ports say why.
    pub fn poll_room(&self, port: PortId, waker: &Waker) -> Poll<()> {
        if self.state.poll_failure(waker).is_ready() {
            return Poll::Ready(());
        }
        self.state.poll_room(port, waker)
    }

    /// The next piece from an output port. What was made before a failure comes out first.
    pub fn poll_receive(&self, port: PortId, waker: &Waker) -> Poll<Result<Received>> {
        self.state.poll_receive(port, waker)
    }

    /// Ready once the request has failed. It is for a request whose ports the caller does not read.
    pub fn poll_failure(&self, waker: &Waker) -> Poll<Error> {
        self.state.poll_failure(waker)
    }

    /// Says whether the listener is still hearing an earlier request, which makes this one less
    /// urgent.
    pub fn set_ahead(&self, is_ahead: bool) {
        self.state.set_ahead(is_ahead);
    }

    /// The plugin's warnings since the last call.
    pub fn take_warnings(&self) -> Warnings {
        self.state.take_warnings()
    }
}

impl Drop for RunningRequest {
    fn drop(&mut self) {
        self.state.cancel();
    }
}
