//! Loads each stage on the first of its backends that works.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use descant_backend::{Backend, GpuSettings, Precision, Program, Setup, WeightCache};
use descant_checkpoint::WeightTable;
use descant_config::{Backends, Deploy, Kernels, ModelConfig, StageConfig};
use plugin_api::{Blueprint, NetworkId, ProgramId, StageId};

use crate::devices::{Device, Devices};
use crate::model::PlacedStage;
use crate::packing::{NetworkFiles, Packing, Sessions};
use crate::plugin::Plugin;
use crate::registry::Registry;
use crate::runner::Runner;
use crate::scheduler::{Callable, KvBudget, Limits, Stage};
use crate::schedulers::Schedulers;
use crate::selftest;

const DEFAULT_PREFIX_CACHE_BYTES: usize = 256 << 20;
const DEFAULT_WEIGHT_CACHE_BYTES: usize = 16 << 30;

/// Chooses a device for each stage of a deployment, and loads the stage there.
pub struct Placer<'a> {
    deploy: &'a Deploy,
    registry: &'a Registry,
    devices: Devices<'a>,
    schedulers: Schedulers,
    gpu_checks: GpuChecks,
}

/// A stage that is yet to be placed.
#[derive(Clone)]
pub(crate) struct StageSpec<'a> {
    pub model_name: &'a str,
    pub plugin: &'a Plugin,
    pub blueprint: &'a Arc<Blueprint>,
    pub table: &'a Arc<WeightTable>,
    pub id: StageId,
    /// The stage's settings, with the model's where it has none of its own.
    pub config: StageConfig,
    /// The ONNX files of all the model's networks.
    pub network_paths: &'a [PathBuf],
    /// The model is loaded by its first request.
    pub is_on_demand: bool,
}

impl StageSpec<'_> {
    fn declared(&self) -> &plugin_api::blueprint::Stage {
        &self.blueprint.stages[self.id.0]
    }

    /// The model and the stage, for messages.
    fn label(&self) -> String {
        format!("{}: {}", self.model_name, self.declared().name)
    }

    fn waits_for_clips(&self) -> bool {
        self.declared().is_for_references && !self.config.preload
    }

    /// Whether the weights are loaded now, and not by the first request that needs them.
    fn loads_now(&self) -> bool {
        !self.waits_for_clips() && !self.is_on_demand
    }

    fn backends(&self) -> Backends {
        self.config.backend.clone().unwrap_or(Backends::auto())
    }

    fn setup(&self) -> Setup {
        let buckets = match &self.config.buckets {
            Some(buckets) => buckets.0.clone(),
            None => GpuSettings::default().buckets,
        };
        Setup {
            model: self.blueprint.clone(),
            precision: self.config.precision.unwrap_or_default(),
            functions: self.plugin.functions(),
            gpu: GpuSettings {
                plugin_kernels: self.config.kernels == Kernels::Plugin,
                buckets,
                capture: self.config.capture.unwrap_or(true),
            },
        }
    }

    /// The operator's setting, or else what the plugin asks for, up to a quarter of the memory.
    fn prefix_cache_bytes(&self, backend: &dyn Backend) -> usize {
        if let Some(bytes) = self.config.cache_memory {
            return bytes.0;
        }
        match self.declared().wanted_cache_bytes {
            Some(bytes) => bytes.min(device_memory(backend) / 4),
            None => DEFAULT_PREFIX_CACHE_BYTES,
        }
    }

    /// The operator's setting, or else a third of the memory.
    fn kv_cache_bytes(&self, backend: &dyn Backend) -> usize {
        match self.config.lane_memory {
            Some(bytes) => bytes.0,
            None => device_memory(backend) / 3,
        }
    }

    fn batch_rows(&self, program: &Program, backend: &dyn Backend) -> usize {
        match self.config.max_batch_rows {
            Some(rows) => rows.into(),
            None => backend.batch_rows(program.traits.batch_rows).max(1),
        }
    }

    fn log_placement(&self, backend: &dyn Backend, start: Instant) {
        let when = if self.waits_for_clips() {
            "for the first clip".into()
        } else if self.is_on_demand {
            "for the first request".into()
        } else {
            format!("in {:.1} s", start.elapsed().as_secs_f32())
        };
        let label = self.label();
        let place = backend.describe();
        let precision = self.config.precision.unwrap_or_default().name();
        tracing::info!("{label} is on {place}, precision {precision}, loaded {when}");
    }
}

/// A stage's programs on the device that took them.
struct LoadedPrograms {
    device: Device,
    runner: Runner,
    packing: Packing,
}

/// The results of the brief self-tests, so that stages with the same settings share one.
#[derive(Default)]
struct GpuChecks(HashMap<GpuCheckKey, plugin_api::Result<()>>);

#[derive(PartialEq, Eq, Hash)]
struct GpuCheckKey {
    device: String,
    /// All the plugins that are linked in have one origin, so the name is needed too.
    plugin_name: String,
    plugin_origin: String,
    precision: Precision,
    plugin_kernels: bool,
    capture: bool,
}

impl GpuChecks {
    fn check(
        &mut self,
        gpu: &Device,
        cpu: &dyn Backend,
        plugin: &Plugin,
        setup: &Setup,
    ) -> plugin_api::Result<()> {
        let key = GpuCheckKey {
            device: gpu.name.clone(),
            plugin_name: plugin.description.name.clone(),
            plugin_origin: plugin.origin.clone(),
            precision: setup.precision,
            plugin_kernels: setup.gpu.plugin_kernels,
            capture: setup.gpu.capture,
        };
        let run = || selftest::check_at_load(&*gpu.backend, cpu, plugin, setup);
        self.0.entry(key).or_insert_with(run).clone()
    }
}

impl<'a> Placer<'a> {
    /// Fails if no backend of some list opens, so that this is known before a checkpoint is
    /// downloaded. `schedulers` are those that are already running.
    pub fn new(deploy: &'a Deploy, registry: &'a Registry, schedulers: Schedulers) -> Result<Self> {
        let mut devices = Devices::new(deploy, registry);
        for device in schedulers.devices() {
            devices.adopt(device);
        }
        for model in deploy.models.values() {
            for backends in backend_lists_in_use(model) {
                if !backends.0.iter().any(|name| name == "onnx") {
                    devices.first_that_works(backends, |_, _| Ok(()))?;
                }
            }
        }
        Ok(Self {
            deploy,
            registry,
            devices,
            schedulers,
            gpu_checks: GpuChecks::default(),
        })
    }

    /// Loads a stage. If its ONNX files can replace its programs, the programs are tried on the
    /// backends that are listed before `onnx`, and then the files are used.
    pub(crate) fn place(
        &mut self,
        spec: &StageSpec,
        programs: Vec<(ProgramId, Program)>,
    ) -> Result<PlacedStage> {
        if !spec.declared().networks_replace_programs {
            return self.load_stage(spec, programs);
        }
        let Backends(mut before_onnx) = spec.backends();
        let onnx_position = before_onnx.iter().position(|name| name == "onnx");
        if let Some(position) = onnx_position {
            before_onnx.truncate(position);
        }
        if !before_onnx.is_empty() {
            let mut without_onnx = spec.clone();
            without_onnx.config.backend = Some(Backends(before_onnx));
            without_onnx.network_paths = &[];
            match self.load_stage(&without_onnx, programs) {
                Err(error) if onnx_position.is_some() => {
                    tracing::warn!("{error:#}; trying the next backend");
                }
                outcome => return outcome,
            }
        }
        self.load_stage(spec, Vec::new())
    }

    fn load_stage(
        &mut self,
        spec: &StageSpec,
        programs: Vec<(ProgramId, Program)>,
    ) -> Result<PlacedStage> {
        let network_files = self.network_files(spec);
        let networks = if spec.loads_now() {
            network_files.open()?
        } else {
            Sessions::new()
        };

        let start = Instant::now();
        let mut ids_and_labels = Vec::new();
        let mut shared_programs = Vec::new();
        for (id, mut program) in programs {
            let labels = match self.registry.tap {
                Some(_) => program.expose_labelled(),
                None => Vec::new(),
            };
            ids_and_labels.push((id, labels));
            shared_programs.push(Arc::new(program));
        }
        let loaded = self.load_programs(spec, &shared_programs)?;
        let backend = &*loaded.device.backend;
        if !shared_programs.is_empty() {
            spec.log_placement(backend, start);
        }

        let mut callables = HashMap::new();
        for (index, (id, labels)) in ids_and_labels.into_iter().enumerate() {
            let program = shared_programs[index].clone();
            let batch_rows = spec.batch_rows(&program, backend);
            callables.insert(
                id,
                Callable {
                    index,
                    program,
                    labels,
                    batch_rows,
                },
            );
        }
        let stage = Stage {
            id: spec.id,
            model: spec.blueprint.clone(),
            limits: Limits::new(&spec.config, backend),
            programs: callables,
            tap: self.registry.tap.clone(),
            networks: networks.into(),
            runner: loaded.runner.into(),
            packing: loaded.packing,
            network_files,
            is_loaded: spec.loads_now().into(),
            waits_for_clips: spec.waits_for_clips(),
            claimed_keys: Default::default(),
            kv_budget: KvBudget::new(spec.kv_cache_bytes(backend)).into(),
            stats: Default::default(),
        };
        Ok(PlacedStage {
            stage: Arc::new(stage),
            scheduler: self.schedulers.handle_for(&loaded.device, spec.id)?,
        })
    }

    fn network_files(&self, spec: &StageSpec) -> NetworkFiles {
        let mut paths = Vec::new();
        for (index, path) in spec.network_paths.iter().enumerate() {
            if spec.blueprint.networks[index].stage == spec.id {
                paths.push((NetworkId(index), path.clone()));
            }
        }
        NetworkFiles {
            owner: spec.label(),
            paths,
            settings: self.deploy.onnx_settings(&spec.config),
            open: self.registry.onnx,
        }
    }

    /// Finds the first of the stage's devices that passes its self-test and takes the programs.
    fn load_programs(
        &mut self,
        spec: &StageSpec,
        programs: &[Arc<Program>],
    ) -> Result<LoadedPrograms> {
        // A stage with no programs needs only a scheduler.
        let backends = if programs.is_empty() {
            Backends(vec!["cpu".into()])
        } else {
            spec.backends()
        };
        let setup = spec.setup();
        self.devices.first_that_works(&backends, |devices, device| {
            let mut host = device.backend.clone();
            if device.is_gpu {
                host = devices.cpu()?.backend;
                self.gpu_checks
                    .check(&device, &*host, spec.plugin, &setup)?;
            }
            let packing = Packing {
                programs: programs.to_vec(),
                table: spec.table.clone(),
                backend: device.backend.clone(),
                host,
                setup: setup.clone(),
                cache_bytes: spec.prefix_cache_bytes(&*device.backend),
                weight_cache: weight_cache(self.deploy, self.registry),
            };
            let mut runner = packing.empty_runner();
            if spec.loads_now() {
                packing
                    .run(&mut runner)
                    .with_context(|| format!("cannot load {}", spec.label()))?;
            }
            Ok(LoadedPrograms {
                device,
                runner,
                packing,
            })
        })
    }
}

/// The lists of backends that a model is sure to use. Until its plugin is known, the stages that
/// have lists of their own may be all its stages.
fn backend_lists_in_use(model: &ModelConfig) -> Vec<&Backends> {
    let stages = model.stages.values();
    let own: Vec<_> = stages.filter_map(|stage| stage.backend.as_ref()).collect();
    if own.is_empty() {
        model.backend.iter().collect()
    } else {
        own
    }
}

fn weight_cache(deploy: &Deploy, registry: &Registry) -> Option<WeightCache> {
    let limit = deploy
        .server
        .weight_cache
        .map_or(DEFAULT_WEIGHT_CACHE_BYTES, |bytes| bytes.0);
    let folder = registry.cache_folder.as_ref()?.join("weights");
    (limit > 0).then_some(WeightCache { folder, limit })
}

fn device_memory(backend: &dyn Backend) -> usize {
    backend.memory_limit().unwrap_or_else(crate::memory::limit)
}
