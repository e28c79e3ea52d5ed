//! `$now`: a subscription is acknowledged at once, and its table is worked out elsewhere.

use std::collections::VecDeque;
use std::sync::Arc;

use bytestring::ByteString;
use tildemq_plugin::Delivery;

use super::Router;
use crate::access::Rights;
use crate::mqtt::{Message, Options, QoS, Refusal, SessionId, SubscribeRequest};

const MAX_WAITING: usize = 256;
const MAX_OF_ONE_SESSION: usize = 32;

pub struct TableRequest {
    pub query: String,
    pub rights: Rights,
    session: SessionId,
    options: Options,
    topic: ByteString,
}

impl Router {
    pub(super) fn ask_for_table(
        &mut self,
        request: &SubscribeRequest,
        (query, topic): (&str, &str),
    ) -> Result<(), Refusal> {
        let (&SubscribeRequest { session, options, .. }, waiting) = (request, &mut self.table_requests);
        self.core.lock().check_subscription(request, None)?;
        if waiting.len() >= MAX_WAITING
            || waiting.iter().filter(|one| one.session == session).count() >= MAX_OF_ONE_SESSION
        {
            return Err(Refusal::over_quota("too many tables are being worked out"));
        }
        if let Some(identity) = self.core.lock().identity(session) {
            waiting.push_back(TableRequest {
                query: query.into(),
                rights: identity.rights,
                session,
                options,
                topic: topic.into(),
            });
        }
        Ok(())
    }

    pub fn has_table_requests(&self) -> bool {
        !self.table_requests.is_empty()
    }

    /// Sessions take turns. The requests of those that have ended are dropped.
    pub fn next_table_request(&mut self) -> Option<TableRequest> {
        let core = self.core.lock();
        let mut all = std::iter::from_fn(|| self.table_requests.pop_front());
        let next = all.find(|one| core.identity(one.session).is_some())?;
        let (own, others): (VecDeque<_>, _) =
            self.table_requests.drain(..).partition(|one| one.session == next.session);
        self.table_requests = others;
        self.table_requests.extend(own);
        Some(next)
    }

    pub fn send_table(&mut self, mut request: TableRequest, table: Delivery) {
        let mut core = self.core.lock();
        let Some(identity) = core.identity(request.session) else { return };
        if identity.rights != request.rights {
            request.rights = identity.rights;
            return self.table_requests.push_back(request);
        }
        let mut message = Message::new(request.topic, table.payload, QoS::ExactlyOnce);
        message.properties.content_type = table.content_type.map(ByteString::from_static);
        message.origin = Some(request.rights.seal());
        core.send_answers(request.session, request.options, vec![Arc::new(message)], false);
    }
}
