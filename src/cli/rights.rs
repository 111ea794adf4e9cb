//! What `check --connect` finds out about the router's rights in Kafka.

use router_actors::{Finding, Need, Reach, RightsCheck};
use router_routing::OnReject;

use super::warn;
use crate::{Config, terminal::counted};

/// A line for each finding. An error is a right that the configuration needs and Kafka denies.
pub(super) fn try_rights(config: &Config) -> Vec<Result<String, String>> {
    let kafka = match RightsCheck::new(&config.settings.kafka) {
        Ok(kafka) => kafka,
        Err(why) => return vec![Err(format!("cannot try the router's rights: {why}"))],
    };
    let policies = &config.settings.policies;
    let mut lines = Vec::from_iter(overview(&kafka).into_iter().map(Ok));
    lines.extend(config.needs.iter().map(|need| match kafka.try_need(need) {
        Finding::OnlyDescribe => Ok(format!(
            "Kafka denies the router {need}, so only links with ?commit=false can use it"
        )),
        finding => line_for(need, finding),
    }));
    for bridge in &config.settings.bridges {
        let named = |text| format!("bridge {}: {text}", bridge.name);
        for need in bridge.needs(policies) {
            let finding = kafka.try_need(&need);
            // The router creates a dead-letter topic by itself.
            if let (Finding::NoTopic, Need::Read(topic) | Need::Write(topic)) = (&finding, &need)
                && *topic == bridge.topic
            {
                warn(&named(format!("its topic {topic} does not exist")));
            }
            lines.push(line_for(&need, finding).map(named).map_err(named));
        }
    }
    // Receivers that reject nothing do without this right, so its lack is no error.
    for need in &config.needs {
        if let Need::Read(topic) = need
            && policies.of(topic).on_reject == OnReject::DeadLetter
            && let Ok(letters) = policies.of(topic).dead_letter.of(topic).map(Need::Write)
            && kafka.try_need(&letters) == Finding::Denied
        {
            lines.push(Ok(format!(
                "Kafka denies the router {letters}: a rejected record of {topic} will hold its \
                 partition's commit"
            )));
        }
    }
    lines
}

fn overview(kafka: &RightsCheck) -> Vec<String> {
    let line = |verb: &str, reach: &Result<Reach, String>| match reach {
        Ok(Reach { shown: 0, .. }) => {
            format!("Kafka shows the router no topic to {verb}: it has none yet, or hides them all")
        }
        Ok(Reach { shown, permitted }) => {
            let shown = counted(*shown as u64, "topic");
            format!("Kafka shows the router {shown}, and lets it {verb} {permitted}")
        }
        Err(why) => format!("it is not known which topics the router may {verb}: {why}"),
    };
    let writes = kafka.reach_of_writes();
    let mut lines = vec![line("read", &kafka.reach_of_reads()), line("write to", &writes)];
    if writes.is_ok_and(|reach| reach.permitted > 0) {
        lines.push(match kafka.try_transactions() {
            Ok(()) => "Kafka allows the router transactions".to_owned(),
            Err(why) => format!("transactions that send will fail: {why}"),
        });
    }
    lines
}

fn line_for(need: &Need, finding: Finding) -> Result<String, String> {
    match finding {
        Finding::Granted => Ok(format!("Kafka grants the router {need}")),
        Finding::NoTopic => Ok(format!("{need} was not tried: the topic does not exist")),
        Finding::Untried(why) => Ok(format!("{need} was not tried: {why}")),
        Finding::Denied | Finding::OnlyDescribe => {
            Err(format!("amqp:unauthorized-access: Kafka denies the router {need}"))
        }
    }
}
