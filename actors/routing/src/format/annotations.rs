//! Combines a message's annotations with those that a receiver has added (3.4.5).

use bytes::BytesMut;
use foldhash::HashSet;
use router_protocol::encoding::{
    Kind, View, scan,
    write::{self, Compound},
};

use crate::names;

/// The entries of an annotation map that are not the router's.
pub(super) fn own_annotations(map: View<'_>) -> impl Iterator<Item = (View<'_>, View<'_>)> {
    map.pairs().filter(|(key, _)| !key.content().starts_with(names::ANNOTATION_PREFIX.as_bytes()))
}

/// Writes the entries of `stored` that the encoded map `added` does not replace, and then those of
/// `added`. The router's own annotations are left out of both.
pub(super) fn write_merged(map: &mut Compound<'_>, stored: View<'_>, added: &[u8]) {
    let mut kept = |is_replaced: &dyn Fn(&str) -> bool| {
        for (key, value) in own_annotations(stored) {
            if key.text().map_or(key.kind() == Kind::Ulong, |name| !is_replaced(name)) {
                key.write_to(map.item());
                value.write_to(map.item());
            }
        }
    };
    let Some((added, _)) = (!added.is_empty()).then(|| scan(added).ok()).flatten() else {
        return kept(&|_| false);
    };
    let added = || own_annotations(added).filter_map(|(key, value)| Some((key.text()?, value)));
    let mut names: HashSet<_> = added().map(|(name, _)| name).collect();
    kept(&|name| names.contains(name));
    // A map's keys must differ, also if the receiver has named one twice.
    for (name, value) in added().filter(|(name, _)| names.remove(name)) {
        write::symbol(map.item(), name);
        value.write_to(map.item());
    }
}

/// Merges two encoded maps, of which `earlier` may be empty. `None` if the scanner would refuse the
/// result, as it does with many arrays of nulls.
pub(crate) fn merge_annotations(earlier: &[u8], added: &[u8]) -> Option<Box<[u8]>> {
    let earlier = scan(earlier).map_or(View::NULL, |(map, _)| map);
    let mut merged = BytesMut::new();
    write_merged(&mut Compound::map(&mut merged), earlier, added);
    scan(&merged).is_ok().then(|| merged[..].into())
}
