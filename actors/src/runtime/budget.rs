//! Budgets in bytes, for the messages that the router holds.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
};

use router_protocol::Limit;

use super::lock;

/// A part may hold this much even when its parent budget is used up. So every link makes progress,
/// and none ever has to wait for memory that another holds.
const GUARANTEED_BYTES: usize = 64 * 1024;

/// When the whole budget is used up, the busy shares (one for each user) split a reserve: the
/// whole's limit divided by this. There is no reserve once twice the limit is in use.
const RESERVE_FRACTION: usize = 4;

/// A budget tells its holders when to stop taking more. It never refuses what has already come.
#[derive(Debug, Clone)]
pub(crate) struct Budget(Arc<Account>);

#[derive(Debug, Default)]
struct Account {
    limit: usize,
    used: AtomicUsize,
    whole: Option<Budget>,
    /// For a part: the user's share that it has joined.
    share: OnceLock<Budget>,
    is_share: bool,
    /// For a whole budget: how many of its shares hold any bytes.
    busy_shares: AtomicUsize,
    waiter: Mutex<Option<Waker>>,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self(Arc::new(Account { limit, ..Account::default() }))
    }

    /// A budget whose use also counts against this one.
    pub(crate) fn part(&self, limit: usize) -> Self {
        Self(Arc::new(Account { limit, whole: Some(self.clone()), ..Account::default() }))
    }

    /// A share: a budget for all the parts of one user. It draws on a reserve while other users
    /// fill the whole budget.
    pub(crate) fn share(&self) -> Self {
        let (limit, whole) = (usize::MAX, Some(self.clone()));
        Self(Arc::new(Account { limit, whole, is_share: true, ..Account::default() }))
    }

    /// Makes this part count against a user's `share` too. Its existing permits stay outside the
    /// share.
    pub(crate) fn join(&self, share: &Self) {
        self.0.share.get_or_init(|| share.clone());
    }

    fn parent(&self) -> Option<&Self> {
        self.0.share.get().or(self.0.whole.as_ref())
    }

    pub(crate) fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    pub(crate) fn limit(&self) -> usize {
        self.0.limit
    }

    /// How many more bytes may be taken.
    pub(crate) fn room(&self) -> usize {
        let used = self.used();
        let own = self.0.limit.saturating_sub(used);
        let Some(parent) = self.parent() else { return own };
        let guaranteed = if self.0.is_share {
            let busy = parent.0.busy_shares.load(Relaxed).wrapping_add(usize::from(used == 0));
            let is_left = parent.used() / 2 < parent.limit();
            if is_left { parent.limit() / RESERVE_FRACTION / busy.max(1) } else { 0 }
        } else {
            GUARANTEED_BYTES
        };
        own.min(parent.room().max(guaranteed.saturating_sub(used)))
    }

    /// The limit that has been reached, if there is no room: this part's `own`, or `Limit::Memory`.
    pub(crate) fn used_up(&self, own: Limit) -> Option<Limit> {
        let is_own = self.used() >= self.0.limit;
        (self.room() == 0).then_some(if is_own { own } else { Limit::Memory })
    }

    /// Ready if there is room. Otherwise the task is woken when a permit of this budget shrinks or
    /// is dropped. Only one task may wait.
    pub(crate) fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut waiter = lock(&self.0.waiter);
        if self.room() > 0 {
            return Poll::Ready(());
        }
        *waiter = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(crate) fn permit(&self, bytes: usize) -> Permit {
        let mut permit =
            Permit { budget: self.clone(), bytes: 0, share: self.0.share.get().is_some() };
        permit.resize(bytes);
        permit
    }
}

/// Bytes that count against a budget until this is dropped.
#[derive(Debug)]
pub(crate) struct Permit {
    budget: Budget,
    bytes: usize,
    /// Whether the bytes also count against the share that the budget has joined.
    share: bool,
}

impl Permit {
    pub(crate) fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes == before {
            return;
        }
        let change = bytes.wrapping_sub(before);
        let all = std::iter::successors(Some(&self.budget), |part| part.parent());
        for Budget(account) in all.filter(|it| self.share || !it.0.is_share) {
            let held = account.used.fetch_add(change, Relaxed);
            match account.whole.as_ref().filter(|_| account.is_share) {
                Some(whole) if held == 0 => _ = whole.0.busy_shares.fetch_add(1, Relaxed),
                Some(whole) if held.wrapping_add(change) == 0 => {
                    _ = whole.0.busy_shares.fetch_sub(1, Relaxed)
                }
                _ => {}
            }
        }
        if bytes < before {
            let waiter = lock(&self.budget.0.waiter).take();
            waiter.into_iter().for_each(Waker::wake);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_bounded_by_its_own_limit_and_by_the_whole() {
        let whole = Budget::new(1_000_000);
        let (first, second) = (whole.part(800_000), whole.part(800_000));
        let permit = first.permit(700_000);
        assert_eq!((first.room(), second.room()), (100_000, 300_000));
        drop(permit);
        assert_eq!((first.room(), second.room()), (800_000, 800_000));
    }

    #[test]
    fn a_part_keeps_a_little_room_when_others_have_used_up_the_whole() {
        let whole = Budget::new(1_000_000);
        let (greedy, modest) = (whole.part(2_000_000), whole.part(2_000_000));
        let _all = greedy.permit(1_500_000);
        assert_eq!((greedy.room(), modest.room()), (0, GUARANTEED_BYTES));
        let _some = modest.permit(GUARANTEED_BYTES);
        assert_eq!(modest.room(), 0);
    }

    #[test]
    fn a_share_has_a_part_of_the_reserve_when_another_has_used_up_the_whole() {
        let whole = Budget::new(8_000_000);
        let [greedy, modest] = [(); 2].map(|()| whole.part(usize::MAX));
        [&greedy, &modest].into_iter().for_each(|part| part.join(&whole.share()));
        assert_eq!(greedy.room(), 8_000_000);
        let all = greedy.permit(8_000_000);
        let some = modest.permit(400_000);
        assert_eq!((greedy.room(), modest.room()), (0, 600_000));
        drop((all, some));
        assert_eq!((whole.used(), whole.0.busy_shares.load(Relaxed)), (0, 0));
    }
}
