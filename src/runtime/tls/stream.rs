//! One TLS connection, over a non-blocking socket that the caller owns.

use std::io::{self, ErrorKind, Read, Write};

use rustls::Connection;

use super::{Role, explain, role_of};

/// Encrypts what is written and decrypts what is read. The handshake runs inside these calls.
///
/// After every readiness event call [`read`](Self::read) until it would block, then [`write`](Self::write) what is
/// waiting, or [`flush`](Self::flush). A write that blocked on the handshake can go on after a read, with no
/// writable event. Any error but `WouldBlock` ends the connection: `PermissionDenied` means that a certificate was
/// refused, and `InvalidData` that the peer does not speak TLS.
#[derive(Debug)]
pub struct TlsStream {
    /// rustls can fail to start one, for want of randomness. The first use reports that.
    connection: Result<Box<Connection>, rustls::Error>,
    peer_role: Option<Role>,
    heard_from_peer: bool,
}

impl TlsStream {
    pub(super) fn new(connection: Result<Connection, rustls::Error>) -> Self {
        Self { connection: connection.map(Box::new), peer_role: None, heard_from_peer: false }
    }

    /// The role in the peer's verified certificate. Always known once `read` has returned data.
    pub fn peer_role(&self) -> Option<Role> {
        self.peer_role
    }

    /// Whether encrypted bytes wait for room in the socket.
    pub fn wants_write(&self) -> bool {
        self.connection.as_ref().is_ok_and(|connection| connection.wants_write())
    }

    /// Reads some plaintext; 0 means closed. Only `WouldBlock` means that the socket is drained, not a short read.
    pub fn read(&mut self, socket: &mut (impl Read + Write), buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let connection = self.connection()?;
            match connection.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Frames carry their own lengths, so an end without TLS's farewell hides no truncation.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return if self.awaits_first_answer() { Err(explain::no_answer(error.kind())) } else { Ok(0) };
                }
                outcome => return outcome,
            }
            if connection.is_handshaking() {
                unless_blocked(self.flush(socket))?;
            }
            self.receive(socket)?;
        }
    }

    /// Takes some of `plain`, or gives `WouldBlock`. What it takes may be held back until a later `flush`.
    pub fn write(&mut self, socket: &mut (impl Read + Write), plain: &[u8]) -> io::Result<usize> {
        // Older bytes first, so that a full buffer below means a full socket or an unfinished handshake.
        unless_blocked(self.flush(socket))?;
        let taken = self.connection()?.writer().write(plain)?;
        if taken == 0 && !plain.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        unless_blocked(self.flush(socket))?;
        Ok(taken)
    }

    /// Sends all encrypted bytes that wait, or gives `WouldBlock` if the socket fills up first.
    pub fn flush(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        match send(self.connection()?, socket) {
            Err(error) if is_hang_up(&error) => loop {
                // The peer may have said why before it hung up.
                match self.receive(socket) {
                    Ok(1..) => {}
                    Err(why) if matches!(why.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData) => {
                        return Err(why);
                    }
                    _ if self.awaits_first_answer() => return Err(explain::no_answer(error.kind())),
                    _ => return Err(error),
                }
            },
            outcome => outcome,
        }
    }

    /// Reads the socket once, and acts on what came.
    fn receive(&mut self, socket: &mut (impl Read + Write)) -> io::Result<usize> {
        let count = loop {
            match self.connection()?.read_tls(socket) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if is_hang_up(&error) && self.awaits_first_answer() => {
                    return Err(explain::no_answer(error.kind()));
                }
                outcome => break outcome?,
            }
        };
        self.heard_from_peer |= count > 0;

        let knows_peer = self.peer_role.is_some();
        let connection = self.connection()?;
        let processed = connection.process_new_packets();
        // The handshake's next message, or the alert that says why not. A broken socket shows at its next use.
        drop(send(connection, socket));
        processed.map_err(|error| explain::failure(&error, connection.is_handshaking()))?;
        if !knows_peer && !connection.is_handshaking() {
            let leaf = connection.peer_certificates().and_then(<[_]>::first);
            self.peer_role = leaf.and_then(|leaf| role_of(leaf).ok());
        }
        Ok(count)
    }

    fn awaits_first_answer(&self) -> bool {
        !self.heard_from_peer && matches!(self.connection.as_deref(), Ok(Connection::Client(_)))
    }

    fn connection(&mut self) -> io::Result<&mut Connection> {
        self.connection.as_deref_mut().map_err(|error| explain::failure(error, true))
    }
}

fn send(connection: &mut Connection, socket: &mut impl Write) -> io::Result<()> {
    while connection.wants_write() {
        match connection.write_tls(socket) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

fn unless_blocked(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(error) })
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted)
}
