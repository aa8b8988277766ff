//! Three embedded nodes share a configuration that can be changed through any of them, and read without a lock.
//!
//! In a real service each process starts one `Server`, with its own name, address and data directory.

use quorate::{Config, Server, WatchEvent};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut servers: Vec<Server> = Vec::new();
    for name in ["a", "b", "c"] {
        let config = Config::new()
            .node_name(name)
            .data_dir(folder.path().join(name))
            .set("transport.port", 0)? // any free port
            .set("cluster.initial_master_nodes", "a,b,c")?;
        // One seed is enough: nodes learn the others from each other.
        let config = match servers.first() {
            Some(first) => config.set("discovery.seed_hosts", first.address())?,
            None => config.set("discovery.seed_hosts", "")?,
        };
        servers.push(Server::builder(config).spawn()?);
    }
    servers.iter().try_for_each(|server| server.joined().wait())?;
    let [a, b, c] = [0, 1, 2].map(|index| servers[index].cluster().clone());

    // Reading a mirror takes no lock and no round trip, so it suits a request's hot path.
    let config = b.mirror("config/").wait()?;
    b.put("config/rate-limit", "100").wait()?;
    assert_eq!(config.get("config/rate-limit").unwrap().value.as_str(), Some("100"));

    // A watch is for reacting to changes. It starts with what is there.
    let mut changes = c.watch("config/");
    while let Some(WatchEvent::Present(entry)) = changes.next().transpose()? {
        println!("c starts with {} = {:?}", entry.key, entry.value);
    }

    // Change it only if no one else has since we read it.
    let current = a.get("config/rate-limit").wait()?.expect("it was put above");
    a.compare_and_set("config/rate-limit", current.revision, "250").wait()?;
    println!("c sees {:?}", changes.next().transpose()?);

    // Any one node can go, the master included.
    drop(servers.remove(0));
    b.put("config/rate-limit", "500").wait()?;
    assert_eq!(config.get("config/rate-limit").unwrap().value.as_str(), Some("500"));
    println!("without a, the master is {:?}", b.state().master());
    Ok(())
}
