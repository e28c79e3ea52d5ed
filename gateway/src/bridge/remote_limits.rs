//! The limits that the other broker sets for one connection.

use std::num::NonZeroU32;
use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::ConnAckProperties;

use crate::bridge_settings::Bridge;

/// The most messages that are sent and not yet acknowledged, and so may be sent twice.
const WINDOW: u16 = 20;
/// How long the other broker is asked to keep inbound messages for a gateway that is away.
pub const SESSION_SECONDS: u32 = 30 * 24 * 3600;
const LARGEST_MQTT_PACKET: u32 = (1 << 28) - 1;

pub struct RemoteLimits {
    pub has_session: bool,
    /// The session expiry that it granted, if it states one.
    pub session_seconds: Option<u32>,
    pub window: usize,
    pub ping_interval: Duration,
    /// How long an answer may take.
    pub timeout: Duration,
    pub largest_packet: usize,
    pub supports_qos_1: bool,
    pub supports_retain: bool,
    pub supports_wildcards: bool,
}

impl RemoteLimits {
    pub fn new(settings: &Bridge, has_session: bool, stated: Option<&ConnAckProperties>) -> RemoteLimits {
        let own = settings.keep_alive_seconds;
        // The server's keep-alive replaces ours [MQTT-3.2.2-21]. With 0 it wants no pings, but only they show a dead link.
        let keep_alive =
            stated.and_then(|stated| stated.server_keep_alive).filter(|&its| its > 0).unwrap_or(own);
        let sizes =
            [settings.packet_bytes, stated.and_then(|stated| NonZeroU32::new(stated.max_packet_size?))];
        let largest_packet =
            sizes.into_iter().flatten().map(NonZeroU32::get).fold(LARGEST_MQTT_PACKET, u32::min);
        RemoteLimits {
            has_session,
            session_seconds: stated.and_then(|stated| stated.session_expiry_interval),
            window: stated.and_then(|stated| stated.receive_max).unwrap_or(WINDOW).clamp(1, WINDOW).into(),
            ping_interval: Duration::from_secs(keep_alive.into()),
            timeout: 2 * Duration::from_secs(keep_alive.max(own).into()),
            largest_packet: largest_packet as usize,
            supports_qos_1: stated.is_none_or(|stated| stated.max_qos != Some(0)),
            supports_retain: stated.is_none_or(|stated| stated.retain_available != Some(0)),
            supports_wildcards: stated.is_none_or(|stated| stated.wildcard_subscription_available != Some(0)),
        }
    }
}
