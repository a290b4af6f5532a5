//! The part of a recording that is still to be heard, and its division into windows.

use std::ops::Range;

use plugin_api::{Io, Next, Port, Result};

use crate::config::POSITION_SAMPLES;
use crate::loudness::quietest_point;

/// Holds only as much audio as is about to be decoded. Positions count from the recording's start.
pub struct Recording {
    port: Port<Vec<f32>>,
    samples: Vec<f32>,
    /// The position of the first of `samples`.
    start: usize,
    has_ended: bool,
}

impl Recording {
    pub fn new(port: Port<Vec<f32>>) -> Self {
        Self {
            port,
            samples: Vec::new(),
            start: 0,
            has_ended: false,
        }
    }

    /// The position of the first sample that has not been dropped.
    pub fn start(&self) -> usize {
        self.start
    }

    /// Waits for the audio of up to `count` windows, and divides it. No window is left once the
    /// recording is over. The result does not depend on the pieces in which the audio came.
    pub async fn next_windows(
        &mut self,
        io: &Io,
        count: usize,
        length: usize,
    ) -> Result<Vec<Range<usize>>> {
        let wanted = count * length;
        // One more sample than is wanted shows whether the recording goes on.
        while !self.has_ended && self.samples.len() <= wanted {
            match self.port.receive(io).await? {
                Next::Data(more) => self.samples.extend(more),
                Next::End(_) => self.has_ended = true,
            }
        }
        let mut windows = divide(&self.samples, count, length);
        for window in &mut windows {
            *window = self.start + window.start..self.start + window.end;
        }
        Ok(windows)
    }

    /// Whether the recording ends at this position.
    pub fn ends_at(&self, position: usize) -> bool {
        self.has_ended && position == self.start + self.samples.len()
    }

    pub fn get(&self, range: &Range<usize>) -> &[f32] {
        &self.samples[range.start - self.start..range.end - self.start]
    }

    /// Frees the samples before a position.
    pub fn drop_before(&mut self, position: usize) {
        self.samples.drain(..position - self.start);
        self.start = position;
    }
}

/// Up to `count` windows, end to end. The last is as long as it can be. The others end at a pause,
/// since each is decoded with no knowledge of where the one before it stopped.
fn divide(samples: &[f32], count: usize, length: usize) -> Vec<Range<usize>> {
    let mut windows = Vec::new();
    let mut start = 0;
    while start < samples.len() && windows.len() < count {
        let left = samples.len() - start;
        let is_last = left <= length || windows.len() + 1 == count;
        let taken = if is_last {
            left.min(length)
        } else {
            let can_finish = samples.len() <= count * length;
            cut(&samples[start..start + length], can_finish.then_some(left))
        };
        windows.push(start..start + taken);
        start += taken;
    }
    windows
}

/// Where to end a full window: at the quietest point of its last quarter.
///
/// `left` is the length from the window's start to the recording's end, if that is known. The cut
/// then comes late enough to save a window, unless that leaves too little to choose from.
pub fn cut(window: &[f32], left: Option<usize>) -> usize {
    let length = window.len();
    let mut earliest = length - length / 4;
    if let Some(left) = left {
        let later_windows = left.div_ceil(length) - 1;
        let needed = left - later_windows * length;
        if needed <= length - length / 8 {
            earliest = earliest.max(needed);
        }
    }
    let point = earliest + quietest_point(&window[earliest..]);
    point / POSITION_SAMPLES * POSITION_SAMPLES
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::SAMPLE_RATE;

    const WINDOW: usize = 30 * SAMPLE_RATE;

    /// The end of each window, in whole seconds, for a tone with half a second of silence at each of
    /// these seconds.
    fn ends(seconds: usize, pauses: &[usize], count: usize) -> Vec<usize> {
        let tone = |at: usize| 0.3 * ((at % 32) as f32 * 0.2).sin();
        let mut samples: Vec<_> = (0..seconds * SAMPLE_RATE).map(tone).collect();
        for pause in pauses {
            samples[pause * SAMPLE_RATE..][..SAMPLE_RATE / 2].fill(0.0);
        }
        let windows = divide(&samples, count, WINDOW);
        assert_eq!(windows[0].start, 0);
        for pair in windows.windows(2) {
            assert_eq!(pair[0].end, pair[1].start);
        }
        windows
            .iter()
            .map(|window| window.end / SAMPLE_RATE)
            .collect()
    }

    #[test]
    fn windows_end_at_pauses_apart_from_the_last() {
        assert_eq!(ends(100, &[10, 24, 50, 75], 3), [24, 50, 80]);
        assert_eq!(ends(70, &[10, 24, 50], 4), [24, 50, 70]);
    }

    #[test]
    fn one_window_at_a_time_is_always_full() {
        assert_eq!(ends(100, &[24], 1), [30]);
        assert_eq!(ends(30, &[24], 4), [30]);
    }
}
