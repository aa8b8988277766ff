use std::{
    fs,
    io::{self, ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::{Duration, SystemTime},
};

use mio::{Events, Interest, Poll, Token};
use quorate::{
    certs::issue_node,
    runtime::tls::{Role, Tls, TlsStream},
};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{assert_refused, certs::Authority};

const PATIENCE: Duration = Duration::from_secs(30);
const HELLO: &[u8] = b"\0\0GG";

type Outcome = io::Result<(Vec<u8>, Option<Role>)>;

/// The dialling end and the accepted end of a loopback connection.
fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    dialled.set_read_timeout(Some(PATIENCE)).unwrap();
    (dialled, listener.accept().unwrap().0)
}

fn ready<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(None) } else { Err(error) })
}

/// Sends `data` and receives as much, moving only on edge-triggered events, so a lost wake-up fails the test.
fn exchange(mut stream: TlsStream, socket: TcpStream, data: &[u8]) -> Outcome {
    socket.set_nonblocking(true)?;
    let mut socket = mio::net::TcpStream::from_std(socket);
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(4));
    poll.registry().register(&mut socket, Token(0), Interest::READABLE | Interest::WRITABLE)?;
    let (mut received, mut unsent, mut buffer) = (Vec::new(), data, [0; 5000]);
    while received.len() < data.len() || !unsent.is_empty() || stream.wants_write() {
        poll.poll(&mut events, Some(PATIENCE))?;
        assert!(!events.is_empty(), "stalled");
        while received.len() < data.len()
            && let Some(count) = ready(stream.read(&mut socket, &mut buffer))?
        {
            if count == 0 {
                return Ok((received, stream.peer_role()));
            }
            received.extend(&buffer[..count]);
        }
        while !unsent.is_empty()
            && let Some(count) = ready(stream.write(&mut socket, unsent))?
        {
            unsent = &unsent[count..];
        }
        ready(stream.flush(&mut socket))?;
    }
    Ok((received, stream.peer_role()))
}

/// What the dialler and the server each make of it.
fn meet(dialler: &Tls, server: &Tls, data: &[u8]) -> (Outcome, Outcome) {
    let (dialled, accepted) = sockets();
    thread::scope(|scope| {
        let server = scope.spawn(|| exchange(server.accept(), accepted, data));
        (exchange(dialler.connect(dialled.peer_addr().unwrap()), dialled, data), server.join().unwrap())
    })
}

fn load(ca: &Authority, name: &str, role: Role) -> Tls {
    Tls::load(ca.issue(name, role)).unwrap()
}

#[test]
fn each_side_learns_the_others_role() {
    let ca = Authority::new();
    let server = load(&ca, "server", Role::Node);
    for role in [Role::Read, Role::Write, Role::Admin, Role::Node] {
        let (dialler, accepter) = meet(&load(&ca, &role.to_string(), role), &server, HELLO);
        assert_eq!(dialler.unwrap(), (HELLO.to_vec(), Some(Role::Node)));
        assert_eq!(accepter.unwrap(), (HELLO.to_vec(), Some(role)));
    }
}

#[test]
fn more_than_the_sockets_hold_flows_both_ways_at_once() {
    let node = load(&Authority::new(), "a", Role::Node);
    let data = Vec::from_iter(0..251).repeat(50_000);
    let (dialler, accepter) = meet(&node, &node, &data);
    assert!(dialler.unwrap().0 == data && accepter.unwrap().0 == data);
}

#[test]
fn an_expired_certificate_is_named_on_both_sides() {
    let ca = Authority::new();
    let good = load(&ca, "good", Role::Node);
    let brief = Tls::load(ca.issue_own("quorate-node", SystemTime::now() + Duration::from_secs(4))).unwrap();
    while let Ok(left) = (brief.expires() + Duration::from_secs(1)).duration_since(SystemTime::now()) {
        thread::sleep(left);
    }
    let (holder, checker) = meet(&brief, &good, HELLO);
    assert_refused(holder, &["refused our certificate as expired"]);
    assert_refused(checker, &["peer's certificate expired at"]);
    let (checker, holder) = meet(&good, &brief, HELLO);
    assert_refused(holder, &["refused our certificate as expired"]);
    assert_refused(checker, &["peer's certificate expired at"]);
}

#[test]
fn a_foreign_certificate_is_named_on_both_sides_until_its_ca_is_trusted() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let (server, stranger) = (load(&ours, "a", Role::Node), load(&theirs, "b", Role::Node));
    let (checker, holder) = meet(&stranger, &server, HELLO);
    assert_refused(checker, &["peer's certificate is foreign"]);
    assert_refused(holder, &["refused our certificate as foreign"]);

    let both = [&ours, &theirs].map(|ca| fs::read_to_string(ca.path("ca/ca.pem")).unwrap()).concat();
    fs::write(theirs.path("b/ca.pem"), both).unwrap();
    assert!(stranger.reload_if_changed().unwrap());
    let (holder, checker) = meet(&stranger, &server, HELLO);
    assert_refused(checker, &["peer's certificate is foreign"]);
    assert_refused(holder, &["refused our certificate as foreign"]);

    issue_node("a", &[], theirs.path("ca"), ours.path("a")).unwrap();
    assert!(server.reload_if_changed().unwrap());
    assert_eq!(meet(&stranger, &server, HELLO).0.unwrap().0, HELLO);
    assert_eq!(meet(&server, &stranger, HELLO).0.unwrap().0, HELLO);
}

#[test]
fn a_client_cannot_pose_as_a_server() {
    let ca = Authority::new();
    let node = load(&ca, "a", Role::Node);
    // The second has no limit on its use, so that only the role stands in its way.
    for impostor in [ca.issue("admin", Role::Admin), ca.issue_own("quorate-admin", crate::certs::tomorrow())] {
        let (checker, holder) = meet(&node, &Tls::load(impostor).unwrap(), HELLO);
        assert_refused(checker, &["peer's certificate", "node"]);
        assert_refused(holder, &["refused our certificate for its role"]);
    }
}

/// Dials as an HTTPS client would, checking the host's name, and gives what the server makes of it.
fn visit(ca: &Authority, own: Option<&std::path::Path>) -> Outcome {
    let server = load(ca, "server", Role::Node);
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca.path("ca/ca.pem")).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(server.client_config().crypto_provider().clone());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match own {
        None => builder.with_no_client_auth(),
        Some(dir) => {
            let chain = vec![PemObject::from_pem_file(dir.join("cert.pem")).unwrap()];
            builder.with_client_auth_cert(chain, PemObject::from_pem_file(dir.join("key.pem")).unwrap()).unwrap()
        }
    };
    let (mut dialled, accepted) = sockets();
    let accepter = thread::spawn(move || exchange(server.accept(), accepted, HELLO));
    let mut connection = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    assert_refused(rustls::Stream::new(&mut connection, &mut dialled).read(&mut [0]), &["fatal alert"]);
    accepter.join().unwrap()
}

#[test]
fn a_missing_certificate_or_role_is_named() {
    let ca = Authority::new();
    assert_refused(visit(&ca, None), &["certificate is missing"]);
    assert_refused(visit(&ca, Some(&ca.issue_own("admin", crate::certs::tomorrow()))), &["lacks the role"]);
}

#[test]
fn a_plain_dialler_is_named_and_gets_an_alert() {
    let server = load(&Authority::new(), "a", Role::Node);
    let (mut dialled, accepted) = sockets();
    dialled.write_all(HELLO).unwrap();
    assert_refused(exchange(server.accept(), accepted, HELLO), &["peer speaks plaintext"]);
    let mut answer = [0; 2];
    dialled.read_exact(&mut answer).unwrap();
    assert_eq!(answer, [0x15, 0x03]);
}

#[test]
fn a_plain_server_is_named_whether_or_not_it_answers() {
    let dialler = load(&Authority::new(), "a", Role::Read);
    for (answer, words) in [(HELLO, "peer speaks plaintext"), (b"", "if it speaks plaintext")] {
        let (dialled, mut accepted) = sockets();
        accepted.write_all(answer).unwrap();
        drop(accepted);
        assert_refused(exchange(dialler.connect(dialled.peer_addr().unwrap()), dialled, HELLO), &[words]);
    }
}

#[test]
fn a_probe_that_says_nothing_is_a_plain_close() {
    let (dialled, accepted) = sockets();
    drop(dialled);
    let server = load(&Authority::new(), "a", Role::Node);
    assert_eq!(exchange(server.accept(), accepted, HELLO).unwrap(), (Vec::new(), None));
}
