//! Version 5 of Mosquitto's interface for plugins, as far as it is used.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use libloading::os::unix::Library;

use crate::acl::Who;
use crate::outbox::Outgoing;
use crate::version::Version;

pub const VERSION: c_int = 5;

pub const SUCCESS: c_int = 0;
pub const UNKNOWN_ERROR: c_int = 13;
pub const DENIED: c_int = 12;
pub const DEFER: c_int = 17;
/// Since 2.1.
pub const IGNORE: c_int = 32;

pub const ON_RELOAD: c_int = 1;
pub const ON_ACL_CHECK: c_int = 2;
pub const ON_MESSAGE: c_int = 7;
pub const ON_TICK: c_int = 9;
pub const ON_DISCONNECT: c_int = 10;
/// Since 2.1.
pub const ON_CONNECT: c_int = 11;

pub const READ: c_int = 1;
pub const WRITE: c_int = 2;
pub const SUBSCRIBE: c_int = 4;
pub const UNSUBSCRIBE: c_int = 8;

pub const LOG_WARNING: c_int = 4;
pub const LOG_ERROR: c_int = 8;

const CONTENT_TYPE: c_int = 3;
const USER_PROPERTY: c_int = 38;

type Handle = *mut c_void;
type Text = *const c_char;
pub type Callback = extern "C" fn(c_int, Handle, Handle) -> c_int;

#[repr(C)]
pub struct Setting {
    pub key: Text,
    pub value: Text,
}

#[repr(C)]
pub struct AclCheck {
    future: Handle,
    pub client: Handle,
    pub topic: Text,
    pub payload: *const u8,
    properties: Handle,
    pub access: c_int,
    pub payload_length: u32,
    pub qos: u8,
    pub retain: bool,
}

#[repr(C)]
pub struct Published {
    future: Handle,
    pub client: Handle,
    pub topic: Text,
    pub payload: *const u8,
    properties: Handle,
    reason: Text,
    pub payload_length: u32,
    pub qos: u8,
    reason_code: u8,
    pub retain: bool,
}

/// A client has connected or disconnected.
#[repr(C)]
pub struct ClientEvent {
    future: Handle,
    pub client: Handle,
}

/// As 2.1 has it on a 64-bit system. On others the width of its seconds depends on how it was built.
#[repr(C)]
struct Tick {
    future: Handle,
    now_ns: i64,
    next_ms: i64,
    now_s: i64,
    next_s: i64,
}

/// 2.1 schedules ticks by the wall clock, so setting that back would suspend them. This asks for the next in 1970.
///
/// # Safety
/// `event` is the tick that 2.1 is handling.
pub unsafe fn tick_every_turn(event: Handle) {
    if cfg!(target_pointer_width = "64") {
        // SAFETY: the caller's promise.
        let event = unsafe { &mut *event.cast::<Tick>() };
        event.next_s = event.now_s.saturating_neg();
    }
}

/// Mosquitto does not tell its version, but this function came with 2.1.
pub fn version() -> Version {
    // SAFETY: the symbol is only looked up.
    let is_2_1 = unsafe { Library::this().get::<Handle>(b"mosquitto_plugin_set_info") }.is_ok();
    if is_2_1 { Version::V2_1 } else { Version::V2_0 }
}

/// The functions of the Mosquitto that has loaded this library. They are looked up, so that tests link without it.
#[derive(Clone, Copy)]
pub struct Broker {
    plugin: Handle,
    register: unsafe extern "C" fn(Handle, c_int, Callback, Handle, Handle) -> c_int,
    unregister: unsafe extern "C" fn(Handle, c_int, Callback, Handle) -> c_int,
    client_id: unsafe extern "C" fn(Handle) -> Text,
    user_name: unsafe extern "C" fn(Handle) -> Text,
    address: unsafe extern "C" fn(Handle) -> Text,
    kick: unsafe extern "C" fn(Text, bool) -> c_int,
    log: unsafe extern "C" fn(c_int, Text, ...),
    publish: unsafe extern "C" fn(Text, Text, c_int, *const u8, c_int, bool, Handle) -> c_int,
    add_text: unsafe extern "C" fn(*mut Handle, c_int, Text) -> c_int,
    add_pair: unsafe extern "C" fn(*mut Handle, c_int, Text, Text) -> c_int,
    free_properties: unsafe extern "C" fn(*mut Handle),
}

impl Broker {
    /// # Safety
    /// `plugin` is what Mosquitto passed to `mosquitto_plugin_init`, on this thread.
    pub unsafe fn find(plugin: Handle) -> Result<Broker, libloading::Error> {
        let program = Library::this();
        // SAFETY: each field's type is that function's in `mosquitto_broker.h` or `mosquitto.h`.
        unsafe {
            Ok(Broker {
                plugin,
                register: *program.get(b"mosquitto_callback_register")?,
                unregister: *program.get(b"mosquitto_callback_unregister")?,
                client_id: *program.get(b"mosquitto_client_id")?,
                user_name: *program.get(b"mosquitto_client_username")?,
                address: *program.get(b"mosquitto_client_address")?,
                kick: *program.get(b"mosquitto_kick_client_by_clientid")?,
                log: *program.get(b"mosquitto_log_printf")?,
                publish: *program.get(b"mosquitto_broker_publish_copy")?,
                add_text: *program.get(b"mosquitto_property_add_string")?,
                add_pair: *program.get(b"mosquitto_property_add_string_pair")?,
                free_properties: *program.get(b"mosquitto_property_free_all")?,
            })
        }
    }

    pub fn register(&self, event: c_int, callback: Callback) -> bool {
        // SAFETY: the handle is Mosquitto's own, and no data is passed.
        unsafe { (self.register)(self.plugin, event, callback, ptr::null_mut(), ptr::null_mut()) == SUCCESS }
    }

    pub fn unregister(&self, event: c_int, callback: Callback) {
        // SAFETY: as in `register`.
        unsafe { (self.unregister)(self.plugin, event, callback, ptr::null_mut()) };
    }

    /// # Safety
    /// `client` is from the event that is being handled, and the result does not outlive that.
    pub unsafe fn who<'a>(&self, client: Handle) -> Option<Who<'a>> {
        // SAFETY: both return null or a string that the client owns.
        let (id, user) = unsafe { ((self.client_id)(client), (self.user_name)(client)) };
        // SAFETY: as above. A name that cannot be read must not pass for no name.
        unsafe { Some(Who { id: text(id)?, user: if user.is_null() { None } else { Some(text(user)?) } }) }
    }

    /// # Safety
    /// `client` is from the event that is being handled.
    pub unsafe fn has_address(&self, client: Handle) -> bool {
        // SAFETY: the caller's promise.
        !unsafe { (self.address)(client) }.is_null()
    }

    /// Its will is not published.
    pub fn kick(&self, client: &str) {
        // SAFETY: the id is a C string that outlives the call.
        unsafe { (self.kick)(c_text(client).as_ptr(), false) };
    }

    pub fn log(&self, level: c_int, line: &str) {
        let line = c_text(&format!("tildemq: {line}"));
        // SAFETY: the format takes one string.
        unsafe { (self.log)(level, c"%s".as_ptr(), line.as_ptr()) }
    }

    pub fn publish(&self, message: &Outgoing) {
        let (client, topic) = (message.client.as_deref().map(c_text), c_text(&message.topic));
        let (mut properties, payload) = (ptr::null_mut(), &message.payload);
        let (client, Ok(length)) =
            (client.as_deref().map_or(ptr::null(), CStr::as_ptr), payload.len().try_into())
        else {
            return;
        };
        // SAFETY: Mosquitto copies the strings and the payload, and owns the properties once it has taken the message.
        unsafe {
            if let Some(content_type) = message.content_type {
                (self.add_text)(&mut properties, CONTENT_TYPE, c_text(content_type).as_ptr());
            }
            for (name, value) in &message.properties {
                (self.add_pair)(&mut properties, USER_PROPERTY, name.as_ptr(), c_text(value).as_ptr());
            }
            let qos = message.qos.into();
            if (self.publish)(client, topic.as_ptr(), length, payload.as_ptr(), qos, false, properties)
                != SUCCESS
            {
                (self.free_properties)(&mut properties);
            }
        }
    }
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// # Safety
/// The pointer is null, or to a C string that outlives the result.
pub unsafe fn text<'a>(pointer: Text) -> Option<&'a str> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str().ok())?
}

/// # Safety
/// The pointer is null, or to so many items that outlive the result.
pub unsafe fn items<'a, T>(pointer: *const T, count: impl TryInto<usize>) -> &'a [T] {
    match count.try_into() {
        // SAFETY: the caller's promise.
        Ok(count) if !pointer.is_null() => unsafe { std::slice::from_raw_parts(pointer, count) },
        _ => &[],
    }
}
