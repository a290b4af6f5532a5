//! NVIDIA's own compiler turns the kernels into machine code, for every generation of chip.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use descant_backend::{Backend, GpuSettings, Resources};
use descant_cuda::Nvrtc;
use descant_gpu_core::{Device, Language, Launch, Source, Traits};
use descant_reference::Reference;
use descant_runtime::Parts;
use descant_runtime::selftest::{self, Trial};
use plugin_api::{Result, WeightFormat};

use super::*;

const HOT: [&str; 11] = [
    "product",
    "snake_conv",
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

/// With whether they are for tensor cores.
static SOURCES: Mutex<Vec<(bool, Source)>> = Mutex::new(Vec::new());

/// A device that only collects the sources that it is given. It reads as zeros.
struct Collector(Traits);

impl Device for Collector {
    type Buffer = ();
    type Kernel = ();
    type Recording = ();

    fn traits(&self) -> &Traits {
        &self.0
    }
    fn allocate(&self, _: usize) -> Result<()> {
        Ok(())
    }
    fn write(&self, _: &(), _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }
    fn zero(&self, _: &(), _: usize, _: usize) -> Result<()> {
        Ok(())
    }
    fn copy(&self, _: (&(), usize), _: (&(), usize), _: usize) -> Result<()> {
        Ok(())
    }
    fn read(&self, _: &(), _: &mut [u8]) -> Result<()> {
        Ok(())
    }
    fn compile(&self, source: &Source) -> Result<()> {
        SOURCES
            .lock()
            .unwrap()
            .push((self.0.tensor_cores, source.clone()));
        Ok(())
    }
    fn record(&self, _: Vec<Launch<Self>>, _: bool) -> Result<()> {
        Ok(())
    }
    fn replay(&self, _: &()) -> Result<()> {
        Ok(())
    }
}

fn collector<const TENSOR_CORES: bool>(threads: usize) -> Arc<dyn Backend> {
    let traits = Traits {
        description: "collector".into(),
        language: Language::Cuda,
        tensor_cores: TENSOR_CORES,
        max_buffer: 1 << 31,
        memory: usize::MAX,
    };
    Arc::new(descant_gpu_core::Gpu::new(
        Collector(traits),
        Resources {
            threads,
            memory: None,
        },
    ))
}

/// The 1.7B model with one layer in each stack.
fn wide_checkpoint() -> Folder {
    let (recipe, checkpoint, read) = (Folder::empty(), Folder::empty(), |name| {
        std::fs::read_to_string(fixture(name)).unwrap()
    });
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

/// Every kernel of the published widths at every precision, and one of each of the other kernels.
fn sources() -> HashSet<(bool, Source)> {
    let checkpoint = wide_checkpoint();
    for cpu in [collector::<false>, collector::<true>] {
        for precision in ["f32", "bf16", "q8"] {
            load_with(
                checkpoint.path(),
                &format!("precision = '{precision}'"),
                &Parts { cpu, ..parts() },
            );
        }
    }
    let mut sources: HashSet<_> = std::mem::take(&mut *SOURCES.lock().unwrap())
        .into_iter()
        .collect();
    for backend in [collector::<false>(1), collector::<true>(1)] {
        let trial = Trial {
            backend: &*backend,
            oracle: &Reference,
            gpu: GpuSettings::default(),
        };
        // They fail, since nothing is computed, but by then they are compiled.
        selftest::cases()
            .iter()
            .for_each(|case| drop(trial.run(case, descant_backend::Precision::Bf16)));
    }
    for cpu in [collector::<false>, collector::<true>] {
        load_with(
            crate::cosyvoice3::checkpoint().path(),
            "",
            &Parts { cpu, ..parts() },
        );
        load_with(
            crate::piper::folder_with(&[crate::piper::SPEAKERS]).path(),
            "",
            &Parts { cpu, ..parts() },
        );
        load_with(
            crate::qwen_omni::checkpoint().path(),
            crate::qwen_omni::QUICK,
            &Parts { cpu, ..parts() },
        );
    }
    let mut others = std::mem::take(&mut *SOURCES.lock().unwrap());
    for cpu in [collector::<false>, collector::<true>] {
        load_with(
            crate::moss_tts::KIT.checkpoint("tiny-realtime").path(),
            "precision = 'q4'",
            &Parts { cpu, ..parts() },
        );
    }
    let is_q4 = |(_, source): &(bool, Source)| {
        source
            .text
            .contains(&format!("int FORMAT = {};", WeightFormat::Q4 as i32))
    };
    let (at_q4, rest): (Vec<_>, Vec<_>) = std::mem::take(&mut *SOURCES.lock().unwrap())
        .into_iter()
        .partition(is_q4);
    assert!(!at_q4.is_empty());
    sources.extend(at_q4);
    others.extend(rest);
    let mut seen: HashSet<_> = sources
        .iter()
        .map(|(cores, source)| (*cores, source.name.clone()))
        .collect();
    sources.extend(
        others
            .into_iter()
            .filter(|(cores, source)| seen.insert((*cores, source.name.clone()))),
    );
    sources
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
    let sources = sources();
    let files =
        std::fs::read_dir(repository().join("engine/backends/gpu-core/kernels/cuda")).unwrap();
    let files = files.filter_map(|file| {
        Some(
            file.unwrap()
                .file_name()
                .to_str()?
                .strip_suffix(".cu")?
                .to_owned(),
        )
    });
    let names: BTreeSet<_> = sources
        .iter()
        .map(|(_, source)| source.name.clone())
        .collect();
    assert_eq!(names, files.chain(HOT.map(String::from)).collect());

    let archs = |tensor_cores| {
        if tensor_cores {
            &[80, 90, 120][..]
        } else {
            &[75]
        }
    };
    let jobs = Mutex::new(
        sources
            .iter()
            .flat_map(|(cores, source)| archs(*cores).iter().map(move |&arch| (arch, source))),
    );
    let spills = concurrently(
        0..std::thread::available_parallelism().unwrap().get(),
        |_| {
            let check = |(arch, source): (u32, &Source)| {
                let compiled = nvrtc
                    .compile(source, arch)
                    .unwrap_or_else(|error| panic!("{} on sm_{arch}: {error}", source.name));
                assert!(compiled.cubin.starts_with(b"\x7fELF"));
                // An array that is indexed at run time goes to the stack, which is as slow as a spill.
                let is_clean = compiled
                    .log
                    .contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
                let constants = source
                    .text
                    .lines()
                    .take_while(|line| !line.starts_with("//"))
                    .collect::<Vec<_>>()
                    .join(" ");
                (HOT.contains(&&*source.name) && !is_clean).then(|| {
                    format!(
                        "{} on sm_{arch}: {constants}\n{}",
                        source.name, compiled.log
                    )
                })
            };
            std::iter::from_fn(|| jobs.lock().unwrap().next())
                .filter_map(check)
                .collect::<Vec<_>>()
        },
    );
    assert!(
        spills.iter().all(Vec::is_empty),
        "{}",
        spills.concat().join("\n")
    );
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
        writes: vec![true],
    };
    assert!(
        nvrtc
            .compile(&source, 90)
            .unwrap()
            .cubin
            .starts_with(b"\x7fELF")
    );
}
