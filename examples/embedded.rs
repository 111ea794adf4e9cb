//! Runs the router inside another program, until its standard input ends.
//!
//! `cargo run --example embedded -- localhost:9092`, or with no argument for a Kafka in memory.

use amqp_kafka_router::{Config, Router};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ports = r#"
        listener = [{ address = "127.0.0.1:0" }]
        http.address = "127.0.0.1:0"
    "#;
    let config = match std::env::args().nth(1) {
        Some(brokers) => {
            Config::from_toml(&format!("{ports}kafka.bootstrap.servers = {brokers:?}"))?
        }
        None => Config::from_toml(ports)?.with_embedded_kafka(),
    };
    let router = Router::start(config)?;
    println!("amqp://{}", router.amqp_addresses()[0]);

    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(router.stop()?)
}
