//! One request in one stage: polls the plugin's control loop, and gives it what it waits for.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Instant;

use plugin_api::protocol::{Step, TaskResume, TaskYield};
use plugin_api::{
    Error, ErrorKind, Event, Kind, NetworkId, PortId, PortKind, ProgramId, Received, Result, Rows,
    require,
};
use tracing::Span;

use super::call::Call;
use super::pacer::Pacer;
use super::request_state::RequestState;
use super::stage::Stage;
use crate::plugin::PluginTask;
use crate::runner::{Runner, check_finite};

pub struct Task {
    pub stage: Arc<Stage>,
    pub request: Arc<RequestState>,
    plugin: PluginTask,
    /// The request's place in its model's order of arrival.
    arrival: u64,
    /// The keys of the prefix cache that this task has promised to compute.
    claimed_keys: Vec<String>,
    span: Span,
    /// Only a stage that writes audio has one.
    pacer: Option<Pacer>,
    /// The runner's number for each of the plugin's lanes.
    lanes: HashMap<u32, usize>,
    /// The task has been given one of the stage's `max_requests` places.
    has_place: bool,
    is_idle: bool,
    has_called: bool,
    has_sent: bool,
    state: State,
}

enum State {
    /// The plugin can be polled, with this answer to its last wait.
    Ready(TaskResume, Vec<Rows>),
    Calling(Call),
    Recalling(Recall),
    Reserving {
        bytes: usize,
        has_asked: bool,
    },
    Receiving(PortId),
    /// The piece is `None` if the plugin sent no rows.
    Sending(PortId, Option<Received>),
    NeedsWorker(SlowJob),
    Over,
}

const PROCEED: State = State::Ready(TaskResume::Proceed, Vec::new());

/// A look-up in the prefix cache.
struct Recall {
    key: String,
    lanes: Vec<u32>,
    /// If the key is missing, this task will compute it, and others wait for that.
    claims: bool,
}

enum SlowJob {
    /// The plugin has asked for its next poll to be made on a worker.
    Poll,
    RunNetwork {
        network: NetworkId,
        shapes: Vec<Vec<usize>>,
        inputs: Vec<Rows>,
    },
}

/// Why [`Task::advance`] returned.
#[derive(PartialEq)]
pub enum Status {
    /// The task waits for a batch, a port, memory or its turn.
    Waiting,
    NeedsWorker,
    Over,
}

impl Task {
    pub fn new(
        stage: Arc<Stage>,
        request: Arc<RequestState>,
        plugin: PluginTask,
        pacer: Option<Pacer>,
        request_span: &Span,
        arrival: u64,
    ) -> Self {
        let span = tracing::info_span!(parent: request_span, "stage", name = stage.name());
        stage.stats().gauges.waiting += 1;
        Self {
            stage,
            request,
            plugin,
            arrival,
            claimed_keys: Vec::new(),
            span,
            pacer,
            lanes: HashMap::new(),
            has_place: false,
            is_idle: false,
            has_called: false,
            has_sent: false,
            state: PROCEED,
        }
    }

    /// Moves on until the task has to wait.
    pub fn advance(&mut self, waker: &Waker) -> Status {
        self.update_idleness(waker);
        while !self.request.has_failed() {
            match self.state {
                State::Over => break,
                State::NeedsWorker(_) => return Status::NeedsWorker,
                _ => {}
            }
            match self.poll_state(waker) {
                Poll::Ready(Ok(next)) => self.state = next,
                Poll::Ready(Err(error)) => self.fail(error),
                Poll::Pending => return Status::Waiting,
            }
        }
        Status::Over
    }

    /// Ready with the next state once the present wait is over.
    fn poll_state(&mut self, waker: &Waker) -> Poll<Result<State>> {
        let next = match &mut self.state {
            State::Calling(_) | State::NeedsWorker(_) | State::Over => return Poll::Pending,
            State::Ready(..) => {
                ready!(self.poll_place());
                let State::Ready(resume, rows) = std::mem::replace(&mut self.state, PROCEED) else {
                    unreachable!("the state was just matched");
                };
                self.poll_plugin(&resume, rows)?
            }
            State::Recalling(recall) => {
                if recall.claims && self.stage.claimed_keys.lock().contains(&recall.key) {
                    return Poll::Pending;
                }
                let State::Recalling(recall) = std::mem::replace(&mut self.state, PROCEED) else {
                    unreachable!("the state was just matched");
                };
                self.recall(recall)
            }
            State::Reserving { bytes, has_asked } => {
                if self
                    .stage
                    .with_kv_budget(|budget| budget.reserve(self.arrival, *bytes))
                {
                    return Poll::Ready(Ok(PROCEED));
                }
                if !*has_asked {
                    // Idle tasks that were advanced before this one must see that they are in the
                    // way.
                    *has_asked = true;
                    waker.wake_by_ref();
                }
                return Poll::Pending;
            }
            State::Sending(port, piece) => {
                ready!(self.request.poll_room(*port, waker));
                if let Some(piece) = piece.take() {
                    self.request.push(*port, piece);
                }
                PROCEED
            }
            &mut State::Receiving(port) => match ready!(self.poll_receive(port, waker))? {
                Received::Text(text) => State::Ready(TaskResume::Text(text), Vec::new()),
                Received::Rows(rows) => State::Ready(TaskResume::Proceed, vec![rows]),
                Received::End(finish) => State::Ready(TaskResume::End(finish), Vec::new()),
            },
        };
        Poll::Ready(Ok(next))
    }

    /// Runs the job that the task needs a worker for. This blocks.
    pub fn run_slow_job(&mut self) {
        let State::NeedsWorker(job) = std::mem::replace(&mut self.state, PROCEED) else {
            unreachable!("only a task that needs a worker is given to one");
        };
        if self.request.has_failed() {
            return;
        }
        let next = Error::catch("a worker", || match job {
            SlowJob::Poll => self.poll_plugin(&TaskResume::Proceed, Vec::new()),
            SlowJob::RunNetwork {
                network,
                shapes,
                inputs,
            } => {
                let outputs = self.stage.run_network(network, shapes, inputs)?;
                Ok(State::Ready(TaskResume::Proceed, outputs))
            }
        });
        match next {
            Ok(next) => self.state = next,
            Err(error) => self.fail(error),
        }
    }

    /// When the task must be advanced again, even if nothing wakes the scheduler.
    pub fn alarm(&self) -> Option<Instant> {
        let may_become_idle = self.has_place && !self.is_idle;
        let idle_from = self.request.idle_from().filter(|_| may_become_idle);
        let recheck = self.pacer.as_ref().and_then(|pacer| pacer.recheck);
        [idle_from, recheck].into_iter().flatten().min()
    }

    /// An idle task goes on as soon as its client does, even if the stage is then over its limits.
    fn update_idleness(&mut self, waker: &Waker) {
        let has_waited_long = self
            .request
            .idle_from()
            .is_some_and(|from| from <= Instant::now());
        let is_idle = self.has_place && has_waited_long;
        if is_idle && !self.is_idle {
            // Older tasks, which have been advanced already, may be able to use what this one
            // leaves.
            waker.wake_by_ref();
        }
        self.set_idle(is_idle);
        if is_idle && self.stage.kv_budget.lock().is_in_the_way(self.arrival) {
            self.request.lift_backpressure();
        }
    }

    fn set_idle(&mut self, is_idle: bool) {
        if self.is_idle == is_idle {
            return;
        }
        self.is_idle = is_idle;
        self.stage.kv_budget.lock().set_idle(self.arrival, is_idle);
        let gauges = &mut self.stage.stats().gauges;
        if is_idle {
            gauges.idle += 1;
        } else {
            gauges.idle -= 1;
        }
    }

    /// Ready once the task has one of the stage's places.
    fn poll_place(&mut self) -> Poll<()> {
        if self.has_place {
            return Poll::Ready(());
        }
        let gauges = &mut self.stage.stats().gauges;
        if gauges.running - gauges.idle >= self.stage.limits.max_requests {
            return Poll::Pending;
        }
        gauges.waiting -= 1;
        gauges.running += 1;
        self.has_place = true;
        Poll::Ready(())
    }

    /// A pacer sizes the chunks of the stage's first input, if that input has rows.
    fn poll_receive(&mut self, port: PortId, waker: &Waker) -> Poll<Result<Received>> {
        let kind = self.stage.model.ports[port.0].kind;
        let has_rows = matches!(kind, PortKind::Ids { .. } | PortKind::Rows { .. });
        let is_main_input = self.stage.declared().inputs.first() == Some(&port);
        match &mut self.pacer {
            Some(pacer) if has_rows && is_main_input => self.request.poll_chunk(port, pacer, waker),
            _ => self.request.poll_receive(port, waker),
        }
    }

    /// Runs the plugin's loop to its next wait, or to its end.
    fn poll_plugin(&mut self, resume: &TaskResume, rows: Vec<Rows>) -> Result<State> {
        let (step, rows) = self.span.in_scope(|| self.plugin.poll(resume, rows))?;
        let Step {
            wants,
            released,
            warnings,
        } = step;
        if !warnings.is_empty() {
            self.request.warn(warnings);
        }
        for lane in released.iter().filter_map(|lane| self.lanes.remove(lane)) {
            self.stage.with_runner(|runner| runner.close_lane(lane));
        }
        self.begin_wait(wants, rows)
    }

    /// Checks what the plugin asks for, and returns the state in which the task waits for it.
    fn begin_wait(&mut self, wait: TaskYield, mut rows: Vec<Rows>) -> Result<State> {
        Ok(match wait {
            TaskYield::Call {
                program,
                lanes,
                is_prefix,
                provisional,
            } => {
                if self.has_called && !self.has_sent {
                    self.request.note_progress();
                }
                self.has_called = true;
                let call = self.new_call(program, &lanes, rows, is_prefix)?;
                State::Calling(call.looking_ahead(provisional)?)
            }
            TaskYield::Run { network, shapes } => State::NeedsWorker(SlowJob::RunNetwork {
                network,
                shapes,
                inputs: rows,
            }),
            TaskYield::Keep { key, lanes } => {
                let lanes = self.runner_lanes(&lanes);
                self.release_claims(|claimed| *claimed == key);
                self.stage
                    .with_runner(|runner| runner.keep(key, &lanes, rows));
                PROCEED
            }
            TaskYield::Recall { key, lanes, claims } => {
                let are_lanes_new = !lanes.iter().any(|lane| self.lanes.contains_key(lane));
                let waits_for_itself = claims && self.claimed_keys.contains(&key);
                require!(are_lanes_new, "it recalls into a used lane");
                require!(!waits_for_itself, "it waits for what it has itself claimed");
                State::Recalling(Recall { key, lanes, claims })
            }
            TaskYield::Fork { from, to } => {
                let source = self.runner_lanes(&[from])[0];
                require!(!self.lanes.contains_key(&to), "it forks into a used lane");
                let copy = self.stage.with_runner(|runner| runner.fork_lane(source))?;
                self.lanes.insert(to, copy);
                PROCEED
            }
            TaskYield::Reserve { cache, positions } => {
                let is_declared = cache.0 < self.stage.model.caches.len();
                require!(is_declared, "it reserves an undeclared cache");
                let position_bytes = self
                    .stage
                    .with_runner(|runner| runner.position_bytes(cache));
                State::Reserving {
                    bytes: positions.saturating_mul(position_bytes),
                    has_asked: false,
                }
            }
            TaskYield::Receive(port) => {
                let is_input = self.stage.declared().inputs.contains(&port);
                require!(is_input, "port {} is not one of its inputs", port.0);
                State::Receiving(port)
            }
            TaskYield::Send { port, text } => {
                let is_output = self.stage.declared().outputs.contains(&port);
                require!(is_output, "port {} is not one of its outputs", port.0);
                let declared = &self.stage.model.ports[port.0];
                let piece = checked_piece(declared.kind, text, rows.pop())
                    .map_err(|error| error.within(&declared.name))?;
                self.has_sent = true;
                State::Sending(port, piece)
            }
            TaskYield::Worker => State::NeedsWorker(SlowJob::Poll),
            TaskYield::Scheduler => PROCEED,
            TaskYield::Finish(finish) => {
                self.request
                    .finish_stage(self.stage.declared(), finish, &[]);
                State::Over
            }
        })
    }

    fn fail(&mut self, error: Error) {
        self.state = State::Over;
        if error.kind == ErrorKind::Failed {
            self.request.fail(error.within(self.stage.name()));
        } else {
            self.request.fail(error);
        }
    }

    fn recall(&mut self, recall: Recall) -> State {
        let Recall { key, lanes, claims } = recall;
        if let Some(kept) = self
            .stage
            .with_runner(|runner| runner.recall(&key, lanes.len()))
        {
            self.stage.stats().counters.cache_hits += 1;
            self.lanes.extend(lanes.into_iter().zip(kept.lanes));
            return State::Ready(TaskResume::Proceed, kept.rows);
        }
        self.stage.stats().counters.cache_misses += 1;
        if claims {
            self.stage.claimed_keys.lock().insert(key.clone());
            self.claimed_keys.push(key);
        }
        State::Ready(TaskResume::Missing, Vec::new())
    }

    fn release_claims(&mut self, is_released: impl Fn(&String) -> bool) {
        for key in self.claimed_keys.extract_if(.., |key| is_released(key)) {
            self.stage.claimed_keys.lock().remove(&key);
            self.request.wake_schedulers();
        }
    }

    /// The runner's numbers for the plugin's lanes. Each lane is opened at its first use.
    fn runner_lanes(&mut self, lanes: &[u32]) -> Vec<usize> {
        let open = || self.stage.with_runner(Runner::open_lane);
        lanes
            .iter()
            .map(|lane| *self.lanes.entry(*lane).or_insert_with(open))
            .collect()
    }

    fn new_call(
        &mut self,
        id: ProgramId,
        lanes: &[u32],
        rows: Vec<Rows>,
        is_prefix: bool,
    ) -> Result<Call> {
        let Some(callable) = self.stage.programs.get(&id) else {
            return Err(Error::failed("it called another stage's program"));
        };
        let is_loaded = callable.index < self.stage.runner.lock().compiled();
        require!(
            is_loaded,
            "it is declared to be for references, and this request has none"
        );
        Call::new(
            id,
            callable.program.clone(),
            &self.runner_lanes(lanes),
            rows,
            is_prefix,
        )
        .map_err(|error| error.within(&self.stage.model.programs[id.0].name))
    }

    /// The program whose next batch the task waits for.
    pub fn awaited_program(&self) -> Option<ProgramId> {
        match &self.state {
            State::Calling(call) => Some(call.id),
            _ => None,
        }
    }

    /// The call to the [awaited program](Self::awaited_program), which the task must have.
    pub fn call(&mut self) -> &mut Call {
        let State::Calling(call) = &mut self.state else {
            unreachable!("the task awaits no program");
        };
        call
    }

    /// Takes the result of one slice of the call's sequence with this index.
    pub fn complete_slice(&mut self, sequence: usize, result: Result<Vec<Rows>>) {
        // Another of the call's sequences may have failed in the same batch.
        let State::Calling(call) = &mut self.state else {
            return;
        };
        match result.and_then(|outputs| call.join(sequence, outputs)) {
            Ok(false) => self.request.note_progress(),
            Ok(true) => {
                if let Some(outputs) = call.take_outputs() {
                    self.state = State::Ready(TaskResume::Proceed, outputs);
                }
            }
            Err(error) => self.fail(self.assign_blame(error)),
        }
    }

    /// A backend reports an id that is outside its table as invalid input. That is the client's
    /// fault only if the client sent the codes.
    fn assign_blame(&self, error: Error) -> Error {
        if !matches!(error.kind, ErrorKind::Invalid { .. }) {
            return error;
        }
        if self.request.route.codes.is_some() {
            Error::invalid("codes", format!("do not fit the model: {error}"))
        } else {
            Error::failed(error)
        }
    }
}

/// Checks what a plugin sends against the port's type. No rows are nothing to send.
fn checked_piece(
    kind: PortKind,
    text: Option<String>,
    rows: Option<Rows>,
) -> Result<Option<Received>> {
    let wrong_type = || Error::failed(format!("this port takes {kind:?}"));
    let (element, channels) = match kind {
        PortKind::Text => return Ok(Some(Received::Text(text.ok_or_else(wrong_type)?))),
        PortKind::Events => {
            let json = text.ok_or_else(wrong_type)?;
            Event::from_json(&json)?;
            return Ok(Some(Received::Text(json)));
        }
        PortKind::Audio => (Kind::Floats, 1),
        PortKind::Ids { channels } => (Kind::Ids, channels),
        PortKind::Rows { channels } => (Kind::Floats, channels),
    };
    let rows = rows.ok_or_else(wrong_type)?;
    rows.check(element, channels)?;
    check_finite(&rows)?;
    if rows.is_empty() {
        return Ok(None);
    }
    Ok(Some(Received::Rows(rows)))
}

impl Drop for Task {
    fn drop(&mut self) {
        if !matches!(self.state, State::Over) {
            self.request.fail(Error::failed("the engine stopped"));
        }
        for &lane in self.lanes.values() {
            self.stage.with_runner(|runner| runner.close_lane(lane));
        }
        self.release_claims(|_| true);
        self.set_idle(false);
        self.stage
            .with_kv_budget(|budget| budget.release(self.arrival));

        let gauges = &mut self.stage.stats().gauges;
        if self.has_place {
            gauges.running -= 1;
        } else {
            gauges.waiting -= 1;
        }
    }
}
