//! Variants, relatives, and where the codec comes from.

use std::fs;

use super::*;

/// Moves the checkpoint's codec to a folder of its own.
fn take_codec(folder: &Folder) -> Folder {
    let codec = Folder::empty();
    fs::rename(folder.join("audio_tokenizer"), codec.join("codec")).unwrap();
    codec
}

#[test]
fn the_encoder_is_loaded_for_the_first_clip_unless_it_is_preloaded() {
    let folder = KIT.checkpoint("tiny-tts");
    let engine = load(folder.path(), "", None);
    let preloaded = load(folder.path(), "stages.encoder.preload = true", None);
    speak(&engine, &request(0));
    assert!(weight_bytes(&engine) < weight_bytes(&preloaded));
    let cloning = with_media(&request(0), json!({"ref_audio": "@media/low.wav"}));
    concurrently(0..3, |_| {
        assert!(speak(&engine, &cloning) == speak(&preloaded, &cloning))
    });
    assert_eq!(weight_bytes(&engine), weight_bytes(&preloaded));
    assert_eq!(stats(&engine, "encoder").counters.batches, 1);
}

#[test]
fn models_that_name_one_codec_share_one_copy() {
    let first = KIT.checkpoint("tiny-voicegen");
    let second = KIT.checkpoint("tiny-soundeffect");
    let both = |settings: &str| {
        let other = format!(
            "[models.other]\ncheckpoint = {:?}\nprecision = 'f32'\n{settings}",
            second.path()
        );
        load(first.path(), &format!("precision = 'f32'\n{other}"), None)
    };
    let apart = both("");
    let shared = both(&format!(
        "options.codec = {:?}",
        first.join("./audio_tokenizer/")
    ));
    let mut decoder_bytes = 0;
    for shard in [1, 2] {
        let file = first.join(&format!(
            "audio_tokenizer/model-0000{shard}-of-00002.safetensors"
        ));
        for (name, tensor) in read_tensors(file.as_ref()) {
            if name.starts_with("decoder") && tensor.shape.len() == 2 {
                decoder_bytes += size_of::<f32>() * tensor.values.len();
            }
        }
    }
    assert_eq!(weight_bytes(&apart) - weight_bytes(&shared), decoder_bytes);

    let rain = with(&request(0), json!({"ambient_sound": "Rain."}));
    let second_models_audio = |engine: &Engine| {
        let reply = try_start_on(engine, &engine.models()[1], &rain, false).unwrap();
        reply.collect().unwrap().0
    };
    assert!(second_models_audio(&apart) == second_models_audio(&shared));
}

#[test]
fn the_codec_is_found_where_the_checkpoint_or_the_deploy_file_says() {
    let case = case("tiny-voicegen", "voicegen");
    let places = [
        (
            "processor_config.json",
            &["audio_tokenizer_name_or_path"][..],
        ),
        (
            "processor_config.json",
            &["audio_tokenizer", "audio_tokenizer_name_or_path"],
        ),
        ("config.json", &["codec_model_name_or_path"]),
    ];
    for (file, keys) in places {
        let folder = KIT.checkpoint("tiny-voicegen");
        let codec = take_codec(&folder);
        folder.edit_json(file, |json| {
            let mut place = json;
            for key in keys {
                place = &mut place[*key];
            }
            *place = codec.join("codec").into();
        });
        let engine = load(folder.path(), "precision = 'f32'", None);
        assert_matches(&case, &speak(&engine, &case.request));
    }

    let folder = KIT.checkpoint("tiny-voicegen");
    let codec = take_codec(&folder);
    let check = |option: &str| {
        let config = codec.write(
            "deploy.toml",
            format!("[models.tts]\ncheckpoint = {:?}\n{option}", folder.path()),
        );
        engine(&["check", "--config", &config])
    };
    let report = |option: &str| String::from_utf8(succeeds(&mut check(option))).unwrap();
    assert_mentions(
        &report("options.codec = 'codec'"),
        &["fits the plugin moss-tts"],
    );
    assert_mentions(
        &report(""),
        &["OpenMOSS-Team/MOSS-Audio-Tokenizer is no folder, so it is fetched"],
    );
    assert_mentions(
        &fails(&mut check("options.codec = 'codek'")),
        &["codek", "options.codec"],
    );
    let shard = codec.join("codec/model-00002-of-00002.safetensors");
    fs::remove_file(&shard).unwrap();
    assert_mentions(&fails(&mut check("options.codec = 'codec'")), &[&shard]);
}

#[test]
fn the_variant_comes_from_the_files_or_the_name_unless_it_is_set() {
    let folder = KIT.checkpoint("tiny-ttsd");
    let parent = Folder::empty();
    let dialogue = case("tiny-ttsd", "ttsd-second-speaker");
    let template = |path: &str, settings: &str| {
        rows(
            &Probed::load(path, settings),
            &with(&dialogue.request, json!({"ambient_sound": "Rain."})),
        )
    };
    let usual = template(folder.path(), "");
    assert!(template(folder.path(), "options.variant = 'tts'") != usual);
    fs::remove_file(folder.join("processing_moss_tts.py")).unwrap();
    for (name, is_dialogue) in [("MOSS-TTSD-v1.0", true), ("ttsd/tuned", false)] {
        fs::create_dir_all(parent.join(name)).unwrap();
        fs::rename(folder.path(), parent.join(name)).unwrap();
        assert_eq!(template(&parent.join(name), "") == usual, is_dialogue);
        fs::rename(parent.join(name), folder.path()).unwrap();
    }
    assert!(template(folder.path(), "options.variant = 'TTSD'") == usual);
}

#[test]
fn a_relative_or_a_config_that_does_not_fit_is_refused_by_name() {
    for (file, key, value, words) in [
        (
            "config.json",
            "local_num_layers",
            json!(4),
            "MOSS-TTS-Local-Transformer",
        ),
        (
            "config.json",
            "model_type",
            json!("moss_tts_local"),
            "MOSS-TTS-Local-Transformer",
        ),
        (
            "config.json",
            "model_type",
            json!("moss_tts_nano"),
            "MOSS-TTS-Nano",
        ),
        (
            "config.json",
            "audio_start_token_id",
            json!(448),
            "448 is outside the vocabulary",
        ),
        ("config.json", "n_vq", json!(33), "the talker needs 33"),
        (
            "audio_tokenizer/config.json",
            "number_channels",
            json!(2),
            "MOSS-Audio-Tokenizer-v2",
        ),
        (
            "audio_tokenizer/config.json",
            "downsample_rate",
            json!(0),
            "downsample_rate",
        ),
    ] {
        let folder = KIT.checkpoint("tiny-tts");
        folder.edit_json(file, |config| config[key] = value);
        assert_mentions(
            &fails(&mut say_hello(&["--model", folder.path()])),
            &[words],
        );
    }
}

#[test]
fn either_layout_of_the_tokenizer_and_of_rope_gives_the_same_speech() {
    let case = case("tiny-tts", "tts-duration");
    for removed in [
        &["tokenizer.json"][..],
        &["vocab.json", "merges.txt", "tokenizer_config.json"],
    ] {
        let folder = KIT.checkpoint("tiny-tts");
        for name in removed {
            fs::remove_file(folder.join(name)).unwrap();
        }
        folder.edit_json("config.json", |config| {
            let base = config["language_config"]
                .as_object_mut()
                .unwrap()
                .remove("rope_theta");
            config["language_config"]["rope_parameters"] =
                json!({"rope_type": "default", "rope_theta": base});
        });
        let engine = load(folder.path(), "precision = 'f32'", None);
        assert_matches(&case, &speak(&engine, &case.request));
    }
}
