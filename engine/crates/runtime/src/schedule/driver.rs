//! A device's thread. It runs, batch after batch, the program whose listener is closest to running out of audio.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use plugin_api::{Error, ProgramId};

use super::batch::{Demand, pack};
use super::task::Status;
use super::{BATCH_WIDTHS, Stage, Task, lock};
use crate::admission::Seats;
use crate::{Runner, memory};

/// The threads for plugins' slow Rust. They compete with the kernels for cores, so they are few.
const WORKERS: usize = 2;

enum Letter {
    New(Box<Task>),
    /// From a worker, with its place in the order of arrival.
    Back(u64, Box<Task>),
    Wake,
    Stop,
}

#[derive(Clone)]
pub struct Inbox(Sender<Letter>, Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// When the driver began the round that it is in. `None` while it waits for work.
    busy_since: Mutex<Option<Instant>>,
    seats: Arc<Seats>,
    /// The panic that ended the driver.
    fault: OnceLock<Error>,
}

impl Inbox {
    /// If the driver has stopped, the task is dropped, which fails its request.
    pub fn submit(&self, task: Task) {
        let _ = self.0.send(Letter::New(Box::new(task)));
    }

    pub fn seats(&self) -> &Arc<Seats> {
        &self.1.seats
    }

    /// For how long its present round of polls and a batch has lasted.
    pub fn busy_for(&self) -> Duration {
        lock(&self.1.busy_since).map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// The panic that has ended the driver. Its stages can then run nothing more.
    pub fn fault(&self) -> Option<&Error> {
        self.1.fault.get()
    }

    pub fn waker(&self) -> Waker {
        Arc::new(self.clone()).into()
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(Letter::Wake);
    }
}

pub struct Driver {
    pub inbox: Inbox,
    threads: Vec<JoinHandle<()>>,
}

impl Driver {
    pub fn start(device: &str) -> std::io::Result<Self> {
        let (sender, letters) = channel();
        let (to_workers, slow_tasks) = channel::<(u64, Box<Task>)>();
        let (inbox, slow_tasks) = (
            Inbox(sender, Arc::default()),
            Arc::new(Mutex::new(slow_tasks)),
        );
        let named = |role: &str| std::thread::Builder::new().name(format!("{device}-{role}"));
        let mut threads = Vec::new();
        for _ in 0..WORKERS {
            let (inbox, slow_tasks) = (inbox.clone(), slow_tasks.clone());
            let next = move || lock(&slow_tasks).recv();
            threads.push(named("worker").spawn(move || {
                while let Ok((place, mut task)) = next() {
                    task.work();
                    let _ = inbox.0.send(Letter::Back(place, task));
                }
            })?);
        }
        let state = Loop {
            tasks: BTreeMap::new(),
            arrivals: 0,
            used: Vec::new(),
            was_crowded: false,
            letters,
            to_workers,
            waker: inbox.waker(),
            shared: inbox.1.clone(),
        };
        threads.push(named("driver").spawn(move || state.run())?);
        Ok(Self { inbox, threads })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.inbox.0.send(Letter::Stop);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

struct Loop {
    /// In order of arrival, which is the order of admission.
    tasks: BTreeMap<u64, Box<Task>>,
    arrivals: u64,
    /// Since it last had no task: the stages that have run, and whether any had several requests.
    used: Vec<Weak<Stage>>,
    was_crowded: bool,
    letters: Receiver<Letter>,
    to_workers: Sender<(u64, Box<Task>)>,
    waker: Waker,
    shared: Arc<Shared>,
}

impl Loop {
    /// After a panic the stages' state may be half changed, so the driver fails its requests and ends.
    fn run(mut self) {
        let serve = || {
            self.serve();
            Ok(())
        };
        if let Err(error) = Error::catch("the scheduler", serve) {
            let error = self.shared.fault.get_or_init(|| error);
            for task in self.tasks.values() {
                task.flow.fail(error.clone());
            }
        }
    }

    fn serve(&mut self) {
        let mut idle = true;
        loop {
            let alarm = self.tasks.values().filter_map(|task| task.alarm()).min();
            let first = match (idle, alarm) {
                (false, _) => None,
                (true, Some(alarm)) => self
                    .letters
                    .recv_timeout(alarm.saturating_duration_since(Instant::now()))
                    .ok(),
                (true, None) => self.letters.recv().ok(),
            };
            for letter in first.into_iter().chain(self.letters.try_iter()) {
                match letter {
                    Letter::New(task) => {
                        self.arrivals += 1;
                        self.tasks.insert(self.arrivals, task);
                    }
                    Letter::Back(place, task) => _ = self.tasks.insert(place, task),
                    Letter::Wake => {}
                    Letter::Stop => return,
                }
            }
            *lock(&self.shared.busy_since) = Some(Instant::now());
            // A task that has ended may have made room for one that was passed over.
            while self.advance_all() {}
            idle = !self.run_batch();
            if self.tasks.is_empty() {
                self.rest();
            }
            *lock(&self.shared.busy_since) = None;
        }
    }

    /// Gives back the memory that a crowd needed. A lone client's stays, since its next request would wait for it.
    fn rest(&mut self) {
        let used = std::mem::take(&mut self.used);
        if std::mem::take(&mut self.was_crowded) {
            used.iter()
                .filter_map(Weak::upgrade)
                .for_each(|stage| stage.with_runner(Runner::rest));
            memory::return_free_pages();
        }
    }

    /// Returns whether a task ended. A request's stages arrive in order, so one pass carries a frame through them all.
    fn advance_all(&mut self) -> bool {
        let mut any_ended = false;
        for place in self.tasks.keys().copied().collect::<Vec<_>>() {
            let status = self
                .tasks
                .get_mut(&place)
                .map(|task| task.advance(&self.waker));
            if status != Some(Status::Waiting)
                && let Some(task) = self.tasks.remove(&place)
            {
                match status {
                    Some(Status::WantsWorker) => _ = self.to_workers.send((place, task)),
                    _ => any_ended = true,
                }
            }
        }
        any_ended
    }

    /// Returns whether there was a call to run.
    fn run_batch(&mut self) -> bool {
        let mut callers: Vec<_> = self
            .tasks
            .values_mut()
            .filter(|task| task.calling().is_some())
            .collect();
        // Within one request, the stage nearest to the listener goes first.
        callers.sort_by_cached_key(|task| (task.flow.deadline(), Reverse(task.stage.id.0)));
        let Some((stage, Some(program))) = callers
            .first()
            .map(|task| (task.stage.clone(), task.calling()))
        else {
            return false;
        };
        callers.retain(|task| Arc::ptr_eq(&task.stage, &stage) && task.calling() == Some(program));
        self.was_crowded |= stage.stats().running > 1;
        if !self
            .used
            .iter()
            .any(|used| used.as_ptr() == Arc::as_ptr(&stage))
        {
            self.used.push(Arc::downgrade(&stage));
        }
        run_program(&stage, program, &mut callers);
        true
    }
}

fn run_program(stage: &Stage, id: ProgramId, callers: &mut [&mut Box<Task>]) {
    let callable = &stage.programs[&id];
    let traits = callable.program.traits;
    let (mut owners, mut demands) = (Vec::new(), Vec::new());
    for (caller, task) in callers.iter_mut().enumerate() {
        for (sequence, steps) in task.call().steps_left() {
            owners.push((caller, sequence));
            demands.push(Demand {
                steps,
                sliceable: traits.sliceable,
            });
        }
    }
    let granted = pack(&demands, callable.batch_rows);
    let chosen: Vec<_> = owners
        .into_iter()
        .zip(granted)
        .filter_map(|(owner, steps)| Some((owner, steps?)))
        .collect();
    let jobs: Vec<_> = chosen
        .iter()
        .map(|&((caller, sequence), steps)| callers[caller].call().slice(sequence, steps))
        .collect();

    let start = Instant::now();
    let is_wanted = || {
        chosen
            .iter()
            .any(|&((caller, _), _)| !callers[caller].flow.has_failed())
    };
    let (results, work) = stage.with_runner(|runner| {
        (
            runner.run_while(callable.index, &jobs, &is_wanted),
            runner.work,
        )
    });
    let (took, steps) = (start.elapsed(), chosen.iter().map(|(_, steps)| steps).sum());
    tracing::trace!(
        stage = stage.name(),
        sequences = jobs.len(),
        steps,
        ?took,
        "batch"
    );
    {
        let mut stats = stage.stats();
        stats.batches += 1;
        stats.sequences += jobs.len();
        stats.batches_by_width
            [(jobs.len().next_power_of_two().ilog2() as usize).min(BATCH_WIDTHS - 1)] += 1;
        stats.busy += took;
        stats.operations += work.operations;
        if steps == jobs.len() {
            stats.stepping += took;
            stats.stepping_bytes += work.weight_bytes;
        }
        stats.widest_batch = stats.widest_batch.max(jobs.len());
        stats.longest_batch = stats.longest_batch.max(steps);
    }

    for (((caller, sequence), _), mut result) in chosen.into_iter().zip(results) {
        if let (Some(tap), Ok(outputs)) = (&stage.tap, &mut result) {
            let labelled = outputs.split_off(outputs.len() - callable.labels.len());
            callable
                .labels
                .iter()
                .zip(labelled)
                .for_each(|(label, rows)| tap(label, rows));
        }
        callers[caller].complete_slice(sequence, result);
    }
}
