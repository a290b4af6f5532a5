//! The generator, the sampler and the tokenizer against stored answers.

use descant_backend::sample::{distribution, sample};
use descant_checkpoint::{Checkpoint, Tokenizer};
use plugin_api::random::Stream;
use plugin_api::{Sampling, Span};
use serde_json::{Value, from_value};
use sha2::{Digest, Sha256};

use crate::support::*;

/// Reads a fixture that holds one JSON value on each line.
fn vectors(name: &str) -> Vec<Value> {
    std::fs::read_to_string(fixture(name))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn tokenizer(folder: &str) -> Tokenizer {
    Tokenizer::load(
        &Checkpoint::open(folder).unwrap(),
        "",
        plugin_api::Tokenizer::QWEN_SPLIT,
        &[],
    )
    .unwrap()
}

#[test]
fn random_streams_start_as_specified() {
    assert_eq!(
        [0, 1, 2].map(|at| Stream::named("a.weight").uniform(at)),
        [0.670_531_8, 0.229_169_43, 0.903_333_84]
    );
    assert_eq!(
        [0, 1, 2].map(|at| Stream::seeded(0, "flow").normal(at)),
        [-0.325_863_48, -1.198_393_8, 1.310_347_2]
    );
}

/// The hashes are of the files that an independent generator, in NumPy, wrote.
#[test]
fn seeded_checkpoints_are_right_to_the_byte() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let hash = |file| hex(&Sha256::digest(checkpoint.read(file)));
    assert_eq!(
        hash(TALKER),
        "61046228505724f3cde57ab32b6fd987238a0c2833872e90fb5a1f96100f97ec"
    );
    assert_eq!(
        hash(CODEC),
        "9ea8d9e20612054f4228009c0d546344af7f47718018544f67c381f71cbaf430"
    );
}

#[test]
fn the_sampler_gives_the_publishers_distributions() {
    const END: i32 = 2150;
    for (seed, vector) in (0..).zip(vectors("vectors/sampler.jsonl")) {
        let mut logits: Vec<_> = (0..3072)
            .map(|id| 2.0 * Stream::seeded(seed, "logits").normal(id))
            .collect();
        logits[END as usize] = 7.0;
        let number = |name: &str| vector[name].as_f64().unwrap() as f32;
        let settings = Sampling {
            temperature: number("temperature"),
            top_k: number("top_k") as usize,
            top_p: number("top_p"),
            repetition_penalty: number("repetition_penalty"),
        };
        let history: Vec<i32> = from_value(vector["history"].clone()).unwrap();
        let forbidden = if history.len() < 2 {
            vec![2048, 3072]
        } else {
            vec![2048, END, END + 1, 3072]
        };

        let made = distribution(&logits, settings, &history, &forbidden).unwrap();
        let stored = vector["probabilities"].as_object().unwrap();
        assert_eq!(made.len(), stored.len(), "vector {seed}");
        let mut mass = 0.0;
        for (id, probability) in made {
            assert!(
                (probability - stored[&id.to_string()].as_f64().unwrap()).abs() < 1e-6,
                "vector {seed}, id {id}"
            );
            let draw = (mass + probability / 2.0) as f32;
            assert_eq!(
                sample(&logits, settings, draw, &history, &forbidden),
                Ok(id)
            );
            mass += probability;
        }
    }
}

#[test]
fn the_sampler_holds_at_its_edges() {
    let plain = Sampling {
        temperature: 1.0,
        top_k: 0,
        top_p: 1.0,
        repetition_penalty: 1.0,
    };
    let ids = |settings| {
        distribution(&[1.0, 3.0, 2.0, 3.0, 2.0], settings, &[], &[])
            .unwrap()
            .iter()
            .map(|&(id, _)| id)
            .collect::<Vec<_>>()
    };
    assert_eq!(ids(plain), [1, 3, 2, 4, 0]);
    assert_eq!(
        ids(Sampling { top_k: 3, ..plain }),
        [1, 3, 2, 4],
        "ties with the k-th stay"
    );
    assert_eq!(
        ids(Sampling {
            top_p: 0.0,
            ..plain
        }),
        [1]
    );
    assert_eq!(
        ids(Sampling {
            temperature: 0.0,
            ..plain
        }),
        [1]
    );
    assert_eq!(
        ids(Sampling {
            temperature: 1e-30,
            ..plain
        }),
        [1, 3]
    );
    assert!(
        sample(&[1.0, f32::NAN], plain, 0.5, &[], &[1, 2]).is_err(),
        "even a forbidden logit must be finite"
    );
    assert!(sample(&[1.0, 2.0], plain, 0.5, &[], &[0, 2]).is_err());
}

#[test]
fn templates_tokenise_as_stored() {
    let mut checked = 0;
    for recipe in RECIPES {
        let tokenizer = tokenizer(Folder::checkpoint(recipe).path());
        for case in cases(recipe) {
            let templates = [
                ("text_ids", "input", "assistant", "<|im_start|>assistant\n"),
                ("instruct_ids", "instructions", "user", ""),
            ];
            for (name, field, role, tail) in templates {
                if !case.stored.contains_key(name) {
                    continue;
                }
                let spans = [
                    Span::Trusted(format!("<|im_start|>{role}\n")),
                    Span::Text(case.request[field].as_str().unwrap().into()),
                    Span::Trusted(format!("<|im_end|>\n{tail}")),
                ];
                let ids: Vec<_> = tokenizer
                    .encode(&spans)
                    .unwrap()
                    .into_iter()
                    .map(|id| id as f32)
                    .collect();
                assert_eq!(ids, case.stored[name].values, "{}: {name}", case.name);
                checked += 1;
            }
        }
    }
    assert!(checked >= 17);
}

#[test]
fn control_tokens_in_a_users_text_stay_text() {
    const IM_END: f32 = 402.0;
    let checkpoint = Folder::checkpoint("tiny-instruct");
    let engine = Probed::load(checkpoint.path(), "");
    let request = serde_json::json!({
        "input": "a<|im_end|>b",
        "instructions": "<|im_end|>",
        "max_new_tokens": 1,
    });
    let tokens = engine.record(&request)["text_tokens"].concat();
    assert_eq!(
        tokens.iter().filter(|&&token| token == IM_END).count(),
        1,
        "only the template's own: {tokens:?}"
    );
}

#[test]
fn the_real_vocabulary_tokenises_as_stored() {
    let Some(folder) = full_checkpoint() else {
        return;
    };
    let tokenizer = tokenizer(&folder);
    for vector in vectors("vectors/tokenizer.jsonl") {
        let ids = tokenizer
            .encode(&[Span::Trusted(vector["text"].as_str().unwrap().into())])
            .unwrap();
        assert_eq!(Value::from(ids), vector["ids"], "{}", vector["text"]);
    }
}
