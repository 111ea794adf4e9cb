//! The `amqp-kafka-router` program.

fn main() -> std::process::ExitCode {
    amqp_kafka_router::run_command_line()
}
