//! The loop's work on connections: dialling, reading, writing and closing.

use super::super::clock;
use super::super::connection::{Connection, Stage};
use super::super::mailbox::Mail;
use super::super::stream::Stream;
use super::Loop;
use crate::protocol::{ConnId, Input};
use crate::state::{Printable, Reason};
use crate::wire::{FrameError, FrameLimit, Message};
use mio::event::Event;
use mio::{Interest, Token};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

/// How much of one connection is read in a turn, so that it can't hold up the others.
const BYTES_PER_TURN: usize = 1 << 20;
const COMPLAINTS_PER_SECOND: u32 = 50;

impl Loop {
    pub(super) fn dial(&mut self, id: u64, conn: ConnId, address: SocketAddr) {
        let Some(guest) = self.guests.get(&id) else { return };
        let stream = match guest.blocked.contains(&address) {
            true => Err(ErrorKind::HostUnreachable.into()),
            false => Stream::dial(address, &guest.security),
        };
        let added = stream.and_then(|stream| {
            let mut connection = Connection::new(stream, id, conn, address, Stage::Dialling);
            // On one machine it is done already.
            connection.finish_dial()?;
            self.add(connection)
        });
        if let Err(error) = added {
            self.handle.address(id).post(Mail::Input(Input::Closed(conn, describe(&error).into())));
        }
    }

    pub(super) fn add(&mut self, mut connection: Connection) -> io::Result<usize> {
        let (place, interest) = (self.connections.vacant_key(), Interest::READABLE | Interest::WRITABLE);
        self.registry.register(&mut connection.stream.socket, Token(place), interest)?;
        self.guests.get_mut(&connection.guest).map(|guest| guest.connections.insert(connection.id, place));
        Ok(self.connections.insert(connection))
    }

    pub(super) fn note(&mut self, place: usize, event: &Event) {
        let Some(connection) = self.connections.get_mut(place) else { return };
        connection.is_ending |= event.is_read_closed() || event.is_error();
        if event.is_readable() || connection.is_ending || connection.stage == Stage::Dialling {
            connection.has_unread = true;
            self.readable.push(place);
        }
        // With TLS, a read can unblock a write too.
        self.mark_dirty(place);
    }

    pub(super) fn mark_dirty(&mut self, place: usize) {
        if !std::mem::replace(&mut self.connections[place].is_dirty, true) {
            self.dirty.push(place);
        }
    }

    pub(super) fn read_all(&mut self) {
        let mut buffer = std::mem::take(&mut self.read_buffer);
        for place in std::mem::take(&mut self.readable) {
            let Some(connection) = self.connections.get_mut(place).filter(|it| it.has_unread) else { continue };
            let owner = (connection.guest, connection.id);
            if let Err(error) = self.read(place, owner, &mut buffer) {
                self.lose(place, &error);
            }
        }
        self.read_buffer = buffer;
    }

    /// The machine may close the connection after any message, and another may then take its place.
    fn still(&mut self, place: usize, owner: (u64, ConnId)) -> Option<&mut Connection> {
        self.connections.get_mut(place).filter(|connection| (connection.guest, connection.id) == owner)
    }

    fn read(&mut self, place: usize, owner: (u64, ConnId), buffer: &mut [u8]) -> io::Result<()> {
        let mut total = 0;
        while let Some(connection) = self.still(place, owner).filter(|it| it.has_unread && !it.is_paused()) {
            if total >= BYTES_PER_TURN {
                self.readable.push(place);
                break;
            }
            if connection.stage == Stage::Dialling && !connection.finish_dial()? {
                connection.has_unread = false;
                break;
            }
            match connection.stream.read(buffer) {
                Ok((0, _)) if connection.decoder.unfinished() > 0 => {
                    return Err(invalid("it closed in the middle of a frame"));
                }
                Ok((0, _)) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok((count, is_drained)) => {
                    connection.has_unread = !is_drained || connection.is_ending;
                    total += count;
                    self.deliver(place, owner, &buffer[..count])?;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => connection.has_unread = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn deliver(&mut self, place: usize, owner @ (id, conn): (u64, ConnId), mut bytes: &[u8]) -> io::Result<()> {
        let now = clock::now();
        while let Some(connection) = self.still(place, owner) {
            let (held, is_caller) = (connection.decoder.unfinished(), connection.is_caller());
            let decoded = connection.decoder.next(&mut bytes);
            let (holds, stage, is_ending) = (connection.decoder.unfinished(), connection.stage, connection.is_ending);
            if is_caller && held != holds {
                self.account(id, held, holds)?;
            }
            let Some(message) = decoded.map_err(invalid)? else { break };
            if stage == Stage::Unannounced {
                self.announce(place, &message)?;
            }
            // It may have waited out a pause of this process, and its sender may have joined elsewhere and left since.
            let is_stale = is_ending && is_caller && matches!(message, Message::JoinRequest(_));
            if let Some(guest) = self.guests.get_mut(&id).filter(|_| !is_stale) {
                guest.machine.handle(now, Input::Message(conn, message));
            }
            self.carry_out(id);
        }
        Ok(())
    }

    pub(super) fn write_all(&mut self) {
        while !self.dirty.is_empty() {
            for place in std::mem::take(&mut self.dirty) {
                let Some(connection) = self.connections.get_mut(place).filter(|it| it.is_dirty) else { continue };
                connection.is_dirty = false;
                if connection.is_held {
                    continue;
                }
                let was_paused = connection.is_paused();
                match connection.write() {
                    Ok(()) if was_paused && !connection.is_paused() => self.readable.push(place),
                    Ok(()) => {}
                    Err(error) => self.lose(place, &error),
                }
            }
        }
    }

    pub(super) fn trust(&mut self, place: usize, limit: FrameLimit) {
        let connection = &mut self.connections[place];
        connection.decoder.limit = limit;
        if let Some(listener) = self.guests.get_mut(&connection.guest).and_then(|guest| guest.listener.as_mut()) {
            listener.callers += usize::from(connection.is_caller());
        }
    }

    /// Closes a connection that has ended or is at fault, and tells its machine.
    pub(super) fn lose(&mut self, place: usize, error: &io::Error) {
        let Some(&Connection { guest: id, id: conn, address, stage, .. }) = self.connections.get(place) else { return };
        let (now, why) = (clock::now(), describe(error));
        if error.get_ref().is_some_and(|cause| cause.is::<FrameError>()) {
            self.connections[place].send(Message::Refused(Reason::Invalid.because(&why)));
        }
        self.close(place);
        let Some(guest) = self.guests.get_mut(&id) else { return };
        let is_fault = matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::PermissionDenied | ErrorKind::Other);
        if now > self.complaints.1 {
            self.complaints = (COMPLAINTS_PER_SECOND, now + Duration::from_secs(1));
        }
        // Whoever dials tries again and again, and reports the cause in its own diagnosis.
        if is_fault && matches!(stage, Stage::Unannounced | Stage::Accepted) && self.complaints.0 > 0 {
            self.complaints.0 -= 1;
            log::warn!("[{}] closed the connection from {address}: {}", guest.name.escape_debug(), Printable(&why));
        }
        if stage != Stage::Unannounced {
            guest.machine.handle(now, Input::Closed(conn, why.into()));
            self.carry_out(id);
        }
    }

    pub(super) fn close(&mut self, place: usize) {
        let Some(mut connection) = self.connections.try_remove(place) else { return };
        connection.write().ok();
        self.registry.deregister(&mut connection.stream.socket).ok();
        let Some(guest) = self.guests.get_mut(&connection.guest) else { return };
        guest.connections.remove(&connection.id);
        if let Some(listener) = &mut guest.listener {
            listener.strangers.remove(&connection.id);
            if connection.is_caller() {
                listener.callers -= 1;
                listener.unfinished_bytes -= connection.decoder.unfinished();
            }
        }
    }

    pub(super) fn block(&mut self, id: u64, addresses: Vec<SocketAddr>) {
        let is_cut = |it: &Connection| it.guest == id && addresses.contains(&it.address);
        let cut: Vec<_> =
            self.connections.iter().filter(|(_, it)| is_cut(it)).map(|(place, it)| (place, it.id)).collect();
        self.guests.entry(id).and_modify(|guest| guest.blocked = addresses);
        for (place, conn) in cut {
            if self.still(place, (id, conn)).is_some() {
                self.lose(place, &ErrorKind::HostUnreachable.into());
            }
        }
    }
}

pub(super) fn invalid(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        _ if error.get_ref().is_some() => error.to_string(),
        ErrorKind::UnexpectedEof => "the other side closed the connection".into(),
        kind @ (ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset) => kind.to_string(),
        _ => error.to_string(),
    }
}
