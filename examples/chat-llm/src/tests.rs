//! Runs the whole model in this process, on a trained checkpoint.

use plugin_api::chat::{Author, Message, Part};
use plugin_api::testing::Runner;
use plugin_api::{Fields, Request};

use crate::ChatLlm;

#[test]
#[ignore = "needs a copy of HuggingFaceTB/SmolLM2-135M-Instruct in the folder that SMOLLM2 names"]
fn smollm2_answers_a_question() {
    let folder = std::env::var("SMOLLM2").unwrap();
    let mut runner = Runner::<ChatLlm>::load(folder, &Fields::default()).unwrap();
    let question = Message {
        author: Author::User,
        parts: vec![Part::Text("What is the capital of France?".into())],
    };
    let request = Request {
        messages: vec![question],
        max_new_tokens: Some(6),
        ..Request::default()
    };
    let reply = runner.run(request, "").unwrap();
    assert_eq!(reply.text, "The capital of France is Paris");
}
