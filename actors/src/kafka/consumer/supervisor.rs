//! The consumer supervisor: gives each receiving link its group member, or its topic's reader.
//!
//! A member that fails is not rebuilt, because its links share state with their peers. They are
//! detached, and the group gives its partitions to others.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler};
use router_protocol::{CloseReason, Limit};
use router_routing::{Guarantee, SourceKind, Start, StoredSubscription, Topic};

use super::{
    member::{AddLink, Browse, GroupMember, LeaveIfIdle},
    readers::Readers,
};
use crate::{
    kafka::KafkaServices,
    messages::{FindConsumers, OpenSource, SourceId},
    runtime::{Child, Exit, ExitGuard, Exited, Quota, Reply, RootChild, Stop, fault, messages},
};

/// File descriptors to allow for each consumer. It uses about ten with one broker, and a few for
/// each further broker. A consumer that cannot get them hangs silently, so this leaves some over
/// for the rest of the router.
const FILES_PER_CONSUMER: u64 = 20;

/// From a member that takes no more links. The member stops only when the supervisor answers with
/// `Stop`, so that no link is lost in its mailbox.
pub(super) struct Retiring(pub(super) SourceId);

/// The members without links that were asked to `LeaveIfIdle` have left, so this link can be served.
pub(super) struct IdleMemberLeft(OpenSource);

messages!(Retiring, IdleMemberLeft);

/// What the links of one member have in common, besides their group.
#[derive(PartialEq, Eq)]
struct Sharing {
    kind: SourceKind,
    stored: Option<StoredSubscription>,
    topics: Vec<Topic>,
    start: Start,
    guarantee: Guarantee,
}

struct Supervised {
    address: Addr<GroupMember>,
    child: Child,
    group: String,
    /// `None` if the member takes no further link.
    sharing: Option<Sharing>,
}

pub(crate) struct ConsumerSupervisor {
    pub(super) services: Arc<KafkaServices>,
    consumers: HashMap<SourceId, Supervised>,
    /// The consumers that are members, by their group.
    groups: HashMap<String, Vec<SourceId>>,
    pub(super) readers: Readers,
    pub(super) receivers: Arc<Quota>,
    stopping: bool,
    guard: ExitGuard<RootChild>,
}

impl ConsumerSupervisor {
    pub(crate) fn new(services: Arc<KafkaServices>, guard: ExitGuard<RootChild>) -> Self {
        Self {
            receivers: Quota::new(Limit::Receivers, services.limits.receivers, "receivers", None),
            services,
            consumers: HashMap::new(),
            groups: HashMap::new(),
            readers: Readers::default(),
            stopping: false,
            guard,
        }
    }

    /// What decides which member a link can share. `None` if the link needs a consumer to itself.
    fn sharing(&self, open: &OpenSource) -> Option<Sharing> {
        let subscription = &open.subscription;
        let mut topics = subscription.topics.clone();
        topics.sort();
        let start = subscription.start.unwrap_or(self.services.settings.start());
        (subscription.joins_group() && !subscription.is_own()).then_some(Sharing {
            kind: subscription.kind.clone(),
            stored: subscription.stored.clone(),
            topics,
            start,
            guarantee: open.guarantee,
        })
    }

    fn members_of(&self, group: &str) -> impl Iterator<Item = &Supervised> {
        self.groups.get(group).into_iter().flatten().map(|id| &self.consumers[id])
    }

    fn member_for(&self, open: &OpenSource) -> Option<&Addr<GroupMember>> {
        let sharing = Some(self.sharing(open)?);
        let mut members = self.members_of(&open.subscription.group);
        members.find(|it| it.sharing == sharing && it.address.connected()).map(|it| &it.address)
    }

    fn serve(&mut self, mut open: OpenSource, ctx: &mut Context<Self>) {
        // Clients must not be able to crowd out a bridge.
        let is_client = !open.subscription.is_own();
        let found = is_client.then(|| self.receivers.take()).transpose().and_then(|permit| {
            let member = match self.member_for(&open) {
                Some(member) => member.clone(),
                None => {
                    self.limit_reached().filter(|_| is_client).map_or(Ok(()), Err)?;
                    self.start_consumer(&open, ctx)
                }
            };
            Ok((member, permit))
        });
        match found {
            Ok((member, permit)) => member.do_send(AddLink(open, permit)),
            Err(reason) => open.link.guard.set_exit(Exit::Failed(reason)),
        }
    }

    fn start_consumer(&mut self, open: &OpenSource, ctx: &mut Context<Self>) -> Addr<GroupMember> {
        let (id, supervisor) = (SourceId::new(), ctx.address());
        let guard = ExitGuard::of(id, supervisor.clone().recipient());
        let (services, subscription) = (Arc::clone(&self.services), Arc::clone(&open.subscription));
        let (group, guarantee) = (subscription.group.clone(), open.guarantee);
        if subscription.joins_group() {
            self.groups.entry(group.clone()).or_default().push(id);
        }
        let address = GroupMember::start_in_arbiter(&open.arbiter, move |ctx| {
            GroupMember::new(id, subscription, guarantee, services, supervisor, guard, ctx)
        });
        if open.subscription.kind == SourceKind::Queue && !open.subscription.commits {
            address.do_send(Browse(self.members_of(&group).map(|it| it.address.clone()).collect()));
        }
        let (child, sharing) = (Child::new(address.clone()), self.sharing(open));
        self.consumers.insert(id, Supervised { address: address.clone(), child, group, sharing });
        address
    }

    /// Why there can be no further Kafka consumer, if that is so.
    pub(super) fn limit_reached(&self) -> Option<CloseReason> {
        let count = self.consumers.len() + self.readers.consumers();
        let files = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
        if count >= self.services.limits.consumers {
            return Some(
                Limit::Consumers.exceeded(format!("the router has {count} Kafka consumers")),
            );
        }
        (count as u64 >= files / FILES_PER_CONSUMER).then(|| {
            Limit::OpenFiles.exceeded_fixed(format!(
                "the router has {count} Kafka consumers, and its {files} open files allow no more"
            ))
        })
    }

    pub(super) fn stop_if_drained(&mut self, ctx: &mut Context<Self>) {
        if self.stopping && self.consumers.is_empty() && self.readers.consumers() == 0 {
            self.guard.set_exit(Exit::Clean);
            ctx.stop();
        }
    }
}

impl Actor for ConsumerSupervisor {
    type Context = Context<Self>;
}

impl Handler<OpenSource> for ConsumerSupervisor {
    type Result = ();

    fn handle(&mut self, open: OpenSource, ctx: &mut Context<Self>) {
        let group = &open.subscription.group;
        fault::panic_if_wanted("group-supervisor", group.as_bytes());
        if matches!(open.subscription.kind, SourceKind::Plain | SourceKind::Temporary { .. }) {
            return self.serve_by_reader(open, ctx);
        }
        if self.member_for(&open).is_some() {
            return self.serve(open, ctx);
        }
        // Members with no links must leave if they use up the consumer limit, or are in this link's
        // group: Kafka accepts a commit from outside a group only while the group is empty.
        let in_the_way: Vec<_> = match self.limit_reached() {
            Some(_) => self.consumers.values().filter(|it| it.sharing.is_some()).collect(),
            None => self.members_of(group).filter(|_| open.subscription.commits).collect(),
        };
        let way_made = Arc::new(Reply::new(ctx.address().recipient(), IdleMemberLeft(open)));
        in_the_way.iter().for_each(|it| it.address.do_send(LeaveIfIdle(Arc::clone(&way_made))));
    }
}

impl Handler<IdleMemberLeft> for ConsumerSupervisor {
    type Result = ();

    fn handle(&mut self, IdleMemberLeft(open): IdleMemberLeft, ctx: &mut Context<Self>) {
        self.serve(open, ctx);
    }
}

impl Handler<FindConsumers> for ConsumerSupervisor {
    type Result = ();

    fn handle(&mut self, FindConsumers { group, found }: FindConsumers, _: &mut Context<Self>) {
        let of_group = self.consumers.values().filter(|it| it.group == group);
        // The operator may have stopped waiting.
        drop(found.send(of_group.map(|it| it.address.clone().recipient()).collect()));
    }
}

impl Handler<Retiring> for ConsumerSupervisor {
    type Result = ();

    fn handle(&mut self, Retiring(id): Retiring, _: &mut Context<Self>) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.sharing = None;
            consumer.child.stop(Stop::Now);
        }
    }
}

impl Handler<Exited<SourceId>> for ConsumerSupervisor {
    type Result = ();

    fn handle(&mut self, Exited { id, .. }: Exited<SourceId>, ctx: &mut Context<Self>) {
        if let Some(Supervised { group, .. }) = self.consumers.remove(&id)
            && let Some(members) = self.groups.get_mut(&group)
        {
            members.retain(|&it| it != id);
            if members.is_empty() {
                self.groups.remove(&group);
            }
        }
        self.stop_if_drained(ctx);
    }
}

impl Handler<Stop> for ConsumerSupervisor {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        self.stopping = true;
        for consumer in self.consumers.values_mut() {
            consumer.sharing = None;
            consumer.child.stop(how);
        }
        self.readers.stop(how);
        self.stop_if_drained(ctx);
    }
}
