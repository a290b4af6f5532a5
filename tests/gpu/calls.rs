//! What the CUDA backend asks of the driver and of NVRTC.

use super::*;

const TALKER_ON_CUDA: &str =
    "precision = 'f32'\nbackend = 'cpu'\n[models.tts.stages.talker]\nbackend = 'cuda'";

#[test]
fn a_frame_is_one_upload_one_graph_and_one_readback() {
    let Some(gpu) = Gpu::emulated() else { return };
    let deployment = Deployment::new(TALKER_ON_CUDA);
    let case = short_cases().remove(0);
    let server = deployment.serve(gpu, &[]);
    server.speak(&case.request);
    // A frame runs 2 layers of six launches, and then 5 passes over 2 layers of five. Around the
    // layers are 6 heads, with their gathers, angles and samplers.
    let in_layers = 2 * 6 + 10 * 5;
    let launches = *logged_numbers(&deployment.take_calls(), "capture")
        .last()
        .unwrap();
    assert!(
        (in_layers..=in_layers + 45).contains(&launches),
        "{launches} launches in a frame"
    );

    case.check_on(&server);
    // The cached prompt's last page is copied first, in each of the two layers.
    assert_eq!(
        deployment.take_calls(),
        [vec!["copy"; 2], ["write", "replay", "read"].repeat(3)].concat()
    );
}

#[test]
fn capture_and_buckets_change_the_calls_and_not_the_audio() {
    let Some(gpu) = Gpu::emulated() else { return };
    let calls_with = |setting: &str| {
        let deployment = Deployment::new(&format!("{TALKER_ON_CUDA}\n{setting}"));
        let server = deployment.serve(gpu, &[]);
        deployment.take_calls();
        check_short_cases_on(&server);
        deployment.take_calls()
    };
    let uncaptured = calls_with("capture = false");
    assert!(count_calls(&uncaptured, "launch") > 300);
    assert_eq!(count_calls(&uncaptured, "capture"), 0);
    assert_eq!(count_calls(&uncaptured, "replay"), 0);

    for buckets in ["", "buckets = [100]", "buckets = [3, 1, 5]"] {
        let calls = calls_with(buckets);
        assert!(count_calls(&calls, "replay") >= 3);
        for made_under_load in ["capture", "launch", "holds"] {
            assert_eq!(count_calls(&calls, made_under_load), 0, "{buckets}");
        }
    }

    let unprepared = calls_with("buckets = [3, 1, 5]\nprepared_streams = 0");
    assert!(count_calls(&unprepared, "capture") > 0);
}

#[test]
fn a_stage_runs_the_plugins_kernels_or_the_hosts() {
    let Some(gpu) = Gpu::emulated() else { return };
    let [with_plugin, with_host] = ["plugin", "host"].map(|kernels| {
        let deployment = Deployment::new(&format!(
            "precision = 'f32'\nbackend = 'cpu'\n\
             stages.code2wav = {{ backend = 'cuda', kernels = '{kernels}' }}"
        ));
        let server = deployment.serve(gpu, &[]);
        let case = short_cases().remove(1);
        case.check_on(&server);
        *logged_numbers(&deployment.take_calls(), "capture")
            .last()
            .unwrap()
    });
    // Without the plugin's kernels, each of the 12 residual units is four launches, and the last
    // convolution two.
    assert_eq!(with_plugin + 12 * 3 + 1, with_host);
}

struct SelftestRun {
    compiles: usize,
    log: String,
}

#[test]
fn kernels_are_cached_on_disk_and_a_damaged_or_missing_cache_does_no_harm() {
    let Some(gpu) = Gpu::emulated() else { return };
    let deployment = Deployment::new("");
    let selftest = |cache: &str, arch: &str| {
        let mut command = deployment.command(gpu, &["selftest", "--only", "delay"]);
        command
            .env("DESCANT_CACHE", deployment.folder.join(cache))
            .env("EMULATED_GPUS", arch);
        let exit = run(&mut command, b"");
        assert_eq!(exit.code, Some(0), "{}", exit.stderr);
        SelftestRun {
            compiles: count_calls(&deployment.take_calls(), "compile"),
            log: exit.stderr,
        }
    };
    let kernels = selftest("cache", "90").compiles;
    assert!(kernels > 1);
    let cached = selftest("cache", "90");
    assert_eq!(cached.compiles, 0);
    assert_eq!(cached.log, "");

    // A truncated file is compiled again, once.
    let mut entries = std::fs::read_dir(deployment.folder.join("cache/kernels")).unwrap();
    let stored = entries.next().unwrap().unwrap().path();
    let contents = std::fs::read(&stored).unwrap();
    std::fs::write(&stored, &contents[..100]).unwrap();
    assert_eq!(selftest("cache", "90").compiles, 1);
    assert_eq!(selftest("cache", "90").compiles, 0);

    // Another architecture shares no kernel.
    assert_eq!(selftest("cache", "80").compiles, kernels);

    // A folder under a file cannot be made.
    let log = selftest("deploy.toml/cache", "90").log;
    assert_mentions(&log, &["set DESCANT_CACHE"]);
    assert_eq!(log.lines().count(), 1, "{log}");
}
