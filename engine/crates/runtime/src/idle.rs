//! Unloads a model that has had no request for a while.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::scheduler::Stage;

/// However long the idle time is, the unloader looks this often, so that it notices a reload.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// What all requests of one model share, whichever pipeline they came by.
#[derive(Default)]
pub struct Usage {
    /// Counts the requests that were submitted. Every stage must admit requests in this order, or
    /// each stage could be full of requests that another keeps waiting.
    pub arrivals: Mutex<u64>,
    leases: AtomicUsize,
}

/// Keeps a model loaded from when a request is opened until its tasks are queued.
pub struct Lease(Arc<Usage>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.leases.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Usage {
    pub fn lease(self: &Arc<Self>) -> Lease {
        self.leases.fetch_add(1, Ordering::SeqCst);
        Lease(self.clone())
    }

    /// Starts the thread that unloads `stages`. The thread ends when the model is dropped.
    pub fn unload_when_idle(
        self: &Arc<Self>,
        model_name: &str,
        stages: &[Arc<Stage>],
        idle_time: Duration,
    ) -> std::io::Result<()> {
        let unloader = Unloader {
            model_name: model_name.to_owned(),
            usage: Arc::downgrade(self),
            stages: stages.iter().map(Arc::downgrade).collect(),
            idle_time,
        };
        std::thread::Builder::new()
            .name("unloader".into())
            .spawn(move || unloader.run())?;
        Ok(())
    }

    /// A lease ends only after its tasks are counted, so the leases are read first.
    fn is_in_use(&self, stages: &[Arc<Stage>]) -> bool {
        self.leases.load(Ordering::SeqCst) > 0
            || stages
                .iter()
                .any(|stage| stage.stats().gauges.requests() > 0)
    }
}

struct Unloader {
    model_name: String,
    usage: Weak<Usage>,
    stages: Vec<Weak<Stage>>,
    idle_time: Duration,
}

impl Unloader {
    fn run(self) {
        let mut seen_arrivals = 0;
        let mut idle_since = Instant::now();
        loop {
            std::thread::sleep(LONGEST_SLEEP.min(self.idle_time / 4));
            let Some(usage) = self.usage.upgrade() else {
                return;
            };
            let stages: Vec<_> = self.stages.iter().filter_map(Weak::upgrade).collect();
            let arrivals = *usage.arrivals.lock();
            if arrivals != seen_arrivals || usage.is_in_use(&stages) {
                seen_arrivals = arrivals;
                idle_since = Instant::now();
            } else if idle_since.elapsed() >= self.idle_time {
                self.unload(&usage, &stages);
            }
        }
    }

    fn unload(&self, usage: &Usage, stages: &[Arc<Stage>]) {
        let mut has_unloaded = false;
        for stage in stages {
            has_unloaded |= stage.unload_unless(|| usage.is_in_use(stages));
        }
        if has_unloaded {
            let seconds = self.idle_time.as_secs();
            tracing::info!(
                "{} is unloaded, after {seconds} s with no request",
                self.model_name
            );
        }
    }
}
