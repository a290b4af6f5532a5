//! The command line.
//!
//! A doc comment on an item that derives one of clap's traits is help text that users see.

mod bench;
mod catalogue;
mod conform;
mod devices;
mod environment;
mod flags;
mod logs;
mod models;
mod plugin;
mod registry;
mod say;
mod selftest;
mod serve;
mod table;
mod transcribe;
mod verdicts;
mod verify;
mod voices;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser, Subcommand};

use crate::flags::Deployment;
use crate::logs::LogFormat;

/// Descant serves speech models.
#[derive(Parser)]
#[command(
    name = "engine",
    version,
    after_help = "To start, run: engine serve --model piper --model whisper\n\n\
                  RUST_LOG sets the detail of the logs: error, warn, info, debug or trace."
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
    /// Write down what is said in an audio file or a video, with no server
    Transcribe(transcribe::Transcribe),
    /// List, download and remove models
    #[command(subcommand)]
    Models(models::ModelsCommand),
    /// List a model's voices, and add and remove stored ones
    #[command(subcommand)]
    Voices(voices::VoicesCommand),
    /// Start, list and test plugins
    #[command(subcommand)]
    Plugin(plugin::PluginCommand),
    /// Validate a deployment without loading weights or using the network
    Check(Deployment),
    /// Time a model, beside the limits of this machine
    Bench(bench::Bench),
    /// Have a model speak some sentences, and a recogniser judge whether it says them
    Verify(verify::Verify),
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
    environment::disable_mesa_device_selection();
    descant_runtime::memory::use_one_heap();

    let command = Cli::parse().command;
    let (log_format, default_filter) = match &command {
        Command::Serve(serve) => (serve.log_format, "info"),
        _ => (LogFormat::Text, "warn,descant_checkpoint::hub=info"),
    };
    logs::init(log_format, default_filter);

    let listens = matches!(command, Command::Transcribe(_));
    match run(command) {
        Ok(status) => status,
        Err(error) => {
            report_error(&error, log_format, listens);
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Serve(serve) => serve.run()?,
        Command::Say(say) => say.run()?,
        Command::Transcribe(transcribe) => transcribe.run()?,
        Command::Models(models) => models.run()?,
        Command::Voices(voices) => voices.run()?,
        Command::Plugin(plugin) => return plugin.run(),
        Command::Check(deployment) => check_deployment(&deployment)?,
        Command::Bench(bench) => bench.run()?,
        Command::Verify(verify) => return verify.run(),
        Command::Devices => devices::run()?,
        Command::Selftest(selftest) => return selftest.run(),
        Command::Conform(conform) => return conform.run(),
        Command::Synth { recipe, out } => synthesise(&recipe, &out)?,
        Command::Completions { shell } => print_completions(shell)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A command that `listens` has no use for the advice to try a smaller voice.
fn report_error(error: &anyhow::Error, log_format: LogFormat, listens: bool) {
    let message = format!("{error:#}");
    if matches!(log_format, LogFormat::Json) {
        tracing::error!("{message}");
        return;
    }
    eprintln!("error: {message}");

    // A failed download is recognised by its text, because no type survives on the way here: a
    // plugin asks for its files through the plugin ABI, whose errors are a kind and a message.
    let is_failed_download = message.contains("cannot download");
    if is_failed_download && !listens && !message.contains(registry::SMALLEST_MODEL) {
        eprintln!(
            "  - or hear a voice of 60 MB: engine say --model {} \"Hello.\"",
            registry::SMALLEST_MODEL
        );
    }
}

fn check_deployment(deployment: &Deployment) -> Result<()> {
    let deploy = deployment.read()?;
    let lines = descant_session::check_deployment(&deploy, &registry::registry())?;
    println!("{}\nok", lines.join("\n"));
    Ok(())
}

fn synthesise(recipe: &Path, out: &Path) -> Result<()> {
    let has_files = out
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some());
    ensure!(
        !has_files,
        "{} is not empty, and seeded weights must not replace real ones",
        out.display()
    );
    descant_devtools::synth::synthesise(recipe, out)?;
    Ok(())
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // The script goes to a buffer first, because `generate` panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "engine", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(())
}
