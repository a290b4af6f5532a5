//! A fork-join pool for tasks that last microseconds. Workers spin between ops, and sleep when the engine is idle.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Longer than the gap between two calls of a busy engine.
const SPIN_BEFORE_SLEEP: Duration = Duration::from_millis(1);
const SPINS_BEFORE_YIELD: usize = 1024;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// One job at a time.
    turn: Mutex<()>,
}

/// Tasks are claimed one by one, so a worker that the system has paused delays at most the task that it holds.
#[repr(align(128))]
struct Shared {
    /// The work and its number of tasks.
    job: UnsafeCell<(Work<'static>, usize)>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    sleepers: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

// SAFETY: `job` is written only while no task is unfinished, and read only by a thread that holds a task.
unsafe impl Sync for Shared {}

impl Pool {
    /// The calling thread counts as one of `threads`.
    pub fn new(threads: usize) -> Self {
        let shared = Arc::new(Shared {
            job: UnsafeCell::new((&|_| {}, 0)),
            unclaimed: 0.into(),
            unfinished: 0.into(),
            sleepers: 0.into(),
            panicked: false.into(),
            closed: false.into(),
        });
        // If the system refuses a thread, the others do its share.
        let spawn = |index| {
            let shared = shared.clone();
            std::thread::Builder::new().name(format!("cpu-{index}")).spawn(move || shared.serve()).ok()
        };
        Self { workers: (1..threads).map_while(spawn).collect(), shared, turn: Mutex::new(()) }
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `work` once with each number below `tasks`, and returns when all have ended.
    pub fn run(&self, tasks: usize, work: Work) {
        if tasks <= 1 || self.workers.is_empty() {
            return (0..tasks).for_each(work);
        }
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = &self.shared;
        // SAFETY: the last job has finished, so nobody reads the cell; and this function does not return, or unwind,
        // until every task has ended, so `work` outlives its use.
        unsafe { *shared.job.get() = (std::mem::transmute::<Work, Work<'static>>(work), tasks) };
        shared.unfinished.store(tasks, Relaxed);
        shared.unclaimed.store(tasks, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
        shared.help();
        while !spin_until(|| shared.unfinished.load(Acquire) == 0) {
            std::thread::yield_now();
        }
        assert!(!shared.panicked.swap(false, Relaxed), "a kernel failed");
    }
}

fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..SPINS_BEFORE_YIELD).any(|_| {
        done() || {
            std::hint::spin_loop();
            false
        }
    })
}

impl Shared {
    fn help(&self) {
        while let Ok(left) = self.unclaimed.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1)) {
            // SAFETY: this thread holds an unfinished task, so the job cannot change.
            let (work, tasks) = unsafe { *self.job.get() };
            if catch_unwind(AssertUnwindSafe(|| work(tasks - left))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.unfinished.fetch_sub(1, Release);
        }
    }

    fn serve(&self) {
        let mut idle_since = None;
        while !self.closed.load(Acquire) {
            if spin_until(|| self.unclaimed.load(Relaxed) > 0) {
                self.help();
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN_BEFORE_SLEEP {
                std::thread::yield_now();
            } else {
                self.sleepers.fetch_add(1, SeqCst);
                if self.unclaimed.load(SeqCst) == 0 {
                    std::thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                idle_since = None;
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

/// A slice of which several threads each write their own parts.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `range` hands each element to one thread at most.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other range that overlaps this one may be in use.
    #[inline(always)]
    pub unsafe fn range(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is inside the slice, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whether_workers_spin_or_sleep() {
        let pool = Pool::new(4);
        for round in 0..2_000 {
            if round % 500 == 0 {
                std::thread::sleep(3 * SPIN_BEFORE_SLEEP);
            }
            let runs: Vec<_> = (0..round % 23).map(|_| AtomicUsize::new(0)).collect();
            pool.run(runs.len(), &|task| _ = runs[task].fetch_add(1, Relaxed));
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1), "round {round}");
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let pool = Pool::new(3);
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(8, &|task| assert_ne!(task, 5)))).is_err());
        let sum = AtomicUsize::new(0);
        pool.run(8, &|task| _ = sum.fetch_add(task, Relaxed));
        assert_eq!(sum.into_inner(), 28);
    }
}
