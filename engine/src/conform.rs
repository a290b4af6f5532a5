//! `engine conform`: runs a kit of stored cases on a backend, and compares their audio.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use descant_config::Backends;
use descant_devtools::conformance;

use crate::flags::parse_backends;
use crate::registry::registry;
use crate::verdicts;

#[derive(Args)]
pub struct Conform {
    /// A folder with `cases` and `recipes`
    kit: PathBuf,
    /// The backend to test, as `engine devices` names it
    #[arg(long, default_value = "auto", value_parser = parse_backends)]
    backend: Backends,
    /// Run only the cases whose names hold this
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    only: String,
}

impl Conform {
    /// Prints a line for each case. The exit status is a failure if any case fails.
    pub fn run(self) -> Result<ExitCode> {
        let mut tally = verdicts::printing_tally();
        conformance::run(
            &self.kit,
            &self.only,
            &self.backend,
            &registry(),
            &mut tally,
        )?;
        Ok(verdicts::finish(&tally))
    }
}
