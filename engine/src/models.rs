//! `engine models`: lists the models that can be had, downloads them, and removes them.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use descant_checkpoint::{Downloaded, is_hub_id};
use descant_config::Deploy;
use descant_runtime::Loader;

use crate::catalogue::Catalogue;
use crate::flags::Deployment;
use crate::registry::registry;
use crate::table::print_table;

#[derive(Subcommand)]
pub enum ModelsCommand {
    /// List the models that have a short name, and show which are on this machine
    List,
    /// Download models, so that they start with no network
    Pull {
        /// Short names, hub ids, or voices such as en_US-john-medium
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Delete a model from the Hugging Face cache, which other programs share
    Remove {
        /// A short name or a hub id
        name: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
}

impl ModelsCommand {
    /// Runs the subcommand. Only `pull` uses the network.
    pub fn run(self) -> Result<()> {
        let catalogue = Catalogue::of(&Deploy::default());
        match self {
            Self::List => list(&catalogue),
            Self::Pull { names } => pull(&catalogue, names),
            Self::Remove { name, yes } => remove(&catalogue, &name, yes),
        }
    }
}

fn list(catalogue: &Catalogue) -> Result<()> {
    let heading = ["NAME", "SIZE", "HERE", "LANGUAGES", "LICENCE", "FOR"];
    let mut rows = vec![heading.map(String::from)];
    for model in catalogue.entries.iter().map(|entry| &entry.model) {
        let here = match Downloaded::find(&model.checkpoint) {
            Some(found) if found.is_complete => size(found.bytes),
            Some(_) => "partly".into(),
            None => "no".into(),
        };
        rows.push([
            model.name.clone(),
            size(u64::from(model.megabytes) * 1_000_000),
            here,
            model.languages.clone(),
            model.licence.clone(),
            model.summary.clone(),
        ]);
    }
    print_table(&rows)
}

fn pull(catalogue: &Catalogue, names: Vec<String>) -> Result<()> {
    let is_voice = |name: &String| catalogue.owner_of_voice(name).is_some();
    let (voices, models): (Vec<_>, Vec<_>) = names.into_iter().partition(is_voice);
    let deploy = Deployment::of_file_and_models(None, models).read_with_voices(&voices)?;
    let registry = registry();
    let loader = Loader::new(&deploy, &registry)?;
    for (name, config) in &deploy.models {
        // Checking a model fetches each file that it needs.
        let checked = loader.check(name)?;
        for voice in &checked.separate_voices {
            loader.check_voice(name, voice)?;
        }
        match Downloaded::find(&config.checkpoint) {
            Some(found) => eprintln!("{name} is in {}", found.folder.display()),
            None => eprintln!("{name} is a folder on this machine already"),
        }
    }
    Ok(())
}

fn remove(catalogue: &Catalogue, name: &str, is_confirmed: bool) -> Result<()> {
    let published = catalogue.find(name).map(|entry| &entry.model);
    let hub_id = published.map_or(name, |model| &model.checkpoint);
    if let Some(owner) = catalogue.owner_of_voice(name) {
        let model = &owner.model.name;
        bail!("{name} is one voice; to remove all of them, run: engine models remove {model}");
    }
    ensure!(is_hub_id(hub_id), "{}", catalogue.unknown_model(name));
    let found = Downloaded::find(hub_id).with_context(|| format!("{name} is not in the cache"))?;

    let freed = size(found.bytes);
    if !is_confirmed {
        let folder = found.folder.display();
        eprintln!(
            "{folder} holds {freed}. Other programs that use {hub_id} would download it again."
        );
        ensure!(
            stdin().is_terminal(),
            "nothing is removed; to remove it, run: engine models remove {name} --yes"
        );
        ensure!(confirm("Remove it?")?, "nothing is removed");
    }
    found.remove()?;
    eprintln!("removed {hub_id}, which frees {freed}");
    if let Some(shared) = published.and_then(|model| model.shared_checkpoint.as_ref())
        && Downloaded::find(shared).is_some()
    {
        eprintln!(
            "other models may need {shared}; to remove it too, run: engine models remove {shared}"
        );
    }
    Ok(())
}

fn confirm(question: &str) -> Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn size(bytes: u64) -> String {
    let megabytes = bytes as f64 / 1e6;
    if megabytes < 1000.0 {
        format!("{megabytes:.0} MB")
    } else {
        format!("{:.1} GB", megabytes / 1000.0)
    }
}
