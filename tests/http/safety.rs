use crate::rig::{Web, eventually, servers, status_line, web};
use quorate::Server;
use quorate::certs::{self, Role};
use quorate::testing::LocalCluster;
use std::io::{Read, Write};
use std::process::Command;

#[test]
fn other_origins_and_names_can_neither_read_nor_write() {
    let local = servers(1);
    let web = web(&local, 0);
    let (port, own) = (web.0.port(), web.url(""));
    let rebound = [("host", &*format!("page.example:{port}")), ("origin", &format!("http://page.example:{port}"))];
    for (headers, words) in [
        (&[("origin", "http://page.example")][..], "another origin"),
        (&[("origin", "null")], "another origin"),
        (&[("origin", "http://127.0.0.1:1")], "another origin"),
        (&[("origin", "http://localhost")], "another origin"),
        (&[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "script")], "another origin"),
        (&[("sec-fetch-site", "same-site"), ("sec-fetch-dest", "iframe")], "another origin"),
        (&[("host", "localhost.example")], "http.allowed_hosts"),
        (&[("host", "127.0.0.1.example")], "http.allowed_hosts"),
        (&rebound, "http.allowed_hosts"),
    ] {
        for line in ["PUT /_kv/a", "GET /_kv?prefix", "GET /_cluster/state", "PUT /index", "GET /_ui", "GET /metrics"] {
            web.with_headers(line, headers, "").refused(403, words);
        }
    }
    web.call("GET /_kv/a").refused(404, "");
    for host in ["localhost", "LocalHost:1", "localhost.", "127.0.0.1", "[::1]", "[::1]:4847"] {
        web.with_headers("PUT /_kv/a", &[("host", host)], "").ok();
    }
    web.with_headers("PUT /_kv/a", &[("origin", &own)], "").ok();
    let link = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
    assert_eq!(web.with_headers("GET /_ui", &link, "").status, 200);
}

#[test]
fn what_is_too_large_is_refused_at_once() {
    let local = servers(1);
    let web = web(&local, 0);
    web.send("PUT /_kv/a", vec![1; 1 << 20]).ok();
    assert_eq!(web.call("GET /_kv/a").body, vec![1; 1 << 20]);
    web.send("PUT /_kv/a", vec![0; (1 << 20) + 1]).refused(413, "1 MiB");
    web.send("POST /_txn", vec![b' '; 17 << 20]).refused(413, "16 MiB");

    let start = "PUT /_kv/a HTTP/1.1\r\nhost: localhost\r\n";
    assert!(status_line(&web.raw(format!("{start}content-length: 99999999999\r\n\r\n"))).contains("413"));
    let chunk = format!("80000\r\n{}\r\n", "x".repeat(0x80000));
    assert!(
        status_line(&web.raw(format!("{start}transfer-encoding: chunked\r\n\r\n{}", chunk.repeat(3)))).contains("413")
    );
    assert!(status_line(&web.raw(format!("{start}filler: {}\r\n\r\n", "x".repeat(40_000)))).contains("431"));
    assert!(status_line(&web.raw("\0\0GG\r\n\r\n")).contains("400"));
    assert_eq!(web.call("GET /_kv/a").body[0], 1);
}

#[test]
fn slow_clients_hold_up_no_one_and_are_dropped() {
    let local = servers(1);
    let web = web(&local, 0);
    let mut no_head = web.raw("PUT /_kv/a HTTP/1.1\r\n");
    let no_body = web.raw("PUT /_kv/a HTTP/1.1\r\ncontent-length: 2\r\n\r\nx");
    let no_reader = web.raw("GET /_watch HTTP/1.1\r\n\r\n");
    assert!(status_line(&no_reader).contains("200"));
    for _ in 0..24 {
        web.send("PUT /_kv/bulk", vec![b'x'; 1 << 20]).ok();
    }
    assert!(status_line(&no_body).contains("408"));
    assert_eq!(no_head.read(&mut [0]).unwrap(), 0);
    web.call("GET /_kv/a").refused(404, "");
    if cfg!(target_os = "linux") {
        let is_alone = || web.call("GET /metrics").text().contains("\nquorate_http_connections 1\n");
        eventually("the stream that is not read is dropped", || is_alone().then_some(()));
    }
}

#[test]
#[cfg(feature = "cli")]
fn streams_and_connections_are_bounded_by_the_descriptors() {
    let server = crate::lifecycle::Process::start("ulimit -n 256;", &["http.port=0"]);
    let (web, request) = (server.web, "GET /_watch HTTP/1.1\r\n\r\n");
    let streams = Vec::from_iter((0..16).map(|_| web.raw(request)));
    assert!(streams.iter().all(|stream| status_line(stream).contains("200")));
    web.call("GET /_events").refused(503, "16 streams");
    web.call("PUT /_kv/a").ok();
    let idle = Vec::from_iter((0..40).map(|_| web.raw("")));
    assert!(status_line(&idle[39]).contains("503"));
    drop((streams, idle));
    let is_served = |mut socket: std::net::TcpStream| {
        let mut start = [0; 12];
        socket.write_all(request.as_bytes()).and_then(|()| socket.read_exact(&mut start)).is_ok()
            && start.ends_with(b"200")
    };
    eventually("there is room again", || is_served(web.raw("")).then_some(()));
}

#[test]
fn with_certificates_http_is_tls_with_the_same_roles() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    ["ca", "other-ca"].into_iter().for_each(|ca| certs::init_ca(at(ca)).unwrap());
    certs::issue_node("n0", &[], at("ca"), at("node")).unwrap();
    certs::issue_client("stranger", Role::Admin, at("other-ca"), at("stranger")).unwrap();
    for role in [Role::Read, Role::Write, Role::Admin] {
        certs::issue_client("client", role, at("ca"), at(&role.to_string())).unwrap();
    }
    let node = at("node");
    let start = move |_, config: quorate::Config| {
        Ok(Server::builder(config.http_port(0).set("security.certs", node.display())?).http())
    };
    let local = LocalCluster::start_with(1, start).unwrap();
    let Web(address) = web(&local, 0);
    let status = |scheme: &str, who: &str, line: &str| {
        let ((method, path), mut curl) = (line.split_once(' ').unwrap(), Command::new("curl"));
        curl.args(["-s", "--noproxy", "*", "-m", "60", "-o", "/dev/null", "-w", "%{http_code}", "-X", method]);
        curl.arg("--cacert").arg(at("ca/ca.pem")).arg(format!("{scheme}://{address}{path}"));
        if !who.is_empty() {
            curl.arg("--cert").arg(at(who).join("cert.pem")).arg("--key").arg(at(who).join("key.pem"));
        }
        String::from_utf8(curl.output().unwrap().stdout).unwrap()
    };
    for (line, expected) in [
        ("GET /_ready", ["000", "000", "200", "200", "200"]),
        ("GET /_ui/overview", ["000", "000", "200", "200", "200"]),
        ("PUT /_kv/a", ["000", "000", "403", "200", "200"]),
        ("POST /_leases", ["000", "000", "403", "200", "200"]),
        ("POST /_events/a", ["000", "000", "403", "200", "200"]),
        ("POST /_leases/999/_revoke", ["000", "000", "403", "403", "404"]),
    ] {
        assert_eq!(
            ["", "stranger", "read", "write", "admin"].map(|who| status("https", who, line)),
            expected,
            "{line}"
        );
    }
    Web(address).call("GET /_ready").refused(400, "use https://");
}
