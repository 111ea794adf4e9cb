//! How far a compressed batch of records may expand when a consumer reads it.
//!
//! librdkafka limits only zstd. It guesses a batch's size, triples the guess until the batch fits,
//! and gives up when the guess passes `receive.message.max.bytes`. So only a batch of up to a third
//! of that setting is sure to be read.

use super::Properties;

const SETTING: &str = "receive.message.max.bytes";

/// Enough for any batch of 100 MB. The setting also limits a response from Kafka, and must stay
/// below 352,518,400: a client without TLS reads a TLS alert as a response of that size, and should
/// fail at once.
const DEFAULT_BYTES: u64 = 300_000_000;

/// librdkafka wants the setting to be this much above the size of a fetch.
const FETCH_OVERHEAD_BYTES: u64 = 512;

#[derive(Debug, Clone, Copy)]
pub(super) struct BatchLimit {
    setting_bytes: u64,
}

impl BatchLimit {
    /// The user's limit, or else the default.
    pub(super) fn of(properties: &Properties) -> Self {
        let bytes = |name: &str| properties.get(name)?.trim().parse::<u64>().ok();
        let fetches = ["fetch.max.bytes", "message.max.bytes"].into_iter().filter_map(bytes);
        let default = fetches.map(|it| it + FETCH_OVERHEAD_BYTES).fold(DEFAULT_BYTES, u64::max);
        Self { setting_bytes: bytes(SETTING).unwrap_or(default) }
    }

    pub(super) fn set_default(properties: &mut Properties) {
        let bytes = Self::of(properties).setting_bytes;
        properties.entry(SETTING.to_owned()).or_insert(bytes.to_string());
    }

    /// Describes a failure to decompress. The text names two causes, because librdkafka has the
    /// same error for a damaged batch and for one that is too large.
    pub(super) fn explain_failure(self) -> String {
        format!(
            "a batch of records cannot be decompressed: it is damaged, or it is a zstd batch that \
             expands to more than {} bytes; to read a larger one, raise kafka.{SETTING} from {} \
             to three times its size",
            self.setting_bytes / 3,
            self.setting_bytes
        )
    }
}

#[cfg(test)]
mod tests {
    use crate::{KafkaClient, KafkaSettings};

    #[test]
    fn the_default_makes_room_for_a_larger_fetch() {
        for name in ["fetch.max.bytes", "message.max.bytes"] {
            let mut settings = KafkaSettings::default();
            settings.set(KafkaClient::Both, name, "900000000").unwrap();
            assert_eq!(settings.check(), Ok(()));
        }
    }
}
