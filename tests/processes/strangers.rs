//! Bytes that are not Quorate's, on sockets that were accepted and on sockets that were dialled.

use crate::raw::{Raw, answering, greeting};
use crate::rig::{Cli, Server, assert_mentions, single, wait_until};
use quorate::wire::HELLO;

fn framed(body: &[u8]) -> Vec<u8> {
    [&HELLO[..], &(body.len() as u32).to_be_bytes(), &crc32fast::hash(body).to_be_bytes(), body].concat()
}

/// Each with what the complaint must say.
fn malformed() -> Vec<(Vec<u8>, &'static str)> {
    let mut corrupt = framed(&[16]);
    corrupt[8] ^= 1;
    vec![
        ([HELLO, [0xff; 4]].concat(), "over the limit"),
        (corrupt, "checksum"),
        // A `Publish` that claims 2^42 diffs.
        (framed(&[40, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 1]), "malformed"),
        (b"SSH-2.0-Example_1.0\r\n".into(), "SSH"),
        (b"\xde\xad\xbe\xef\n".into(), "not a Quorate node"),
    ]
}

#[test]
fn an_accepted_stranger_costs_one_log_line_and_its_own_socket() {
    let (server, cli) = single();
    let (mut bystander, _) = Raw::greet(server.address, greeting());
    let others: [(&[u8], &str); 9] = [
        (b"GET /_cluster/health HTTP/1.1\r\nHost: localhost\r\n\r\n", "http.port"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "HTTP/2"),
        (b"\x16\x03\x01\x00\x40\x01\x00\x00\x3c\x03\x03", "TLS"),
        (b"ES\x00\x00\x00\x20", "Elasticsearch"),
        (b"*2\r\n$3\r\nGET\r\n$1\r\na\r\n", "Redis"),
        (b"\x00\x00\x00\x08\x04\xd2\x16\x2f", "PostgreSQL"),
        (&framed(&[1; 40])[..20], "no whole handshake"),
        (&HELLO[..2], "no whole handshake"),
        (b"", "no whole handshake"),
    ];
    let samples = malformed().into_iter().chain(others.map(|(bytes, hint)| (bytes.to_vec(), hint)));
    let mut strangers: Vec<_> = samples.map(|(bytes, hint)| (Raw::send(server.address, &bytes), hint)).collect();
    let half = Raw::send(server.address, &framed(&[1; 40])[..20]);
    half.socket.shutdown(std::net::Shutdown::Write).unwrap();
    strangers.push((half, "middle of a frame"));
    cli.ok("put meanwhile 1");

    for (stranger, hint) in &mut strangers {
        stranger.wait_for_close();
        assert_mentions(&server.says(&[&stranger.label()]), &[hint]);
    }
    let log = server.log();
    strangers.iter().for_each(|(stranger, _)| assert_eq!(log.matches(&stranger.label()).count(), 1));
    bystander.ping();
}

#[test]
#[cfg(feature = "http")]
fn the_http_port_is_named_as_such() {
    let (mut server, http) = (Server::single(), crate::harness::free_address());
    server.set("http.port", http.port()).spawn().joined();
    Cli::at([http]).fails("--timeout 500ms status", 3, &["HTTP port", "transport.port"]);
}

#[test]
fn a_dialled_stranger_is_named_and_holds_no_one_up() {
    let others: [(&[u8], &str); 4] = [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "this is an HTTP port"),
        (b"\x15\x03\x03\x00\x02\x02\x32", "requires TLS"),
        (&framed(&[2; 40])[..20], "no answer"),
        (b"", "no answer"),
    ];
    let samples = malformed().into_iter().chain(others.map(|(bytes, hint)| (bytes.to_vec(), hint)));
    let strangers: Vec<_> = samples.map(|(bytes, hint)| (answering(bytes), hint)).collect();
    let addresses = || strangers.iter().map(|(address, _)| *address);
    let [mut real] = Server::founders(["real"]);
    let mut seeker = Server::seeking("seeker", addresses().chain([real.address]));
    let cli = seeker.spawn().cli();
    std::thread::scope(|scope| {
        for (address, hint) in &strangers {
            scope.spawn(|| Cli::at([*address]).fails("--timeout 1s get a", 3, &[&address.to_string(), hint]));
        }
    });
    wait_until("each to be named", || {
        let reason = cli.json("status")["reason"].to_string();
        let entry = |address| reason.split(&format!("{address}: ")).nth(1)?.split("127.0.0.1").next();
        strangers.iter().all(|(address, hint)| entry(address).is_some_and(|entry| entry.contains(hint)))
    });
    seeker.says(&["no master", "this is an HTTP port"]);

    real.spawn();
    seeker.joined();
    Cli::at(addresses().chain([seeker.address])).ok("put a 1");
}
