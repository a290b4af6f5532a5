//! Which device a stage gets, and what is said about those that it does not.

use super::*;

#[track_caller]
fn only_warning(server: &Server) -> String {
    let warnings: Vec<_> = server
        .log()
        .lines()
        .filter(|line| line.contains("WARN"))
        .map(String::from)
        .collect();
    assert!(
        warnings.len() == 1 && !server.log().contains("panicked"),
        "{}",
        server.log()
    );
    warnings[0].clone()
}

#[test]
fn with_no_gpu_cuda_alone_is_an_error_and_a_list_serves() {
    // The default model is not there either, and is not looked for.
    let error = fails(&mut engine(&[
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--backend",
        "cuda",
    ]));
    assert_mentions(&error, &["error: cannot use cuda: ", "NVIDIA driver"]);
    assert_mentions(
        &fails(&mut engine(&["selftest", "--backend", "wgpu"])),
        &["cannot use wgpu: no Vulkan"],
    );

    let site = Site::new("precision = 'f32'\nbackend = ['cuda:0', 'cpu']");
    let (server, case) = (
        Server::start(&["--config", &site.0.join("deploy.toml")]),
        short_cases().remove(0),
    );
    assert_mentions(
        &only_warning(&server),
        &[
            "cannot use cuda:0",
            "NVIDIA driver",
            "trying the next backend",
        ],
    );
    case.assert_is(&server.speak(&case.request).samples());

    assert!(
        !Server::start(&["--model", site.0.path()])
            .log()
            .contains("WARN")
    );
    let devices = String::from_utf8(succeeds(&mut engine(&["devices"]))).unwrap();
    assert_mentions(
        &devices,
        &["cuda: ", "wgpu: no Vulkan", "\ncpu (", "auto is cpu\n"],
    );
}

#[test]
fn a_gpu_that_does_not_work_is_passed_over_with_the_cause_and_the_remedy() {
    let Some(gpu) = Gpu::emulated() else { return };
    for (settings, variable, value, said) in [
        (
            "",
            "EMULATED_FAULT",
            "init",
            &["CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "update the driver"],
        ),
        (
            "",
            "DESCANT_NVRTC",
            "/nonexistent/libnvrtc.so",
            &["/nonexistent/libnvrtc.so", "pip install nvidia-cuda-nvrtc"],
        ),
        ("", "EMULATED_GPUS", "70", &["sm_70", "use wgpu"]),
        (
            "",
            "EMULATED_GPUS",
            "130",
            &["cannot compile for sm_130", "install the CUDA toolkit"],
        ),
        (
            "",
            "EMULATED_FAULT",
            "mma",
            &["its check \"a transformer", "engine selftest"],
        ),
        (
            "",
            "EMULATED_MEMORY",
            "40000",
            &["budget", "precision = \"q8\""],
        ),
        (
            "[devices.cuda]\nmemory = '1 GiB'",
            "EMULATED_MEMORY",
            "40000",
            &["no room", "CUDA_ERROR_OUT_OF_MEMORY"],
        ),
        (
            "backend = ['cuda:1', 'cpu']",
            "EMULATED_GPUS",
            "90",
            &["only 1 device", "engine devices"],
        ),
    ] {
        let site = Site::new(settings);
        let server = site.serve(gpu, &[(variable, value)]);
        assert_mentions(&only_warning(&server), said);
        assert_mentions(&server.log(), &["talker is on cpu", "code2wav is on cpu"]);
        assert_eq!(
            server
                .speak(&json!({"input": "Hi", "max_new_tokens": 2}))
                .samples()
                .len(),
            2 * FRAME
        );
    }
}

#[test]
fn auto_takes_the_best_gpu_and_stages_may_be_on_different_ones() {
    let Some(gpu) = Gpu::emulated() else { return };
    let gpus = ("EMULATED_GPUS", "75 90 70");
    let devices = String::from_utf8(succeeds(gpu.engine(&["devices"]).envs([gpus]))).unwrap();
    assert_mentions(
        &devices,
        &[
            "cuda:0 (emulated",
            "NVRTC 12.8",
            "sm_70, 8.0 GiB) cannot be used",
            "auto is cuda:1",
        ],
    );

    let site = Site::new("precision = 'f32'\nstages.talker.backend = 'cuda:0'");
    let server = site.serve(gpu, &[gpus]);
    assert_mentions(
        &server.log(),
        &["talker is on cuda:0", "code2wav is on cuda:1"],
    );
    concurrently(short_cases(), |case| {
        case.assert_is(&server.speak(&case.request).samples())
    });
}

#[test]
fn auto_never_takes_a_software_adapter() {
    let Some(_) = Gpu::wgpu() else { return };
    let adapters = descant_wgpu::list().ok().unwrap();
    assert!(
        adapters
            .iter()
            .all(|adapter| !(adapter.description.ends_with("software") && adapter.automatic))
    );

    let kind = descant_runtime::GpuKind {
        name: "wgpu",
        is_plausible: || true,
        list: descant_wgpu::list,
        open: descant_wgpu::open,
    };
    let (checkpoint, parts) = (
        Folder::checkpoint("tiny-custom"),
        descant_runtime::Parts {
            gpus: vec![kind],
            ..parts()
        },
    );
    let engine = load_with(checkpoint.path(), "", &parts);
    assert!(
        engine
            .devices()
            .all(|device| !device.backend.describe().contains("software"))
    );
}
