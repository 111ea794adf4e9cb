//! The limits that a peer can run into. `docs/configuration.md` explains each.

macro_rules! limits {
    ($($variant:ident = $name:literal,)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Limit {
            $($variant,)+
        }

        impl Limit {
            pub const NAMES: &[&str] = &[$($name,)+];
        }
    };
}

limits! {
    Connections = "connections",
    AddressConnections = "address_connections",
    Handshakes = "handshakes",
    OpenFiles = "open_files",
    Sessions = "sessions",
    ConnectionSessions = "connection_sessions",
    Links = "links",
    ConnectionLinks = "connection_links",
    SessionLinks = "session_links",
    Receivers = "receivers",
    Consumers = "consumers",
    Topics = "topics",
    Transactions = "transactions",
    ConnectionTransactions = "connection_transactions",
    TransactionProducers = "transaction_producers",
    NameLength = "name_length",
    SelectorLength = "selector_length",
    FrameSize = "frame_size",
    MessageSize = "message_size",
    Nesting = "nesting",
    Elements = "elements",
    LinkCredit = "link_credit",
    LinkUnsettled = "link_unsettled",
    AckMap = "ack_map",
    LinkMemory = "link_memory",
    ConnectionMemory = "connection_memory",
    TransactionMemory = "transaction_memory",
    Memory = "memory",
    UserConnections = "user_connections",
    UserLinks = "user_links",
    UserSendRate = "user_send_rate",
    HandshakeTimeout = "handshake_timeout",
    IdleTimeout = "idle_timeout",
    WriteTimeout = "write_timeout",
    TransferTimeout = "transfer_timeout",
    TransactionTimeout = "transaction_timeout",
}

impl Limit {
    /// The limit's label in the metrics. For most limits it is also the key under `[limits]`.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
