//! Decides where a sender's message goes, and makes its record.

use std::sync::Arc;

use bytes::Bytes;
use router_protocol::{
    CloseReason, Condition,
    encoding::{Bounds, Kind, Malformed, Sections, View},
};

use crate::{
    Addressed, BinaryKeys, KeyField, Placement, Policies, Principal, Publisher, SendAddress,
    TemporaryAddress, Topic,
    address::{Parts, check_length},
    avro::Schemas,
    format::Format,
    key::{field_of, key_of, value_named},
    names::{
        DELIVERY_TIME_ANNOTATION, JMS_DESTINATION_ANNOTATION, KEY_ANNOTATION, PARTITION_ANNOTATION,
        SOURCE_ADDRESS_ANNOTATION, SOURCE_PARTITION_ANNOTATION,
    },
};

/// The value of `x-opt-jms-dest` that Qpid JMS writes for a `Topic`.
const JMS_TOPIC: i128 = 1;

/// The permissions and limits that apply to a sender's messages.
#[derive(Debug, Clone)]
pub struct SendRules {
    pub principal: Arc<Principal>,
    pub bounds: Bounds,
    pub name_length: usize,
    pub publisher: Arc<Publisher>,
}

/// The default rules allow every message that can be stored.
impl Default for SendRules {
    fn default() -> Self {
        Self {
            principal: Arc::default(),
            bounds: Bounds::WIDEST,
            name_length: usize::MAX,
            publisher: Arc::new(Publisher::new(0, None)),
        }
    }
}

/// A sender's message as a record.
#[derive(Debug)]
pub struct Routed {
    pub addressed: Addressed,
    /// The delivery time that the message asks for, in Unix milliseconds.
    pub delivery_time: Option<i64>,
    pub temporary: Option<TemporaryAddress>,
}

/// An address, with the settings of its topic.
#[derive(Debug)]
struct Destination {
    address: SendAddress,
    format: Format,
    binary_keys: BinaryKeys,
}

/// Addresses the messages of one link.
#[derive(Debug)]
pub struct Addresser {
    policies: Arc<Policies>,
    rules: SendRules,
    /// `None` on an anonymous relay.
    target: Option<Destination>,
    /// The result of the permission check for `target`. A link that loses its permission stays
    /// attached for a while, to report on messages in flight.
    may_use_target: Result<(), CloseReason>,
    /// The last `to` and its destination, cached because most senders repeat it in every message.
    last_to: Option<(String, Destination)>,
}

impl Addresser {
    pub fn new(target: Option<SendAddress>, policies: Arc<Policies>, rules: SendRules) -> Self {
        let target = target.map(|target| with_policy(target, &policies));
        let may_use_target = may_use(&rules.principal, target.as_ref());
        Self { policies, rules, target, may_use_target, last_to: None }
    }

    /// The sender's permissions have changed.
    pub fn set_principal(&mut self, principal: Arc<Principal>) {
        self.may_use_target = may_use(&principal, self.target.as_ref());
        (self.rules.principal, self.last_to) = (principal, None);
    }

    /// The topic that [`Self::address`] would choose for a message.
    pub fn topic_of(&mut self, message: &[u8]) -> Option<&Topic> {
        let to = self.to_in(&Sections::scan_head(message));
        self.choose(to).ok().map(|it| &it.address.topic)
    }

    /// Makes a message's record, and chooses its destination. `schemas` are those of that topic.
    pub fn address(&mut self, message: &Bytes, schemas: &Schemas) -> Result<Routed, CloseReason> {
        let malformed = |malformed: Malformed| malformed.in_a("message");
        let sections = Sections::scan_within(message, self.rules.bounds).map_err(malformed)?;
        let [_, user_id, to] = sections.properties.fields();
        self.rules.principal.may_claim(user_id.content())?;
        // `to` decides the topic, so an unreadable one must not be treated as absent.
        if !to.is_null() && to.text().is_none() {
            return Err(malformed(Malformed::Invalid("its `to` is not a string".into())));
        }
        let publisher = Arc::clone(&self.rules.publisher);
        let Destination { address, format, binary_keys } = self.choose(self.to_in(&sections))?;
        let mut record = format.store(message, &sections, schemas).map_err(malformed)?;
        let jms_kind = || value_named(sections.annotations, JMS_DESTINATION_ANNOTATION)?.integer();
        publisher.mark(&mut record, || address.is_topic || jms_kind() == Some(JMS_TOPIC));
        let (delivery_time, temporary) =
            (delivery_time(sections.annotations)?, address.temporary.clone());

        let partition = chosen_partition(sections.annotations)?.or(address.partition);
        let partition = partition.filter(|_| temporary.is_none());
        record.key = match value_named(sections.annotations, KEY_ANNOTATION) {
            _ if let Some(temporary) = &temporary => Some(temporary.key()),
            Some(key) if matches!(key.kind(), Kind::String | Kind::Symbol | Kind::Binary) => {
                Some(message.slice_ref(key.content()))
            }
            Some(key) => return Err(wrong_type(KEY_ANNOTATION, key, "a string, symbol or binary")),
            None => match &address.key {
                Some(field) => {
                    key_of(message, &sections, field, *binary_keys).map_err(malformed)?
                }
                None => None,
            },
        };
        let record = record.encoded(schemas)?;
        let group_id = || field_of(&sections, &KeyField::GroupId).text().map(str::as_bytes);
        let by_key = || Placement::by_key(record.key.as_deref().or_else(group_id));
        let placement = partition.map_or_else(by_key, Placement::Partition);
        let addressed = Addressed { topic: address.topic.clone(), placement, record };
        Ok(Routed { addressed, delivery_time, temporary })
    }

    /// The message's `to`, if that chooses where it goes.
    fn to_in<'a>(&self, sections: &Sections<'a>) -> Option<&'a str> {
        let [_, _, to] = sections.properties.fields();
        let is_chosen = |to: &&str| self.target.is_none() || !is_source(to, sections.annotations);
        to.text().filter(|to| !to.is_empty()).filter(is_chosen)
    }

    fn choose(&mut self, to: Option<&str>) -> Result<&Destination, CloseReason> {
        let Some(to) = to else {
            self.may_use_target.clone()?;
            return self.target.as_ref().ok_or_else(|| {
                Condition::INVALID_FIELD
                    .because("the message has no `to`, and its link has no target address")
            });
        };
        let known = match self.last_to.take() {
            Some(known) if known.0 == to => known,
            _ => {
                check_length("message's `to`", to, self.rules.name_length)?;
                let mut address = SendAddress::parse(to)?;
                self.rules.principal.may_reach(&address)?;
                if let Some(Destination { address: target, .. }) =
                    self.target.as_ref().filter(|it| it.address.topic == address.topic)
                {
                    address.partition = address.partition.or(target.partition);
                    address.is_topic |= target.is_topic;
                    address.key = address.key.or_else(|| target.key.clone());
                }
                (to.to_owned(), with_policy(address, &self.policies))
            }
        };
        Ok(&self.last_to.insert(known).1)
    }
}

/// Whether `to` counts as the address that a forwarded message was received from: it is not a bare
/// name, or it equals the source-address annotation.
fn is_source(to: &str, annotations: View<'_>) -> bool {
    !Parts::of(to).is_bare()
        || value_named(annotations, SOURCE_ADDRESS_ANNOTATION)
            .is_some_and(|it| it.text() == Some(to))
}

fn may_use(who: &Principal, target: Option<&Destination>) -> Result<(), CloseReason> {
    target.map_or(Ok(()), |it| who.may_reach(&it.address))
}

fn with_policy(address: SendAddress, policies: &Policies) -> Destination {
    let policy = policies.of(&address.topic);
    let key = address.key.or_else(|| policy.key.clone());
    Destination {
        address: SendAddress { key, ..address },
        format: policy.format,
        binary_keys: policy.binary_keys.unwrap_or(BinaryKeys::Raw),
    }
}

/// The partition that the sender asks for. `None` if the annotation only repeats the partition that
/// a forwarded message was read from.
fn chosen_partition(annotations: View<'_>) -> Result<Option<i128>, CloseReason> {
    let Some(value) = value_named(annotations, PARTITION_ANNOTATION) else { return Ok(None) };
    let named =
        value.integer().ok_or_else(|| wrong_type(PARTITION_ANNOTATION, value, "an integer"))?;
    let source = value_named(annotations, SOURCE_PARTITION_ANNOTATION).and_then(|it| it.integer());
    Ok((source != Some(named)).then_some(named))
}

fn delivery_time(annotations: View<'_>) -> Result<Option<i64>, CloseReason> {
    let Some(value) = value_named(annotations, DELIVERY_TIME_ANNOTATION) else { return Ok(None) };
    let time = value.timestamp().or(value.integer().map(|it| it.try_into().unwrap_or(i64::MAX)));
    time.map(Some)
        .ok_or_else(|| wrong_type(DELIVERY_TIME_ANNOTATION, value, "an integer or a timestamp"))
}

fn wrong_type(annotation: &str, value: View<'_>, wanted: &str) -> CloseReason {
    let kind = value.kind().name();
    Condition::INVALID_FIELD
        .because(format!("annotation {annotation} is of type {kind}, but must be {wanted}"))
}
