//! Sizes the chunks that a vocoder gets. Chunks double, since a small first chunk gives early audio
//! and large ones are cheaper. They shrink only where that prevents an underrun.

use std::time::{Duration, Instant};

/// Estimated times are multiplied by this, to leave a margin before an underrun.
const SAFETY_FACTOR: f64 = 1.25;

/// A model of a client that plays the audio as it arrives.
#[derive(Clone, Copy)]
pub struct Listener {
    /// When the client will have played all the audio that it has.
    pub runs_out: Instant,
    /// The length of all the audio so far.
    pub made: Duration,
}

impl Listener {
    /// The listener after a chunk of this `length`. `before` is `None` for the first chunk.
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

/// Decides when one request's vocoder runs, and on how many rows.
pub struct Pacer {
    /// The rows that the next chunk should have.
    target: usize,
    max: usize,
    /// The rows in all the chunks so far.
    delivered: usize,
    /// When the chunk that is being decoded was taken, and its rows.
    in_flight: Option<(Instant, usize)>,
    decode_per_row: Duration,
    /// While rows are held back: when to ask again, even if no new row has come.
    pub recheck: Option<Instant>,
}

impl Pacer {
    /// Chunks start at `first` rows, and double up to `max`.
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

    /// How many of the `available` rows to decode now. `row_gap` is the time that the next row will
    /// take to come.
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
            let deadline =
                listener.and_then(|listener| self.wait_until(now, available, row_gap, listener));
            if deadline.is_none_or(|deadline| deadline > now) {
                self.recheck = deadline;
                return 0;
            }
        }
        let count = available.min(self.target);
        self.target = self.max.min(2 * count);
        self.delivered += count;
        self.in_flight = Some((now, count));
        count
    }

    /// When waiting for one more row stops being safe. This is `None` if a smaller chunk would not
    /// prevent an underrun anyway.
    fn wait_until(
        &self,
        now: Instant,
        available: usize,
        row_gap: Duration,
        listener: Listener,
    ) -> Option<Instant> {
        let audio_per_row = listener.made.checked_div(self.delivered as u32)?;
        let keeps_up = row_gap + self.decode_per_row < audio_per_row;
        let is_in_time = now + self.decode_per_row * available as u32 <= listener.runs_out;
        if !keeps_up || !is_in_time {
            return None;
        }
        let with_one_more_row = row_gap + self.decode_per_row * (available as u32 + 1);
        let margin = with_one_more_row.mul_f64(SAFETY_FACTOR);
        Some(listener.runs_out.checked_sub(margin).unwrap_or(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: Duration = Duration::from_millis(80);

    /// Has a talker and a vocoder take turns on one device. Returns the chunks' sizes, and the
    /// total length of the underruns.
    fn simulate(mut pacer: Pacer, talker_ms: u64, vocoder_ms: u64) -> (Vec<usize>, Duration) {
        let row_gap = Duration::from_millis(talker_ms);
        let per_row = Duration::from_millis(vocoder_ms);
        let mut now = Instant::now();
        let mut listener = None::<Listener>;
        let mut available = 0;
        let mut chunks = Vec::new();
        let mut silence = Duration::ZERO;
        for made in 1..=60 {
            now += row_gap;
            available += 1;
            while let count @ 1.. = pacer.take(now, available, made == 60, row_gap, listener) {
                now += per_row * count as u32;
                if let Some(listener) = listener {
                    silence += now.saturating_duration_since(listener.runs_out);
                }
                listener = Some(Listener::after_chunk(listener, now, FRAME * count as u32));
                available -= count;
                chunks.push(count);
            }
        }
        (chunks, silence)
    }

    #[test]
    fn chunks_double_on_a_fast_machine_and_on_a_hopeless_one() {
        let doubling = [1, 2, 4, 8, 8, 8, 8, 8, 8, 5];
        let (chunks, silence) = simulate(Pacer::new(1, 8), 5, 2);
        assert_eq!(chunks, doubling);
        assert_eq!(silence, Duration::ZERO);
        assert_eq!(simulate(Pacer::new(1, 8), 70, 30).0, doubling);
        assert_eq!(simulate(Pacer::new(25, 16), 5, 2).0, [25, 16, 16, 3]);
    }

    #[test]
    fn chunks_shrink_where_that_prevents_a_gap() {
        let (chunks, silence) = simulate(Pacer::new(1, 8), 45, 25);
        assert_eq!(silence, Duration::ZERO);
        assert_eq!(chunks[..4], [1; 4]);
        assert!(chunks.iter().any(|&rows| rows >= 4), "{chunks:?}");
    }
}
