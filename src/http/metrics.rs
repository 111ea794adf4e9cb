//! `/metrics`: the recorded series, and then those that come and go with links and groups.

use std::{collections::BTreeSet, fmt::Write, time::Duration};

use actix_web::{HttpResponse, web};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use router_actors::{
    BridgeView, GroupView, LinkState, LinkView, QueueView, Snapshot, Telemetry, UserView,
};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// In seconds: from a write on a quiet local network, to a write's time-out.
const BUCKETS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

/// How often histogram samples are moved into buckets. Without scrapes they would
/// otherwise pile up.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

type LinkMetric = (&'static str, &'static str, fn(&LinkView) -> Option<f64>);

const LINK_METRICS: [LinkMetric; 7] = [
    ("router_link_messages_total", "Deliveries on the link.", |it| Some(it.messages as f64)),
    ("router_link_bytes_total", "Their encoded size.", |it| Some(it.bytes as f64)),
    ("router_link_credit", "The credit that the link's sender has.", |it| Some(it.credit.into())),
    ("router_link_unsettled", "Deliveries that are not settled.", |it| Some(it.unsettled as f64)),
    ("router_link_oldest_unsettled_seconds", "The age of the oldest unfinished message.", |it| {
        Some(it.oldest_unsettled_seconds)
    }),
    ("router_link_no_credit_seconds", "How long the link has been without credit.", |it| {
        Some(it.no_credit_seconds)
    }),
    ("router_link_lag", "Records from a receiver's first unfinished ones to the end.", |it| {
        Some(it.member.as_ref()?.lag as f64)
    }),
];

type QueueMetric = (&'static str, &'static str, fn(&GroupView, &QueueView) -> Option<f64>);

const QUEUE_METRICS: [QueueMetric; 4] = [
    ("router_queue_depth", "Records that are not finished.", |_, it| Some(it.depth as f64)),
    ("router_queue_receivers", "The queue's links on this router.", |it, _| {
        Some(it.receivers as f64)
    }),
    ("router_queue_oldest_open_seconds", "The age of the oldest of those records.", |_, it| {
        it.oldest_open.as_ref().map_or(Some(0.0), |record| record.age_seconds)
    }),
    ("router_queue_ack_map_bytes", "The largest ack map among its partitions.", |_, it| {
        Some(it.ack_map_bytes as f64)
    }),
];

type BridgeTotal = (&'static str, &'static str, fn(&BridgeView) -> u64);

const BRIDGE_TOTALS: [BridgeTotal; 3] = [
    ("router_bridge_failures_total", "Attempts, links and writes that failed.", |it| {
        it.totals.failures
    }),
    ("router_bridge_oversize_total", "Messages too large for a record.", |it| it.totals.oversize),
    ("router_bridge_unkeyed_total", "Messages without the field to partition by.", |it| {
        it.totals.unkeyed
    }),
];

pub(crate) fn recorder() -> PrometheusRecorder {
    let builder = PrometheusBuilder::new().set_buckets(&BUCKETS);
    builder.expect("the list of buckets is not empty").build_recorder()
}

pub(super) async fn keep_up(recorded: PrometheusHandle) {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        recorded.run_upkeep();
    }
}

pub(super) async fn scrape(
    telemetry: web::Data<Telemetry>,
    recorded: web::Data<PrometheusHandle>,
) -> actix_web::Result<HttpResponse> {
    let text = web::block(move || {
        let (mut text, snapshot) = (Exposition(recorded.render()), telemetry.snapshot());
        text.process(telemetry.health.readiness().is_ok());
        text.totals(&snapshot);
        text.bridges(&snapshot.bridges);
        text.users(&snapshot.held_back);
        text.groups(&snapshot.groups);
        text.links(snapshot.links, telemetry.settings.max_links);
        text.0
    });
    Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).body(text.await?))
}

/// Writes Prometheus's text format directly. The exporter cannot remove a series, and its escaping
/// can give two names the same label.
struct Exposition(String);

impl Exposition {
    fn process(&mut self, is_ready: bool) {
        let version = labels(&[("version", env!("CARGO_PKG_VERSION"))]);
        self.family("router_build_info", "Always 1.", [(version, 1.0)]);
        self.single("router_ready", "1 if /ready says so.", Some(u8::from(is_ready).into()));
        let process = metrics_process::collector::collect();
        self.single("router_process_cpu_seconds_total", "CPU time.", process.cpu_seconds_total);
        for (name, help, value) in [
            ("router_process_resident_memory_bytes", "Memory.", process.resident_memory_bytes),
            ("router_process_open_fds", "Open file descriptors.", process.open_fds),
            ("router_process_max_fds", "The limit on them.", process.max_fds),
            ("router_process_threads", "Threads.", process.threads),
            ("router_process_start_time_seconds", "In Unix time.", process.start_time_seconds),
        ] {
            self.single(name, help, value.map(|value| value as f64));
        }
    }

    fn totals(&mut self, Snapshot { links, producers, scheduler, .. }: &Snapshot) {
        let (waiting, stalled) =
            scheduler.as_ref().map_or((0, false), |it| (it.waiting, it.stalled));
        self.single(
            "router_scheduler_waiting",
            "Delayed messages in this copy's part of the schedule.",
            Some(waiting as f64),
        );
        self.single(
            "router_scheduler_stalled",
            "1 if the page says why it is stalled.",
            Some(u8::from(stalled).into()),
        );
        let in_state = |state: LinkState| {
            let count = links.iter().filter(|link| link.state == state).count();
            (labels(&[("state", state.name())]), count as f64)
        };
        self.family("router_links", "Links, by state.", LinkState::ALL.map(in_state));
        let messages: usize = producers.iter().map(|it| it.queued_messages).sum();
        let bytes: usize = producers.iter().map(|it| it.queued_bytes).sum();
        let help = "Records that wait for Kafka's acknowledgement.";
        self.single("router_producer_queue_messages", help, Some(messages as f64));
        self.single(
            "router_producer_queue_bytes",
            "The memory that they take.",
            Some(bytes as f64),
        );
    }

    fn bridges(&mut self, bridges: &[BridgeView]) {
        let state = |it: &BridgeView| {
            let pairs =
                [("bridge", &*it.name), ("direction", it.direction), ("state", it.state.name())];
            (labels(&pairs), 1.0)
        };
        let help = "1, for the state that the bridge is in on this copy.";
        self.family("router_bridge_state", help, bridges.iter().map(state));
        for (name, help, value) in BRIDGE_TOTALS {
            let total = |it: &BridgeView| (labels(&[("bridge", &it.name)]), value(it) as f64);
            self.family(name, help, bridges.iter().map(total));
        }
    }

    fn users(&mut self, users: &[UserView]) {
        let each = users.iter().flat_map(|user| {
            user.limits.iter().map(|limit| {
                labels(&[("user", &user.name), ("login", user.login), ("limit", limit)])
            })
        });
        // Two long names can be shortened to the same label.
        let series = BTreeSet::from_iter(each).into_iter().map(|it| (it, 1.0));
        self.family(
            "router_user_held_back",
            "1, for a limit that the user has met within a minute.",
            series,
        );
    }

    fn groups(&mut self, groups: &[GroupView]) {
        let of = |group: &GroupView| labels(&[("group", &group.group), ("topic", &group.topic)]);
        let lags = groups.iter().filter_map(|group| Some((of(group), group.lag? as f64)));
        self.family("router_group_lag", "Records past the group's commits.", lags);
        let receivers = groups.iter().map(|group| (of(group), group.receivers as f64));
        self.family("router_group_receivers", "The group's links on this router.", receivers);
        let queues = || groups.iter().filter_map(|group| Some((group, group.queue.as_ref()?)));
        for (name, help, value) in QUEUE_METRICS {
            self.family(
                name,
                help,
                queues().filter_map(|(it, queue)| Some((of(it), value(it, queue)?))),
            );
        }
        let oldest = queues().filter_map(|(group, queue)| {
            let record = queue.oldest_open.as_ref()?;
            Some((
                format!("{},partition=\"{}\"", of(group), record.partition),
                record.offset as f64,
            ))
        });
        self.family("router_queue_oldest_open_offset", "The queue's oldest open record.", oldest);
    }

    /// Exports at most `max` links, preferring the stalled ones and then the oldest.
    fn links(&mut self, mut links: Vec<LinkView>, max: usize) {
        let left_out = links.len().saturating_sub(max);
        self.single(
            "router_links_not_exported",
            "Links over metrics.max_links.",
            Some(left_out as f64),
        );
        links.sort_by_key(|link| !link.stalled);
        let identity = |link: &LinkView| {
            let (id, role) = (link.id.to_string(), link.role.name());
            labels(&[
                ("link_id", &id),
                ("link", &link.name),
                ("address", &link.address),
                ("role", role),
            ])
        };
        let links: Vec<_> = links.iter().take(max).map(|link| (identity(link), link)).collect();
        for (name, help, value) in LINK_METRICS {
            self.family(name, help, links.iter().filter_map(|(id, link)| Some((id, value(link)?))));
        }
        let states =
            links.iter().map(|(id, link)| (format!("{id},state=\"{}\"", link.state.name()), 1.0));
        self.family("router_link_state", "1, for the state that the link is in.", states);
        let held = links.iter().filter(|(_, link)| link.stalled).filter_map(|(id, link)| {
            let record = link.member.as_ref()?.oldest_unsettled.as_ref()?;
            let place =
                labels(&[("topic", &record.topic), ("partition", &record.partition.to_string())]);
            Some((format!("{id},{place}"), record.offset as f64))
        });
        self.family(
            "router_link_held_offset",
            "A stalled receiver's oldest unfinished record.",
            held,
        );
    }

    fn single(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.family(name, help, value.map(|value| ("", value)));
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl AsRef<str>, f64)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let mut write = |line: std::fmt::Arguments<'_>| {
            writeln!(self.0, "{line}").expect("a string takes any text");
        };
        write(format_args!("# HELP {name} {help}\n# TYPE {name} {kind}"));
        for (labels, value) in series {
            match labels.as_ref() {
                "" => write(format_args!("{name} {value}")),
                labels => write(format_args!("{name}{{{labels}}} {value}")),
            }
        }
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped =
        |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let pairs = pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value)));
    Vec::from_iter(pairs).join(",")
}
