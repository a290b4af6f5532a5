//! Checkpoints as people have them: partial, renamed, resaved and damaged.

use super::*;

/// `engine say` with a reference clip. `settings` continue the model's table.
fn say(folder: &Folder, settings: &str) -> std::process::Command {
    let config = folder.write(
        "deploy.toml",
        format!("[models.tts]\ncheckpoint = '.'\n{settings}"),
    );
    say_hello(&[
        "--config",
        &config,
        "--ref-audio",
        KIT.path("media/stereo-16k.wav").to_str().unwrap(),
    ])
}

#[test]
fn unused_files_a_training_prefix_and_windows_line_ends_change_nothing() {
    let folder = checkpoint();
    let expected = succeeds(&mut say(&folder, ""));
    for unused in [
        "llm.rl.pt",
        "CosyVoice-BlankEN/model.safetensors",
        "config.json",
    ] {
        std::fs::remove_file(folder.join(unused)).unwrap();
    }
    let yaml = String::from_utf8(folder.read("cosyvoice3.yaml")).unwrap();
    folder.write(
        "cosyvoice3.yaml",
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
    );
    let prefixed = edited(&folder, "hift", "hift.pt", |tensors| {
        *tensors = std::mem::take(tensors)
            .into_iter()
            .map(|(name, tensor)| (format!("generator.{name}"), tensor))
            .collect();
    });
    assert!(succeeds(&mut say(&folder, &prefixed)) == expected);
}

#[test]
fn a_damaged_or_missing_file_is_an_error_that_names_it() {
    let folder = checkpoint();
    for file in [
        "llm.pt",
        "flow.pt",
        "hift.pt",
        "campplus.onnx",
        "speech_tokenizer_v3.onnx",
        "cosyvoice3.yaml",
    ] {
        let whole = folder.read(file);
        let pointer = b"version https://git-lfs.github.com/spec/v1\n";
        for damaged in [&whole[..whole.len() / 2], &whole[1000..], pointer, b""] {
            folder.write(file, damaged);
            assert_mentions(&fails(&mut say(&folder, "")), &[file]);
        }
        std::fs::remove_file(folder.join(file)).unwrap();
        assert_mentions(&fails(&mut say(&folder, "plugin = 'cosyvoice3'")), &[file]);
        folder.write(file, whole);
    }

    let yaml = String::from_utf8(folder.read("cosyvoice3.yaml")).unwrap();
    for (old, new, cause) in [
        ("CosyVoice3LM", "Qwen2LM", "must be a CosyVoice3LM"),
        (
            "dim_head: 32",
            "dim_head: wide",
            "decoder.estimator.dim_head",
        ),
        ("[8, 5, 3]", "[8, 5, 3", "line"),
        ("[8, 5, 3]", "[8, 0, 3]", "from 1 to 128"),
        ("chunk_size: 5", "chunk_size: 0", "static_chunk_size"),
    ] {
        folder.write("cosyvoice3.yaml", yaml.replacen(old, new, 1));
        assert_mentions(&fails(&mut say(&folder, "")), &["cosyvoice3.yaml", cause]);
    }
}

#[test]
fn a_mistake_in_the_options_or_the_onnx_settings_is_explained() {
    let folder = checkpoint();
    for (settings, causes) in [
        (
            "options.sampler = 'plain'",
            ["deploy.toml:3", "ras, standard"],
        ),
        ("options.flow_steps = 0", ["deploy.toml:3", "from 1 to 100"]),
        (
            "options.estimator = 'onnx'",
            ["flow.decoder.estimator.fp32.onnx", "is missing"],
        ),
        (
            "options.estimator = 'onnx'\nweights.files.estimator = 'campplus.onnx'",
            ["the ONNX file `estimator`", "inputs"],
        ),
        (
            "[onnx]\nproviders = ['tensorrrt']",
            ["deploy.toml:4", "did you mean `tensorrt`?"],
        ),
        (
            "[onnx]\nruntime = 'ort'\nlibrary = 'absent.so'",
            ["campplus.onnx", "absent.so"],
        ),
        (
            "stages.speaker.onnx_providers = 'cuda:1'\n[onnx]\nruntime = 'rten'",
            ["campplus.onnx", "cuda:1"],
        ),
    ] {
        assert_mentions(&fails(&mut say(&folder, settings)), &causes);
    }
}

#[test]
fn a_config_that_transformers_5_saved_gives_the_same_audio() {
    let folder = checkpoint();
    let expected = succeeds(&mut say(&folder, ""));
    folder.edit_json("CosyVoice-BlankEN/config.json", save_rope_as_transformers_5);
    assert!(succeeds(&mut say(&folder, "")) == expected);
}
