//! `engine plugin`.

mod behaviour;
mod check;

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use descant_config::Deploy;
use descant_runtime::plugin::{Finder, Plugin};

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
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::New { name } => {
                let library = descant_devtools::scaffold::new_project(&name, name.as_ref())?;
                let steps = [
                    &format!("cd {name}"),
                    "cargo test && cargo build --release",
                    &format!("engine plugin check target/release/{library} --model model"),
                    "engine serve --config deploy.toml",
                ];
                println!("Wrote {name}. Next:\n\n  {}", steps.join("\n  "));
            }
            Self::List { config } => {
                list(&config.map_or(Ok(Deploy::default()), |path| Deploy::read(&path))?)
            }
            Self::Check(check) => return check.run(),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list(deploy: &Deploy) {
    let registry = crate::registry::registry();
    let (finder, mut seen) = (
        Finder::new(&deploy.server.plugin_dirs, &registry.linked_plugins),
        HashSet::new(),
    );
    let show = |plugin: Result<Plugin>, remark: &str| match plugin {
        Ok(plugin) => println!("{:14} {}{remark}", plugin.description.name, plugin.origin),
        Err(error) => println!("{:14} {error:#}", "(unusable)"),
    };
    for (model, config) in &deploy.models {
        if let Some(path) = config
            .plugin
            .as_ref()
            .filter(|plugin| descant_config::is_plugin_path(plugin))
        {
            show(finder.named(path), &format!(" (for {model})"));
        }
    }
    for plugin in finder.candidates() {
        let is_hidden = plugin
            .as_ref()
            .is_ok_and(|plugin| !seen.insert(plugin.description.name.clone()));
        show(
            plugin,
            if is_hidden {
                " (hidden by the one above)"
            } else {
                ""
            },
        );
    }
    let folders = Vec::from_iter(
        finder
            .folders
            .iter()
            .map(|folder| folder.display().to_string()),
    );
    println!("\nLooked in: {}", folders.join(", "));
}
