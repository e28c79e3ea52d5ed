//! `$match` and `$explain` for Mosquitto 2. `docs/mosquitto.md` is the user's guide.
//!
//! These are the functions that Mosquitto calls. They read its events and pass them to `Hooks`.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod acl;
mod api;
mod conf;
mod conf_file;
mod hooks;
mod input;
mod outbox;
mod plugins;
mod publisher;
mod relay;
mod retained;
mod saved;
mod settings;
mod subscriptions;
mod version;

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Instant;

use api::{Broker, Callback, DENIED, SUCCESS};
use hooks::{Hooks, Host, Verdict};
use input::Incoming;
use outbox::Outgoing;
use publisher::Publisher;
use tildemq_plugin::is_reserved;
use version::Version;

thread_local! {
    /// Mosquitto handles all MQTT on one thread.
    static PLUGIN: RefCell<Option<Hooks<Broker>>> = const { RefCell::new(None) };
}

/// Shared between threads, since 2.1's HTTP API makes its ACL checks on another.
static VERSION: OnceLock<Version> = OnceLock::new();

fn version() -> Version {
    *VERSION.get_or_init(api::version)
}

fn callbacks() -> Vec<(c_int, Callback)> {
    let mut callbacks: Vec<(c_int, Callback)> = vec![
        (api::ON_ACL_CHECK, check),
        (api::ON_MESSAGE, message),
        (api::ON_DISCONNECT, disconnect),
        (api::ON_TICK, tick),
        (api::ON_RELOAD, reload),
    ];
    if version() == Version::V2_1 {
        callbacks.push((api::ON_CONNECT, connect));
    }
    callbacks
}

impl Host for Broker {
    fn publish(&self, message: &Outgoing) {
        Broker::publish(self, message);
    }

    fn log_warning(&self, line: &str) {
        self.log(api::LOG_WARNING, line);
    }

    fn log_error(&self, line: &str) {
        self.log(api::LOG_ERROR, line);
    }

    fn add_last_check(&self) -> bool {
        self.register(api::ON_ACL_CHECK, last_check)
    }

    fn remove_last_check(&self) {
        self.unregister(api::ON_ACL_CHECK, last_check);
    }

    fn kick(&self, client: &str) {
        Broker::kick(self, client);
    }
}

/// A panic must not unwind into C. It is printed to standard error, and the answer is then `fallback`.
fn guarded<T>(fallback: T, work: impl FnOnce() -> Option<T>) -> T {
    catch_unwind(AssertUnwindSafe(work)).ok().flatten().unwrap_or(fallback)
}

/// The answer is also `fallback` on another thread, and in the callbacks that kicking a client causes.
fn with_plugin<T>(fallback: T, work: impl FnOnce(&mut Hooks<Broker>) -> Option<T>) -> T {
    guarded(fallback, || PLUGIN.with(|plugin| work(plugin.try_borrow_mut().ok()?.as_mut()?)))
}

/// Chooses among the versions of the interface that Mosquitto offers.
///
/// # Safety
/// `versions` points to `count` numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mosquitto_plugin_version(count: c_int, versions: *const c_int) -> c_int {
    // SAFETY: the caller's promise.
    if unsafe { api::items(versions, count) }.contains(&api::VERSION) { api::VERSION } else { -1 }
}

/// Starts the plugin, or logs why it cannot, which stops Mosquitto.
///
/// # Safety
/// Only Mosquitto calls this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mosquitto_plugin_init(
    identifier: *mut c_void,
    _: *mut *mut c_void,
    settings: *const c_void,
    count: c_int,
) -> c_int {
    guarded(api::UNKNOWN_ERROR, || {
        // SAFETY: these are Mosquitto's handle and its settings, which are pairs of C strings.
        let (broker, settings) = unsafe {
            let settings = api::items(settings.cast::<api::Setting>(), count).iter();
            let pairs = settings.map(|setting| api::text(setting.key).zip(api::text(setting.value)));
            (Broker::find(identifier).ok()?, pairs.collect::<Option<Vec<_>>>()?)
        };
        let hooks =
            start(broker, &settings).inspect_err(|error| broker.log_error(&format!("{error:#}"))).ok()?;
        callbacks().into_iter().all(|(event, callback)| broker.register(event, callback)).then_some(())?;
        PLUGIN.set(Some(hooks));
        Some(SUCCESS)
    })
}

fn start(broker: Broker, settings: &[(&str, &str)]) -> anyhow::Result<Hooks<Broker>> {
    if let Some((key, _)) = settings.iter().find(|(key, _)| *key != "config") {
        anyhow::bail!("there is no option `plugin_opt_{key}`; the only one is `plugin_opt_config`");
    }
    let config = settings.last().map(|(_, path)| Path::new(path));
    Hooks::new(broker, version(), &conf::files_on_command_line()?, config)
}

/// Stops the plugin.
#[unsafe(no_mangle)]
pub extern "C" fn mosquitto_plugin_cleanup(_: *mut c_void, _: *const c_void, _: c_int) -> c_int {
    guarded(SUCCESS, || {
        let broker = PLUGIN.take()?.host;
        for (event, callback) in callbacks() {
            broker.unregister(event, callback);
        }
        broker.remove_last_check();
        None
    })
}

extern "C" fn check(_: c_int, event: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: Mosquitto passes this event, and what it points to, for the length of the call.
    let (event, topic, payload) = unsafe {
        let event = &*event.cast::<api::AclCheck>();
        (event, api::text(event.topic).unwrap_or_default(), api::items(event.payload, event.payload_length))
    };
    let is_plain = !hooks::is_own(topic);
    if is_plain && event.access != api::WRITE {
        return Verdict::Abstain.code(version());
    }
    let verdict = with_plugin(Verdict::fallback(topic), |hooks| {
        // SAFETY: the client is this event's.
        let (who, has_address) =
            unsafe { (hooks.host.who(event.client)?, hooks.host.has_address(event.client)) };
        // `check_retain_source` asks about an old message, for a made-up client. That must not pass for a will.
        if is_plain && !has_address {
            return None;
        }
        Some(hooks.check(
            who,
            event.access,
            Incoming { topic, payload, qos: event.qos, retain: event.retain },
        ))
    });
    verdict.code(version())
}

extern "C" fn last_check(_: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    with_plugin(Verdict::Abstain, |hooks| Some(hooks.last_check())).code(version())
}

extern "C" fn message(_: c_int, event: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: as in `check`.
    let (event, topic, payload) = unsafe {
        let event = &*event.cast::<api::Published>();
        (event, api::text(event.topic).unwrap_or_default(), api::items(event.payload, event.payload_length))
    };
    // Mosquitto's bridges pass no ACL check.
    if is_reserved(topic) {
        return DENIED;
    }
    with_plugin(SUCCESS, |hooks| {
        // SAFETY: the client is this event's.
        let (who, has_address) =
            unsafe { (hooks.host.who(event.client)?, hooks.host.has_address(event.client)) };
        // Mosquitto notes an address only for a connection that it has accepted.
        let publisher = if has_address { Publisher::Client(who) } else { Publisher::Bridge(who.id) };
        hooks.message(publisher, Incoming { topic, payload, qos: event.qos, retain: event.retain });
        None
    })
}

extern "C" fn connect(_: c_int, event: *mut c_void, _: *mut c_void) -> c_int {
    with_plugin(SUCCESS, |hooks| {
        // SAFETY: as in `check`.
        let who = unsafe { hooks.host.who((*event.cast::<api::ClientEvent>()).client) }?;
        // Kicking the client frees its id.
        let (id, user) = (who.id.to_owned(), who.user.map(String::from));
        hooks.connect(acl::Who { id: &id, user: user.as_deref() });
        None
    })
}

extern "C" fn disconnect(_: c_int, event: *mut c_void, _: *mut c_void) -> c_int {
    with_plugin(SUCCESS, |hooks| {
        // SAFETY: as in `check`.
        let who = unsafe { hooks.host.who((*event.cast::<api::ClientEvent>()).client) };
        hooks.disconnect(who.map(|who| who.id));
        None
    })
}

extern "C" fn tick(_: c_int, event: *mut c_void, _: *mut c_void) -> c_int {
    if version() == Version::V2_1 {
        // SAFETY: as in `check`.
        unsafe { api::tick_every_turn(event) };
    }
    with_plugin(SUCCESS, |hooks| {
        hooks.tick(Instant::now());
        None
    })
}

/// Any answer but success would keep 2.0 from reading its own ACL file again, and would stop 2.1.
extern "C" fn reload(_: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    with_plugin(SUCCESS, |hooks| {
        hooks.reload();
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_the_fallback() {
        assert_eq!(guarded(DENIED, || panic!("a bug")), DENIED);
        assert_eq!(guarded(DENIED, || Some(SUCCESS)), SUCCESS);
    }
}
