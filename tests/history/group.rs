//! A simulated consumer group: Kafka's coordinator, and the member of each copy of the router.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use router_routing::{
    Commit, CommitNote, CommitState, Dispatcher, Disposal, Effect, FetchChange, Fetched, Guarantee,
    LinkLimits, Membership, Memory, Pending, Policies, Protocol, Record, StartOrigin,
    StartPosition, Topic, TopicPartition, TopicPolicy,
};

use crate::{
    history::RecordId,
    links::{Receiving, id_in, subscription},
    world::{PARTITIONS, Stage},
};

fn name_of(index: usize) -> TopicPartition {
    Topic::new("t").unwrap().at(index as i32)
}

#[derive(Default)]
pub(crate) struct Partition {
    pub(crate) log: Vec<(i64, Record)>,
    pub(crate) committed: Option<(i64, CommitNote)>,
    /// The member that may commit in it, until that one has answered a revocation.
    owner: Option<usize>,
}

/// What the coordinator has told a member, and the member has not polled yet.
enum Event {
    Assigned(Vec<usize>),
    Revoked(Vec<usize>, bool),
}

/// It joins [`Membership`] and [`Dispatcher`] as the group member actor does.
pub(crate) struct Member {
    membership: Membership,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) links: Vec<Receiving>,
    events: VecDeque<Event>,
    /// Whether the coordinator waits for its answer to an event.
    is_awaited: bool,
    /// The offset that is fetched next in each partition that is assigned and not paused.
    positions: BTreeMap<usize, i64>,
    commit_in_flight: Option<Vec<Commit>>,
    dead_letters: Vec<(u64, RecordId)>,
}

pub(crate) struct Group {
    pub(crate) partitions: [Partition; PARTITIONS],
    pub(crate) members: Vec<Member>,
    protocol: Protocol,
    /// Without memory, every body is dropped when it is sent.
    memory: Memory,
    /// The member that each partition is to go to, while a rebalance is under way.
    target: Option<[usize; PARTITIONS]>,
}

impl Member {
    fn new(stage: &Stage) -> Self {
        let mut policies = Policies::default();
        // A record that is dead-lettered before its client has seen it would count as never delivered.
        let policy = TopicPolicy { max_deliveries: u32::MAX, ..TopicPolicy::default() };
        policies.push(&globset::Glob::new("*").unwrap(), policy);
        let limits = LinkLimits { unsettled: 100, memory: 1 << 20 };
        Self {
            membership: Membership::default(),
            dispatcher: Dispatcher::new(
                subscription(stage),
                Arc::new(policies),
                Guarantee::AtLeastOnce,
                limits,
            ),
            links: Vec::new(),
            events: VecDeque::new(),
            is_awaited: false,
            positions: BTreeMap::new(),
            commit_in_flight: None,
            dead_letters: Vec::new(),
        }
    }

    fn tell(&mut self, event: Event) {
        self.events.push_back(event);
        self.is_awaited = true;
    }
}

impl Group {
    pub(crate) fn new(members: usize, stage: &mut Stage) -> Self {
        let protocols =
            [Protocol::Eager, Protocol::Cooperative { generation: 1 }, Protocol::Consumer];
        let mut group = Self {
            partitions: Default::default(),
            members: (0..members).map(|_| Member::new(stage)).collect(),
            protocol: stage.random.choice(protocols).unwrap(),
            memory: Memory { used: 0, limit: if stage.random.bool() { 1 } else { usize::MAX } },
            target: None,
        };
        group.rebalance(stage);
        group
    }

    fn owned_by(&self, member: usize) -> Vec<usize> {
        (0..PARTITIONS).filter(|&it| self.partitions[it].owner == Some(member)).collect()
    }

    /// Whether no rebalance is under way.
    pub(crate) fn is_stable(&self) -> bool {
        self.target.is_none() && self.members.iter().all(|it| !it.is_awaited)
    }

    /// Begins a rebalance toward any assignment. Returns whether that takes a partition from a member.
    pub(crate) fn rebalance(&mut self, stage: &mut Stage) -> bool {
        let target = [(); PARTITIONS].map(|()| stage.random.usize(..self.members.len()));
        self.target = Some(target);
        let mut moves = false;
        for member in 0..self.members.len() {
            let mut revoked = self.owned_by(member);
            moves |= revoked.iter().any(|&it| target[it] != member);
            revoked.retain(|&it| self.protocol == Protocol::Eager || target[it] != member);
            if !revoked.is_empty() {
                self.members[member].tell(Event::Revoked(revoked, false));
            }
        }
        moves
    }

    /// Kafka drops a member, and shares its partitions out again. The member hears of it later.
    pub(crate) fn lose(&mut self, member: usize, stage: &mut Stage) {
        let lost = self.owned_by(member);
        lost.iter().for_each(|&it| self.partitions[it].owner = None);
        self.members[member].tell(Event::Revoked(lost, true));
        self.rebalance(stage);
    }

    /// The copy is killed, with its links, and another takes its place.
    pub(crate) fn kill(&mut self, member: usize, stage: &mut Stage) {
        self.owned_by(member).into_iter().for_each(|it| self.partitions[it].owner = None);
        self.members[member] = Member::new(stage);
        self.rebalance(stage);
    }

    /// Once every member has answered, the partitions that have no owner are assigned.
    pub(crate) fn coordinate(&mut self) {
        let has_all_answers = self.members.iter().all(|it| !it.is_awaited);
        let Some(target) = self.target.take_if(|_| has_all_answers) else { return };
        for (index, member) in self.members.iter_mut().enumerate() {
            let is_gained =
                |&it: &usize| target[it] == index && self.partitions[it].owner.is_none();
            let gained = Vec::from_iter((0..PARTITIONS).filter(is_gained));
            gained.iter().for_each(|&it| self.partitions[it].owner = Some(index));
            member.tell(Event::Assigned(gained));
        }
    }

    /// A member takes the coordinator's next event, or the answer to its question for places.
    pub(crate) fn poll(&mut self, index: usize, stage: &mut Stage) {
        let Member { membership, dispatcher, events, .. } = &mut self.members[index];
        let names = |indexes: Vec<usize>| indexes.into_iter().map(name_of).collect();
        match events.pop_front() {
            Some(Event::Assigned(gained)) => {
                membership.assigned(names(gained), self.protocol, dispatcher)
            }
            Some(Event::Revoked(gone, lost)) => {
                membership.revoked(names(gone), lost, self.protocol, dispatcher, stage.now())
            }
            None => {
                let place = |partition: &TopicPartition| {
                    let committed = self.partitions[partition.index as usize].committed.clone();
                    let origin = if committed.is_some() {
                        StartOrigin::Committed
                    } else {
                        StartOrigin::Earliest
                    };
                    let (offset, note) = committed.unwrap_or_default();
                    StartPosition { partition: partition.clone(), offset, origin, note }
                };
                if let Some(places) =
                    membership.unplaced().map(|all| all.iter().map(place).collect())
                {
                    assert!(membership.placed(places, self.protocol, dispatcher, stage.now()));
                }
            }
        }
        self.advance(index, stage);
    }

    /// Carries out all that a member has decided.
    pub(crate) fn advance(&mut self, index: usize, stage: &mut Stage) {
        let member = &mut self.members[index];
        let commit = if member.commit_in_flight.is_some() {
            CommitState::InFlight
        } else {
            CommitState::Idle
        };
        let pending = Pending { commit, writes_dead_letters: !member.dead_letters.is_empty() };
        member.membership.advance(pending, &mut member.dispatcher, stage.now());
        while let Some(effect) = member.membership.poll_effect() {
            match effect {
                Effect::Assign(starts) => member
                    .positions
                    .extend(starts.into_iter().map(|(it, at)| (it.index as usize, at))),
                Effect::Unassign(gone) => {
                    for gone in BTreeSet::from_iter(gone.iter().map(|it| it.index as usize)) {
                        member.positions.remove(&gone);
                        self.partitions[gone].owner.take_if(|owner| *owner == index);
                    }
                }
                Effect::Commit => {
                    member.commit_in_flight = Some(member.dispatcher.due_commits());
                    continue;
                }
                Effect::Close => panic!("no member was asked to leave"),
            }
            member.is_awaited = !member.events.is_empty();
        }
        member.dispatcher.set_memory(self.memory);
        while let Some((key, offers)) = member.dispatcher.poll_offers(stage.now(), 0) {
            let link = member.links.iter_mut().find(|it| it.link == key).unwrap();
            offers.into_iter().for_each(|offer| link.send(offer));
        }
        while let Some(verdict) = member.dispatcher.poll_verdict() {
            let Disposal::DeadLetter { ticket, letter } = verdict.disposal else {
                panic!("{verdict:?}")
            };
            let [partition, offset] = ["partition", "offset"].map(|name| {
                let header = letter.record.header(&format!("amqp.dead-letter.{name}")).unwrap();
                str::from_utf8(header).unwrap().parse::<i64>().unwrap()
            });
            let message = id_in(letter.record.value.as_deref().unwrap());
            member
                .dead_letters
                .push((ticket, RecordId { message, partition: partition as i32, offset }));
        }
        while let Some((partition, change)) = member.dispatcher.poll_fetch_change(stage.now()) {
            match change {
                FetchChange::Pause => member.positions.remove(&(partition.index as usize)),
                FetchChange::ResumeAt(offset) => {
                    member.positions.insert(partition.index as usize, offset)
                }
            };
        }
    }

    pub(crate) fn fetch(&mut self, index: usize, partition: usize, stage: &mut Stage) {
        let (member, log) = (&mut self.members[index], &self.partitions[partition].log);
        let Some(next) =
            member.positions.get_mut(&partition).filter(|_| member.dispatcher.wants_records())
        else {
            return;
        };
        if let Some((offset, record)) = log.iter().find(|(offset, _)| offset >= next).cloned() {
            *next = offset + 1;
            let fetched = Fetched {
                partition: name_of(partition),
                offset,
                timestamp: None,
                record,
                schemas: Default::default(),
            };
            member.dispatcher.take(fetched, stage.now());
            self.advance(index, stage);
        }
    }

    pub(crate) fn land_dead_letter(&mut self, index: usize, stage: &mut Stage) {
        if let Some((ticket, id)) = self.members[index].dead_letters.pop() {
            stage.note(format_args!("finished t g {id}"));
            self.members[index].dispatcher.dead_letter_written(ticket);
        }
    }

    /// Begins a commit, or lands it. Kafka takes none from a member that has lost the partition.
    pub(crate) fn commit(&mut self, index: usize, fails: bool, stage: &mut Stage) {
        let member = &mut self.members[index];
        let Some(commits) = member.commit_in_flight.take() else {
            member.commit_in_flight = Some(member.dispatcher.due_commits());
            return;
        };
        if commits
            .iter()
            .all(|it| self.partitions[it.partition.index as usize].owner == Some(index))
            && !fails
        {
            for Commit { partition, offset, note, .. } in &commits {
                self.partitions[partition.index as usize].committed = Some((*offset, note.clone()));
                stage.note(format_args!("committed t g {} {offset}", partition.index));
                let log = &self.partitions[partition.index as usize].log;
                for (offset, record) in log.iter().filter(|(at, _)| note.finished.contains(at)) {
                    let message = id_in(record.value.as_deref().unwrap());
                    let id = RecordId { message, partition: partition.index, offset: *offset };
                    assert!(
                        stage.has_noted(&format!(" finished t g {id}")),
                        "{id} is in the ack map"
                    );
                }
            }
            member.dispatcher.committed(&commits);
        }
        self.advance(index, stage);
    }
}
