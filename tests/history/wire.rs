//! One link between a client and a router, over the protocol tests' connection in memory.

use router_protocol::{LinkId, LinkInput, LinkOutput, types::performatives::Attach};

use crate::pair::{End, Pair, settings};

pub(crate) struct Wire {
    pair: Pair,
    client_link: LinkId,
    router_link: LinkId,
}

impl Wire {
    /// Frames and windows are small, and ids wrap early.
    pub(crate) fn new(request: &Attach, random: &mut fastrand::Rng) -> Self {
        let mut settings = settings();
        settings.session.incoming_window = random.u32(2..40);
        settings.session.first_outgoing_id = u32::MAX - random.u32(..8);
        let mut pair = Pair::new(settings);
        let (client_link, router_link) = pair.attach(request);
        Self { pair, client_link, router_link }
    }

    pub(crate) fn client_sends(&mut self, output: LinkOutput) {
        self.pair.client.session().handle_link_output(self.client_link, output);
    }

    pub(crate) fn router_sends(&mut self, output: LinkOutput) {
        self.pair.server.session().handle_link_output(self.router_link, output);
    }

    pub(crate) fn client_inputs(&mut self) -> Vec<LinkInput> {
        inputs(&mut self.pair.client)
    }

    pub(crate) fn router_inputs(&mut self) -> Vec<LinkInput> {
        inputs(&mut self.pair.server)
    }

    /// Moves up to so many bytes each way, with no regard for where frames end.
    pub(crate) fn carry(&mut self, to_router: usize, to_client: usize) {
        let Pair { client, server, now } = &mut self.pair;
        client.write_to(server, to_router, *now);
        server.write_to(client, to_client, *now);
    }
}

fn inputs(end: &mut End) -> Vec<LinkInput> {
    assert!(end.connection_events.is_empty(), "{:?}", end.connection_events);
    end.take_inputs().into_iter().map(|(_, input)| input).collect()
}
