//! All that it takes to load a stage's programs and ONNX files, at the start or when they are
//! first needed.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use descant_backend::onnx::{self, Session};
use descant_backend::{Backend, Program, Setup, Tensor, WeightCache, Weights};
use descant_checkpoint::WeightTable;
use plugin_api::{NetworkId, Result, WeightId};

use crate::lru::Lru;
use crate::runner::Runner;
use crate::weight_loader::WeightLoader;

/// A stage's open ONNX files.
pub type Sessions = HashMap<NetworkId, Arc<dyn Session>>;

/// A stage's programs, and where their weights come from and go.
pub struct Packing {
    pub programs: Vec<Arc<Program>>,
    pub table: Arc<WeightTable>,
    pub backend: Arc<dyn Backend>,
    /// The backend that computes the derived weights.
    pub host: Arc<dyn Backend>,
    pub setup: Setup,
    /// The budget of the stage's prefix cache.
    pub cache_bytes: usize,
    /// Where packed weights are kept on disk between runs.
    pub weight_cache: Option<WeightCache>,
}

impl Packing {
    /// A runner for this stage that has no weights yet.
    pub fn empty_runner(&self) -> Runner {
        let mut runner = Runner::new(&*self.backend, self.setup.clone());
        runner.kept = Lru::new(self.cache_bytes);
        runner
    }

    /// Compiles the programs that the runner lacks, so a call after a failure goes on from there.
    pub fn run(&self, runner: &mut Runner) -> Result<()> {
        for program in &self.programs[runner.compiled()..] {
            runner.compile(program.clone(), self)?;
        }
        Ok(())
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

/// A stage's ONNX files, and how to open them.
pub struct NetworkFiles {
    /// The model and the stage, for the log.
    pub owner: String,
    pub paths: Vec<(NetworkId, PathBuf)>,
    pub settings: onnx::Settings,
    pub open: onnx::Open,
}

impl NetworkFiles {
    /// Opens every file with the ONNX runtime.
    pub fn open(&self) -> Result<Sessions> {
        let mut sessions = Sessions::new();
        for (id, path) in &self.paths {
            let session = (self.open)(path, &self.settings)
                .map_err(|error| error.within(format!("cannot load {}", path.display())))?;
            let name = path.file_name().unwrap_or_default().display();
            tracing::info!("{} runs {name} on {}", self.owner, session.describe());
            sessions.insert(*id, session.into());
        }
        Ok(sessions)
    }
}
