//! The `amqp-kafka-router` program.

/// mimalloc also replaces `malloc`, and so serves librdkafka, whose threads free each
/// other's memory.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// For each client that it builds, rdkafka 0.40.0 passes `rd_kafka_set_log_queue` a new queue handle
/// and never destroys it. That leaks 224 bytes, and a busy router builds several clients a second.
/// The handle can be reached nowhere else, so `build.rs` has the linker send the call here.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "it stands between rdkafka and librdkafka")]
mod log_queue {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" {
        fn __real_rd_kafka_set_log_queue(client: *mut c_void, queue: *mut c_void) -> c_int;
        fn rd_kafka_queue_destroy(queue: *mut c_void);
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn __wrap_rd_kafka_set_log_queue(
        client: *mut c_void,
        queue: *mut c_void,
    ) -> c_int {
        // SAFETY: rdkafka is the only caller, its version is pinned, and it keeps no copy of the
        // handle. librdkafka takes a reference of its own to the queue behind the handle.
        unsafe {
            let code = __real_rd_kafka_set_log_queue(client, queue);
            rd_kafka_queue_destroy(queue);
            code
        }
    }
}

fn main() -> std::process::ExitCode {
    amqp_kafka_router::run_command_line()
}
