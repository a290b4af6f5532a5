//! One request in one stage: polls the plugin's control loop, and gives it what it waits for.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use plugin_api::protocol::{Step, TaskResume, TaskYield};
use plugin_api::{
    Error, Kind, NetworkId, PortId, PortKind, ProgramId, Received, Result, Rows, require,
};
use tracing::Span;

use super::call::Call;
use super::{Flow, Pacer, Stage, lock};
use crate::plugin::PluginTask;
use crate::runner::check_finite;

pub struct Task {
    pub stage: Arc<Stage>,
    pub flow: Arc<Flow>,
    plugin: PluginTask,
    /// Its request's place in the model's order of arrival.
    arrival: u64,
    /// The keys that it has promised to keep.
    claims: Vec<String>,
    span: Span,
    /// For a stage that writes audio.
    pacer: Option<Pacer>,
    /// From the plugin's numbers to the runner's.
    lanes: HashMap<u32, usize>,
    admitted: bool,
    is_idle: bool,
    progress: Progress,
    state: State,
}

#[derive(PartialEq)]
enum Progress {
    New,
    /// It has called, but has nothing to show yet.
    Preparing,
    Sending,
}

enum State {
    Granted(TaskResume, Vec<Rows>),
    Calling(Call),
    Running(NetworkId, Vec<Vec<usize>>, Vec<Rows>),
    Recalling {
        key: String,
        lanes: Vec<u32>,
        claims: bool,
    },
    /// So many bytes.
    Reserving(usize),
    Receiving(PortId),
    Sending(PortId, Option<Received>),
    WantsWorker,
    Over,
}

const PROCEED: State = State::Granted(TaskResume::Proceed, Vec::new());

#[derive(PartialEq)]
pub enum Status {
    /// For a call, a port or its turn.
    Waiting,
    WantsWorker,
    Over,
}

impl Task {
    pub fn new(
        stage: Arc<Stage>,
        flow: Arc<Flow>,
        plugin: PluginTask,
        pacer: Option<Pacer>,
        request: &Span,
        arrival: u64,
    ) -> Self {
        let span = tracing::info_span!(parent: request, "stage", name = stage.name());
        stage.stats().waiting += 1;
        Self {
            stage,
            flow,
            plugin,
            arrival,
            claims: Vec::new(),
            span,
            pacer,
            lanes: HashMap::new(),
            admitted: false,
            is_idle: false,
            progress: Progress::New,
            state: PROCEED,
        }
    }

    /// Moves on until it has to wait.
    pub fn advance(&mut self, waker: &Waker) -> Status {
        self.set_idle(
            self.admitted
                && self
                    .flow
                    .idle_from()
                    .is_some_and(|from| from <= Instant::now()),
        );
        while !self.flow.has_failed() {
            match &mut self.state {
                State::Over => break,
                State::WantsWorker | State::Running(..) => return Status::WantsWorker,
                State::Recalling {
                    key, claims: true, ..
                } if lock(&self.stage.claimed).contains(key) => {
                    return Status::Waiting;
                }
                State::Recalling { .. } => self.recall(),
                &mut State::Reserving(bytes) => match self
                    .stage
                    .with_room(|room| room.reserve(self.arrival, bytes))
                {
                    true => self.state = PROCEED,
                    false => return Status::Waiting,
                },
                State::Calling(..) => return Status::Waiting,
                State::Granted(..) => match self.admit() {
                    true => self.poll(),
                    false => return Status::Waiting,
                },
                State::Sending(port, piece) => match self.flow.poll_send(*port, piece, waker) {
                    Poll::Ready(()) => self.state = PROCEED,
                    Poll::Pending => return Status::Waiting,
                },
                &mut State::Receiving(port) => match self.receive(port, waker) {
                    Poll::Ready(Ok(received)) => self.state = grant(received),
                    Poll::Ready(Err(error)) => self.fail(error),
                    Poll::Pending => return Status::Waiting,
                },
            }
        }
        Status::Over
    }

    /// On a worker: runs the ONNX file that it waits for, or makes the poll that the plugin asked to have made there.
    pub fn work(&mut self) {
        let work = || {
            self.work_unguarded();
            Ok(())
        };
        if let Err(error) = Error::catch("a worker", work) {
            self.fail(error);
        }
    }

    fn work_unguarded(&mut self) {
        match std::mem::replace(&mut self.state, PROCEED) {
            _ if self.flow.has_failed() => {}
            State::Running(network, shapes, inputs) => {
                match self.stage.run_network(network, shapes, inputs) {
                    Ok(outputs) => self.state = State::Granted(TaskResume::Proceed, outputs),
                    Err(error) => self.fail(error),
                }
            }
            _ => self.poll(),
        }
    }

    /// When it must be advanced again, even if nothing wakes it.
    pub fn alarm(&self) -> Option<Instant> {
        let idle_from = self
            .flow
            .idle_from()
            .filter(|_| self.admitted && !self.is_idle);
        self.pacer
            .as_ref()
            .and_then(|pacer| pacer.recheck)
            .into_iter()
            .chain(idle_from)
            .min()
    }

    /// It goes on at once when its client does, even if the stage is then over its limit.
    fn set_idle(&mut self, is_idle: bool) {
        if std::mem::replace(&mut self.is_idle, is_idle) != is_idle {
            let mut stats = self.stage.stats();
            stats.idle = if is_idle {
                stats.idle + 1
            } else {
                stats.idle - 1
            };
        }
    }

    fn admit(&mut self) -> bool {
        if !self.admitted {
            let mut stats = self.stage.stats();
            if stats.running - stats.idle < self.stage.limits.max_requests {
                (stats.waiting, stats.running, self.admitted) =
                    (stats.waiting - 1, stats.running + 1, true);
            }
        }
        self.admitted
    }

    fn receive(&mut self, port: PortId, waker: &Waker) -> Poll<Result<Received>> {
        let is_paced = matches!(
            self.stage.model.ports[port.0].kind,
            PortKind::Ids { .. } | PortKind::Rows { .. }
        ) && self.stage.model.stages[self.stage.id.0].inputs.first() == Some(&port);
        match self.pacer.as_mut().filter(|_| is_paced) {
            Some(pacer) => self.flow.poll_chunk(port, pacer, waker),
            None => self.flow.poll_receive(port, waker),
        }
    }

    /// Runs the plugin's loop to its next wait, or to its end.
    fn poll(&mut self) {
        if let State::Granted(grant, rows) = std::mem::replace(&mut self.state, State::Over) {
            let _entered = self.span.clone().entered();
            match self
                .plugin
                .poll(&grant, rows)
                .and_then(|(step, rows)| self.accept(step, rows))
            {
                Ok(state) => self.state = state,
                Err(error) => self.fail(error),
            }
        }
    }

    fn fail(&mut self, error: Error) {
        self.state = State::Over;
        let is_ours = error.kind == plugin_api::ErrorKind::Failed;
        self.flow.fail(if is_ours {
            error.within(self.stage.name())
        } else {
            error
        });
    }

    fn accept(&mut self, step: Step, mut rows: Vec<Rows>) -> Result<State> {
        self.flow.warn(step.warnings);
        for lane in step
            .released
            .iter()
            .filter_map(|lane| self.lanes.remove(lane))
        {
            self.stage.with_runner(|runner| runner.close_lane(lane));
        }
        let ports = &self.stage.model.stages[self.stage.id.0];
        Ok(match step.wants {
            TaskYield::Call {
                program,
                lanes,
                is_prefix,
                provisional,
            } => {
                match self.progress {
                    Progress::New => self.progress = Progress::Preparing,
                    Progress::Preparing => self.flow.had_a_slice(),
                    Progress::Sending => {}
                }
                State::Calling(
                    self.call_to(program, &lanes, rows, is_prefix)?
                        .looking_ahead(provisional)?,
                )
            }
            TaskYield::Run { network, shapes } => State::Running(network, shapes, rows),
            TaskYield::Keep { key, lanes } => {
                let lanes = self.own_lanes(&lanes);
                self.give_up_claims(|claim| *claim == key);
                self.stage
                    .with_runner(|runner| runner.keep(key, &lanes, rows));
                PROCEED
            }
            TaskYield::Recall { key, lanes, claims } => {
                require!(
                    !lanes.iter().any(|lane| self.lanes.contains_key(lane)),
                    "it recalls into a used lane"
                );
                require!(
                    !claims || !self.claims.contains(&key),
                    "it waits for what it has itself claimed"
                );
                State::Recalling { key, lanes, claims }
            }
            TaskYield::Reserve { cache, positions } => {
                require!(
                    cache.0 < self.stage.model.caches.len(),
                    "it reserves an undeclared cache"
                );
                State::Reserving(
                    positions.saturating_mul(
                        self.stage
                            .with_runner(|runner| runner.position_bytes(cache)),
                    ),
                )
            }
            TaskYield::Receive(port) => {
                require!(
                    ports.inputs.contains(&port),
                    "port {} is not one of its inputs",
                    port.0
                );
                State::Receiving(port)
            }
            TaskYield::Send { port, text } => {
                require!(
                    ports.outputs.contains(&port),
                    "port {} is not one of its outputs",
                    port.0
                );
                let port_is = &self.stage.model.ports[port.0];
                let piece = piece(port_is.kind, text, rows.pop())
                    .map_err(|error| error.within(&port_is.name))?;
                self.progress = Progress::Sending;
                State::Sending(port, piece)
            }
            TaskYield::Worker => State::WantsWorker,
            TaskYield::Driver => PROCEED,
            TaskYield::Finish(finish) => {
                self.flow.finish(self.stage.declared(), finish, &[]);
                State::Over
            }
        })
    }

    fn recall(&mut self) {
        let missing = State::Granted(TaskResume::Missing, Vec::new());
        let State::Recalling { key, lanes, claims } = std::mem::replace(&mut self.state, missing)
        else {
            return;
        };
        if let Some(kept) = self
            .stage
            .with_runner(|runner| runner.recall(&key, lanes.len()))
        {
            self.lanes.extend(lanes.into_iter().zip(kept.lanes));
            self.state = State::Granted(TaskResume::Proceed, kept.rows);
            self.stage.stats().cache_hits += 1;
            return;
        }
        self.stage.stats().cache_misses += 1;
        if claims {
            lock(&self.stage.claimed).insert(key.clone());
            self.claims.push(key);
        }
    }

    fn give_up_claims(&mut self, which: impl Fn(&String) -> bool) {
        for key in self.claims.extract_if(.., |key| which(key)) {
            lock(&self.stage.claimed).remove(&key);
            self.stage.inbox.waker().wake();
        }
    }

    /// The runner's numbers for the plugin's lanes. Each is opened on its first use.
    fn own_lanes(&mut self, lanes: &[u32]) -> Vec<usize> {
        let open = || self.stage.with_runner(|runner| runner.open_lane());
        lanes
            .iter()
            .map(|lane| *self.lanes.entry(*lane).or_insert_with(open))
            .collect()
    }

    fn call_to(
        &mut self,
        id: ProgramId,
        lanes: &[u32],
        rows: Vec<Rows>,
        is_prefix: bool,
    ) -> Result<Call> {
        let callable = self
            .stage
            .programs
            .get(&id)
            .ok_or_else(|| Error::failed("it called another stage's program"))?;
        let is_loaded = self
            .stage
            .with_runner(|runner| callable.index < runner.compiled());
        require!(
            is_loaded,
            "it is declared to be for references, and this request has none"
        );
        Call::new(
            id,
            callable.program.clone(),
            &self.own_lanes(lanes),
            rows,
            is_prefix,
        )
        .map_err(|error| error.within(&self.stage.model.programs[id.0].name))
    }

    /// The program that it waits for.
    pub fn calling(&self) -> Option<ProgramId> {
        if let State::Calling(call) = &self.state {
            Some(call.id)
        } else {
            None
        }
    }

    /// Only while it is [`Self::calling`].
    pub fn call(&mut self) -> &mut Call {
        let State::Calling(call) = &mut self.state else {
            unreachable!("it is not calling")
        };
        call
    }

    /// Takes the result of a job that was sliced from one of its call's sequences.
    pub fn complete_slice(&mut self, index: usize, result: Result<Vec<Rows>>) {
        let State::Calling(call) = &mut self.state else {
            return;
        };
        match result.and_then(|outputs| call.join(index, outputs)) {
            Ok(false) => self.flow.had_a_slice(),
            Ok(true) => {
                if let Some(outputs) = call.take_outputs() {
                    self.state = State::Granted(TaskResume::Proceed, outputs);
                }
            }
            Err(error) => self.fail(error),
        }
    }
}

fn grant(received: Received) -> State {
    match received {
        Received::Text(text) => State::Granted(TaskResume::Text(text), Vec::new()),
        Received::Rows(rows) => State::Granted(TaskResume::Proceed, vec![rows]),
        Received::End(finish) => State::Granted(TaskResume::End(finish), Vec::new()),
    }
}

/// Checks what a plugin sends against the port's type. No rows are nothing to send.
fn piece(kind: PortKind, text: Option<String>, rows: Option<Rows>) -> Result<Option<Received>> {
    let (rows, kind, channels) = match (kind, text, rows) {
        (PortKind::Text, Some(text), _) => return Ok(Some(Received::Text(text))),
        (PortKind::Audio, _, Some(rows)) => (rows, Kind::Floats, 1),
        (PortKind::Ids { channels }, _, Some(rows)) => (rows, Kind::Ids, channels),
        (PortKind::Rows { channels }, _, Some(rows)) => (rows, Kind::Floats, channels),
        _ => return Err(Error::failed(format!("this port takes {kind:?}"))),
    };
    rows.check(kind, channels)?;
    check_finite(&rows)?;
    Ok((!rows.is_empty()).then_some(Received::Rows(rows)))
}

impl Drop for Task {
    fn drop(&mut self) {
        if !matches!(self.state, State::Over) {
            self.flow.fail(Error::failed("the engine stopped"));
        }
        if !self.lanes.is_empty() {
            self.stage.with_runner(|runner| {
                self.lanes
                    .values()
                    .for_each(|&lane| runner.close_lane(lane))
            });
        }
        self.give_up_claims(|_| true);
        self.set_idle(false);
        self.stage.with_room(|room| room.leave(self.arrival));
        let mut stats = self.stage.stats();
        *(if self.admitted {
            &mut stats.running
        } else {
            &mut stats.waiting
        }) -= 1;
    }
}
