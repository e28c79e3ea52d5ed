//! A WebSocket as the stream of bytes that its binary messages hold.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::{HeaderValue, Uri, header};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::front::Stream;
use crate::listener::Address;

const BUFFER_BYTES: usize = 4096;

pub struct WebSocket {
    messages: WebSocketStream<Box<dyn Stream>>,
    unread: Bytes,
}

/// Also says whether the client is a program, or a page from this machine. A browser lets any site's page connect.
pub async fn accept(stream: Box<dyn Stream>, largest_packet: usize) -> Result<(WebSocket, bool), Error> {
    let most = Some(largest_packet + BUFFER_BYTES);
    let limits =
        WebSocketConfig::default().read_buffer_size(BUFFER_BYTES).max_message_size(most).max_frame_size(most);
    // Answers to pings gather here while the client does not read.
    let limits = limits.write_buffer_size(0).max_write_buffer_size(16 * BUFFER_BYTES);
    let mut is_from_here = false;
    let messages =
        tokio_tungstenite::accept_hdr_async_with_config(stream, Greeting(&mut is_from_here), Some(limits))
            .await?;
    Ok((WebSocket { messages, unread: Bytes::new() }, is_from_here))
}

struct Greeting<'a>(&'a mut bool);

impl Callback for Greeting<'_> {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        *self.0 = request.headers().get(header::ORIGIN).is_none_or(is_this_machine);
        let offers = request
            .headers()
            .get_all(header::SEC_WEBSOCKET_PROTOCOL)
            .iter()
            .filter_map(|list| list.to_str().ok());
        let offered: Vec<&str> = offers.flat_map(|list| list.split(',')).map(str::trim).collect();
        if let Some(protocol) = ["mqtt", "mqttv3.1"].into_iter().find(|protocol| offered.contains(protocol)) {
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(protocol));
        }
        Ok(response)
    }
}

fn is_this_machine(origin: &HeaderValue) -> bool {
    Uri::try_from(origin.as_bytes()).is_ok_and(|uri| uri.host().is_some_and(Address::is_loopback_name))
}

impl AsyncRead for WebSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.messages.poll_next_unpin(context)).transpose().map_err(io::Error::other)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Ping(_) | Message::Pong(_)) => {}
                _ => break,
            }
        }
        let count = buffer.remaining().min(self.unread.len());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.messages.poll_ready_unpin(context)).map_err(io::Error::other)?;
        self.messages.start_send_unpin(Message::binary(bytes.to_vec())).map_err(io::Error::other)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_close_unpin(context).map_err(io::Error::other)
    }
}
