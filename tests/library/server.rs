use crate::*;
use quorate::{Config, Priority, Server, Transaction};

fn increment(state: &quorate::ServerState) -> Result<Transaction, String> {
    let count: u32 = state.get("count").map_or(0, |entry| entry.value.as_str().unwrap().parse().unwrap());
    Ok(Transaction::new().put("count", (count + 1).to_string()))
}

#[test]
fn update_functions_run_one_after_another_on_the_newest_state() {
    let local = LocalCluster::start(1).unwrap();
    let server = local.server(0);
    let updates: Vec<_> = (0..100).map(|_| server.update(Priority::Normal, PATIENCE, increment)).collect();
    updates.into_iter().for_each(|update| assert!(update.wait().is_ok()));
    assert_eq!(server.state().get("count").unwrap().value.as_str(), Some("100"));

    assert_eq!(kind_of(server.update(Priority::High, PATIENCE, |_| Err("no".into()))), ErrorKind::Rejected);
    assert_eq!(kind_of(server.update(Priority::High, PATIENCE, |_| panic!("on purpose"))), ErrorKind::Rejected);
}

#[test]
fn the_queue_keeps_to_priorities_and_deadlines() {
    let local = LocalCluster::start(1).unwrap();
    let server = local.server(0);
    // The first holds the loop until the others are on their way, so that they all wait together.
    let ((started, is_running), (go_on, held)) = (std::sync::mpsc::channel(), std::sync::mpsc::channel());
    let first = server.update(Priority::Normal, PATIENCE, move |state| {
        started.send(()).unwrap();
        held.recv().map_err(|error| error.to_string()).and_then(|()| increment(state))
    });
    is_running.recv().unwrap();
    let low = server.update(Priority::Low, PATIENCE, increment);
    let late = server.update(Priority::Low, Duration::ZERO, increment);
    let urgent = server.update(Priority::Urgent, PATIENCE, increment);
    go_on.send(()).unwrap();

    assert!([first, urgent, low].map(|update| update.wait().unwrap().revision).is_sorted());
    assert_eq!(kind_of(late), ErrorKind::Unavailable);
}

#[test]
fn an_update_function_is_refused_by_a_server_that_is_not_the_master() {
    let local = LocalCluster::start_with(2, |index, config| {
        let roles = if index == 0 { "master" } else { "data" };
        Ok(Server::builder(config.set("node.roles", roles)?.set("cluster.initial_master_nodes", "n0")?))
    });
    assert_eq!(kind_of(local.unwrap().server(1).update(Priority::Normal, PATIENCE, increment)), ErrorKind::NotMaster);
}

#[test]
fn a_listener_gets_every_applied_state_and_ends_with_the_server() {
    let mut local = LocalCluster::start(1).unwrap();
    let states = local.server(0).states();
    let revisions: Vec<_> = (0..20).map(|_| embedded(&local, 0).put("key", "").wait().unwrap()).collect();
    local.stop(0);

    let states: Vec<_> = states.map(Result::unwrap).collect();
    assert!(states.windows(2).all(|pair| pair[1].version() == pair[0].version() + 1));
    assert!(
        revisions
            .iter()
            .all(|&revision| states.iter().any(|state| state.get("key").is_some_and(|it| it.revision == revision)))
    );
}

#[test]
fn start_up_waits_for_a_first_state_no_longer_than_its_time_out() {
    let (folder, nobody) = (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let config = Config::new().data_dir(folder.path()).set("transport.port", 0).unwrap();
    let config = config.set("discovery.seed_hosts", nobody.local_addr().unwrap()).unwrap();
    let server = Server::start(config.set("discovery.initial_state_timeout", "100ms").unwrap()).unwrap();

    assert!(!server.cluster().state().is_recovered());
    let reason = server.cluster().status().wait().unwrap().reason.unwrap();
    assert!(
        reason.contains("cluster.initial_master_nodes") && reason.contains(&nobody.local_addr().unwrap().to_string()),
        "{reason}"
    );
    assert_eq!(
        kind_of(server.cluster().with_timeout(Duration::from_millis(50)).put("key", "")),
        ErrorKind::Unavailable
    );
}

#[test]
fn an_applications_seed_provider_leads_a_server_to_the_cluster() {
    struct Fixed(String);

    impl quorate::SeedProvider for Fixed {
        fn name(&self) -> &str {
            "fixed"
        }

        fn hosts(&self) -> Result<Vec<String>, Box<dyn std::error::Error + Send + Sync>> {
            Ok(vec![self.0.clone()])
        }
    }

    let (local, folder) = (LocalCluster::start(1).unwrap(), tempfile::tempdir().unwrap());
    let config = Config::new().data_dir(folder.path()).set("transport.port", 0).unwrap();
    let server = Server::builder(config).seed_provider(Fixed(local.addresses()[0].to_string())).start().unwrap();
    assert_eq!(server.cluster().state().cluster_uuid(), local.cluster(0).state().cluster_uuid());
}
