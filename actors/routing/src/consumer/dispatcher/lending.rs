//! Shares the partitions out evenly among the links.
//!
//! A partition moves only while none of its records is unsettled, so a move repeats nothing and
//! keeps the order. To reach that point the partition is *held*: it sends no new records for a
//! while.

use std::time::{Duration, Instant};

use super::{Dispatcher, LinkKey, Partition};
use crate::TopicPartition;

/// How long a hold lasts. It must end, since the link may wait for more records before it settles.
const HOLD: Duration = Duration::from_secs(2);

/// The time from the start of one hold to the start of the next, while the partition has not moved.
const HOLD_INTERVAL: Duration = Duration::from_secs(12);

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Loan {
    pub(super) link: Option<LinkKey>,
    /// The link that the partition is to move to, and when that was decided.
    pub(super) moving: Option<(LinkKey, Instant)>,
}

impl Loan {
    /// When the hold ends, if the partition is held at `now`.
    pub(super) fn held_until(&self, now: Instant) -> Option<Instant> {
        let (_, since) = self.moving?;
        let rounds = now.saturating_duration_since(since).div_duration_f64(HOLD_INTERVAL) as u32;
        Some(since + HOLD_INTERVAL * rounds + HOLD).filter(|&until| now < until)
    }

    /// The link that will have the partition once any planned move is done.
    fn future_link(&self) -> Option<LinkKey> {
        self.moving.map(|(to, _)| to).or(self.link)
    }
}

impl Dispatcher {
    /// Lends each partition that has no link, and plans the moves that even out the rest.
    pub(super) fn lend(&mut self, now: Instant) {
        if !std::mem::take(&mut self.needs_lending) {
            return;
        }
        let free = self.partitions.iter().filter(|(_, it)| it.loan.link.is_none());
        for name in Vec::from_iter(free.map(|(name, _)| name.clone())) {
            let Some(&(_, lightest)) = self.by_load.first() else { return };
            self.hand_to(&name, Some(lightest));
        }
        while let Some((&(least, to), &(most, from))) =
            self.by_load.first().zip(self.by_load.last())
            && most > least + 1
        {
            let of_heaviest =
                self.partitions.iter_mut().filter(|(_, it)| it.loan.future_link() == Some(from));
            // Pick the partition that will be free soonest. On a tie, prefer one that has waiting
            // records for its new link.
            let Some((name, partition)) = of_heaviest.min_by_key(|(_, it)| {
                (it.loan.moving.is_none(), it.state.unsettled, it.state.next_waiting().is_none())
            }) else {
                return;
            };
            let (name, stays) = (name.clone(), partition.loan.link == Some(to));
            self.plan_move(&name, (!stays).then_some((to, now)));
            self.move_if_free(&name);
        }
    }

    /// Moves a partition that has no unsettled records, if its link is to give one up. If the move
    /// was planned for another of the link's partitions, this partition goes instead.
    pub(super) fn move_if_free(&mut self, name: &TopicPartition) -> Option<()> {
        let Loan { link, moving } =
            self.partitions.get(name).filter(|it| it.state.unsettled == 0)?.loan;
        let link =
            self.links.get(&link?).filter(|it| it.load - it.incoming < it.partitions.len())?;
        let is_leaving = |it: &&TopicPartition| self.partitions[*it].loan.moving.is_some();
        let planned =
            if moving.is_some() { name } else { link.partitions.iter().find(is_leaving)? }.clone();
        let (to, _) = self.partitions[&planned].loan.moving?;
        self.plan_move(&planned, None);
        self.hand_to(name, Some(to));
        Some(())
    }

    /// Leaves a partition with no link, and with no move planned.
    pub(super) fn take_back(&mut self, name: &TopicPartition) {
        self.plan_move(name, None);
        self.hand_to(name, None);
        self.needs_lending = true;
    }

    /// Ends the loans to a link that has gone, and calls off the moves toward it.
    pub(super) fn end_loans(&mut self, key: LinkKey) {
        for name in self.partitions_for(key) {
            match self.partitions[&name].loan.link == Some(key) {
                true => self.take_back(&name),
                false => self.plan_move(&name, None),
            }
            self.needs_lending = true;
        }
    }

    /// The partitions that a link has, and those that are to move to it.
    pub fn partitions_for(&self, key: LinkKey) -> Vec<TopicPartition> {
        let Some(link) = self.links.get(&key) else { return Vec::new() };
        let others = self.partitions.iter().take_while(|_| link.incoming > 0);
        if self.is_queue {
            return self.assigned_partitions();
        }
        let coming = others.filter(|(_, it)| it.loan.moving.is_some_and(|(to, _)| to == key));
        link.partitions.iter().chain(coming.map(|(name, _)| name)).cloned().collect()
    }

    /// Whether a partition may be on its way to this link.
    pub(super) fn is_awaiting_partition(&self, key: LinkKey) -> bool {
        self.needs_lending || self.links.get(&key).is_some_and(|link| link.incoming > 0)
    }

    /// Whether a link has no partition, and none is on its way to it.
    pub fn is_standing_by(&self, key: LinkKey) -> bool {
        if self.is_queue {
            return self.partitions.is_empty();
        }
        !self.needs_lending
            && self.links.get(&key).is_none_or(|it| it.load == 0 && it.partitions.is_empty())
    }

    /// The links that have partitions or, in a queue, unsettled records. Sorted by key.
    pub fn active_links(&self) -> Vec<LinkKey> {
        let mut links = Vec::from_iter(self.partitions.values().filter_map(|it| it.loan.link));
        let competing = self.links.iter().take_while(|_| self.is_queue);
        links.extend(competing.filter(|(_, it)| !it.unsettled.is_empty()).map(|(&key, _)| key));
        links.sort_unstable();
        links.dedup();
        links
    }

    fn plan_move(&mut self, name: &TopicPartition, moving: Option<(LinkKey, Instant)>) {
        self.change_loan(name, |loan| loan.moving = moving);
    }

    /// Gives a partition to the link `to`, or to no link. The partition must have no move planned.
    fn hand_to(&mut self, name: &TopicPartition, to: Option<LinkKey>) {
        let from = self.partitions.get(name).and_then(|it| it.loan.link);
        self.mark_changed(name);
        self.change_loan(name, |loan| loan.link = to);
        let Some(partition) = self.partitions.get_mut(name) else { return };
        if let Some(link) = from.and_then(|key| self.links.get_mut(&key)) {
            link.partitions.retain(|it| it != name);
        }
        if let Some(link) = to.and_then(|key| self.links.get_mut(&key)) {
            link.partitions.push(name.clone());
        }
        partition.state.give_up_claims();
        // Annotations from one receiver's `modified` outcomes must not reach another receiver.
        if partition.state.weights.annotations > 0 {
            for offset in Vec::from_iter(partition.state.waiting()) {
                partition.state.update(offset, |record| record.annotations = Box::default());
            }
        }
    }

    /// Every change to a loan goes through here, which keeps the links' loads true.
    fn change_loan(&mut self, name: &TopicPartition, change: impl FnOnce(&mut Loan)) {
        let Some(Partition { loan, .. }) = self.partitions.get_mut(name) else { return };
        let before = *loan;
        change(loan);
        for (loan, step) in [(before, -1), (*loan, 1)] {
            if let Some((key, link)) =
                loan.future_link().and_then(|it| Some((it, self.links.get_mut(&it)?)))
            {
                self.by_load.remove(&(link.load, key));
                link.load = link.load.saturating_add_signed(step);
                link.incoming =
                    link.incoming.saturating_add_signed(step * isize::from(loan.moving.is_some()));
                self.by_load.insert((link.load, key));
            }
        }
        self.mark_changed(name);
    }
}
