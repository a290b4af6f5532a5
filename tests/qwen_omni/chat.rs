//! The route, in both of its shapes.

use super::*;

/// Streams a request, and returns its events without the final `[DONE]`.
fn chunks(server: &Server, request: &Value) -> Vec<Value> {
    let response = post(server, &with(request, json!({"stream": true})));
    assert_eq!(response.header("content-type"), "text/event-stream");
    let body = String::from_utf8(response.body).unwrap();
    let events = body
        .strip_suffix("data: [DONE]\n\n")
        .unwrap()
        .split_terminator("\n\n");
    events
        .map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap())
        .collect()
}

/// The value at a JSON pointer in each chunk's delta, where there is one.
fn deltas<'a>(chunks: &'a [Value], pointer: &'a str) -> impl Iterator<Item = &'a Value> {
    chunks
        .iter()
        .filter_map(move |chunk| chunk["choices"][0]["delta"].pointer(pointer))
}

/// Whether a chunk's `audio` has a string of this name that is not empty.
fn has_audio_field(chunk: &Value, name: &str) -> bool {
    let field = &chunk["choices"][0]["delta"]["audio"][name];
    field.as_str().is_some_and(|text| !text.is_empty())
}

fn joined<'a>(texts: impl Iterator<Item = &'a Value>) -> String {
    texts.map(|text| text.as_str().unwrap()).collect()
}

#[test]
fn a_reply_is_in_openais_shape_with_audio_voice_and_else_in_vllm_omnis() {
    let folder = checkpoint();
    let case = case("speech-pad");
    let server = serve(&folder, "");
    let text = case.text.as_deref().unwrap();
    let stored = &case.stored;
    let codes = stored["audio"].values.len() / CODE;
    let assert_is_the_speech =
        |samples: Vec<f32>| assert!(snr(&stored["audio"].values, &samples) > 50.0);

    let whole = post(&server, &case.request).json();
    let choice = &whole["choices"][0];
    let usage = &whole["usage"];
    assert!(choice["message"]["content"].is_null());
    assert_eq!(choice["message"]["audio"]["transcript"], text);
    assert_eq!(whole["object"], "chat.completion");
    assert_eq!(whole["model"], "omni");
    assert_eq!(choice["finish_reason"], case.finish_reason);
    assert_eq!(usage["prompt_tokens"], stored["prompt_ids"].values.len());
    assert_eq!(usage["completion_tokens"], 12 + codes);
    assert_eq!(
        usage["completion_tokens_details"],
        json!({"text_tokens": 12, "audio_tokens": codes})
    );
    assert_is_the_speech(samples_of(
        &choice["message"]["audio"]["data"],
        WAV_HEADER_BYTES,
    ));

    let more = json!({
        "audio": {"voice": "M02", "format": "pcm16"},
        "stream_options": {"include_usage": true},
    });
    let stream = chunks(&server, &with(&case.request, more));
    assert_eq!(joined(deltas(&stream, "/audio/transcript")), text);
    assert_eq!(deltas(&stream, "/content").count(), 0);
    assert_is_the_speech(
        deltas(&stream, "/audio/data")
            .flat_map(|data| samples_of(data, 0))
            .collect(),
    );
    let ends = stream
        .iter()
        .position(|chunk| chunk["choices"][0]["finish_reason"] == "length");
    assert_eq!(ends, Some(stream.len() - 2));
    assert_eq!(stream[stream.len() - 1]["usage"], *usage);

    let other = with(
        &case.request,
        json!({"audio": null, "modalities": null, "speaker": "ethan"}),
    );
    let choice = &post(&server, &other).json()["choices"][0];
    assert_eq!(choice["message"]["content"], text);
    assert_eq!(choice["audio_metadata"]["frame_count"], codes * CODE);
    let (audio_chunks, text_chunks): (Vec<_>, Vec<_>) = chunks(&server, &other)
        .into_iter()
        .partition(|chunk| chunk["modality"] == "audio");
    assert_eq!(joined(deltas(&text_chunks, "/content")), text);
    assert_is_the_speech(
        deltas(&audio_chunks, "/content")
            .flat_map(|file| samples_of(file, WAV_HEADER_BYTES))
            .collect(),
    );

    let plain = with(&case.request, json!({"audio": null, "modalities": null}));
    assert_eq!(
        post(&server, &plain).json()["choices"][0]["message"],
        json!({"role": "assistant", "content": text})
    );
}

#[test]
fn speech_starts_before_the_text_ends_and_its_id_stands_for_its_words() {
    let folder = checkpoint();
    let server = serve(
        &folder,
        &format!("{QUICK}\n[server]\nchat_shape = 'openai'"),
    );
    let long = json!({
        "modalities": ["text", "audio"],
        "max_tokens": 400,
        "max_audio_tokens": 60,
        "ignore_eos": true,
    });
    let stream = chunks(&server, &with(&asking(json!("Hello")), long));
    let first_audio = stream
        .iter()
        .position(|chunk| has_audio_field(chunk, "data"));
    let last_text = stream
        .iter()
        .rposition(|chunk| has_audio_field(chunk, "transcript"));
    assert!(first_audio.unwrap() < last_text.unwrap());

    let next = |turn: Value| {
        let messages = json!([
            {"role": "user", "content": "Hello"},
            turn,
            {"role": "user", "content": "And?"},
        ]);
        post(
            &server,
            &json!({"messages": messages, "max_completion_tokens": 4}),
        )
    };
    let id = joined(deltas(&stream, "/audio/id"));
    let transcript = joined(deltas(&stream, "/audio/transcript"));
    let by_id = next(json!({"role": "assistant", "audio": {"id": id}})).json();
    let by_text = next(json!({"role": "assistant", "content": transcript})).json();
    assert_eq!(by_id["choices"], by_text["choices"]);
    assert_eq!(by_id["usage"], by_text["usage"]);
    assert_eq!(by_id["usage"]["completion_tokens"], 4);
    next(json!({"role": "assistant", "audio": {"id": "audio_0"}}))
        .error(400, Some("messages[1].audio.id"));
}

#[test]
fn an_unanswerable_chat_is_refused_by_its_field() {
    let folder = checkpoint();
    let speaker = Folder::checkpoint("tiny-custom");
    let server = serve(
        &folder,
        &format!("{QUICK}\n[models.tts]\ncheckpoint = {:?}", speaker.path()),
    );
    let second = |message: Value| json!({"messages": [{"role": "user", "content": "Hi"}, message]});
    let part = |part: Value| {
        second(json!({"role": "user", "content": [{"type": "text", "text": "See"}, part]}))
    };
    for (more, field, words) in [
        (json!({"messages": null}), "messages", "missing"),
        (json!({"messages": []}), "messages", "at least one"),
        (
            second(json!({"role": "tool", "content": "1"})),
            "messages[1].role",
            "assistant",
        ),
        (second(json!("Hi")), "messages[1].role", "assistant"),
        (
            second(json!({"role": "user"})),
            "messages[1].content",
            "a string or a list",
        ),
        (
            second(json!({"role": "user", "content": "x ".repeat(40_000)})),
            "messages",
            "context holds 32768",
        ),
        (
            part(json!({"type": "file"})),
            "messages[1].content[1].type",
            "video_url",
        ),
        (
            part(json!({"type": "image_url", "image_url": {}})),
            "messages[1].content[1]",
            "image_url.url",
        ),
        (
            part(json!({"type": "image_url", "image_url": {"url": "file:///no/such.png"}})),
            "messages[1].content[1]",
            "allowed_media_dirs",
        ),
        (
            part(json!({"type": "input_audio", "input_audio": {"data": "AAAA"}})),
            "messages[1].content[1]",
            "audio",
        ),
        (
            json!({"audio": {"voice": "nobody"}}),
            "voice",
            "Chelsie, Ethan",
        ),
        (
            json!({"audio": {"voice": "Ethan", "format": "wma"}}),
            "audio.format",
            "pcm16",
        ),
        (json!({"modalities": ["image"]}), "modalities", "audio"),
        (json!({"ref_audio": "AAAA"}), "ref_audio", "cloning"),
        (json!({"max_tokens": 0}), "max_tokens", "from 1"),
        (json!({"stop": [1]}), "stop", "strings"),
        (
            json!({"logit_bias": {"1024": 1}}),
            "logit_bias",
            "below 1024",
        ),
        (json!({"n": 2}), "n", "must be 1"),
        (json!({"tools": [{}]}), "tools", "not supported"),
        (json!({"model": "tts"}), "model", "/v1/audio/speech"),
    ] {
        for stream in [false, true] {
            let request = with(
                &with(&asking(json!("Hi")), json!({"stream": stream})),
                more.clone(),
            );
            assert_mentions(&post(&server, &request).error(400, Some(field)), &[words]);
        }
    }
    let wrong_route = server.speak(&json!({"model": "omni", "input": "Hi"}));
    assert_mentions(&wrong_route.error(400, Some("model")), &[ROUTE]);
    // Each route's default is the first model that it suits.
    let spoken = server.speak(&json!({"input": "Hi", "max_new_tokens": 2}));
    assert_eq!(spoken.samples().len(), 2 * FRAME);
}

#[test]
fn temperature_is_the_texts_alone_and_cut_speech_is_reported() {
    let folder = checkpoint();
    let server = serve(&folder, QUICK);
    let mut request = case("speech-end").request;
    request["extra_params"] = json!({"max_audio_tokens": 3});
    let choice = |more: Value| post(&server, &with(&request, more)).json()["choices"][0].take();
    let speech = |more: Value| choice(more)["message"]["audio"]["data"].take();
    let at_zero = speech(json!({"temperature": 0}));
    assert!(at_zero == speech(json!({"temperature": 0, "talker_temperature": 0.9})));
    assert!(at_zero != speech(json!({"temperature": 0, "talker_temperature": 0})));

    assert_eq!(
        choice(json!({"modalities": ["text"]}))["finish_reason"],
        "stop"
    );
    assert_eq!(
        choice(json!({"talker_temperature": 0}))["finish_reason"],
        "length"
    );
}

#[test]
fn the_models_own_speech_follows_loudness() {
    let folder = checkpoint();
    let case = case("speech-pad");
    let fields = json!({"audio": {"voice": "M02", "format": "pcm16"}, "loudness": -35});
    let reply = post(&serve(&folder, ""), &with(&case.request, fields)).json();
    let samples = samples_of(&reply["choices"][0]["message"]["audio"]["data"], 0);
    assert_eq!(samples.len(), case.stored["audio"].values.len());
    let lufs = descant_audio::integrated_loudness(&samples, 24_000).unwrap();
    assert!((lufs + 35.0).abs() < 0.5, "{lufs} LUFS");
}
