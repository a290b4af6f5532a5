//! A stage's programs and ONNX files, and all that it takes to load them: at the start, or when they are needed.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use descant_backend::onnx::{self, Session};
use descant_backend::{Backend, Program, Setup, Tensor, WeightCache, Weights};
use plugin_api::{NetworkId, Result, WeightId};

use crate::Runner;
use crate::lru::Lru;
use crate::weight_loader::WeightLoader;
use descant_checkpoint::WeightTable;

pub type Sessions = HashMap<NetworkId, Arc<dyn Session>>;

pub struct Packing {
    pub programs: Vec<Arc<Program>>,
    pub table: Arc<WeightTable>,
    pub backend: Arc<dyn Backend>,
    /// It computes the derived weights.
    pub host: Arc<dyn Backend>,
    pub setup: Setup,
    pub cache_bytes: usize,
    pub weight_cache: Option<WeightCache>,
}

impl Packing {
    pub fn empty_runner(&self) -> Runner {
        let mut runner = Runner::new(&*self.backend, self.setup.clone());
        runner.kept = Lru::new(self.cache_bytes);
        runner
    }

    /// After a failure, it goes on where it stopped.
    pub fn run(&self, runner: &mut Runner) -> Result<()> {
        self.programs[runner.compiled()..]
            .iter()
            .try_for_each(|program| runner.compile(program.clone(), self))
    }

    fn loader(&self) -> WeightLoader<'_> {
        WeightLoader {
            table: Some(&self.table),
            backend: &*self.host,
            setup: &self.setup,
        }
    }
}

impl Weights for Packing {
    fn get(&self, id: WeightId) -> Result<Tensor> {
        self.loader().get(id)
    }

    fn stored_rows(&self, id: WeightId, rows: Range<usize>) -> Option<Result<Tensor>> {
        self.loader().stored_rows(id, rows)
    }

    fn identity(&self, id: WeightId) -> Option<String> {
        self.loader().identity(id)
    }

    fn cache(&self) -> Option<&WeightCache> {
        self.weight_cache.as_ref()
    }
}

pub struct NetworkFiles {
    /// The model and the stage, for the log.
    pub owner: String,
    pub paths: Vec<(NetworkId, PathBuf)>,
    pub settings: onnx::Settings,
    pub open: onnx::Open,
}

impl NetworkFiles {
    pub fn open(&self) -> Result<Sessions> {
        let open = |(id, path): &(NetworkId, PathBuf)| {
            let session = (self.open)(path, &self.settings)
                .map_err(|error| error.within(format!("cannot load {}", path.display())))?;
            let name = path.file_name().unwrap_or_default().display();
            tracing::info!("{} runs {name} on {}", self.owner, session.describe());
            Ok((*id, session.into()))
        };
        self.paths.iter().map(open).collect()
    }
}
