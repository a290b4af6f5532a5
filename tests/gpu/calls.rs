//! What the CUDA backend asks of the driver and of NVRTC.

use super::*;

const TALKER_ON_CUDA: &str =
    "precision = 'f32'\nbackend = 'cpu'\n[models.tts.stages.talker]\nbackend = 'cuda'";

#[test]
fn a_frame_is_one_upload_one_graph_and_one_readback() {
    let Some(gpu) = Gpu::emulated() else { return };
    let (site, case) = (Site::new(TALKER_ON_CUDA), short_cases().remove(0));
    let server = site.serve(gpu, &[]);
    server.speak(&case.request);
    // 2 layers, and 5 passes over 2 more. Around them are 6 heads with their gathers, angles and samplers.
    let (launches, layers) = (*figures(&site.calls(), "capture").last().unwrap(), 12);
    assert!(
        (6 * layers..=6 * layers + 45).contains(&launches),
        "{launches} launches in a frame"
    );

    case.assert_is(&server.speak(&case.request).samples());
    // The cached prompt's last page is copied first, in each of the two layers.
    assert_eq!(
        site.calls(),
        [vec!["copy"; 2], ["write", "replay", "read"].repeat(3)].concat()
    );
}

#[test]
fn capture_and_buckets_change_the_calls_and_not_the_audio() {
    let Some(gpu) = Gpu::emulated() else { return };
    let calls_with = |setting: &str| {
        let site = Site::new(&format!("{TALKER_ON_CUDA}\n{setting}"));
        let server = site.serve(gpu, &[]);
        site.calls();
        concurrently(short_cases(), |case| {
            case.assert_is(&server.speak(&case.request).samples())
        });
        site.calls()
    };
    let uncaptured = calls_with("capture = false");
    assert!(
        count(&uncaptured, "launch") > 300
            && count(&uncaptured, "capture") + count(&uncaptured, "replay") == 0
    );
    // The warm-up has captured the only bucket.
    let one_bucket = calls_with("buckets = [100]");
    assert!(
        count(&one_bucket, "replay") >= 3
            && count(&one_bucket, "capture") + count(&one_bucket, "launch") == 0
    );
    assert!(count(&calls_with("buckets = [3, 1, 5]"), "capture") > 0);
}

#[test]
fn a_stage_runs_the_plugins_kernels_or_the_hosts() {
    let Some(gpu) = Gpu::emulated() else { return };
    let launches = ["plugin", "host"].map(|kernels| {
        let site = Site::new(&format!(
            "precision = 'f32'\nbackend = 'cpu'\nstages.code2wav = {{ backend = 'cuda', kernels = '{kernels}' }}"
        ));
        let (server, case) = (site.serve(gpu, &[]), short_cases().remove(1));
        case.assert_is(&server.speak(&case.request).samples());
        *figures(&site.calls(), "capture").last().unwrap()
    });
    // Without the plugin's kernel, each of the 25 snake-convolutions is two launches.
    assert_eq!(launches[0] + 25, launches[1]);
}

#[test]
fn kernels_are_cached_on_disk_and_a_damaged_or_missing_cache_does_no_harm() {
    let Some(gpu) = Gpu::emulated() else { return };
    let site = Site::new("");
    let compiled = |cache: &str, arch: &str| {
        let mut command = site.command(gpu, &["selftest", "--only", "delay"]);
        let exit = run(
            command
                .env("DESCANT_CACHE", site.0.join(cache))
                .env("EMULATED_GPUS", arch),
            b"",
        );
        assert_eq!(exit.code, Some(0), "{}", exit.stderr);
        (count(&site.calls(), "compile"), exit.stderr)
    };
    let kernels = compiled("cache", "90").0;
    assert!(kernels > 1);
    assert_eq!(compiled("cache", "90"), (0, String::new()));

    let stored = std::fs::read_dir(site.0.join("cache/kernels"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    std::fs::write(&stored, &std::fs::read(&stored).unwrap()[..100]).unwrap();
    assert_eq!(
        [
            compiled("cache", "90").0,
            compiled("cache", "90").0,
            compiled("cache", "80").0
        ],
        [1, 0, kernels]
    );

    let (_, log) = compiled("deploy.toml/cache", "90");
    assert!(
        log.contains("set DESCANT_CACHE") && log.lines().count() == 1,
        "{log}"
    );
}
