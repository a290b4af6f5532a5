//! Counts the checks that pass and fail, and reports each one as soon as it ends.

use std::fmt::Display;

/// How one check ended.
pub enum Verdict {
    /// The check passed. The text says what it found, such as a signal-to-noise ratio.
    Passed(String),
    /// The check failed. The text is the error, with its causes.
    Failed(String),
    /// The check did not run. The text says why.
    Skipped(String),
}

/// The counts of passed and failed checks. A skipped check counts as neither.
pub struct Tally {
    passed: usize,
    failed: usize,
    report: fn(&str, &Verdict),
}

impl Tally {
    /// Starts an empty tally. `report` gets each check's name and verdict at once, so that earlier
    /// results are not lost if a later check crashes or hangs.
    pub fn new(report: fn(&str, &Verdict)) -> Self {
        Self {
            passed: 0,
            failed: 0,
            report,
        }
    }

    /// Records a check as passed or failed, according to `result`.
    pub fn record(&mut self, name: &str, result: Result<String, impl Display>) {
        match result {
            Ok(detail) => self.pass(name, detail),
            Err(error) => self.fail(name, error),
        }
    }

    pub(crate) fn pass(&mut self, name: &str, detail: impl Into<String>) {
        self.passed += 1;
        (self.report)(name, &Verdict::Passed(detail.into()));
    }

    pub(crate) fn fail(&mut self, name: &str, error: impl Display) {
        self.failed += 1;
        (self.report)(name, &Verdict::Failed(format!("{error:#}")));
    }

    pub(crate) fn skip(&self, name: &str, reason: impl Display) {
        (self.report)(name, &Verdict::Skipped(reason.to_string()));
    }

    /// The number of checks that have passed so far.
    pub fn passed(&self) -> usize {
        self.passed
    }

    /// The number of checks that have failed so far.
    pub fn failed(&self) -> usize {
        self.failed
    }
}
