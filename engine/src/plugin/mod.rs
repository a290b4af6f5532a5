//! `engine plugin`: starts a plugin project, lists the plugins that are found, or tests one.

mod check;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use descant_config::Deploy;
use descant_runtime::plugin::{Finder, Plugin};

use crate::flags::read_deploy_file;
use crate::registry::registry;

#[derive(Subcommand)]
pub enum PluginCommand {
    /// Write a working plugin project, in a new folder of its name
    New { name: String },
    /// Show the plugins that are found, and where
    List {
        /// A deploy file, for its plugin_dirs and the libraries that it names
        #[arg(short, long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Test a plugin's library, in a child process
    Check(check::Check),
}

impl PluginCommand {
    /// Runs the subcommand, and gives its exit status.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::New { name } => new_project(&name)?,
            Self::List { config } => list(&read_deploy_file(config.as_deref())?),
            Self::Check(check) => return check.run(),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn new_project(name: &str) -> Result<()> {
    let library = descant_devtools::scaffold::new_project(name, Path::new(name))?;
    let steps = [
        &format!("cd {name}"),
        "cargo test && cargo build --release",
        &format!("engine plugin check target/release/{library} --model model"),
        "engine serve --config deploy.toml",
    ];
    println!("Wrote {name}. Next:\n\n  {}", steps.join("\n  "));
    Ok(())
}

/// Prints the libraries that `deploy` names by path, and then the plugins that a search finds.
fn list(deploy: &Deploy) {
    let registry = registry();
    let finder = Finder::new(&deploy.server.plugin_dirs, &registry.linked_plugins);
    for (model, config) in &deploy.models {
        if let Some(plugin) = &config.plugin
            && descant_config::is_plugin_path(plugin)
        {
            print_plugin(finder.named(plugin), &format!(" (for {model})"));
        }
    }

    let mut seen_names = HashSet::new();
    for candidate in finder.candidates() {
        let mut remark = "";
        if let Ok(plugin) = &candidate {
            let is_first = seen_names.insert(plugin.description.name.clone());
            if !is_first {
                remark = " (hidden by the one above)";
            }
        }
        print_plugin(candidate, remark);
    }

    let folders: Vec<String> = finder
        .folders
        .iter()
        .map(|folder| folder.display().to_string())
        .collect();
    println!("\nLooked in: {}", folders.join(", "));
}

fn print_plugin(plugin: Result<Plugin>, remark: &str) {
    match plugin {
        Ok(plugin) => println!("{:14} {}{remark}", plugin.description.name, plugin.origin),
        Err(error) => println!("{:14} {error:#}", "(unusable)"),
    }
}
