//! Copies a plugin's library into memory before it is loaded. A loaded file is mapped, so `cp` over
//! the original would otherwise end the process.

use std::path::{Path, PathBuf};

use anyhow::Result;

/// The path of a copy that lasts as long as the process, or `None` if the system makes none.
#[cfg(target_os = "linux")]
pub fn of(library: &Path) -> Result<Option<PathBuf>> {
    use std::fs::File;
    use std::io::Write;
    use std::os::fd::IntoRawFd;

    use rustix::fs::{MemfdFlags, memfd_create};

    let bytes = std::fs::read(library)?;
    let Some(stated_len) = elf_len(&bytes) else {
        return Ok(None);
    };
    anyhow::ensure!(
        stated_len <= bytes.len() as u64,
        "it is cut short; is it still being copied?"
    );
    // The name is what `/proc/PID/maps` and profilers show.
    let Ok(copy) = memfd_create(library.file_name().unwrap_or_default(), MemfdFlags::CLOEXEC)
    else {
        return Ok(None);
    };
    let mut copy = File::from(copy);
    if copy.write_all(&bytes).is_err() {
        return Ok(None);
    }
    // The copy is never closed: the loader knows a library by its path, and the next copy would get
    // the same descriptor.
    Ok(Some(format!("/proc/self/fd/{}", copy.into_raw_fd()).into()))
}

#[cfg(not(target_os = "linux"))]
pub fn of(_library: &Path) -> Result<Option<PathBuf>> {
    Ok(None)
}

/// The length that a 64-bit little-endian ELF file should have: the end of its section table, which
/// linkers put last. Any other file gives `None`.
#[cfg(target_os = "linux")]
fn elf_len(bytes: &[u8]) -> Option<u64> {
    // The offsets of these fields in the ELF header.
    const E_SHOFF: usize = 0x28;
    const E_SHENTSIZE: usize = 0x3a;
    const E_SHNUM: usize = 0x3c;

    let header = bytes
        .first_chunk::<64>()
        .filter(|header| header.starts_with(b"\x7fELF\x02\x01"))?;
    let table_start = u64::from_le_bytes(*header[E_SHOFF..].first_chunk()?);
    let entry_len = u16::from_le_bytes(*header[E_SHENTSIZE..].first_chunk()?);
    let entry_count = u16::from_le_bytes(*header[E_SHNUM..].first_chunk()?);
    Some(table_start.saturating_add(u64::from(entry_len) * u64::from(entry_count)))
}
