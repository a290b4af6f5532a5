//! A device's scheduler thread. Batch after batch, it runs the program whose listener is closest
//! to running out of audio.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::Instant;

use plugin_api::{Error, ProgramId};

use super::batch::{Demand, pack};
use super::handle::{Command, DeferredWakes, SchedulerHandle};
use super::stage::Stage;
use super::task::{Status, Task};
use super::workers::WorkQueue;
use crate::memory;
use crate::runner::{BatchItem, Runner};

/// Owns a device's scheduler thread and its workers. Dropping it stops them.
pub struct Scheduler {
    handle: SchedulerHandle,
    threads: Vec<JoinHandle<()>>,
}

impl Scheduler {
    pub fn start(device_name: &str) -> std::io::Result<Self> {
        let (handle, commands) = SchedulerHandle::new();
        let work_queue = Arc::new(WorkQueue::default());
        let mut threads = work_queue.start_workers(device_name, &handle)?;
        let event_loop = EventLoop {
            tasks: BTreeMap::new(),
            submitted: 0,
            used_stages: Vec::new(),
            was_crowded: false,
            commands,
            work_queue,
            waker: handle.waker(),
            handle: handle.clone(),
        };
        let builder = std::thread::Builder::new().name(format!("{device_name}-sched"));
        threads.push(builder.spawn(move || event_loop.run())?);
        Ok(Self { handle, threads })
    }

    pub fn handle(&self) -> &SchedulerHandle {
        &self.handle
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.handle.send(Command::Stop);
        for thread in self.threads.drain(..) {
            // A panic has been reported already, as the scheduler's fault.
            let _ = thread.join();
        }
    }
}

struct EventLoop {
    /// By position in the queue, which is the order of arrival and of admission.
    tasks: BTreeMap<u64, Box<Task>>,
    submitted: u64,
    /// The stages that have run a batch since the scheduler last had no task.
    used_stages: Vec<Weak<Stage>>,
    /// Whether any of `used_stages` had several requests at once.
    was_crowded: bool,
    commands: Receiver<Command>,
    work_queue: Arc<WorkQueue>,
    waker: Waker,
    handle: SchedulerHandle,
}

impl EventLoop {
    /// After a panic the stages' state may be half changed, so the scheduler fails its requests
    /// and ends.
    fn run(mut self) {
        let outcome = Error::catch("the scheduler", || {
            self.serve();
            Ok(())
        });
        if let Err(error) = outcome {
            self.handle.set_fault(error.clone());
            for task in self.tasks.values() {
                task.request.fail(error.clone());
            }
        }
        self.work_queue.close();
    }

    fn serve(&mut self) {
        let mut has_run_a_batch = false;
        while self.receive_commands(!has_run_a_batch).is_continue() {
            self.handle.set_busy(true);
            self.work_queue.drop_cancelled();
            // A task that has ended may have made room for one that was passed over.
            while self.advance_tasks() {}
            has_run_a_batch = self.run_most_urgent_batch();
            if self.tasks.is_empty() {
                self.release_memory();
            }
            self.handle.set_busy(false);
        }
    }

    fn receive_commands(&mut self, may_sleep: bool) -> ControlFlow<()> {
        let first = if may_sleep {
            self.wait_for_command()
        } else {
            None
        };
        for command in first.into_iter().chain(self.commands.try_iter()) {
            match command {
                Command::Submit(task) => {
                    self.submitted += 1;
                    self.tasks.insert(self.submitted, task);
                }
                Command::Return(position, task) => {
                    self.tasks.insert(position, task);
                }
                Command::Wake => {}
                Command::Stop => return ControlFlow::Break(()),
            }
        }
        ControlFlow::Continue(())
    }

    /// Sleeps until a command comes, or until the earliest alarm of any task.
    fn wait_for_command(&self) -> Option<Command> {
        let Some(alarm) = self.tasks.values().filter_map(|task| task.alarm()).min() else {
            return self.commands.recv().ok();
        };
        let timeout = alarm.saturating_duration_since(Instant::now());
        self.commands.recv_timeout(timeout).ok()
    }

    /// Gives back the memory that many requests at once needed. A lone client's memory stays,
    /// since its next request would have to wait for it.
    fn release_memory(&mut self) {
        let used_stages = std::mem::take(&mut self.used_stages);
        if !self.was_crowded {
            return;
        }
        self.was_crowded = false;
        for stage in used_stages.iter().filter_map(Weak::upgrade) {
            stage.with_runner(Runner::rest);
        }
        memory::return_free_pages();
    }

    /// Returns whether a task ended. A request's stages are queued in order, so one pass carries a
    /// frame through them all.
    fn advance_tasks(&mut self) -> bool {
        let _wakes = DeferredWakes::begin();
        let mut has_any_ended = false;
        let positions: Vec<_> = self.tasks.keys().copied().collect();
        for position in positions {
            let task = self
                .tasks
                .get_mut(&position)
                .expect("only this loop removes tasks");
            let status = task.advance(&self.waker);
            if status == Status::Waiting {
                continue;
            }
            let task = self.tasks.remove(&position).expect("it was just advanced");
            if status == Status::NeedsWorker {
                self.work_queue.push(position, task);
            } else {
                has_any_ended = true;
            }
        }
        has_any_ended
    }

    /// Finds the most urgent call, and runs it with the other calls to the same program. Returns
    /// whether there was one.
    fn run_most_urgent_batch(&mut self) -> bool {
        let tasks = self.tasks.values_mut().map(Box::as_mut);
        let mut callers: Vec<_> = tasks
            .filter(|task| task.awaited_program().is_some())
            .collect();
        // Within one request, the stage that is nearest to the listener goes first.
        callers.sort_by_cached_key(|task| (task.request.deadline(), Reverse(task.stage.id.0)));
        let Some(most_urgent) = callers.first() else {
            return false;
        };
        let stage = most_urgent.stage.clone();
        let program = most_urgent
            .awaited_program()
            .expect("only callers were collected");
        callers.retain(|task| {
            Arc::ptr_eq(&task.stage, &stage) && task.awaited_program() == Some(program)
        });

        self.was_crowded |= stage.stats().gauges.running > 1;
        let weak_stage = Arc::downgrade(&stage);
        if !self.used_stages.iter().any(|used| used.ptr_eq(&weak_stage)) {
            self.used_stages.push(weak_stage);
        }
        run_batch(&stage, program, &mut callers);
        true
    }
}

/// The part of one call's sequence that is in a batch.
struct Slice {
    /// An index into the batch's callers.
    caller: usize,
    /// An index into that caller's sequences.
    sequence: usize,
    steps: usize,
}

/// Runs one batch of `program`. `callers` come most urgent first.
fn run_batch(stage: &Stage, program: ProgramId, callers: &mut [&mut Task]) {
    let callable = &stage.programs[&program];
    let slices = choose_slices(
        callers,
        callable.program.traits.sliceable,
        callable.batch_rows,
    );
    let mut items: Vec<BatchItem> = Vec::new();
    for slice in &slices {
        items.push(
            callers[slice.caller]
                .call()
                .slice(slice.sequence, slice.steps),
        );
    }

    let start = Instant::now();
    let is_wanted = || {
        slices
            .iter()
            .any(|slice| !callers[slice.caller].request.has_failed())
    };
    let (results, work) = stage.with_runner(|runner| {
        let results = runner.run_while(callable.index, &items, &is_wanted);
        (results, runner.work)
    });
    let took = start.elapsed();
    let steps = slices.iter().map(|slice| slice.steps).sum();
    tracing::trace!(
        stage = stage.name(),
        sequences = items.len(),
        steps,
        ?took,
        "batch"
    );
    stage
        .stats()
        .counters
        .record_batch(items.len(), steps, took, work);

    for (slice, mut result) in slices.into_iter().zip(results) {
        if let (Some(tap), Ok(outputs)) = (&stage.tap, &mut result) {
            let labelled = outputs.split_off(outputs.len() - callable.labels.len());
            for (label, rows) in callable.labels.iter().zip(labelled) {
                tap(label, rows);
            }
        }
        callers[slice.caller].complete_slice(slice.sequence, result);
    }
}

/// Shares a batch of up to `max_steps` among the callers' unfinished sequences.
fn choose_slices(callers: &mut [&mut Task], sliceable: bool, max_steps: usize) -> Vec<Slice> {
    let mut unfinished = Vec::new();
    for (caller, task) in callers.iter_mut().enumerate() {
        for (sequence, steps) in task.call().steps_left() {
            unfinished.push(Slice {
                caller,
                sequence,
                steps,
            });
        }
    }
    let demands: Vec<_> = unfinished
        .iter()
        .map(|slice| Demand {
            steps: slice.steps,
            sliceable,
        })
        .collect();

    let mut chosen = Vec::new();
    for (slice, granted) in unfinished.into_iter().zip(pack(&demands, max_steps)) {
        if let Some(steps) = granted {
            chosen.push(Slice { steps, ..slice });
        }
    }
    chosen
}
