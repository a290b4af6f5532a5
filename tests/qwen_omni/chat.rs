//! The route, in both of its shapes.

use super::*;

/// Without the final `[DONE]`.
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

fn deltas<'a>(chunks: &'a [Value], pointer: &'a str) -> impl Iterator<Item = &'a Value> {
    chunks
        .iter()
        .filter_map(move |chunk| chunk["choices"][0]["delta"].pointer(pointer))
}

fn joined<'a>(texts: impl Iterator<Item = &'a Value>) -> String {
    texts.map(|text| text.as_str().unwrap()).collect()
}

#[test]
fn a_reply_is_in_openais_shape_with_audio_voice_and_else_in_vllm_omnis() {
    let (folder, case) = (checkpoint(), case("speech-pad"));
    let (server, text, stored) = (
        serve(&folder, ""),
        case.text.as_deref().unwrap(),
        &case.stored,
    );
    let codes = stored["audio"].values.len() / CODE;
    let is_the_speech = |samples: Vec<f32>| assert!(snr(&stored["audio"].values, &samples) > 50.0);

    let whole = post(&server, &case.request).json();
    let (choice, usage) = (&whole["choices"][0], &whole["usage"]);
    assert!(
        choice["message"]["content"].is_null() && choice["message"]["audio"]["transcript"] == text
    );
    assert!(
        whole["object"] == "chat.completion"
            && whole["model"] == "omni"
            && choice["finish_reason"] == case.finish_reason
    );
    assert!(
        usage["prompt_tokens"] == stored["prompt_ids"].values.len()
            && usage["completion_tokens"] == 12 + codes
    );
    assert_eq!(
        usage["completion_tokens_details"],
        json!({"text_tokens": 12, "audio_tokens": codes})
    );
    is_the_speech(samples_of(&choice["message"]["audio"]["data"], 44));

    let more = json!({"audio": {"voice": "M02", "format": "pcm16"}, "stream_options": {"include_usage": true}});
    let stream = chunks(&server, &with(&case.request, more));
    assert!(
        joined(deltas(&stream, "/audio/transcript")) == text
            && deltas(&stream, "/content").count() == 0
    );
    is_the_speech(
        deltas(&stream, "/audio/data")
            .flat_map(|data| samples_of(data, 0))
            .collect(),
    );
    let ends = stream
        .iter()
        .position(|chunk| chunk["choices"][0]["finish_reason"] == "length");
    assert!(ends == Some(stream.len() - 2) && stream[stream.len() - 1]["usage"] == *usage);

    let other = with(
        &case.request,
        json!({"audio": null, "modalities": null, "speaker": "ethan"}),
    );
    let choice = &post(&server, &other).json()["choices"][0];
    assert!(
        choice["message"]["content"] == text
            && choice["audio_metadata"]["frame_count"] == codes * CODE
    );
    let (sounds, words): (Vec<_>, Vec<_>) = chunks(&server, &other)
        .into_iter()
        .partition(|chunk| chunk["modality"] == "audio");
    assert_eq!(joined(deltas(&words, "/content")), text);
    is_the_speech(
        deltas(&sounds, "/content")
            .flat_map(|file| samples_of(file, 44))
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
    let long = json!({"modalities": ["text", "audio"], "max_tokens": 400, "max_audio_tokens": 60, "ignore_eos": true});
    let stream = chunks(&server, &with(&asking(json!("Hello")), long));
    let has = |name: &'static str| {
        move |chunk: &Value| {
            chunk["choices"][0]["delta"]["audio"][name]
                .as_str()
                .is_some_and(|text| !text.is_empty())
        }
    };
    assert!(
        stream.iter().position(has("data")).unwrap()
            < stream.iter().rposition(has("transcript")).unwrap()
    );

    let next = |turn: Value| {
        let messages = json!([{"role": "user", "content": "Hello"}, turn, {"role": "user", "content": "And?"}]);
        post(
            &server,
            &json!({"messages": messages, "max_completion_tokens": 4}),
        )
    };
    let by_id =
        next(json!({"role": "assistant", "audio": {"id": joined(deltas(&stream, "/audio/id"))}}))
            .json();
    let by_text =
        next(json!({"role": "assistant", "content": joined(deltas(&stream, "/audio/transcript"))}))
            .json();
    assert!(
        by_id["choices"] == by_text["choices"]
            && by_id["usage"] == by_text["usage"]
            && by_id["usage"]["completion_tokens"] == 4
    );
    next(json!({"role": "assistant", "audio": {"id": "audio_0"}}))
        .error(400, Some("messages[1].audio.id"));
}

#[test]
fn what_cannot_be_answered_is_refused_by_its_field() {
    let (folder, speaker) = (checkpoint(), Folder::checkpoint("tiny-custom"));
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
    assert_mentions(
        &server
            .speak(&json!({"model": "omni", "input": "Hi"}))
            .error(400, Some("model")),
        &[ROUTE],
    );
    // Each route's default is the first model that it suits.
    assert_eq!(
        server
            .speak(&json!({"input": "Hi", "max_new_tokens": 2}))
            .samples()
            .len(),
        2 * FRAME
    );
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
