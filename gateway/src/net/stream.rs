//! A TCP connection that never blocks, with TLS or without.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;

use anyhow::Context;
use mio::event::Event;
use mio::net::TcpStream;
use rustls::{ServerConfig, ServerConnection};

use crate::tls;

/// What one read has brought.
#[derive(Debug, PartialEq)]
pub enum Received {
    /// So many bytes for the layer above, which may be none. There may be more.
    Bytes(usize),
    Blocked,
    Ended,
}

/// It remembers that the socket is empty or full, which spares the system call that would only say so.
struct Tcp {
    socket: TcpStream,
    is_readable: bool,
    is_writable: bool,
    /// No further event will come to announce the end of the input.
    is_peer_gone: bool,
}

impl Read for Tcp {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.is_readable {
            return Err(ErrorKind::WouldBlock.into());
        }
        let outcome = self.socket.read(buffer);
        self.is_readable = match &outcome {
            // With epoll and kqueue, a short read has emptied the socket.
            Ok(count @ 1..) => *count == buffer.len() || self.is_peer_gone || !cfg!(unix),
            Ok(0) => true,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        };
        outcome
    }
}

impl Tcp {
    fn send(&mut self, write: impl FnOnce(&mut TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        let outcome =
            if self.is_writable { write(&mut self.socket) } else { Err(ErrorKind::WouldBlock.into()) };
        self.is_writable = !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        outcome
    }
}

impl Write for Tcp {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(|socket| socket.write(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.send(|socket| socket.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Stream {
    tcp: Tcp,
    tls: Option<Box<ServerConnection>>,
    held: Held,
}

/// The bytes in TLS's buffers, which it does not tell.
#[derive(Default)]
struct Held {
    /// Since the last whole record with data.
    undecrypted: usize,
    unread: usize,
    unsent: usize,
}

impl Stream {
    pub fn new(socket: TcpStream, tls: Option<Arc<ServerConfig>>) -> anyhow::Result<Stream> {
        socket.set_nodelay(true)?;
        let tls = tls.map(ServerConnection::new).transpose().context("TLS")?.map(Box::new);
        let tcp = Tcp { socket, is_readable: true, is_writable: true, is_peer_gone: false };
        Ok(Stream { tcp, tls, held: Held::default() })
    }

    pub fn held_bytes(&self) -> usize {
        self.held.undecrypted + self.held.unread + self.held.unsent
    }

    pub fn note(&mut self, event: &Event) {
        self.tcp.is_peer_gone |= event.is_read_closed() || event.is_error();
        self.tcp.is_readable |= event.is_readable() || self.tcp.is_peer_gone;
        self.tcp.is_writable |= event.is_writable() || event.is_write_closed() || event.is_error();
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// The common name of the client's certificate, if it has shown one.
    pub fn certified_name(&self) -> anyhow::Result<Option<String>> {
        let shown = self.tls.as_ref().and_then(|tls| tls.peer_certificates()?.first());
        shown.map(|one| tls::common_name(one).context("its certificate has no common name")).transpose()
    }

    /// An error is the client's breach of TLS. A connection that is reset has merely ended.
    pub fn read(&mut self, buffer: &mut [u8]) -> anyhow::Result<Received> {
        let Some(tls) = &mut self.tls else { return Ok(received(self.tcp.read(buffer))) };
        let mut count = 0;
        while count < buffer.len() {
            match received(tls.reader().read(&mut buffer[count..])) {
                Received::Bytes(more) => {
                    count += more;
                    self.held.unread = self.held.unread.saturating_sub(more);
                }
                Received::Ended if count == 0 => return Ok(Received::Ended),
                Received::Ended => break,
                Received::Blocked => match received(tls.read_tls(&mut self.tcp)) {
                    Received::Bytes(more) => {
                        self.held.unread =
                            tls.process_new_packets().context("TLS")?.plaintext_bytes_to_read();
                        // A record may hold no data, so the caller's turn could otherwise have no end.
                        if self.held.unread == 0 {
                            self.held.undecrypted = self.held.undecrypted.saturating_add(more);
                            break;
                        }
                        self.held.undecrypted = 0;
                    }
                    end if count == 0 => return Ok(end),
                    _ => break,
                },
            }
        }
        Ok(Received::Bytes(count))
    }

    /// Returns how much it has taken, which is 0 while the socket is full. TLS holds back `most_held` at most.
    pub fn write(&mut self, bytes: &[u8], most_held: usize) -> io::Result<usize> {
        let is_flushed = self.flush()?;
        let count = match &mut self.tls {
            None => return or_zero(self.tcp.write(bytes)),
            Some(_) if !is_flushed => return Ok(0),
            Some(tls) => tls.writer().write(&bytes[..bytes.len().min(most_held)])?,
        };
        self.held.unsent = count;
        self.flush().map(|_| count)
    }

    /// Returns whether nothing is held back any more.
    pub fn flush(&mut self) -> io::Result<bool> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            if or_zero(tls.write_tls(&mut self.tcp))? == 0 {
                return Ok(false);
            }
        }
        self.held.unsent = 0;
        Ok(true)
    }

    /// Closes the sending side.
    pub fn shut_down(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
        }
        let _ = self.flush();
        let _ = self.tcp.socket.shutdown(Shutdown::Write);
    }
}

fn received(outcome: io::Result<usize>) -> Received {
    match outcome {
        Ok(count @ 1..) => Received::Bytes(count),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Received::Blocked,
        Ok(0) | Err(_) => Received::Ended,
    }
}

fn or_zero(outcome: io::Result<usize>) -> io::Result<usize> {
    outcome.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}
