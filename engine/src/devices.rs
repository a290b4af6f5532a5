//! `engine devices`.

use anyhow::Result;
use descant_config::{Backends, Deploy};
use descant_runtime::Devices;

/// Each device is opened, since one that is present may still lack what it needs.
pub fn run() -> Result<()> {
    let (deploy, registry) = (Deploy::default(), crate::registry::registry());
    let mut devices = Devices::new(&deploy, &registry);
    for kind in &registry.gpus {
        let found: Vec<_> = match devices.survey(kind) {
            Ok(all) => all
                .iter()
                .map(|found| {
                    (
                        format!("{}:{}", kind.name, found.index),
                        found.description.clone(),
                    )
                })
                .collect(),
            Err(absent) => {
                println!("{}: {}", kind.name, absent.reason);
                continue;
            }
        };
        for (name, description) in found {
            let only = Backends::new(vec![name.clone()]).map_err(anyhow::Error::msg)?;
            match devices.first_that_works(&only, |_, device| Ok(device.backend.describe())) {
                Ok(description) => println!("{description}"),
                Err(error) => println!(
                    "{name} ({description}) cannot be used: {}",
                    error.root_cause()
                ),
            }
        }
    }
    println!("{}", devices.cpu()?.backend.describe());
    println!(
        "onnx: {}",
        descant_onnx::describe(&deploy.onnx_settings(&Default::default()))
    );
    println!(
        "auto is {}",
        devices.first_that_works(&Backends::auto(), |_, device| Ok(device.name))?
    );
    Ok(())
}
