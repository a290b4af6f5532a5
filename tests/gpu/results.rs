//! Both backends compute what the reference does.

use super::*;

/// Makes two tests of a function: one on the emulated CUDA device, and one on wgpu.
macro_rules! on_both {
    ($check:ident) => {
        mod $check {
            #[test]
            fn on_emulated_cuda() {
                if let Some(gpu) = super::Gpu::emulated() {
                    super::$check(gpu);
                }
            }

            #[test]
            fn on_wgpu() {
                if let Some(gpu) = super::Gpu::wgpu() {
                    super::$check(gpu);
                }
            }
        }
    };
}

/// Runs a self-test that must pass, and returns its report.
fn passing_report(command: &mut Command) -> String {
    let exit = run(command, b"");
    let report = String::from_utf8(exit.stdout).unwrap();
    let passed = report
        .lines()
        .filter(|line| line.starts_with("ok "))
        .count();
    assert_eq!(exit.code, Some(0), "{report}{}", exit.stderr);
    assert!(passed > 0, "{report}{}", exit.stderr);
    let summary = format!("\n{passed} passed, 0 failed\n");
    assert!(report.ends_with(&summary), "{report}");
    assert!(!report.contains("bits depend"), "{report}");
    report
}

on_both!(every_op_passes_the_self_test);
fn every_op_passes_the_self_test(gpu: Gpu) {
    let report = passing_report(&mut gpu.engine(&["selftest", "--small", "--backend", gpu.name()]));
    assert!(report.starts_with(gpu.name()));
    for case in descant_runtime::selftest::cases() {
        if case.is_published {
            continue;
        }
        assert_mentions(&report, &[&format!("ok    {} [f32]: ", case.name)]);
    }
    assert_mentions(
        &report,
        &[
            "ok    qwen3-tts: snake_conv, dilated [q8]",
            " dB, ",
            " ms\n",
        ],
    );
    assert_mentions(
        &report,
        &[
            "ok    (linear, 45, 131) [q4]",
            "ok    moss-tts: heads that share a penalty [f32]",
        ],
    );
    assert_mentions(&report, &["ok    qwen2_5-omni: anti-aliased snake [f32]"]);
    for op in [
        "repetition-aware sampling",
        "harmonic source",
        "inverse STFT",
    ] {
        assert_mentions(&report, &[&format!("ok    cosyvoice3: {op} [f32]")]);
    }
}

on_both!(a_published_width_passes_at_the_default_precision);
fn a_published_width_passes_at_the_default_precision(gpu: Gpu) {
    let flags = [
        "selftest",
        "--backend",
        gpu.name(),
        "--only",
        "published: a unit",
    ];
    assert_mentions(&passing_report(&mut gpu.engine(&flags)), &["codec [auto]"]);
}

#[test]
fn narrow_weights_pass_without_tensor_cores() {
    let Some(gpu) = Gpu::emulated() else { return };
    for cases in ["linear, 45", "and gate", "snake"] {
        let report = passing_report(
            gpu.engine(&["selftest", "--backend", "cuda", "--only", cases])
                .env("EMULATED_GPUS", "75"),
        );
        assert_mentions(&report, &["sm_75", "[bf16]", "[q8]"]);
    }
}

#[test]
fn the_self_test_fails_on_a_device_that_computes_wrongly() {
    let Some(gpu) = Gpu::emulated() else { return };
    let exit = run(
        gpu.engine(&["selftest", "--only", "linear, 45"])
            .env("EMULATED_FAULT", "mma"),
        b"",
    );
    assert_mentions(
        &String::from_utf8_lossy(&exit.stdout),
        &["FAIL  (linear, 45, 131) [bf16]", "1 passed, 3 failed\n"],
    );
    assert_eq!(exit.code, Some(1));
}

on_both!(stored_cases_match_in_one_batch);
fn stored_cases_match_in_one_batch(gpu: Gpu) {
    let deployment = Deployment::new(&format!("precision = 'f32'\nbackend = '{}'", gpu.name()));
    let server = deployment.serve(gpu, &[("RUST_LOG", "info,descant_runtime=trace")]);
    let cases = short_cases();
    // Whether requests share a batch depends on when they arrive.
    eventually("both stages batch two requests", || {
        let ways = [json!({}), json!({"stream_format": "audio"})];
        concurrently(cases.iter().zip(ways), |(case, way)| {
            case.assert_matches(&server.speak(&with(&case.request, way)).samples())
        });
        ["talker", "code2wav"].iter().all(|stage| {
            server
                .log()
                .contains(&format!("stage=\"{stage}\" sequences=2"))
        })
    });
}

on_both!(a_seed_gives_the_same_bits_alone_and_batched);
fn a_seed_gives_the_same_bits_alone_and_batched(gpu: Gpu) {
    let deployment = Deployment::new(&format!("backend = '{}'", gpu.name()));
    let server = deployment.serve(gpu, &[]);
    let requests = [1, 2, 3].map(|seed| {
        json!({"input": "Hello. ".repeat(seed), "seed": seed, "max_new_tokens": 3, "top_p": 0.9})
    });
    let alone = requests
        .each_ref()
        .map(|request| server.speak(request).samples());
    let together = concurrently(&requests, |request| {
        server
            .speak(&with(
                request,
                json!({"stream": true, "stream_format": "audio"}),
            ))
            .samples()
    });
    assert!(together == alone, "batching changed the audio");
    assert!(alone[0] != alone[1], "two requests gave the same audio");
}

on_both!(a_clone_matches_its_case_and_its_cached_self);
fn a_clone_matches_its_case_and_its_cached_self(gpu: Gpu) {
    let checkpoint = Folder::checkpoint("tiny-base");
    let case = case("icl-long-text", "tiny-base");
    let server = Server::ready(gpu.engine(&[
        "serve",
        "--model",
        checkpoint.path(),
        "--precision",
        "f32",
        "--backend",
        gpu.name(),
    ]));
    let short = ShortCase::new(&case, 3);
    let uncached = server.speak(&short.request).samples();
    short.assert_matches(&uncached);
    concurrently(0..2, |_| {
        assert!(server.speak(&short.request).samples() == uncached)
    });
}

on_both!(cosyvoice3_says_what_it_says_on_the_cpu);
/// The test uses two flow steps and a short clip, since an emulated device is slow.
fn cosyvoice3_says_what_it_says_on_the_cpu(gpu: Gpu) {
    let folder = crate::cosyvoice3::checkpoint();
    let config = folder.write(
        "deploy.toml",
        "[models.tts]\ncheckpoint = '.'\nprecision = 'f32'\noptions.flow_steps = 2",
    );
    let [cpu, device] = ["cpu", gpu.name()].map(|backend| {
        Server::ready(gpu.engine(&["serve", "--config", &config, "--backend", backend]))
    });
    let short = json!({"ref_audio": data_url(&wav(16_000, &sound(1, 6_000))), "max_new_tokens": 7});
    let whole = with(&crate::cosyvoice3::request(1), short);
    let streamed = with(&whole, json!({"stream_format": "audio"}));
    concurrently([&whole, &streamed, &streamed], |request| {
        let snr = snr(
            &cpu.speak(request).samples(),
            &device.speak(request).samples(),
        );
        assert!(snr > 55.0, "{snr:.1} dB");
    });
}

on_both!(moss_tts_says_what_it_says_on_the_cpu);
/// The requests are sampled. One has a clip, so that the encoder is loaded while the server runs.
fn moss_tts_says_what_it_says_on_the_cpu(gpu: Gpu) {
    let kit = crate::moss_tts::KIT;
    for recipe in ["tiny-voicegen", "tiny-realtime"] {
        let folder = kit.checkpoint(recipe);
        let [cpu, device] = ["cpu", gpu.name()].map(|backend| {
            Server::ready(gpu.engine(&[
                "serve",
                "--model",
                folder.path(),
                "--precision",
                "f32",
                "--backend",
                backend,
            ]))
        });
        concurrently(
            [json!(null), kit.with_media(json!("@media/quiet.wav"))],
            |clip| {
                let request = json!({
                    "input": "Hi.",
                    "instructions": "Warm.",
                    "ref_audio": clip,
                    "seed": 1,
                    "max_new_tokens": 2,
                    "ignore_eos": true,
                });
                let snr = snr(
                    &cpu.speak(&request).samples(),
                    &device.speak(&request).samples(),
                );
                assert!(snr > 65.0, "{recipe}: {snr:.1} dB");
            },
        );
    }
}

on_both!(qwen_omni_answers_as_it_does_on_the_cpu);
/// The prompt has a sound and an image. The answer comes whole, and streamed in two chunks.
fn qwen_omni_answers_as_it_does_on_the_cpu(gpu: Gpu) {
    use crate::qwen_omni::{KIT, QUICK, checkpoint, post, samples_of};
    let folder = checkpoint();
    // A small vocoder is slow on an emulated device, so the blocks are short.
    folder.edit_json("config.json", |config| {
        config["token2wav_config"]["dit_config"]["block_size"] = json!(2)
    });
    let config = folder.write(
        "deploy.toml",
        format!("[models.omni]\ncheckpoint = '.'\nprecision = 'f32'\n{QUICK}"),
    );
    let [cpu, device] = ["cpu", gpu.name()].map(|backend| {
        Server::ready(gpu.engine(&["serve", "--config", &config, "--backend", backend]))
    });
    let parts = json!([
        {"type": "audio_url", "audio_url": "@media/blip.wav"},
        {"type": "image_url", "image_url": "@media/halves-70x126.png"},
    ]);
    let request = KIT.with_media(json!({
        "messages": [{"role": "system", "content": "Hi"}, {"role": "user", "content": parts}],
        "audio": {"voice": "Ethan", "format": "pcm16"},
        "seed": 1,
        "max_tokens": 3,
        "max_audio_tokens": 4,
        "ignore_eos": true,
    }));
    concurrently([false, true], |stream| {
        let [expected, actual] = [&cpu, &device].map(|server| {
            let body =
                String::from_utf8(post(server, &with(&request, json!({"stream": stream}))).body)
                    .unwrap();
            let pieces = body
                .split("\"data\":\"")
                .skip(1)
                .map(|rest| json!(rest.split('"').next()));
            Vec::from_iter(pieces.flat_map(|piece| samples_of(&piece, 0)))
        });
        let snr = snr(&expected, &actual);
        assert!(snr > 55.0, "{snr:.1} dB");
    });
}

on_both!(whisper_writes_the_tokens_of_transformers);
fn whisper_writes_the_tokens_of_transformers(gpu: Gpu) {
    let settings = format!("precision = 'f32'\nbackend = '{}'", gpu.name());
    let (_folder, config) = crate::whisper::deployment(&settings);
    let server = Server::ready(gpu.engine(&["serve", "--config", &config]));
    assert_mentions(
        &server.log(),
        &[&format!("recogniser is on {}", gpu.name())],
    );
    crate::whisper::check_stored_cases(&server);
}

on_both!(a_damaged_weight_is_an_error_and_never_silence);
fn a_damaged_weight_is_an_error_and_never_silence(gpu: Gpu) {
    for (precision, tensor) in [("bf16", "self_attn.v_proj"), ("q8", "mlp.down_proj")] {
        let deployment = Deployment::new(&format!(
            "precision = '{precision}'\nstages.talker.backend = '{}'\nbackend = 'cpu'",
            gpu.name()
        ));
        let name = format!("talker.model.layers.0.{tensor}.weight");
        deployment.folder.edit_tensors(TALKER, |tensors| {
            tensors.get_mut(&name).unwrap().values[5] = f32::from_bits(0x7fff_ffff)
        });
        assert_mentions(
            &fails(&mut deployment.command(gpu, &["say", "Hi", "-o", "-"])),
            &["not finite"],
        );
    }
}

#[test]
fn the_talker_runs_on_the_cpu_and_the_codec_on_wgpu() {
    let Some(gpu) = Gpu::wgpu() else { return };
    let deployment = Deployment::new(
        "precision = 'f32'\nstages.talker.backend = 'cpu'\n\
         stages.code2wav.backend = ['cuda:0', 'wgpu', 'cpu']",
    );
    let server = deployment.serve(gpu, &[]);
    assert_mentions(
        &server.log(),
        &["talker is on cpu", "code2wav is on wgpu:0"],
    );
    check_short_cases_on(&server);
}

#[test]
fn conform_runs_a_kit_and_fails_a_case_whose_audio_differs() {
    let kit = Folder::empty();
    for name in ["right", "wrong"] {
        for kind in ["json", "safetensors"] {
            kit.write(
                &format!("cases/{name}.{kind}"),
                std::fs::read(fixture(&format!("cases/tiny-design-eos.{kind}"))).unwrap(),
            );
        }
        kit.edit_json(&format!("cases/{name}.json"), |case| {
            case["recipe"] = json!(fixture("recipes/tiny-design"))
        });
    }
    kit.edit_tensors("cases/wrong.safetensors", |tensors| {
        tensors.get_mut("audio").unwrap().values[100] += 0.5
    });
    let exit = run(&mut engine(&["conform", kit.path()]), b"");
    assert_mentions(
        &String::from_utf8_lossy(&exit.stdout),
        &["ok    right", "FAIL  wrong", "1 passed, 1 failed"],
    );
    assert_eq!(exit.code, Some(1));
}

on_both!(a_plugins_kernel_is_tested_against_its_function);
fn a_plugins_kernel_is_tested_against_its_function(gpu: Gpu) {
    let folder = Folder::empty();
    let config =
        crate::plugins::toy_deployment(&folder, &format!("backend = ['{}', 'cpu']", gpu.name()));
    let selftest = || {
        gpu.engine(&[
            "selftest",
            "--backend",
            gpu.name(),
            "--config",
            &config,
            "--only",
            "toy",
        ])
    };
    assert_mentions(&passing_report(&mut selftest()), &["toy: reverse"]);

    for (flaw, cause) in [("0", "dB"), ("unheard_of", "unheard_of")] {
        let exit = run(selftest().env("TOY_KERNEL_FLAW", flaw), b"");
        assert_mentions(
            &String::from_utf8_lossy(&exit.stdout),
            &["FAIL  toy: reverse", cause, "0 passed, 1 failed"],
        );
        let mut serve = gpu.engine(&["serve", "--config", &config]);
        serve.env("TOY_KERNEL_FLAW", flaw);
        assert_mentions(
            &Server::ready(serve).log(),
            &[cause, "set kernels = \"host\"", "sound is on cpu"],
        );
    }

    // The toy's other custom op has no kernel, so the call stops for the plugin's function.
    let server = Server::ready(gpu.engine(&["serve", "--config", &config]));
    assert_mentions(&server.log(), &[&format!("sound is on {}", gpu.name())]);
    server.speak(&json!({"input": "a#"})).error(500, None);
    assert_eq!(
        server.speak(&json!({"input": "abcde"})).samples(),
        crate::plugins::toy_audio("abcde")
    );
}
