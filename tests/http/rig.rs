//! Servers with HTTP on, and a client that holds every answer to the OpenAPI document.

use crate::openapi;
use quorate::Server;
use quorate::testing::LocalCluster;
use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use ureq::http::{HeaderMap, Request, Response};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn servers(count: usize) -> LocalCluster {
    LocalCluster::start_with(count, |_, config| Ok(Server::builder(config.http_port(0)).http())).unwrap()
}

pub fn web(local: &LocalCluster, index: usize) -> Web {
    Web(local.server(index).http_address().unwrap())
}

#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[derive(Clone, Copy)]
pub struct Web(pub SocketAddr);

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Web {
    pub fn url(self, path: &str) -> String {
        format!("http://{}{path}", self.0)
    }

    /// `line` is the method and the path.
    pub fn call(self, line: &str) -> Reply {
        self.send(line, "")
    }

    pub fn send(self, line: &str, body: impl AsRef<[u8]>) -> Reply {
        self.with_headers(line, &[], body)
    }

    pub fn with_headers(self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Reply {
        let (head, stream) = self.open(line, headers, body.as_ref()).into_parts();
        let mut reply = Reply { status: head.status.as_u16(), headers: head.headers, body: Vec::new() };
        stream.into_reader().read_to_end(&mut reply.body).unwrap();
        openapi::check_reply(line, &reply);
        reply
    }

    pub fn stream(self, path: &str, last_id: Option<&str>) -> Stream {
        let line = format!("GET {path}");
        let response = self.open(&line, last_id.map(|id| ("last-event-id", id)).as_slice(), b"");
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Stream { reader: Box::new(BufReader::new(response.into_body().into_reader())), line, id: String::new() }
    }

    pub fn lease(self, length: &str) -> String {
        self.call(&format!("POST /_leases?ttl={length}")).ok()["lease"].as_str().unwrap().into()
    }

    /// Sends these very bytes, and leaves the connection open.
    pub fn raw(self, request: impl AsRef<[u8]>) -> TcpStream {
        let mut socket = TcpStream::connect(self.0).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(request.as_ref()).unwrap();
        socket
    }

    fn open(self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Response<ureq::Body> {
        let (method, path) = line.split_once(' ').unwrap();
        // The default time-out is too short for a busy machine.
        let patience = if path.contains('?') { "&timeout=50s" } else { "?timeout=50s" };
        let patience = if openapi::has_timeout(line) && !path.contains("timeout") { patience } else { "" };
        let request = Request::builder().method(method).uri(self.url(path) + patience);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let sent =
            if body.is_empty() { agent.run(request.body(()).unwrap()) } else { agent.run(request.body(body).unwrap()) };
        sent.unwrap()
    }
}

pub fn status_line(socket: &TcpStream) -> String {
    BufReader::new(socket).lines().next().unwrap().unwrap()
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        self.json()
    }

    /// Gives the `error`, whose reason must have the words.
    #[track_caller]
    pub fn refused(&self, status: u16, words: &str) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        let body = self.json();
        assert!(body["outcome"] == "refused" && body["error"]["reason"].as_str().unwrap().contains(words), "{body}");
        body["error"].clone()
    }
}

pub struct Stream {
    reader: Box<dyn BufRead>,
    line: String,
    /// The id of the last event.
    pub id: String,
}

impl Stream {
    /// The next events, each as its type and its key or name.
    pub fn told(&mut self, count: usize) -> Vec<String> {
        self.take(count).map(|event| brief(&event)).collect()
    }

    pub fn until_synced(&mut self) -> Vec<String> {
        self.map(|event| brief(&event)).take_while(|event| event != "synced").collect()
    }
}

fn brief(event: &Value) -> String {
    Vec::from_iter(["type", "key", "name", "topic"].into_iter().filter_map(|field| event[field].as_str())).join(" ")
}

impl Iterator for Stream {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let mut data = None;
        for line in self.reader.by_ref().lines().map(Result::unwrap) {
            match line.split_once(": ") {
                Some(("id", id)) => self.id = id.into(),
                Some(("data", json)) => data = Some(serde_json::from_str(json).unwrap()),
                _ if line.is_empty() && data.is_some() => break,
                _ => {}
            }
        }
        data.inspect(|event| openapi::check_event(&self.line, event))
    }
}
