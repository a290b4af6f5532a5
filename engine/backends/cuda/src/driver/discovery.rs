//! Loads the driver and lists its GPUs.

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use descant_backend::NoDevice;
use plugin_api::{Error, Result, require};

use super::status::{call, check};

/// CUDA 11.4, as the driver numbers it.
const OLDEST_DRIVER: u32 = 11_040;
const MAX_NAME_BYTES: usize = 255;

/// A GPU as the driver describes it, before it is opened.
pub(crate) struct PhysicalDevice {
    pub index: usize,
    pub(super) handle: sys::CUdevice,
    name: String,
    /// The compute capability: 90 for sm_90.
    pub arch: u32,
    pub multiprocessors: u32,
    /// The total memory, in bytes.
    pub memory: usize,
    /// 12080 for CUDA 12.8.
    driver_version: u32,
}

impl PhysicalDevice {
    fn query(index: i32, driver_version: u32) -> Result<Self> {
        let mut handle = 0;
        let mut name = [0u8; MAX_NAME_BYTES + 1];
        let mut memory = 0;
        // SAFETY: each call writes only to the local that it is given.
        // The name keeps its last zero.
        unsafe {
            call!(cuDeviceGet(&mut handle, index))?;
            call!(cuDeviceGetName(
                name.as_mut_ptr().cast(),
                MAX_NAME_BYTES as i32,
                handle
            ))?;
            call!(cuDeviceTotalMem_v2(&mut memory, handle))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let major = attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self {
            index: index as usize,
            handle,
            name: name.to_string_lossy().into(),
            arch: 10 * major + minor,
            multiprocessors: attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory,
            driver_version,
        })
    }

    pub fn describe(&self) -> String {
        let gibibytes = self.memory as f64 / f64::from(1 << 30);
        format!("{}, sm_{}, {gibibytes:.1} GiB", self.name, self.arch)
    }

    pub fn driver_major_version(&self) -> u32 {
        self.driver_version / 1000
    }
}

fn attribute(device: sys::CUdevice, attribute: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the call writes only to `value`.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device))? };
    Ok(value as u32)
}

/// Lists the GPUs in the driver's order. The list is never empty.
pub(crate) fn physical_devices() -> Result<Vec<PhysicalDevice>, NoDevice> {
    let absent = |reason: &str| NoDevice {
        reason: reason.into(),
        is_fault: false,
    };
    // SAFETY: loading NVIDIA's library runs its initialisers, which is what was asked for.
    if !unsafe { sys::is_culib_present() } {
        return Err(absent(
            "there is no NVIDIA driver (libcuda); install one, \
             or start the container with `--gpus all`",
        ));
    }
    // The bindings panic on a symbol that the library lacks.
    let devices = Error::catch("the driver", query_driver).map_err(|error| NoDevice {
        reason: format!(
            "the NVIDIA driver does not work: {error}; check `nvidia-smi`, \
             then update the driver or restart"
        ),
        is_fault: true,
    })?;
    if devices.is_empty() {
        return Err(absent(
            "the NVIDIA driver sees no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
        ));
    }
    Ok(devices)
}

fn query_driver() -> Result<Vec<PhysicalDevice>> {
    // SAFETY: the call takes no pointers, and may be repeated.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY => return Ok(Vec::new()),
        status => check("cuInit", status)?,
    }
    let mut version = 0;
    let mut count = 0;
    // SAFETY: each call writes only to the local that it is given.
    unsafe {
        call!(cuDriverGetVersion(&mut version))?;
        call!(cuDeviceGetCount(&mut count))?;
    }
    let version = version as u32;
    require!(version >= OLDEST_DRIVER, "it is older than CUDA 11.4");
    (0..count)
        .map(|index| PhysicalDevice::query(index, version))
        .collect()
}
