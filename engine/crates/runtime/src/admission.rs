//! Real-time admission: a device runs only as many streams as it can keep free of gaps.
//!
//! A model's capacity is measured at load. Each of its requests then takes one such share of every device that it uses,
//! so models that share a device share its time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use descant_audio::playback::Player;
use plugin_api::{Error, ErrorKind, Result};

use crate::schedule::lock;
use crate::{Event, Model, Reply};

/// A trial passes if its streams are made this much faster than they play. The rest is for longer contexts, prefills
/// and encoding.
const HEADROOM: f64 = 1.5;
/// A listener notices a longer gap.
pub const AUDIBLE_GAP: Duration = Duration::from_millis(50);
const TRIAL_TEXT: &str = "The morning train leaves the harbour at seven, so please be on time.";
const TRIAL_FRAMES: usize = 48;
const MOST_STREAMS: usize = 256;
/// A gap takes a quarter off a model's capacity, which comes back in a straight line over this long.
const RECOVERY: Duration = Duration::from_secs(120);

/// The share of a device that is taken.
#[derive(Default)]
pub struct Seats(Mutex<f64>);

pub struct Capacity {
    streams: usize,
    /// The fraction of it that was left after the last gap, and when that was.
    setback: Mutex<Option<(f64, Instant)>>,
}

/// A request's share of its devices, until it is dropped.
#[derive(Default)]
pub struct Seat {
    devices: Vec<Arc<Seats>>,
    share: f64,
    capacity: Option<Arc<Capacity>>,
}

impl Capacity {
    pub fn new(streams: usize) -> Self {
        Self {
            streams,
            setback: Mutex::default(),
        }
    }

    fn fraction(setback: Option<(f64, Instant)>) -> f64 {
        setback.map_or(1.0, |(left, since)| {
            (left + since.elapsed().div_duration_f64(RECOVERY) / 4.0).min(1.0)
        })
    }
}

impl Seat {
    /// There is one only with real-time admission.
    pub fn is_counted(&self) -> bool {
        self.capacity.is_some()
    }

    /// Its listener ran dry, so the machine is slower now than when it was measured.
    pub fn report_gap(&self) {
        let Some(capacity) = &self.capacity else {
            return;
        };
        let mut setback = lock(&capacity.setback);
        // One hitch is felt by every stream, and counts once.
        if setback.is_none_or(|(_, since)| since.elapsed() > Duration::from_secs(1)) {
            *setback = Some((0.75 * Capacity::fraction(*setback), Instant::now()));
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.devices
            .iter()
            .for_each(|device| *lock(&device.0) -= self.share);
    }
}

impl Model {
    /// The streams that it is admitted to run at once. `None` without real-time admission.
    pub fn max_streams(&self) -> Option<usize> {
        self.capacity.as_ref().map(|capacity| capacity.streams)
    }

    /// For a listener who plays it at `speed`. An idle device always admits one.
    pub fn admit(&self, speed: f32) -> Result<Seat> {
        const ROUNDING: f64 = 1e-6;
        let Some(capacity) = &self.capacity else {
            return Ok(Seat::default());
        };
        let (share, room) = (
            f64::from(speed.max(1.0)) / capacity.streams as f64,
            Capacity::fraction(*lock(&capacity.setback)),
        );
        let mut seat = Seat {
            devices: Vec::new(),
            share,
            capacity: Some(capacity.clone()),
        };
        for device in self.stages.iter().map(|stage| stage.inbox.seats()) {
            if seat.devices.iter().all(|known| !Arc::ptr_eq(known, device)) {
                let mut taken = lock(&device.0);
                if *taken > ROUNDING && *taken + share > room + ROUNDING {
                    let message = format!(
                        "{} has as many streams as it can keep free of gaps; try again",
                        self.name
                    );
                    return Err(Error {
                        kind: ErrorKind::Busy,
                        message,
                    });
                }
                *taken += share;
                seat.devices.push(device.clone());
            }
        }
        Ok(seat)
    }

    /// The most streams that start together and all play on, and at least 1.
    pub(crate) fn measure_capacity(&self) -> Result<usize> {
        let most = self
            .stages
            .iter()
            .map(|stage| stage.limits.max_requests)
            .fold(MOST_STREAMS, usize::min);
        let found = most_that_pass(most, |streams| self.keeps_up(streams))?;
        match found {
            0 => tracing::warn!(
                "{} cannot keep even one stream free of gaps here; one is admitted",
                self.name
            ),
            _ => tracing::info!("{} keeps {found} streams free of gaps", self.name),
        }
        Ok(found.max(1))
    }

    fn keeps_up(&self, streams: usize) -> Result<bool> {
        let rate = f64::from(self.offer.sample_rate);
        let listen = |mut reply: Reply| {
            let (start, mut player) = (Instant::now(), Player::default());
            loop {
                match reply.wait()? {
                    Event::Audio(samples) => player.receive(
                        start.elapsed(),
                        Duration::from_secs_f64(samples.len() as f64 / rate),
                    ),
                    Event::Text(_) => {}
                    Event::Done(_) => return Ok(start.elapsed().mul_f64(HEADROOM) <= player.audio),
                }
                if player.stalled > AUDIBLE_GAP / 2 {
                    return Ok(false);
                }
            }
        };
        // The trials would fill the log.
        let quietly = |work: &dyn Fn() -> Result<bool>| {
            tracing::dispatcher::with_default(&tracing::Dispatch::none(), work)
        };
        let stream = || quietly(&|| listen(self.speak(self.trial(TRIAL_TEXT, TRIAL_FRAMES))?));
        std::thread::scope(|scope| {
            let listeners = Vec::from_iter((0..streams).map(|_| scope.spawn(stream)));
            listeners
                .into_iter()
                .try_fold(true, |all, listener| match listener.join() {
                    Ok(Err(error)) if error.kind == ErrorKind::Busy => Ok(false),
                    Ok(passed) => Ok(all & passed?),
                    Err(_) => Err(Error::failed("a trial panicked")),
                })
        })
    }
}

/// Doubles, and then halves the gap until it is within an eighth.
fn most_that_pass(most: usize, mut passes: impl FnMut(usize) -> Result<bool>) -> Result<usize> {
    let (mut good, mut bad) = (0, most + 1);
    while bad - good > (good / 8).max(1) || bad > most && good < most {
        let next = if bad > most {
            (2 * good).clamp(1, most)
        } else {
            good.midpoint(bad)
        };
        *(if passes(next)? { &mut good } else { &mut bad }) = next;
    }
    Ok(good)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_never_overestimates_and_is_within_an_eighth() {
        for (most, truth) in [1, 5, 64, 256]
            .into_iter()
            .flat_map(|most| (0..300).map(move |truth| (most, truth)))
        {
            let (found, best) = (
                most_that_pass(most, |streams| Ok(streams <= truth)).unwrap(),
                truth.min(most),
            );
            assert!(
                (best - best / 8..=best).contains(&found),
                "{found} for {truth} of {most}"
            );
        }
    }

    #[test]
    fn gaps_that_come_together_cost_one_quarter_which_comes_back() {
        let capacity = Arc::new(Capacity::new(8));
        let seat = Seat {
            devices: Vec::new(),
            share: 0.0,
            capacity: Some(capacity.clone()),
        };
        (0..5).for_each(|_| seat.report_gap());
        let (left, since) = lock(&capacity.setback).unwrap();
        assert_eq!(left, 0.75);
        assert!(
            since
                .checked_sub(RECOVERY)
                .is_none_or(|then| Capacity::fraction(Some((left, then))) == 1.0)
        );
    }
}
