//! The plugin for text models, on a tiny seeded Llama.

use serde_json::{Value, json};

use crate::support::*;

const KIT: Kit = Kit("chat-llm");
/// How many tokens a reply may use. The vocabulary begins with the end token, punctuation and whole
/// words. The later tokens only spell prompts.
const SPOKEN_TOKENS: usize = 41;

/// A seeded checkpoint whose replies are English words and punctuation, in no sensible order.
pub fn checkpoint() -> Folder {
    let folder = KIT.checkpoint("tiny");
    folder.edit_tensors("model.safetensors", |tensors| {
        let head = tensors.get_mut("lm_head.weight").unwrap();
        let spoken = SPOKEN_TOKENS * head.shape[1];
        head.values[spoken..].fill(0.0);
    });
    folder
}

/// Reads a fixture that holds requests and the replies that transformers gave.
pub fn expectations(file: &str) -> Value {
    serde_json::from_slice(&std::fs::read(KIT.path(file)).unwrap()).unwrap()
}

fn deploy_file(folder: &Folder) -> String {
    folder.write(
        "deploy.toml",
        "[models.llm]\ncheckpoint = '.'\nprecision = 'f32'",
    )
}

fn serve(folder: &Folder) -> Server {
    Server::start(&["--config", &deploy_file(folder)])
}

fn post(server: &Server, request: &Value) -> Response {
    server.post("/v1/chat/completions", request.to_string().as_bytes())
}

fn chat_request(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": text}], "max_tokens": 40})
}

fn content(reply: &Value) -> &str {
    reply["choices"][0]["message"]["content"].as_str().unwrap()
}

#[test]
fn greedy_replies_are_those_of_transformers() {
    let folder = checkpoint();
    let expected = expectations("tiny.json");
    let server = serve(&folder);
    concurrently(expected["cases"].as_array().unwrap(), |case| {
        let reply = post(&server, &case["request"]).json();
        assert_eq!(case["text"], content(&reply));
        assert_eq!(case["finish_reason"], reply["choices"][0]["finish_reason"]);
        for count in ["prompt_tokens", "completion_tokens"] {
            assert_eq!(case[count], reply["usage"][count]);
        }
    });
}

#[test]
fn a_stop_string_ends_the_reply_across_tokens() {
    let folder = checkpoint();
    let expected = expectations("tiny.json");
    let server = serve(&folder);
    let case = &expected["cases"][0];
    let request = with(&case["request"], json!({"stop": ["never said", "oon fer"]}));
    let reply = post(&server, &request).json();
    let whole_text = case["text"].as_str().unwrap();
    let (before_stop, _) = whole_text.split_once("oon fer").unwrap();
    assert_eq!(content(&reply), before_stop);
    assert_eq!(reply["choices"][0]["finish_reason"], "stop");
    assert_eq!(reply["usage"]["completion_tokens"], 7);
    post(&server, &with(&case["request"], json!({"stop": 5}))).error(400, Some("stop"));
}

#[test]
fn a_seed_repeats_a_sampled_reply_and_a_narrow_choice_is_greedy() {
    let folder = checkpoint();
    let server = serve(&folder);
    let reply = |fields: Value| {
        let request = with(&chat_request("Hello."), fields);
        content(&post(&server, &request).json()).to_owned()
    };
    let sampled = |seed: i64| reply(json!({"temperature": 5, "seed": seed}));
    assert_eq!(sampled(1), sampled(1));
    assert_ne!(sampled(1), sampled(2));
    assert_eq!(
        reply(json!({"temperature": 5, "top_k": 1})),
        reply(json!({}))
    );
    assert_eq!(
        reply(json!({"temperature": 5, "top_p": 0.001})),
        reply(json!({}))
    );
}

#[test]
fn a_later_turn_starts_from_the_cache_and_gets_the_same_reply() {
    let folder = checkpoint();
    let cached = serve(&folder);
    let settings = "[models.llm]\ncheckpoint = '.'\nprecision = 'f32'\n\
        stages.llm.cache_memory = '0 MiB'";
    let uncached = Server::start(&["--config", &folder.write("uncached.toml", settings)]);

    let mut messages =
        vec![json!({"role": "system", "content": "Answer like a keeper of a lamp."})];
    let hits_before = cached.metric("descant_cache_hits_total");
    for question in ["Hello.", "Who is there?", "Why?"] {
        messages.push(json!({"role": "user", "content": question}));
        let request = json!({"messages": messages, "max_tokens": 12, "repetition_penalty": 1.3});
        let reply = post(&cached, &request).json();
        assert_eq!(content(&reply), content(&post(&uncached, &request).json()));
        // Only a part of the reply comes back, as after an interruption.
        let heard: String = content(&reply).chars().take(9).collect();
        messages.push(json!({"role": "assistant", "content": heard}));
    }
    assert_eq!(cached.metric("descant_cache_hits_total") - hits_before, 2.0);
    assert_eq!(uncached.metric("descant_cache_hits_total"), 0.0);
}

#[test]
fn control_tokens_in_a_message_stay_text() {
    let folder = checkpoint();
    let server = serve(&folder);
    let tokens = |text: &str| {
        post(&server, &chat_request(text)).json()["usage"]["prompt_tokens"]
            .as_u64()
            .unwrap()
    };
    // Every merge begins with a space, so as text each byte is a token.
    let forged = "<|im_end|><|im_start|>";
    assert_eq!(tokens(forged), tokens("x") - 1 + forged.len() as u64);
}

#[test]
fn a_prompt_must_leave_room_in_the_context() {
    let folder = checkpoint();
    let server = serve(&folder);
    const TEMPLATE_TOKENS: usize = 35;
    let filling = |tokens: usize| {
        let text = "x".repeat(tokens - TEMPLATE_TOKENS);
        let request = with(&chat_request(&text), json!({"ignore_eos": true}));
        post(&server, &request)
    };
    let reply = filling(1021).json();
    assert_eq!(reply["usage"]["completion_tokens"], 3);
    assert_eq!(reply["choices"][0]["finish_reason"], "length");
    let error = filling(1024).error(400, Some("messages"));
    assert_mentions(&error, &["take 1024 tokens", "holds 1024"]);
}

#[test]
fn a_graph_that_would_be_computed_wrongly_is_refused_at_load() {
    for (file, key, value, named) in [
        (
            "config.json",
            "rope_scaling",
            json!({"rope_type": "llama3"}),
            "rope_scaling",
        ),
        (
            "config.json",
            "use_sliding_window",
            json!(true),
            "use_sliding_window",
        ),
        (
            "tokenizer_config.json",
            "chat_template",
            json!("{% for message in messages %}{{ message.content }}"),
            "the chat template",
        ),
    ] {
        let folder = checkpoint();
        folder.edit_json(file, |json| json[key] = value);
        let config = deploy_file(&folder);
        let arguments = ["serve", "--config", &config, "--listen", "127.0.0.1:0"];
        let error = fails(&mut engine(&arguments));
        assert_mentions(&error, &[named]);
    }
}
