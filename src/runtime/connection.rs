//! One connection's buffers.

use super::stream::Stream;
use crate::protocol::ConnId;
use crate::wire::{Decoder, FrameLimit, HELLO, Message, encode_frame};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

/// Messages beyond this stay unencoded until the socket takes more, so a value sent to many is held only once.
const ENCODED_BYTES: usize = 256 << 10;
/// A caller with this much unread is not read from either.
const PAUSE_WEIGHT: usize = 16 << 20;
/// A peer with this many messages unread is dropped.
const MAX_QUEUED: usize = 1 << 18;
/// What an idle connection keeps of its buffer.
const KEPT_BYTES: usize = 4 << 10;

pub struct Connection {
    pub stream: Stream,
    pub guest: u64,
    pub id: ConnId,
    pub address: SocketAddr,
    pub decoder: Decoder,
    pub stage: Stage,
    /// Whether it is in the loop's list of those to write.
    pub is_dirty: bool,
    /// Whether it is not to be written until the end of this turn.
    pub is_held: bool,
    /// Whether reading stopped with bytes left in the socket.
    pub has_unread: bool,
    /// Whether the peer has hung up, so that reading must go on to the end.
    pub is_ending: bool,
    out: Vec<u8>,
    written: usize,
    queue: VecDeque<Message>,
    queued_weight: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Dialling,
    Dialled,
    /// Accepted, and its machine has yet to hear of it.
    Unannounced,
    Accepted,
}

impl Connection {
    pub fn new(stream: Stream, guest: u64, id: ConnId, address: SocketAddr, stage: Stage) -> Self {
        let (decoder, out, queue) = (Decoder::default(), HELLO.to_vec(), VecDeque::new());
        let (is_dirty, has_unread, is_ending) = (false, false, false);
        Self {
            stream,
            guest,
            id,
            address,
            decoder,
            stage,
            is_dirty,
            is_held: false,
            has_unread,
            is_ending,
            out,
            written: 0,
            queue,
            queued_weight: 0,
        }
    }

    pub fn send(&mut self, message: Message) {
        if self.queue.is_empty() && self.out.len() < ENCODED_BYTES {
            return encode_frame(&message, &mut self.out);
        }
        self.queued_weight += message.weight();
        self.queue.push_back(message);
    }

    /// Writes as much as the socket takes.
    pub fn write(&mut self) -> io::Result<()> {
        if self.queue.len() > MAX_QUEUED {
            return Err(io::Error::other("it does not read what it is sent"));
        }
        match self.stage {
            Stage::Dialling => Ok(()),
            _ => self.write_all().or_else(|error| match error.kind() {
                // The peer's last words may still be waiting, and reading reports the end after them.
                ErrorKind::WouldBlock | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ok(()),
                _ => Err(error),
            }),
        }
    }

    fn write_all(&mut self) -> io::Result<()> {
        loop {
            while self.written < self.out.len() {
                match self.stream.write(&self.out[self.written..]) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    count => self.written += count?,
                }
            }
            if self.out.is_empty() && self.queue.is_empty() {
                return self.stream.flush();
            }
            if self.queue.is_empty() {
                // A busy connection keeps its buffer. The next small message gives it back.
                let kept = KEPT_BYTES.max(2 * self.out.len()).min(2 * ENCODED_BYTES);
                self.written = 0;
                self.out.clear();
                if self.out.capacity() > 4 * kept {
                    (self.out, self.queue) = (Vec::new(), VecDeque::new());
                }
                return self.stream.flush();
            }
            self.written = 0;
            self.out.clear();
            while self.out.len() < ENCODED_BYTES
                && let Some(message) = self.queue.pop_front()
            {
                self.queued_weight -= message.weight();
                encode_frame(&message, &mut self.out);
            }
        }
    }

    pub fn is_caller(&self) -> bool {
        self.decoder.limit == FrameLimit::FromCaller
    }

    /// Servers are never paused: they bound what they send each other, and two paused ones would wait for ever.
    pub fn is_paused(&self) -> bool {
        self.is_caller() && self.queued_weight > PAUSE_WEIGHT && !self.is_ending
    }

    /// Says whether a dial has succeeded by now.
    pub fn finish_dial(&mut self) -> io::Result<bool> {
        if let Some(error) = self.stream.socket.take_error()? {
            return Err(error);
        }
        match self.stream.socket.peer_addr() {
            Ok(peer) if peer == self.stream.socket.local_addr()? => return Err(ErrorKind::ConnectionRefused.into()),
            Ok(_) => self.stage = Stage::Dialled,
            Err(error) if error.kind() != ErrorKind::NotConnected || self.is_ending => return Err(error),
            Err(_) => {}
        }
        Ok(self.stage == Stage::Dialled)
    }
}
