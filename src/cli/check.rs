//! The `check` command.

use std::{path::PathBuf, sync::Arc};

use router_actors::{Settings, probe_bridge};

use super::{rights::try_rights, say, serve::Serve, warn};
use crate::{Error, terminal::counted};

pub(super) fn check(path: PathBuf, connect: bool) -> Result<(), Error> {
    let name = path.display().to_string();
    let config = Serve::of_file(Some(path)).config()?;
    config.warnings().iter().for_each(|warning| warn(warning));
    say(&format!("{name} is valid"));
    if !connect {
        return Ok(());
    }
    let mut problems = Vec::new();
    let mut report = |found: Result<String, String>| match found {
        Ok(line) => say(&line),
        Err(problem) => problems.push(problem),
    };
    if let Some(oauth) = &config.security.oauth {
        let found = |keys| format!("{} has {}", oauth.issuer, counted(keys as u64, "signing key"));
        report(
            oauth
                .count_keys()
                .map(found)
                .map_err(|why| format!("cannot get the keys for tokens: {why}")),
        );
    }
    if let Some(registry) = &config.settings.schema_registry {
        report(registry.server().probe().map(|()| format!("{registry:?} answers")));
    }
    let kafka = try_kafka(&config.settings);
    let is_there = kafka.is_ok();
    report(kafka);
    if is_there {
        try_rights(&config).into_iter().for_each(&mut report);
    }
    actix_rt::System::new().block_on(try_bridges(&config.settings)).into_iter().for_each(report);
    if problems.is_empty() { Ok(()) } else { Err(Error::Failed(problems.join("\n"))) }
}

fn try_kafka(Settings { kafka, .. }: &Settings) -> Result<String, String> {
    let servers = kafka.servers();
    let brokers = kafka.probe().map_err(|why| format!("cannot reach Kafka at {servers}: {why}"))?;
    Ok(format!("Kafka at {servers} answers, with {}", counted(brokers as u64, "broker")))
}

/// Probes all bridges concurrently. A bridge's URLs are tried in turn, as they may
/// lead to one queue.
async fn try_bridges(settings: &Settings) -> Vec<Result<String, String>> {
    let attempts = settings.bridges.iter().map(Arc::clone).map(|bridge| {
        actix_rt::spawn(async move {
            let (mut found, named) = (Vec::new(), |text| format!("bridge {}: {text}", bridge.name));
            for peer in &bridge.peers {
                found.push(probe_bridge(&bridge, peer).await.map(named).map_err(named));
            }
            found
        })
    });
    let mut all = Vec::new();
    for attempt in Vec::from_iter(attempts) {
        all.extend(attempt.await.unwrap_or_else(|panic| vec![Err(panic.to_string())]));
    }
    all
}
