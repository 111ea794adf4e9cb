//! A survey asks Kafka where a reader's topic ends: for new links and temporary queues, for drains,
//! and to notice new partitions.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{AsyncContext, Context, Handler};
use router_protocol::CloseReason;
use router_routing::{
    LinkKey, Offsets, OwnTopic, Start, Subscription, TopicIds, names::KAFKA_SUBSCRIBE,
};
use tokio::task::spawn_blocking;

use super::Reader;
use crate::{
    kafka::{
        ATTACH_TIMEOUT, KafkaServices,
        consumer::{
            drains::{Asked, Drains},
            preflight,
        },
    },
    messages::{OpenTemporary, ProducerEvent, ProducerRequest, SourceEvent},
    runtime::messages,
};

/// How often the reader looks for new partitions.
const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Surveys {
    /// New links that wait for the next survey.
    pub(super) links: Vec<LinkKey>,
    pub(super) temporaries: Vec<OpenTemporary>,
    pub(super) drains: Drains,
    /// Whether a survey, or the look-up that must come before the first, is under way.
    is_asking: bool,
    /// When the last survey ended. `None` if a survey is due at once.
    last: Option<Instant>,
    look_up: LookUp,
    ids: TopicIds,
}

/// The state of the topic look-up, which is made as for a sender so that a missing topic is
/// created.
#[derive(Default, PartialEq, Eq)]
enum LookUp {
    #[default]
    NotMade,
    UnderWay,
    Found,
}

impl Surveys {
    /// Whether links or temporary queues may be waiting for admission. A running survey may hold
    /// some.
    pub(super) fn has_newcomers(&self) -> bool {
        !self.temporaries.is_empty() || self.is_asking
    }
}

/// A survey's result: who waited for it, the topic's id, and the offsets for each requested start.
struct Surveyed {
    links: Vec<LinkKey>,
    temporaries: Vec<OpenTemporary>,
    drains: Option<Asked>,
    found: Result<(TopicIds, HashMap<Start, Offsets>), CloseReason>,
}

messages!(Surveyed);

/// Asks Kafka for the topic's id, and its offsets at each of `starts`. Blocks.
fn survey(
    kafka: &KafkaServices,
    of: &Subscription,
    starts: Vec<Start>,
) -> Result<(TopicIds, HashMap<Start, Offsets>), CloseReason> {
    let deadline = Instant::now() + ATTACH_TIMEOUT;
    let ids = preflight::retry(deadline, || {
        kafka.lag_client.topic_ids(&of.topics, Duration::ZERO, deadline)
    });
    let ids = ids.map_err(|error| error.topic_refusal(KAFKA_SUBSCRIBE, &of.topics[0]))?;
    let mut offsets = HashMap::new();
    for start in starts {
        if let Entry::Vacant(entry) = offsets.entry(start) {
            entry.insert(preflight::offsets_at(kafka, of, start, deadline)?);
        }
    }
    Ok((ids, offsets))
}

impl Reader {
    pub(super) fn survey_if_needed(&mut self, ctx: &mut Context<Self>) {
        if OwnTopic::of(self.topic()).is_some() && self.surveys.look_up != LookUp::Found {
            return self.look_up(ctx);
        }
        let surveys = &mut self.surveys;
        if surveys.is_asking {
            return;
        }
        let drains = surveys.drains.begin_question().map(|(asked, _)| asked);
        let (links, temporaries) =
            (std::mem::take(&mut surveys.links), std::mem::take(&mut surveys.temporaries));
        let is_due = surveys.last.is_none_or(|it| it.elapsed() >= INTERVAL);
        if !is_due && drains.is_none() && links.is_empty() && temporaries.is_empty() {
            return;
        }
        surveys.is_asking = true;
        let named = links.iter().filter_map(|key| self.links.get(key)?.subscription.start);
        let starts = Vec::from_iter(named.chain([Start::Latest]));
        let (services, subscription, me) =
            (Arc::clone(&self.services), Arc::clone(&self.subscription), ctx.address());
        drop(spawn_blocking(move || {
            me.do_send(Surveyed {
                links,
                temporaries,
                drains,
                found: survey(&services, &subscription, starts),
            });
        }));
    }

    fn look_up(&mut self, ctx: &mut Context<Self>) {
        if std::mem::replace(&mut self.surveys.look_up, LookUp::UnderWay) != LookUp::UnderWay {
            self.services.producers.request(ProducerRequest::look_up(
                self.topic(),
                false,
                ctx.address().recipient(),
            ));
        }
    }

    pub(super) fn refuse_newcomers(&mut self, reason: &CloseReason) {
        self.surveys.temporaries.drain(..).for_each(|it| drop(it.opened.send(Err(reason.clone()))));
    }

    pub(super) fn answer_drains(&mut self, now: Instant) {
        let is_over = |key, ends: Option<&Offsets>| {
            ends.is_some_and(|it| self.fanout.has_offered_all_before(key, it))
        };
        for (key, id) in self.surveys.drains.take_answerable(now, is_over) {
            self.send(key, SourceEvent::Offered { offers: Vec::new(), drained: Some(id) });
        }
    }

    fn learn(&mut self, ids: TopicIds, ends: &Offsets) {
        let known = self.surveys.ids.values().next();
        if ids.values().next().zip(known).is_some_and(|(now, before)| now != before) {
            self.telemetry.made_anew(self.topic());
            self.fanout.forget_partitions();
            self.consumers.close();
        }
        self.surveys.ids.extend(ids);
        ends.iter().for_each(|(partition, &end)| self.fanout.add_partition(partition.index, end));
    }
}

impl Handler<Surveyed> for Reader {
    type Result = ();

    fn handle(
        &mut self,
        Surveyed { links, temporaries, drains, found }: Surveyed,
        ctx: &mut Context<Self>,
    ) {
        (self.surveys.is_asking, self.surveys.last) = (false, Some(Instant::now()));
        let ends = found.as_ref().ok().map(|(_, offsets)| offsets[&Start::Latest].clone());
        drains.into_iter().for_each(|asked| self.surveys.drains.end_question(asked, ends.clone()));
        match found {
            Ok((ids, offsets)) => {
                let ends = &offsets[&Start::Latest];
                self.learn(ids, ends);
                self.track_last_events(ends, ctx);
                self.publish_idle_status(Instant::now());
                temporaries.into_iter().for_each(|open| self.admit_temporary(open, ends, ctx));
                for key in links {
                    let Some(asked) = self.links.get(&key).map(|it| Arc::clone(&it.subscription))
                    else {
                        continue;
                    };
                    self.telemetry.bounded(&asked, ends);
                    self.admit_link(key, asked.start.map_or(ends, |start| &offsets[&start]));
                    if ends.is_empty() && asked.creates_topic {
                        self.look_up(ctx);
                    }
                }
            }
            Err(reason) => {
                links.into_iter().for_each(|key| self.refuse_link(key, &reason));
                temporaries.into_iter().for_each(|it| drop(it.opened.send(Err(reason.clone()))));
            }
        }
        self.advance(ctx);
    }
}

impl Handler<ProducerEvent> for Reader {
    type Result = ();

    fn handle(&mut self, event: ProducerEvent, ctx: &mut Context<Self>) {
        match event {
            ProducerEvent::LookedUp(_, Err(reason)) if OwnTopic::of(self.topic()).is_some() => {
                self.fail(&reason, ctx)
            }
            _ => {
                (self.surveys.look_up, self.surveys.last) = (LookUp::Found, None);
                self.advance(ctx);
            }
        }
    }
}
