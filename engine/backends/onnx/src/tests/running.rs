//! Tests that run real networks on each runtime.

use descant_backend::onnx::Provider::{self, Cpu, Cuda, TensorRt};
use safetensors::SafeTensors;

use super::*;
use crate::open;

/// A tensor that was recorded from the publisher's code.
fn recorded(name: &str) -> Vec<f32> {
    let file = std::fs::read(fixture("cases/cross-lingual.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&file).unwrap();
    let tensor = tensors.tensor(name).unwrap();
    let (elements, _) = tensor.data().as_chunks();
    elements.iter().copied().map(f32::from_le_bytes).collect()
}

#[track_caller]
fn assert_close(got: &Data, expected: &Data) {
    let (Data::Floats(got), Data::Floats(expected)) = (got, expected) else {
        panic!("expected floats")
    };
    assert_eq!(got.len(), expected.len());
    let peak = expected
        .iter()
        .fold(0.0, |peak, value| value.abs().max(peak));
    for (got, expected) in got.iter().zip(expected) {
        assert!(
            (got - expected).abs() < 1e-4 * peak,
            "{got} is not {expected}"
        );
    }
}

#[test]
fn campplus_gives_the_recorded_speaker() {
    for settings in runtimes() {
        let session = open(&campplus(), &settings).unwrap();
        let outputs = session
            .run(vec![floats(&[1, 93, 80], &recorded("ref_fbank"))])
            .unwrap();
        assert_eq!(outputs[0].shape, [1, 192]);
        assert_close(&outputs[0].data, &Data::Floats(recorded("speaker")));
    }
}

/// Runs the flow estimator on `frames` frames of arbitrary input, and returns its velocity.
fn run_estimator(session: &dyn Session, frames: usize) -> Data {
    let values = recorded("first_velocity");
    let mel = |start: usize| floats(&[2, 80, frames], &values[start..][..160 * frames]);
    let mask = floats(&[2, 1, frames], &vec![1.0; 2 * frames]);
    let time = floats(&[2], &[0.3, 0.3]);
    let speakers = floats(&[2, 80], &values[..160]);
    assert_eq!(
        session.input_names(),
        ["x", "mask", "mu", "t", "spks", "cond"]
    );
    let inputs = vec![mel(0), mask, mel(500), time, speakers, mel(1000)];
    let velocity = session.run(inputs).unwrap().remove(0);
    assert_eq!(velocity.shape, [2, 80, frames]);
    velocity.data
}

#[test]
fn the_runtimes_agree_on_the_estimator_at_any_length() {
    let mut sessions = Vec::new();
    for settings in runtimes() {
        sessions.push(open(&fixture("estimator.onnx"), &settings).unwrap());
    }
    for frames in [7, 60] {
        let expected = run_estimator(&*sessions[0], frames);
        for session in &sessions[1..] {
            assert_close(&run_estimator(&**session, frames), &expected);
        }
    }
}

#[test]
fn bad_inputs_fail_only_their_call() {
    for settings in runtimes() {
        let session = open(&campplus(), &settings).unwrap();
        assert_fails(session.run(vec![]), "takes 1 inputs (input), not 0");
        assert_fails(
            session.run(vec![floats(&[1, 2, 80], &[0.0; 80])]),
            "has 80 values",
        );
        assert_fails(
            session.run(vec![floats(&[1 << 40, 1 << 40, 80], &[])]),
            "has 0 values",
        );
        for wrong in [
            ids(&[1, 9, 80], &[0; 720]),
            floats(&[9, 80], &[0.0; 720]),
            floats(&[1, 9, 8], &[0.0; 72]),
        ] {
            assert_fails(session.run(vec![wrong]), "input");
        }
        session.run(vec![floats(&[1, 9, 80], &[0.0; 720])]).unwrap();
    }
}

#[test]
fn the_cpu_stands_in_for_a_gpu_only_if_it_is_listed() {
    for settings in runtimes() {
        let on = |providers: &[Provider]| {
            let mut settings = settings.clone();
            settings.providers = providers.into();
            open(&campplus(), &settings)
        };
        let cause = if settings.runtime == Runtime::Rten {
            "rten is in use"
        } else {
            "this build of ONNX Runtime has no"
        };
        assert_fails(on(&[Cuda(0)]), &format!("cuda:0: {cause}"));
        assert_fails(on(&[TensorRt(1), Cuda(1)]), &format!("tensorrt:1: {cause}"));
        assert_fails(on(&[Cuda(0)]), "onnxruntime-gpu");
        let session = on(&[TensorRt(0), Cuda(0), Cpu]).unwrap();
        assert!(session.describe().ends_with(" on cpu"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_session_starts_the_threads_that_it_is_given() {
    let runtimes = runtimes();
    in_own_process(&[], || {
        let thread_count = || std::fs::read_dir("/proc/self/task").unwrap().count();
        // The sessions stay open, so that no thread ends while threads are counted.
        let mut sessions = Vec::new();
        for mut settings in runtimes {
            let mut started = Vec::new();
            // The first session also starts the threads that the runtime shares, so only the
            // second and the third are compared.
            for threads in [1, 2, 7] {
                settings.threads = threads;
                let before = thread_count();
                sessions.push(open(&campplus(), &settings).unwrap());
                started.push(thread_count() - before);
            }
            assert_eq!(started[2] - started[1], 7 - 2);
        }
    });
}
