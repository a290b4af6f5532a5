//! Prints the results of the commands that run checks: `selftest`, `conform` and `plugin check`.

use std::process::ExitCode;

use descant_devtools::{Tally, Verdict};

/// A tally that prints a line for each check as soon as the check ends.
pub fn printing_tally() -> Tally {
    Tally::new(print_verdict)
}

fn print_verdict(name: &str, verdict: &Verdict) {
    match verdict {
        Verdict::Passed(detail) => println!("ok    {name}: {detail}"),
        Verdict::Failed(error) => println!("FAIL  {name}: {error}"),
        Verdict::Skipped(reason) => println!("skip  {name}: {reason}"),
    }
}

/// Prints the totals, and gives the command's exit status.
pub fn finish(tally: &Tally) -> ExitCode {
    println!("{} passed, {} failed", tally.passed(), tally.failed());
    if tally.failed() == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
