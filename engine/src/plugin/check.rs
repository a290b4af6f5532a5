//! `engine plugin check`. The plugin runs in a child process, so that a crash or a hang is reported too.

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use descant_backend::GpuSettings;
use descant_config::{Backends, Deploy, ModelConfig};
use descant_runtime::plugin::{self, Plugin};
use descant_runtime::selftest::{self, Case, Trial};
use descant_runtime::{Devices, Registry};
use descant_session::Engine;

use super::behaviour;
use crate::flags::parse_backends;
use crate::tally::Tally;

/// The child's exit codes. A plugin that ends the process itself is unlikely to choose one.
const PASSED: u8 = 90;
const FAILED: u8 = 91;

#[derive(Args)]
pub struct Check {
    /// The plugin's library
    library: PathBuf,
    /// A checkpoint's folder or hub id. With it, the weight table and requests are tested too, on the CPU
    #[arg(short, long, value_name = "DIR_OR_ID")]
    model: Option<String>,
    /// The backends on which to test its custom ops, with commas between [default: the CPU and every GPU]
    #[arg(long, value_delimiter = ',', value_parser = |name: &str| parse_backends(name).map(|_| name.to_owned()))]
    backend: Vec<String>,
    /// A plugin that takes longer has hung
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    #[arg(long, hide = true)]
    as_child: bool,
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        if self.as_child {
            let has_passed = self.run_all().finish() == ExitCode::SUCCESS;
            return Ok(if has_passed { PASSED } else { FAILED }.into());
        }
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["plugin", "check", "--as-child"])
            .args(std::env::args_os().skip(3));
        let (mut child, start) = (
            command.spawn().context("cannot start the child process")?,
            Instant::now(),
        );
        let problem = loop {
            match child.try_wait()? {
                Some(status) if status.code() == Some(PASSED.into()) => {
                    return Ok(ExitCode::SUCCESS);
                }
                Some(status) if status.code() == Some(FAILED.into()) => {
                    return Ok(ExitCode::FAILURE);
                }
                Some(status) => break format!("ended its process ({status})"),
                None if start.elapsed().as_secs() >= self.timeout => {
                    child.kill().and_then(|()| child.wait())?;
                    break format!("had not finished after {} s (see --timeout)", self.timeout);
                }
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        };
        println!("FAIL  the next check: the plugin {problem}");
        Ok(ExitCode::FAILURE)
    }

    fn run_all(&self) -> Tally {
        let (mut tally, registry) = (Tally::default(), crate::registry::registry());
        let plugin = plugin::open(&self.library);
        tally.record(
            "ABI",
            plugin
                .as_ref()
                .map(|plugin| format!("it is the plugin {}", plugin.description.name)),
        );
        let Ok(plugin) = plugin else { return tally };
        self.check_custom_ops(&plugin, &registry, &mut tally);
        let Some(checkpoint) = self.model.clone() else {
            println!("skip  weight table and requests: they need --model");
            return tally;
        };
        let engine = self.load(&plugin, checkpoint, &registry);
        tally.record(
            "weight table",
            engine
                .as_ref()
                .map(|_| "it fits the checkpoint, and the model runs".into()),
        );
        if let Ok(engine) = engine {
            behaviour::check(&engine, &mut tally);
        }
        tally
    }

    fn load(&self, plugin: &Plugin, checkpoint: String, registry: &Registry) -> Result<Engine> {
        let library = Some(self.library.canonicalize()?.to_string_lossy().into());
        let backend = Some(parse_backends("cpu").map_err(anyhow::Error::msg)?);
        let mut deploy = Deploy::default();
        let config = ModelConfig {
            checkpoint,
            plugin: library,
            backend,
            ..ModelConfig::default()
        };
        deploy
            .models
            .insert(plugin.description.name.clone(), config);
        Engine::load(&deploy, registry)
    }

    fn check_custom_ops(&self, plugin: &Plugin, registry: &Registry, tally: &mut Tally) {
        let (cases, deploy) = (
            Vec::<Case>::from_iter(selftest::examples(plugin)),
            Deploy::default(),
        );
        if cases.is_empty() {
            return println!("skip  custom kernels: its description has no examples");
        }
        let (mut devices, mut names) = (Devices::new(&deploy, registry), self.backend.clone());
        if names.is_empty() {
            names.push("cpu".into());
            for kind in &registry.gpus {
                match devices.survey(kind) {
                    Ok(all) => names.extend(
                        all.iter()
                            .map(|found| format!("{}:{}", kind.name, found.index)),
                    ),
                    Err(absent) => {
                        println!("skip  custom kernels on {}: {}", kind.name, absent.reason)
                    }
                }
            }
        }
        let oracle = (registry.reference)(deploy.threads());
        for name in names {
            let wanted = Backends::new(vec![name.clone()]).map_err(anyhow::Error::msg);
            match wanted
                .and_then(|wanted| devices.first_that_works(&wanted, |_, device| Ok(device)))
            {
                Err(error) => tally.record(&format!("custom kernels on {name}"), Err(error)),
                Ok(device) => {
                    let trial = Trial {
                        backend: &*device.backend,
                        oracle: &*oracle,
                        gpu: GpuSettings::default(),
                    };
                    for (case, &precision) in cases
                        .iter()
                        .flat_map(|case| case.precisions().iter().map(move |it| (case, it)))
                    {
                        let detail = trial
                            .run(case, precision)
                            .map(|outcome| format!("{:.1} dB", outcome.snr));
                        tally.record(
                            &format!("{} on {name} [{}]", case.name, precision.name()),
                            detail,
                        );
                    }
                }
            }
        }
    }
}
