//! What plain subscribers get.

use std::{sync::Arc, time::Instant};

use router_routing::{Allowed, Fanout, LinkLimits, Memory, Reading, Record, TopicPolicy};

use crate::{fetched, rig::partition, subscription};

#[test]
fn a_subscriber_that_a_lack_of_memory_has_stopped_goes_on_when_there_is_enough() {
    let (now, limits) = (Instant::now(), LinkLimits { unsettled: 10_000, memory: 16 << 20 });
    let mut fanout = Fanout::new(partition(0).topic, TopicPolicy::default(), limits);
    fanout.add_partition(0, 0);
    fanout.add_link(1, Arc::new(subscription("topic://t").unwrap()), &[(partition(0), 0)].into());
    fanout.allow(1, Allowed { messages: 1000, bytes: u64::MAX });
    let mut offset = 0;
    let mut offered_with = |used| {
        fanout.set_memory(Memory { used, limit: 1 << 30 });
        let mut count = 0;
        loop {
            count += fanout.poll_offers(now, 0).map_or(0, |(_, offers)| offers.len());
            if !fanout.wants_records(Reading::Tail) {
                return count;
            }
            fanout.take(Reading::Tail, fetched(0, offset, Record::default()), now);
            offset += 1;
        }
    };
    assert_eq!([offered_with(1 << 31), offered_with(0)], [256, 744]);
}
