//! The running schedulers and their health. A device has one, or one for each position in a model's
//! order of stages if it can run stages at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use plugin_api::{Error, StageId};

use crate::devices::Device;
use crate::model::StageGroup;
use crate::scheduler::{Scheduler, SchedulerHandle};

/// A shared list of schedulers. A reload goes on using the same list, which grows when a stage is
/// placed on a new device. Dropping the last clone stops the schedulers.
#[derive(Clone, Default)]
pub struct Schedulers(Arc<Mutex<Vec<Entry>>>);

#[derive(Clone)]
struct Entry {
    device: Device,
    /// Which of the device's schedulers this is.
    index: usize,
    scheduler: Arc<Scheduler>,
}

impl Entry {
    /// Fails if the scheduler has panicked or the device no longer answers.
    fn check_health(&self) -> Result<(), Error> {
        if let Some(fault) = self.scheduler.handle().fault() {
            return Err(fault.clone());
        }
        Error::catch("the driver", || self.device.backend.probe())
    }
}

impl Schedulers {
    /// The scheduler for a stage on `device`, which is started at its first use. While one thread
    /// waits for its stage's batch, the thread of another stage prepares and submits its own.
    pub(crate) fn handle_for(
        &self,
        device: &Device,
        stage: StageId,
    ) -> std::io::Result<SchedulerHandle> {
        let index = if device.backend.runs_stages_at_once() {
            stage.0
        } else {
            0
        };
        let mut entries = self.0.lock();
        if let Some(entry) = entries
            .iter()
            .find(|entry| entry.device.name == device.name && entry.index == index)
        {
            return Ok(entry.scheduler.handle().clone());
        }
        let scheduler = Arc::new(Scheduler::start(&device.name)?);
        let handle = scheduler.handle().clone();
        entries.push(Entry {
            device: device.clone(),
            index,
            scheduler,
        });
        Ok(handle)
    }

    /// The devices that have, or once had, a stage.
    pub fn devices(&self) -> Vec<Device> {
        let mut devices: Vec<Device> = Vec::new();
        for entry in self.0.lock().iter() {
            if devices.iter().all(|known| known.name != entry.device.name) {
                devices.push(entry.device.clone());
            }
        }
        devices
    }

    /// Whether any scheduler has ended in a panic. Its device then counts as lost.
    pub fn has_failed(&self) -> bool {
        self.0
            .lock()
            .iter()
            .any(|entry| entry.scheduler.handle().fault().is_some())
    }

    /// The longest time that any scheduler has spent in its present step. It grows without end if
    /// a plugin or a GPU driver hangs.
    pub fn longest_step(&self) -> Duration {
        let entries = self.0.lock();
        let steps = entries
            .iter()
            .map(|entry| entry.scheduler.handle().busy_for());
        steps.max().unwrap_or_default()
    }

    /// Probes every device. If any is lost, returns why, and a new list without the lost ones.
    pub fn without_lost_devices(&self) -> Option<(String, Self)> {
        // A probe can be slow, so the list is not locked meanwhile.
        let mut entries = self.0.lock().clone();
        let mut lost = BTreeMap::new();
        for entry in &entries {
            if let Err(error) = entry.check_health() {
                lost.insert(entry.device.name.clone(), error);
            }
        }
        if lost.is_empty() {
            return None;
        }
        entries.retain(|entry| !lost.contains_key(&entry.device.name));
        let reasons: Vec<_> = lost
            .iter()
            .map(|(name, error)| format!("{name} is lost: {error}"))
            .collect();
        Some((reasons.join("; "), Self(Arc::new(Mutex::new(entries)))))
    }

    /// Whether every stage of `group` is on one of these schedulers.
    pub fn can_run(&self, group: &StageGroup) -> bool {
        let entries = self.0.lock();
        group.placed_stages().iter().all(|placed| {
            entries
                .iter()
                .any(|entry| entry.scheduler.handle().is_same(&placed.scheduler))
        })
    }
}
