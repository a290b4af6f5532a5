//! What a session does on each kind of model.

use super::*;

#[test]
fn a_client_that_only_wants_speech_has_its_text_read_on_a_server_that_converses() {
    let agent = Agent::start("");
    let asked =
        json!({"response": {"conversation": "none", "input": [message("user", "Read me.")]}});
    for query in ["?model=gpt-realtime-2.1-mini", "?model=toy"] {
        let mut socket = connect(&agent.server, query);
        socket.send("response.create", asked.clone());
        assert_eq!(
            audio_in(&socket.until("response.done")),
            toy_audio("Read me.")
        );
    }
    let mut socket = connect(&agent.server, "?model=agent");
    socket.send("response.create", asked);
    assert_eq!(agent.chat.accept().prompt()[1..], ["user: Read me."]);
}

#[test]
fn a_text_model_answers_in_text_and_says_that_it_has_no_tools() {
    let folder = Folder::empty();
    let tables = format!("{EARS}[models.echo]\ncheckpoint = 'toy'\noptions.chats = true");
    let server = Server::start(&["--config", &toy_deployment(&folder, &tables)]);
    let mut socket = connect(&server, "?model=echo");
    update(
        &mut socket,
        json!({"tools": [{"type": "function", "name": "weather"}]}),
    );
    say(&mut socket, "Hello.");
    let done = response(&mut socket);
    assert_eq!(done["output"][0]["content"][0]["text"], "Hello.");
    assert_mentions(
        done["warnings"][0].as_str().unwrap(),
        &["`tools` is ignored"],
    );
}

#[test]
fn a_model_that_hears_answers_as_it_does_on_the_chat_route() {
    let checkpoint = crate::qwen_omni::checkpoint();
    let server = Server::start(&["--model", checkpoint.path()]);
    let fields = json!({"seed": 1, "max_new_tokens": 4, "max_audio_tokens": 4, "ignore_eos": true});
    let mut socket = WebSocket::open(&server, "/v1/realtime?model=gpt-realtime");
    let input = json!({"format": {"type": "audio/pcm", "rate": 16_000}, "turn_detection": null});
    update(
        &mut socket,
        json!({"audio": {"input": input}, "extra_params": fields}),
    );

    let mut messages = Vec::new();
    for turn in 1..=2 {
        let samples = sound(turn, 8_000);
        append_bytes(&mut socket, &pcm16(&samples));
        socket.send("input_audio_buffer.commit", json!({}));
        socket.send("response.create", json!({}));
        let events = socket.until("response.done");
        let done = &events.last().unwrap()["response"];
        assert!(!audio_in(&events).is_empty(), "{done}");

        let url = data_url(&wav(16_000, &samples));
        messages
            .push(json!({"role": "user", "content": [{"type": "audio_url", "audio_url": url}]}));
        let request = with(
            &fields,
            json!({"messages": messages, "modalities": ["text", "audio"]}),
        );
        let expected = crate::qwen_omni::post(&server, &request).json();
        let text = expected["choices"][0]["message"]["content"]
            .as_str()
            .unwrap()
            .trim_start();
        assert_eq!(done["output"][0]["content"][0]["transcript"], text);
        assert_eq!(
            done["usage"]["input_tokens"],
            expected["usage"]["prompt_tokens"]
        );
        messages.push(json!({"role": "assistant", "content": text}));
    }
}
