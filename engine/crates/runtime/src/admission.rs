//! Real-time admission: a device runs only as many streams as it can keep free of underruns.
//!
//! A model's capacity is a number of streams. Each of its requests takes one such share of every
//! device that it uses, so models that share a device share its time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::StageGroup;
use crate::scheduler::SchedulerHandle;

/// A listener notices an underrun that is longer than this.
pub const AUDIBLE_GAP: Duration = Duration::from_millis(50);
/// An audible underrun takes this fraction off a model's capacity.
const BACKOFF: f64 = 0.25;
/// The time in which one such loss comes back, in a straight line.
const RECOVERY: Duration = Duration::from_secs(120);
/// One hitch is felt by every stream, so underruns within this time count once.
const SAME_HITCH: Duration = Duration::from_secs(1);
/// Shares are sums of fractions, so they are compared with this slack.
const ROUNDING: f64 = 1e-6;

/// The number of streams that a model can keep free of underruns.
pub struct Capacity {
    streams: usize,
    backoff: Mutex<Option<Backoff>>,
}

/// The state of a capacity just after its latest audible underrun.
#[derive(Clone, Copy)]
struct Backoff {
    fraction_left: f64,
    since: Instant,
}

/// A request's share of its devices, which is given back when the permit is dropped. The default
/// permit holds nothing, and stands for a request to a server without real-time admission.
#[derive(Default)]
pub struct AdmissionPermit {
    devices: Vec<SchedulerHandle>,
    share: f64,
    capacity: Option<Arc<Capacity>>,
}

impl Capacity {
    /// A capacity that was measured, or that the deploy file states.
    pub fn new(streams: usize) -> Self {
        Self {
            streams,
            backoff: Mutex::default(),
        }
    }

    /// The streams that are admitted at once while none has had an underrun.
    pub fn streams(&self) -> usize {
        self.streams
    }

    /// Takes a share of each device of `groups`, for a listener who plays the audio at `speed`.
    /// Returns `None` if a device is full. An idle device always admits one stream.
    pub fn admit<'a>(
        self: &Arc<Self>,
        groups: impl Iterator<Item = &'a StageGroup>,
        speed: f32,
    ) -> Option<AdmissionPermit> {
        let share = f64::from(speed.max(1.0)) / self.streams as f64;
        let usable = usable_fraction(*self.backoff.lock());
        let mut permit = AdmissionPermit {
            devices: Vec::new(),
            share,
            capacity: Some(self.clone()),
        };
        for placed in groups.flat_map(StageGroup::placed_stages) {
            let device = &placed.scheduler;
            if permit.devices.iter().any(|known| known.is_same(device)) {
                continue;
            }
            let mut taken = device.admitted_share();
            if *taken > ROUNDING && *taken + share > usable + ROUNDING {
                return None;
            }
            *taken += share;
            permit.devices.push(device.clone());
        }
        Some(permit)
    }
}

/// The fraction of a capacity that may be used now.
fn usable_fraction(backoff: Option<Backoff>) -> f64 {
    let Some(backoff) = backoff else {
        return 1.0;
    };
    let recovered = BACKOFF * backoff.since.elapsed().div_duration_f64(RECOVERY);
    (backoff.fraction_left + recovered).min(1.0)
}

impl AdmissionPermit {
    /// Whether the permit holds a share, as it does only with real-time admission.
    pub fn is_counted(&self) -> bool {
        self.capacity.is_some()
    }

    /// Lowers the capacity, because an audible underrun shows that the machine is slower now than
    /// when it was measured.
    pub fn report_underrun(&self) {
        let Some(capacity) = &self.capacity else {
            return;
        };
        let mut backoff = capacity.backoff.lock();
        if backoff.is_some_and(|backoff| backoff.since.elapsed() <= SAME_HITCH) {
            return;
        }
        let fraction_left = (1.0 - BACKOFF) * usable_fraction(*backoff);
        *backoff = Some(Backoff {
            fraction_left,
            since: Instant::now(),
        });
    }
}

impl Drop for AdmissionPermit {
    fn drop(&mut self) {
        for device in &self.devices {
            *device.admitted_share() -= self.share;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn underruns_that_come_together_cost_one_quarter_which_comes_back() {
        let capacity = Arc::new(Capacity::new(8));
        let permit = capacity.admit(std::iter::empty(), 1.0).unwrap();
        for _ in 0..5 {
            permit.report_underrun();
        }
        let backoff = capacity.backoff.lock().unwrap();
        assert_eq!(backoff.fraction_left, 0.75);

        let since = backoff.since - RECOVERY;
        assert_eq!(usable_fraction(Some(Backoff { since, ..backoff })), 1.0);
    }
}
