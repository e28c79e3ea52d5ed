//! A blocking byte stream to a broker on loopback: plain, over TLS or over WebSocket.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytes::BytesMut;
use rcgen::{CertifiedKey, KeyPair};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

/// Self-signed, and the only one that the clients trust.
static CERTIFICATE: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()]).expect("the name is valid")
});

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Tcp,
    Tls,
    WebSocket,
}

impl Transport {
    pub const ALL: [Transport; 3] = [Transport::Tcp, Transport::Tls, Transport::WebSocket];

    /// Its word on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Transport::Tcp => "tcp",
            Transport::Tls => "tls",
            Transport::WebSocket => "websocket",
        }
    }

    /// The config of a listener on a free port. The files that it names are written to `folder`.
    pub fn listener(self, folder: &Path) -> anyhow::Result<String> {
        let keys = match self {
            Transport::Tcp => "",
            Transport::Tls => {
                std::fs::write(folder.join("server.pem"), CERTIFICATE.cert.pem())?;
                std::fs::write(folder.join("server.key"), CERTIFICATE.signing_key.serialize_pem())?;
                "certificate = 'server.pem'\nkey = 'server.key'"
            }
            Transport::WebSocket => "websocket = true",
        };
        Ok(format!("[[listener]]\naddress = '127.0.0.1:0'\n{keys}\n"))
    }
}

/// Where a client connects. A bare port means plain TCP.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub transport: Transport,
    pub port: u16,
}

impl From<u16> for Endpoint {
    fn from(port: u16) -> Endpoint {
        Endpoint { transport: Transport::Tcp, port }
    }
}

pub enum Stream {
    Tcp(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
    WebSocket(Box<WebSocket<TcpStream>>),
}

impl Stream {
    /// `timeout` is for connecting, and for each later read and write.
    pub fn open(Endpoint { transport, port }: Endpoint, timeout: Duration) -> anyhow::Result<Stream> {
        let socket = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), timeout)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(match transport {
            Transport::Tcp => Stream::Tcp(socket),
            Transport::Tls => {
                let connection = ClientConnection::new(tls_config()?, Ipv4Addr::LOCALHOST.into())?;
                Stream::Tls(StreamOwned::new(connection, socket).into())
            }
            Transport::WebSocket => {
                let address = format!("ws://127.0.0.1:{port}/mqtt").parse()?;
                let request = ClientRequestBuilder::new(address).with_sub_protocol("mqtt");
                let (socket, _) = tungstenite::client(request, socket).map_err(|error| anyhow!("{error}"))?;
                Stream::WebSocket(socket.into())
            }
        })
    }

    /// The socket underneath.
    pub fn socket(&self) -> &TcpStream {
        match self {
            Stream::Tcp(socket) => socket,
            Stream::Tls(stream) => stream.get_ref(),
            Stream::WebSocket(stream) => stream.get_ref(),
        }
    }

    pub fn send(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        match self {
            Stream::Tcp(socket) => socket.write_all(bytes)?,
            Stream::Tls(stream) => stream.write_all(bytes).and_then(|()| stream.flush())?,
            Stream::WebSocket(stream) => stream.send(Message::binary(bytes.to_vec()))?,
        }
        Ok(())
    }

    /// Waits for some bytes, and appends them.
    pub fn receive(&mut self, unread: &mut BytesMut) -> anyhow::Result<()> {
        let mut buffer = [0; 16 << 10];
        let count = match self {
            Stream::Tcp(socket) => socket.read(&mut buffer)?,
            Stream::Tls(stream) => stream.read(&mut buffer)?,
            Stream::WebSocket(stream) => {
                // After a close frame, the next read fails.
                if let Message::Binary(bytes) = stream.read()? {
                    unread.extend_from_slice(&bytes);
                }
                return Ok(());
            }
        };
        ensure!(count > 0, "the broker has closed the connection");
        unread.extend_from_slice(&buffer[..count]);
        Ok(())
    }
}

#[allow(deprecated, reason = "the gateway's own provider")]
fn tls_config() -> anyhow::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(CERTIFICATE.cert.der().clone())?;
    Ok(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth().into())
}
