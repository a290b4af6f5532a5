//! A fork-join pool for tasks that last microseconds. Workers spin between ops, and sleep when the engine is idle.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Longer than the gap between two calls of a busy engine.
const SPIN_BEFORE_SLEEP: Duration = Duration::from_millis(1);
const SPINS_BEFORE_YIELD: usize = 1024;
/// The shares that a worker tries after its own. If each tried all, the cost would grow as the threads squared.
const NEIGHBOURS: usize = 3;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// One job at a time.
    turn: Mutex<()>,
}

#[repr(align(128))]
struct Shared {
    job: UnsafeCell<Work<'static>>,
    unfinished: AtomicUsize,
    /// One for each thread, the caller's first.
    shares: Vec<Share>,
    panicked: AtomicBool,
    closed: AtomicBool,
}

/// A thread's run of tasks. It claims them one by one from the front, so that it streams on through memory and meets the
/// same rows in the next op. The others take from the back, so a paused thread delays only the tasks that it has begun.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The first in the low half, and the end in the high half.
    unclaimed: AtomicU64,
    is_asleep: AtomicBool,
}

impl Share {
    fn has_tasks(&self, order: Ordering) -> bool {
        let range = self.unclaimed.load(order);
        range as u32 != (range >> 32) as u32
    }

    fn claim(&self, from_front: bool) -> Option<usize> {
        let shortened = |range: u64| {
            (range as u32 != (range >> 32) as u32).then(|| {
                if from_front {
                    range + 1
                } else {
                    range - (1 << 32)
                }
            })
        };
        let range = self
            .unclaimed
            .fetch_update(Acquire, Relaxed, shortened)
            .ok()?;
        Some(if from_front {
            range as u32
        } else {
            (range >> 32) as u32 - 1
        } as usize)
    }
}

// SAFETY: `job` is written only while no task is unfinished, and read only by a thread that holds a task.
unsafe impl Sync for Shared {}

impl Pool {
    /// The calling thread counts as one of `threads`.
    pub fn new(threads: usize) -> Self {
        let shared = Arc::new(Shared {
            job: UnsafeCell::new(&|_| {}),
            unfinished: 0.into(),
            shares: (0..threads).map(|_| Share::default()).collect(),
            panicked: false.into(),
            closed: false.into(),
        });
        // If the system refuses a thread, the others do its share.
        let spawn = |index| {
            let shared = shared.clone();
            std::thread::Builder::new()
                .name(format!("cpu-{index}"))
                .spawn(move || shared.serve(index))
                .ok()
        };
        Self {
            workers: (1..threads).map_while(spawn).collect(),
            shared,
            turn: Mutex::new(()),
        }
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `work` once with each number below `tasks`, and returns when all have ended.
    pub fn run(&self, tasks: usize, work: Work) {
        if tasks <= 1 || self.workers.is_empty() {
            return (0..tasks).for_each(work);
        }
        assert!(u32::try_from(tasks).is_ok());
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let (shared, threads) = (&self.shared, self.threads().min(tasks));
        // SAFETY: the last job has finished, so nobody reads the cell; and this function does not return, or unwind,
        // until every task has ended, so `work` outlives its use.
        unsafe { *shared.job.get() = std::mem::transmute::<Work, Work<'static>>(work) };
        shared.unfinished.store(tasks, Relaxed);
        for (thread, share) in shared.shares[..threads].iter().enumerate() {
            let [first, end] = [thread, thread + 1].map(|edge| (tasks * edge / threads) as u64);
            share.unclaimed.store(first | end << 32, Release);
        }
        // Either a worker sees its tasks before it sleeps, or this sees that it sleeps.
        fence(SeqCst);
        for (worker, share) in self.workers.iter().zip(&shared.shares[1..threads]) {
            if share.is_asleep.load(Relaxed) {
                worker.thread().unpark();
            }
        }
        shared.help(0..threads);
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
    /// `threads` begins with its own.
    fn help(&self, threads: impl Iterator<Item = usize>) {
        let mut done = 0;
        for (turn, thread) in threads.enumerate() {
            while let Some(task) = self.shares[thread].claim(turn == 0) {
                // SAFETY: this thread holds an unfinished task, so the job cannot change.
                let work = unsafe { *self.job.get() };
                if catch_unwind(AssertUnwindSafe(|| work(task))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.fetch_sub(done, Release);
        }
    }

    fn serve(&self, thread: usize) {
        let (own, threads, mut idle_since) = (&self.shares[thread], self.shares.len(), None);
        while !self.closed.load(Acquire) {
            if spin_until(|| own.has_tasks(Relaxed)) {
                self.help((thread..threads).chain(0..thread).take(1 + NEIGHBOURS));
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN_BEFORE_SLEEP {
                std::thread::yield_now();
            } else {
                own.is_asleep.store(true, SeqCst);
                if !own.has_tasks(SeqCst) {
                    std::thread::park();
                }
                own.is_asleep.store(false, Relaxed);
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
        Self {
            start: slice.as_mut_ptr(),
            len: slice.len(),
            borrow: PhantomData,
        }
    }

    pub fn as_ptr(&self) -> *const T {
        self.start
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
        let pools = [2, 4, 64].map(Pool::new);
        for (round, pool) in (0..2_000).zip(pools.iter().cycle()) {
            if round % 500 == 0 {
                std::thread::sleep(3 * SPIN_BEFORE_SLEEP);
            }
            let runs: Vec<_> = (0..round % 139).map(|_| AtomicUsize::new(0)).collect();
            pool.run(runs.len(), &|task| _ = runs[task].fetch_add(1, Relaxed));
            assert!(
                runs.iter().all(|count| count.load(Relaxed) == 1),
                "round {round}"
            );
        }
    }

    #[test]
    fn idle_workers_fall_asleep_and_all_wake_for_a_job() {
        let pool = Pool::new(5);
        while !pool.shared.shares[1..]
            .iter()
            .all(|share| share.is_asleep.load(Relaxed))
        {
            std::thread::sleep(SPIN_BEFORE_SLEEP);
        }
        let all_threads = std::sync::Barrier::new(5);
        pool.run(5, &|_| _ = all_threads.wait());
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let pool = Pool::new(3);
        assert!(
            catch_unwind(AssertUnwindSafe(|| pool.run(8, &|task| assert_ne!(task, 5)))).is_err()
        );
        let sum = AtomicUsize::new(0);
        pool.run(8, &|task| _ = sum.fetch_add(task, Relaxed));
        assert_eq!(sum.into_inner(), 28);
    }
}
