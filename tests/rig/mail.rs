//! SMTP servers that ask for STARTTLS: a small one that also checks a login, and aiosmtpd.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use mail_parser::{Message, MessageParser};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Authority, Site, TIMEOUT};

pub const MAIL_PASSWORD: &str = "open-sesame";

fn parse(bytes: &[u8]) -> Message<'static> {
    MessageParser::default().parse(bytes).unwrap().into_owned()
}

/// It takes the user `gateway`, and refuses every mailbox that starts with `gone`.
pub struct MailServer {
    pub port: u16,
    mails: mpsc::Receiver<Vec<u8>>,
}

impl MailServer {
    pub fn start(authority: &Authority) -> MailServer {
        let (listener, (sender, mails)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let (port, tls) = (listener.local_addr().unwrap().port(), Arc::new(authority.server()));
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|socket| _ = converse(socket, &tls, &sender))
        });
        MailServer { port, mails }
    }

    pub fn next(&self) -> Message<'static> {
        parse(&self.mails.recv_timeout(TIMEOUT).expect("no mail came"))
    }
}

fn exchange(stream: &mut BufReader<impl Read + Write>, reply: &str) -> Option<String> {
    stream.get_mut().write_all(format!("{reply}\r\n").as_bytes()).ok()?;
    stream.lines().next()?.ok()
}

fn converse(socket: TcpStream, tls: &Arc<ServerConfig>, mails: &mpsc::Sender<Vec<u8>>) -> Option<()> {
    let mut plain = BufReader::new(socket);
    exchange(&mut plain, "220 test")?;
    exchange(&mut plain, "250-test\r\n250 STARTTLS").filter(|line| line == "STARTTLS")?;
    plain.get_mut().write_all(b"220 go on\r\n").ok()?;
    let mut stream =
        BufReader::new(StreamOwned::new(ServerConnection::new(tls.clone()).ok()?, plain.into_inner()));
    stream.by_ref().lines().next()?.ok()?;
    let login = format!("AUTH PLAIN {}", BASE64_STANDARD.encode(format!("\0gateway\0{MAIL_PASSWORD}")));
    if exchange(&mut stream, "250-test\r\n250 AUTH PLAIN")? != login {
        return exchange(&mut stream, "535 5.7.8 wrong login").map(drop);
    }
    let mut reply = "235 welcome";
    loop {
        reply = match exchange(&mut stream, reply)?.as_str() {
            "QUIT" => "221 bye",
            "DATA" => {
                let first = exchange(&mut stream, "354 go on")?;
                let rest = stream.by_ref().lines().map_while(Result::ok).take_while(|line| line != ".");
                mails.send([first].into_iter().chain(rest).collect::<Vec<_>>().join("\r\n").into()).ok()?;
                "250 taken"
            }
            line if line.starts_with("RCPT TO:<gone") => "550 5.1.1 no such mailbox",
            _ => "250 ok",
        };
    }
}

/// The one on `PATH`, with the site's `smtp.pem` and `smtp.key`. It keeps mail in the site's folder.
pub struct Aiosmtpd<'a>(&'a Site, Child);

impl Aiosmtpd<'_> {
    pub fn start(site: &Site, port: u16) -> Aiosmtpd<'_> {
        let mut command = Command::new("aiosmtpd");
        command.args([
            "-n",
            "-l",
            &format!("127.0.0.1:{port}"),
            "--tlscert",
            "smtp.pem",
            "--tlskey",
            "smtp.key",
        ]);
        command.args(["-c", "aiosmtpd.handlers.Mailbox", "mail"]).current_dir(site.path(""));
        Aiosmtpd(site, command.spawn().expect("no aiosmtpd on PATH"))
    }

    pub fn next(&self) -> Message<'static> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if let Some(file) =
                std::fs::read_dir(self.0.path("mail/new")).into_iter().flatten().flatten().next()
            {
                let bytes = std::fs::read(file.path()).unwrap();
                std::fs::remove_file(file.path()).unwrap();
                return parse(&bytes);
            }
            assert!(Instant::now() < deadline, "no mail came");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Aiosmtpd<'_> {
    fn drop(&mut self) {
        let _ = self.1.kill().and_then(|()| self.1.wait());
    }
}
