//! Shows how far `say` has come, on standard error.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

const TERMINAL_INTERVAL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// A terminal gets one line that is rewritten often. A log gets a new line now and then, at the end
/// of a segment, and no line for a text of one segment.
pub struct Progress {
    total_segments: usize,
    is_terminal: bool,
    last_shown: Option<Instant>,
}

impl Progress {
    /// Starts to follow a text of `total_segments`. Nothing is shown until the first update.
    pub fn new(total_segments: usize) -> Self {
        Self {
            total_segments,
            is_terminal: std::io::stderr().is_terminal(),
            last_shown: None,
        }
    }

    /// Shows the progress, if a line is due.
    pub fn update(&mut self, segments_left: usize, audio_seconds: f64, is_segment_end: bool) {
        if !self.is_due(is_segment_end) {
            return;
        }
        let total = self.total_segments;
        let done = total - segments_left;
        let percent = 100 * done / total.max(1);
        let line_end = if self.is_terminal { '\r' } else { '\n' };
        eprint!("{percent}%: {done} of {total} segments, {audio_seconds:.0} s{line_end}");
        self.last_shown = Some(Instant::now());
    }

    fn is_due(&self, is_segment_end: bool) -> bool {
        let interval = if self.is_terminal {
            TERMINAL_INTERVAL
        } else if is_segment_end && self.total_segments > 1 {
            LOG_INTERVAL
        } else {
            return false;
        };
        self.last_shown
            .is_none_or(|shown| shown.elapsed() >= interval)
    }
}
