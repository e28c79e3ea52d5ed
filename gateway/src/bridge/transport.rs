//! A TCP or TLS stream, cut into MQTT packets.

use bytes::{Buf, BytesMut};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use super::Remote;
use super::failure::Failure;
use crate::bridge_settings;

const READ_BYTES: usize = 8 << 10;
/// What is kept of a packet that is too large: enough for any topic and a packet id.
const HEAD_BYTES: usize = 5 + 2 + u16::MAX as usize + 2;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Frame {
    pub bytes: BytesMut,
    /// Where the fixed header ends.
    pub body_start: usize,
    /// It is over the limit, and `bytes` may be only its start.
    pub is_too_large: bool,
}

pub struct Transport {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    input: Input,
    /// Written while [`Self::next`] waits.
    pub output: BytesMut,
    is_flushed: bool,
    is_writable: bool,
    pub last_read: Instant,
}

impl Transport {
    pub async fn connect(remote: &Remote, address: &bridge_settings::Remote) -> Result<Transport, Failure> {
        let host = address.host.trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, address.port)).await?;
        socket.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match remote.tls.clone() {
            Some(tls) => {
                let name = host.to_owned().try_into().map_err(Failure::of_link)?;
                let stream = TlsConnector::from(tls).connect(name, socket).await;
                Box::new(stream.map_err(|error| Failure::of_link(format_args!("TLS: {error}")))?)
            }
            None => Box::new(socket),
        };
        let (reader, writer) = io::split(stream);
        Ok(Transport {
            reader,
            writer,
            input: Input { largest: remote.largest_incoming as usize, ..Input::default() },
            output: BytesMut::new(),
            is_flushed: true,
            is_writable: true,
            last_read: Instant::now(),
        })
    }

    /// Writes and reads until a packet has come. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Frame, Failure> {
        loop {
            if let Some(frame) = self.input.frame()? {
                return Ok(frame);
            }
            self.input.bytes.reserve(READ_BYTES);
            let has_output = self.is_writable && !(self.output.is_empty() && self.is_flushed);
            tokio::select! {
                count = self.reader.read_buf(&mut self.input.bytes) => match count? {
                    0 => return Err(Failure::closed()),
                    _ => self.last_read = Instant::now(),
                },
                outcome = write(&mut self.writer, &mut self.output), if has_output => match outcome {
                    Ok(is_flushed) => self.is_flushed = is_flushed,
                    // The broker's last acknowledgements, and its reason, may still be there to read.
                    Err(_) => self.is_writable = false,
                },
            }
        }
    }
}

/// Writes some of the output, or flushes if there is none. Returns whether it flushed.
async fn write(writer: &mut (impl AsyncWrite + Unpin), output: &mut BytesMut) -> io::Result<bool> {
    if output.is_empty() {
        return writer.flush().await.map(|()| true);
    }
    match writer.write_buf(output).await? {
        0 => Err(io::ErrorKind::WriteZero.into()),
        _ => Ok(false),
    }
}

#[derive(Default)]
struct Input {
    bytes: BytesMut,
    largest: usize,
    /// What is still to come of a packet that was too large.
    to_skip: usize,
}

impl Input {
    fn frame(&mut self) -> Result<Option<Frame>, Failure> {
        let skipped = self.to_skip.min(self.bytes.len());
        self.bytes.advance(skipped);
        self.to_skip -= skipped;
        let mut body_length = 0;
        for place in 0..4 {
            let Some(byte) = self.bytes.get(1 + place) else { return Ok(None) };
            body_length |= usize::from(byte & 0x7F) << (7 * place);
            if byte & 0x80 == 0 {
                let (body_start, is_too_large) = (2 + place, body_length > self.largest);
                let length = body_start + body_length;
                let kept = if is_too_large { length.min(HEAD_BYTES) } else { length };
                if self.bytes.len() < kept {
                    return Ok(None);
                }
                self.to_skip = length - kept;
                return Ok(Some(Frame { bytes: self.bytes.split_to(kept), body_start, is_too_large }));
            }
        }
        Err(Failure::of_link("what it sent is not MQTT"))
    }
}
