//! Runs one case on a backend in every way that a request can meet it: batched, alone, in chunks,
//! and beside a sequence that fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use descant_backend::quantise::round_to_q4;
use descant_backend::{Backend, GpuSettings, Precision, Program, Setup, Tensor, Weights};
use plugin_api::random::Stream;
use plugin_api::{Data, Error, Result, Rows, WeightFormat, WeightId, require};

use super::case::{Calls, Case, matrices};
use crate::runner::{BatchItem, Runner};
use crate::weight_loader::WeightLoader;

/// A chunk of this many rows holds any case's whole sequence.
const ALL_ROWS: usize = 1 << 20;

/// A backend under test, and the oracle that it is compared with.
pub struct Trial<'a> {
    /// The backend under test.
    pub backend: &'a dyn Backend,
    /// The trusted backend. It runs at f32, and computes the derived weights of both.
    pub oracle: &'a dyn Backend,
    /// The settings with which a backend on a GPU runs.
    pub gpu: GpuSettings,
}

/// What was measured in a case that passed.
pub struct Outcome {
    /// The outputs of all the sequences, when they ran as one batch.
    pub values: Vec<f32>,
    /// The lowest signal-to-noise ratio of any way of running the case, in decibels.
    pub snr: f64,
    /// Every way of running the case gave the same bits.
    pub identical: bool,
    /// How long the batch took, once the backend was warm.
    pub time: Duration,
}

/// A case that is ready to run on the backend under test.
struct Prepared {
    runner: Runner,
    inputs: Vec<Rows>,
    /// The oracle's outputs for all the inputs.
    expected: Vec<f32>,
}

impl Trial<'_> {
    /// Runs the case in every way, and fails if any result is too far from the oracle's.
    pub fn run(&self, case: &Case, precision: Precision) -> Result<Outcome> {
        let Prepared {
            mut runner,
            inputs,
            expected,
        } = self.prepare(case, precision)?;
        let whole = |_| rows_in_a_whole_call(case);

        let channels = inputs[0].channels;
        let mut with_nan = vec![Rows::floats(channels, vec![f32::NAN; 2 * channels])];
        with_nan.extend_from_slice(&inputs);
        let mut beside_nan = run_sequences(&mut runner, case, &with_nan, whole);
        let is_refused = beside_nan.remove(0).is_err();
        if case.calls == Calls::Steps {
            require!(is_refused, "it samples from logits that are not finite");
        }

        let start = Instant::now();
        let values = joined(run_sequences(&mut runner, case, &inputs, whole))?;
        let time = start.elapsed();

        let mut alone = Vec::new();
        for input in inputs.chunks(1) {
            alone.extend(run_sequences(&mut runner, case, input, whole));
        }
        let mut other_ways = vec![("beside a NaN", beside_nan), ("alone", alone)];
        if let Calls::Chunked(multiple) = case.calls {
            let uneven = |call| multiple * (1 + call % 7);
            let chunked = run_sequences(&mut runner, case, &inputs, uneven);
            other_ways.push(("in chunks", chunked));
        }

        let mut outcome = Outcome {
            snr: compare(&expected, &values, precision)?,
            values,
            identical: true,
            time,
        };
        for (way, results) in other_ways {
            let values = joined(results).map_err(|error| error.within(way))?;
            let snr = compare(&expected, &values, precision).map_err(|error| error.within(way))?;
            outcome.snr = outcome.snr.min(snr);
            outcome.identical &= values == outcome.values;
        }
        Ok(outcome)
    }

    /// Runs the case as one batch. If it carries state, two short calls come first.
    pub(super) fn run_briefly(&self, case: &Case, precision: Precision) -> Result<()> {
        let mut prepared = self.prepare(case, precision)?;
        let chunk_rows = |call| match case.calls {
            Calls::Chunked(multiple) if call < 2 => multiple,
            _ => rows_in_a_whole_call(case),
        };
        let results = run_sequences(&mut prepared.runner, case, &prepared.inputs, chunk_rows);
        compare(&prepared.expected, &joined(results)?, precision)?;
        Ok(())
    }

    fn prepare(&self, case: &Case, precision: Precision) -> Result<Prepared> {
        let declared = &case.model.programs[case.program];
        let mut traits = declared.traits;
        traits.sliceable &= case.calls != Calls::Whole;
        let program = Arc::new(Program::new(&case.model, &declared.graph, traits)?);
        let [(_, input)] = program.inputs[..] else {
            return Err(Error::failed("an example takes one input"));
        };
        let inputs: Vec<_> = case
            .lengths
            .iter()
            .map(|&rows| normal_noise(&case.name, rows, input.channels))
            .collect();

        let format = precision.format(self.backend.auto_format(), traits.lowest_format);
        let at_q4: Vec<_> = matrices(&program.nodes)
            .filter(|&weight| case.model.format_of(weight, format) == WeightFormat::Q4)
            .collect();
        let mut oracle = self.compile(case, &program, self.oracle, Precision::F32, &at_q4)?;
        let whole = |_| rows_in_a_whole_call(case);
        let expected = joined(run_sequences(&mut oracle, case, &inputs, whole))?;
        drop(oracle);

        let runner = self.compile(case, &program, self.backend, precision, &[])?;
        Ok(Prepared {
            runner,
            inputs,
            expected,
        })
    }

    fn compile(
        &self,
        case: &Case,
        program: &Arc<Program>,
        backend: &dyn Backend,
        precision: Precision,
        rounded: &[WeightId],
    ) -> Result<Runner> {
        let setup = Setup {
            model: case.model.clone(),
            precision,
            functions: case.functions.clone(),
            gpu: self.gpu.clone(),
        };
        let loader = WeightLoader {
            table: None,
            backend: self.oracle,
            setup: &setup,
        };
        let mut runner = Runner::new(backend, setup.clone());
        runner.compile(program.clone(), &RoundedWeights { loader, rounded })?;
        Ok(runner)
    }
}

fn normal_noise(name: &str, rows: usize, channels: usize) -> Rows {
    let stream = Stream::seeded(rows as i64, name);
    let values = (0..rows * channels).map(|index| stream.normal(index));
    Rows::floats(channels, values.collect())
}

/// Rounds some matrices to 4 bits for the oracle too. Otherwise the rounding error would be so
/// large that it hid a kernel's fault.
struct RoundedWeights<'a> {
    loader: WeightLoader<'a>,
    rounded: &'a [WeightId],
}

impl Weights for RoundedWeights<'_> {
    fn get(&self, id: WeightId) -> Result<Tensor> {
        let tensor = self.loader.get(id)?;
        if !self.rounded.contains(&id) {
            return Ok(tensor);
        }
        let mut values = tensor.to_floats();
        for row in values.chunks_mut(tensor.shape[1]) {
            round_to_q4(row);
        }
        Ok(Tensor::from_floats(tensor.shape, &values))
    }
}

fn rows_in_a_whole_call(case: &Case) -> usize {
    if case.calls == Calls::Steps {
        1
    } else {
        ALL_ROWS
    }
}

/// Runs the sequences side by side, and returns each one's outputs. Call number `n` takes the next
/// `chunk_rows(n)` rows of every sequence that has neither ended nor failed.
fn run_sequences(
    runner: &mut Runner,
    case: &Case,
    inputs: &[Rows],
    chunk_rows: impl Fn(usize) -> usize,
) -> Vec<Result<Vec<f32>>> {
    let lanes: Vec<_> = inputs.iter().map(|_| runner.open_lane()).collect();
    let mut outputs = vec![Ok(Vec::new()); inputs.len()];
    let mut start = 0;
    for call in 0.. {
        let end = start + chunk_rows(call);
        let mut running = Vec::new();
        let mut batch = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            if start < input.len() && outputs[index].is_ok() {
                running.push(index);
                batch.push(BatchItem {
                    lane: lanes[index],
                    inputs: vec![input.slice(start..end.min(input.len()))],
                    is_final: end >= input.len() || case.calls == Calls::Steps,
                    provisional: 0,
                });
            }
        }
        if batch.is_empty() {
            break;
        }
        for (index, result) in running.into_iter().zip(runner.run(0, &batch)) {
            match result {
                Ok(results) => {
                    if let Ok(values) = &mut outputs[index] {
                        values.extend(results.into_iter().flat_map(as_floats));
                    }
                }
                Err(error) => outputs[index] = Err(error),
            }
        }
        start = end;
    }
    for lane in lanes {
        runner.close_lane(lane);
    }
    outputs
}

fn as_floats(rows: Rows) -> Vec<f32> {
    match rows.data {
        Data::Floats(values) => values,
        Data::Ids(ids) => ids.into_iter().map(|id| id as f32).collect(),
    }
}

fn joined(outputs: Vec<Result<Vec<f32>>>) -> Result<Vec<f32>> {
    Ok(outputs.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// Returns the signal-to-noise ratio, and fails if it is too low for the precision.
fn compare(expected: &[f32], actual: &[f32], precision: Precision) -> Result<f64> {
    // One product keeps 55 dB at bf16 and 48 dB at 8 bits. The floors are lower, because attention
    // amplifies the error in its keys.
    let floor = match precision {
        Precision::F32 => 110.0,
        Precision::Bf16 => 44.0,
        Precision::Q8 | Precision::Q4 | Precision::Auto => 40.0,
    };
    require!(
        actual.len() == expected.len() && !actual.is_empty(),
        "it gave {} values, not {}",
        actual.len(),
        expected.len()
    );
    let snr = snr(expected, actual);
    let is_close = snr > floor;
    require!(is_close, "it is right to {snr:.1} dB, and needs {floor}");
    Ok(snr)
}

/// The signal-to-noise ratio of `actual` in decibels. Both slices must be equally long.
pub fn snr(expected: &[f32], actual: &[f32]) -> f64 {
    let signal: f64 = expected.iter().map(|&value| f64::from(value).powi(2)).sum();
    let noise: f64 = expected
        .iter()
        .zip(actual)
        .map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2))
        .sum();
    if noise == 0.0 {
        f64::INFINITY
    } else {
        10.0 * (signal / noise).log10()
    }
}
