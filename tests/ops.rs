//! The self-test's table of op cases on the CPU's kernels, and on the reference itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use descant_backend::{Backend, GpuSettings, Precision, Program, Setup, Tensor, Weights};
use descant_cpu::{Cpu, Isa};
use descant_reference::Reference;
use descant_runtime::selftest::{Case, Outcome, Trial, cases};
use descant_runtime::{BatchItem, Runner};
use plugin_api::blueprint::Traits;
use plugin_api::op::{Body, Extent, Op};
use plugin_api::{Blueprint, Kind, Rows, WeightFormat, WeightId};

use crate::support::say_skipped;

/// Runs a case on a backend, and panics if the result differs from the reference.
fn outcome(backend: &dyn Backend, case: &Case, precision: Precision) -> Outcome {
    let trial = Trial {
        backend,
        oracle: &Reference,
        gpu: GpuSettings::default(),
    };
    trial
        .run(case, precision)
        .unwrap_or_else(|error| panic!("{} at {precision:?}: {error}", case.name))
}

/// The cases of published widths would take minutes on the portable kernels.
fn small_cases() -> impl Iterator<Item = Case> {
    cases().into_iter().filter(|case| !case.is_published)
}

fn check(isa: Isa) {
    let one_thread = Cpu::new(1, isa);
    let many_threads = Cpu::new(3, isa);
    for case in small_cases() {
        for &precision in case.precisions() {
            let one = outcome(&one_thread, &case, precision);
            let many = outcome(&many_threads, &case, precision);
            assert!(one.identical, "{} at {precision:?}", case.name);
            assert!(many.identical, "{} at {precision:?}", case.name);
            assert!(one.values == many.values, "{} at {precision:?}", case.name);
        }
    }
}

#[test]
fn this_machines_kernels_agree_with_the_reference_and_with_themselves() {
    let mut has_checked = false;
    for isa in Isa::available() {
        if isa != Isa::PORTABLE {
            check(isa);
            has_checked = true;
        }
    }
    if !has_checked {
        say_skipped("this processor runs only the portable kernels");
    }
}

#[test]
fn the_portable_kernels_agree_with_the_reference_and_with_themselves() {
    check(Isa::PORTABLE);
}

#[test]
fn the_reference_gives_the_same_in_chunks_as_whole() {
    for case in small_cases() {
        outcome(&Reference, &case, Precision::F32);
    }
}

#[test]
fn a_call_that_nobody_wants_stops_at_the_next_op() {
    let mut model = Blueprint::default();
    let stage = model.stage("only", &[], &[]);
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 1,
    };
    model.program(stage, "chain", traits, |g| {
        let copy = Op::Custom {
            name: "copy".into(),
            body: Body::Function {
                kind: Kind::Floats,
                channels: 1,
            },
        };
        let mut value = g.input(Kind::Floats, 1, Extent::Steps);
        for _ in 0..5 {
            value = g.op(copy.clone(), &[value]);
        }
        vec![value]
    });
    let program = Program::new(&model, &model.programs[0].graph, traits).unwrap();
    let ops = Arc::new(AtomicUsize::new(0));
    let counter = ops.clone();
    let functions = Arc::new(move |_: &str, mut inputs: Vec<Rows>| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(inputs.remove(0))
    });
    let setup = Setup {
        model: model.into(),
        precision: Precision::F32,
        functions,
        gpu: GpuSettings::default(),
    };
    let mut runner = Runner::new(&Cpu::new(1, Isa::detect()), setup);
    runner.compile(program.into(), &NoWeights).unwrap();
    let jobs = [BatchItem {
        lane: runner.open_lane(),
        inputs: vec![Rows::floats(1, vec![1.0])],
        is_final: true,
        provisional: 0,
    }];
    let results = runner.run_while(0, &jobs, &|| ops.load(Ordering::Relaxed) < 2);
    assert!(results[0].is_err());
    assert_eq!(ops.load(Ordering::Relaxed), 2);
}

struct NoWeights;

impl Weights for NoWeights {
    fn get(&self, _: WeightId) -> plugin_api::Result<Tensor> {
        unreachable!("the program has none")
    }
}
