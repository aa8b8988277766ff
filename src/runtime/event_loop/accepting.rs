//! The loop's work on a listener: accepting, and keeping strangers and callers within their limits.

use super::super::clock;
use super::super::connection::{Connection, Stage};
use super::super::listener::{HANDSHAKE_LIMIT, Listener};
use super::super::stream::Stream;
use super::Loop;
use super::sockets::invalid;
use crate::protocol::{ConnId, Input};
use crate::state::{Reason, Time};
use crate::wire::{FrameLimit, Message};
use std::io::{self, ErrorKind};
use std::time::Duration;

const ACCEPTS_PER_TURN: usize = 128;

impl Loop {
    fn listener(&mut self, id: u64) -> Option<&mut Listener> {
        self.guests.get_mut(&id)?.listener.as_mut()
    }

    pub(super) fn accept(&mut self, id: u64) {
        self.stir(id);
        for _ in 0..ACCEPTS_PER_TURN {
            let Some(guest) = self.guests.get_mut(&id) else { return };
            let Some(listener) = &mut guest.listener else { return };
            // Unless the queue turns out to be empty, there is more to do in the next turn.
            listener.retry_at = clock::now();
            let (socket, address) = match listener.socket.accept() {
                Ok(accepted) => accepted,
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return listener.retry_at = Time::NEVER,
                Err(error) => {
                    log::warn!("[{}] can't accept connections: {error}", guest.name.escape_debug());
                    return listener.retry_at = listener.retry_at + Duration::from_millis(250);
                }
            };
            let (conn, deadline) = (ConnId::accepted(listener.accepted), listener.retry_at + HANDSHAKE_LIMIT);
            listener.accepted += 1;
            let connection = Stream::new(socket, &guest.security, None)
                .map(|stream| Connection::new(stream, id, conn, address, Stage::Unannounced));
            if connection.and_then(|connection| self.add(connection)).is_ok() {
                self.listener(id).map(|listener| listener.strangers.insert(conn, deadline));
                self.drop_strangers(id);
            }
        }
    }

    pub(super) fn check_listener(&mut self, id: u64) {
        let Some(listener) = self.listener(id).filter(|listener| listener.deadline() < Time::NEVER) else { return };
        if listener.retry_at <= clock::now() {
            self.accept(id);
        }
        self.drop_strangers(id);
    }

    fn drop_strangers(&mut self, id: u64) {
        while let Some(guest) = self.guests.get_mut(&id)
            && let Some(listener) = &mut guest.listener
            && let Some((conn, &deadline)) = listener.strangers.first_key_value()
        {
            let why = if listener.strangers.len() > listener.limits.strangers {
                "too many connections have yet to send a handshake".into()
            } else if clock::now() >= deadline {
                format!(
                    "it sent no whole handshake in {HANDSHAKE_LIMIT:?}, so it is probably not a Quorate node or client"
                )
            } else {
                return;
            };
            let place = guest.connections[conn];
            self.lose(place, &invalid(why));
        }
    }

    /// Tells the machine of a connection whose first message has come.
    pub(super) fn announce(&mut self, place: usize, first: &Message) -> io::Result<()> {
        let connection = &mut self.connections[place];
        let Some(guest) = self.guests.get_mut(&connection.guest) else { return Ok(()) };
        let Some(listener) = &mut guest.listener else { return Ok(()) };
        let is_caller = matches!(first, Message::HandshakeRequest(greeting) if greeting.server.is_none());
        if is_caller && listener.callers >= listener.limits.callers {
            let limit = listener.limits.callers;
            let why =
                format!("the server has its limit of {limit} callers; raise transport.max_connections and ulimit -n");
            connection.send(Message::Refused(Reason::Busy.because(&why)));
            return Err(invalid(why));
        }
        listener.strangers.remove(&connection.id);
        (connection.stage, connection.is_held) = (Stage::Accepted, true);
        self.newcomers.push(place);
        let accepted =
            Input::Accepted { conn: connection.id, from: connection.address, access: connection.stream.access() };
        guest.machine.handle(clock::now(), accepted);
        Ok(())
    }

    pub(super) fn release_newcomers(&mut self) {
        while let Some(place) = self.newcomers.pop() {
            if self.connections.get_mut(place).is_some_and(|it| std::mem::take(&mut it.is_held)) {
                self.mark_dirty(place);
            }
        }
    }

    /// A caller's unfinished frame has changed its size.
    pub(super) fn account(&mut self, id: u64, before: usize, after: usize) -> io::Result<()> {
        let Some(listener) = self.listener(id) else { return Ok(()) };
        listener.unfinished_bytes = listener.unfinished_bytes + after - before;
        if listener.unfinished_bytes > listener.limits.unfinished_bytes && after > FrameLimit::BeforeHandshake as usize
        {
            return Err(invalid("callers' unfinished frames are over transport.max_bytes_in_flight"));
        }
        Ok(())
    }
}
