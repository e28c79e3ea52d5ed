//! A socket that accepts clients.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use socket2::{Domain, Socket, Type};

use crate::listener::Listener;

/// After a power cut, every device comes back at once.
const BACKLOG: i32 = 4096;
const RETRY_TIME: Duration = Duration::from_millis(100);

pub struct Listening {
    socket: TcpListener,
    pub is_websocket: bool,
    pub is_loopback: bool,
    /// When to accept next. `None` while nobody waits.
    pub due: Option<Instant>,
}

impl Listening {
    pub fn bind(listener: &Listener, registry: &Registry, token: Token) -> anyhow::Result<Listening> {
        let address = listener.address.0;
        let mut socket =
            listen(address).map_err(explain).with_context(|| format!("cannot listen on {address}"))?;
        registry.register(&mut socket, token, Interest::READABLE)?;
        Ok(Listening {
            socket,
            is_websocket: listener.websocket,
            is_loopback: listener.address.is_loopback(),
            due: None,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// After an error, most likely for want of file descriptors, it pauses.
    pub fn accept(&mut self, now: Instant) -> io::Result<Option<(TcpStream, SocketAddr)>> {
        if self.due.is_none_or(|due| due > now) {
            return Ok(None);
        }
        match self.socket.accept() {
            Ok(accepted) => return Ok(Some(accepted)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.due = None,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                self.due = Some(now + RETRY_TIME);
                return Err(error);
            }
        }
        Ok(None)
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // For a restart at once. On Windows the option would share a port that is in use.
    socket.set_reuse_address(cfg!(unix))?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(TcpListener::from_std(socket.into()))
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::AddrInUse => anyhow!(
            "the port is in use, perhaps by another broker; \
             stop that, or choose another port, as in --listen 127.0.0.1:1884"
        ),
        _ => error.into(),
    }
}
