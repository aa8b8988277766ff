//! The master's answers to requests about shards and tasks.

use crate::placement::Placer;
use crate::state::{Draft, LeaseId, Reason, Time};
use crate::wire::{Outcome, PlacementRequest};

pub fn execute(
    request: PlacementRequest,
    _sender: Option<LeaseId>,
    _draft: &mut Draft,
    _placer: &mut Placer,
    _now: Time,
) -> Outcome {
    let PlacementRequest::DeleteIndex(name) = request;
    Reason::NotFound.because(format_args!("there is no index {name:?}")).into()
}
