//! Plays each trace's story with the real binaries. `UPDATE_TRACES=1` also writes `spec/traces/` anew.

mod proxy;
mod stage;

use quorate::state::{Change, Reason};
use quorate::wire::Message;
use stage::Stage;

fn has_change(wanted: impl Fn(&Change) -> bool) -> impl Fn(&Message) -> bool {
    move |message| matches!(message, Message::Update(update) if update.changes.iter().any(&wanted))
}

fn is_joined(message: &Message) -> bool {
    matches!(message, Message::NodeAddFinished { .. })
}

#[test]
fn a_client_joins_and_another_comes_and_goes() {
    let (stage, _a) = Stage::single(&[]);
    let _worker = stage.spawn("join --name worker --attr zone=east --lease 10m");
    stage.recording.wait_for(1, has_change(|it| matches!(it, Change::Member(member) if !member.profile.is_server())));
    stage.save("client-join", &["NodeAddFinished", "Response"], "The client `worker` joins, and renews its lease.");

    let guest = stage.spawn("join --name guest --lease 10m");
    stage.recording.wait_for(2, is_joined);
    stage.run("send news hello", 0);
    stage.recording.wait_for(2, has_change(|change| matches!(change, Change::Event(_))));
    assert_eq!(guest.terminate(), Some(0));
    stage.recording.wait_for(1, has_change(|change| matches!(change, Change::MemberRemoved { .. })));
    stage.save(
        "client-leave",
        &["Request"],
        "`worker` joins. It sees `guest` join, a custom event, and `guest` leave.",
    );
}

#[test]
fn keys_are_written_and_read() {
    let (stage, _a) = Stage::single(&[]);
    for arguments in ["put app/a 1", "put app/b 2 --if-revision 0", "get app/a", "list app/", "delete app/a"] {
        stage.run(arguments, 0);
    }
    stage.run("get app/a", 1);
    stage.save(
        "keys",
        &["Response", "Update"],
        "Callers put, put if absent, get, list, delete, and get an absent key.",
    );
}

#[test]
fn a_prefix_is_watched() {
    let (stage, _a) = Stage::single(&[]);
    stage.run("put app/a 1", 0);
    let _watcher = stage.spawn("watch app/");
    stage.recording.wait_for(1, has_change(|change| matches!(change, Change::Put { .. })));
    for arguments in ["put app/b 2", "put other 3", "delete app/a"] {
        stage.run(arguments, 0);
    }
    stage.recording.wait_for(1, has_change(|change| matches!(change, Change::Delete { .. })));
    stage.save("watch", &["Response", "Update"], "A watch of `app/` gets the contents, then a put and a delete.");
}

#[test]
fn a_lock_passes_to_a_waiter() {
    let (stage, _a) = Stage::single(&[]);
    let claimed = |holds| has_change(move |it| matches!(it, Change::Claim(claim) if claim.fence.is_some() == holds));
    let holder = stage.spawn("lock job --lease 10m -- cat");
    stage.recording.wait_for(1, claimed(true));
    let waiter = stage.spawn("lock job --lease 10m -- true");
    stage.recording.wait_for(1, claimed(false));
    assert_eq!([holder.finish(), waiter.finish()], [Some(0); 2]);
    stage.save(
        "lock",
        &["Request"],
        "One caller takes the lock `job`. Another waits, and gets it when the first ends.",
    );
}

#[test]
fn requests_and_strangers_are_refused() {
    let (stage, _a) = Stage::single(&[]);
    stage.run("put key value --if-revision 7", 1);
    stage.run("watch app/ --from 1000", 1);
    let _stranger = stage.server("b", &["cluster.name=other"]);
    stage.recording.wait_for(1, |it| matches!(it, Message::Refused(refusal) if refusal.reason == Reason::WrongCluster));
    let story = "A failed condition, a watch from the future, and a server with another cluster name.";
    stage.save("refusals", &["Response", "SubscriptionRefused", "Refused"], story);
}

fn second_server_joins(settings: &[&str], name: &str, state: &str, story: &str) {
    let (stage, _a) = Stage::single(settings);
    stage.run("put key value", 0);
    let _b = stage.server("b", &[]);
    stage.save(name, &["JoinRequest", "ValidateJoin", state, "NodeAddFinished", "Heartbeat"], story);
}

#[test]
fn a_server_joins() {
    second_server_joins(&[], "server-join", "Publish", "`b` finds the master `a`, joins, and gets the state as diffs.");
}

#[test]
fn a_server_joins_a_master_without_history() {
    let story = "`b` joins. The master `a` keeps no history, so it sends a snapshot.";
    second_server_joins(&["cluster.history_size=0b"], "snapshot", "SnapshotChunk", story);
}

#[test]
fn three_servers_elect_publish_and_hand_over() {
    let stage = Stage::new(&["a", "b", "c"]);
    let mut servers: Vec<_> = ["a", "b", "c"].map(|name| (name, stage.server(name, &[]))).into();
    stage.recording.wait_for(1, |message| matches!(message, Message::Commit(_)));
    let story = "`a`, `b` and `c` find each other, found a cluster, and elect a master, which publishes.";
    stage.save("election", &["Probe", "VoteRequest", "Vote", "Lead", "Commit"], story);

    stage.wait_for_servers(3);
    stage.run("put key value", 0);
    stage.save("diff", &["Publish", "Accepted"], "The master's data connections: the first state, joins, and a put.");

    let is_lead = |message: &Message| matches!(message, Message::Lead { .. });
    let mut lines = stage.recording.connections_with(is_lead).into_iter();
    let lead = lines.rfind(|line| line.message().as_ref().is_some_and(is_lead)).unwrap();
    let master = servers.iter().position(|(name, _)| lead.connection.starts_with(name)).unwrap();
    assert_eq!(servers.remove(master).1.terminate(), Some(0));
    stage.save("server-leave", &["Handover", "Lead"], "The master is stopped. It hands over, and then leaves.");
}
