//! Each check passes a good history, and rejects it once one thing in it is wrong.

use super::*;

const FIRST: Put = Put { revision: 10, key: 0, value: 1 };
const SECOND: Put = Put { revision: 11, key: 0, value: 2 };
const LAST: Put = Put { revision: 20, key: 9, value: 99 };

/// The swap's outcome is unknown, and it takes effect only after a read has missed it.
fn good() -> History {
    let calls = [
        (Request::Put(1), Ending::Committed(10)),
        (Request::Swap { old: 1, new: 2 }, Ending::Unknown),
        (Request::Get, Ending::Read(FIRST)),
        (Request::Get, Ending::Read(SECOND)),
        (Request::Swap { old: 1, new: 3 }, Ending::ConditionFailed),
        (Request::Put(4), Ending::Refused),
        (Request::Put(5), Ending::Unknown),
        (Request::Get, Ending::Read(SECOND)),
    ];
    let call =
        |((request, ending), step): (_, u64)| Call { key: 0, request, ending, start: step * 10, end: step * 10 + 5 };
    let hold = |fence| Hold { fence, start: fence * 10, end: fence * 10 + 9, was_lost: false };
    History {
        calls: calls.into_iter().zip(0_u64..).map(call).collect(),
        watches: vec![
            vec![Sight::Contents(5, vec![]), Sight::Change(FIRST), Sight::Change(SECOND), Sight::Change(LAST)],
            vec![Sight::Contents(5, vec![]), Sight::Contents(12, vec![SECOND]), Sight::Change(LAST)],
        ],
        last: LAST,
        holds: vec![hold(2), hold(1), hold(3)],
    }
}

#[track_caller]
fn assert_rejected(check: fn(&History) -> Verdict, words: &str, spoil: impl FnOnce(&mut History)) {
    let mut history = good();
    assert_eq!(check(&history), Ok(()));
    spoil(&mut history);
    let violation = check(&history).unwrap_err();
    assert!(violation.contains(words), "{violation}");
}

#[test]
fn stale_reads_lost_writes_and_wrong_swaps() {
    let wrong_endings = [
        (7, Ending::Read(FIRST)),
        (2, Ending::Read(Put::default())),
        (4, Ending::Committed(12)),
        (1, Ending::Refused),
        (1, Ending::ConditionFailed),
    ];
    for (index, ending) in wrong_endings {
        assert_rejected(linearizable, "Illegal", |it| it.calls[index].ending = ending);
    }
}

#[test]
fn writes_applied_twice_or_after_a_refusal() {
    let plant = |revision, value| {
        move |it: &mut History| it.watches[0].insert(3, Sight::Change(Put { revision, key: 0, value }))
    };
    assert_rejected(writes_and_watches, "applied twice", plant(13, 1));
    assert_rejected(writes_and_watches, "refused", plant(13, 4));
    assert_rejected(writes_and_watches, "refused", plant(13, 3));
    assert_rejected(writes_and_watches, "shares its revision", plant(11, 5));
}

#[test]
fn watches_that_skip_repeat_reorder_or_stop() {
    assert_rejected(writes_and_watches, "was due", |it| drop(it.watches[0].remove(2)));
    assert_rejected(writes_and_watches, "was due", |it| it.watches[0].insert(1, Sight::Change(FIRST)));
    assert_rejected(writes_and_watches, "was due", |it| it.watches[0].swap(1, 2));
    assert_rejected(writes_and_watches, "never gave", |it| it.watches[0].truncate(3));
    assert_rejected(writes_and_watches, "contents", |it| it.watches[1][1] = Sight::Contents(12, vec![FIRST]));
    assert_rejected(writes_and_watches, "went back", |it| it.watches[0].insert(3, Sight::Contents(10, vec![FIRST])));
}

#[test]
fn holders_that_overlap_and_fences_that_do_not_grow() {
    assert_rejected(|it| locks(&it.holds), "overlap", |it| it.holds[1].end += 2);
    assert_rejected(|it| locks(&it.holds), "did not grow", |it| it.holds[2].fence = 2);
}

#[test]
fn two_masters_in_a_term_and_a_panic() {
    let two_terms = "[a] elected master in term 1\n[b] elected master in term 2\n";
    assert_eq!(logs(two_terms), Ok(()));
    assert!(logs(&two_terms.replace('2', "1")).is_err());
    assert!(logs("thread 'quorate-loop' panicked at src/lib.rs").is_err());
}
