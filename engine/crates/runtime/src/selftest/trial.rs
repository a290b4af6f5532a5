//! Runs one case on a backend in every way that a request can meet it: batched, alone, in chunks, and beside a fault.

use std::time::{Duration, Instant};

use descant_backend::quantise::round_to_q4;
use descant_backend::{Backend, GpuSettings, Precision, Program, Setup, Tensor, Weights};
use plugin_api::op::{Conv1d, Node, Op};
use plugin_api::random::Stream;
use plugin_api::{Data, Error, Result, Rows, WeightFormat, WeightId, require};

use super::{Calls, Case};
use crate::weight_loader::WeightLoader;
use crate::{BatchItem, Runner};

pub struct Trial<'a> {
    pub backend: &'a dyn Backend,
    /// It runs at f32, and computes the derived weights of both.
    pub oracle: &'a dyn Backend,
    pub gpu: GpuSettings,
}

pub struct Outcome {
    /// Of all the sequences, batched.
    pub values: Vec<f32>,
    /// Of the worst way, in decibels.
    pub snr: f64,
    /// Every way gave the same bits.
    pub identical: bool,
    /// For the batch, once warm.
    pub time: Duration,
}

impl Trial<'_> {
    pub fn run(&self, case: &Case, precision: Precision) -> Result<Outcome> {
        let (mut runner, inputs, expected) = self.prepare(case, precision)?;
        let whole = |_| whole_call(case);

        let poison = Rows::floats(inputs[0].channels, vec![f32::NAN; 2 * inputs[0].channels]);
        let mut beside_fault = run(&mut runner, case, &[&[poison], &inputs[..]].concat(), whole);
        let is_refused = beside_fault.remove(0).is_err();
        require!(
            is_refused || case.calls != Calls::Steps,
            "it samples from logits that are not finite"
        );

        let start = Instant::now();
        let values = joined(run(&mut runner, case, &inputs, whole))?;
        let time = start.elapsed();
        let alone = inputs
            .chunks(1)
            .flat_map(|input| run(&mut runner, case, input, whole))
            .collect();
        let mut others = vec![("beside a NaN", beside_fault), ("alone", alone)];
        if let Calls::Chunked(multiple) = case.calls {
            others.push((
                "in chunks",
                run(&mut runner, case, &inputs, |call| multiple * (1 + call % 7)),
            ));
        }

        let mut outcome = Outcome {
            snr: judge(&expected, &values, precision)?,
            values,
            identical: true,
            time,
        };
        for (way, results) in others {
            let judged = joined(results)
                .and_then(|values| Ok((judge(&expected, &values, precision)?, values)));
            let (snr, values) = judged.map_err(|error| error.within(way))?;
            outcome.snr = outcome.snr.min(snr);
            outcome.identical &= values == outcome.values;
        }
        Ok(outcome)
    }

    /// One batch, and where state is carried, two short calls before it.
    pub(super) fn run_briefly(&self, case: &Case, precision: Precision) -> Result<()> {
        let (mut runner, inputs, expected) = self.prepare(case, precision)?;
        let chunk = |call| match case.calls {
            Calls::Chunked(multiple) if call < 2 => multiple,
            _ => whole_call(case),
        };
        judge(
            &expected,
            &joined(run(&mut runner, case, &inputs, chunk))?,
            precision,
        )
        .map(drop)
    }

    /// The backend's runner, the inputs, and the oracle's answer.
    fn prepare(&self, case: &Case, precision: Precision) -> Result<(Runner, Vec<Rows>, Vec<f32>)> {
        let declared = &case.model.programs[case.program];
        let program = {
            let sliceable = declared.traits.sliceable && case.calls != Calls::Whole;
            let traits = plugin_api::blueprint::Traits {
                sliceable,
                ..declared.traits
            };
            std::sync::Arc::new(Program::new(&case.model, &declared.graph, traits)?)
        };
        let [(_, input)] = program.inputs[..] else {
            return Err(Error::failed("an example takes one input"));
        };
        let format = precision.format(self.backend.auto_format(), declared.traits.lowest_format);
        let at_q4 = matrices(&program.nodes)
            .filter(|&weight| case.model.format_of(weight, format) == WeightFormat::Q4);
        let at_q4: Vec<_> = at_q4.collect();
        let runner = |backend, precision, rounded: &[WeightId]| {
            let setup = Setup {
                model: case.model.clone(),
                precision,
                functions: case.functions.clone(),
                gpu: self.gpu.clone(),
            };
            let mut runner = Runner::new(backend, setup.clone());
            let weights = Rounded(
                WeightLoader {
                    table: None,
                    backend: self.oracle,
                    setup: &setup,
                },
                rounded,
            );
            runner.compile(program.clone(), &weights).map(|()| runner)
        };
        let noise = |&rows: &usize| {
            let stream = Stream::seeded(rows as i64, &case.name);
            Rows::floats(
                input.channels,
                (0..rows * input.channels)
                    .map(|at| stream.normal(at))
                    .collect(),
            )
        };
        let inputs: Vec<_> = case.lengths.iter().map(noise).collect();
        let expected = joined(run(
            &mut runner(self.oracle, Precision::F32, &at_q4)?,
            case,
            &inputs,
            |_| whole_call(case),
        ))?;
        Ok((runner(self.backend, precision, &[])?, inputs, expected))
    }
}

pub(super) fn matrices(nodes: &[Node]) -> impl Iterator<Item = WeightId> {
    nodes.iter().filter_map(|node| match node.op {
        Op::Linear { weight, .. } | Op::Conv1d(Conv1d { weight, .. }) => Some(weight),
        _ => None,
    })
}

/// Rounds some matrices to 4 bits for the oracle. That rounding is so coarse that it would hide a kernel's fault.
struct Rounded<'a>(WeightLoader<'a>, &'a [WeightId]);

impl Weights for Rounded<'_> {
    fn get(&self, id: WeightId) -> Result<Tensor> {
        let tensor = self.0.get(id)?;
        if !self.1.contains(&id) {
            return Ok(tensor);
        }
        let mut values = tensor.to_floats();
        values.chunks_mut(tensor.shape[1]).for_each(round_to_q4);
        Ok(Tensor::from_floats(tensor.shape, &values))
    }
}

fn whole_call(case: &Case) -> usize {
    if case.calls == Calls::Steps {
        1
    } else {
        1 << 20
    }
}

/// Runs the sequences side by side, each cut into chunks of `chunk(call)` rows, and gives each one's outputs.
fn run(
    runner: &mut Runner,
    case: &Case,
    inputs: &[Rows],
    chunk: impl Fn(usize) -> usize,
) -> Vec<Result<Vec<f32>>> {
    let lanes: Vec<_> = inputs.iter().map(|_| runner.open_lane()).collect();
    let (mut outputs, mut done) = (vec![Ok(Vec::new()); inputs.len()], 0);
    for call in 0.. {
        let live = Vec::from_iter(
            (0..inputs.len()).filter(|&at| inputs[at].len() > done && outputs[at].is_ok()),
        );
        let end = done + chunk(call);
        if live.is_empty() {
            break;
        }
        let job = |&at: &usize| {
            let (rows, is_step) = (inputs[at].len(), case.calls == Calls::Steps);
            BatchItem {
                lane: lanes[at],
                inputs: vec![inputs[at].slice(done..end.min(rows))],
                is_final: end >= rows || is_step,
                provisional: 0,
            }
        };
        for (&at, result) in live
            .iter()
            .zip(runner.run(0, &live.iter().map(job).collect::<Vec<_>>()))
        {
            match (result, &mut outputs[at]) {
                (Ok(results), Ok(values)) => values.extend(results.into_iter().flat_map(as_floats)),
                (result, output) => *output = result.map(|_| Vec::new()),
            }
        }
        done = end;
    }
    lanes.into_iter().for_each(|lane| runner.close_lane(lane));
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

fn judge(expected: &[f32], actual: &[f32], precision: Precision) -> Result<f64> {
    // Rounding to bf16 or to 8 bits leaves 55 and 48 dB of one product, and attention amplifies its keys' error.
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

/// Of `actual` against `expected`, which are equally long, in decibels.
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
