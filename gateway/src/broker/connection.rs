//! The hub's handle on a connection that rmqtt runs.

use rmqtt::inflight::OutInflightMessage;
use rmqtt::session::Session;
use rmqtt::types::{ConnectInfo, From, Message as Command, Publish, Reason, Tx};

use crate::access::Login;
use crate::limits::Limits;

const LARGEST_MQTT_PACKET: usize = (1 << 28) - 1;

#[derive(Clone)]
pub struct Connection {
    /// rmqtt's side of it. Its `id` tells it from the client's earlier and later connections.
    pub wire: Session,
    /// rmqtt closes the connection when it is given a larger packet.
    pub largest_packet: usize,
    pub is_v5: bool,
    pub commands: Tx,
    pub login: Login,
}

impl Connection {
    pub fn new(request: &ConnectInfo, wire: Session, commands: Tx, login: Login, limits: &Limits) -> Self {
        let largest_packet = match request {
            ConnectInfo::V3(..) => LARGEST_MQTT_PACKET,
            ConnectInfo::V5(_, connect) => {
                connect.max_packet_size.unwrap_or(limits.packet_bytes).get() as usize
            }
        };
        Connection { wire, largest_packet, is_v5: matches!(request, ConnectInfo::V5(..)), commands, login }
    }

    pub fn send(&self, packet: Publish) {
        self.command(Command::Forward(From::from_system(self.wire.id.clone()), packet));
    }

    /// Sends the PUBREL that an earlier connection still owed.
    pub fn release(&self, message: OutInflightMessage) {
        self.command(Command::SendRerelease(message));
    }

    pub fn close(&self) {
        self.command(Command::Closed(Reason::ConnectKicked(true)));
    }

    fn command(&self, command: Command) {
        // This fails only when the connection has ended. The backlog then still has the message.
        let _ = self.commands.unbounded_send(command);
    }
}
