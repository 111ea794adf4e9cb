//! The drains that a source's links have begun, and where the partitions ended at that time.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use router_routing::{LinkKey, Offsets};

/// A drain is answered within five seconds, and a tick may pass before this is noticed.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(4500);

/// Links, each with the id of its drain.
pub(super) type Asked = Vec<(LinkKey, u64)>;

struct Drain {
    id: u64,
    deadline: Instant,
    /// The end offsets of the link's partitions, once they are known.
    ends: Option<Arc<Offsets>>,
}

#[derive(Default)]
pub(super) struct Drains {
    open: BTreeMap<LinkKey, Drain>,
    /// The last drain of each link that was answered, until the link stops naming it.
    answered: BTreeMap<LinkKey, u64>,
    question: Question,
}

/// The state of the query for end offsets. One query serves all drains that began before it.
#[derive(Default, PartialEq, Eq)]
enum Question {
    #[default]
    None,
    Asked,
    /// The query failed, and is not retried until the next tick.
    Failed,
}

impl Drains {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// `id` is the drain that the link now wants answered, if any.
    pub(super) fn set(&mut self, key: LinkKey, id: Option<u64>) {
        let known = self.open.get(&key).map(|it| it.id).or(self.answered.get(&key).copied());
        if known != id {
            self.answered.remove(&key);
            self.open.remove(&key);
            let begin =
                |id| (key, Drain { id, deadline: Instant::now() + DRAIN_TIMEOUT, ends: None });
            self.open.extend(id.map(begin));
        }
    }

    pub(super) fn allow_retry(&mut self) {
        if self.question == Question::Failed {
            self.question = Question::None;
        }
    }

    pub(super) fn forget_ends(&mut self) {
        self.open.values_mut().for_each(|drain| drain.ends = None);
    }

    /// Takes the drains that have timed out, or whose links have been offered all that there was.
    pub(super) fn take_answerable(
        &mut self,
        now: Instant,
        is_over: impl Fn(LinkKey, Option<&Offsets>) -> bool,
    ) -> Asked {
        let over = self
            .open
            .extract_if(.., |&key, it| now >= it.deadline || is_over(key, it.ends.as_deref()));
        let over = Vec::from_iter(over.map(|(key, drain)| (key, drain.id)));
        self.answered.extend(over.iter().copied());
        over
    }

    /// Begins a query for end offsets, if one is needed, and returns its drains and its deadline.
    /// [`Self::end_question`] must follow.
    pub(super) fn begin_question(&mut self) -> Option<(Asked, Instant)> {
        let asking = self
            .open
            .iter()
            .take_while(|_| self.question == Question::None)
            .filter(|(_, it)| it.ends.is_none());
        let deadline = asking.clone().map(|(_, it)| it.deadline).max()?;
        let asked = asking.map(|(&key, it)| (key, it.id)).collect();
        self.question = Question::Asked;
        Some((asked, deadline))
    }

    pub(super) fn end_question(&mut self, asked: Asked, ends: Option<Offsets>) {
        self.question = if ends.is_some() { Question::None } else { Question::Failed };
        let ends = ends.map(Arc::new);
        for (key, id) in asked {
            if let Some(drain) = self.open.get_mut(&key).filter(|it| it.id == id) {
                drain.ends.clone_from(&ends);
            }
        }
    }
}
