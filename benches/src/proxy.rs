//! A link that can fail: a TCP proxy on loopback. The end-to-end tests use it too.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Up,
    Cut,
    Swallowing,
}

/// It starts cut.
pub struct Proxy {
    /// Where to connect.
    pub port: u16,
    state: watch::Sender<State>,
    _task: JoinSet<()>,
}

impl Proxy {
    /// A proxy to this port on loopback.
    pub async fn to(target: u16) -> io::Result<Proxy> {
        let (socket, (state, watcher)) =
            (TcpListener::bind("127.0.0.1:0").await?, watch::channel(State::Cut));
        let (port, mut task) = (socket.local_addr()?.port(), JoinSet::new());
        task.spawn(async move {
            while let Ok((near, _)) = socket.accept().await {
                tokio::spawn(carry(near, target, watcher.clone()));
            }
        });
        Ok(Proxy { port, state, _task: task })
    }

    /// New connections work. One that has lost bytes stays dead, and silent.
    pub fn restore(&self) {
        self.state.send_replace(State::Up);
    }

    /// Closes every connection, old and new.
    pub fn cut(&self) {
        self.state.send_replace(State::Cut);
    }

    /// Takes all bytes, passes none on, and closes nothing.
    pub fn swallow(&self) {
        self.state.send_replace(State::Swallowing);
    }
}

async fn carry(mut near: TcpStream, target: u16, state: watch::Receiver<State>) -> io::Result<()> {
    let mut far = TcpStream::connect(("127.0.0.1", target)).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let (((from_near, to_near), (from_far, to_far)), mut cuts) = ((near.split(), far.split()), state.clone());
    tokio::select! {
        biased;
        _ = cuts.wait_for(|state| *state == State::Cut) => Ok(()),
        outcome = pump(from_near, to_far, &state) => outcome,
        outcome = pump(from_far, to_near, &state) => outcome,
    }
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    state: &watch::Receiver<State>,
) -> io::Result<()> {
    let (mut buffer, mut is_dead) = (vec![0; 16 << 10], false);
    while let count @ 1.. = from.read(&mut buffer).await? {
        is_dead |= *state.borrow() == State::Swallowing;
        if !is_dead {
            to.write_all(&buffer[..count]).await?;
        }
    }
    Ok(())
}
