//! Tests a plugin's library: its ABI, its custom kernels, its weight table and its requests.

mod behaviour;
mod kernels;

use std::path::Path;

use anyhow::{Error, Result};
use descant_config::{Backends, Deploy, ModelConfig};
use descant_runtime::Registry;
use descant_runtime::plugin::{self, Plugin};
use descant_session::Engine;

use crate::tally::Tally;

/// Runs every check on the plugin in `library`, and records each in `tally`.
///
/// Custom kernels are tested on each of `backends`, or on the CPU and every GPU if it is empty. The
/// weight table and requests are tested on the CPU, and only if there is a `checkpoint`.
///
/// The plugin's code runs in the calling process, which a faulty plugin can crash or hang.
pub fn run(
    library: &Path,
    checkpoint: Option<&str>,
    backends: &[String],
    registry: &Registry,
    tally: &mut Tally,
) {
    let plugin = match plugin::open(library) {
        Ok(plugin) => plugin,
        Err(error) => {
            tally.fail("ABI", error);
            return;
        }
    };
    let name = &plugin.description.name;
    tally.pass("ABI", format!("it is the plugin {name}"));

    kernels::check(&plugin, backends, registry, tally);

    let Some(checkpoint) = checkpoint else {
        tally.skip("weight table and requests", "they need --model");
        return;
    };
    match load_on_cpu(library, &plugin, checkpoint, registry) {
        Ok(engine) => {
            tally.pass("weight table", "it fits the checkpoint, and the model runs");
            behaviour::check(&engine, tally);
        }
        Err(error) => tally.fail("weight table", error),
    }
}

fn load_on_cpu(
    library: &Path,
    plugin: &Plugin,
    checkpoint: &str,
    registry: &Registry,
) -> Result<Engine> {
    let config = ModelConfig {
        checkpoint: checkpoint.to_owned(),
        plugin: Some(library.canonicalize()?.to_string_lossy().into()),
        backend: Some(Backends::new(vec!["cpu".into()]).map_err(Error::msg)?),
        ..ModelConfig::default()
    };
    let name = plugin.description.name.clone();
    let mut deploy = Deploy::default();
    deploy.models.insert(name, config);
    Engine::load(&deploy, registry)
}
