//! One HTTP request, over TLS if its URL says so.

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, Response, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::tls;

const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct ReadBody;

pub fn target(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", |target| target.as_str())
}

/// It follows no redirect, and the caller limits its time. Only the answer to a GET, or to a request with
/// [`ReadBody`], is read beyond its head.
pub async fn send(mut request: Request<Full<Bytes>>) -> anyhow::Result<Response<Bytes>> {
    let uri = request.uri().clone();
    let (authority, has_tls) =
        (uri.authority().context("it has no host")?, uri.scheme_str() == Some("https"));
    *request.uri_mut() = target(&uri).parse()?;
    request.headers_mut().insert(header::HOST, authority.as_str().parse()?);
    let host = authority.host().trim_matches(['[', ']']);
    let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(if has_tls { 443 } else { 80 }))).await?;
    if !has_tls {
        return exchange(socket, request).await;
    }
    let connector = TlsConnector::from(tokio::task::spawn_blocking(tls::for_web).await??);
    exchange(connector.connect(host.to_string().try_into()?, socket).await?, request).await
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> anyhow::Result<Response<Bytes>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let answer = async {
        let wants_body = request.method() == Method::GET || request.extensions().get::<ReadBody>().is_some();
        let (head, body) = sender.send_request(request).await?.into_parts();
        if !wants_body {
            return Ok(Response::from_parts(head, Bytes::new()));
        }
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let body = body.map_err(|error| anyhow!("it is cut short, or over the limit of 1 MiB: {error}"))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    tokio::pin!(answer);
    tokio::select! {
        biased;
        answer = &mut answer => answer,
        // Many servers answer and hang up without TLS's close_notify. That answer counts.
        Err(error) = connection => answer.await.map_err(|_| error.into()),
    }
}
