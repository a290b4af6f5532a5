//! The field `word_timestamps`. The toy says two characters in each millisecond.

use serde_json::{Value, json};

use crate::plugins::{serve_toy, toy_deployment, toy_text};
use crate::support::*;
use crate::transcription::EARS;
use crate::{moss_tts, qwen_omni};

/// The toy's recogniser counts a space as a part of the word after it.
const TEXT: &str = "Lighthouse keepers sleep little. Seagulls shout early.";

fn timed(text: &str) -> Value {
    json!({"input": text, "word_timestamps": true})
}

fn words(times: &[(&str, u64, u64)]) -> Value {
    let word = |&(word, start, end)| json!({"word": word, "start_ms": start, "end_ms": end});
    times.iter().map(word).collect()
}

fn header_words(reply: &Response) -> Value {
    assert_eq!(
        reply.status,
        200,
        "{}",
        String::from_utf8_lossy(&reply.body)
    );
    serde_json::from_str(reply.header("x-word-timestamps")).unwrap()
}

fn texts_of(words: &Value) -> Vec<&str> {
    let words = words.as_array().unwrap().iter();
    words.map(|word| word["word"].as_str().unwrap()).collect()
}

#[test]
fn a_whole_reply_has_the_written_words_in_a_header() {
    let (server, _folder) = serve_toy("", &format!("{EARS}[lexicon]\nSQL = 'ess queue ell'"));
    let reply = server.speak(&timed("Lighthouse SQL [pause 1s] Seagulls shout"));
    let expected = [
        ("Lighthouse", 0, 5),
        ("SQL", 5, 12),
        ("Seagulls", 1012, 1016),
        ("shout", 1016, 1019),
    ];
    assert_eq!(header_words(&reply), words(&expected));

    // MP3 is otherwise sent as a raw stream, whose headers come before the words are known.
    let mp3 = server.speak(&with(&timed(TEXT), json!({"response_format": "mp3"})));
    assert_eq!(texts_of(&header_words(&mp3)).join(" "), TEXT);
    let raw = server.speak(&with(&timed(TEXT), json!({"stream_format": "audio"})));
    assert_mentions(&raw.error(400, Some("word_timestamps")), &["sse"]);
}

#[test]
fn with_no_recogniser_the_error_says_how_to_add_one() {
    let (server, _folder) = serve_toy("", "");
    let error = server
        .speak(&timed(TEXT))
        .error(400, Some("word_timestamps"));
    assert_mentions(&error, &["[models.whisper]"]);
}

#[test]
fn the_times_follow_the_speed() {
    let (server, _folder) = serve_toy("", EARS);
    let text = format!("{} {}", "ab".repeat(500), "cd".repeat(500));
    let reply = server.speak(&with(
        &timed(&text),
        json!({"speed": 0.5, "split_granularity": "none"}),
    ));
    let second_word = &header_words(&reply)[1];
    assert!(
        second_word["start_ms"].as_u64().unwrap().abs_diff(1000) <= 2,
        "{second_word}"
    );
    assert!(
        second_word["end_ms"].as_u64().unwrap().abs_diff(2000) <= 2,
        "{second_word}"
    );
}

#[test]
fn too_many_words_for_a_header_are_omitted_and_come_in_json() {
    let (server, _folder) = serve_toy("", EARS);
    let request = timed(&format!("{TEXT} ").repeat(30));
    let reply = server.speak(&request);
    assert_eq!(reply.header("x-word-timestamps"), "");
    assert_mentions(
        reply.header("x-word-timestamps-omitted"),
        &["oversize; bytes=", "; limit=4096"],
    );
    let json = server
        .speak(&with(&request, json!({"subtitle_format": "vtt"})))
        .json();
    assert_eq!(texts_of(&json["word_timestamps"]).len(), 30 * 7);
}

#[test]
fn events_give_each_segments_words_and_subtitles_are_cut_by_them() {
    let (server, _folder) = serve_toy("", EARS);
    let fields = json!({"stream": true, "subtitle_format": "srt", "subtitle_line_length": 18, "subtitle_lines": 1});
    let events = server.speak(&with(&timed(TEXT), fields)).events();
    let of_segments: Vec<_> = events
        .iter()
        .filter(|event| event["type"] == "speech.audio.words")
        .collect();
    assert_eq!(of_segments.len(), 2);
    let second = words(&[("Seagulls", 16, 20), ("shout", 20, 23), ("early.", 23, 27)]);
    assert_eq!(of_segments[1]["word_timestamps"], second);

    let done = events.last().unwrap();
    assert_eq!(texts_of(&done["word_timestamps"]).join(" "), TEXT);
    assert_eq!(
        done["segments"][0],
        json!({"start": 0.0, "end": 0.009, "text": "Lighthouse keepers"})
    );
    assert_eq!(done["segments"][1]["text"], "sleep little.");
}

#[test]
fn the_websocket_sends_chunks_and_then_each_sentences_words() {
    let (server, _folder) = serve_toy("", EARS);
    let mut socket = WebSocket::open(&server, STREAM);
    socket.send(
        "session.config",
        json!({"word_timestamps": true, "response_format": "mp3"}),
    );
    assert_mentions(
        &socket.last("error").to_string(),
        &["word_timestamps", "pcm"],
    );

    let config = json!({"word_timestamps": true, "stream_audio": true, "sample_rate": 8000});
    socket.send("session.config", config);
    let (binary, messages) = socket.utter([TEXT]);
    assert!(binary.is_empty());
    let is_of_second =
        |message: &&Value| message["type"] == "audio.chunk" && message["sentence_index"] == 1;
    let mut chunks: Vec<_> = messages.iter().filter(is_of_second).collect();
    let last = chunks.pop().unwrap();
    assert_eq!(last["audio_b64"], "");
    assert_eq!(
        last["timestamps"],
        words(&[("Seagulls", 0, 4), ("shout", 4, 7), ("early.", 7, 11)])
    );

    let mut audio = Vec::new();
    let mut time = &json!(0);
    for (id, chunk) in chunks.iter().enumerate() {
        assert_eq!(chunk["chunk_id"], id);
        assert_eq!(&chunk["chunk_start_ms"], time);
        assert_eq!(chunk["timestamps"], Value::Null);
        time = &chunk["chunk_end_ms"];
        audio.extend(from_base64(&chunk["audio_b64"]));
    }
    assert_eq!(time, 11);
    assert_eq!(toy_text(&floats(&audio)), "Seagulls shout early.");
}

/// Seeded weights say no words, so this shows only that each word gets a time inside the audio.
#[test]
fn other_families_have_word_times_and_a_sound_effect_has_a_warning() {
    let qwen = Folder::checkpoint("tiny-custom");
    let effects = moss_tts::KIT.checkpoint("tiny-soundeffect");
    let omni = qwen_omni::checkpoint();
    let models = format!(
        "{EARS}[models.qwen]\ncheckpoint = {:?}\n[models.effects]\ncheckpoint = {:?}\n\
         [models.omni]\ncheckpoint = {:?}\n{}",
        qwen.path(),
        effects.path(),
        omni.path(),
        qwen_omni::QUICK,
    );
    let folder = Folder::empty();
    let server = Server::start(&["--config", &toy_deployment(&folder, &models)]);
    let short =
        json!({"seed": 1, "max_new_tokens": 5, "ignore_eos": true, "word_timestamps": true});

    let reply = server.speak(&with(
        &short,
        json!({"model": "qwen", "input": "Tea for two."}),
    ));
    let times = header_words(&reply);
    assert_eq!(texts_of(&times), ["Tea", "for", "two."]);
    assert!(
        (1..=400).contains(&times[2]["end_ms"].as_u64().unwrap()),
        "{times}"
    );

    let reply = server.speak(&with(
        &short,
        json!({"model": "effects", "input": "", "ambient_sound": "Rain."}),
    ));
    assert_mentions(reply.header("x-warning"), &["no word timestamps"]);

    let chat = with(
        &qwen_omni::case("speech-end").request,
        json!({"model": "omni", "word_timestamps": true}),
    );
    let reply = qwen_omni::post(&server, &chat).json();
    let message = &reply["choices"][0]["message"];
    let text = message["content"]
        .as_str()
        .or(message["audio"]["transcript"].as_str())
        .unwrap();
    let spoken = texts_of(&reply["word_timestamps"]);
    assert!(
        !spoken.is_empty() && spoken.iter().all(|word| text.contains(word)),
        "{spoken:?} of {text:?}"
    );
}
