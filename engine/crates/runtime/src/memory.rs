//! How much memory this process may use, and returning what it no longer does.

/// Where the system does not say.
const ASSUMED_BYTES: usize = 16 << 30;

/// The machine's, or its container's if that is less.
pub fn limit() -> usize {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let kib = read("/proc/meminfo").lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?
            .split_whitespace()
            .next()?
            .parse::<usize>()
            .ok()
    });
    let groups = [
        "/sys/fs/cgroup/memory.max",
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
    ];
    let limits = groups
        .into_iter()
        .filter_map(|path| read(path).trim().parse().ok());
    limits.fold(kib.map_or(ASSUMED_BYTES, |kib| kib << 10), usize::min)
}

/// glibc gives threads heaps of their own, each of which stays as large as it has ever been. For the start of `main`.
pub fn use_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it changes only where later blocks go.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// glibc keeps the free pages that lie between blocks in use, until it is asked for them.
pub(crate) fn return_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it locks the heap, and touches no block in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
