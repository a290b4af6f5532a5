//! The report of a command that runs cases.

use std::fmt::Display;
use std::process::ExitCode;

#[derive(Default)]
pub struct Tally {
    passed: usize,
    failed: usize,
}

impl Tally {
    pub fn record(&mut self, name: &str, verdict: Result<String, impl Display>) {
        *if verdict.is_ok() {
            &mut self.passed
        } else {
            &mut self.failed
        } += 1;
        match verdict {
            Ok(detail) => println!("ok    {name}: {detail}"),
            Err(error) => println!("FAIL  {name}: {error:#}"),
        }
    }

    pub fn finish(self) -> ExitCode {
        println!("{} passed, {} failed", self.passed, self.failed);
        if self.failed == 0 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }
}
