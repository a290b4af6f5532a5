//! A device that computes nothing, notes what it is asked for, and fails when it is told to.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use descant_backend::{Backend, GpuSettings, Precision, Resources};
use descant_gpu_core::{
    BufferOffset, Device, DeviceProperties, Gpu, Launch, NullDevice, Source, out_of_memory,
};
use descant_runtime::Registry;
use descant_runtime::selftest::{self, Trial};
use descant_session::Engine;
use plugin_api::{Error, Result, require};

use crate::support::{Folder, load_with, registry};

/// More than the fault codes of any batch, and less than a lane's histories.
const LANE_BYTES: usize = 1024;

#[derive(Default)]
pub struct Watch {
    pub allocations: AtomicUsize,
    pub recordings: AtomicUsize,
    pub is_full: AtomicBool,
    pub is_lost: AtomicBool,
    pub fails_to_clear_once: AtomicBool,
    /// The kernels that were given to be compiled.
    pub sources: Mutex<Vec<Source>>,
}

/// Everything on it reads as zeros.
#[derive(Clone)]
pub struct Watched {
    pub properties: DeviceProperties,
    pub watch: Arc<Watch>,
}

thread_local! {
    /// A registry opens its backends through plain functions, which cannot carry this.
    static NEXT_DEVICE: RefCell<Option<Watched>> = const { RefCell::new(None) };
}

impl Watched {
    /// A device like a large NVIDIA GPU.
    pub fn new() -> Self {
        Self {
            properties: NullDevice::default().properties().clone(),
            watch: Arc::default(),
        }
    }

    pub fn backend(&self) -> Arc<dyn Backend> {
        let resources = Resources {
            threads: 2,
            memory: None,
        };
        Arc::new(Gpu::new(self.clone(), resources))
    }

    /// `settings` is TOML that continues the model's table.
    pub fn load(&self, checkpoint: &str, settings: &str) -> Engine {
        NEXT_DEVICE.set(Some(self.clone()));
        let parts = Registry {
            cpu: |_| NEXT_DEVICE.with_borrow(|device| device.as_ref().unwrap().backend()),
            gpus: Vec::new(),
            ..registry()
        };
        load_with(checkpoint, settings, &parts)
    }

    /// Has the device compile the kernels of the self-test's small cases, or of its published ones.
    pub fn compile_selftest(&self, is_published: bool) {
        let trial = Trial {
            backend: &*self.backend(),
            oracle: &*(registry().cpu)(2),
            gpu: GpuSettings::default(),
        };
        for case in selftest::cases() {
            if case.is_published == is_published {
                // The case fails, since nothing is computed, but by then its kernels are compiled.
                let _ = trial.run(&case, Precision::Bf16);
            }
        }
    }

    /// Has the device compile the kernels of the plugins that `tiny-custom` does not use, apart
    /// from MOSS-TTS's.
    pub fn compile_other_families(&self) {
        self.load(crate::cosyvoice3::checkpoint().path(), "");
        let piper = crate::piper::folder_with(&[crate::piper::SPEAKERS]);
        self.load(piper.path(), "");
        let omni = crate::qwen_omni::checkpoint();
        self.load(omni.path(), crate::qwen_omni::QUICK);
    }

    pub fn take_sources(&self) -> Vec<Source> {
        std::mem::take(&mut self.watch.sources.lock().unwrap())
    }
}

/// Loads a checkpoint on a new device.
pub fn load(checkpoint: &Folder) -> (Engine, Arc<Watch>) {
    let device = Watched::new();
    (device.load(checkpoint.path(), ""), device.watch)
}

impl Device for Watched {
    type Buffer = ();
    type Kernel = ();
    type Recording = ();

    fn properties(&self) -> &DeviceProperties {
        &self.properties
    }

    fn allocate(&self, _: usize) -> Result<()> {
        self.finish()?;
        if self.watch.is_full.load(SeqCst) {
            return Err(out_of_memory("it is full".into()));
        }
        self.watch.allocations.fetch_add(1, SeqCst);
        Ok(())
    }

    fn write(&self, _: &(), _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn zero(&self, _: &(), _: usize, bytes: usize) -> Result<()> {
        if bytes > LANE_BYTES && self.watch.fails_to_clear_once.swap(false, SeqCst) {
            return Err(Error::failed("it did not clear the lane"));
        }
        Ok(())
    }

    fn copy(&self, _: BufferOffset<()>, _: BufferOffset<()>, _: usize) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &(), out: &mut [u8]) -> Result<()> {
        out.fill(0);
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        require!(!self.watch.is_lost.load(SeqCst), "it is lost");
        Ok(())
    }

    fn compile(&self, source: &Source) -> Result<()> {
        self.watch.sources.lock().unwrap().push(source.clone());
        Ok(())
    }

    fn record(&self, _: Vec<Launch<Self>>, _: bool) -> Result<()> {
        self.watch.recordings.fetch_add(1, SeqCst);
        Ok(())
    }

    fn replay(&self, _: &()) -> Result<()> {
        Ok(())
    }
}
