//! The sockets of MQTT clients, and the thread that carries bytes between them and the core.

mod event_loop;
mod listening;
mod socket;
mod stream;
mod websocket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Wake, Waker};

use mio::{Poll, Token};
use parking_lot::Mutex;
use rustls::ServerConfig;

use event_loop::EventLoop;
use listening::Listening;

use crate::access::LoginLimiter;
use crate::listener::Listener;
use crate::mqtt::SharedCore;
use crate::report::Report;
use crate::store::Store;
use crate::threads;

/// The listeners' tokens count down from here. Connections have the lower half.
const WAKER: Token = Token(usize::MAX);

/// For each listener. A reload renews them.
pub type ServerTls = Vec<Option<Arc<ServerConfig>>>;

/// What the network serves its clients with.
pub struct Backend {
    pub core: SharedCore,
    pub store: Store,
    pub report: Report,
    pub limiter: Arc<LoginLimiter>,
    pub tls: Arc<Mutex<ServerTls>>,
    /// Called, with the core unlocked, when the core has jobs for the router.
    pub notify_router: Box<dyn Fn() + Send>,
}

/// It listens only once it has been [started](Self::start).
pub struct Network {
    poll: Poll,
    waker: Waker,
}

struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        // The loop also wakes by itself, a few times a second.
        let _ = self.0.wake();
    }
}

impl Network {
    pub fn new() -> anyhow::Result<Network> {
        let poll = Poll::new()?;
        let waker = Arc::new(PollWaker(mio::Waker::new(poll.registry(), WAKER)?)).into();
        Ok(Network { poll, waker })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Binds the listeners, and serves their clients until the process ends. Returns the bound addresses.
    pub fn start(self, listeners: &[Listener], backend: Backend) -> anyhow::Result<Vec<SocketAddr>> {
        #[cfg(unix)]
        raise_file_limit();
        let bind =
            |(index, listener)| Listening::bind(listener, self.poll.registry(), Token(WAKER.0 - 1 - index));
        let bound = listeners.iter().enumerate().map(bind).collect::<anyhow::Result<Vec<_>>>()?;
        let addresses = bound.iter().map(Listening::address).collect::<Result<_, _>>()?;
        let event_loop = EventLoop::new(self.poll, self.waker, bound, backend);
        threads::spawn_vital("network", move || event_loop.run())?;
        Ok(addresses)
    }
}

/// A shell's usual 1,024 would be reached long before `limits.connections`.
#[cfg(unix)]
fn raise_file_limit() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};

    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(1 << 16)), hard);
    }
}
