//! Bad recordings and forms are refused before any work is done, with their cause.

use super::*;
use crate::plugins::serve_toy;
use crate::support::*;

#[test]
fn an_empty_cut_long_or_other_file_is_refused_even_in_a_stream() {
    let (server, _folder) = serve_toy("max_recording_seconds = 1", EARS);
    let good = toy_wav("Some words. More words.");
    let compressed = |name| {
        let path = repository().join("engine/crates/audio/fixtures").join(name);
        std::fs::read(path).unwrap()
    };
    let cases = [
        (Vec::new(), "is empty"),
        (toy_wav(""), "is empty"),
        (good[..good.len() - 9].to_vec(), "is cut short"),
        (compressed("sweep.m4a")[..5000].to_vec(), "is cut short"),
        (b"<html>Not found</html>".to_vec(), "is not WAV"),
        (toy_wav(&"Over. ".repeat(400)), "the limit of 1 s"),
        (compressed("sweep.opus"), "the limit of 1 s"),
    ];
    for (file, cause) in cases {
        for stream in ["false", "true"] {
            let reply = transcribe(&server, &file, &[("stream", stream)]);
            assert_mentions(&reply.error(400, Some("file")), &[cause]);
        }
    }
    assert_eq!(transcribe(&server, &good, &[]).status, 200);
    server.assert_drains();
}

#[test]
fn a_bad_field_is_named() {
    let (server, _folder) = serve_toy("", EARS);
    let file = toy_wav("Hello.");
    for (name, value, cause) in [
        ("language", "Klingon", "valid values: en, fr"),
        ("language", "de", "valid values: en, fr"),
        ("temperature", "1.5", "from 0 to 1"),
        ("temperature", "nan", "from 0 to 1"),
        ("response_format", "diarized_json", "verbose_json"),
        ("timestamp_granularities[]", "letter", "segment, word"),
        ("timestamp_granularities[]", "word", "verbose_json"),
        ("stream", "maybe", "true or false"),
        ("include[]", "logprobs", "not supported"),
        ("file", "again", "twice"),
    ] {
        let reply = transcribe(&server, &file, &[(name, value)]);
        let param = name.trim_end_matches("[]");
        assert_mentions(&reply.error(400, Some(param)), &[cause]);
    }
    let timed_stream = [("stream", "true"), ("response_format", "srt")];
    transcribe(&server, &file, &timed_stream).error(400, Some("stream"));
    server.assert_drains();
}

#[test]
fn a_bad_form_is_explained() {
    let (server, _folder) = serve_toy("", EARS);
    let post = |body: &[u8]| server.ask("POST", TRANSCRIPTIONS, &[FORM], body);
    let error = server.post(TRANSCRIPTIONS, b"{}").error(400, None);
    assert_mentions(&error, &["multipart/form-data"]);
    post(&form(&[("model", b"whisper-1")])).error(400, Some("file"));
    let whole = form_of(&toy_wav("Hello."), &[]);
    let error = post(&whole[..whole.len() - 20]).error(400, None);
    assert_mentions(&error, &["cut short"]);
    let error = post(&vec![b'x'; 5 << 20]).error(413, None);
    assert_mentions(&error, &["in the part `file`"]);
    server.assert_drains();
}

#[test]
fn an_upload_is_limited_by_its_own_setting_and_by_the_servers_memory() {
    let megabyte = toy_wav(&"\0".repeat(1 << 17));
    for setting in ["max_recording_size", "buffer_memory"] {
        let (server, _folder) = serve_toy(&format!("{setting} = '1 MiB'"), EARS);
        let error = transcribe(&server, &megabyte, &[]).error(413, None);
        assert_mentions(&error, &["1048576 bytes", setting]);
        let three_quarters = toy_wav(&"\0".repeat(3 << 15));
        assert_eq!(transcribe(&server, &three_quarters, &[]).status, 200);
        server.assert_drains();
    }
}

#[test]
fn a_server_with_no_recogniser_says_how_to_add_one() {
    let (server, _folder) = serve_toy("", "");
    let reply = transcribe(&server, &toy_wav("Hello."), &[("model", "whisper-1")]);
    assert_mentions(&reply.error(400, Some("file")), &["[models.whisper]"]);
}
