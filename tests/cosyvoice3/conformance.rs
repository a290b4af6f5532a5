//! Against the publisher's code: the cases with their intermediates, and the vectors.

use descant_checkpoint::{Checkpoint, Tokenizer};
use plugin_api::Span;
use plugin_api::resample::resample;

use super::*;

const UNCACHED: &str = "stages = { tokenizer.cache_memory = '0 MB', talker.cache_memory = '0 MB', flow.cache_memory = '0 MB' }";

fn check(case: &Case, made: &Recording) {
    assert_matches(case, &made["reply"][0]);
    let stored = |name: &str| case.stored.get(name).map(|tensor| &tensor.values[..]);
    let column = |label: &str, at: usize| {
        Vec::from_iter(
            made[label]
                .iter()
                .map(|row| row[at])
                .filter(|&id| id >= 0.0),
        )
    };
    assert_eq!(
        column("talker_input", 0),
        stored("text_ids").unwrap(),
        "{}",
        case.name
    );
    assert_eq!(
        column("talker_ids", 0),
        stored("talker_ids").unwrap(),
        "{}",
        case.name
    );
    // A stream's calls overlap by their look-ahead.
    if case.request["stream"] != true {
        assert_eq!(
            column("flow_codes", 0),
            ["ref_codes", "codes"]
                .map(|name| stored(name).unwrap())
                .concat()
        );
    }

    let clip_mel: Vec<_> = made["condition"]
        .iter()
        .map(|row| row[..80].to_vec())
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
    let (folder, cases) = (checkpoint(), KIT.cases("tiny-base"));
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
        cases
            .iter()
            .for_each(|case| check(case, &engine.record(&case.request)));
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
    let installed = installed.map(|library| {
        (
            format!("library = {library:?}\nproviders = ['cuda', 'cpu']"),
            "ONNX Runtime",
        )
    });
    for (settings, runtime) in [("runtime = 'rten'".into(), "rten")]
        .into_iter()
        .chain(installed)
    {
        let model = "checkpoint = '.'\nprecision = 'f32'\noptions.estimator = 'onnx'\nstages.speaker.backend = 'onnx'";
        let server = Server::start(&[
            "--config",
            &folder.write(
                "deploy.toml",
                format!("[onnx]\n{settings}\n[models.tts]\n{model}"),
            ),
        ]);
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

fn encoder(checkpoint: &str) -> impl Fn(&str) -> Vec<i32> + use<> {
    let markup =
        std::fs::read_to_string(repository().join("plugins/cosyvoice3/model/src/added_tokens.txt"))
            .unwrap();
    let (markup, split) = (
        Vec::from_iter(markup.split_whitespace().map(String::from)),
        plugin_api::Tokenizer::QWEN_SPLIT,
    );
    let tokenizer = Tokenizer::load(
        &Checkpoint::open(checkpoint).unwrap(),
        "CosyVoice-BlankEN",
        split,
        &markup,
    )
    .unwrap();
    move |text| tokenizer.encode(&[Span::Text(text.into())]).unwrap()
}

/// The stored ids are of the real vocabulary. Markup follows it in order, so that much can be checked on any.
#[test]
fn the_tokenizer_gives_the_stored_ids_and_only_markup_is_special() {
    const FIRST_MARKUP: i32 = 151_646;
    let tiny = encoder(checkpoint().path());
    let first = tiny("<|endofprompt|>")[0];
    assert!(tiny("<|im_end|>").len() > 1 && tiny("<|im_end|>").iter().all(|&id| id < first - 3));
    let real = std::env::var("DESCANT_COSYVOICE3")
        .inspect_err(|_| say_skipped("in part; set DESCANT_COSYVOICE3 to a 0.5B folder"));
    let real = real.ok().map(|folder| encoder(&folder));

    let vectors: Value =
        serde_json::from_slice(&std::fs::read(KIT.path("vectors/tokenizer.json")).unwrap())
            .unwrap();
    for vector in vectors["vectors"].as_array().unwrap() {
        let (text, ids): (_, Vec<i32>) = (
            vector["text"].as_str().unwrap(),
            serde_json::from_value(vector["ids"].clone()).unwrap(),
        );
        let markup = |ids: &[i32], first: i32| {
            Vec::from_iter(ids.iter().filter(|&&id| id >= first).map(|id| id - first))
        };
        assert_eq!(
            markup(&tiny(text), first),
            markup(&ids, FIRST_MARKUP),
            "{text}"
        );
        real.iter()
            .for_each(|encode| assert_eq!(encode(text), ids, "{text}"));
    }
}

/// A small error in the pitch adds up in the phase, so waveforms cannot be compared. The talker and the tokenizer stay
/// at f32, so that both flows get the same codes.
#[test]
fn the_default_precision_keeps_the_mel_and_the_vocoder_above_40_db() {
    let tiny = checkpoint();
    for folder in [tiny.path().to_owned()]
        .into_iter()
        .chain(std::env::var("DESCANT_COSYVOICE3"))
    {
        let record = |stage: &str| {
            let setting = if stage.is_empty() {
                String::new()
            } else {
                format!("stages.{stage}.precision = 'auto'")
            };
            let engine = Probed::load(&folder, &format!("precision = 'f32'\n{setting}"));
            engine.record(&with(&request(1), json!({"stream": true})))
        };
        let exact = record("");
        for (stage, label) in [("flow", "mel"), ("hift", "reply")] {
            let snr = snr(&exact[label].concat(), &record(stage)[label].concat());
            println!("{folder}: {stage} is at {snr:.1} dB");
            assert!(snr > 40.0 && snr.is_finite(), "{stage}: {snr:.1} dB");
        }
    }
}
