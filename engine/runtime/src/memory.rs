//! How much memory this process may use.

/// Where the system does not say.
const ASSUMED_BYTES: usize = 16 << 30;

/// The machine's, or its container's if that is less.
pub fn limit() -> usize {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let kib = read("/proc/meminfo")
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<usize>().ok());
    let groups = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = groups.into_iter().filter_map(|path| read(path).trim().parse().ok());
    limits.fold(kib.map_or(ASSUMED_BYTES, |kib| kib << 10), usize::min)
}
