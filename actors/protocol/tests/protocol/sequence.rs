//! A sequence, against the standard library's ordered map.

use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*};
use router_protocol::Sequence;

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn a_sequence_behaves_as_an_ordered_map(steps in vec((0..8_u8, 0..60_u64), 0..400)) {
        let (mut sequence, mut model, mut highest) = (Sequence::default(), BTreeMap::new(), 60);
        for (value, (step, back)) in steps.into_iter().enumerate() {
            highest += u64::from(step < 3) * (1 + back / 50);
            let key = if step < 3 { highest } else { highest - back };
            match step {
                ..4 => {
                    sequence.insert(key, value);
                    model.insert(key, value);
                }
                4..7 => prop_assert_eq!(sequence.remove(key), model.remove(&key)),
                _ => {
                    sequence.retain(key..=key + 30, |key, _| key % 7 == 0);
                    model.retain(|&it, _| !(key..=key + 30).contains(&it) || it % 7 == 0);
                }
            }
            prop_assert!(sequence.from(key).eq(model.range(key..).map(|(&key, it)| (key, it))));
            prop_assert_eq!(sequence.first(), model.first_key_value().map(|(&key, it)| (key, it)));
            prop_assert_eq!((sequence.len(), sequence.get(key)), (model.len(), model.get(&key)));
        }
    }
}
