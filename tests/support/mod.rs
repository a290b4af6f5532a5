//! What the tests share: fixtures, the engine as a process, and the engine in this process.

mod clips;
mod fixtures;
mod gpus;
mod in_process;
mod process;
mod reply;
mod sockets;

use std::io::Write;
use std::time::{Duration, Instant};

pub use clips::*;
pub use fixtures::*;
pub use gpus::*;
pub use in_process::*;
pub use process::*;
pub use reply::*;
pub use sockets::*;

/// How long `eventually` waits. The limit is only there to end a test that hangs.
const WAIT_LIMIT: Duration = Duration::from_secs(600);

/// The signal-to-noise ratio of `actual` against `expected`, in decibels.
pub fn snr(expected: &[f32], actual: &[f32]) -> f64 {
    assert_eq!(expected.len(), actual.len(), "the lengths differ");
    assert!(!expected.is_empty());
    descant_runtime::selftest::snr(expected, actual)
}

/// Asserts that `text` contains every one of `parts`.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Waits for a condition that another thread or process brings about.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < WAIT_LIMIT, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs `work` on every item at once, and gives the results in order.
pub fn concurrently<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(move || work(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

/// Spells bytes in lower-case hexadecimal.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Reports that the running test skips some or all of its checks. The notice goes straight to
/// standard error, because the test harness hides what a passing test prints.
pub fn say_skipped(why: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let notice = format!("skipped {test}: {why}\n");
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
}
