//! The state's hash, worked out from `spec/state.md` alone.

use quorate::state::encoding::Encode;
use quorate::state::{Change, ClusterState, Entry, LeaseId, Position, Revision};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

#[test]
fn the_hash_is_the_sum_that_the_spec_describes() {
    let entry = Entry::new(b"value"[..].into(), Revision(5), Some(LeaseId(3)));
    let mut state = ClusterState::default();
    state.apply(&Change::Begin(Revision(5)));
    state.apply(&Change::Protocol(1));
    state.apply(&Change::Put { key: "key".into(), entry });
    state.apply(&Change::Setting { transient: true, key: "a".into(), value: Some("b".into()) });
    state.apply(&Change::Forget { lease: LeaseId(3), below: 32 });
    state.seal(Position::default());

    let single_values = [vec![5, 1, 0], state.voters.to_bytes(), state.identity.to_bytes()].concat();
    let key = xxh3_64_with_seed(b"value", xxh3_64_with_seed(b"key", 5 ^ (3 << 32)));
    let terms = [xxh3_64(&single_values), key, xxh3_64(b"\x01\x01a\x01b"), xxh3_64(&[3, 32])];
    assert_eq!(state.stamp.hash.0, terms.into_iter().fold(0, u64::wrapping_add));
}
