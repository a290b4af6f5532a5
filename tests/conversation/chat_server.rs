//! A chat server as a pipeline's chat step: its tools, its faults and its key.

use super::*;
use crate::qwen_omni::{post, samples_of};

#[test]
fn tool_calls_pass_through_and_their_results_go_back() {
    let agent = Agent::start("options = { temperature = 0.5 }");
    let mut socket = agent.connect();
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let tool = json!({"type": "function", "name": "weather", "parameters": parameters});
    update(
        &mut socket,
        json!({"tools": [tool], "tool_choice": {"type": "function", "name": "weather"}}),
    );

    let mut exchange = agent.ask(&mut socket, "Oslo and Rome.");
    assert_mentions(
        &exchange.head,
        &["POST /v1/chat/completions ", &format!("Bearer {KEY}")],
    );
    let function = json!({"name": "weather", "parameters": parameters});
    assert_eq!(
        exchange.body["tools"],
        json!([{"type": "function", "function": function}])
    );
    assert_eq!(exchange.body["tool_choice"]["function"]["name"], "weather");
    assert_eq!(
        (&exchange.body["model"], &exchange.body["temperature"]),
        (&json!("big"), &json!(0.5))
    );
    exchange.write("One moment.");
    for piece in [
        json!({"index": 0, "id": "a", "function": {"name": "weather", "arguments": ""}}),
        json!({"index": 0, "function": {"arguments": "{\"city\":"}}),
        json!({"index": 0, "function": {"arguments": "\"Oslo\"}"}}),
        json!({"index": 0, "id": "b", "function": {"name": "weather", "arguments": "{}"}}),
    ] {
        exchange.send_delta(json!({"tool_calls": [piece]}));
    }
    exchange.finish("tool_calls");
    let events = socket.until("response.done");
    assert_eq!(audio_in(&events), toy_audio("One moment."));
    let calls = Vec::from_iter(of_type(&events, "response.function_call_arguments.done"));
    assert_eq!(calls[0]["arguments"], "{\"city\":\"Oslo\"}");
    assert_eq!(
        (&calls[1]["call_id"], &calls[1]["output_index"]),
        (&json!("b"), &json!(2))
    );
    let done = &events.last().unwrap()["response"];
    assert_eq!(done["output"][1]["type"], "function_call");
    assert_eq!(done["usage"]["total_tokens"], 12);

    // The second call never gets a result, and a chat server would refuse to be told of it.
    let result = json!({"type": "function_call_output", "call_id": "a", "output": "Snow"});
    socket.send("conversation.item.create", json!({"item": result}));
    socket.send("response.create", json!({}));
    let exchange = agent.chat.accept();
    assert_eq!(
        exchange.prompt()[2..],
        ["assistant: One moment.", "tool: Snow"]
    );
    let function = json!({"name": "weather", "arguments": "{\"city\":\"Oslo\"}"});
    let call = json!({"id": "a", "type": "function", "function": function});
    assert_eq!(exchange.body["messages"][2]["tool_calls"], json!([call]));
    assert_eq!(exchange.body["messages"][3]["tool_call_id"], "a");
}

#[test]
fn each_fault_fails_one_response_with_its_reason_and_never_shows_the_key() {
    let agent = Agent::start("timeout_seconds = 2");
    let mut socket = agent.connect();
    let assert_fails = |socket: &mut WebSocket, reason: &str| {
        let failed = response(socket);
        assert_eq!(failed["status"], "failed");
        let message = failed["status_details"]["error"]["message"]
            .as_str()
            .unwrap();
        assert_mentions(message, &["the chat server llm", reason]);
        assert!(!message.contains(&KEY[..8]), "{message}");
    };
    let quoting = json!({"message": format!("no model for {KEY}")});
    agent.ask(&mut socket, "A.").refuse(404, quoting.clone());
    assert_fails(&mut socket, "404 Not Found: no model for");
    agent
        .ask(&mut socket, "B.")
        .refuse(401, json!({"message": &KEY[..10]}));
    assert_fails(&mut socket, "api_key_env");
    agent.ask(&mut socket, "C.").send(json!({"error": quoting}));
    assert_fails(&mut socket, "failed: no model for");
    agent.ask(&mut socket, "D.").write("Half a");
    assert_fails(&mut socket, "broke off its reply");
    agent.ask(&mut socket, "E.").send("<html>");
    assert_fails(&mut socket, "not JSON");
    let _silent = agent.ask(&mut socket, "F.");
    assert_fails(&mut socket, "sent nothing for 2 s");
    let mut stalled = agent.ask(&mut socket, "G.");
    stalled.write("Well");
    assert_fails(&mut socket, "sent nothing for 2 s");
    agent.ask(&mut socket, "H.").answer("Fine.");
    assert_eq!(response(&mut socket)["status"], "completed");

    drop(agent.chat);
    socket.send("response.create", json!({}));
    assert_fails(&mut socket, "cannot be reached");
    // A trace of the bytes that were sent would have the key in rows of sixteen.
    let log = agent.server.log();
    assert_mentions(&log, &["no model for"]);
    assert!(!log.contains("89abcdef") && !log.contains("sk-0123"));
}

#[test]
fn the_chat_route_speaks_a_chat_servers_reply() {
    let agent = Agent::start("");
    let messages = json!([{"role": "user", "content": "Hello."}]);
    let request = json!({"messages": messages, "modalities": ["text", "audio"], "stop": ["x"]});
    std::thread::scope(|scope| {
        let reply = scope.spawn(|| post(&agent.server, &request).json());
        let exchange = agent.chat.accept();
        assert_eq!(exchange.body["stop"], json!(["x"]));
        exchange.answer("Good day.");
        let audio = &reply.join().unwrap()["choices"][0]["message"]["audio"]["data"];
        assert_eq!(samples_of(audio, WAV_HEADER_BYTES), toy_audio("Good day."));
    });
}

#[test]
fn a_mistake_in_the_deploy_file_is_explained() {
    let good = "url = 'http://127.0.0.1:1/v1'";
    for (steps, settings, cause) in [
        (
            "['toy', 'llm']",
            good,
            "must be first or follow a recogniser",
        ),
        ("['ears', 'llm']", good, "must follow the chat server"),
        ("['toy']", good, "no pipeline has `llm`"),
        ("['llm', 'toy']", "url = 'localhost:11434'", "`url` must be"),
        (
            "['llm', 'toy']",
            &format!("{good}\napi_key_env = '{KEY}'"),
            "environment variable",
        ),
    ] {
        let folder = Folder::empty();
        let tables = format!(
            "{EARS}[pipelines.p]\nsteps = {steps}\n[chat_servers.llm]\nmodel = 'big'\n{settings}"
        );
        let error = fails(&mut engine(&[
            "check",
            "--config",
            &toy_deployment(&folder, &tables),
        ]));
        assert_mentions(&error, &[cause]);
        assert!(!error.contains(KEY), "{error}");
    }
}
