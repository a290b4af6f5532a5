//! From the backend names in a deploy file to open devices. Each device is opened when it is first
//! needed, and is then shared.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use descant_backend::{Backend, DeviceInfo, NoDevice, Resources};
use descant_config::{Backends, Deploy};
use plugin_api::Error;

use crate::registry::{GpuKind, OpenHost, Registry};

/// A backend that has been opened on one CPU or GPU.
#[derive(Clone)]
pub struct Device {
    /// The name as a deploy file gives it, such as `cpu` or `cuda:0`.
    pub name: String,
    /// What runs programs on the device.
    pub backend: Arc<dyn Backend>,
    /// A GPU is checked against the CPU before a stage is placed on it.
    pub is_gpu: bool,
}

/// A device that a name stands for, or why the name stands for none.
enum Candidate<'a> {
    Host(&'static str, OpenHost),
    Gpu(&'a GpuKind, usize),
    Missing { name: String, reason: String },
}

impl Candidate<'_> {
    /// Adds the device's name to the reason why it was not used. An error on the CPU is the model's
    /// own, so it stays as it is.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self {
            Self::Host(..) => error,
            Self::Gpu(kind, index) => error.context(format!("cannot use {}:{index}", kind.name)),
            Self::Missing { name, .. } => error.context(format!("cannot use {name}")),
        }
    }
}

/// Opens devices by name, and remembers each result.
pub struct Devices<'a> {
    deploy: &'a Deploy,
    registry: &'a Registry,
    lists: HashMap<&'static str, Result<Vec<DeviceInfo>, NoDevice>>,
    opened: HashMap<String, Result<Device, Error>>,
    warned: HashSet<String>,
}

impl<'a> Devices<'a> {
    /// Starts with no device open.
    pub fn new(deploy: &'a Deploy, registry: &'a Registry) -> Self {
        Self {
            deploy,
            registry,
            lists: HashMap::new(),
            opened: HashMap::new(),
            warned: HashSet::new(),
        }
    }

    /// Adds a device that is already open, so that a reload does not open it again.
    pub(crate) fn adopt(&mut self, device: Device) {
        self.opened.insert(device.name.clone(), Ok(device));
    }

    /// Calls `attempt` with each device in order, until it succeeds. A device that is passed over
    /// gets one line in the log, however many stages name it.
    pub fn first_that_works<T>(
        &mut self,
        wanted: &Backends,
        mut attempt: impl FnMut(&mut Self, Device) -> Result<T>,
    ) -> Result<T> {
        let mut last_error = None;
        for name in &wanted.0 {
            for candidate in self.candidates(name) {
                if let Some(error) = &last_error {
                    self.warn_once(error);
                }
                let device = self.open(&candidate);
                match device.and_then(|device| attempt(self, device)) {
                    Ok(outcome) => return Ok(outcome),
                    Err(error) => last_error = Some(candidate.explain(error)),
                }
            }
        }
        Err(last_error.unwrap_or(anyhow!("no backend is named")))
    }

    /// The CPU backend, which also computes the derived weights of a stage on a GPU.
    pub fn cpu(&mut self) -> Result<Device> {
        Ok(self.open_host("cpu", self.registry.cpu)?)
    }

    /// The devices of one kind of GPU, or why there are none.
    pub fn survey(&mut self, kind: &GpuKind) -> &Result<Vec<DeviceInfo>, NoDevice> {
        self.lists.entry(kind.name).or_insert_with(kind.list)
    }

    fn warn_once(&mut self, error: &anyhow::Error) {
        let line = format!("{error:#}");
        if self.warned.insert(line.clone()) {
            tracing::warn!("{line}; trying the next backend");
        }
    }

    fn candidates(&mut self, name: &str) -> Vec<Candidate<'a>> {
        let (kind, index) = match name.split_once(':') {
            Some((kind, index)) => (kind, index.parse().ok()),
            None => (name, None),
        };
        let found = match kind {
            "auto" => return self.automatic_candidates(),
            "cpu" => Ok(Candidate::Host("cpu", self.registry.cpu)),
            "reference" => Ok(Candidate::Host("reference", self.registry.reference)),
            "onnx" => Err("it runs only ONNX files, and this stage has graphs of its own".into()),
            _ => self.find_gpu(kind, index),
        };
        let name = name.into();
        vec![found.unwrap_or_else(|reason| Candidate::Missing { name, reason })]
    }

    /// The GPU of this kind that has `index`, or the first if no index is given.
    fn find_gpu(&mut self, kind: &str, index: Option<usize>) -> Result<Candidate<'a>, String> {
        let Some(gpu) = self.registry.gpus.iter().find(|gpu| gpu.name == kind) else {
            return Err("this build does not have it".into());
        };
        let devices = match self.survey(gpu) {
            Ok(devices) => devices,
            Err(absent) => return Err(absent.reason.clone()),
        };
        for device in devices {
            if index.is_none_or(|index| index == device.index) {
                return Ok(Candidate::Gpu(gpu, device.index));
            }
        }
        let count = devices.len();
        Err(format!(
            "{kind} has only {count} device(s), counted from 0; see `engine devices`"
        ))
    }

    /// The devices that `auto` stands for. A GPU that is simply not there is not worth a warning.
    fn automatic_candidates(&mut self) -> Vec<Candidate<'a>> {
        let registry = self.registry;
        let mut candidates = Vec::new();
        for gpu in registry.gpus.iter().filter(|gpu| (gpu.is_plausible)()) {
            match self.survey(gpu) {
                Ok(devices) => {
                    for device in devices.iter().filter(|device| device.automatic) {
                        candidates.push(Candidate::Gpu(gpu, device.index));
                    }
                }
                Err(absent) if absent.is_fault => candidates.push(Candidate::Missing {
                    name: gpu.name.into(),
                    reason: absent.reason.clone(),
                }),
                Err(absent) => tracing::debug!("{}: {}", gpu.name, absent.reason),
            }
        }
        if !registry.auto_needs_gpu {
            candidates.push(Candidate::Host("cpu", registry.cpu));
        } else if candidates.is_empty() {
            candidates.push(Candidate::Missing {
                name: "auto".into(),
                reason: "no GPU is left".into(),
            });
        }
        candidates
    }

    fn open(&mut self, candidate: &Candidate) -> Result<Device> {
        match candidate {
            Candidate::Host(name, open) => Ok(self.open_host(name, *open)?),
            Candidate::Gpu(kind, index) => Ok(self.open_gpu(kind, *index)?),
            Candidate::Missing { reason, .. } => Err(anyhow!(reason.clone())),
        }
    }

    fn open_host(&mut self, name: &str, open: OpenHost) -> Result<Device, Error> {
        let threads = self.deploy.threads();
        let opened = self.opened.entry(name.into()).or_insert_with(|| {
            Ok(Device {
                name: name.into(),
                backend: open(threads),
                is_gpu: false,
            })
        });
        opened.clone()
    }

    fn open_gpu(&mut self, kind: &GpuKind, index: usize) -> Result<Device, Error> {
        let name = format!("{}:{index}", kind.name);
        let memory_of = |key: &str| self.deploy.devices.get(key)?.memory;
        let memory = memory_of(&name).or(memory_of(kind.name));
        let resources = Resources {
            threads: self.deploy.threads(),
            memory: memory.map(|bytes| bytes.0),
        };
        let opened = self.opened.entry(name.clone()).or_insert_with(|| {
            let backend = Error::catch("the driver", || (kind.open)(index, resources))?;
            Ok(Device {
                name,
                backend,
                is_gpu: true,
            })
        });
        opened.clone()
    }
}
