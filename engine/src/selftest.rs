//! `engine selftest`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use descant_backend::GpuSettings;
use descant_config::{Backends, Deploy};
use descant_runtime::Devices;
use descant_runtime::selftest::{self, Outcome, Trial};

use crate::flags::parse_backends;
use crate::tally::Tally;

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
}

impl Selftest {
    pub fn run(self) -> Result<Tally> {
        let (deploy, registry) = (
            self.config
                .map_or(Ok(Deploy::default()), |path| Deploy::read(&path))?,
            crate::registry::registry(),
        );
        let device = Devices::new(&deploy, &registry)
            .first_that_works(&self.backend, |_, device| Ok(device))?;
        let mut cases = [
            selftest::cases(),
            descant_runtime::plugin_cases(&deploy, &registry)?,
        ]
        .concat();
        cases.retain(|case| case.name.to_lowercase().contains(&self.only.to_lowercase()));
        ensure!(!cases.is_empty(), "no case has {:?} in its name", self.only);

        let oracle = (registry.reference)(deploy.threads());
        let trial = Trial {
            backend: &*device.backend,
            oracle: &*oracle,
            gpu: GpuSettings::default(),
        };
        let mut tally = Tally::default();
        println!(
            "{} against {}",
            device.backend.describe(),
            oracle.describe()
        );
        for case in &cases {
            for &precision in case.precisions() {
                let detail = trial.run(case, precision).map(
                    |Outcome {
                         snr,
                         identical,
                         time,
                         ..
                     }| {
                        let remark = if identical {
                            ""
                        } else {
                            ", bits depend on the batch"
                        };
                        format!("{snr:.1} dB, {:.3} ms{remark}", time.as_secs_f64() * 1e3)
                    },
                );
                tally.record(&format!("{} [{}]", case.name, precision.name()), detail);
            }
        }
        Ok(tally)
    }
}
