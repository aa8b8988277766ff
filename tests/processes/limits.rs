//! Limits on callers, which leave room for the cluster's own work.

use crate::raw::{Raw, greeting};
use crate::rig::{Server, assert_mentions};
use quorate::wire::Message;
use std::io::Write;

/// Connects callers until one is refused.
fn crowd(server: &Server) -> Vec<Raw> {
    let admit = |_| match Raw::greet(server.address, greeting()) {
        (_, Message::Refused(refusal)) => {
            assert_mentions(&refusal.detail, &["limit", "transport.max_connections"]);
            None
        }
        (caller, _) => Some(caller),
    };
    (0..300).map_while(admit).collect()
}

#[test]
fn a_full_server_refuses_callers_but_not_servers() {
    let [mut server] = Server::founders(["a"]);
    let cli = server.set("transport.max_connections", 16).spawn().joined();
    let mut callers = crowd(&server);
    assert_eq!(callers.len(), 16);
    cli.fails("--timeout 500ms get a", 3, &["limit of 16 callers"]);
    Server::seeking("b", [server.address]).set("node.roles", "data").spawn().joined().ok("put a 1");

    callers.iter_mut().for_each(Raw::ping);
    callers.pop();
    assert_eq!(cli.ok("get a"), "1");
}

#[test]
fn callers_and_silent_sockets_never_use_up_the_descriptors() {
    let [mut server] = Server::founders(["a"]);
    server.spawn_after("ulimit -n 200").joined();
    let mut callers = crowd(&server);
    assert!((50..150).contains(&callers.len()), "{}", callers.len());
    let mut silent: Vec<_> = (0..250).map(|_| Raw::send(server.address, b"")).collect();
    silent[0].wait_for_close();
    server.says(&["too many connections have yet to send a handshake"]);

    // Enough to need new files.
    let mut other = Server::seeking("b", [server.address]);
    let cli = other.set("node.roles", "data").spawn().joined();
    (0..6).for_each(|key| drop(cli.ok(&format!("put {key} {}", "v".repeat(100_000)))));
    callers.iter_mut().for_each(Raw::ping);
    assert!(!server.log().contains("Too many open files"));
}

#[test]
fn unfinished_frames_are_held_within_the_limit_on_bytes() {
    let mut server = Server::single();
    let cli = server.set("transport.max_bytes_in_flight", "16mb").spawn().joined();
    let mut most_of_a_frame = (8_u32 << 20).to_be_bytes().to_vec();
    most_of_a_frame.resize(7 << 20, 0);
    let mut callers = [(); 3].map(|()| Raw::greet(server.address, greeting()).0);
    callers.iter_mut().for_each(|caller| drop(caller.socket.write_all(&most_of_a_frame)));
    server.says(&["closed the connection", "transport.max_bytes_in_flight"]);
    cli.ok("put small 1");
}
