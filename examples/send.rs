//! Sends one keyed message with an ordinary AMQP 1.0 client.
//!
//! `cargo run --example send -- amqp://127.0.0.1:5672 orders`

use fe2o3_amqp::{
    Connection, Sender, Session,
    types::messaging::{Message, MessageAnnotations},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: send URL TOPIC".into());
    };
    let mut connection = Connection::open("example", url.as_str()).await?;
    let mut session = Session::begin(&mut connection).await?;
    let mut sender = Sender::attach(&mut session, "example-sender", topic.as_str()).await?;

    let key = MessageAnnotations::builder().insert("x-opt-bridge.key", "customer-7").build();
    let message = Message::builder().message_annotations(key).value("one pizza").build();
    // Only `accepted` means that Kafka has the record.
    sender.send(message).await?.accepted_or_else(|outcome| format!("not stored: {outcome:?}"))?;
    println!("accepted");

    sender.close().await?;
    session.end().await?;
    Ok(connection.close().await?)
}
