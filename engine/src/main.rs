//! The command line.

mod bench;
mod conform;
mod devices;
mod flags;
mod logs;
mod plugin;
mod registry;
mod say;
mod selftest;
mod serve;
mod tally;
mod voices;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser, Subcommand};
use flags::Deployment;
use logs::LogFormat;

/// Descant serves speech models.
#[derive(Parser)]
#[command(
    name = "engine",
    version,
    after_help = "RUST_LOG sets the detail of the logs: error, warn, info, debug or trace."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the HTTP API
    Serve(serve::Serve),
    /// Speak a text into a file, with no server
    Say(say::Say),
    /// Add, list and remove stored voices
    #[command(subcommand)]
    Voices(voices::VoicesCommand),
    /// Start, list and test plugins
    #[command(subcommand)]
    Plugin(plugin::PluginCommand),
    /// Validate a deployment without loading weights or using the network
    Check(Deployment),
    /// Time a model, beside the limits of this machine
    Bench(bench::Bench),
    /// List the GPUs and the CPU, and say why a backend has no device
    Devices,
    /// Compare every op on a backend with the reference, and time it
    Selftest(selftest::Selftest),
    /// Run stored cases on a backend, and compare their audio
    Conform(conform::Conform),
    /// Make a checkpoint with seeded weights, for tests and benchmarks
    Synth {
        /// A folder with a tensors.tsv
        recipe: PathBuf,
        /// A new or empty folder for the checkpoint
        out: PathBuf,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    #[allow(unsafe_code)]
    if std::env::var_os("XDG_RUNTIME_DIR").is_none()
        && std::env::var_os("MESA_VK_DEVICE_SELECT").is_none()
    {
        // With no desktop, Mesa's layer that looks for the screen's GPU prints errors that mean nothing.
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    descant_runtime::memory::use_one_heap();
    let command = Cli::parse().command;
    let (format, filter) = match &command {
        Command::Serve(serve) => (serve.log_format, "info"),
        _ => (LogFormat::Text, "warn,descant_checkpoint::hub=info"),
    };
    logs::start(format, filter);
    run(command).unwrap_or_else(|error| {
        let message = format!("{error:#}");
        if matches!(format, LogFormat::Json) {
            tracing::error!("{message}");
            return ExitCode::FAILURE;
        }
        eprintln!("error: {message}");
        if message.contains("cannot download") && !message.contains(registry::SMALLEST_MODEL) {
            eprintln!(
                "  - or hear a voice of 60 MB: engine say --config {} \"Hello.\"",
                registry::SMALLEST_CONFIG
            );
        }
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Serve(serve) => serve.run()?,
        Command::Say(say) => say.run()?,
        Command::Voices(voices) => voices.run()?,
        Command::Plugin(plugin) => return plugin.run(),
        Command::Bench(bench) => bench.run()?,
        Command::Devices => devices::run()?,
        Command::Selftest(selftest) => return Ok(selftest.run()?.finish()),
        Command::Conform(conform) => return Ok(conform.run()?.finish()),
        Command::Check(deployment) => {
            let lines =
                descant_session::check_deployment(&deployment.read()?, &registry::registry())?;
            println!("{}\nok", lines.join("\n"));
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "engine", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script)?;
        }
        Command::Synth { recipe, out } => {
            let is_empty = out
                .read_dir()
                .map_or(true, |mut entries| entries.next().is_none());
            ensure!(
                is_empty,
                "{} is not empty, and seeded weights must not replace real ones",
                out.display()
            );
            descant_devtools::synth::synthesise(&recipe, &out)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
