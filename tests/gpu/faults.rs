//! What a full, lost or failing device does to its requests, and to the server.

use std::sync::atomic::Ordering::SeqCst;

use plugin_api::ErrorKind;

use super::*;

/// Its prompt is longer than the warm-up's, so buffers must grow for it.
fn long_request() -> Value {
    json!({"input": "7".repeat(200), "max_new_tokens": 2, "ignore_eos": true})
}

#[test]
fn a_full_device_is_busy_and_a_lost_one_is_lost() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let (engine, watch) = watched::load(&checkpoint);
    let failure = || {
        start(&engine, &long_request(), false)
            .collect()
            .unwrap_err()
    };

    watch.is_full.store(true, SeqCst);
    assert_eq!(failure().kind, ErrorKind::Busy);
    assert!(engine.without_lost_devices().is_none());

    watch.is_lost.store(true, SeqCst);
    assert_eq!(failure().kind, ErrorKind::Failed);
    assert!(engine.without_lost_devices().is_some());
}

#[test]
fn a_lane_that_could_not_be_cleared_is_cleared_by_the_next_call() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let (engine, watch) = watched::load(&checkpoint);
    engine.prepare_for_streams();
    watch.fails_to_clear_once.store(true, SeqCst);
    start(&engine, &long_request(), false).collect().unwrap();
    eventually("a lane is not cleared", || {
        !watch.fails_to_clear_once.load(SeqCst)
    });
    start(&engine, &long_request(), false).collect().unwrap();
}

#[test]
fn a_server_that_chose_its_gpu_exits_when_that_stays_lost() {
    let Some(gpu) = Gpu::emulated() else { return };
    let deployment = Deployment::new("precision = 'f32'");
    let mut server = deployment.serve(gpu, &[("EMULATED_LOSS", &deployment.folder.join("lost"))]);
    assert_mentions(&server.log(), &["talker is on cuda:0"]);
    deployment.folder.write("lost", "");
    server.speak(&short_cases()[0].request).error(500, None);
    assert_eq!(server.exit_code(), Some(1));
    assert_mentions(&server.log(), &["cuda:0 is lost", "start the server again"]);
    assert!(!server.log().contains("is on cpu"));
}
