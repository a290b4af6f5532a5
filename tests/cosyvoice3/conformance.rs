//! Against the publisher's code: the cases with their intermediates, and the vectors.

use descant_checkpoint::{Checkpoint, Tokenizer};
use plugin_api::Span;
use plugin_api::resample::resample;

use super::*;

const UNCACHED: &str = "stages.tokenizer.cache_memory = '0 MB'
stages.talker.cache_memory = '0 MB'
stages.flow.cache_memory = '0 MB'";

/// Compares the audio and every stored intermediate value of a case with what the engine made.
fn check(case: &Case, made: &Recording) {
    assert_matches(case, &made["reply"][0]);
    let stored = |name: &str| case.stored.get(name).map(|tensor| &tensor.values[..]);

    assert_eq!(
        recorded_ids(made, "talker_input"),
        stored("text_ids").unwrap(),
        "{}",
        case.name
    );
    assert_eq!(
        recorded_ids(made, "talker_ids"),
        stored("talker_ids").unwrap(),
        "{}",
        case.name
    );
    // A stream's calls overlap by their look-ahead.
    if case.request["stream"] != true {
        let codes = [stored("ref_codes").unwrap(), stored("codes").unwrap()].concat();
        assert_eq!(recorded_ids(made, "flow_codes"), codes);
    }

    let clip_mel: Vec<_> = made["condition"]
        .iter()
        .map(|row| row[..MEL_BANDS].to_vec())
        .collect();
    let floats = [
        ("speaker", &made["speaker"], 80.0),
        ("ref_whisper_mel", &made["ref_whisper_mel"], 80.0),
        ("ref_mel", &clip_mel, 70.0),
        ("prompt_embeds", &made["prompt_embeds"], 120.0),
        ("first_logits", &made["logits"], 100.0),
        ("mu", &made["mu"], 100.0),
        ("first_velocity", &made["velocity"], 80.0),
        ("mel", &made["mel"], 70.0),
        ("f0", &made["f0"], 70.0),
    ];
    for (name, rows, floor) in floats {
        let Some(expected) = stored(name) else {
            continue;
        };
        let snr = snr(expected, &rows.concat()[..expected.len()]);
        assert!(snr > floor, "{}: {name} is at {snr:.1} dB", case.name);
    }
}

#[test]
fn every_case_and_its_intermediates_match_on_the_cpu_and_on_the_reference() {
    let folder = checkpoint();
    let cases = KIT.cases("tiny-base");
    assert!(
        cases
            .iter()
            .any(|case| case.stored.contains_key("first_velocity"))
    );
    for (backend, cases) in [("cpu", &cases[..]), ("reference", &cases[..1])] {
        let engine = Probed::load(
            folder.path(),
            &format!("precision = 'f32'\nbackend = '{backend}'\n{UNCACHED}"),
        );
        for case in cases {
            check(case, &engine.record(&case.request));
        }
    }
}

#[test]
fn both_onnx_runtimes_run_the_speaker_encoder_and_the_estimator() {
    let folder = checkpoint();
    std::fs::copy(
        KIT.path("estimator.onnx"),
        folder.join("flow.decoder.estimator.fp32.onnx"),
    )
    .unwrap();
    let installed = needs(
        std::env::var("DESCANT_ONNXRUNTIME").ok(),
        "DESCANT_ONNXRUNTIME, a folder with ONNX Runtime",
    );
    let mut runtimes = vec![("runtime = 'rten'".to_owned(), "rten")];
    if let Some(library) = installed {
        let settings = format!("library = {library:?}\nproviders = ['cuda', 'cpu']");
        runtimes.push((settings, "ONNX Runtime"));
    }
    let model = "checkpoint = '.'\nprecision = 'f32'\n\
        options.estimator = 'onnx'\nstages.speaker.backend = 'onnx'";
    for (settings, runtime) in runtimes {
        let deploy = format!("[onnx]\n{settings}\n[models.tts]\n{model}");
        let server = Server::start(&["--config", &folder.write("deploy.toml", deploy)]);
        assert_mentions(
            &server.log(),
            &[
                &format!("campplus.onnx on {runtime}"),
                &format!("estimator.fp32.onnx on {runtime}"),
            ],
        );
        concurrently(["cross-lingual", "instruct", "stream"].map(case), |case| {
            let way = if case.request["stream"] == true {
                json!({"stream_format": "audio"})
            } else {
                json!({})
            };
            assert_matches(&case, &server.speak(&with(&case.request, way)).samples());
        });
    }
}

#[test]
fn the_resampler_is_torchaudios() {
    let mut vectors = read_tensors(&KIT.path("vectors/resampler.safetensors"));
    let input = vectors.remove("input").unwrap().values;
    assert_eq!(vectors.len(), 5);
    for (rates, expected) in vectors {
        let (from, to) = rates.split_once('_').unwrap();
        let snr = snr(
            &expected.values,
            &resample(&input, from.parse().unwrap(), to.parse().unwrap()),
        );
        assert!(snr > 90.0, "{rates}: {snr:.1} dB");
    }
}

/// Returns a function that tokenizes text with a checkpoint's vocabulary.
fn encoder(checkpoint: &str) -> impl Fn(&str) -> Vec<i32> + use<> {
    let list = repository().join("plugins/cosyvoice3/model/src/added_tokens.txt");
    let list = std::fs::read_to_string(list).unwrap();
    let markup: Vec<String> = list.split_whitespace().map(String::from).collect();
    let split = plugin_api::Tokenizer::QWEN_SPLIT;
    let checkpoint = Checkpoint::open(checkpoint).unwrap();
    let tokenizer = Tokenizer::load(&checkpoint, "CosyVoice-BlankEN", split, &markup).unwrap();
    move |text| tokenizer.encode(&[Span::Text(text.into())]).unwrap()
}

/// The published checkpoint's folder. If there is none, the test is reported as partly skipped.
fn published_checkpoint() -> Option<String> {
    let folder = std::env::var("DESCANT_COSYVOICE3").ok();
    if folder.is_none() {
        say_skipped("in part; set DESCANT_COSYVOICE3 to a 0.5B folder");
    }
    folder
}

/// The markup tokens among `ids`, numbered from `first`, the id of the first markup token.
fn markup(ids: &[i32], first: i32) -> Vec<i32> {
    ids.iter()
        .filter(|&&id| id >= first)
        .map(|id| id - first)
        .collect()
}

/// The stored ids come from the published vocabulary. Markup tokens follow any vocabulary in the
/// same order, so the tiny vocabulary can check the markup.
#[test]
fn the_tokenizer_gives_the_stored_ids_and_only_markup_is_special() {
    const FIRST_MARKUP: i32 = 151_646;
    let tiny = encoder(checkpoint().path());
    let first = tiny("<|endofprompt|>")[0];
    assert!(tiny("<|im_end|>").len() > 1);
    assert!(tiny("<|im_end|>").iter().all(|&id| id < first - 3));
    let real = published_checkpoint().map(|folder| encoder(&folder));

    let vectors = KIT.json("vectors/tokenizer.json");
    for vector in vectors["vectors"].as_array().unwrap() {
        let text = vector["text"].as_str().unwrap();
        let ids: Vec<i32> = serde_json::from_value(vector["ids"].clone()).unwrap();
        assert_eq!(
            markup(&tiny(text), first),
            markup(&ids, FIRST_MARKUP),
            "{text}"
        );
        if let Some(encode) = &real {
            assert_eq!(encode(text), ids, "{text}");
        }
    }
}

/// A small error in the pitch adds up in the phase, so waveforms cannot be compared. The talker and
/// the tokenizer stay at f32, so that both flows get the same codes.
#[test]
fn the_default_precision_keeps_the_mel_and_the_vocoder_above_40_db() {
    let tiny = checkpoint();
    let mut folders = vec![tiny.path().to_owned()];
    folders.extend(published_checkpoint());
    for folder in folders {
        let record = |setting: &str| {
            let engine = Probed::load(&folder, &format!("precision = 'f32'\n{setting}"));
            engine.record(&with(&request(1), json!({"stream": true})))
        };
        let exact = record("");
        for (stage, label) in [("flow", "mel"), ("hift", "reply")] {
            let usual = record(&format!("stages.{stage}.precision = 'auto'"));
            let snr = snr(&exact[label].concat(), &usual[label].concat());
            println!("{folder}: {stage} is at {snr:.1} dB");
            assert!(snr > 40.0, "{stage}: {snr:.1} dB");
            assert!(snr.is_finite(), "{stage}: {snr:.1} dB");
        }
    }
}
