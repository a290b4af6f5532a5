//! Runs the whole model in this process, on a trained checkpoint.

use plugin_api::chat::{Author, Message, Part};
use plugin_api::testing::Runner;
use plugin_api::{Fields, Json, Request};

use crate::ChatLlm;

/// Requests, and what transformers made of them.
const EXPECTED: &str = "../../tests/fixtures/chat-llm/smollm2.json";
/// The runner is slow, so only the start of each reply is compared.
const REPLY_TOKENS: usize = 4;

fn message(json: &Json) -> Message {
    let author = match json["role"].as_str().unwrap() {
        "system" => Author::System,
        "user" => Author::User,
        _ => Author::Assistant,
    };
    let text = json["content"].as_str().unwrap();
    Message {
        author,
        parts: vec![Part::Text(text.into())],
    }
}

#[test]
#[ignore = "needs a copy of HuggingFaceTB/SmolLM2-135M-Instruct in the folder that SMOLLM2 names"]
fn smollm2_starts_its_replies_as_in_transformers() {
    let folder = std::env::var("SMOLLM2").unwrap();
    let mut runner = Runner::<ChatLlm>::load(folder, &Fields::default()).unwrap();
    let expected: Json = std::fs::read_to_string(EXPECTED).unwrap().parse().unwrap();
    for case in expected["cases"].as_array().unwrap() {
        let messages = case["request"]["messages"].as_array().unwrap();
        let request = Request {
            messages: messages.iter().map(message).collect(),
            max_new_tokens: Some(REPLY_TOKENS),
            ..Request::default()
        };
        let reply = runner.run(request, "").unwrap();
        assert_eq!(case["prompt_tokens"], reply.finish.input_tokens);
        // The limit may fall inside a character.
        let start = reply.text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        assert!(!start.is_empty());
        let text = case["text"].as_str().unwrap();
        assert!(text.starts_with(start), "{reply:?} for {text:?}");
    }
}
