//! Plays the host's part for one task: its calls, its ports and its stage's cache.

use std::collections::{HashMap, VecDeque};

use super::interpreter::{Interpreter, LaneState};
use crate::protocol::{TaskResume, TaskYield};
use crate::sdk::task::RunningTask;
use crate::{Error, Finish, Kind, PortId, PortKind, Result, Rows, StageId, require};

/// What a task is resumed with.
pub type Answer = (TaskResume, Vec<Rows>);

/// All that has been sent through one port, and not yet received.
#[derive(Default)]
pub struct Queue {
    pub pieces: VecDeque<Answer>,
    /// `None` until the writer has ended.
    pub end: Option<Finish>,
}

/// One entry of a stage's cache.
pub struct CacheEntry {
    rows: Vec<Rows>,
    lanes: Vec<LaneState>,
}

/// The host, as one task sees it.
pub struct StageHost<'a> {
    pub interpreter: &'a Interpreter,
    pub stage: StageId,
    /// The request's queue for each of the blueprint's ports.
    pub queues: &'a mut [Queue],
    pub cache: &'a mut HashMap<String, CacheEntry>,
    pub warnings: &'a mut Vec<String>,
    pub lanes: HashMap<u32, LaneState>,
}

impl StageHost<'_> {
    /// Runs a task to its end. The stages that feed this one must have ended.
    pub fn run(mut self, mut task: RunningTask) -> Result<Finish> {
        let mut answer = (TaskResume::Proceed, Vec::new());
        loop {
            let (step, rows) = task.resume(answer.0, answer.1)?;
            self.warnings.extend(step.warnings);
            for lane in step.released {
                self.lanes.remove(&lane);
            }
            if let TaskYield::Finish(finish) = step.wants {
                return Ok(finish);
            }
            answer = self.answer(step.wants, rows)?;
        }
    }

    fn answer(&mut self, request: TaskYield, rows: Vec<Rows>) -> Result<Answer> {
        let mut outputs = Vec::new();
        match request {
            TaskYield::Call {
                program,
                lanes,
                is_prefix,
                provisional,
            } => {
                let declared = &self.interpreter.blueprint().programs[program.0];
                require!(
                    declared.stage == self.stage,
                    "`{}` is of another stage",
                    declared.name
                );
                let each = rows.len() / lanes.len().max(1);
                for (index, lane) in lanes.into_iter().enumerate() {
                    let lane = self.lanes.entry(lane).or_default();
                    let inputs = &rows[index * each..][..each];
                    outputs.extend(self.interpreter.call(
                        program,
                        lane,
                        inputs,
                        is_prefix,
                        provisional,
                    )?);
                }
            }
            TaskYield::Run { .. } => {
                return Err(Error::failed("the test runner cannot run an ONNX network"));
            }
            TaskYield::Keep { key, lanes } => {
                let copy = |lane| self.lanes.get(lane).cloned().unwrap_or_default();
                let lanes = lanes.iter().map(copy).collect();
                self.cache.insert(key, CacheEntry { rows, lanes });
            }
            TaskYield::Recall { key, lanes, .. } => {
                let Some(entry) = self.cache.get(&key) else {
                    return Ok((TaskResume::Missing, Vec::new()));
                };
                self.lanes
                    .extend(lanes.into_iter().zip(entry.lanes.clone()));
                outputs = entry.rows.clone();
            }
            TaskYield::Fork { from, to } => {
                let copy = self.lanes.get(&from).cloned().unwrap_or_default();
                self.lanes.insert(to, copy);
            }
            TaskYield::Receive(port) => return self.receive(port),
            TaskYield::Send { port, text } => self.send(port, text, rows)?,
            TaskYield::Reserve { .. }
            | TaskYield::Worker
            | TaskYield::Scheduler
            | TaskYield::Finish(_) => {}
        }
        Ok((TaskResume::Proceed, outputs))
    }

    fn receive(&mut self, port: PortId) -> Result<Answer> {
        let blueprint = self.interpreter.blueprint();
        let name = &blueprint.ports[port.0].name;
        let is_input = blueprint.stages[self.stage.0].inputs.contains(&port);
        require!(is_input, "`{name}` is not an input of this stage");
        let queue = &mut self.queues[port.0];
        if let Some(piece) = queue.pieces.pop_front() {
            return Ok(piece);
        }
        match queue.end {
            Some(finish) => Ok((TaskResume::End(finish), Vec::new())),
            None => Err(Error::failed(format!("no earlier stage writes `{name}`"))),
        }
    }

    fn send(&mut self, port: PortId, text: Option<String>, rows: Vec<Rows>) -> Result<()> {
        let blueprint = self.interpreter.blueprint();
        let name = &blueprint.ports[port.0].name;
        let is_output = blueprint.stages[self.stage.0].outputs.contains(&port);
        require!(is_output, "`{name}` is not an output of this stage");
        let kind = blueprint.ports[port.0].kind;
        require!(
            text.is_some() == matches!(kind, PortKind::Text | PortKind::Events),
            "`{name}` carries {kind:?}"
        );

        let pieces = &mut self.queues[port.0].pieces;
        if let Some(text) = text {
            pieces.push_back((TaskResume::Text(text), Vec::new()));
        }
        for rows in rows {
            check_rows(&rows, kind).map_err(|error| error.within(name))?;
            if !rows.is_empty() {
                pieces.push_back((TaskResume::Proceed, vec![rows]));
            }
        }
        Ok(())
    }
}

fn check_rows(rows: &Rows, kind: PortKind) -> Result<()> {
    match kind {
        PortKind::Ids { channels } => return rows.check(Kind::Ids, channels),
        PortKind::Rows { channels } => rows.check(Kind::Floats, channels)?,
        PortKind::Audio | PortKind::Text | PortKind::Events => rows.check(Kind::Floats, 1)?,
    }
    let is_finite = rows.as_floats()?.iter().all(|value| value.is_finite());
    require!(is_finite, "a value is not finite");
    Ok(())
}
