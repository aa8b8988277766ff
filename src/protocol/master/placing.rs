//! The master's answers to requests about shards and tasks.

use crate::placement::{Ownership, Placer, limits};
use crate::state::{Draft, LeaseId, Reason, Refusal, Time, Verdict, unknown_lease};
use crate::wire::{Outcome, PlacementAnswer, PlacementRequest, at_most, check_name};

/// Carries out a request. A refusal leaves the draft as it was.
pub fn execute(
    request: PlacementRequest,
    sender: Option<LeaseId>,
    draft: &mut Draft,
    placer: &mut Placer,
    now: Time,
) -> Outcome {
    match attempt(request, sender, draft, placer, now) {
        Ok(Some(answer)) => Outcome::Placement(Box::new(answer)),
        Ok(None) => Outcome::Verdict(Verdict::committed(draft.state().revision())),
        Err(refusal) => refusal.into(),
    }
}

fn attempt(
    request: PlacementRequest,
    sender: Option<LeaseId>,
    draft: &mut Draft,
    placer: &mut Placer,
    now: Time,
) -> Result<Option<PlacementAnswer>, Refusal> {
    use PlacementRequest::*;
    // A block stops what operators ask for. Owners must still be able to answer orders, or failover would stop too.
    if let CreateIndex { .. } | ConfigureIndex { .. } | DeleteIndex(_) | CreateTask { .. } | RemoveTask(_) = request {
        placer.check_writable(draft.state())?;
    }
    let sender = || sender.ok_or_else(|| Reason::Invalid.because("only a member can send this; join first"));
    match request {
        Explain(which) => {
            let explanation = placer.explain(draft.state(), which.as_ref(), now)?;
            return Ok(Some(PlacementAnswer::Explanation(Box::new(explanation))));
        }
        Reroute(request) => return Ok(Some(PlacementAnswer::Rerouted(placer.reroute(draft, &request, now)?))),
        CreateIndex { name, settings, created } => placer.create_index(draft, name, &settings, created, now)?,
        ConfigureIndex { name, settings } => placer.configure_index(draft, &name, &settings, now)?,
        DeleteIndex(name) => placer.delete_index(draft, &name)?,
        Drain { node, drained } => placer.drain(draft, &node, drained)?,
        Report(report) => placer.report(draft, sender()?, report, now),
        MarkStale { shard, term, copy, detail } => {
            placer.mark_stale(draft, sender()?, (shard, term), (copy, &detail), now)?;
        }
        Found(copies) => {
            limits::check("copies in one report", copies.len(), limits::FOUND_COPIES)?;
            let lease = sender()?;
            let node = draft.state().member_of(lease).ok_or_else(|| unknown_lease(lease))?.id();
            placer.found(draft, node, &copies);
        }
        CreateTask { name, kind, parameters } => {
            check_name("a task's name", &name)?;
            check_name("a task's kind", &kind)?;
            at_most("a task's parameters", parameters.len(), limits::TASK_BYTES)?;
            placer.create_task(draft, name, kind, parameters)?;
        }
        RemoveTask(name) => placer.remove_task(draft, &name)?,
        Work { kind, present } => {
            check_name("a task's kind", &kind)?;
            placer.set_worker(draft, sender()?, kind, present)?;
        }
        SaveTask { name, fence, progress } => {
            at_most("a task's progress", progress.len(), limits::TASK_BYTES)?;
            placer.save_task(draft, Ownership { task: &name, lease: sender()?, fence }, progress)?;
        }
        FinishTask { name, fence } => placer.finish_task(draft, Ownership { task: &name, lease: sender()?, fence })?,
        ReleaseTask { name, fence } => {
            placer.release_task(draft, Ownership { task: &name, lease: sender()?, fence }, now)
        }
    }
    Ok(None)
}
