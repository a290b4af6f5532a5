//! Which device a stage gets, and what is said about the devices that are passed over.

use super::*;

#[track_caller]
fn only_warning(server: &Server) -> String {
    let log = server.log();
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("WARN")).collect();
    assert_eq!(warnings.len(), 1, "{log}");
    assert!(!log.contains("panicked"), "{log}");
    warnings[0].to_owned()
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

    let deployment = Deployment::new("precision = 'f32'\nbackend = ['cuda:0', 'cpu']");
    let server = Server::start(&["--config", &deployment.folder.join("deploy.toml")]);
    let case = short_cases().remove(0);
    assert_mentions(
        &only_warning(&server),
        &[
            "cannot use cuda:0",
            "NVIDIA driver",
            "trying the next backend",
        ],
    );
    case.check_on(&server);

    assert!(
        !Server::start(&["--model", deployment.folder.path()])
            .log()
            .contains("WARN")
    );
    let devices = String::from_utf8(succeeds(&mut engine(&["devices"]))).unwrap();
    assert_mentions(
        &devices,
        &["cuda: ", "wgpu: no Vulkan", "\ncpu (", "auto is cpu\n"],
    );
}

/// A way to make a GPU unusable: a deployment's settings, and an environment variable.
struct Fault {
    settings: &'static str,
    variable: &'static str,
    value: &'static str,
    /// The cause and the remedy that the warning must give.
    warning: &'static [&'static str],
}

#[test]
fn a_gpu_that_does_not_work_is_passed_over_with_the_cause_and_the_remedy() {
    let Some(gpu) = Gpu::emulated() else { return };
    let faults = [
        Fault {
            settings: "",
            variable: "EMULATED_FAULT",
            value: "init",
            warning: &["CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "update the driver"],
        },
        Fault {
            settings: "",
            variable: "DESCANT_NVRTC",
            value: "/nonexistent/libnvrtc.so",
            warning: &["/nonexistent/libnvrtc.so", "pip install nvidia-cuda-nvrtc"],
        },
        Fault {
            settings: "",
            variable: "EMULATED_GPUS",
            value: "70",
            warning: &["sm_70", "use wgpu"],
        },
        Fault {
            settings: "",
            variable: "EMULATED_GPUS",
            value: "130",
            warning: &["cannot compile for sm_130", "install the CUDA toolkit"],
        },
        Fault {
            settings: "",
            variable: "EMULATED_FAULT",
            value: "mma",
            warning: &["its check \"a transformer", "engine selftest"],
        },
        Fault {
            settings: "",
            variable: "EMULATED_MEMORY",
            value: "40000",
            warning: &["budget", "precision = \"q8\""],
        },
        Fault {
            settings: "[devices.cuda]\nmemory = '1 GiB'",
            variable: "EMULATED_MEMORY",
            value: "40000",
            warning: &["no room", "CUDA_ERROR_OUT_OF_MEMORY"],
        },
        Fault {
            settings: "backend = ['cuda:1', 'cpu']",
            variable: "EMULATED_GPUS",
            value: "90",
            warning: &["only 1 device", "engine devices"],
        },
    ];
    for fault in faults {
        let deployment = Deployment::new(fault.settings);
        let server = deployment.serve(gpu, &[(fault.variable, fault.value)]);
        assert_mentions(&only_warning(&server), fault.warning);
        assert_mentions(&server.log(), &["talker is on cpu", "code2wav is on cpu"]);
        let request = json!({"input": "Hi", "max_new_tokens": 2});
        assert_eq!(server.speak(&request).samples().len(), 2 * FRAME);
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

    let deployment = Deployment::new("precision = 'f32'\nstages.talker.backend = 'cuda:0'");
    let server = deployment.serve(gpu, &[gpus]);
    assert_mentions(
        &server.log(),
        &["talker is on cuda:0", "code2wav is on cuda:1"],
    );
    check_short_cases_on(&server);
}

#[test]
fn auto_never_takes_a_software_adapter() {
    let Some(_) = Gpu::wgpu() else { return };
    let adapters = descant_wgpu::list().ok().unwrap();
    for adapter in adapters {
        if adapter.description.ends_with("software") {
            assert!(!adapter.automatic, "{}", adapter.description);
        }
    }

    let kind = descant_runtime::GpuKind {
        name: "wgpu",
        is_plausible: || true,
        list: descant_wgpu::list,
        open: descant_wgpu::open,
    };
    let checkpoint = Folder::checkpoint("tiny-custom");
    let parts = descant_runtime::Registry {
        gpus: vec![kind],
        ..registry()
    };
    let engine = load_with(checkpoint.path(), "", &parts);
    assert!(
        engine
            .schedulers()
            .devices()
            .into_iter()
            .all(|device| !device.backend.describe().contains("software"))
    );
}
