//! The sink of a link to `$cbs` or `$management`: carries out each request, and sends its reply.

use std::{sync::Arc, time::Instant};

use actix::{AsyncContext, Context, Handler, Recipient};
use router_protocol::{CloseReason, Condition, Outcome};
use router_routing::hub::{Answer, Operation, Request, RequestNode};
use tokio::task::JoinSet;

use crate::{
    amqp::link::{Arrival, ConnectionContext, IngressLink, Sink, SinkEvent},
    messages::Ticket,
    runtime::{Reply, messages},
    telemetry::SessionStatus,
};

/// A request has been dealt with.
struct Served(Ticket, Outcome);

messages!(Served);

pub(in crate::amqp) struct RequestSink {
    node: RequestNode,
    connection: Arc<ConnectionContext>,
    session: Arc<SessionStatus>,
    link: Recipient<Served>,
    /// The requests in progress. They are cancelled when the link ends.
    tasks: JoinSet<()>,
    events: Vec<SinkEvent>,
}

impl RequestSink {
    /// How many requests a link may have under way.
    pub(in crate::amqp) const CREDIT: usize = 32;

    pub(in crate::amqp) fn open(
        node: RequestNode,
        connection: &Arc<ConnectionContext>,
        session: &Arc<SessionStatus>,
        ctx: &mut Context<IngressLink<Self>>,
    ) -> Self {
        let (connection, session, link) =
            (Arc::clone(connection), Arc::clone(session), ctx.address().recipient());
        Self {
            node,
            connection,
            session,
            link,
            tasks: JoinSet::new(),
            events: vec![SinkEvent::Ready],
        }
    }
}

async fn answer(
    ask: Result<Operation, CloseReason>,
    connection: &ConnectionContext,
    session: &SessionStatus,
) -> Result<Answer, CloseReason> {
    let peer = session.connection.peer;
    let (token, name, partition) = match ask? {
        Operation::PutToken { token, path } => {
            return connection.put_token(&token, &path, peer).await.map(|()| Answer::TokenTaken);
        }
        Operation::Describe { token, hub, partition } => (token, hub, partition),
    };
    // The Java SDK sends its token with the request, and puts none on `$cbs` first.
    let path = format!("{name}/$management");
    if let Some(token) = token {
        connection.put_token(&token, &path, peer).await?;
    }
    let (principal, kafka) = (connection.principal(), &connection.services.kafka);
    principal.check_token_scope(&path).and_then(|()| principal.may_describe(&name))?;
    let partitions = kafka.count_partitions(&name).await?;
    let Some(partition) = partition else { return Ok(Answer::Hub { name, partitions }) };
    let index = name.partition(partition, partitions)?.index;
    let offsets = kafka.offsets_of(&name, index).await?;
    let last = kafka.last_event(&name, index, offsets.clone()).await?;
    Ok(Answer::Partition { name, index, offsets, last })
}

impl Sink for RequestSink {
    fn put(&mut self, ticket: Ticket, message: Arrival, _: Instant) {
        let (request, ask) = match message
            .map_err(|lost| lost.reason)
            .and_then(|it| Request::read(self.node, &it))
        {
            Ok(read) => read,
            Err(why) => {
                return self
                    .events
                    .push(SinkEvent::Answered(ticket, Outcome::rejected(why).into()));
            }
        };
        let (node, connection, session) =
            (self.node, Arc::clone(&self.connection), Arc::clone(&self.session));
        let failed = Outcome::rejected(
            Condition::INTERNAL_ERROR.because("the router failed on this request"),
        );
        let served = Reply::new(self.link.clone(), Served(ticket, failed));
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn_local(async move {
            let reply = request.reply(answer(ask, &connection, &session).await);
            let outcome = match connection.reply_links.send(
                node,
                session.id,
                request.reply_to.as_deref(),
                reply,
            ) {
                true => Outcome::Accepted,
                false => Outcome::rejected(
                    Condition::PRECONDITION_FAILED.because("there is no link for the reply"),
                ),
            };
            served.send(Served(ticket, outcome));
        });
    }

    fn flush(&mut self) -> Vec<SinkEvent> {
        std::mem::take(&mut self.events)
    }
}

impl Handler<Served> for IngressLink<RequestSink> {
    type Result = ();

    fn handle(&mut self, Served(ticket, outcome): Served, ctx: &mut Context<Self>) {
        self.sink.events.push(SinkEvent::Answered(ticket, outcome.into()));
        self.advance(ctx);
    }
}
