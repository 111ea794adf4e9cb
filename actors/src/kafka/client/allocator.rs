//! Has the allocator give back what Kafka's clients have freed.

/// Blocks. Each client's threads leave free pages among a few live ones, in arenas all over, and
/// glibc would keep those for good.
pub(in crate::kafka) fn return_free_memory() {
    // SAFETY: it has no preconditions, and takes the allocator's own locks.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
