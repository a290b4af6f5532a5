//! Brings a file into memory without losing the bandwidth that huge pages give.

use std::fs::File;
use std::io;

use memmap2::Mmap;

/// Each page comes into memory when it is first read.
pub fn on_demand(file: &File) -> io::Result<Mmap> {
    #[allow(unsafe_code)]
    // SAFETY: the cache replaces and removes its files, but never changes one.
    unsafe {
        Mmap::map(file)
    }
}

/// Mapped if the file system holds it in huge pages, as XFS and a recent ext4 do. Otherwise it is read into some.
pub fn in_huge_pages(file: &File) -> io::Result<Mmap> {
    let mapped = on_demand(file)?;
    #[cfg(target_os = "linux")]
    if mapped.advise(memmap2::Advice::HugePage).is_ok() && !is_huge(&mapped) {
        let mut copy = crate::arena::huge_pages(mapped.len())?;
        std::os::unix::fs::FileExt::read_exact_at(file, &mut copy, 0)?;
        return copy.make_read_only();
    }
    Ok(mapped)
}

/// Touches a sample of the pages, and asks how they were mapped.
#[cfg(target_os = "linux")]
fn is_huge(mapped: &Mmap) -> bool {
    use super::HUGE_PAGE;
    const SAMPLES: usize = 16;
    let pages = mapped.len() / HUGE_PAGE;
    let samples = SAMPLES.min(pages);
    (0..samples)
        .for_each(|sample| _ = std::hint::black_box(mapped[pages * sample / samples * HUGE_PAGE]));
    let (maps, start) = (
        std::fs::read_to_string("/proc/self/smaps"),
        format!("{:08x}-", mapped.as_ptr().addr()),
    );
    let mut lines = maps
        .iter()
        .flat_map(|maps| maps.lines())
        .skip_while(|line| !line.starts_with(&start));
    let kib = lines.find_map(|line| {
        line.strip_prefix("FilePmdMapped:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    kib.is_some_and(|kib: usize| 4 * (kib << 10) >= 3 * samples * HUGE_PAGE)
}
