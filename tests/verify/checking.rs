//! The field `verify`, with a toy that leaves words out.

use serde_json::{Value, json};

use super::{FOUR_COMMAS, ONE_COMMA};
use crate::plugins::{serve_toy, toy_deployment, toy_text};
use crate::qwen_omni::post;
use crate::support::*;
use crate::transcription::EARS;

fn stumbling(text: &str) -> Value {
    json!({"input": text, "stumbles": true, "seed": 0, "verify": true})
}

fn failed_segments(reply: &Response) -> Value {
    serde_json::from_str(reply.header("x-failed-segments")).unwrap()
}

#[test]
fn a_segment_that_skips_words_is_made_again_and_a_good_one_is_not() {
    let (server, _folder) = serve_toy("", EARS);
    let unchecked = server.speak(&with(&stumbling(ONE_COMMA), json!({"verify": false})));
    assert_eq!(toy_text(&unchecked.samples()), "The ferry leaves");
    assert_eq!(unchecked.header("x-verify-retries"), "");

    for (seed, retries) in [(0, "1"), (1, "0")] {
        let reply = server.speak(&with(&stumbling(ONE_COMMA), json!({"seed": seed})));
        assert_eq!(toy_text(&reply.samples()), ONE_COMMA);
        assert_eq!(reply.header("x-verify-retries"), retries);
        assert_eq!(failed_segments(&reply), json!([]));
    }

    // A stream sends nothing of the try that has failed.
    let streamed = server.speak(&with(
        &stumbling(ONE_COMMA),
        json!({"stream_format": "audio"}),
    ));
    assert_eq!(toy_text(&streamed.samples()), ONE_COMMA);
    assert_eq!(server.metric("descant_verified_segments_total"), 3.0);
    assert_eq!(server.metric("descant_verify_retries_total"), 2.0);
    assert_eq!(server.metric("descant_failed_segments_total"), 0.0);
    server.assert_drains();
}

#[test]
fn the_best_try_is_sent_and_the_reply_reports_it() {
    let (server, _folder) = serve_toy("", EARS);
    let text = format!("All is well here. {FOUR_COMMAS} So it ends.");
    let request = with(
        &stumbling(&text),
        json!({"split_granularity": "sentence", "seed": 2}),
    );

    // The three tries stop at the third, the fourth and the first comma.
    let best = "Apples, oranges, bananas, cherries";
    let reply = server.speak(&request);
    assert_eq!(
        toy_text(&reply.samples()),
        format!("All is well here.{best}So it ends.")
    );
    assert_eq!(reply.header("x-verify-retries"), "2");
    let expected = json!([{
        "segment": 2, "text": FOUR_COMMAS, "heard": best, "fault": "skip", "start_ms": 9, "end_ms": 26,
    }]);
    assert_eq!(failed_segments(&reply), expected);

    let events = server
        .speak(&with(&request, json!({"stream": true})))
        .events();
    assert_eq!(events.last().unwrap()["failed_segments"], expected);
    let subtitled = server.speak(&with(&request, json!({"subtitle_format": "srt"})));
    assert_eq!(subtitled.json()["failed_segments"], expected);
    // MP3 is otherwise sent as a raw stream, which has no place for a report.
    let mp3 = server.speak(&with(&request, json!({"response_format": "mp3"})));
    assert_eq!(failed_segments(&mp3), expected);

    let once = server.speak(&with(&request, json!({"verify_tries": 1})));
    assert_eq!(once.header("x-verify-retries"), "0");
    assert_eq!(
        failed_segments(&once)[0]["heard"],
        "Apples, oranges, bananas"
    );
}

#[test]
fn a_live_text_is_checked_sentence_by_sentence() {
    let (server, _folder) = serve_toy("", &format!("options.takes_live_text = true\n{EARS}"));
    let mut socket = WebSocket::open(&server, STREAM);
    let config = json!({"stream_audio": true, "sample_rate": 8000});
    socket.send("session.config", with(&stumbling(""), config));
    let (audio, messages) = socket.utter([ONE_COMMA, " ", FOUR_COMMAS]);
    assert_eq!(
        toy_text(&floats(&audio)),
        format!("{ONE_COMMA}Apples, oranges, bananas")
    );
    let done = messages.last().unwrap();
    assert_eq!(done["verify_retries"], 3);
    assert_eq!(done["failed_segments"][0]["text"], FOUR_COMMAS);
}

#[test]
fn the_deploy_option_is_the_default_for_a_model_and_its_pipelines() {
    let chat = "[models.echo]\ncheckpoint = 'toy'\noptions.chats = true\n\
        [pipelines.talk]\nsteps = ['echo', 'toy']";
    let (server, _folder) = serve_toy("", &format!("verify = true\n{EARS}{chat}"));
    let spoken = |verify: Value| {
        let reply = server.speak(&with(&stumbling(ONE_COMMA), json!({"verify": verify})));
        toy_text(&reply.samples())
    };
    assert_eq!(spoken(Value::Null), ONE_COMMA);
    assert_eq!(spoken(json!(false)), "The ferry leaves");

    let messages = json!([{"role": "user", "content": ONE_COMMA}]);
    let reply = post(
        &server,
        &json!({"messages": messages, "modalities": ["text", "audio"]}),
    );
    assert_eq!(reply.json()["verify_retries"], 0);
    assert_eq!(reply.json()["failed_segments"], json!([]));
}

#[test]
fn a_deployment_that_verifies_with_no_recogniser_is_refused() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, "verify = true");
    for command in [&["check"][..], &["serve", "--listen", "127.0.0.1:0"]] {
        let error = fails(engine(command).args(["--config", &config]));
        assert_mentions(&error, &["deploy.toml", "verify", "[models.whisper]"]);
    }
}

#[test]
fn a_language_that_the_recogniser_lacks_is_sent_unchecked_with_a_warning() {
    let (server, _folder) = serve_toy("", EARS);
    let reply = server.speak(&with(&stumbling(ONE_COMMA), json!({"language": "German"})));
    assert_eq!(toy_text(&reply.samples()), "The ferry leaves");
    assert_mentions(reply.header("x-warning"), &["not verified", "German"]);
    assert_eq!(reply.header("x-failed-segments"), "");
}
