//! A stage's programs, and all that it takes to pack their weights: at the start, or when they are first needed.

use std::sync::Arc;

use descant_backend::{Backend, Program, Setup};
use plugin_api::Result;

use crate::Runner;
use crate::checkpoint::{WeightLoader, WeightTable};

pub struct Packing {
    pub programs: Vec<Arc<Program>>,
    pub table: Arc<WeightTable>,
    /// It computes the derived weights.
    pub host: Arc<dyn Backend>,
    pub setup: Setup,
}

impl Packing {
    /// After a failure, it goes on where it stopped.
    pub fn run(&self, runner: &mut Runner) -> Result<()> {
        let weights = WeightLoader { table: Some(&self.table), backend: &*self.host, setup: &self.setup };
        self.programs[runner.compiled()..].iter().try_for_each(|program| runner.compile(program.clone(), &weights))
    }
}
