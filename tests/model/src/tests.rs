use crate::{Bounds, Flaw, Protocol, check};
use stateright::{Checker, HasDiscoveries, Model};

const SMALL: Bounds = Bounds { nodes: 3, voters: 3, holders: 1, terms: 2, publications: 3, crashes: 1, changes: 1 };

#[test]
fn the_rules_hold_through_a_crash_and_a_change_of_voters() {
    check(SMALL);
}

#[test]
fn the_rules_hold_as_one_voter_grows_to_three() {
    check(Bounds { voters: 1, changes: 2, ..SMALL });
}

#[test]
fn the_rules_hold_over_three_terms() {
    check(Bounds { terms: 3, changes: 0, ..SMALL });
    check(Bounds { terms: 3, crashes: 0, ..SMALL });
}

#[test]
fn each_flaw_breaks_a_guarantee() {
    for (flaw, guarantee) in [
        (Flaw::VoteBeforeStore, Protocol::ONE_MASTER),
        (Flaw::OwnVoteBeforeStore, Protocol::ONE_MASTER),
        (Flaw::AnswerBeforeStore, Protocol::ONE_CHAIN),
        (Flaw::ApplyBeforeCommit, Protocol::ONE_MASTER),
        (Flaw::WipedDisk, Protocol::NONE_LOST),
    ] {
        let search = Protocol::new(SMALL, Some(flaw)).checker().finish_when(HasDiscoveries::AnyOf([guarantee].into()));
        let path = search.spawn_bfs().join().discovery(guarantee);
        let steps = path.unwrap_or_else(|| panic!("{flaw:?} went unnoticed")).into_actions();
        println!("{flaw:?} breaks \"{guarantee}\": {steps:?}");
    }
}
