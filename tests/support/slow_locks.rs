//! A library for `LD_PRELOAD` that widens races between the router's threads and librdkafka's.
//!
//! librdkafka locks with C11's `mtx_lock`, which Rust does not use. So this slows down only the
//! router's calls into librdkafka.

#![expect(unsafe_code, reason = "it replaces a function of the C library")]
#![expect(clippy::disallowed_methods, reason = "it is meant to stall the caller")]

use std::{
    ffi::{c_int, c_void},
    fs, thread,
    time::Duration,
};

unsafe extern "C" {
    fn pthread_mutex_lock(mutex: *mut c_void) -> c_int;
}

/// # Safety
/// `mutex` must be a live C11 mutex, which in glibc is a POSIX one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtx_lock(mutex: *mut c_void) -> c_int {
    if fs::read("/proc/thread-self/comm").is_ok_and(|name| !name.starts_with(b"rdk:")) {
        thread::sleep(Duration::from_millis(2));
    }
    // SAFETY: the caller vouches for `mutex`.
    unsafe { pthread_mutex_lock(mutex) }
}
