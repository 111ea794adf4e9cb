//! Builds and reads attach frames (2.7.3).

use bytes::BytesMut;

use crate::{
    Outcome,
    encoding::{
        Kind, View,
        write::{self, Compound},
    },
    types::{
        definitions::{ReceiverSettleMode, Role, SenderSettleMode},
        messaging::{self, Source, Target, TargetArchetype},
        performatives::Attach,
        primitives::{Array, Symbol},
    },
};

/// The most capabilities or outcomes that our attach repeats from the peer's, because it stays in
/// memory while the link waits for Kafka. The standard's lists have at most five short symbols.
const MAX_SYMBOLS: usize = 8;
const MAX_SYMBOL_BYTES: usize = 64;

fn trim(symbols: &mut Option<Array<Symbol>>) {
    if let Some(Array(symbols)) = symbols {
        symbols.retain(|symbol| symbol.len() <= MAX_SYMBOL_BYTES);
        symbols.truncate(MAX_SYMBOLS);
        symbols.shrink_to_fit();
    }
}

/// An encoded attach without its map of unsettled deliveries, or `None` for another performative.
/// We keep no deliveries from one link to the next, so the map tells us nothing (2.6.13).
pub(crate) fn without_unsettled(performative: View<'_>) -> Option<BytesMut> {
    const CODE: u8 = 0x12;
    const UNSETTLED: usize = 7;
    let fields = performative.items();
    if !performative.is_a(CODE, "amqp:attach:list") || performative.kind() != Kind::List {
        return None;
    }
    let mut out = BytesMut::new();
    write::descriptor(&mut out, CODE);
    let mut list = Compound::list(&mut out);
    for (index, field) in fields.enumerate() {
        if index == UNSETTLED { View::NULL } else { field }.write_to(list.item());
    }
    drop(list);
    Some(out)
}

/// A copy of `theirs` with only the fields that [`crate::Sender`] and [`crate::Receiver`] read.
pub fn essentials(theirs: &Attach) -> Attach {
    Attach {
        initial_delivery_count: theirs.initial_delivery_count,
        max_message_size: theirs.max_message_size,
        ..request("", theirs.role.clone(), Source::default(), Target::default())
    }
}

/// An attach for a link that we begin, to send to `target` or to receive from `source`.
pub fn request(name: &str, role: Role, source: Source, target: Target) -> Attach {
    Attach {
        name: name.to_owned(),
        handle: 0.into(),
        initial_delivery_count: (role == Role::Sender).then_some(0),
        role,
        snd_settle_mode: SenderSettleMode::Unsettled,
        rcv_settle_mode: ReceiverSettleMode::First,
        source: Some(Box::new(source)),
        target: Some(Box::new(TargetArchetype::Target(target))),
        unsettled: None,
        incomplete_unsettled: false,
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

/// All four outcomes, for the source of a link that we attach. A link has only the outcomes that
/// its source lists (3.5.3): without `rejected`, Qpid Broker-J detaches at a message that it cannot
/// take.
pub fn every_outcome() -> Array<Symbol> {
    let names = ["accepted", "rejected", "released", "modified"];
    Array(names.map(|name| Symbol::from(format!("amqp:{name}:list"))).to_vec())
}

/// The attach that accepts `theirs`, repeating its termini and settle modes.
///
/// Terminus fields that may hold any value are dropped, because serde_amqp's encoder panics on some
/// maps. If the source is at our end, its filters are kept for the caller to trim.
pub fn answer(theirs: &Attach) -> Attach {
    let role = if theirs.role == Role::Sender { Role::Receiver } else { Role::Sender };
    let (mut source, mut target) = (theirs.source.clone(), theirs.target.clone());
    if let Some(source) = &mut source {
        source.dynamic_node_properties = None;
        [&mut source.capabilities, &mut source.outcomes].into_iter().for_each(trim);
        source.filter.take_if(|_| role == Role::Receiver);
        match &mut source.default_outcome {
            Some(messaging::Outcome::Modified(modified)) => modified.message_annotations = None,
            Some(messaging::Outcome::Rejected(rejected)) => rejected.error = None,
            _ => {}
        }
    }
    if let Some(TargetArchetype::Target(target)) = target.as_deref_mut() {
        target.dynamic_node_properties = None;
        trim(&mut target.capabilities);
    }
    Attach {
        snd_settle_mode: theirs.snd_settle_mode.clone(),
        rcv_settle_mode: theirs.rcv_settle_mode.clone(),
        source,
        target,
        ..request(&theirs.name, role, Source::default(), Target::default())
    }
}

/// The answer that refuses `theirs`: the terminus at our end is null (2.6.3).
pub(crate) fn refusal(theirs: &Attach) -> Attach {
    let mut answer = answer(theirs);
    match answer.role {
        Role::Sender => answer.source = None,
        Role::Receiver => answer.target = None,
    }
    answer
}

/// Whether `answer` refuses the link, in which case a detach follows with the reason.
pub fn is_refusal(answer: &Attach) -> bool {
    match answer.role {
        Role::Sender => answer.source.is_none(),
        Role::Receiver => answer.target.is_none(),
    }
}

/// Whether the link's source supports the outcome `rejected` (3.5.3). True if the source lists no
/// outcomes, because most clients list none and still expect `rejected`.
pub fn allows_rejection(attach: &Attach) -> bool {
    let listed = attach.source.as_ref().and_then(|source| source.outcomes.as_ref());
    listed.is_none_or(|Array(outcomes)| {
        outcomes.is_empty() || outcomes.iter().any(|it| it.as_str() == "amqp:rejected:list")
    })
}

/// The outcome of a delivery that is settled without one (3.5.3).
pub(crate) fn default_outcome(attach: &Attach) -> Outcome {
    let stated = attach.source.as_ref().and_then(|source| source.default_outcome.clone());
    stated.and_then(|it| Outcome::from_state(it.into(), None)).unwrap_or(Outcome::Accepted)
}
