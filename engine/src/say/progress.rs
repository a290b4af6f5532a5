//! Shows how far `say` has come, on standard error.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use super::source::Chapter;

const TERMINAL_INTERVAL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// Segments end in batches, so a shorter time says little about the speed.
const MIN_MEASURED_TIME: Duration = Duration::from_secs(3);

/// Each chapter gets a line as it begins. Below that, a terminal gets one line that is rewritten
/// often. A log gets a new line now and then, and none for a text of one segment.
pub struct Progress<'a> {
    chapters: &'a [Chapter],
    chapters_begun: usize,
    total_segments: usize,
    segments_left: usize,
    /// When the speed began to be measured, and how many segments were left then.
    measured_from: (Instant, usize),
    /// The segments that have been taken from an earlier run.
    reused_segments: usize,
    is_terminal: bool,
    last_shown: Option<Instant>,
    /// The length of the terminal's line that is to be rewritten.
    shown_width: usize,
}

impl<'a> Progress<'a> {
    /// Starts to follow the first of `chapters`, which have `total_segments` between them.
    pub fn new(chapters: &'a [Chapter], total_segments: usize) -> Self {
        let mut progress = Self {
            chapters,
            chapters_begun: 0,
            total_segments,
            segments_left: total_segments,
            measured_from: (Instant::now(), total_segments),
            reused_segments: 0,
            is_terminal: std::io::stderr().is_terminal(),
            last_shown: None,
            shown_width: 0,
        };
        progress.begin_chapter();
        progress
    }

    pub fn begin_chapter(&mut self) {
        let count = self.chapters.len();
        if count > 1 {
            self.erase();
            let title = &self.chapters[self.chapters_begun].title;
            eprintln!("chapter {} of {count}: {title}", self.chapters_begun + 1);
        }
        self.chapters_begun += 1;
    }

    /// Shows the progress, if a line is due. `reused_segments` counts those that an earlier run
    /// made, which take no time and so must not count towards the speed.
    pub fn update(&mut self, segments_left: usize, reused_segments: usize) {
        if reused_segments > self.reused_segments {
            self.reused_segments = reused_segments;
            self.measured_from = (Instant::now(), segments_left);
        }
        let has_moved = segments_left < self.segments_left;
        self.segments_left = segments_left;
        if !self.is_due(has_moved) {
            return;
        }
        let line = self.line();
        if self.is_terminal {
            eprint!("{line:width$}\r", width = self.shown_width);
            self.shown_width = self.shown_width.max(line.len());
        } else {
            eprintln!("{line}");
        }
        self.last_shown = Some(Instant::now());
    }

    fn line(&self) -> String {
        let total = self.total_segments;
        let done = total.saturating_sub(self.segments_left);
        let mut line = format!("{}%: {done} of {total} segments", 100 * done / total.max(1));
        let (since, left_then) = self.measured_from;
        let measured_segments = left_then.saturating_sub(self.segments_left);
        if let Some(left) = time_left(since.elapsed(), measured_segments, self.segments_left) {
            line += &format!(", about {} left", rounded(left));
        }
        line
    }

    fn is_due(&self, has_moved: bool) -> bool {
        let interval = if self.is_terminal {
            TERMINAL_INTERVAL
        } else if has_moved && self.total_segments > 1 {
            LOG_INTERVAL
        } else {
            return false;
        };
        self.last_shown
            .is_none_or(|shown| shown.elapsed() >= interval)
    }

    fn erase(&mut self) {
        let width = std::mem::take(&mut self.shown_width);
        if width > 0 {
            eprint!("{:width$}\r", "");
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.erase();
    }
}

/// How long `left` segments will take, if `done` took `elapsed`. `None` until that can be told.
fn time_left(elapsed: Duration, done: usize, left: usize) -> Option<Duration> {
    let is_known = elapsed >= MIN_MEASURED_TIME && done > 0 && left > 0;
    is_known.then(|| elapsed.mul_f64(left as f64 / done as f64))
}

/// A time such as "40 s", "12 min" or "3 h 5 min".
pub fn rounded(time: Duration) -> String {
    let seconds = time.as_secs_f64().round() as u64;
    let minutes = (seconds + 30) / 60;
    if seconds < 100 {
        format!("{seconds} s")
    } else if minutes < 60 {
        format!("{minutes} min")
    } else {
        format!("{} h {} min", minutes / 60, minutes % 60)
    }
}
