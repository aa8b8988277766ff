//! Sockets that the tests drive byte by byte.

use crate::harness::PATIENCE;
use quorate::wire::{Decoder, Greeting, HELLO, Message, PROTOCOL, encode_frame};
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

pub struct Raw {
    pub socket: TcpStream,
    decoder: Decoder,
}

pub fn greeting() -> Greeting {
    Greeting { protocol: PROTOCOL, cluster_name: None, cluster_uuid: None, server: None, uptime: None }
}

/// The hello and a first message.
pub fn opening(message: &Message) -> Vec<u8> {
    let mut bytes = HELLO.to_vec();
    encode_frame(message, &mut bytes);
    bytes
}

impl Raw {
    pub fn send(address: SocketAddr, bytes: &[u8]) -> Self {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        Self { socket, decoder: Decoder::default() }
    }

    /// Gives the answer too.
    pub fn greet(address: SocketAddr, greeting: Greeting) -> (Self, Message) {
        let mut raw = Self::send(address, &opening(&Message::HandshakeRequest(Box::new(greeting))));
        let answer = raw.receive();
        (raw, answer)
    }

    fn receive(&mut self) -> Message {
        let mut byte = [0];
        loop {
            self.socket.read_exact(&mut byte).unwrap();
            if let Some(message) = self.decoder.next(&mut &byte[..]).unwrap() {
                return message;
            }
        }
    }

    pub fn ping(&mut self) {
        self.socket.write_all(&opening(&Message::Ping)[HELLO.len()..]).unwrap();
        while !matches!(self.receive(), Message::Pong) {}
    }

    /// How the server's log names this socket.
    pub fn label(&self) -> String {
        format!("from {}:", self.socket.local_addr().unwrap())
    }

    #[track_caller]
    pub fn wait_for_close(&mut self) {
        let end = self.socket.read_to_end(&mut Vec::new());
        assert!(end.is_ok() || end.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset), "it stayed open");
    }
}

/// Listens, sends these bytes to each who dials, and leaves the closing to them.
pub fn answering(bytes: Vec<u8>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            socket.write_all(&bytes).ok();
            std::thread::spawn(move || std::io::copy(&mut socket, &mut std::io::sink()));
        }
    });
    address
}
