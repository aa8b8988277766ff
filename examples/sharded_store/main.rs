//! A sharded, replicated key-value store. Quorate says which server has which shard; `store.rs` holds the data.
//!
//! ```text
//! cargo run --example sharded_store -- serve      # in each of three terminals
//! cargo run --example sharded_store -- put greeting hello
//! cargo run --example sharded_store -- get greeting
//! ```
//!
//! Kill a server or start a fourth, and watch with `quorate shards`.

mod store;

use quorate::{Client, ClientOptions, Config, Server};

fn main() -> store::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let client = || Client::join([""; 0], ClientOptions::new().follow_placement()).wait();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["serve"] => {
            let server = Server::start(Config::new())?;
            let folder = format!("store-data/{}", server.address().port());
            println!("{} keeps its shards in {folder}", server.name());
            store::start(&server, folder.into())?.join().expect("the store does not panic")
        }
        ["put", key, value] => store::put(client()?.cluster(), key, value),
        ["get", key] => {
            store::get(client()?.cluster(), key)?.map(|value| println!("{value}")).ok_or("no such key".into())
        }
        _ => Err("usage: sharded_store serve | put KEY VALUE | get KEY".into()),
    }
}
