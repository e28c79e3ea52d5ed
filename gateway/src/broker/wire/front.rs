//! TLS and WebSocket listeners. Each unwraps its connections, and relays them to a listener of rmqtt's on loopback.
//!
//! rmqtt's own would need aws-lc, could not renew a certificate, and take a WebSocket ping for MQTT.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::{ARRIVALS, WRITE_TIME, Wire, websocket};
use crate::access::Peer;
use crate::broker::report::Refused;
use crate::tls;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

#[derive(Clone)]
pub struct Front {
    pub wire: Arc<Wire>,
    /// Among the config's listeners.
    pub index: usize,
    pub listener: crate::listener::Listener,
    pub inner: SocketAddr,
}

impl Front {
    pub async fn run(self, socket: TcpListener) {
        let (front, mut arrivals) = (Arc::new(self), JoinSet::new());
        let mut by_age = std::collections::VecDeque::<tokio::task::AbortHandle>::new();
        loop {
            let Ok((stream, address)) = socket.accept().await else {
                // Out of file descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            while arrivals.try_join_next().is_some() {}
            by_age.retain(|arrival| !arrival.is_finished());
            if let Some(oldest) = by_age.pop_front_if(|_| arrivals.len() >= ARRIVALS) {
                oldest.abort();
                front.refuse(address, "too many handshakes at once, so the oldest was ended");
            }
            by_age.push_back(arrivals.spawn(front.clone().receive(stream, address)));
        }
    }

    async fn receive(self: Arc<Self>, stream: TcpStream, address: SocketAddr) {
        match timeout(HANDSHAKE_TIME, self.unwrap(stream, address)).await {
            Ok(Ok((client, caller))) => drop(tokio::spawn(self.relay(client, caller))),
            Ok(Err(error)) => self.refuse(address, &format!("{error:#}")),
            Err(_) => self.refuse(address, "it did not finish its handshake"),
        }
    }

    fn refuse(&self, address: SocketAddr, reason: &str) {
        let details = format_args!("{reason} (from {})", address.ip());
        self.wire.hub.lock().report.refused(Refused::Connection, (address.ip(), reason), details);
    }

    async fn unwrap(
        &self,
        stream: TcpStream,
        address: SocketAddr,
    ) -> anyhow::Result<(Box<dyn Stream>, Peer)> {
        stream.set_nodelay(true)?;
        let mut caller = Peer { address, is_local: self.listener.address.is_loopback(), certified: None };
        let mut client: Box<dyn Stream> = Box::new(stream);
        let settings = self.wire.tls.lock()[self.index].clone();
        if let Some(settings) = settings {
            let secured = TlsAcceptor::from(settings).accept(client).await.context("TLS")?;
            let shown = secured.get_ref().1.peer_certificates().and_then(<[_]>::first);
            caller.certified = shown
                .map(|one| tls::common_name(one).context("its certificate has no common name"))
                .transpose()?;
            client = Box::new(secured);
        }
        if self.listener.websocket {
            let largest = self.wire.hub.lock().config.limits.packet_bytes.get() as usize;
            let (stream, is_from_here) = websocket::accept(client, largest).await.context("WebSocket")?;
            (client, caller.is_local) = (Box::new(stream), caller.is_local && is_from_here);
        }
        Ok((client, caller))
    }

    async fn relay(self: Arc<Self>, client: Box<dyn Stream>, caller: Peer) -> io::Result<()> {
        let inner = TcpStream::connect(self.inner).await?;
        let address = inner.local_addr()?;
        inner.set_nodelay(true)?;
        self.wire.relayed.lock().insert(address, caller);
        let ((from_client, to_client), (from_broker, mut to_broker)) =
            (tokio::io::split(client), inner.into_split());
        let upwards = async {
            let _ = copy(from_client, &mut to_broker).await;
            // The broker has the last word, and may still owe acknowledgements.
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = upwards => outcome,
            outcome = copy(from_broker, to_client) => outcome,
        };
        // While the socket is still held, so that the address can be nobody else's.
        self.wire.relayed.lock().remove(&address);
        outcome
    }
}

/// Copies until the reader ends or the writer is stuck, and then closes the writer.
async fn copy(mut reader: impl AsyncRead + Unpin, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = vec![0; 4096];
    while let Ok(count @ 1..) = reader.read(&mut buffer).await {
        let write = async { writer.write_all(&buffer[..count]).await.and(writer.flush().await) };
        timeout(WRITE_TIME, write).await??;
    }
    timeout(WRITE_TIME, writer.shutdown()).await?
}
