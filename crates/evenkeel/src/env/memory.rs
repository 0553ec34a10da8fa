//! The memory of the process.

use super::world::is_simulated;

/// In bytes: the container's limit, or else the machine's memory.
pub(crate) fn memory_limit() -> usize {
    const WHERE_UNKNOWN: usize = 2 << 30;
    if is_simulated() {
        return WHERE_UNKNOWN;
    }
    let Ok(mut system) = sysinfo::System::new() else { return WHERE_UNKNOWN };
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    match system.total_memory() {
        0 => WHERE_UNKNOWN,
        total => system.cgroup_limits().map_or(total, |limits| limits.total_memory).try_into().unwrap_or(usize::MAX),
    }
}

/// glibc keeps freed pages that lie below a live allocation, so a hot set that has cooled would stay resident for good.
pub(crate) fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        #[expect(unsafe_code, reason = "it takes no pointer, and may be called from any thread at any time")]
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
