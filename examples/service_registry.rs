//! A service registry. Instances are members with attributes, so one that dies drops out by itself.

use quorate::testing::LocalCluster;
use quorate::{Client, ClientOptions, Event};

fn main() -> quorate::Result<()> {
    let local = LocalCluster::start(3)?; // stands in for your servers
    let servers = local.addresses();

    // A consumer follows the other clients, and looks them up locally.
    let gateway = Client::join(&servers, ClientOptions::new().name("gateway").follow_clients()).wait()?;
    let backends = || -> Vec<String> {
        let state = gateway.cluster().state();
        state.select("service", "search").filter_map(|member| member.attribute("url").map(String::from)).collect()
    };
    let mut events = gateway.cluster().events();

    // An instance joins while it warms up, and says when it is ready.
    let register = |name: &str, url: &str| {
        let options = ClientOptions::new().name(name).attribute("service", "search").attribute("url", url);
        Client::join(&servers, options.ready(false)).wait()
    };
    let (one, two) = (register("search-1", "http://localhost:8001")?, register("search-2", "http://localhost:8002")?);
    assert!(backends().is_empty());
    one.cluster().set_ready(true).wait()?;
    two.cluster().set_ready(true).wait()?;

    // Gauges let a consumer prefer the least busy instance. They never touch a disk.
    one.cluster().report([("open_queries", 12.0)]).wait()?;
    let reports = gateway.cluster().reports().wait()?;
    println!("search-1 has {} open queries", reports[&one.cluster().id().unwrap()]["open_queries"]);

    // Leaving shows at once. A crash shows as `Unreachable`, and then as `Left` when the lease ends.
    one.leave().wait()?;
    for event in &mut events {
        match event? {
            Event::Updated(member) if member.is_ready() => println!("{} is ready", member.name()),
            Event::Left(member) if member.name() == "search-1" => break,
            _ => {}
        }
    }
    println!("backends now: {:?}", backends());
    assert_eq!(backends(), ["http://localhost:8002"]);
    Ok(())
}
