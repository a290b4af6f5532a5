//! Loads each stage on the first of its backends that works.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use descant_backend::{Backend, GpuSettings, Precision, Program, Setup, WeightCache};
use plugin_api::{Blueprint, NetworkId, ProgramId, StageId};

use crate::devices::{Device, Devices};
use crate::packing::{NetworkFiles, Packing, Sessions};
use crate::plugin::Plugin;
use crate::scheduler::{Callable, KvBudget, Limits, Stage};
use crate::schedulers::Schedulers;
use crate::{Registry, selftest};
use descant_checkpoint::WeightTable;
use descant_config::{Backends, Deploy, Kernels, StageConfig};

const DEFAULT_CACHE_BYTES: usize = 256 << 20;
const DEFAULT_WEIGHT_CACHE_BYTES: usize = 16 << 30;

pub struct Placer<'a> {
    deploy: &'a Deploy,
    registry: &'a Registry,
    devices: Devices<'a>,
    schedulers: Schedulers,
    /// By device, plugin, precision, and whether kernels and capture are on.
    checks: HashMap<(String, String, Precision, [bool; 2]), plugin_api::Result<()>>,
}

/// A stage that is yet to be placed.
pub struct Wanted<'a> {
    pub model_name: &'a str,
    pub plugin: &'a Plugin,
    pub blueprint: &'a Arc<Blueprint>,
    pub table: &'a Arc<WeightTable>,
    pub id: StageId,
    /// With the model's settings where it has none of its own.
    pub config: StageConfig,
    pub programs: Vec<(ProgramId, Program)>,
    /// The files of all the model's networks.
    pub networks: &'a [PathBuf],
    pub is_on_demand: bool,
}

impl<'a> Placer<'a> {
    /// A list of backends of which none opens is an error now, before a checkpoint is downloaded.
    /// `schedulers` are those that are already running.
    pub fn new(deploy: &'a Deploy, registry: &'a Registry, schedulers: Schedulers) -> Result<Self> {
        let mut devices = Devices::new(deploy, registry);
        for device in schedulers.devices() {
            devices.adopt(device);
        }
        for model in deploy.models.values() {
            let own: Vec<_> = model
                .stages
                .values()
                .filter_map(|stage| stage.backend.as_ref())
                .collect();
            // Until the plugin is known, the stages' own lists may be all that are used.
            let lists = if own.is_empty() {
                Vec::from_iter(&model.backend)
            } else {
                own
            };
            for wanted in lists
                .into_iter()
                .filter(|wanted| !wanted.0.iter().any(|name| name == "onnx"))
            {
                devices.first_that_works(wanted, |_, _| Ok(()))?;
            }
        }
        Ok(Self {
            deploy,
            registry,
            devices,
            schedulers,
            checks: HashMap::new(),
        })
    }

    /// Where a stage's networks can replace its programs, `onnx` takes its turn in the list of backends.
    pub(crate) fn place(&mut self, mut wanted: Wanted) -> Result<Stage> {
        if !wanted.blueprint.stages[wanted.id.0].networks_replace_programs {
            return self.load_stage(wanted);
        }
        let backends = wanted.config.backend.clone().unwrap_or(Backends::auto()).0;
        let onnx_place = backends.iter().position(|name| name == "onnx");
        let before_onnx = &backends[..onnx_place.unwrap_or(backends.len())];
        let programs = std::mem::take(&mut wanted.programs);
        if !before_onnx.is_empty() {
            let config = StageConfig {
                backend: Some(Backends(before_onnx.into())),
                ..wanted.config.clone()
            };
            match self.load_stage(Wanted {
                config,
                programs,
                networks: &[],
                ..wanted
            }) {
                Err(error) if onnx_place.is_some() => {
                    tracing::warn!("{error:#}; trying the next backend")
                }
                outcome => return outcome,
            }
        }
        self.load_stage(wanted)
    }

    fn load_stage(&mut self, wanted: Wanted) -> Result<Stage> {
        let Wanted {
            model_name,
            plugin,
            blueprint,
            table,
            id,
            config,
            mut programs,
            networks,
            is_on_demand,
        } = wanted;
        let waits_for_clips = blueprint.stages[id.0].is_for_references && !config.preload;
        let is_deferred = waits_for_clips || is_on_demand;
        let own = (0..)
            .map(NetworkId)
            .zip(networks.to_vec())
            .filter(|(at, _)| blueprint.networks[at.0].stage == id);
        let files = NetworkFiles {
            owner: format!("{model_name}: {}", blueprint.stages[id.0].name),
            paths: own.collect(),
            settings: self.deploy.onnx_settings(&config),
            open: self.registry.onnx,
        };
        let networks = if is_deferred {
            Sessions::new()
        } else {
            files.open()?
        };
        let (stage_name, start, precision) = (
            &blueprint.stages[id.0].name,
            Instant::now(),
            config.precision.unwrap_or_default(),
        );
        let gpu = GpuSettings {
            plugin_kernels: config.kernels == Kernels::Plugin,
            buckets: config
                .buckets
                .clone()
                .map_or(GpuSettings::default().buckets, |buckets| buckets.0),
            capture: config.capture.unwrap_or(true),
        };
        let setup = Setup {
            model: blueprint.clone(),
            precision,
            functions: plugin.functions(),
            gpu,
        };
        let expose = |(_, program): &mut (_, Program)| {
            self.registry
                .tap
                .as_ref()
                .map_or(Vec::new(), |_| program.expose_labelled())
        };
        let labels: Vec<_> = programs.iter_mut().map(expose).collect();
        let programs: Vec<_> = programs
            .into_iter()
            .map(|(id, program)| (id, Arc::new(program)))
            .collect();

        let load = |devices: &mut Devices, device: Device| {
            let host = if device.is_gpu {
                devices.cpu()?
            } else {
                device.clone()
            }
            .backend;
            if device.is_gpu {
                let key = (
                    device.name.clone(),
                    // The plugins that are linked in all have one origin.
                    format!("{} {}", plugin.description.name, plugin.origin),
                    precision,
                    [setup.gpu.plugin_kernels, setup.gpu.capture],
                );
                let check = || selftest::check_at_load(&*device.backend, &*host, plugin, &setup);
                self.checks.entry(key).or_insert_with(check).clone()?;
            }
            let wanted = blueprint.stages[id.0]
                .wanted_cache_bytes
                .map(|bytes| bytes.min(memory(&*device.backend) / 4));
            let packing = Packing {
                programs: programs
                    .iter()
                    .map(|(_, program)| program.clone())
                    .collect(),
                table: table.clone(),
                backend: device.backend.clone(),
                host,
                setup: setup.clone(),
                cache_bytes: config
                    .cache_memory
                    .map(|bytes| bytes.0)
                    .or(wanted)
                    .unwrap_or(DEFAULT_CACHE_BYTES),
                weight_cache: weight_cache(self.deploy, self.registry),
            };
            let mut runner = packing.empty_runner();
            if !is_deferred {
                packing
                    .run(&mut runner)
                    .with_context(|| format!("cannot load {model_name}: {stage_name}"))?;
            }
            Ok((device, runner, packing))
        };
        // A stage with no programs needs only a driver.
        let wanted = if programs.is_empty() {
            Some(Backends(vec!["cpu".into()]))
        } else {
            config.backend.clone()
        };
        let (device, runner, packing) = self
            .devices
            .first_that_works(&wanted.unwrap_or(Backends::auto()), load)?;
        let backend = &*device.backend;
        if !programs.is_empty() {
            let (place, precision, seconds) = (
                backend.describe(),
                precision.name(),
                start.elapsed().as_secs_f32(),
            );
            let when = match (waits_for_clips, is_on_demand) {
                (true, _) => "for the first clip".into(),
                (_, true) => "for the first request".into(),
                _ => format!("in {seconds:.1} s"),
            };
            tracing::info!(
                "{model_name}: {stage_name} is on {place}, precision {precision}, loaded {when}"
            );
        }

        let callable = |(index, ((id, program), labels)): (usize, ((_, Arc<Program>), _))| {
            let batch_rows = config.max_batch_rows.map_or(
                backend.batch_rows(program.traits.batch_rows).max(1),
                usize::from,
            );
            (
                id,
                Callable {
                    index,
                    program,
                    labels,
                    batch_rows,
                },
            )
        };
        Ok(Stage {
            id,
            model: blueprint.clone(),
            limits: Limits::new(&config, backend),
            programs: programs
                .into_iter()
                .zip(labels)
                .enumerate()
                .map(callable)
                .collect(),
            scheduler: self.schedulers.handle_for(&device)?,
            tap: self.registry.tap.clone(),
            networks: networks.into(),
            runner: runner.into(),
            packing,
            network_files: files,
            is_loaded: (!is_deferred).into(),
            waits_for_clips,
            claimed_keys: Default::default(),
            kv_budget: KvBudget::new(
                config
                    .lane_memory
                    .map_or(memory(backend) / 3, |bytes| bytes.0),
            )
            .into(),
            stats: Default::default(),
        })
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

fn memory(backend: &dyn Backend) -> usize {
    backend.memory_limit().unwrap_or_else(crate::memory::limit)
}
