//! Tells the user what `--verify` has found, and which passages to listen to.

use std::time::Duration;

use descant_session::{FailedSegment, Summary};

/// Prints the counts, and then each segment that still has a fault. A reply that was not verified
/// prints nothing.
pub fn print_verification(summary: &Summary) {
    if summary.verified_segments == 0 {
        return;
    }
    eprintln!(
        "segments verified: {}; retries: {}; passages to listen to: {}",
        summary.verified_segments,
        summary.retries,
        summary.failed_segments.len()
    );
    for segment in &summary.failed_segments {
        eprintln!("{}", passage(segment));
    }
}

/// The texts are escaped, so that each takes one line and cannot drive the terminal.
fn passage(segment: &FailedSegment) -> String {
    format!(
        "  {} to {}, {}\n    text:  {:?}\n    heard: {:?}",
        clock_time(segment.start),
        clock_time(segment.end),
        segment.fault.name(),
        segment.text,
        segment.heard
    )
}

/// A time as players show it, such as `1:02:03`.
fn clock_time(time: Duration) -> String {
    let seconds = time.as_secs();
    format!(
        "{}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    )
}
