//! Brings a file into memory without losing the bandwidth that huge pages give.

use std::fs::File;
use std::io;

use memmap2::Mmap;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Maps a file. Each page comes into memory when it is first read.
pub(crate) fn on_demand(file: &File) -> io::Result<Mmap> {
    #[allow(unsafe_code)]
    // SAFETY: the cache replaces and removes its files, but never changes one.
    unsafe {
        Mmap::map(file)
    }
}

/// Maps a file if the file system holds it in huge pages, as XFS and a recent ext4 do. Otherwise
/// the file is read into huge pages of anonymous memory.
pub(crate) fn in_huge_pages(file: &File) -> io::Result<Mmap> {
    let mapped = on_demand(file)?;
    #[cfg(target_os = "linux")]
    if mapped.advise(memmap2::Advice::HugePage).is_ok() && !is_huge(&mapped) {
        let mut copy = crate::arena::huge_pages(mapped.len())?;
        std::os::unix::fs::FileExt::read_exact_at(file, &mut copy, 0)?;
        return copy.make_read_only();
    }
    Ok(mapped)
}

/// Touches a sample of the pages, and says whether at least three quarters were mapped as huge.
#[cfg(target_os = "linux")]
fn is_huge(mapped: &Mmap) -> bool {
    const MAX_SAMPLES: usize = 16;
    let pages = mapped.len() / HUGE_PAGE;
    let samples = MAX_SAMPLES.min(pages);
    for sample in 0..samples {
        let page = pages * sample / samples;
        std::hint::black_box(mapped[page * HUGE_PAGE]);
    }
    bytes_in_huge_pages(mapped).is_some_and(|bytes| 4 * bytes >= 3 * samples * HUGE_PAGE)
}

/// What the kernel reports for a mapping. `None` if it does not say.
#[cfg(target_os = "linux")]
fn bytes_in_huge_pages(mapped: &Mmap) -> Option<usize> {
    let mappings = std::fs::read_to_string("/proc/self/smaps").ok()?;
    let heading = format!("{:08x}-", mapped.as_ptr().addr());
    let field = mappings
        .lines()
        .skip_while(|line| !line.starts_with(&heading))
        .find_map(|line| line.strip_prefix("FilePmdMapped:"))?;
    let kib: usize = field.split_whitespace().next()?.parse().ok()?;
    Some(kib << 10)
}
