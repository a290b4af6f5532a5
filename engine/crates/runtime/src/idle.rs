//! Unloads a model that has had no request for a while.

use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use crate::schedule::{Stage, lock};

/// What the requests of one model share, whichever pipeline they came by.
#[derive(Default)]
pub struct Usage {
    /// Every stage must admit requests in the same order, or each could be full of those that another keeps waiting.
    pub arrivals: Mutex<u64>,
    /// Read by a request from before it loads a stage until its tasks are counted.
    unloading: RwLock<()>,
}

impl Usage {
    pub fn keep_loaded(&self) -> RwLockReadGuard<'_, ()> {
        self.unloading
            .read()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// The thread ends when the model is dropped.
    pub fn unload_when_idle(
        self: &Arc<Self>,
        name: &str,
        stages: &[Arc<Stage>],
        after: Duration,
    ) -> std::io::Result<()> {
        let (usage, name, stages) = (
            Arc::downgrade(self),
            name.to_owned(),
            Vec::from_iter(stages.iter().map(Arc::downgrade)),
        );
        let (mut arrivals, mut idle_since) = (0, Instant::now());
        let watch = move || loop {
            std::thread::sleep((after / 4).min(Duration::from_secs(10)));
            let Some(usage) = usage.upgrade() else { return };
            let stages = Vec::from_iter(stages.iter().filter_map(std::sync::Weak::upgrade));
            let alone = usage.unloading.try_write();
            let earlier = std::mem::replace(&mut arrivals, *lock(&usage.arrivals));
            if alone.is_err()
                || earlier != arrivals
                || stages.iter().any(|stage| stage.stats().requests() > 0)
            {
                idle_since = Instant::now();
            } else if idle_since.elapsed() >= after
                && stages.iter().filter(|stage| stage.unload()).count() > 0
            {
                tracing::info!(
                    "{name} is unloaded, after {} s with no request",
                    after.as_secs()
                );
            }
        };
        std::thread::Builder::new()
            .name("unloader".into())
            .spawn(watch)
            .map(drop)
    }
}
