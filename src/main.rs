//! The `amqp-kafka-router` program.

/// mimalloc also replaces `malloc`, and so serves librdkafka, whose threads free each
/// other's memory.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    amqp_kafka_router::run_command_line()
}
