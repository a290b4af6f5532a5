//! Makes each weight from its recipe, when a backend asks for it.

use std::ops::Range;

use descant_backend::{Backend, Dtype, Precision, Program, Setup, Tensor, Weights};
use plugin_api::blueprint::Traits;
use plugin_api::op::Subgraph;
use plugin_api::random::Stream;
use plugin_api::weights::{Recipe, Weight};
use plugin_api::{Error, Result, WeightFormat, WeightId, require};

use crate::{BatchItem, Runner};
use descant_checkpoint::WeightTable;

pub struct WeightLoader<'a> {
    /// With none, the stored weights are seeded noise.
    pub table: Option<&'a WeightTable>,
    /// It evaluates the computed weights.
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
                    tensor.map_err(|error| Error::failed(format!("{name}: {error:#}")))?
                }
                None => noise(name, shape),
            },
            Recipe::Literal(values) => Tensor::from_floats(vec![values.len()], values),
            Recipe::Reshape(of) => source(of)?,
            Recipe::Concat { parts, axis } => concat(
                parts.iter().map(source).collect::<Result<_>>()?,
                *axis,
                shape,
            )?,
            Recipe::Slice { of, axis, start } => {
                // A few rows of a vocabulary are not worth reading all of it.
                let rows = shape
                    .first()
                    .filter(|_| *axis == 0 && of.0 < id.0)
                    .map(|count| *start..start.saturating_add(*count));
                match rows.and_then(|rows| self.stored_rows(*of, rows)) {
                    Some(tensor) => tensor?,
                    None => slice(&source(of)?, *axis, *start, shape)?,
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
        let tensor = self
            .table?
            .entry(file, name)
            .ok()
            .filter(|entry| entry.is_row_major())?
            .read_rows(shape, rows);
        Some(tensor.map_err(|error| Error::failed(format!("{name}: {error:#}"))))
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
                format!(
                    "join {axis} {}",
                    parts.iter().map(source).collect::<Option<String>>()?
                )
            }
            Recipe::Slice { of, axis, start } => format!("slice {axis} {start} {}", source(of)?),
            Recipe::Permute { of, axes } => format!("permute {axes:?} {}", source(of)?),
            Recipe::Reverse { of, axis } => format!("reverse {axis} {}", source(of)?),
            // These are small, so a copy for each user costs little.
            Recipe::Literal(_) | Recipe::Computed(_) => return None,
        };
        Some(format!("({shape:?} {origin})"))
    }
}

impl WeightLoader<'_> {
    fn compute(&self, graph: &Subgraph) -> Result<Tensor> {
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: false,
            batch_rows: 1,
        };
        let mut runner = Runner::new(
            self.backend,
            Setup {
                precision: Precision::F32,
                ..self.setup.clone()
            },
        );
        runner.compile(Program::new(&self.setup.model, graph, traits)?.into(), self)?;
        let job = BatchItem {
            lane: runner.open_lane(),
            inputs: Vec::new(),
            is_final: true,
            provisional: 0,
        };
        let outputs = runner.run(0, &[job]).remove(0).map_err(|error| {
            let sources = graph
                .nodes
                .iter()
                .flat_map(|node| node.op.weights())
                .filter_map(|id| self.stored_name(id));
            error.within(format!(
                "the weight made from {}",
                sources.collect::<Vec<_>>().join(" and ")
            ))
        })?;
        let values = outputs
            .first()
            .ok_or_else(|| Error::failed("a computed weight has no output"))?
            .as_floats()?;
        Ok(Tensor::from_floats(vec![values.len()], values))
    }

    fn stored_name(&self, id: WeightId) -> Option<&str> {
        match &self.setup.model.weights[id.0].recipe {
            Recipe::Stored { name, .. } => Some(name),
            Recipe::Reshape(of) => self.stored_name(*of),
            _ => None,
        }
    }
}

/// Scaled so that a product keeps the size of its input.
fn noise(name: &str, shape: &[usize]) -> Tensor {
    let (stream, scale) = (
        Stream::named(name),
        (shape.iter().skip(1).product::<usize>() as f32)
            .sqrt()
            .recip(),
    );
    let values: Vec<_> = (0..shape.iter().product())
        .map(|at| scale * (2.0 * stream.uniform(at) - 1.0))
        .collect();
    Tensor::from_floats(shape.into(), &values)
}

/// The bytes in one run of `axis` and all the axes after it. Fails unless the other axes are those of `shape`.
fn run_bytes(tensor: &Tensor, axis: usize, shape: &[usize]) -> Result<usize> {
    let same_elsewhere = tensor
        .shape
        .iter()
        .zip(shape)
        .enumerate()
        .all(|(at, (a, b))| at == axis || a == b);
    let fits = tensor.shape.len() == shape.len()
        && axis < shape.len()
        && same_elsewhere
        && !tensor.bytes().is_empty();
    require!(
        fits,
        "a weight of {:?} does not fit {shape:?} along axis {axis}",
        tensor.shape
    );
    Ok(tensor.shape[axis..].iter().product::<usize>() * tensor.dtype.size())
}

fn concat(mut parts: Vec<Tensor>, axis: usize, shape: &[usize]) -> Result<Tensor> {
    require!(!parts.is_empty(), "a weight is joined from nothing");
    if parts.iter().any(|part| part.dtype != parts[0].dtype) {
        parts
            .iter_mut()
            .for_each(|part| *part = Tensor::from_floats(part.shape.clone(), &part.to_floats()));
    }
    let runs = parts
        .iter()
        .map(|part| Ok(part.bytes().chunks(run_bytes(part, axis, shape)?)));
    let mut runs: Vec<_> = runs.collect::<Result<_>>()?;
    let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.bytes().len()).sum());
    for _ in 0..runs[0].len() {
        runs.iter_mut()
            .filter_map(Iterator::next)
            .for_each(|run| bytes.extend_from_slice(run));
    }
    Ok(flat(parts[0].dtype, bytes))
}

fn slice(tensor: &Tensor, axis: usize, start: usize, shape: &[usize]) -> Result<Tensor> {
    let run = run_bytes(tensor, axis, shape)?;
    let (step, end) = (run / tensor.shape[axis], start + shape[axis]);
    require!(
        end <= tensor.shape[axis],
        "{start}..{end} is outside axis {axis} of a weight of {:?}",
        tensor.shape
    );
    let kept: Vec<_> = tensor
        .bytes()
        .chunks(run)
        .map(|run| &run[start * step..end * step])
        .collect();
    Ok(flat(tensor.dtype, kept.concat()))
}

fn reverse(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let run = run_bytes(tensor, axis, &tensor.shape)?;
    let step = run / tensor.shape[axis];
    let pieces: Vec<_> = tensor
        .bytes()
        .chunks(run)
        .flat_map(|run| run.rchunks(step))
        .collect();
    Ok(flat(tensor.dtype, pieces.concat()))
}

fn permute(tensor: &Tensor, axes: &[usize]) -> Result<Tensor> {
    fn walk<const N: usize>(from: &[[u8; N]], axes: &[(usize, usize)], out: &mut Vec<[u8; N]>) {
        match axes {
            [] => out.push(from[0]),
            &[(size, stride)] => out.extend((0..size).map(|index| from[index * stride])),
            [(size, stride), inner @ ..] => {
                (0..*size).for_each(|index| walk(&from[index * stride..], inner, out))
            }
        }
    }
    fn reorder<const N: usize>(bytes: &[u8], axes: &[(usize, usize)]) -> Vec<u8> {
        let mut out = Vec::with_capacity(bytes.len() / N);
        walk::<N>(bytes.as_chunks().0, axes, &mut out);
        out.into_flattened()
    }
    let rank = tensor.shape.len();
    require!(
        axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)),
        "{axes:?} does not reorder {rank} axes"
    );
    let axes: Vec<_> = axes
        .iter()
        .map(|&axis| {
            (
                tensor.shape[axis],
                tensor.shape[axis + 1..].iter().product(),
            )
        })
        .collect();
    let reorder = if tensor.dtype == Dtype::F32 {
        reorder::<4>
    } else {
        reorder::<2>
    };
    Ok(flat(tensor.dtype, reorder(tensor.bytes(), &axes)))
}

fn flat(dtype: Dtype, bytes: Vec<u8>) -> Tensor {
    Tensor::new(vec![bytes.len() / dtype.size()], dtype, bytes)
}
