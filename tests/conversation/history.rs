//! The conversation's items, and what a chat model is given of them.

use super::*;

#[test]
fn a_response_waits_for_the_transcript_of_a_commit() {
    let agent = Agent::start("");
    let mut socket = agent.connect();
    set_turn_detection(&mut socket, Value::Null);
    let spoken = |text| BASE64_STANDARD.encode(pcm16(&[toy_audio(text), silence(100)].concat()));
    let part = json!({"type": "input_audio", "audio": spoken("In an item.")});
    let item = json!({"type": "message", "role": "user", "content": [part]});
    socket.send("conversation.item.create", json!({"item": item}));
    socket.send(
        "input_audio_buffer.append",
        json!({"audio": spoken("In the buffer.")}),
    );
    socket.send("input_audio_buffer.commit", json!({}));
    let own =
        json!({"instructions": "Be kind.", "output_modalities": ["text"], "max_output_tokens": 9});
    socket.send("response.create", json!({"response": own}));

    let mut exchange = agent.chat.accept();
    assert_eq!(
        exchange.prompt(),
        ["system: Be kind.", "user: In an item.\nIn the buffer."]
    );
    assert_eq!(exchange.body["max_tokens"], 9);
    exchange.write("Well");
    exchange.finish("length");
    let events = socket.until("response.done");
    assert!(audio_in(&events).is_empty());
    let done = &events.last().unwrap()["response"];
    assert_eq!(done["status"], "incomplete");
    assert_eq!(
        done["output"][0]["content"],
        json!([{"type": "output_text", "text": "Well"}])
    );
}

#[test]
fn items_are_inserted_truncated_retrieved_and_deleted() {
    let agent = Agent::start("");
    let mut socket = agent.connect();
    let wrong = type_in(&mut socket, "Wrong.");
    agent
        .ask(&mut socket, "Count.")
        .answer("One two six ten. Red tan sky sea.");
    let reply = response(&mut socket)["output"][0]["id"].take();

    // The toy speaks two characters in a millisecond.
    let cut = |milliseconds: u64| json!({"item_id": reply, "content_index": 0, "audio_end_ms": milliseconds});
    for (milliseconds, heard) in [(0, ""), (4, "One two"), (12, "One two six ten. Red tan")] {
        socket.send("conversation.item.truncate", cut(milliseconds));
        assert_eq!(
            socket.last("conversation.item.truncated")["audio_end_ms"],
            milliseconds
        );
        socket.send("conversation.item.retrieve", json!({"item_id": reply}));
        let item = &socket.last("conversation.item.retrieved")["item"];
        assert_eq!(item["content"][0]["transcript"], heard);
    }
    let error = refused(&mut socket, "conversation.item.truncate", cut(60_000));
    assert_eq!(error["param"], "audio_end_ms");

    socket.send("conversation.item.delete", json!({"item_id": wrong}));
    assert_eq!(socket.last("conversation.item.deleted")["item_id"], wrong);
    for verb in ["retrieve", "truncate", "delete"] {
        let fields = json!({"item_id": wrong, "audio_end_ms": 0});
        let error = refused(&mut socket, &format!("conversation.item.{verb}"), fields);
        assert_eq!(error["code"], format!("item_{verb}_invalid_item_id"));
    }
    let first = json!({"item": with(&message("system", "Use digits."), json!({"id": "a"})), "previous_item_id": "root"});
    socket.send("conversation.item.create", first.clone());
    let error = refused(&mut socket, "conversation.item.create", first);
    assert_eq!(error["code"], "item_create_duplicate_item_id");

    let expected = [
        "system: Be brief.\nUse digits.",
        "user: Count.",
        "assistant: One two six ten. Red tan",
        "user: More.",
    ];
    assert_eq!(agent.ask(&mut socket, "More.").prompt(), expected);
}

#[test]
fn a_response_outside_the_conversation_leaves_it_as_it_was() {
    let agent = Agent::start("");
    let mut socket = agent.connect();
    let id = type_in(&mut socket, "It broke.");
    let input = json!([{"type": "item_reference", "id": id}, message("user", "Classify that.")]);
    socket.send(
        "response.create",
        json!({"response": {"conversation": "none", "input": input}}),
    );
    let exchange = agent.chat.accept();
    assert_eq!(exchange.prompt()[1..], ["user: It broke.\nClassify that."]);
    exchange.answer("Support.");
    assert_eq!(response(&mut socket)["status"], "completed");
    assert_eq!(
        agent.ask(&mut socket, "Help.").prompt()[1..],
        ["user: It broke.\nHelp."]
    );
}

#[test]
fn a_long_conversation_drops_its_oldest_turns_seldom_and_stays_small() {
    let agent = Agent::start("context = 600");
    let mut socket = agent.connect();
    socket.send(
        "conversation.item.create",
        json!({"item": message("system", "Stay.")}),
    );
    socket.until("conversation.item.done");
    let mut earlier = Vec::new();
    let mut drops = 0;
    for turn in 0..200 {
        let exchange = agent.ask(&mut socket, &format!("Question {turn}."));
        let prompt = exchange.prompt();
        assert_eq!(prompt[0], "system: Be brief.\nStay.");
        assert!(
            prompt[1].starts_with("user: ") && prompt.len() < 50,
            "{prompt:?}"
        );
        assert_eq!(prompt[prompt.len() - 1], format!("user: Question {turn}."));
        drops += usize::from(!prompt.starts_with(&earlier));
        earlier = prompt;
        exchange.answer("Answer.");
        response(&mut socket);
    }
    assert!((10..25).contains(&drops), "{drops}");
    assert!(agent.server.metric("descant_buffer_bytes") < 50_000.0);

    let exchange = agent.ask(&mut socket, "Too much.");
    let refused_length = exchange.prompt().len();
    exchange.refuse(400, json!({"code": "context_length_exceeded"}));
    assert_eq!(response(&mut socket)["status"], "failed");
    socket.send("response.create", json!({}));
    assert!(agent.chat.accept().prompt().len() <= refused_length / 2 + 1);
}
