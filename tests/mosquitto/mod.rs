//! The plugin inside the real Mosquitto. These need that program, so they run only with `--ignored`.

mod acl;
mod announcements;
mod bridge;
mod matching;
mod reloading;
mod sessions;

use crate::rig::Login;
use crate::rig::Version::V3;

const VALUES: &str = "$match/temperature~ > 26 °C; format=value";
const ACL: &str = "
topic read public/#
user device
topic write #
user ann
topic read lab/#
topic deny lab/safe
topic write hall
topic read home/ann/diary
user bob
topic readwrite a room/+
pattern read home/%u/#
pattern read by/%c
pattern deny home/%u/diary
pattern read part/dev-%c
";

fn user(name: &str, id: &str) -> Login {
    if name.is_empty() { Login::new(V3, id) } else { Login::new(V3, id).user(name, "x") }
}
