//! The self-test's table of op cases on the CPU's kernels, and on the reference itself.

use descant_backend::{Backend, GpuSettings, Precision};
use descant_cpu::{Cpu, Isa};
use descant_reference::Reference;
use descant_runtime::selftest::{Case, Outcome, Trial, cases};

fn outcome(backend: &dyn Backend, case: &Case, precision: Precision) -> Outcome {
    let trial = Trial { backend, oracle: &Reference, gpu: GpuSettings::default() };
    trial.run(case, precision).unwrap_or_else(|error| panic!("{} at {precision:?}: {error}", case.name))
}

fn check(isa: Isa) {
    let (one_thread, many_threads) = (Cpu::new(1, isa), Cpu::new(3, isa));
    for case in cases() {
        for &precision in case.precisions() {
            let [one, many] = [&one_thread, &many_threads].map(|cpu| outcome(cpu, &case, precision));
            assert!(one.identical && many.identical && one.values == many.values, "{} at {precision:?}", case.name);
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

#[test]
fn the_reference_gives_the_same_in_chunks_as_whole() {
    for case in cases() {
        outcome(&Reference, &case, Precision::F32);
    }
}
