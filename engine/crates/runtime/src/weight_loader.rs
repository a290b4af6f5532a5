//! Makes each weight from its recipe, when a backend asks for it.

use std::ops::Range;

use descant_backend::{Backend, Precision, Program, Setup, Tensor, Weights};
use descant_checkpoint::WeightTable;
use plugin_api::blueprint::Traits;
use plugin_api::op::Subgraph;
use plugin_api::random::Stream;
use plugin_api::weights::{Recipe, Weight};
use plugin_api::{Error, Result, WeightFormat, WeightId, require};

use crate::runner::{BatchItem, Runner};
use crate::tensor_layout::{concat, permute, reverse, slice};

/// Gives a backend the weights of one blueprint.
pub struct WeightLoader<'a> {
    /// The checkpoint's tensors. Without a table, each stored weight is seeded noise.
    pub table: Option<&'a WeightTable>,
    /// The backend that evaluates the computed weights.
    pub backend: &'a dyn Backend,
    pub setup: &'a Setup,
}

impl Weights for WeightLoader<'_> {
    fn get(&self, id: WeightId) -> Result<Tensor> {
        let Weight { shape, recipe, .. } = &self.setup.model.weights[id.0];
        let source = |of: &WeightId| {
            require!(
                of.0 < id.0,
                "weight {} is made from one that comes later",
                id.0
            );
            self.get(*of)
        };
        let mut tensor = match recipe {
            Recipe::Stored { file, name } => match self.table {
                Some(table) => {
                    let tensor = table.entry(file, name).and_then(|entry| entry.read(shape));
                    tensor.map_err(|error| unreadable(name, error))?
                }
                None => noise(name, shape),
            },
            Recipe::Literal(values) => Tensor::from_floats(vec![values.len()], values),
            Recipe::Reshape(of) => source(of)?,
            Recipe::Concat { parts, axis } => {
                let parts = parts.iter().map(source).collect::<Result<_>>()?;
                concat(parts, *axis, shape)?
            }
            Recipe::Slice { of, axis, start } => {
                // A few rows of a vocabulary are not worth reading all of it.
                if *axis == 0
                    && of.0 < id.0
                    && let Some(&count) = shape.first()
                    && let Some(rows) = self.stored_rows(*of, *start..start.saturating_add(count))
                {
                    rows?
                } else {
                    slice(&source(of)?, *axis, *start, shape)?
                }
            }
            Recipe::Permute { of, axes } => permute(&source(of)?, axes)?,
            Recipe::Reverse { of, axis } => reverse(&source(of)?, *axis)?,
            Recipe::Computed(graph) => self.compute(graph)?,
        };
        let same_size = tensor.shape.iter().product::<usize>() == shape.iter().product::<usize>();
        require!(
            same_size,
            "a weight of {:?} cannot become {shape:?}",
            tensor.shape
        );
        tensor.shape.clone_from(shape);
        Ok(tensor)
    }

    fn stored_rows(&self, id: WeightId, rows: Range<usize>) -> Option<Result<Tensor>> {
        let Weight {
            shape,
            recipe: Recipe::Stored { file, name },
            ..
        } = &self.setup.model.weights[id.0]
        else {
            return None;
        };
        let entry = self.table?.entry(file, name).ok()?;
        if !entry.is_row_major() {
            return None;
        }
        let tensor = entry.read_rows(shape, rows);
        Some(tensor.map_err(|error| unreadable(name, error)))
    }

    fn identity(&self, id: WeightId) -> Option<String> {
        let Weight { shape, recipe, .. } = &self.setup.model.weights[id.0];
        let source = |of: &WeightId| {
            if of.0 < id.0 {
                self.identity(*of)
            } else {
                None
            }
        };
        let origin = match recipe {
            Recipe::Stored { file, name } => self.table?.identity(file, name)?,
            Recipe::Reshape(of) => source(of)?,
            Recipe::Concat { parts, axis } => {
                let parts: String = parts.iter().map(source).collect::<Option<_>>()?;
                format!("join {axis} {parts}")
            }
            Recipe::Slice { of, axis, start } => format!("slice {axis} {start} {}", source(of)?),
            Recipe::Permute { of, axes } => format!("permute {axes:?} {}", source(of)?),
            Recipe::Reverse { of, axis } => format!("reverse {axis} {}", source(of)?),
            // Such weights are small, so a copy for each user costs little.
            Recipe::Literal(_) | Recipe::Computed(_) => return None,
        };
        Some(format!("({shape:?} {origin})"))
    }
}

impl WeightLoader<'_> {
    /// Runs a graph that has no inputs, at f32.
    fn compute(&self, graph: &Subgraph) -> Result<Tensor> {
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: false,
            batch_rows: 1,
        };
        let program = Program::new(&self.setup.model, graph, traits)?;
        let setup = Setup {
            precision: Precision::F32,
            ..self.setup.clone()
        };
        let mut runner = Runner::new(self.backend, setup);
        runner.compile(program.into(), self)?;

        let item = BatchItem {
            lane: runner.open_lane(),
            inputs: Vec::new(),
            is_final: true,
            provisional: 0,
        };
        let result = runner.run(0, &[item]).remove(0);
        let outputs = result.map_err(|error| error.within(self.describe_computed(graph)))?;
        let Some(output) = outputs.first() else {
            return Err(Error::failed("a computed weight has no output"));
        };
        let values = output.as_floats()?;
        Ok(Tensor::from_floats(vec![values.len()], values))
    }

    fn describe_computed(&self, graph: &Subgraph) -> String {
        let sources = graph.nodes.iter().flat_map(|node| node.op.weights());
        let names: Vec<_> = sources.filter_map(|id| self.stored_name(id)).collect();
        format!("the weight made from {}", names.join(" and "))
    }

    fn stored_name(&self, id: WeightId) -> Option<&str> {
        match &self.setup.model.weights[id.0].recipe {
            Recipe::Stored { name, .. } => Some(name),
            Recipe::Reshape(of) => self.stored_name(*of),
            _ => None,
        }
    }
}

fn unreadable(name: &str, error: anyhow::Error) -> Error {
    Error::failed(format!("{name}: {error:#}"))
}

/// Uniform noise, scaled so that a matrix product keeps the size of its input.
fn noise(name: &str, shape: &[usize]) -> Tensor {
    let stream = Stream::named(name);
    let fan_in: usize = shape.iter().skip(1).product();
    let scale = (fan_in as f32).sqrt().recip();
    let values: Vec<_> = (0..shape.iter().product())
        .map(|index| scale * (2.0 * stream.uniform(index) - 1.0))
        .collect();
    Tensor::from_floats(shape.into(), &values)
}
