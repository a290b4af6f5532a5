//! The `reference` backend: each op in plain f32 candle, one sequence at a time, with no fusion,
//! packing or pages. Other backends are tested against it, so it ignores the precision that is
//! asked for.

#![warn(missing_docs)]

mod attention;
mod convert;
mod executor;
mod interpreter;
mod ops;

use descant_backend::{Backend, Executor, Setup};
use executor::ReferenceExecutor;
use plugin_api::WeightFormat;

/// The slow backend that defines what each op computes.
pub struct Reference;

impl Backend for Reference {
    fn describe(&self) -> String {
        "reference (candle, f32)".into()
    }

    /// Candle's sums depend on the number of rows. With one step in a batch, a seed gives the same
    /// bits under any load.
    fn batch_rows(&self, _: usize) -> usize {
        1
    }

    fn auto_format(&self) -> WeightFormat {
        WeightFormat::F32
    }

    fn executor(&self, setup: Setup) -> Box<dyn Executor> {
        Box::new(ReferenceExecutor::new(setup))
    }
}
