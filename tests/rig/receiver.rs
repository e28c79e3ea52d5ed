//! A server for webhooks to call, whose test gives each answer.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::TIMEOUT;

trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

pub struct Receiver {
    pub url: String,
    calls: mpsc::Receiver<Call>,
}

pub struct Call {
    /// In lower case.
    pub head: String,
    pub body: String,
    stream: BufReader<Box<dyn Transport>>,
}

impl Receiver {
    pub fn start() -> Receiver {
        Receiver::over(None)
    }

    pub fn over(tls: Option<Arc<ServerConfig>>) -> Receiver {
        let (listener, (sender, calls)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let streams = listener.incoming().flatten().map(|socket| -> Box<dyn Transport> {
                match tls.clone() {
                    Some(tls) => Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket)),
                    None => Box::new(socket),
                }
            });
            streams.filter_map(Call::read).try_for_each(|call| sender.send(call))
        });
        Receiver { url, calls }
    }

    pub fn next(&self) -> Call {
        self.calls.recv_timeout(TIMEOUT).expect("no call came")
    }

    /// Answers the next call with 200, and returns its body.
    pub fn take(&self) -> String {
        self.next().answer("200 OK")
    }

    pub fn try_next(&self) -> Option<Call> {
        self.calls.try_recv().ok()
    }
}

impl Call {
    fn read(stream: Box<dyn Transport>) -> Option<Call> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).ok()? > 2 {}
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
        let mut body = vec![0; length];
        stream.read_exact(&mut body).ok()?;
        if head.contains("content-encoding: gzip") {
            let body = std::io::read_to_string(flate2::read::GzDecoder::new(&body[..])).unwrap();
            return Some(Call { head, body, stream });
        }
        Some(Call { head, body: String::from_utf8(body).unwrap(), stream })
    }

    /// `status` may go on with headers. Returns the call's body.
    pub fn answer(self, status: &str) -> String {
        self.answer_with(status, "")
    }

    pub fn answer_with(mut self, status: &str, text: &str) -> String {
        let _ = write!(
            self.stream.get_mut(),
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{text}",
            text.len()
        );
        self.body
    }
}
