//! HTTP by hand, so that a test says each header itself.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use super::TIMEOUT;

#[derive(Clone)]
pub struct Web {
    port: u16,
    headers: String,
    tls: Option<Arc<ClientConfig>>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

trait Transport: Read + Write {}
impl<T: Read + Write> Transport for T {}

/// Server-sent events.
pub struct Events(BufReader<Box<dyn Transport>>);

impl Web {
    pub fn new(port: u16) -> Web {
        Web { port, headers: String::new(), tls: None }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn with(&self, header: &str) -> Web {
        Web { headers: format!("{}{header}\r\n", self.headers), ..self.clone() }
    }

    /// Logs in as a user whose password is the same as its name.
    pub fn user(&self, name: &str) -> Web {
        self.with(&format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{name}:{name}"))))
    }

    pub fn over(&self, tls: Option<Arc<ClientConfig>>) -> Web {
        Web { tls, ..self.clone() }
    }

    /// `request` is a method and a target, in which spaces and signs need no escape.
    fn open(&self, request: &str, body: &str) -> BufReader<Box<dyn Transport>> {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut stream: Box<dyn Transport> = match self.tls.clone() {
            Some(tls) => Box::new(StreamOwned::new(
                ClientConnection::new(tls, "127.0.0.1".try_into().unwrap()).unwrap(),
                socket,
            )),
            None => Box::new(socket),
        };
        let (method, target) = request.split_once(' ').unwrap();
        let target = utf8_percent_encode(
            target,
            &const { CONTROLS.add(b' ').add(b'<').add(b'>').add(b'"').add(b'#').add(b'+') },
        );
        let host = if self.headers.contains("Host:") {
            String::new()
        } else {
            format!("Host: 127.0.0.1:{}\r\n", self.port)
        };
        let length = if self.headers.contains("Content-Length:") {
            String::new()
        } else {
            format!("Content-Length: {}\r\n", body.len())
        };
        stream
            .write_all(
                format!("{method} {target} HTTP/1.0\r\n{host}{length}{}\r\n{body}", self.headers).as_bytes(),
            )
            .unwrap();
        BufReader::new(stream)
    }

    pub fn send(&self, request: &str, body: impl ToString) -> Answer {
        let whole = std::io::read_to_string(self.open(request, &body.to_string())).unwrap();
        let (head, body) = whole.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub fn status(&self, request: &str) -> u16 {
        self.send(request, "").status
    }

    /// The JSON of a route under `/api/`.
    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        let answer = self.send(&format!("GET /api/{route}"), "");
        assert_eq!(answer.status, 200, "{route}: {}", answer.body);
        answer.json()
    }

    #[track_caller]
    pub fn change(&self, request: &str, body: impl ToString) {
        let answer = self.send(request, body);
        assert_eq!(answer.status, 204, "{request}: {}", answer.body);
    }

    /// Returns once the query is subscribed to.
    pub fn watch(&self, query: &str) -> Events {
        let mut stream = self.open(&format!("GET /api/matches?query={query}"), "");
        assert!(stream.by_ref().lines().any(|line| line.unwrap() == ": subscribed"));
        Events(stream)
    }
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

impl Iterator for Events {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        self.0
            .by_ref()
            .lines()
            .find_map(|line| serde_json::from_str(line.unwrap().strip_prefix("data: ")?).ok())
    }
}
