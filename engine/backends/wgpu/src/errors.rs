//! Turns what wgpu reports into errors. Left alone, wgpu panics on an error.

use std::sync::{Arc, OnceLock};

use descant_gpu_core::out_of_memory;
use plugin_api::{Error, Result};
use wgpu::ErrorFilter;

pub(crate) struct ErrorMonitor {
    device: wgpu::Device,
    /// The first error outside any scope, or the loss of the device. It fails all later work.
    fatal: Arc<OnceLock<String>>,
}

impl ErrorMonitor {
    pub fn install(device: &wgpu::Device) -> Self {
        let fatal = Arc::new(OnceLock::new());
        let on_error = fatal.clone();
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| one_line(error));
        }));
        let on_loss = fatal.clone();
        device.set_device_lost_callback(move |_, reason| {
            on_loss.get_or_init(|| format!("the device was lost: {reason}"));
        });
        Self {
            device: device.clone(),
            fatal,
        }
    }

    /// Runs `work`, and fails if wgpu reports an error meanwhile or the device is lost.
    pub fn check<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        // If there are several errors, the one that is reported is the earliest in this list.
        let filters = [
            ErrorFilter::Internal,
            ErrorFilter::OutOfMemory,
            ErrorFilter::Validation,
        ];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let mut reported = None;
        for scope in scopes.into_iter().rev() {
            if let Some(error) = pollster::block_on(scope.pop()) {
                reported = Some(error);
            }
        }
        if let Some(message) = self.fatal.get() {
            return Err(Error::failed(message));
        }
        match reported {
            Some(error @ wgpu::Error::OutOfMemory { .. }) => Err(out_of_memory(one_line(error))),
            Some(error) => Err(Error::failed(one_line(error))),
            None => Ok(result),
        }
    }

    /// Counts the device as lost, and returns the error that all later work will get.
    pub fn mark_lost(&self, reason: &str) -> Error {
        Error::failed(self.fatal.get_or_init(|| reason.into()))
    }
}

pub(crate) fn one_line(message: impl ToString) -> String {
    let message = message.to_string();
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}
