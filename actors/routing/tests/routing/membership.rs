//! How a member gains partitions and gives them up.

use router_routing::{CommitState, Effect, Guarantee, Membership, Pending, Protocol};

use crate::rig::{Rig, offsets, partition};

const COOPERATIVE: Protocol = Protocol::Cooperative { generation: 1 };

struct Member {
    rig: Rig,
    membership: Membership,
    protocol: Protocol,
    is_closed: bool,
}

impl Member {
    /// It has both partitions, of three records each.
    fn joined(protocol: Protocol) -> Self {
        let rig = Rig::new(&[3, 3], Guarantee::AtLeastOnce, Vec::new());
        let mut member =
            Self { rig, membership: Membership::default(), protocol, is_closed: false };
        member.assign(&[0, 1]);
        member
    }

    fn assign(&mut self, indexes: &[i32]) {
        let Self { rig, membership, protocol, .. } = self;
        membership.assigned(
            indexes.iter().map(|&it| partition(it)).collect(),
            *protocol,
            &mut rig.dispatcher,
        );
        let places = indexes.iter().map(|&it| rig.place(it)).collect();
        assert!(membership.placed(places, *protocol, &mut rig.dispatcher, rig.now));
        self.advance(0);
    }

    fn revoke(&mut self, indexes: &[i32], lost: bool) {
        let partitions = indexes.iter().map(|&it| partition(it)).collect();
        self.membership.revoked(
            partitions,
            lost,
            self.protocol,
            &mut self.rig.dispatcher,
            self.rig.now,
        );
        self.advance(0);
    }

    /// Lets time pass, and carries out the effects.
    fn advance(&mut self, milliseconds: u64) {
        self.rig.now += std::time::Duration::from_millis(milliseconds);
        loop {
            self.membership.advance(Pending::default(), &mut self.rig.dispatcher, self.rig.now);
            match self.membership.poll_effect() {
                Some(Effect::Assign(starts)) => self.rig.positions.extend(starts),
                Some(Effect::Unassign(gone)) => {
                    self.rig.positions.retain(|it, _| !gone.contains(it))
                }
                Some(Effect::Commit) => self.rig.commit(),
                Some(Effect::Close) => self.is_closed = true,
                None => return,
            }
        }
    }
}

#[test]
fn a_handover_waits_for_settlements_and_commits_them() {
    let mut member = Member::joined(COOPERATIVE);
    let sent = member.rig.take(1, 2);
    member.revoke(&[0], false);
    assert!(!member.membership.is_stable());
    member.rig.accept(&sent);
    member.advance(0);
    assert!(member.membership.is_stable() && member.rig.commits[&0].0 == 2);
    assert!(member.rig.take(1, 9).iter().all(|it| it.partition == 1));
}

#[test]
fn an_eager_rebalance_repeats_nothing_of_a_partition_that_comes_back() {
    for lost in [false, true] {
        let mut member = Member::joined(Protocol::Eager);
        let sent = member.rig.take(1, 2);
        member.revoke(&[0, 1], lost);
        member.advance(2000);
        assert!(member.membership.awaits_assignment());
        member.rig.accept(&sent[..1]);
        assert!(member.rig.dispatcher.due_commits().is_empty() && member.rig.take(1, 9).is_empty());
        member.assign(&[0]);
        assert_eq!(offsets(&member.rig.run()), [2]);
        member.rig.commit();
        assert_eq!(member.rig.commits[&0].0, 1);
    }
}

#[test]
fn a_partition_whose_commit_was_moved_meanwhile_starts_afresh() {
    for (moved_to, expected) in [(0, vec![0, 1, 2]), (2, vec![2])] {
        let mut member = Member::joined(Protocol::Eager);
        let sent = member.rig.take(1, 3);
        member.rig.accept(&sent[..1]);
        member.revoke(&[0, 1], false);
        member.advance(2000);
        member.rig.commits.insert(0, (moved_to, Default::default()));
        member.assign(&[0]);
        assert_eq!(offsets(&member.rig.take(1, 9)), expected);
        assert!(member.rig.dispatcher.delivery(1, sent[2].tag).is_none());
    }
}

#[test]
fn a_handover_ends_without_a_commit_that_never_returns() {
    let mut member = Member::joined(COOPERATIVE);
    let (rig, membership) = (&mut member.rig, &mut member.membership);
    membership.revoked(vec![partition(0)], false, COOPERATIVE, &mut rig.dispatcher, rig.now);
    let stuck = Pending { commit: CommitState::InFlight, ..Pending::default() };
    for (milliseconds, effect) in [(6999, None), (1, Some(Effect::Unassign(vec![partition(0)])))] {
        rig.wait(milliseconds);
        membership.advance(stuck, &mut rig.dispatcher, rig.now);
        assert_eq!(membership.poll_effect(), effect);
    }
}

#[test]
fn an_assignment_that_overtakes_a_handover_has_the_consumer_replaced() {
    let mut member = Member::joined(COOPERATIVE);
    member.rig.take(1, 1);
    member.revoke(&[0], false);
    member.assign(&[]);
    assert!(member.membership.doubt().is_some());
    member.membership.rejoin(&mut member.rig.dispatcher, member.rig.now);
    member.advance(0);
    assert!(
        member.is_closed && member.membership.closed() && member.membership.awaits_assignment()
    );
}

#[test]
fn a_member_that_is_stopped_while_it_rejoins_opens_no_further_consumer() {
    let mut member = Member::joined(Protocol::Consumer);
    member.membership.rejoin(&mut member.rig.dispatcher, member.rig.now);
    member.advance(0);
    member.membership.leave(&mut member.rig.dispatcher, member.rig.now);
    assert!(member.is_closed && !member.membership.closed());
}

#[test]
fn a_member_that_comes_back_to_nothing_forgets_what_it_had() {
    let mut member = Member::joined(Protocol::Consumer);
    let sent = member.rig.take(1, 1);
    member.revoke(&[0, 1], true);
    assert!(member.rig.dispatcher.delivery(1, sent[0].tag).is_some());
    member.membership.joined_unseen(&mut member.rig.dispatcher, member.rig.now);
    assert!(member.rig.dispatcher.delivery(1, sent[0].tag).is_none());
}

#[test]
fn a_member_that_hears_of_no_partition_after_a_loss_joins_again() {
    for gets_some_back in [false, true] {
        let mut member = Member::joined(Protocol::Consumer);
        member.revoke(&[0, 1], true);
        if gets_some_back {
            member.assign(&[0]);
        }
        member.membership.joined_unseen(&mut member.rig.dispatcher, member.rig.now);
        assert_eq!(member.membership.doubt().is_none(), gets_some_back);

        member.membership.rejoin(&mut member.rig.dispatcher, member.rig.now);
        member.advance(0);
        assert!(member.membership.closed());
        member.membership.joined_unseen(&mut member.rig.dispatcher, member.rig.now);
        assert!(member.membership.is_stable() && member.membership.doubt().is_none());
    }
}
