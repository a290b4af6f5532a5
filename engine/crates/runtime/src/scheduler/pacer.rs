//! Sizes the chunks that a vocoder gets. They double, since a small first chunk gives early audio and large ones are
//! cheaper; and they shrink only where that keeps the listener from running out.

use std::time::{Duration, Instant};

/// Estimates are stretched by this much before a listener is trusted to last.
const CAUTION: f64 = 1.25;

#[derive(Clone, Copy)]
pub struct Listener {
    pub runs_out: Instant,
    /// All the audio so far.
    pub made: Duration,
}

impl Listener {
    /// The listener who was `before`, or a new one, on getting a chunk of this `length`.
    pub fn after_chunk(before: Option<Self>, now: Instant, length: Duration) -> Self {
        let before = before.unwrap_or(Self {
            runs_out: now,
            made: Duration::ZERO,
        });
        Self {
            runs_out: before.runs_out.max(now) + length,
            made: before.made + length,
        }
    }
}

pub struct Pacer {
    target: usize,
    max: usize,
    delivered: usize,
    /// When the chunk that is being decoded was taken, and its rows.
    in_flight: Option<(Instant, usize)>,
    decode_per_row: Duration,
    /// While rows are held back: when to ask again, even if none has come.
    pub recheck: Option<Instant>,
}

impl Pacer {
    pub fn new(first: usize, max: usize) -> Self {
        Self {
            target: first,
            max,
            delivered: 0,
            in_flight: None,
            decode_per_row: Duration::ZERO,
            recheck: None,
        }
    }

    pub fn target(&self) -> usize {
        self.target
    }

    /// How many of the `available` rows to decode now. `row_gap` is the time that the next row will take to come.
    pub fn take(
        &mut self,
        now: Instant,
        available: usize,
        ended: bool,
        row_gap: Duration,
        listener: Option<Listener>,
    ) -> usize {
        if let Some((taken, rows)) = self.in_flight.take() {
            self.decode_per_row = (now - taken) / rows as u32;
        }
        self.recheck = None;
        if available == 0 {
            return 0;
        }
        if available < self.target && !ended {
            match listener.and_then(|listener| self.last_moment(now, available, row_gap, listener))
            {
                Some(moment) if moment <= now => {}
                later => {
                    self.recheck = later;
                    return 0;
                }
            }
        }
        let count = available.min(self.target);
        self.target = self.max.min(2 * count);
        self.delivered += count;
        self.in_flight = Some((now, count));
        count
    }

    /// When waiting for one more row stops being safe. `None` if a smaller chunk would not prevent a gap anyway.
    fn last_moment(
        &self,
        now: Instant,
        available: usize,
        row_gap: Duration,
        listener: Listener,
    ) -> Option<Instant> {
        let keeps_up =
            row_gap + self.decode_per_row < listener.made.checked_div(self.delivered as u32)?;
        let in_time = now + self.decode_per_row * available as u32 <= listener.runs_out;
        let one_more = (row_gap + self.decode_per_row * (available as u32 + 1)).mul_f64(CAUTION);
        (keeps_up && in_time).then(|| listener.runs_out.checked_sub(one_more).unwrap_or(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: Duration = Duration::from_millis(80);

    /// A talker and a vocoder that take turns on one device. Gives the chunks, and the silence after the first.
    fn simulate(mut pacer: Pacer, talker_ms: u64, vocoder_ms: u64) -> (Vec<usize>, Duration) {
        let (row_gap, per_row) = (
            Duration::from_millis(talker_ms),
            Duration::from_millis(vocoder_ms),
        );
        let (mut now, mut listener, mut available) = (Instant::now(), None::<Listener>, 0);
        let (mut chunks, mut silence) = (Vec::new(), Duration::ZERO);
        for made in 1..=60 {
            now += row_gap;
            available += 1;
            while let count @ 1.. = pacer.take(now, available, made == 60, row_gap, listener) {
                now += per_row * count as u32;
                let Listener { runs_out, made } = listener.unwrap_or(Listener {
                    runs_out: now,
                    made: Duration::ZERO,
                });
                silence += now.saturating_duration_since(runs_out);
                let audio = FRAME * count as u32;
                listener = Some(Listener {
                    runs_out: runs_out.max(now) + audio,
                    made: made + audio,
                });
                available -= count;
                chunks.push(count);
            }
        }
        (chunks, silence)
    }

    #[test]
    fn chunks_double_on_a_fast_machine_and_on_a_hopeless_one() {
        let doubling = [1, 2, 4, 8, 8, 8, 8, 8, 8, 5];
        assert_eq!(
            simulate(Pacer::new(1, 8), 5, 2),
            (doubling.into(), Duration::ZERO)
        );
        assert_eq!(simulate(Pacer::new(1, 8), 70, 30).0, doubling);
        assert_eq!(simulate(Pacer::new(25, 16), 5, 2).0, [25, 16, 16, 3]);
    }

    #[test]
    fn chunks_shrink_where_that_prevents_a_gap() {
        let (chunks, silence) = simulate(Pacer::new(1, 8), 45, 25);
        assert_eq!(silence, Duration::ZERO);
        assert!(
            chunks[..4] == [1; 4] && chunks.iter().any(|&rows| rows >= 4),
            "{chunks:?}"
        );
    }
}
