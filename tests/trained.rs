//! Trained weights, which are downloaded: SmolLM2 and three Piper voices.

use std::sync::{Arc, Mutex};

use descant_config::Deploy;
use descant_runtime::Tap;
use descant_session::Engine;
use plugin_api::Rows;
use serde_json::{Value, json};

use crate::chat_llm::expectations;
use crate::support::*;

/// Whether trained models may be downloaded. If not, this says that the test is skipped.
pub fn may_download() -> bool {
    let is_allowed = std::env::var_os("DESCANT_TRAINED").is_some();
    if !is_allowed {
        say_skipped("set DESCANT_TRAINED to download and test trained models");
    }
    is_allowed
}

/// The stored answers for SmolLM2. `None` means that the test is skipped.
fn smollm2() -> Option<Value> {
    may_download().then(|| expectations("smollm2.json"))
}

fn load_model(expected: &Value, settings: &str, tap: Option<Tap>) -> Engine {
    load(expected["checkpoint"].as_str().unwrap(), settings, tap)
}

#[test]
fn smollm2_gives_the_greedy_replies_of_transformers() {
    let Some(expected) = smollm2() else { return };
    let engine = load_model(&expected, "precision = 'f32'", None);
    let cases = expected["cases"].as_array().unwrap();
    let replies: Vec<_> = cases
        .iter()
        .map(|case| start(&engine, &case["request"], false))
        .collect();
    for (case, mut reply) in cases.iter().zip(replies) {
        let mut text = String::new();
        let finish = loop {
            match reply.wait().unwrap() {
                Event::Text(more) => text += &more,
                Event::Done(finish) => break finish,
                _ => panic!("the reply is not text"),
            }
        };
        assert_eq!(case["text"], text);
        assert_eq!(case["prompt_tokens"], finish.input_tokens);
        assert_eq!(case["completion_tokens"], finish.output_tokens);
    }
}

/// Sums over a text's rows. The rows are reduced as they arrive, since the logits of one run
/// take 300 MB.
#[derive(Default)]
struct Scores {
    /// The first run's log probabilities, with which the later runs are compared.
    exact: Vec<Vec<f32>>,
    ids: Vec<i32>,
    rows: usize,
    /// The log probabilities of the latest row, whose next token may be in the next slice.
    latest: Vec<f32>,
    surprise: f64,
    divergence: f64,
}

impl Scores {
    fn add(&mut self, logits: &[f32]) {
        if self.rows > 0 {
            self.surprise -= f64::from(self.latest[self.ids[self.rows] as usize]);
        }
        let log_total = logits
            .iter()
            .map(|&logit| f64::from(logit).exp())
            .sum::<f64>()
            .ln();
        self.latest = logits
            .iter()
            .map(|&logit| (f64::from(logit) - log_total) as f32)
            .collect();
        if self.exact.len() == self.rows {
            self.exact.push(self.latest.clone());
        }
        let pairs = self.exact[self.rows].iter().zip(&self.latest);
        self.divergence += pairs
            .map(|(&exact, &found)| f64::from(exact.exp() * (exact - found)))
            .sum::<f64>();
        self.rows += 1;
    }
}

/// The prose's perplexity, and the mean KL divergence from `exact`, which the first call fills.
fn score(expected: &Value, precision: &str, exact: &mut Vec<Vec<f32>>) -> (f64, f64) {
    let shared = Arc::<Mutex<Scores>>::default();
    let sink = shared.clone();
    // A slice's ids come before its logits.
    let tap = move |label: &str, rows: Rows| {
        let mut scores = sink.lock().unwrap();
        match label {
            "ids" => scores.ids.extend(rows.as_ids().unwrap()),
            "logits" => {
                for row in rows.as_floats().unwrap().chunks(rows.channels) {
                    scores.add(row);
                }
            }
            _ => {}
        }
    };
    let settings = format!("precision = '{precision}'\noptions.label_all_logits = true");
    let engine = load_model(expected, &settings, Some(Arc::new(tap)));
    // Resetting the scores also forgets any warm-up.
    *shared.lock().unwrap() = Scores {
        exact: std::mem::take(exact),
        ..Scores::default()
    };

    let prose = std::fs::read_to_string(Kit("chat-llm").path("prose.txt")).unwrap();
    let request = json!({"messages": [{"role": "user", "content": prose}], "max_tokens": 1});
    start(&engine, &request, false).collect().unwrap();
    let scores = std::mem::take(&mut *shared.lock().unwrap());
    assert_eq!(expected["prose"]["prompt_tokens"], scores.rows);
    *exact = scores.exact;
    let perplexity = (scores.surprise / (scores.rows - 1) as f64).exp();
    let divergence = scores.divergence / scores.rows as f64;
    (perplexity, divergence)
}

#[test]
fn q8_keeps_the_perplexity_of_smollm2_within_one_percent() {
    let Some(expected) = smollm2() else { return };
    let mut exact = Vec::new();
    println!("precision  perplexity  KL from f32 (nats)");
    let [full, _, q8, _] = ["f32", "bf16", "q8", "q4"].map(|precision| {
        let (perplexity, divergence) = score(&expected, precision, &mut exact);
        println!("{precision:<9}  {perplexity:>10.4}  {divergence:.6}");
        assert_eq!(
            divergence > 0.0,
            precision != "f32",
            "{precision} diverges by {divergence}"
        );
        perplexity
    });
    let independent = expected["prose"]["perplexity"].as_f64().unwrap();
    assert!(
        (full / independent - 1.0).abs() < 0.001,
        "f32 gives {full}, and transformers {independent}"
    );
    assert!(
        (q8 / full - 1.0).abs() < 0.01,
        "q8 gives {q8}, and f32 {full}"
    );
}

#[test]
fn the_shipped_voice_chat_speaks_what_it_writes() {
    if !may_download() {
        return;
    }
    let deploy = Deploy::read(&repository().join("configs/voice-chat.toml")).unwrap();
    let engine = Engine::load(&deploy, &registry()).unwrap();
    let steady = json!({"noise_scale": 0, "noise_w": 0});
    let asked = json!({
        "messages": [{"role": "user", "content": "Why is the sky blue?"}],
        "max_tokens": 40,
        "temperature": 0,
        "modalities": ["text", "audio"],
    });
    let (text, audio, _) = start(&engine, &with(&asked, steady.clone()), true)
        .gather()
        .unwrap();
    let speaker = engine.model("speech").unwrap();
    let (reply, live) = start_live(&engine, speaker, &with(&steady, json!({"input": text})));
    drop(live);
    let alone = reply.collect().unwrap().0;
    let seconds = audio.len() / speaker.offer().sample_rate as usize;
    assert!(text.contains("blue"), "{seconds} s for {text:?}");
    assert!((6..25).contains(&seconds), "{seconds} s for {text:?}");
    assert!(audio == alone);
}

#[test]
fn piper_voices_match_the_onnx_backend() {
    if !may_download() {
        return;
    }
    let request =
        crate::piper::noiseless("The keeper climbed the stairs, and lit the lamp for the night.");
    for voice in [
        "en_US-ljspeech-medium",
        "en_US-john-medium",
        "en_GB-cori-high",
    ] {
        let say = |settings: &str| {
            let settings = format!("plugin = 'piper'\noptions.voice = '{voice}'\n{settings}");
            speak(&load("rhasspy/piper-voices", &settings, None), &request)
        };
        let expected = say("backend = 'onnx'");
        for (precision, least_snr) in [("f32", 55.0), ("auto", 35.0)] {
            let snr = snr(&expected, &say(&format!("precision = '{precision}'")));
            println!("{voice} at {precision}: {snr:.1} dB");
            assert!(snr > least_snr, "{voice} at {precision}: {snr:.1} dB");
        }
    }
}
