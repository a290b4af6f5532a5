//! How much memory this process may use, and giving unused memory back to the system.

/// The machine's memory, on a system that does not report it.
const ASSUMED_BYTES: usize = 16 << 30;

/// The files that hold a container's limit, under cgroups v2 and v1.
const CGROUP_LIMITS: [&str; 2] = [
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
];

/// The bytes of memory that the machine has, or the container's limit if that is less.
pub fn limit() -> usize {
    let machine = machine_bytes().unwrap_or(ASSUMED_BYTES);
    let container_limits = CGROUP_LIMITS.into_iter().filter_map(read_number);
    container_limits.fold(machine, usize::min)
}

fn machine_bytes() -> Option<usize> {
    let meminfo = std::fs::read_to_string("/proc/meminfo").ok()?;
    let total = meminfo
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:"))?;
    let kib: usize = total.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024)
}

fn read_number(path: &str) -> Option<usize> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// Makes all threads share one heap. Call this at the start of `main`. Otherwise glibc gives
/// threads heaps of their own, each of which stays as large as it has ever been.
pub fn use_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: this setting changes only where later blocks go.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns the free pages that lie between blocks in use, which glibc keeps until it is asked.
pub(crate) fn return_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `malloc_trim` locks the heap, and touches no block in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
