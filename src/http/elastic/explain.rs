//! `/_cluster/allocation/explain`.

use super::call::Call;
use super::fault::{Fault, Result};
use super::nodes::{self, Reports};
use super::reroute::{Lenient, typed_body};
use super::{select, units};
use crate::routing::{Answer, CopySelector, Decision, Explanation, Outlook, ServerDecision, ShardCopy};
use crate::{State, routing};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    index: Option<String>,
    shard: Option<Lenient<u32>>,
    primary: Option<Lenient<bool>>,
    current_node: Option<String>,
}

pub async fn get(call: Arc<Call>) -> Result<Response> {
    let (with_yes, with_disks) = (call.params.flag("include_yes_decisions")?, call.params.flag("include_disk_info")?);
    let selector = match typed_body(&call)?.unwrap_or_default() {
        Body { index: None, shard: None, primary: None, current_node: None } => None,
        Body { index: Some(index), shard: Some(shard), primary: Some(primary), current_node } => {
            let node = current_node.map(Into::into);
            Some(CopySelector { index: index.into(), shard: shard.0, primary: primary.0, node })
        }
        _ => return Err(Fault::incomplete("give [index], [shard] and [primary], or no body at all")),
    };
    let state = call.state().await?;
    if let Some(selector) = &selector {
        select::shard(&state, &selector.index, selector.shard)?;
    }
    let explanation = call.master().await?.explain(selector).await?;
    let copy = explanation.copy().ok_or_else(|| Fault::internal("the master explained a copy that is not there"))?;
    let mut answer = Writer { state: &state, explanation: &explanation, with_yes }.all(copy);
    if with_disks {
        answer["cluster_info"] = json!({ "nodes": disks(&state, Reports::fetch(&call).await?), "shard_sizes": {} });
    }
    call.json(&answer)
}

pub fn decision(decision: &Decision) -> Value {
    let answer = format!("{:?}", decision.answer).to_uppercase();
    json!({ "decider": *decision.rule, "decision": answer, "explanation": *decision.why })
}

fn word(answer: Answer) -> &'static str {
    match answer {
        Answer::Yes => "yes",
        Answer::Throttle => "throttled",
        Answer::No => "no",
    }
}

struct Writer<'a> {
    state: &'a State,
    explanation: &'a Explanation,
    with_yes: bool,
}

impl Writer<'_> {
    fn all(&self, copy: &ShardCopy) -> Value {
        let Explanation { index, shard, position, summary, current, .. } = self.explanation;
        let mut answer = json!({
            "index": *index.name, "shard": shard.id.number, "primary": *position == 0,
            "current_state": copy.state().to_lowercase(),
        });
        if let Some(vacancy) = copy.vacancy() {
            answer["unassigned_info"] = unassigned_info(vacancy);
        }
        if let Some(holder) = copy.holder() {
            let member = self.state.member(holder.node);
            answer["current_node"] = json!({
                "id": holder.node.to_string(), "name": member.as_ref().map(|it| it.name()),
                "transport_address": member.as_ref().and_then(|it| it.address()),
                "attributes": member.as_ref().map(nodes::attributes),
                "weight_ranking": current.as_ref().map(|it| it.rank),
            });
        }
        match (copy, current) {
            (ShardCopy::Unassigned(_), _) => self.unassigned(&mut answer),
            (ShardCopy::Started(_), Some(current)) if current.answer == Answer::No => {
                self.leaving(&mut answer, current)
            }
            (ShardCopy::Started(_), Some(current)) => self.staying(&mut answer, current),
            _ => answer["explanation"] = summary.as_str().into(),
        }
        answer
    }

    fn unassigned(&self, answer: &mut Value) {
        let Explanation { index, outlook, summary, remaining, .. } = self.explanation;
        answer["can_allocate"] = json!(match outlook {
            Outlook::Assigned | Outlook::Ready => "yes",
            Outlook::Throttled | Outlook::BackingOff => "throttled",
            Outlook::Delayed => "allocation_delayed",
            Outlook::Refused => "no",
            Outlook::NoInSyncCopy => "no_valid_shard_copy",
        });
        answer["allocate_explanation"] = summary.as_str().into();
        if *outlook == Outlook::Delayed {
            answer["configured_delay_in_millis"] = json!(configured_delay(index).map(|delay| delay.as_millis()));
        }
        if let Some(remaining) = remaining {
            answer["remaining_delay_in_millis"] = json!(remaining.as_millis());
        }
        self.add_servers(answer, |server| word(server.answer));
    }

    fn leaving(&self, answer: &mut Value, current: &ServerDecision) {
        let best = self.explanation.servers.iter().map(|server| server.answer).min();
        answer["can_remain_on_current_node"] = "no".into();
        answer["can_remain_decisions"] = self.decisions(&current.decisions).into();
        answer["can_move_to_other_node"] = word(best.unwrap_or(Answer::No)).into();
        answer["move_explanation"] = self.explanation.summary.as_str().into();
        self.add_servers(answer, |server| word(server.answer));
    }

    fn staying(&self, answer: &mut Value, current: &ServerDecision) {
        let Explanation { rebalance, servers, .. } = self.explanation;
        let best = servers.iter().filter(|server| server.evens_out).map(|server| server.answer).min();
        let (best, why) = match best.unwrap_or(Answer::No) {
            _ if rebalance.answer != Answer::Yes => (rebalance.answer, rebalance.why.as_str()),
            Answer::No => (Answer::No, "no server that may take it would make the load more even"),
            best => (best, "a move would make the load more even"),
        };
        answer["can_remain_on_current_node"] = "yes".into();
        if self.with_yes {
            answer["can_remain_decisions"] = self.decisions(&current.decisions).into();
        }
        answer["can_rebalance_cluster"] = word(rebalance.answer).into();
        if self.with_yes || rebalance.answer != Answer::Yes {
            answer["can_rebalance_cluster_decisions"] = json!([decision(rebalance)]);
        }
        answer["can_rebalance_to_other_node"] = word(best).into();
        answer["rebalance_explanation"] = why.into();
        self.add_servers(answer, |it| {
            if it.evens_out || it.answer == Answer::No { word(it.answer) } else { "worse_balance" }
        });
    }

    fn add_servers(&self, answer: &mut Value, verdict: impl Fn(&ServerDecision) -> &'static str) {
        let describe = |server: &ServerDecision| {
            let (member, deciders) = (self.state.member(server.node), self.decisions(&server.decisions));
            let mut entry = json!({
                "node_id": server.node.to_string(), "node_name": *server.name,
                "transport_address": member.as_ref().and_then(|it| it.address()),
                "node_attributes": member.as_ref().map(nodes::attributes),
                "node_decision": verdict(server), "weight_ranking": server.rank,
            });
            if !deciders.is_empty() {
                entry["deciders"] = deciders.into();
            }
            entry
        };
        if !self.explanation.servers.is_empty() {
            answer["node_allocation_decisions"] = self.explanation.servers.iter().map(describe).collect();
        }
    }

    fn decisions(&self, decisions: &[Decision]) -> Vec<Value> {
        decisions.iter().filter(|it| self.with_yes || it.answer != Answer::Yes).map(decision).collect()
    }
}

/// The state's form, under the names that this API has for it.
fn unassigned_info(vacancy: &routing::Vacancy) -> Value {
    let Value::Object(fields) = vacancy.to_json() else { return Value::Null };
    let renamed = fields.into_iter().filter_map(|(name, value)| match name.as_str() {
        "delayed" => None,
        "failed_attempts" => Some(("failed_allocation_attempts".into(), value)),
        "allocation_status" => {
            Some(("last_allocation_status".into(), if vacancy.refused { "no".into() } else { value }))
        }
        _ => Some((name, value)),
    });
    renamed.collect()
}

fn configured_delay(index: &routing::Index) -> Option<Duration> {
    let key = "index.unassigned.node_left.delayed_timeout";
    let default = || routing::IndexSettings::defaults().find(|(name, _)| *name == key).map(|(_, value)| value);
    units::parse_time(index.settings.get(key).map(|text| text.as_str()).or_else(default)?)
}

fn disks(state: &State, mut reports: Reports) -> Value {
    let with_disk = state.servers().filter_map(|server| Some((reports.take(&server).disk()?, server)));
    let entries = with_disk.map(|(disk, server)| {
        let used = (10.0 * disk.used_percent()).round();
        let usage = json!({
            "total_bytes": disk.total, "used_bytes": disk.used, "free_bytes": disk.free,
            "free_disk_percent": (1000.0 - used) / 10.0, "used_disk_percent": used / 10.0,
        });
        (
            server.id().to_string(),
            json!({ "node_name": server.name(), "least_available": usage, "most_available": usage }),
        )
    });
    entries.collect()
}
