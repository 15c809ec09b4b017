use std::sync::Arc;

use steadfast_core::kit::{Entry, Instant, Table, Worth};

use crate::{check, race};

const MAX_KEYS: usize = 1;

/// Pinned while anyone holds it; otherwise it is worth `rest`.
struct Held {
    holders: u32,
    rest: Worth,
}

impl Entry for Held {
    fn worth(&self, _: Instant) -> Worth {
        if self.holders > 0 { Worth::Pinned } else { self.rest }
    }
}

/// Pins `key`, and checks that it is still there to unpin.
fn hold_and_release(table: &Table<usize, Held>, key: usize, rest: Worth) {
    let now = Instant::now();
    table.update(&key, now, MAX_KEYS, || Held { holders: 0, rest }, |held| held.holders += 1);
    table.visit(&key, now, |held| held.holders -= 1).expect("a pinned entry was lost");
}

fn count(table: &Table<usize, Held>) -> usize {
    let mut entries = 0;
    table.visit_all(Instant::now(), |_, _| entries += 1);
    entries
}

#[test]
fn an_update_is_not_lost_to_the_removal_of_an_idle_entry() {
    check(|| {
        let table = Arc::new(Table::default());
        let shared = table.clone();
        race(3, move |_| hold_and_release(&shared, 0, Worth::Idle));
        assert_eq!((table.is_empty(), count(&table)), (true, 0));
    });
}

#[test]
fn eviction_spares_an_entry_that_is_pinned_meanwhile_and_keeps_the_count() {
    check(|| {
        let (table, rest) = (Arc::new(Table::default()), Worth::Healthy(Instant::now()));
        hold_and_release(&table, 0, rest);
        let shared = table.clone();
        race(3, move |thread| [thread, 0].map(|key| hold_and_release(&shared, key, rest)));
        assert_eq!(table.is_empty(), count(&table) == 0);
        (10..15).for_each(|key| hold_and_release(&table, key, rest));
        assert_eq!((table.is_empty(), count(&table)), (false, MAX_KEYS));
    });
}
