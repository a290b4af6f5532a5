//! Turn detection, and interruptions.

use super::*;

#[test]
fn two_spoken_turns_are_transcribed_answered_and_remembered() {
    let agent = Agent::start("");
    let mut socket = agent.connect();
    append(&mut socket, &silence(30_000));
    say(&mut socket, "Who is there.");
    let exchange = agent.chat.accept();
    assert_eq!(
        exchange.prompt(),
        ["system: Be brief.", "user: Who is there."]
    );
    exchange.answer("A friend.");

    let events = socket.until("response.done");
    let mut kinds: Vec<_> = events
        .iter()
        .map(|event| event["type"].as_str().unwrap())
        .collect();
    kinds.retain(|kind| !kind.ends_with(".delta"));
    let expected = [
        SPEECH_STARTED,
        "input_audio_buffer.speech_stopped",
        "input_audio_buffer.committed",
        "conversation.item.added",
        "conversation.item.done",
        TRANSCRIBED,
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.content_part.added",
        "response.output_audio.done",
        "response.output_audio_transcript.done",
        "response.content_part.done",
        "response.output_item.done",
        "conversation.item.done",
        "response.done",
    ];
    assert_eq!(kinds, expected);
    let start = events[0]["audio_start_ms"].as_u64().unwrap();
    let end = events[1]["audio_end_ms"].as_u64().unwrap();
    assert!(
        (29_600..30_600).contains(&start) && (31_500..32_000).contains(&end),
        "{start} {end}"
    );
    assert_eq!(events[0]["item_id"], events[3]["item"]["id"]);
    assert_eq!(audio_in(&events), toy_audio("A friend."));

    say(&mut socket, "Come in.");
    assert_eq!(
        agent.chat.accept().prompt()[1..],
        [
            "user: Who is there.",
            "assistant: A friend.",
            "user: Come in."
        ]
    );
    drop(socket);
    agent.server.assert_drains();
}

#[test]
fn the_recogniser_starts_in_the_closing_silence_and_again_if_the_speech_goes_on() {
    let agent = Agent::start("");
    let mut socket = agent.connect();
    set_turn_detection(&mut socket, json!({"silence_duration_ms": 2000}));
    let finished = || {
        agent
            .server
            .metric("descant_requests_total{model=\"ears\",finish_reason=\"stop\"}")
    };
    append(&mut socket, &[voice_saying("One."), silence(600)].concat());
    eventually("the first part is transcribed", || finished() == 1.0);
    append(&mut socket, &[voice_saying(" Two."), silence(600)].concat());
    eventually("both parts are transcribed", || finished() == 2.0);
    append(&mut socket, &silence(2000));
    let events = socket.until(TRANSCRIBED);
    assert_eq!(events.last().unwrap()["transcript"], "One. Two.");
    assert_eq!(of_type(&events, SPEECH_STARTED).count(), 1);
    assert_eq!(finished(), 2.0);
}

#[test]
fn speech_stops_a_reply_frees_its_work_and_keeps_what_was_heard() {
    let agent = Agent::start("");
    let mut socket = agent.connect();
    let mut exchange = agent.ask(&mut socket, "Tell a story.");
    exchange.write("Once upon a time in the north, there lived an old");
    let mut heard = Vec::new();
    while heard != toy_audio("Once upon a time in the north,") {
        heard.extend(audio_in(&socket.until(AUDIO)));
    }
    // The toy's clause lasts 15 ms, and all of it has to have been played.
    std::thread::sleep(std::time::Duration::from_millis(200));

    append(&mut socket, &voice_saying("Stop."));
    socket.until(SPEECH_STARTED);
    let events = socket.until("response.done");
    assert!(audio_in(&events).is_empty());
    let cancelled = &events.last().unwrap()["response"];
    assert_eq!(cancelled["status"], "cancelled");
    assert_eq!(cancelled["status_details"]["reason"], "turn_detected");
    eventually("the chat server's connection closes", || {
        !exchange.write(" king")
    });

    append(&mut socket, &silence(1000));
    assert_eq!(
        agent.chat.accept().prompt()[2..],
        ["assistant: Once upon a time in the north,", "user: Stop."]
    );
}

#[test]
fn without_interruption_a_turn_is_answered_after_the_reply_that_it_spoke_over() {
    let agent = Agent::start("");
    let mut socket = agent.connect();
    set_turn_detection(&mut socket, json!({"interrupt_response": false}));
    let first = agent.ask(&mut socket, "One.");
    say(&mut socket, "Two.");
    socket.until(TRANSCRIBED);
    let error = refused(&mut socket, "response.create", json!({}));
    assert_eq!(error["code"], "conversation_already_has_active_response");
    first.answer("Uno.");
    assert_eq!(response(&mut socket)["status"], "completed");
    assert_eq!(
        agent.chat.accept().prompt()[1..],
        ["user: One.", "assistant: Uno.", "user: Two."]
    );
}

#[test]
fn a_turn_with_no_words_or_with_create_response_off_gets_no_response() {
    let agent = Agent::start("");
    let mut socket = agent.connect();
    say(&mut socket, "");
    assert_eq!(socket.last(TRANSCRIBED)["transcript"], "");
    socket.send("input_audio_buffer.clear", json!({}));
    assert_eq!(socket.next()["type"], "input_audio_buffer.cleared");

    let asked = json!({"type": "semantic_vad", "eagerness": "low", "create_response": false});
    let detection = set_turn_detection(&mut socket, asked);
    assert_eq!(detection["type"], "server_vad");
    assert_eq!(detection["silence_duration_ms"], 500);
    say(&mut socket, "Hello.");
    socket.until(TRANSCRIBED);
    socket.send("input_audio_buffer.clear", json!({}));
    assert_eq!(socket.next()["type"], "input_audio_buffer.cleared");
}

#[test]
fn eight_sessions_at_once_keep_their_own_words() {
    let folder = Folder::empty();
    let tables = format!(
        "{EARS}[models.echo]\ncheckpoint = 'toy'\noptions.chats = true\n\
         [pipelines.agent]\nsteps = ['ears', 'echo', 'toy']"
    );
    let server = Server::start(&["--config", &toy_deployment(&folder, &tables)]);
    concurrently(0..8, |caller| {
        let mut socket = connect(&server, "");
        for turn in 0..25 {
            let text = format!("Caller {caller} turn {turn}.");
            say(&mut socket, &text);
            assert_eq!(audio_in(&socket.until("response.done")), toy_audio(&text));
        }
    });
    server.assert_drains();
}
