//! NVIDIA's own compiler turns the kernels into machine code, for every generation of chip.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Mutex;

use descant_cuda::Nvrtc;
use descant_gpu_core::Source;
use plugin_api::WeightFormat;
use sha2::{Digest, Sha256};

use super::watched::Watched;
use super::*;

/// The kernels that must not spill registers.
const HOT: [&str; 15] = [
    "matmul",
    "tiled_matmul",
    "tiled_attention",
    "snake_conv",
    "residual_unit",
    "short_attention",
    "prepare_attention",
    "attention",
    "sample",
    "repetition_aware_sample",
    "harmonic_source",
    "inverse_stft",
    "sample_heads",
    "smooth_snake",
    "inverse_spline",
];

/// The 1.7B model with one layer in each stack.
fn wide_checkpoint() -> Folder {
    let recipe = Folder::empty();
    let checkpoint = Folder::empty();
    let read = |name| std::fs::read_to_string(fixture(name)).unwrap();
    let tensors = read("recipes/bench-1.7b/tensors.tsv");
    let is_kept = |line: &&str| !line.contains("model.layers.") || line.contains("model.layers.0.");
    recipe.write(
        "tensors.tsv",
        tensors
            .lines()
            .filter(is_kept)
            .collect::<Vec<_>>()
            .join("\n"),
    );
    recipe.write(
        "borrow.tsv",
        read("recipes/bench-1.7b/borrow.tsv")
            .replace('\t', &format!("\t{}/", fixture("recipes").display())),
    );
    recipe.write(
        "files/config.json",
        read("recipes/bench-1.7b/files/config.json"),
    );
    recipe.edit_json("files/config.json", |config| {
        config["talker_config"]["num_hidden_layers"] = json!(1);
        config["talker_config"]["code_predictor_config"]["num_hidden_layers"] = json!(1);
    });
    descant_devtools::synth::synthesise(recipe.path().as_ref(), checkpoint.path().as_ref())
        .unwrap();
    checkpoint
}

/// Every kernel of the `wide` checkpoint at every precision, and one of each of the other kernels.
fn sources(wide: &Folder, tensor_cores: bool) -> HashSet<Source> {
    let mut device = Watched::new();
    device.properties.tensor_cores = tensor_cores;
    for precision in ["f32", "bf16", "q8"] {
        device.load(wide.path(), &format!("precision = '{precision}'"));
    }
    device.compile_selftest(true);
    let mut sources: HashSet<_> = device.take_sources().into_iter().collect();

    device.compile_selftest(false);
    device.compile_other_families();
    let mut others = device.take_sources();

    let moss = crate::moss_tts::KIT.checkpoint("tiny-realtime");
    device.load(moss.path(), "precision = 'q4'");
    let q4_declaration = format!("int FORMAT = {};", WeightFormat::Q4 as i32);
    let (at_q4, not_at_q4): (Vec<_>, Vec<_>) = device
        .take_sources()
        .into_iter()
        .partition(|source| source.text.contains(&q4_declaration));
    assert!(!at_q4.is_empty());
    sources.extend(at_q4);
    others.extend(not_at_q4);

    let mut seen = names_of(&sources);
    for source in others {
        if seen.insert(source.name.clone()) {
            sources.insert(source);
        }
    }
    sources
}

fn names_of(sources: &HashSet<Source>) -> BTreeSet<String> {
    sources.iter().map(|source| source.name.clone()).collect()
}

/// The names of the host's own kernels, from their files.
fn host_kernel_names() -> BTreeSet<String> {
    let folder = repository().join("engine/backends/gpu-core/kernels/cuda");
    let mut names = BTreeSet::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let file_name = entry.unwrap().file_name();
        if let Some(name) = file_name.to_string_lossy().strip_suffix(".cu") {
            names.insert(name.to_owned());
        }
    }
    names
}

/// Compiles a kernel. Returns a description of the kernel if it is hot and spills.
fn compile_and_find_spill(nvrtc: &Nvrtc, source: &Source, arch: u32) -> Option<String> {
    let name = source.name.as_str();
    let compiled = nvrtc
        .compile(source, arch)
        .unwrap_or_else(|error| panic!("{name} on sm_{arch}: {error}"));
    assert!(compiled.cubin.starts_with(b"\x7fELF"));
    if let Some(folder) = std::env::var_os("DESCANT_KEEP_CUBINS") {
        let hash = hex(&Sha256::digest(&source.text)[..6]);
        let file = format!("{name}-{hash}-sm_{arch}.cubin");
        std::fs::write(Path::new(&folder).join(file), &compiled.cubin).unwrap();
    }
    // An array that is indexed at run time goes to the stack, which is as slow as a spill.
    let no_spills = " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
    if !HOT.contains(&name) || compiled.log.contains(no_spills) {
        return None;
    }
    let constants: Vec<_> = source
        .text
        .lines()
        .take_while(|line| !line.starts_with("//"))
        .collect();
    Some(format!(
        "{name} on sm_{arch}: {}\n{}",
        constants.join(" "),
        compiled.log
    ))
}

#[test]
fn every_kernel_compiles_for_every_architecture_and_the_hot_ones_do_not_spill() {
    let found = Nvrtc::find(120, u32::MAX).ok();
    let Some(nvrtc) = needs(
        found,
        "NVRTC 12.8 or later: `pip install nvidia-cuda-nvrtc-cu12`",
    ) else {
        return;
    };
    let wide = wide_checkpoint();
    let with_tensor_cores = sources(&wide, true);
    let without_tensor_cores = sources(&wide, false);
    let mut expected_names = host_kernel_names();
    expected_names.extend(HOT.map(String::from));
    let mut names = names_of(&with_tensor_cores);
    names.extend(names_of(&without_tensor_cores));
    assert_eq!(names, expected_names);

    let mut jobs = Vec::new();
    for source in &with_tensor_cores {
        jobs.extend([80, 89, 90, 120].map(|arch| (source, arch)));
    }
    jobs.extend(without_tensor_cores.iter().map(|source| (source, 75)));
    let jobs = Mutex::new(jobs);
    let next_job = || jobs.lock().unwrap().pop();
    let threads = std::thread::available_parallelism().unwrap().get();
    let spills_by_thread = concurrently(0..threads, |_| {
        let mut spills = Vec::new();
        while let Some((source, arch)) = next_job() {
            if let Some(spill) = compile_and_find_spill(&nvrtc, source, arch) {
                spills.push(spill);
            }
        }
        spills
    });
    let spills: Vec<String> = spills_by_thread.concat();
    assert!(spills.is_empty(), "{}", spills.join("\n"));
}

#[test]
fn nvrtc_13_0_compiles_from_its_wheel() {
    let folder = std::env::var("DESCANT_NVRTC_13_0").ok();
    let Some(folder) = needs(
        folder,
        "the wheel nvidia-cuda-nvrtc 13.0 in DESCANT_NVRTC_13_0",
    ) else {
        return;
    };
    let nvrtc = Nvrtc::open(format!("{folder}/nvidia/cu13/lib/libnvrtc.so.13").as_ref()).unwrap();
    assert_eq!(nvrtc.describe(), "NVRTC 13.0");
    let text = r#"extern "C" __global__ void run(float* out) { *out = 1; }"#.into();
    let source = Source {
        name: "one".into(),
        text,
        threads: 1,
        shared_bytes: 0,
        writes: vec![true],
    };
    let compiled = nvrtc.compile(&source, 90).unwrap();
    assert!(compiled.cubin.starts_with(b"\x7fELF"));
}
