//! Keeps glibc's allocator from hoarding what Kafka's clients have freed.

/// Allows one arena for each core, unless the environment chooses. By default glibc has eight, the
/// threads of consumers that come and go reach them all, and each keeps megabytes that are free.
///
/// It applies to the whole process, and only if it is called before many threads have started.
pub fn limit_allocator_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none()
        && !std::env::var("GLIBC_TUNABLES").is_ok_and(|it| it.contains("arena_max"))
    {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: it takes two integers and the allocator's own lock. If it fails, nothing changes.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.try_into().unwrap_or(libc::c_int::MAX)) };
    }
}

/// Blocks. Each client's threads leave free pages among a few live ones, in arenas all over, and
/// glibc would keep those for good.
pub(in crate::kafka) fn return_free_memory() {
    // SAFETY: it has no preconditions, and takes the allocator's own locks.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
