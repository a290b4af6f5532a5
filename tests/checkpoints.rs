//! Checkpoints as they really arrive: damaged, renamed, sharded, or through another system's tools.

use serde_json::json;

use crate::support::*;

/// Changes the talker's weights, so that the checkpoint gives other speech.
pub fn change_weights(checkpoint: &Folder) {
    checkpoint.edit_tensors(TALKER, |tensors| {
        let head = tensors.get_mut("talker.codec_head.weight").unwrap();
        head.values.reverse();
    });
}

/// Damages a fresh checkpoint, and returns the error with which `say` refuses it.
fn refusal(damage: impl FnOnce(&Folder)) -> String {
    let checkpoint = Folder::checkpoint("tiny-custom");
    damage(&checkpoint);
    fails(&mut say_hello(&["--model", checkpoint.path()]))
}

#[test]
fn missing_and_misshapen_tensors_of_both_files_are_named_at_once() {
    let error = refusal(|checkpoint| {
        checkpoint.edit_tensors(TALKER, |tensors| {
            let norm = tensors.remove("talker.model.norm.weight").unwrap();
            tensors.insert("talker.final_norm".into(), norm);
            tensors
                .get_mut("talker.codec_head.weight")
                .unwrap()
                .shape
                .reverse();
        });
        checkpoint.edit_tensors(CODEC, |tensors| {
            tensors.remove("decoder.decoder.5.alpha");
        });
    });
    let misshapen =
        "talker.codec_head.weight has the shape [64, 1088], but the config implies [1088, 64]";
    assert_mentions(
        &error,
        &[
            "talker.model.norm.weight is missing",
            "talker.final_norm",
            misshapen,
            "decoder.decoder.5.alpha is missing",
        ],
    );
}

#[test]
fn a_damaged_file_is_named_with_its_cause() {
    let cut = |kept_length: fn(usize) -> usize| {
        move |checkpoint: &Folder| {
            let whole = checkpoint.read(TALKER);
            checkpoint.write(TALKER, &whole[..kept_length(whole.len())]);
        }
    };
    let error = refusal(cut(|len| len - 10));
    assert_mentions(
        &error,
        &[
            TALKER,
            "talker.text_projection.linear_fc2.weight is cut off",
        ],
    );
    let error = refusal(cut(|_| 100));
    assert_mentions(
        &error,
        &[TALKER, "cut short", "talker.model.codec_embedding.weight"],
    );
    assert_mentions(&refusal(cut(|_| 0)), &[TALKER, "cut short"]);
    for (file, contents, hint) in [
        (
            CODEC,
            "version https://git-lfs.github.com/spec/v1\n",
            "git lfs pull",
        ),
        (TALKER, "<!DOCTYPE html><html>", "not a safetensors file"),
        ("config.json", "{\"model_type\": \"bark\"}", "\"bark\""),
        (
            "config.json",
            "{\"model_type\": \"qwen3_tts\"}",
            "config.json: missing field",
        ),
        ("config.json", "{", "config.json is not JSON"),
        ("merges.txt", "a n\nbroken\n", "merges.txt: line 2"),
        (
            "generation_config.json",
            "{\"top_p\": 3}",
            "generation_config.json: `top_p`",
        ),
    ] {
        let error = refusal(|checkpoint| {
            checkpoint.write(file, contents);
        });
        assert_mentions(&error, &[hint]);
    }
    for file in [
        TALKER,
        CODEC,
        "config.json",
        "vocab.json",
        "speech_tokenizer/config.json",
    ] {
        let error = refusal(|checkpoint| std::fs::remove_file(checkpoint.join(file)).unwrap());
        assert_mentions(&error, &[file]);
    }
    let error = refusal(|checkpoint| {
        checkpoint.edit_json("config.json", |config| {
            config["tts_model_type"] = "base".into()
        })
    });
    assert_mentions(&error, &["speaker_encoder.blocks.0.conv.weight is missing"]);
}

#[test]
fn a_model_that_cannot_make_finite_audio_does_not_start() {
    for (file, tensor, value) in [
        (CODEC, "decoder.decoder.6.conv.bias", f32::INFINITY),
        (CODEC, "decoder.pre_conv.conv.weight", f32::NAN),
        (CODEC, "decoder.decoder.5.alpha", f32::NAN),
        (TALKER, "talker.model.layers.0.mlp.up_proj.weight", f32::NAN),
        (
            TALKER,
            "talker.code_predictor.lm_head.3.weight",
            f32::INFINITY,
        ),
    ] {
        let error = refusal(|checkpoint| {
            checkpoint.edit_tensors(file, |tensors| {
                tensors.get_mut(tensor).unwrap().values[0] = value
            })
        });
        assert_mentions(&error, &["not finite"]);
    }
}

#[test]
fn other_ways_of_saving_a_checkpoint_give_the_same_speech() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let expected = succeeds(&mut say_hello(&["--model", checkpoint.path()]));

    let text = |file| String::from_utf8(checkpoint.read(file)).unwrap();
    checkpoint.write(
        "merges.txt",
        format!("#version: 0.2\n{}", text("merges.txt")),
    );
    for file in [
        "merges.txt",
        "vocab.json",
        "config.json",
        "speech_tokenizer/config.json",
    ] {
        checkpoint.write(
            file,
            format!("\u{feff}{}", text(file).replace('\n', "\r\n")),
        );
    }
    std::fs::remove_file(checkpoint.join("generation_config.json")).unwrap();

    // The talker's weights become F32 shards, under another file name and another prefix.
    let tensors = read_tensors(checkpoint.join(TALKER).as_ref())
        .into_iter()
        .map(|(name, tensor)| (format!("module.{name}"), tensor));
    let shards: (Tensors, Tensors) = tensors.partition(|(name, _)| name.contains("k_proj"));
    let mut index = serde_json::Map::new();
    for (file, shard) in [("a.safetensors", shards.0), ("b.safetensors", shards.1)] {
        checkpoint.write_tensors(&format!("tuned/{file}"), &shard);
        for name in shard.into_keys() {
            index.insert(name, file.into());
        }
    }
    checkpoint.write(
        "tuned/all.safetensors.index.json",
        json!({"weight_map": index}).to_string(),
    );
    std::fs::remove_file(checkpoint.join(TALKER)).unwrap();
    let weights =
        "files.talker = 'tuned/all.safetensors'\nrename = { 'talker.' = 'module.talker.' }";
    let config = checkpoint.write(
        "deploy.toml",
        format!("[models.tts]\ncheckpoint = '.'\n[models.tts.weights]\n{weights}"),
    );
    assert!(succeeds(&mut say_hello(&["--config", &config])) == expected);
}

#[test]
fn a_config_that_transformers_5_saved_gives_the_same_audio() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let clip = fixture("media/voice-b.wav");
    let say = || {
        say_hello(&[
            "--model",
            checkpoint.path(),
            "--ref-audio",
            clip.to_str().unwrap(),
            "--ref-text",
            "Hi there.",
        ])
    };
    let expected = succeeds(&mut say());
    for config in ["config.json", "speech_tokenizer/config.json"] {
        checkpoint.edit_json(config, save_rope_as_transformers_5);
    }
    assert!(succeeds(&mut say()) == expected);
    checkpoint.edit_json("config.json", |config| {
        config["talker_config"]["rope_parameters"]["factor"] = json!(4)
    });
    assert_mentions(&fails(&mut say()), &["talker_config", "scales the rotary"]);
}
