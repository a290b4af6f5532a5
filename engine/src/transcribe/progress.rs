//! Shows how far `transcribe` has come, on standard error.

use std::io::IsTerminal;
use std::time::Instant;

use descant_session::TranscriptionProgress;

/// A log gets a line each time that this much more of the recording is done.
const LOG_STEP_PERCENT: u32 = 10;
/// A recording this short is done in one step, so a log gets no line for it.
const MIN_LOGGED_SECONDS: f64 = 120.0;

/// A terminal gets one line that is rewritten, and is erased at the end.
pub struct Progress {
    is_terminal: bool,
    started: Instant,
    /// The whole seconds that were done when the terminal's line was last written.
    shown_seconds: Option<u64>,
    logged_percent: u32,
    /// The length of the longest line so far, which the next one has to cover.
    width: usize,
}

impl Progress {
    /// Starts the clock. Nothing is shown until the first update.
    pub fn start() -> Self {
        Self {
            is_terminal: std::io::stderr().is_terminal(),
            started: Instant::now(),
            shown_seconds: None,
            logged_percent: 0,
            width: 0,
        }
    }

    /// Shows the progress, if a line is due.
    pub fn update(&mut self, now: TranscriptionProgress) {
        let percent = (100.0 * now.seconds_done / now.seconds_in_all) as u32;
        let whole_seconds = Some(now.seconds_done as u64);
        if self.is_terminal && whole_seconds != self.shown_seconds {
            let line = self.line(percent, now);
            self.width = self.width.max(line.len());
            eprint!("{line:width$}\r", width = self.width);
            self.shown_seconds = whole_seconds;
        }
        let is_logged = !self.is_terminal && now.seconds_in_all >= MIN_LOGGED_SECONDS;
        if is_logged && percent >= self.logged_percent + LOG_STEP_PERCENT {
            eprintln!("{}", self.line(percent, now));
            self.logged_percent = percent;
        }
    }

    fn line(&self, percent: u32, now: TranscriptionProgress) -> String {
        let done = clock_time(now.seconds_done);
        let all = clock_time(now.seconds_in_all);
        let mut line = format!("{percent}%: {done} of {all}");
        if (1..100).contains(&percent) {
            let pace = self.started.elapsed().as_secs_f64() / now.seconds_done;
            let left = clock_time(pace * (now.seconds_in_all - now.seconds_done));
            line += &format!(", about {left} to go");
        }
        line
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.width > 0 {
            eprint!("{}\r", " ".repeat(self.width));
        }
    }
}

/// A length of time as `M:SS`, or from an hour on as `H:MM:SS`.
fn clock_time(seconds: f64) -> String {
    let all_seconds = seconds.round() as u64;
    let hours = all_seconds / 3600;
    let minutes = all_seconds / 60 % 60;
    let seconds = all_seconds % 60;
    if hours == 0 {
        format!("{minutes}:{seconds:02}")
    } else {
        format!("{hours}:{minutes:02}:{seconds:02}")
    }
}
