//! What reyn has no copy of, as a few places that a sandbox can make read-only.

use std::collections::{BTreeMap, BTreeSet};

use super::name::Name;

/// Each is a mount, and bubblewrap's time grows with the square of their number.
const MOST_PLACES: usize = 64;

/// The paths themselves, or else the folders that hold the most of them. `None` if only the whole
/// project would cover them.
pub fn places(unkept: &BTreeSet<Name>) -> Option<BTreeSet<Name>> {
    let mut places = unkept.clone();
    while places.len() > MOST_PLACES {
        let mut counts = BTreeMap::<Name, usize>::new();
        for folder in places.iter().flat_map(Name::folders) {
            *counts.entry(folder).or_default() += 1;
        }
        // Of those that do as well, the innermost.
        let rank = |(folder, count): &(Name, usize)| (*count, folder.bytes().len());
        let (fullest, _) = counts.into_iter().filter(|(_, count)| *count > 1).max_by_key(rank)?;
        places.retain(|place| !place.is_in(&fullest));
        places.insert(fullest);
    }
    Some(places)
}
