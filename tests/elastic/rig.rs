//! A cluster that serves HTTP, and a plain client for it.

use quorate::testing::LocalCluster;
use quorate::{Config, Server};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);
pub const JSON: &str = "Content-Type: application/json\r\n";

/// Servers `n0`, `n1` and so on, in zones `z0`, `z1` and so on.
pub struct Rig(pub LocalCluster);

impl Rig {
    /// Its servers start every copy that they are given.
    pub fn start(count: usize) -> Self {
        let rig = Self::idle(count, |config| config);
        (0..count).for_each(|number| rig.host_copies(number));
        rig
    }

    pub fn idle(count: usize, more: impl Fn(Config) -> Config + Send + Sync + 'static) -> Self {
        let local = LocalCluster::start_with(count, move |number, config| {
            Ok(Server::builder(more(config.http_port(0).set("node.attr.zone", format!("z{number}"))?)).http())
        });
        Self(local.unwrap())
    }

    pub fn host_copies(&self, number: usize) {
        self.0.server(number).start_copies_without_data().unwrap();
    }

    pub fn http(&self, number: usize) -> Http {
        Http(self.0.server(number).http_address().unwrap())
    }

    pub fn id(&self, number: usize) -> String {
        self.0.server(number).id().to_string()
    }
}

#[derive(Clone, Copy)]
pub struct Http(pub SocketAddr);

impl Http {
    pub fn connect(self) -> TcpStream {
        let stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// `request` is a method and a path.
    pub fn raw(self, request: &str, headers: &str, body: &str) -> Reply {
        exchange(self.connect(), request, headers, body)
    }

    pub fn ask(self, request: &str) -> Reply {
        self.raw(request, "", "")
    }

    pub fn send(self, request: &str, body: Value) -> Reply {
        self.raw(request, JSON, &body.to_string())
    }

    #[track_caller]
    pub fn json(self, path: &str) -> Value {
        self.ask(&format!("GET {path}")).ok()
    }

    #[track_caller]
    pub fn text(self, path: &str) -> String {
        let reply = self.ask(&format!("GET {path}"));
        assert_eq!((reply.status, reply.header("content-type")), (200, "text/plain; charset=UTF-8"), "{reply:?}");
        reply.body
    }

    #[track_caller]
    pub fn create(self, name: &str, shards: u32, replicas: u32) {
        let settings = json!({ "settings": { "number_of_shards": shards, "number_of_replicas": replicas } });
        let created = self.send(&format!("PUT /{name}"), settings).ok();
        assert_eq!(created, json!({ "acknowledged": true, "shards_acknowledged": true, "index": name }));
    }

    #[track_caller]
    pub fn settle(self, colour: &str) {
        let calm = "wait_for_no_relocating_shards&wait_for_no_initializing_shards";
        self.json(&format!("/_cluster/health?wait_for_status={colour}&{calm}"));
    }

    #[track_caller]
    pub fn until(self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let start = Instant::now();
        loop {
            match self.json(path) {
                answer if holds(&answer) => return answer,
                answer => assert!(start.elapsed() < PATIENCE, "{path} still gives {answer}"),
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

pub fn exchange(mut stream: impl Read + Write, request: &str, headers: &str, body: &str) -> Reply {
    let head = format!("{request} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}");
    stream.write_all(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }

    #[track_caller]
    pub fn with_status(&self, status: u16) -> Value {
        assert_eq!((self.status, self.header("content-type")), (status, "application/json; charset=UTF-8"), "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.with_status(200)
    }

    /// Gives the error, after checking the form that all of them have.
    #[track_caller]
    pub fn fails(&self, status: u16, kind: &str) -> Value {
        let body = self.with_status(status);
        let error = &body["error"];
        assert!(body["status"] == status && error["type"] == kind && error["root_cause"][0]["type"] == kind, "{body}");
        error.clone()
    }

    #[track_caller]
    pub fn refuses(&self, naming: &str) {
        let error = self.fails(400, "illegal_argument_exception");
        assert!(error["reason"].as_str().unwrap().contains(naming), "{error}");
    }
}

pub fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}
