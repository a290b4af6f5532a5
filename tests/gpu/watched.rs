//! A device that computes nothing, counts what it is asked for, and fails when it is told to.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use descant_backend::{Backend, Resources};
use descant_gpu_core::{
    BufferOffset, Device, DeviceProperties, Gpu, Launch, NullDevice, Source, out_of_memory,
};
use descant_runtime::Registry;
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
}

struct Watched {
    null: NullDevice,
    watch: Arc<Watch>,
}

thread_local! {
    /// A registry opens its backends through plain functions, which cannot carry this.
    static NEXT_WATCH: RefCell<Arc<Watch>> = RefCell::default();
}

/// Loads `tiny-custom` on a watched device.
pub fn load(checkpoint: &Folder) -> (Engine, Arc<Watch>) {
    let watch = Arc::<Watch>::default();
    NEXT_WATCH.set(watch.clone());
    let parts = Registry {
        cpu: open,
        gpus: Vec::new(),
        ..registry()
    };
    (load_with(checkpoint.path(), "", &parts), watch)
}

fn open(threads: usize) -> Arc<dyn Backend> {
    let device = Watched {
        null: NullDevice::default(),
        watch: NEXT_WATCH.take(),
    };
    let resources = Resources {
        threads,
        memory: None,
    };
    Arc::new(Gpu::new(device, resources))
}

impl Device for Watched {
    type Buffer = ();
    type Kernel = ();
    type Recording = ();

    fn properties(&self) -> &DeviceProperties {
        self.null.properties()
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

    fn read(&self, buffer: &(), out: &mut [u8]) -> Result<()> {
        self.null.read(buffer, out)
    }

    fn finish(&self) -> Result<()> {
        require!(!self.watch.is_lost.load(SeqCst), "it is lost");
        Ok(())
    }

    fn compile(&self, _: &Source) -> Result<()> {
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
