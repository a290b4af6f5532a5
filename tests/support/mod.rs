//! What the tests share: fixtures, the engine as a process, and the engine in this process.

mod clips;
mod fixtures;
mod gpus;
mod in_process;
mod process;
mod reply;
mod sockets;

pub use clips::*;
pub use fixtures::*;
pub use gpus::*;
pub use in_process::*;
pub use process::*;
pub use reply::*;
pub use sockets::*;

/// Of `actual` against `expected`, in decibels.
pub fn snr(expected: &[f32], actual: &[f32]) -> f64 {
    assert_eq!(expected.len(), actual.len(), "the lengths differ");
    assert!(!expected.is_empty());
    descant_runtime::selftest::snr(expected, actual)
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Waits for something that another thread or process brings about. The limit only ends a hung test.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed().as_secs() < 600, "never happened: {what}");
        std::thread::sleep(std::time::Duration::from_millis(5));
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

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Written past the test harness, which hides what a passing test prints.
pub fn say_skipped(why: &str) {
    let notice = format!(
        "skipped {}: {why}\n",
        std::thread::current().name().unwrap_or("a test")
    );
    std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
}
