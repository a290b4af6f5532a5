//! One request in one stage: polls the plugin's control loop, and gives it what it waits for.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use plugin_api::protocol::{Grant, Step, Want};
use plugin_api::{Error, Finish, Kind, PortId, PortKind, ProgramId, Received, Result, Rows, require};
use tracing::Span;

use super::{Flow, Pacer, Stage};
use crate::Job;
use crate::plugin::PluginTask;
use crate::runner::check_finite;

pub struct Task {
    pub stage: Arc<Stage>,
    pub flow: Arc<Flow>,
    plugin: PluginTask,
    span: Span,
    /// For a stage that writes audio.
    pacer: Option<Pacer>,
    /// From the plugin's numbers to the runner's.
    lanes: HashMap<u32, usize>,
    admitted: bool,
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
    Granted(Grant, Vec<Rows>),
    Calling(ProgramId, Vec<Sequence>),
    Receiving(PortId),
    Sending(PortId, Option<Received>),
    WantsWorker,
    Over,
}

const PROCEED: State = State::Granted(Grant::Proceed, Vec::new());

/// One sequence of a call, which may take several batches.
pub struct Sequence {
    lane: usize,
    inputs: Vec<Rows>,
    steps: usize,
    steps_done: usize,
    /// Joined across slices.
    outputs: Vec<Rows>,
    complete: bool,
    /// Its last slice is not final.
    is_prefix: bool,
}

#[derive(PartialEq)]
pub enum Status {
    /// For a call, a port or its turn.
    Waiting,
    WantsWorker,
    Over,
}

impl Task {
    pub fn new(stage: Arc<Stage>, flow: Arc<Flow>, plugin: PluginTask, pacer: Option<Pacer>, request: &Span) -> Self {
        let span = tracing::info_span!(parent: request, "stage", name = stage.name());
        stage.stats().waiting += 1;
        Self {
            stage,
            flow,
            plugin,
            span,
            pacer,
            lanes: HashMap::new(),
            admitted: false,
            progress: Progress::New,
            state: PROCEED,
        }
    }

    /// Moves on until it has to wait.
    pub fn advance(&mut self, waker: &Waker) -> Status {
        while !self.flow.has_failed() {
            match &mut self.state {
                State::Over => break,
                State::WantsWorker => return Status::WantsWorker,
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

    /// Makes the poll that the plugin asked to have made on a worker.
    pub fn work(&mut self) {
        self.state = PROCEED;
        if !self.flow.has_failed() {
            self.poll();
        }
    }

    /// When it must be advanced again, even if nothing wakes it.
    pub fn alarm(&self) -> Option<Instant> {
        self.pacer.as_ref()?.recheck
    }

    fn admit(&mut self) -> bool {
        if !self.admitted {
            let mut stats = self.stage.stats();
            if stats.running < self.stage.limits.max_requests {
                (stats.waiting, stats.running, self.admitted) = (stats.waiting - 1, stats.running + 1, true);
            }
        }
        self.admitted
    }

    fn receive(&mut self, port: PortId, waker: &Waker) -> Poll<Result<Received>> {
        let is_paced = matches!(self.stage.model.ports[port.0].kind, PortKind::Ids { .. } | PortKind::Rows { .. })
            && self.stage.model.stages[self.stage.id.0].inputs.first() == Some(&port);
        match self.pacer.as_mut().filter(|_| is_paced) {
            Some(pacer) => self.flow.poll_chunk(port, pacer, waker),
            None => self.flow.poll_receive(port, waker),
        }
    }

    /// Runs the plugin's loop to its next wait, or to its end.
    fn poll(&mut self) {
        if let State::Granted(grant, rows) = std::mem::replace(&mut self.state, State::Over) {
            let _entered = self.span.clone().entered();
            match self.plugin.poll(&grant, rows).and_then(|(step, rows)| self.accept(step, rows)) {
                Ok(state) => self.state = state,
                Err(error) => self.fail(error),
            }
        }
    }

    fn fail(&mut self, error: Error) {
        self.state = State::Over;
        let is_ours = error.kind == plugin_api::ErrorKind::Failed;
        self.flow.fail(if is_ours { error.within(self.stage.name()) } else { error });
    }

    fn accept(&mut self, step: Step, mut rows: Vec<Rows>) -> Result<State> {
        for lane in step.released.iter().filter_map(|lane| self.lanes.remove(lane)) {
            self.stage.with_runner(|runner| runner.close_lane(lane));
        }
        let ports = &self.stage.model.stages[self.stage.id.0];
        Ok(match step.wants {
            Want::Call { program, lanes, is_prefix } => {
                match self.progress {
                    Progress::New => self.progress = Progress::Preparing,
                    Progress::Preparing => self.flow.had_a_slice(),
                    Progress::Sending => {}
                }
                State::Calling(program, self.sequences(program, &lanes, rows, is_prefix)?)
            }
            Want::Keep { key, lane } => {
                let lane = lane.and_then(|lane| self.lanes.get(&lane).copied());
                self.stage.with_runner(|runner| runner.keep(key, lane, rows));
                PROCEED
            }
            Want::Recall { key, lane } => self.recall(&key, lane)?,
            Want::Receive(port) => {
                require!(ports.inputs.contains(&port), "port {} is not one of its inputs", port.0);
                State::Receiving(port)
            }
            Want::Send { port, text } => {
                require!(ports.outputs.contains(&port), "port {} is not one of its outputs", port.0);
                let port_is = &self.stage.model.ports[port.0];
                let piece = piece(port_is.kind, text, rows.pop()).map_err(|error| error.within(&port_is.name))?;
                self.progress = Progress::Sending;
                State::Sending(port, piece)
            }
            Want::Worker => State::WantsWorker,
            Want::Driver => PROCEED,
            Want::Finish(finish) => {
                self.finish(finish);
                State::Over
            }
        })
    }

    fn recall(&mut self, key: &str, lane: Option<u32>) -> Result<State> {
        require!(lane.is_none_or(|lane| !self.lanes.contains_key(&lane)), "it recalls into a lane that it has used");
        let Some((rows, copy)) = self.stage.with_runner(|runner| runner.recall(key)) else {
            return Ok(State::Granted(Grant::Missing, Vec::new()));
        };
        match (lane, copy) {
            (Some(lane), Some(copy)) => _ = self.lanes.insert(lane, copy),
            (None, Some(copy)) => self.stage.with_runner(|runner| runner.close_lane(copy)),
            (_, None) => {}
        }
        Ok(State::Granted(Grant::Proceed, rows))
    }

    fn finish(&self, finish: Finish) {
        let ports = &self.stage.model.stages[self.stage.id.0];
        ports.inputs.iter().for_each(|&port| self.flow.abandon(port));
        ports.outputs.iter().for_each(|&port| self.flow.close(port, finish));
    }

    fn sequences(&mut self, id: ProgramId, lanes: &[u32], rows: Vec<Rows>, is_prefix: bool) -> Result<Vec<Sequence>> {
        let program =
            &self.stage.programs.get(&id).ok_or_else(|| Error::failed("it called another stage's program"))?.program;
        let (name, each) = (&self.stage.model.programs[id.0].name, program.inputs.len());
        let distinct = lanes.iter().enumerate().all(|(at, lane)| !lanes[..at].contains(lane));
        require!(distinct && !lanes.is_empty(), "a call to `{name}` needs a lane of its own for each sequence");
        require!(rows.len() == each * lanes.len(), "`{name}` takes {each} inputs, not {}", rows.len() / lanes.len());
        let mut rows = rows.into_iter();
        let sequence = |lane: &u32| {
            let inputs: Vec<_> = rows.by_ref().take(each).collect();
            let steps = program.steps(&inputs).map_err(|error| error.within(name))?;
            let lane = *self.lanes.entry(*lane).or_insert_with(|| self.stage.with_runner(|runner| runner.open_lane()));
            Ok(Sequence { lane, inputs, steps, steps_done: 0, outputs: Vec::new(), complete: false, is_prefix })
        };
        lanes.iter().map(sequence).collect()
    }

    /// The program that it waits for.
    pub fn calling(&self) -> Option<ProgramId> {
        if let State::Calling(program, _) = self.state { Some(program) } else { None }
    }

    /// The index of each unfinished sequence of its call, and the steps that it has left.
    pub fn steps_left(&self) -> impl Iterator<Item = (usize, usize)> {
        let sequences = if let State::Calling(_, sequences) = &self.state { &sequences[..] } else { &[] };
        let unfinished = sequences.iter().enumerate().filter(|(_, sequence)| !sequence.complete);
        unfinished.map(|(index, sequence)| (index, sequence.steps - sequence.steps_done))
    }

    /// The next `steps` of one of its call's sequences.
    pub fn slice(&mut self, index: usize, steps: usize) -> Job {
        let State::Calling(program, sequences) = &mut self.state else { unreachable!("it is not calling") };
        let sequence = &mut sequences[index];
        let range = sequence.steps_done..sequence.steps_done + steps;
        sequence.steps_done = range.end;
        let inputs = self.stage.programs[program].program.slice_inputs(&sequence.inputs, range);
        Job { lane: sequence.lane, inputs, is_final: sequence.steps_done == sequence.steps && !sequence.is_prefix }
    }

    /// Takes the result of [`Self::slice`]'s job.
    pub fn complete_slice(&mut self, index: usize, result: Result<Vec<Rows>>) {
        let State::Calling(_, sequences) = &mut self.state else { return };
        let sequence = &mut sequences[index];
        sequence.complete = sequence.steps_done == sequence.steps;
        if !sequence.complete {
            self.flow.had_a_slice();
        }
        let joined = result.and_then(|outputs| match sequence.outputs.is_empty() {
            true => {
                sequence.outputs = outputs;
                Ok(())
            }
            false => sequence.outputs.iter_mut().zip(&outputs).try_for_each(|(whole, part)| whole.append(part)),
        });
        if let Err(error) = joined {
            self.fail(error);
        } else if sequences.iter().all(|sequence| sequence.complete) {
            self.state =
                State::Granted(Grant::Proceed, sequences.drain(..).flat_map(|sequence| sequence.outputs).collect());
        }
    }
}

fn grant(received: Received) -> State {
    match received {
        Received::Text(text) => State::Granted(Grant::Text(text), Vec::new()),
        Received::Rows(rows) => State::Granted(Grant::Proceed, vec![rows]),
        Received::End(finish) => State::Granted(Grant::End(finish), Vec::new()),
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
            self.stage.with_runner(|runner| self.lanes.values().for_each(|&lane| runner.close_lane(lane)));
        }
        let mut stats = self.stage.stats();
        *(if self.admitted { &mut stats.running } else { &mut stats.waiting }) -= 1;
    }
}
