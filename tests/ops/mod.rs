//! One table of op cases, on every backend: against the reference, batched against alone, chunked against whole.

mod table;

use std::sync::Arc;

use descant_backend::{Backend, Precision, Program, Setup};
use descant_cpu::{Cpu, Isa};
use descant_reference::Reference;
use descant_runtime::checkpoint::{WeightLoader, WeightTable};
use descant_runtime::{Job, Runner};
use plugin_api::blueprint::Traits;
use plugin_api::op::Extent;
use plugin_api::random::Stream;
use plugin_api::{Blueprint, Data, Kind, Rows, WeightFormat};
use table::{Case, cases};

use crate::support::snr;

/// Every tile height, several pages and several bands of rows. All are even, for the cases that halve the rate.
const LENGTHS: [usize; 6] = [8, 10, 14, 22, 38, 420];

fn runner(case: &Case, backend: &dyn Backend, precision: Precision) -> Runner {
    let mut model = Blueprint::default();
    let stage = model.stage("test", &[], &[]);
    let traits = Traits { lowest_format: WeightFormat::Q8, sliceable: case.streams, batch_rows: 1 };
    model.program(stage, &case.name, traits, |g| {
        let x = g.input(Kind::Floats, case.channels, Extent::Steps);
        vec![(case.build)(g, x)]
    });
    let program = Program::new(&model, &model.programs[0].graph, traits).unwrap();
    let setup = Setup { model: Arc::new(model), precision, functions: Arc::new(|_, mut inputs| Ok(inputs.remove(1))) };
    let mut runner = Runner::new(backend, setup.clone());
    runner.compile(program, &WeightLoader { table: &WeightTable::default(), backend, setup: &setup }).unwrap();
    runner
}

fn input(case: &Case, rows: usize) -> Rows {
    let stream = Stream::seeded(rows as i64, &case.name);
    Rows::floats(case.channels, (0..rows * case.channels).map(|at| stream.normal(at)).collect())
}

/// Runs the sequences side by side, each cut into chunks of `chunk(call)` rows, and joins their outputs.
fn run(runner: &mut Runner, inputs: &[Rows], chunk: impl Fn(usize) -> usize) -> Vec<Vec<f32>> {
    let lanes: Vec<_> = inputs.iter().map(|_| runner.open_lane()).collect();
    let (mut outputs, mut done) = (vec![Vec::new(); inputs.len()], 0);
    for call in 0.. {
        let (end, live) = (done + chunk(call), Vec::from_iter((0..inputs.len()).filter(|&at| inputs[at].len() > done)));
        if live.is_empty() {
            break;
        }
        let job = |&at: &usize| {
            let rows = inputs[at].len();
            Job { lane: lanes[at], inputs: vec![inputs[at].slice(done..end.min(rows))], is_final: end >= rows }
        };
        for (&at, result) in live.iter().zip(runner.run(0, &live.iter().map(job).collect::<Vec<_>>())) {
            match result.unwrap().remove(0).data {
                Data::Floats(values) => outputs[at].extend(values),
                Data::Ids(ids) => outputs[at].extend(ids.into_iter().map(|id| id as f32)),
            }
        }
        done = end;
    }
    lanes.into_iter().for_each(|lane| runner.close_lane(lane));
    outputs
}

fn whole(_: usize) -> usize {
    1 << 20
}

fn check(isa: Isa) {
    let (one_thread, many_threads) = (Cpu::new(1, isa), Cpu::new(3, isa));
    for case in cases() {
        let inputs = LENGTHS.map(|rows| input(&case, rows));
        let chunks = |call: usize| case.row_multiple * (1 + call % 7);
        let mut oracle = runner(&case, &Reference, Precision::F32);
        let expected = run(&mut oracle, &inputs, whole).concat();
        if case.streams {
            assert!(
                snr(&expected, &run(&mut oracle, &inputs, chunks).concat()) > 110.0,
                "{}: reference, chunked",
                case.name
            );
        }
        // Rounding to bf16 or to 8 bits leaves 55 and 48 dB of one product, and attention amplifies its keys' error.
        for (precision, floor) in [(Precision::F32, 110.0), (Precision::Bf16, 44.0), (Precision::Q8, 40.0)] {
            let place = format!("{} at {precision:?}", case.name);
            let mut cpu = runner(&case, &many_threads, precision);
            let batched = run(&mut cpu, &inputs, whole);
            let snr = snr(&expected, &batched.concat());
            assert!(snr > floor, "{place}: {snr:.1} dB");

            let mut single = runner(&case, &one_thread, precision);
            let alone = inputs.chunks(1).flat_map(|input| run(&mut single, input, whole));
            assert!(alone.eq(batched.iter().cloned()), "{place}: alone");
            assert!(!case.streams || run(&mut cpu, &inputs, chunks) == batched, "{place}: chunked");
        }
    }
}

#[test]
fn this_machines_kernels_agree_with_the_reference_and_with_themselves() {
    check(Isa::detect());
}

#[test]
fn the_portable_kernels_agree_with_the_reference_and_with_themselves() {
    check(Isa::PORTABLE);
}
