//! Compares a backend with an oracle, op by op. This runs in `engine selftest`, in the tests, and
//! briefly whenever a stage is loaded on a GPU.

mod case;
mod table;
mod trial;

use std::time::Instant;

use descant_backend::{Backend, Precision, Setup};
use plugin_api::{Error, ErrorKind, Result};

pub use case::{Case, examples};
pub use table::cases;
pub use trial::{Outcome, Trial, snr};

use crate::plugin::Plugin;

const LENGTHS_AT_LOAD: &[usize] = &[2, 38];

/// Runs a few short cases that between them use the hot kernels, as a stage with this setup would.
pub(crate) fn check_at_load(
    backend: &dyn Backend,
    cpu: &dyn Backend,
    plugin: &Plugin,
    setup: &Setup,
) -> Result<()> {
    let start = Instant::now();
    let trial = Trial {
        backend,
        oracle: cpu,
        gpu: setup.gpu.clone(),
    };
    for case in table::essentials() {
        let remedy = "update the driver, and run `engine selftest`";
        check_briefly(&trial, case, setup.precision, remedy)?;
    }
    if setup.gpu.plugin_kernels {
        for case in examples(plugin) {
            let remedy = "set kernels = \"host\" for each stage";
            check_briefly(&trial, case, setup.precision, remedy)?;
        }
    }
    tracing::debug!(took = ?start.elapsed(), "checked against the CPU");
    Ok(())
}

fn check_briefly(trial: &Trial, mut case: Case, precision: Precision, remedy: &str) -> Result<()> {
    case.lengths = LENGTHS_AT_LOAD;
    let Err(error) = trial.run_briefly(&case, precision) else {
        return Ok(());
    };
    if error.kind == ErrorKind::Busy {
        // The device is out of memory, which says nothing about its kernels.
        return Err(error);
    }
    let message = format!("its check \"{}\" failed: {error}; {remedy}", case.name);
    Err(Error::failed(message))
}
