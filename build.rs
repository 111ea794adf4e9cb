//! Sends the program's calls of `rd_kafka_set_log_queue` through the wrapper in `src/main.rs`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|it| it == "linux") {
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap=rd_kafka_set_log_queue");
    }
}
