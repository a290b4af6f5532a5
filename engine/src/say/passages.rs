//! Tells the user what `--verify` has found, and which passages to listen to.

use std::time::Duration;

use descant_session::FailedSegment;

use super::recording::Spoken;
use super::source::Source;

/// Prints the counts, and then each segment that still has a fault. A reply that was not verified
/// prints nothing. If each chapter has a file, a passage's times are those in that file.
pub fn print_verification(spoken: &Spoken, source: &Source, has_chapter_files: bool) {
    let summary = &spoken.summary;
    if summary.verified_segments == 0 {
        return;
    }
    eprintln!(
        "segments verified: {}; retries: {}; passages to listen to: {}",
        summary.verified_segments,
        summary.retries,
        summary.failed_segments.len()
    );
    let starts = &spoken.chapter_starts;
    for segment in &summary.failed_segments {
        let index = starts.partition_point(|&start| start <= segment.start) - 1;
        let mut place = String::new();
        if source.chapter_count > 1 {
            let chapter = &source.chapters[index];
            place = format!(", in chapter {} ({})", chapter.number, chapter.title);
        }
        let file_start = if has_chapter_files {
            starts[index]
        } else {
            Duration::ZERO
        };
        eprintln!("{}", passage(segment, file_start, &place));
    }
}

/// The texts are escaped, so that each takes one line and cannot drive the terminal.
fn passage(segment: &FailedSegment, file_start: Duration, place: &str) -> String {
    format!(
        "  {} to {}, {}{place}\n    text:  {:?}\n    heard: {:?}",
        clock_time(segment.start - file_start),
        clock_time(segment.end - file_start),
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
