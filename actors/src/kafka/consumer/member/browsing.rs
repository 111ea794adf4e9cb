//! Tells a queue's browser what the queue's members on this copy have finished.
//!
//! Kafka learns of finished records only at the next commit, but a client that has just
//! acknowledged a message expects it to be gone.

use std::{sync::mpsc, time::Duration};

use actix::{Addr, Context, Handler};
use router_routing::Commit;

use super::GroupMember;
use crate::runtime::messages;

/// How long to wait for a member, which normally answers at once. Without its answer, the browser
/// uses Kafka's commits.
const TIMEOUT: Duration = Duration::from_secs(1);

/// From a browser's worker: asks a member for commits that list all it has finished.
struct ShowCommits(mpsc::Sender<Vec<Commit>>);

/// From the supervisor to a browser, ahead of its link: the queue's members on this copy.
pub(in crate::kafka::consumer) struct Browse(pub(in crate::kafka::consumer) Vec<Addr<GroupMember>>);

messages!(ShowCommits, Browse);

/// Collects the current commits of these members. Blocks.
pub(super) fn commits_of(members: &[Addr<GroupMember>]) -> Vec<Commit> {
    let (answer, answers) = mpsc::channel();
    members.iter().for_each(|member| member.do_send(ShowCommits(answer.clone())));
    drop(answer);
    std::iter::from_fn(|| answers.recv_timeout(TIMEOUT).ok()).flatten().collect()
}

impl Handler<ShowCommits> for GroupMember {
    type Result = ();

    fn handle(&mut self, ShowCommits(answer): ShowCommits, _: &mut Context<Self>) {
        // The browser may have given up.
        drop(answer.send(self.dispatcher.whole_commits()));
    }
}

impl Handler<Browse> for GroupMember {
    type Result = ();

    fn handle(&mut self, Browse(members): Browse, _: &mut Context<Self>) {
        self.placing.members_to_browse = members;
    }
}
