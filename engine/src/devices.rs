//! `engine devices`: lists the GPUs and the CPU, and says why a backend has no device.

use anyhow::{Error, Result};
use descant_config::{Backends, Deploy};
use descant_runtime::{Devices, GpuKind};

use crate::registry::registry;

/// Prints a line for each device, and then the device that `auto` chooses.
pub fn run() -> Result<()> {
    let deploy = Deploy::default();
    let registry = registry();
    let mut devices = Devices::new(&deploy, &registry);
    for kind in &registry.gpus {
        print_gpus(&mut devices, kind)?;
    }
    println!("{}", devices.cpu()?.backend.describe());

    let onnx_settings = deploy.onnx_settings(&Default::default());
    println!("onnx: {}", descant_onnx::describe(&onnx_settings));

    let auto = devices.first_that_works(&Backends::auto(), |_, device| Ok(device.name))?;
    println!("auto is {auto}");
    Ok(())
}

/// Opens each GPU of one backend, since a GPU that is present may still lack what it needs.
fn print_gpus(devices: &mut Devices, kind: &GpuKind) -> Result<()> {
    let mut gpus = Vec::new();
    match devices.survey(kind) {
        Ok(found) => {
            for gpu in found {
                let name = format!("{}:{}", kind.name, gpu.index);
                gpus.push((name, gpu.description.clone()));
            }
        }
        Err(absent) => println!("{}: {}", kind.name, absent.reason),
    }
    for (name, description) in gpus {
        let wanted = Backends::new(vec![name.clone()]).map_err(Error::msg)?;
        match devices.first_that_works(&wanted, |_, device| Ok(device)) {
            Ok(device) => println!("{}", device.backend.describe()),
            Err(error) => {
                let cause = error.root_cause();
                println!("{name} ({description}) cannot be used: {cause}");
            }
        }
    }
    Ok(())
}
