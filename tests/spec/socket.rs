//! A bare connection that speaks the protocol.

use crate::decode;
use quorate::wire::{HELLO, Message};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// No one waits this long unless something is wrong.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Reads the hello if this is the first read, and otherwise one frame.
pub fn read_unit(mut from: &TcpStream, is_first: bool) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 4];
    from.read_exact(&mut bytes)?;
    if !is_first {
        bytes.resize(8 + u32::from_be_bytes(bytes[..].try_into().unwrap()) as usize, 0);
        from.read_exact(&mut bytes[4..])?;
    }
    Ok(bytes)
}

pub struct Socket {
    stream: TcpStream,
    is_greeted: bool,
}

impl Socket {
    pub fn dial(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, is_greeted: false }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    pub fn receive(&mut self) -> io::Result<Message> {
        if !std::mem::replace(&mut self.is_greeted, true) {
            assert_eq!(read_unit(&self.stream, true)?, HELLO);
        }
        Ok(decode([&HELLO, &read_unit(&self.stream, false)?[..]]).unwrap().remove(0))
    }
}
