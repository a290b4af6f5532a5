//! `engine selftest`: compares every op on a backend with the reference backend, and times it.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use descant_backend::GpuSettings;
use descant_config::Backends;
use descant_runtime::Devices;
use descant_runtime::selftest::{self, Outcome, Trial};

use crate::flags::{parse_backends, read_deploy_file};
use crate::registry::registry;
use crate::verdicts;

#[derive(Args)]
pub struct Selftest {
    /// The backend to test, as `engine devices` names it
    #[arg(long, default_value = "auto", value_parser = parse_backends)]
    backend: Backends,
    /// A deploy file, for the plugins that it names and its budgets of memory
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run only the cases whose names hold this
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    only: String,
    /// Leave out the cases of published widths, which take minutes on an emulated device
    #[arg(long)]
    small: bool,
}

impl Selftest {
    /// Runs the built-in cases and the plugins' examples, at each of their precisions.
    pub fn run(self) -> Result<ExitCode> {
        let deploy = read_deploy_file(self.config.as_deref())?;
        let registry = registry();
        let device = Devices::new(&deploy, &registry)
            .first_that_works(&self.backend, |_, device| Ok(device))?;

        let mut cases = selftest::cases();
        cases.extend(descant_runtime::plugin_cases(&deploy, &registry)?);
        let name_filter = self.only.to_lowercase();
        cases.retain(|case| case.name.to_lowercase().contains(&name_filter));
        cases.retain(|case| !(self.small && case.is_published));
        ensure!(!cases.is_empty(), "no case has {:?} in its name", self.only);

        let reference = (registry.reference)(deploy.threads());
        let trial = Trial {
            backend: &*device.backend,
            oracle: &*reference,
            gpu: GpuSettings::default(),
        };
        println!(
            "{} against {}",
            device.backend.describe(),
            reference.describe()
        );
        let mut tally = verdicts::printing_tally();
        for case in &cases {
            for &precision in case.precisions() {
                let name = format!("{} [{}]", case.name, precision.name());
                tally.record(&name, trial.run(case, precision).map(describe));
            }
        }
        Ok(verdicts::finish(&tally))
    }
}

fn describe(outcome: Outcome) -> String {
    let milliseconds = outcome.time.as_secs_f64() * 1e3;
    let mut text = format!("{:.1} dB, {milliseconds:.3} ms", outcome.snr);
    if !outcome.identical {
        text.push_str(", bits depend on the batch");
    }
    text
}
