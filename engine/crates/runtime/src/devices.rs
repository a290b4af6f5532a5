//! From the names in a deploy file to open devices. Each is opened when it is first needed, and shared.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use descant_backend::{Backend, DeviceInfo, NoDevice, Resources};
use plugin_api::Error;

use crate::registry::{GpuKind, OpenHost, Registry};
use descant_config::{Backends, Deploy};

#[derive(Clone)]
pub struct Device {
    /// `cpu`, or `cuda:0`.
    pub name: String,
    pub backend: Arc<dyn Backend>,
    pub is_gpu: bool,
}

/// A device that a name stands for, or why the name stands for none.
enum Candidate<'a> {
    Host(&'static str, OpenHost),
    Gpu(&'a GpuKind, usize),
    Missing(String, String),
}

pub struct Devices<'a> {
    deploy: &'a Deploy,
    registry: &'a Registry,
    lists: HashMap<&'static str, Result<Vec<DeviceInfo>, NoDevice>>,
    opened: HashMap<String, Result<Device, Error>>,
    warned: HashSet<String>,
}

impl<'a> Devices<'a> {
    pub fn new(deploy: &'a Deploy, registry: &'a Registry) -> Self {
        Self {
            deploy,
            registry,
            lists: HashMap::new(),
            opened: HashMap::new(),
            warned: HashSet::new(),
        }
    }

    /// One that is open already.
    pub(crate) fn adopt(&mut self, device: Device) {
        self.opened.insert(device.name.clone(), Ok(device));
    }

    /// Tries the devices in order. Each that is passed over gets one line in the log, however many stages name it.
    pub fn first_that_works<T>(
        &mut self,
        wanted: &Backends,
        mut attempt: impl FnMut(&mut Self, Device) -> Result<T>,
    ) -> Result<T> {
        let mut refusal = None;
        for name in &wanted.0 {
            for candidate in self.candidates(name) {
                if let Some(line) = refusal.take().map(|error| format!("{error:#}"))
                    && self.warned.insert(line.clone())
                {
                    tracing::warn!("{line}; trying the next backend");
                }
                let label = match &candidate {
                    Candidate::Host(..) => None,
                    Candidate::Gpu(kind, index) => Some(format!("{}:{index}", kind.name)),
                    Candidate::Missing(name, _) => Some(name.clone()),
                };
                match (
                    self.open(candidate)
                        .and_then(|device| attempt(self, device)),
                    label,
                ) {
                    (Ok(done), _) => return Ok(done),
                    (Err(error), Some(label)) => {
                        refusal = Some(error.context(format!("cannot use {label}")))
                    }
                    (Err(error), None) => refusal = Some(error),
                }
            }
        }
        Err(refusal.unwrap_or(anyhow!("no backend is named")))
    }

    pub fn cpu(&mut self) -> Result<Device> {
        self.open(Candidate::Host("cpu", self.registry.cpu))
    }

    /// What each kind of GPU has, or why it has nothing.
    pub fn survey(&mut self, kind: &GpuKind) -> &Result<Vec<DeviceInfo>, NoDevice> {
        self.lists.entry(kind.name).or_insert_with(kind.list)
    }

    fn candidates(&mut self, name: &str) -> Vec<Candidate<'a>> {
        let (registry, (kind, index)) = (
            self.registry,
            name.split_once(':')
                .map_or((name, None), |(kind, at)| (kind, at.parse().ok())),
        );
        let missing = |reason: String| Candidate::Missing(name.into(), reason);
        vec![
            match (kind, registry.gpus.iter().find(|gpu| gpu.name == kind)) {
                ("auto", _) => return self.automatic(),
                ("cpu", _) => Candidate::Host("cpu", registry.cpu),
                ("reference", _) => Candidate::Host("reference", registry.reference),
                ("onnx", _) => {
                    missing("it runs only ONNX files, and this stage has graphs of its own".into())
                }
                (_, None) => missing("this build does not have it".into()),
                (_, Some(gpu)) => match self.survey(gpu) {
                    Err(absent) => missing(absent.reason.clone()),
                    Ok(all) => match all
                        .iter()
                        .find(|found| index.is_none_or(|index: usize| index == found.index))
                    {
                        Some(found) => Candidate::Gpu(gpu, found.index),
                        None => missing(format!(
                            "{kind} has only {} device(s), counted from 0; see `engine devices`",
                            all.len()
                        )),
                    },
                },
            },
        ]
    }

    /// A GPU that is simply not there is not worth a warning.
    fn automatic(&mut self) -> Vec<Candidate<'a>> {
        let (registry, mut candidates) = (self.registry, Vec::new());
        for gpu in registry.gpus.iter().filter(|gpu| (gpu.is_plausible)()) {
            match self.survey(gpu) {
                Ok(all) => candidates.extend(
                    all.iter()
                        .filter(|found| found.automatic)
                        .map(|found| Candidate::Gpu(gpu, found.index)),
                ),
                Err(absent) if absent.is_fault => {
                    candidates.push(Candidate::Missing(gpu.name.into(), absent.reason.clone()))
                }
                Err(absent) => tracing::debug!("{}: {}", gpu.name, absent.reason),
            }
        }
        candidates.push(Candidate::Host("cpu", registry.cpu));
        candidates
    }

    fn open(&mut self, candidate: Candidate) -> Result<Device> {
        let threads = self.deploy.threads();
        let opened = match candidate {
            Candidate::Missing(_, reason) => return Err(anyhow!(reason)),
            Candidate::Host(name, open) => self.opened.entry(name.into()).or_insert_with(|| {
                Ok(Device {
                    name: name.into(),
                    backend: open(threads),
                    is_gpu: false,
                })
            }),
            Candidate::Gpu(kind, index) => {
                let name = format!("{}:{index}", kind.name);
                let memory = [&name, kind.name]
                    .into_iter()
                    .find_map(|key| self.deploy.devices.get(key)?.memory);
                let resources = Resources {
                    threads,
                    memory: memory.map(|bytes| bytes.0),
                };
                self.opened.entry(name.clone()).or_insert_with(|| {
                    Ok(Device {
                        name,
                        backend: Error::catch("the driver", || (kind.open)(index, resources))?,
                        is_gpu: true,
                    })
                })
            }
        };
        Ok(opened.clone()?)
    }
}
