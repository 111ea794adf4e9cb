//! One seeded run: clients, the router's I/O-free crates and a model of Kafka, on a virtual clock.

use std::{
    collections::VecDeque,
    fmt,
    time::{Duration, Instant},
};

use router_protocol::{Condition, Outcome};
use router_routing::EndedBy;

use crate::{
    group::{Group, Partition},
    history::Time,
    links::{Receiving, Sending, Write, id_in},
};

pub(crate) const PARTITIONS: usize = 3;

/// How many senders and copies of the router there are, and how many receivers each copy has.
const CLIENTS: usize = 2;
const STORMY_STEPS: usize = 500;

/// Far more rounds than it takes to finish all that a storm can leave behind.
const CALM_ROUNDS: usize = 500;

/// The clock, the dice and the history.
pub(crate) struct Stage {
    pub(crate) random: fastrand::Rng,
    pub(crate) start: Instant,
    /// Whether the receivers compete for records, and are not lent partitions.
    pub(crate) is_queue: bool,
    elapsed: Time,
    lines: Vec<String>,
}

impl Stage {
    pub(crate) fn now(&self) -> Instant {
        self.start + Duration::from_millis(self.elapsed)
    }

    pub(crate) fn has_noted(&self, event: &str) -> bool {
        self.lines.iter().any(|line| line.ends_with(event))
    }

    pub(crate) fn note(&mut self, event: fmt::Arguments<'_>) {
        self.lines.push(format!("{} {event}", self.elapsed));
    }
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    SenderCut,
    ReceiverCut,
    WriteRefused,
    WriteUnknown,
    CommitFails,
    Rebalance,
    Lost,
    Killed,
    Released,
    Rejected,
}

pub(crate) struct World {
    stage: Stage,
    /// Each run has its own choice of faults, so that some have few or none.
    enabled_faults: u16,
    /// When the faults began whose stale deliveries may still be on their way.
    open_faults: Vec<Time>,
    last_id: u32,
    senders: Vec<Sending>,
    writes: [VecDeque<Write>; PARTITIONS],
    group: Group,
}

impl World {
    /// The lines of the history that `seed` leads to.
    pub(crate) fn run(seed: u64) -> Vec<String> {
        let random = fastrand::Rng::with_seed(seed);
        let mut stage = Stage {
            random,
            start: Instant::now(),
            is_queue: seed % 3 == 2,
            elapsed: 0,
            lines: Vec::new(),
        };
        let verb = if stage.is_queue { "shares" } else { "reads" };
        stage.note(format_args!("{verb} t g"));
        let ids = 0..CLIENTS as u32;
        let mut world = Self {
            enabled_faults: stage.random.u16(..) & stage.random.u16(..),
            open_faults: Vec::new(),
            last_id: CLIENTS as u32,
            senders: ids.map(|id| Sending::new(id, &mut stage)).collect(),
            writes: Default::default(),
            group: Group::new(CLIENTS, &mut stage),
            stage,
        };
        (0..CLIENTS).for_each(|copy| world.attach_receivers(copy));
        (0..STORMY_STEPS).for_each(|_| world.storm());
        world.calm();
        world.stage.lines
    }

    fn storm(&mut self) {
        let random = &mut self.stage.random;
        let (client, partition) = (random.usize(..CLIENTS), random.usize(..PARTITIONS));
        let link = random.usize(..CLIENTS);
        let (up, down) = (random.usize(..700), random.usize(..700));
        self.stage.elapsed += random.u64(1..20);
        match random.u8(..40) {
            0..2 => self.senders[client].send(&mut self.stage),
            2..5 => self.carry_sender(client, up, down),
            5..8 => self.write(partition),
            8..14 => self.group.fetch(client, partition, &mut self.stage),
            14..22 => self.carry_receiver(client, link, up, down),
            22..26 => self.settle(client, link),
            26 => self.group.land_dead_letter(client, &mut self.stage),
            27..30 => self.commit(client),
            30..34 => self.group.poll(client, &mut self.stage),
            34..36 => self.group.coordinate(),
            36..38 => self.disturb_group(client),
            _ if self.strikes(Fault::SenderCut) => self.replace_sender(client),
            _ if self.strikes(Fault::ReceiverCut) => self.replace_receiver(client, link),
            _ => {}
        }
    }

    /// With no more faults, one more message is sent, and all is given its turn until it is done.
    fn calm(&mut self) {
        self.enabled_faults = 0;
        let (began, sent) = (self.stage.elapsed, self.senders[0].sent);
        let mut rounds = 0..CALM_ROUNDS;
        while self.senders[0].sent == sent || !self.is_done() {
            assert!(rounds.next().is_some(), "the run does not come to rest");
            self.stage.elapsed += 100;
            if self.senders[0].sent == sent {
                self.senders[0].send(&mut self.stage);
            }
            for client in 0..CLIENTS {
                self.carry_sender(client, usize::MAX, usize::MAX);
                for link in 0..CLIENTS {
                    self.carry_receiver(client, link, usize::MAX, usize::MAX);
                    (0..3).for_each(|_| self.settle(client, link));
                }
                self.group.land_dead_letter(client, &mut self.stage);
                self.commit(client);
                self.group.poll(client, &mut self.stage);
                (0..3 * PARTITIONS)
                    .for_each(|it| self.group.fetch(client, it % PARTITIONS, &mut self.stage));
            }
            (0..PARTITIONS).for_each(|partition| self.write(partition));
            self.group.coordinate();
        }
        self.stage.lines.push(format!("{began} calm t"));
        self.close_faults();
    }

    fn is_done(&self) -> bool {
        let is_read = |it: &Partition| {
            it.log.last().map(|(last, _)| last + 1)
                <= it.committed.as_ref().map(|(offset, _)| *offset)
        };
        self.senders.iter().all(|sender| sender.unsettled == 0)
            && self.writes.iter().all(VecDeque::is_empty)
            && self.group.partitions.iter().all(is_read)
    }

    /// Only a fault that ends a link, or takes a partition from a member, can excuse a duplicate.
    fn strikes(&mut self, fault: Fault) -> bool {
        let strikes =
            self.enabled_faults >> fault as u16 & 1 == 1 && self.stage.random.u8(..5) == 0;
        if strikes && matches!(fault, Fault::ReceiverCut | Fault::Lost | Fault::Killed) {
            self.open_faults.push(self.stage.elapsed);
        }
        strikes
    }

    fn close_faults(&mut self) {
        let now = self.stage.elapsed;
        self.stage.lines.extend(self.open_faults.drain(..).map(|it| format!("{it} fault {now}")));
    }

    fn carry_sender(&mut self, client: usize, up: usize, down: usize) {
        self.senders[client].wire.carry(up, down);
        self.senders[client].advance(&mut self.stage, &mut self.writes);
    }

    fn carry_receiver(&mut self, copy: usize, link: usize, up: usize, down: usize) {
        let member = &mut self.group.members[copy];
        member.links[link].wire.carry(up, down);
        member.links[link].advance(&mut member.dispatcher, &mut self.stage);
        self.group.advance(copy, &mut self.stage);
        let mut links = self.group.members.iter().flat_map(|it| &it.links);
        if self.group.is_stable() && links.all(|link| link.on_their_way == 0) {
            self.close_faults();
        }
    }

    /// What the old link has sent to Kafka is still written.
    fn replace_sender(&mut self, client: usize) {
        self.last_id += 1;
        self.senders[client] = Sending::new(self.last_id, &mut self.stage);
    }

    fn replace_receiver(&mut self, copy: usize, link: usize) {
        let member = &mut self.group.members[copy];
        let gone = member.links.remove(link);
        member.dispatcher.remove_link(gone.link, gone.sent, EndedBy::Client);
        self.attach_receivers(copy);
    }

    fn attach_receivers(&mut self, copy: usize) {
        let member = &mut self.group.members[copy];
        while member.links.len() < CLIENTS {
            self.last_id += 1;
            member.links.push(Receiving::new(
                self.last_id.into(),
                &mut member.dispatcher,
                &mut self.stage,
            ));
        }
    }

    /// A rebalance that gives every partition back to its member excuses no repeat.
    fn disturb_group(&mut self, copy: usize) {
        if !self.group.is_stable() {
            return;
        }
        if self.strikes(Fault::Rebalance) {
            let moves = self.group.rebalance(&mut self.stage);
            self.open_faults.extend(moves.then_some(self.stage.elapsed));
        } else if self.strikes(Fault::Lost) {
            self.group.lose(copy, &mut self.stage);
        } else if self.strikes(Fault::Killed) {
            self.group.kill(copy, &mut self.stage);
            self.attach_receivers(copy);
        }
    }

    fn write(&mut self, partition: usize) {
        let Some(Write { link, delivery, record }) = self.writes[partition].pop_front() else {
            return;
        };
        let (is_refused, is_unknown) =
            (self.strikes(Fault::WriteRefused), self.strikes(Fault::WriteUnknown));
        if !is_refused {
            let log = &mut self.group.partitions[partition].log;
            // Offsets have holes.
            let offset = log.last().map_or(0, |(last, _)| last + self.stage.random.i64(1..3));
            let id = id_in(record.value.as_deref().unwrap());
            self.stage.note(format_args!("stored t {partition} {offset} {id}"));
            log.push((offset, record));
        }
        let refusal = || Outcome::rejected(Condition::INTERNAL_ERROR.because("refused"));
        match self.senders.iter().position(|sender| sender.link == link) {
            Some(client) if is_unknown => self.replace_sender(client),
            Some(client) if is_refused => self.senders[client].settle(delivery, refusal()),
            Some(client) => self.senders[client].settle(delivery, Outcome::Accepted),
            None => {}
        }
    }

    fn settle(&mut self, copy: usize, link: usize) {
        let outcome = match (self.strikes(Fault::Released), self.strikes(Fault::Rejected)) {
            (true, _) => Outcome::Released,
            (_, true) => Outcome::Rejected(None),
            _ => Outcome::Accepted,
        };
        self.group.members[copy].links[link].settle(outcome, &mut self.stage);
    }

    fn commit(&mut self, copy: usize) {
        let fails = self.strikes(Fault::CommitFails);
        self.group.commit(copy, fails, &mut self.stage);
    }
}
