//! `engine plugin check`: tests a plugin's library. The plugin runs in a child process, so that a
//! crash or a hang is reported too.

use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use descant_devtools::plugin_check;

use crate::flags::parse_backends;
use crate::registry::registry;
use crate::verdicts;

// The child's exit codes. A plugin that ends the process itself is unlikely to choose one of them.
const CHILD_PASSED: u8 = 90;
const CHILD_FAILED: u8 = 91;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct Check {
    /// The plugin's library
    library: PathBuf,
    /// A checkpoint's folder or hub id. With it, the weight table and requests are tested too, on
    /// the CPU
    #[arg(short, long, value_name = "DIR_OR_ID")]
    model: Option<String>,
    /// The backends on which to test its custom ops, with commas between [default: the CPU and
    /// every GPU]
    #[arg(long, value_delimiter = ',', value_parser = parse_backend_name)]
    backend: Vec<String>,
    /// A plugin that takes longer has hung
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    #[arg(long, hide = true)]
    as_child: bool,
}

fn parse_backend_name(name: &str) -> Result<String, String> {
    parse_backends(name)?;
    Ok(name.to_owned())
}

impl Check {
    /// Runs the checks if this is the child process. Otherwise starts the child and waits for it.
    pub fn run(self) -> Result<ExitCode> {
        if self.as_child {
            Ok(self.run_checks())
        } else {
            self.run_child()
        }
    }

    fn run_checks(&self) -> ExitCode {
        let mut tally = verdicts::printing_tally();
        plugin_check::run(
            &self.library,
            self.model.as_deref(),
            &self.backend,
            &registry(),
            &mut tally,
        );
        if verdicts::finish(&tally) == ExitCode::SUCCESS {
            CHILD_PASSED.into()
        } else {
            CHILD_FAILED.into()
        }
    }

    fn run_child(&self) -> Result<ExitCode> {
        // The child gets the arguments that follow `engine plugin check`.
        let mut child = Command::new(std::env::current_exe()?)
            .args(["plugin", "check", "--as-child"])
            .args(std::env::args_os().skip(3))
            .spawn()
            .context("cannot start the child process")?;

        let problem = match wait_or_kill(&mut child, Duration::from_secs(self.timeout))? {
            Some(status) if status.code() == Some(CHILD_PASSED.into()) => {
                return Ok(ExitCode::SUCCESS);
            }
            Some(status) if status.code() == Some(CHILD_FAILED.into()) => {
                return Ok(ExitCode::FAILURE);
            }
            Some(status) => format!("ended its process ({status})"),
            None => format!("had not finished after {} s (see --timeout)", self.timeout),
        };
        println!("FAIL  the next check: the plugin {problem}");
        Ok(ExitCode::FAILURE)
    }
}

/// Waits for `child` to exit. If `timeout` passes first, kills the child and gives `None`.
fn wait_or_kill(child: &mut Child, timeout: Duration) -> Result<Option<ExitStatus>> {
    let start = Instant::now();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        if start.elapsed() >= timeout {
            child.kill()?;
            child.wait()?;
            return Ok(None);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
