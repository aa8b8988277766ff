//! TCP proxies that note each frame before they pass it on.

use crate::socket::{PATIENCE, read_unit};
use crate::trace::Line;
use quorate::wire::Message;
use std::io::Write;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread;

/// What has passed through some proxies, in one order.
#[derive(Clone, Default)]
pub struct Recording(Arc<(Mutex<Vec<Line>>, Condvar)>);

pub struct Proxy {
    pub address: SocketAddr,
    /// Where the server listens. Connections wait until that is known.
    pub target: Arc<OnceLock<SocketAddr>>,
}

impl Recording {
    /// Its connections are named `NAME.1`, `NAME.2` and so on.
    pub fn proxy(&self, name: &'static str) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy { address: listener.local_addr().unwrap(), target: Arc::default() };
        let (recording, target) = (self.clone(), proxy.target.clone());
        thread::spawn(move || {
            for (dialler, number) in listener.incoming().flatten().zip(1..) {
                let Ok(server) = TcpStream::connect(target.wait()) else { continue };
                for (from, to, from_dialler) in [(&dialler, &server, true), (&server, &dialler, false)] {
                    let line = Line { connection: format!("{name}.{number}"), from_dialler, bytes: Vec::new() };
                    let (recording, from, to) = (recording.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || recording.relay(&from, &to, line));
                }
            }
        });
        proxy
    }

    fn relay(&self, from: &TcpStream, mut to: &TcpStream, mut line: Line) {
        to.set_nodelay(true).ok();
        while let Ok(bytes) = read_unit(from, line.bytes.is_empty()) {
            line.bytes = bytes;
            self.0.0.lock().unwrap().push(line.clone());
            self.0.1.notify_all();
            if to.write_all(&line.bytes).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Write).ok();
    }

    /// Waits until this many such messages have passed.
    #[track_caller]
    pub fn wait_for(&self, count: usize, wanted: impl Fn(&Message) -> bool) {
        let is_short = |lines: &mut Vec<Line>| lines.iter().filter_map(Line::message).filter(&wanted).count() < count;
        let (lines, wait) = self.0.1.wait_timeout_while(self.0.0.lock().unwrap(), PATIENCE, is_short).unwrap();
        assert!(
            !wait.timed_out(),
            "only these passed: {:?}",
            lines.iter().filter_map(Line::message).collect::<Vec<_>>()
        );
    }

    /// The connections so far on which such a message has passed, each with its dialler's name before its own.
    pub fn connections_with(&self, wanted: impl Fn(&Message) -> bool) -> Vec<Line> {
        let lines = self.0.0.lock().unwrap().clone();
        let named = |line: &Line| {
            let own = lines.iter().filter(|other| other.connection == line.connection);
            let messages: Vec<_> = own.filter_map(Line::message).collect();
            let Message::HandshakeRequest(greeting) = messages.first()? else { return None };
            let dialler = greeting.server.as_ref().map_or("cli", |server| &server.name);
            let connection = format!("{dialler}-{}", line.connection);
            messages.iter().any(&wanted).then(|| Line { connection, ..line.clone() })
        };
        lines.iter().filter_map(named).collect()
    }
}
