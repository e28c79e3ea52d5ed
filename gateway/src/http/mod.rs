//! The HTTP server: connections, TLS and timeouts. A [`Handler`] answers the requests.

pub mod guard;
pub mod reply;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;

use crate::listener::Address;
use reply::Response;

const DEFAULT_PORT: u16 = 8080;
const MAX_CONNECTIONS: usize = 256;
const HEADER_BYTES: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection ends when it has neither begun a request nor taken any of an answer for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

pub type Request = hyper::Request<Incoming>;

/// What is known of a connection before any request.
#[derive(Clone, Copy)]
pub struct ConnectionInfo {
    pub address: SocketAddr,
    /// The socket takes no connection from another machine.
    pub is_loopback: bool,
    pub has_tls: bool,
}

/// The application behind the server.
pub trait Handler: Send + Sync + 'static {
    /// Asked for each connection, so that a reload can replace the certificate.
    fn tls(&self) -> Option<Arc<ServerConfig>>;

    fn handle(
        self: &Arc<Self>,
        request: Request,
        connection: ConnectionInfo,
    ) -> impl Future<Output = Response> + Send;
}

/// Many programs use the usual port, and finding it taken is no reason to stop the broker.
pub async fn bind(chosen: Option<Address>) -> anyhow::Result<Option<TcpListener>> {
    let address = chosen.map_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(), |address| address.0);
    match TcpListener::bind(address).await {
        Err(error) if chosen.is_none() => {
            tracing::warn!(
                "no console, /metrics or /healthz at {address}: {error}; choose another address with --http"
            );
            Ok(None)
        }
        bound => bound.map(Some).with_context(|| format!("cannot answer HTTP at {address}")),
    }
}

pub async fn serve(socket: TcpListener, handler: Arc<impl Handler>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let is_loopback = socket.local_addr().is_ok_and(|address| Address(address).is_loopback());
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, address)) = socket.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (handler, connection) =
            (handler.clone(), ConnectionInfo { address, is_loopback, has_tls: false });
        tokio::spawn(async move {
            serve_connection(stream, connection, &handler).await;
            drop(slot);
        });
    }
}

trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

/// One port serves both HTTP and HTTPS, so that a plain request can be redirected.
async fn serve_connection(
    stream: TcpStream,
    connection: ConnectionInfo,
    handler: &Arc<impl Handler>,
) -> Option<()> {
    let (mut first, _) = ([0], stream.set_nodelay(true));
    timeout(HEADER_TIMEOUT, stream.peek(&mut first)).await.ok()?.ok()?;
    let tls = handler.tls().filter(|_| first == [HANDSHAKE]);
    let connection = ConnectionInfo { has_tls: tls.is_some(), ..connection };
    let stream: Box<dyn Transport> = match tls {
        Some(tls) => {
            Box::new(timeout(HEADER_TIMEOUT, TlsAcceptor::from(tls).accept(stream)).await.ok()?.ok()?)
        }
        None => Box::new(stream),
    };
    let active = Arc::new(Mutex::new(Instant::now()));
    let respond = |request| {
        let (active, handler) = (active.clone(), handler.clone());
        *active.lock() = Instant::now();
        async move {
            let response = reply::with_security_headers(handler.handle(request, connection).await);
            // hyper asks for more only when the socket has taken the last.
            Ok::<_, Infallible>(response.map(|body| {
                body.map_frame(move |frame| {
                    *active.lock() = Instant::now();
                    frame
                })
            }))
        }
    };
    let stalled = async {
        let deadline = || *active.lock() + IDLE_TIMEOUT;
        while deadline() > Instant::now() {
            tokio::time::sleep_until(deadline()).await;
        }
    };
    let mut server = http1::Builder::new();
    server.max_buf_size(HEADER_BYTES).timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    tokio::select! {
        outcome = server.serve_connection(TokioIo::new(stream), hyper::service::service_fn(respond)) => outcome.ok(),
        () = stalled => None,
    }
}

/// A temporary redirect, since a browser would remember a permanent one after the certificate is removed.
pub fn redirect_to_https(request: &Request) -> Response {
    let mut response = reply::text(StatusCode::TEMPORARY_REDIRECT, "use https://\n");
    let location =
        guard::host(request).map(|host| format!("https://{host}{}", crate::web::target(request.uri())));
    response
        .headers_mut()
        .extend(location.and_then(|location| Some((header::LOCATION, location.parse().ok()?))));
    response
}

/// What follows the scheme in the `Authorization` header.
pub fn authorization<'a>(request: &'a Request, scheme: &str) -> Option<&'a str> {
    let (named, rest) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    named.eq_ignore_ascii_case(scheme).then_some(rest.trim())
}

pub fn credentials(request: &Request) -> Option<(String, String)> {
    let decoded = BASE64_STANDARD.decode(authorization(request, "basic")?).ok()?;
    str::from_utf8(&decoded).ok()?.split_once(':').map(|(user, password)| (user.into(), password.into()))
}
