//! The README's example. Start it three times in one folder, and the processes form a cluster on loopback.

use quorate::{Config, Server};

fn main() -> quorate::Result<()> {
    let server = Server::start(Config::new())?; // or Client::join(servers, options)
    let cluster = server.cluster();

    cluster.put("config/limit", "100").wait()?; // or .await, on any executor
    let guard = cluster.lock("compactor").wait()?;
    println!("locked, with fence {}, among {} members", guard.fence(), cluster.state().members().count());
    drop(guard);

    for event in cluster.watch("config/") {
        println!("{:?}", event?); // the contents, Synced, then every change
    }
    Ok(())
}
