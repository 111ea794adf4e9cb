//! Sets up the log on stderr.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::config::LogFormat;

pub(super) fn install(format: LogFormat, level: Level) {
    let ours = ["amqp_kafka_router", "router_actors"].map(|target| (target, level));
    let filter = Targets::new().with_targets(ours).with_default(level.min(Level::WARN));
    let lines = fmt::layer().with_writer(stderr).with_target(false);
    let is_coloured = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = match format {
        LogFormat::Text => lines.with_ansi(is_coloured).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string);
        tracing::error!(place, "panic: {:?}", panic.payload_as_str().unwrap_or_default());
    }));
}

/// Reports an error through the log if one is installed, so that a JSON log stays JSON to its end.
pub(super) fn report_error(line: &str) {
    if tracing::dispatcher::has_been_set() {
        tracing::error!("{line}");
    } else {
        eprintln!("error: {line}");
    }
}
