//! Dereferencing, against a web server of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::rig::Version::V3;
use crate::rig::*;

const PREFIX: &str = "@prefix b: <https://brickschema.org/schema/Brick#> .";

struct Server {
    root: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start() -> Server {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Server { root: format!("http://{}", socket.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in socket.incoming().flatten() {
                let head: Vec<_> = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let path = head[0].split(' ').nth(1).unwrap().to_owned();
                requests.lock().unwrap().push(path.clone());
                let answer = match path.as_str() {
                    "/site/probe" => format!("200 OK\r\n\r\n{PREFIX} <probe> b:hasLocation <lab> ."),
                    "/site/lab" => "303 See Other\r\nLocation: /site/lab.ttl\r\n\r\n".into(),
                    "/site/lab.ttl" => format!(
                        "200 OK\r\n\r\n{PREFIX} <lab> a b:Room ; b:isPartOf <floor_2> . <floor_2> a b:Floor ."
                    ),
                    "/site/moved" => "302 Found\r\nLocation: /private/x\r\n\r\n".into(),
                    "/site/huge" => format!("200 OK\r\n\r\n{}", "#".repeat(2 << 20)),
                    "/site/stalled" => {
                        stalled.push(stream);
                        continue;
                    }
                    _ => "404 Not Found\r\n\r\n".into(),
                };
                let _ = write!(stream, "HTTP/1.1 {answer}");
            }
        });
        server
    }

    fn gateway(&self) -> Gateway {
        Gateway::with_config(&format!("site.linked_data = ['{}/site']", self.root))
    }

    fn message(&self, path: &str) -> String {
        format!(r#"{{"device": "{}{path}", "temp": 30}}"#, self.root)
    }

    fn asked(&self, path: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|one| *one == path).count()
    }
}

#[tokio::test]
async fn documents_are_fetched_once_each_and_no_message_waits_for_them() {
    let server = Server::start();
    let gateway = server.gateway();
    let mut publisher = gateway.client(V3, "p").await;
    let mut local = gateway.subscriber(V3, "local", "$match/floor; retrieve=local/#").await;
    let mut floors = gateway.subscriber(V3, "floors", "$match/floor = 2; from=web/#").await;
    let mut all = gateway.subscriber(V3, "all", &hot("#")).await;
    publisher.publish("a", server.message("/site/stalled")).await;
    publisher.publish("a", server.message("/site/probe")).await;
    assert_eq!((all.received().await.len(), floors.received().await.len()), (2, 0));

    let start = Instant::now();
    let delivery = loop {
        assert!(start.elapsed() < TIMEOUT);
        tokio::time::sleep(Duration::from_millis(100)).await;
        publisher.publish("a", server.message("/site/probe")).await;
        if let Some(delivery) = floors.received().await.pop() {
            break delivery.json();
        }
    };
    assert_eq!(delivery["matches"][0]["file"], format!("{}/site/lab", server.root));
    assert_eq!(["/site/stalled", "/site/probe", "/site/lab.ttl"].map(|path| server.asked(path)), [1, 1, 1]);
    local.has_nothing().await;
}

#[tokio::test]
async fn nothing_is_fetched_outside_the_bases_or_past_the_limits() {
    let server = Server::start();
    let mut gateway = server.gateway();
    let mut client = gateway.subscriber(V3, "c", "$match/floor/#").await;
    for path in ["/private/x", "/site-2/x"] {
        client.publish("a", server.message(path)).await;
    }
    for (path, logged) in [
        ("/site/../private/x", "is not under a base"),
        ("/site/moved", "/private/x\" is not under a base"),
        ("/site/huge", "over the limit of 1 MiB"),
        ("/site/missing", "404"),
        ("/site/stalled", "took more than 10s"),
    ] {
        client.publish("a", server.message(path)).await;
        gateway.logged(logged);
    }
    assert!(
        server.requests.lock().unwrap().iter().all(|path| path.starts_with("/site/") && !path.contains(".."))
    );
}
