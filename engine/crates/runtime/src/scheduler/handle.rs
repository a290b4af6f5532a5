//! How other threads talk to a device's scheduler.

use std::cell::RefCell;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use plugin_api::Error;

use super::task::Task;

thread_local! {
    /// The schedulers that this thread will wake when its [`DeferredWakes`] is dropped.
    static TO_WAKE: RefCell<Option<Vec<Arc<Shared>>>> = const { RefCell::new(None) };
}

/// What a scheduler thread is told.
pub(super) enum Command {
    Submit(Box<Task>),
    /// A worker returns the task with this queue position.
    Return(u64, Box<Task>),
    /// Something that a task waits for has changed.
    Wake,
    Stop,
}

/// A cheap, shareable reference to one scheduler.
#[derive(Clone)]
pub struct SchedulerHandle(Arc<Shared>);

struct Shared {
    commands: Sender<Command>,
    /// When the scheduler began its present step. `None` while it waits for work.
    busy_since: Mutex<Option<Instant>>,
    admitted_share: Mutex<f64>,
    fault: OnceLock<Error>,
}

impl SchedulerHandle {
    pub(super) fn new() -> (Self, Receiver<Command>) {
        let (commands, receiver) = channel();
        let shared = Shared {
            commands,
            busy_since: Mutex::default(),
            admitted_share: Mutex::default(),
            fault: OnceLock::new(),
        };
        (Self(Arc::new(shared)), receiver)
    }

    /// Queues a task. If the scheduler has stopped, the task is dropped, which fails its request.
    pub fn submit(&self, task: Task) {
        self.send(Command::Submit(Box::new(task)));
    }

    pub(super) fn send(&self, command: Command) {
        self.0.send(command);
    }

    /// A waker that has the scheduler look at all its tasks again.
    pub fn waker(&self) -> Waker {
        Waker::from(self.0.clone())
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The fraction of the device's time that real-time admission has given to streams.
    pub fn admitted_share(&self) -> MutexGuard<'_, f64> {
        self.0.admitted_share.lock()
    }

    /// How long the scheduler's present step, of polls and one batch, has lasted.
    pub fn busy_for(&self) -> Duration {
        let since = *self.0.busy_since.lock();
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(super) fn set_busy(&self, is_busy: bool) {
        *self.0.busy_since.lock() = is_busy.then(Instant::now);
    }

    /// The panic that has ended the scheduler. Its stages can then run nothing more.
    pub fn fault(&self) -> Option<&Error> {
        self.0.fault.get()
    }

    pub(super) fn set_fault(&self, error: Error) {
        self.0.fault.get_or_init(|| error);
    }
}

impl Shared {
    fn send(&self, command: Command) {
        // A scheduler that has stopped has nothing left to be told.
        let _ = self.commands.send(command);
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        TO_WAKE.with_borrow_mut(|to_wake| match to_wake {
            None => self.send(Command::Wake),
            Some(schedulers) => {
                if !schedulers.iter().any(|other| Arc::ptr_eq(other, self)) {
                    schedulers.push(self.clone());
                }
            }
        });
    }
}

/// While this lives, the thread puts off waking schedulers. Each is then woken once. Otherwise a
/// codec's scheduler would look at all its tasks again for each stream to which a talker sent a
/// frame.
pub(super) struct DeferredWakes;

impl DeferredWakes {
    pub(super) fn begin() -> Self {
        TO_WAKE.set(Some(Vec::new()));
        Self
    }
}

impl Drop for DeferredWakes {
    fn drop(&mut self) {
        for scheduler in TO_WAKE.take().unwrap_or_default() {
            scheduler.send(Command::Wake);
        }
    }
}
