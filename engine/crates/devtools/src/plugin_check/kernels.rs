//! Compares a plugin's custom kernels with the reference backend, on the plugin's own examples.

use anyhow::{Error, Result};
use descant_backend::GpuSettings;
use descant_config::{Backends, Deploy};
use descant_runtime::plugin::Plugin;
use descant_runtime::selftest::{self, Case, Trial};
use descant_runtime::{Device, Devices, Registry};

use crate::tally::Tally;

/// Runs each example at each of its precisions on each of `backends`, or on every device if
/// `backends` is empty.
pub(super) fn check(plugin: &Plugin, backends: &[String], registry: &Registry, tally: &mut Tally) {
    let cases: Vec<Case> = selftest::examples(plugin).collect();
    if cases.is_empty() {
        tally.skip("custom kernels", "its description has no examples");
        return;
    }

    let deploy = Deploy::default();
    let mut devices = Devices::new(&deploy, registry);
    let device_names = if backends.is_empty() {
        all_device_names(&mut devices, registry, tally)
    } else {
        backends.to_vec()
    };
    let reference = (registry.reference)(deploy.threads());
    for device_name in device_names {
        let device = match open(&mut devices, &device_name) {
            Ok(device) => device,
            Err(error) => {
                tally.fail(&format!("custom kernels on {device_name}"), error);
                continue;
            }
        };
        let trial = Trial {
            backend: &*device.backend,
            oracle: &*reference,
            gpu: GpuSettings::default(),
        };
        for case in &cases {
            for &precision in case.precisions() {
                let name = format!("{} on {device_name} [{}]", case.name, precision.name());
                match trial.run(case, precision) {
                    Ok(outcome) => tally.pass(&name, format!("{:.1} dB", outcome.snr)),
                    Err(error) => tally.fail(&name, error),
                }
            }
        }
    }
}

/// Names the CPU and every GPU. A GPU backend that has no device is reported as skipped.
fn all_device_names(devices: &mut Devices, registry: &Registry, tally: &Tally) -> Vec<String> {
    let mut names = vec!["cpu".to_owned()];
    for kind in &registry.gpus {
        match devices.survey(kind) {
            Ok(gpus) => {
                for gpu in gpus {
                    names.push(format!("{}:{}", kind.name, gpu.index));
                }
            }
            Err(absent) => tally.skip(&format!("custom kernels on {}", kind.name), &absent.reason),
        }
    }
    names
}

fn open(devices: &mut Devices, name: &str) -> Result<Device> {
    let wanted = Backends::new(vec![name.to_owned()]).map_err(Error::msg)?;
    devices.first_that_works(&wanted, |_, device| Ok(device))
}
