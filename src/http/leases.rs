//! `/_leases` and `/_locks`. The server keeps nothing for them, so each call may go to another.

use super::call::Call;
use super::problem::{Answer, Problem};
use crate::certs::Role;
use crate::{LockHolder, ManualLease};
use serde_json::{Value, json};
use std::time::Duration;

const DEFAULT_LENGTH: Duration = Duration::from_secs(10);

pub async fn take(call: Call) -> Answer {
    call.takes_only(&["ttl"])?;
    let length = call.parse("ttl", "a time with its unit, such as 10s", |text| humantime::parse_duration(text).ok())?;
    let length = length.unwrap_or(DEFAULT_LENGTH);
    describe(&call, &call.cluster.manual_lease(length).await?, length)
}

pub async fn renew(call: Call) -> Answer {
    call.takes_only(&[])?;
    let lease = call.cluster.resume_lease(&call.name)?;
    describe(&call, &lease, lease.renew().await?)
}

fn describe(call: &Call, lease: &ManualLease, length: Duration) -> Answer {
    call.json(json!({ "lease": lease.token(), "id": lease.id().0, "ttl_ms": length.as_millis() as u64 }))
}

pub async fn end(call: Call) -> Answer {
    call.takes_only(&[])?;
    call.cluster.resume_lease(&call.name)?.end().await?;
    call.json(json!({ "acknowledged": true }))
}

pub async fn revoke(call: Call) -> Answer {
    call.require(Role::Admin)?;
    call.takes_only(&[])?;
    call.cluster.revoke_lease(call.lease_id(&call.name)?).await?;
    call.json(json!({ "acknowledged": true }))
}

/// If the client hangs up, this is dropped, and so is its place in the queue.
pub async fn lock(call: Call) -> Answer {
    call.takes(&["lease", "wait"])?;
    let (lease, wait) = (owner(&call)?, call.wait("wait")?.unwrap_or_default());
    let _permit = (!wait.is_zero()).then(|| call.app.bounds.stream()).transpose()?;
    tokio::select! {
        fence = lease.lock(&call.name, &call.body, wait) => call.json(json!({ "fence": fence?.0 })),
        () = call.app.closed(), if !wait.is_zero() => Err(Problem::stopping()),
    }
}

pub async fn unlock(call: Call) -> Answer {
    call.takes_only(&["lease"])?;
    let released = owner(&call)?.unlock(&call.name).await?;
    call.json(json!({ "released": released }))
}

fn owner(call: &Call) -> Result<ManualLease, Problem> {
    let missing = || Problem::invalid("a lock hangs on a lease: add ?lease= with the `lease` that POST /_leases gave");
    Ok(call.cluster.resume_lease(call.text("lease").ok_or_else(missing)?)?)
}

pub async fn holder(call: Call) -> Answer {
    call.takes_only(&[])?;
    let holder = call.cluster.observe(&call.name).recv().await.ok_or_else(Problem::stopping)??;
    let holder = holder.ok_or_else(|| Problem::not_found(format_args!("no one holds the lock {:?}", call.name)))?;
    call.json(holder.to_json())
}

pub async fn locks(call: Call) -> Answer {
    call.takes_only(&[])?;
    call.catch_up().await?;
    call.render(|call| Ok(call.cluster.state().locks().map(lock_json).collect())).await
}

fn lock_json((name, holder, waiting): (&str, LockHolder, usize)) -> Value {
    let mut object = holder.to_json();
    (object["name"], object["waiting"]) = (name.into(), waiting.into());
    object
}
