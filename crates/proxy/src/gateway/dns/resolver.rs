//! Answers a DNS query from the group's names, or forwards it.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use domain::base::iana::{Class, Rcode, Rtype};
use domain::base::{Message, MessageBuilder, StaticCompressor, Ttl};
use domain::rdata::A;

use super::upstream::{Transport, Upstreams};
use crate::gateway::zone::{Name, SharedZone};

/// So that an answer fits a datagram of 512 bytes.
const MAX_ADDRESSES: usize = 12;

pub struct Resolver {
    zone: Arc<SharedZone>,
    upstreams: Option<Arc<Upstreams>>,
}

enum Lookup<'a> {
    Listed(Vec<Ipv4Addr>),
    /// A member of another network, or an outside name that this server does not forward.
    Refused,
    External(&'a Upstreams),
}

impl Resolver {
    pub fn new(zone: Arc<SharedZone>, upstreams: Option<Arc<Upstreams>>) -> Self {
        Self { zone, upstreams }
    }

    /// Ignores all but a well-formed query with one question, which could leak a listed name.
    pub async fn answer(
        &self,
        bytes: &[u8],
        client: IpAddr,
        transport: Transport,
    ) -> Option<Vec<u8>> {
        let query = Message::from_slice(bytes).ok()?;
        let question = query.sole_question().ok()?;
        if query.header().qr() || query.iter().any(|record| record.is_err()) {
            return None;
        }
        let labels = question.qname().iter().filter(|label| !label.is_root());
        let name = labels.map(|label| label.as_slice()).collect::<Vec<_>>().join(&b'.');
        match self.lookup(&String::from_utf8_lossy(&name).to_ascii_lowercase(), client) {
            Lookup::Listed(mut addresses) => {
                let wanted = (question.qtype(), question.qclass()) == (Rtype::A, Class::IN);
                fastrand::shuffle(&mut addresses);
                addresses.truncate(if wanted { MAX_ADDRESSES } else { 0 });
                reply(query, Rcode::NOERROR, &addresses)
            }
            // The client then asks its next server, if it has one.
            Lookup::Refused => reply(query, Rcode::REFUSED, &[]),
            Lookup::External(upstreams) => {
                let answer = upstreams.ask(bytes, transport).await;
                answer.or_else(|| reply(query, Rcode::SERVFAIL, &[]))
            }
        }
    }

    fn lookup(&self, name: &str, client: IpAddr) -> Lookup<'_> {
        let zone = self.zone.load();
        match zone.find(name) {
            Some(Name::Here(members)) => {
                Lookup::Listed(members.iter().map(|member| member.address_for(client)).collect())
            }
            Some(Name::Elsewhere) => Lookup::Refused,
            None if zone.is_internal => Lookup::Refused,
            None => self.upstreams.as_deref().map_or(Lookup::Refused, Lookup::External),
        }
    }
}

fn reply(query: &Message<[u8]>, code: Rcode, addresses: &[Ipv4Addr]) -> Option<Vec<u8>> {
    let mut reply = MessageBuilder::from_target(StaticCompressor::new(Vec::new()))
        .ok()?
        .start_answer(query, code)
        .ok()?;
    // Some resolvers take an empty answer with neither flag for a referral, and fail.
    reply.header_mut().set_ra(true);
    reply.header_mut().set_aa(code != Rcode::SERVFAIL && code != Rcode::REFUSED);
    for address in addresses {
        reply.push((query.first_question()?.qname(), Ttl::ZERO, A::new(*address))).ok()?;
    }
    Some(reply.finish().into_target())
}

#[cfg(test)]
mod tests {
    use cutover_protocol::gateway::GatewayEntry;

    use super::*;
    use crate::gateway::interface::Interface;
    use crate::gateway::name_table::NameTable;
    use crate::gateway::zone::Zone;

    #[test]
    fn any_datagram_gets_no_answer_or_a_whole_one_with_its_id() {
        let query = |rest: &[u8]| [b"\x12\x34\x01\0\0\x01\0\0\0\0\0", rest].concat();
        let seeds = [
            query(b"\0\x04shop\x03api\0\0\x01\0\x01"),
            query(b"\0\x03API\x01a\x04test\0\0\x1c\0\x01"),
            query(b"\x01\x05other\0\0\x01\0\x01\xc0\x0c\0\x29\x10\0\0\0\0\0\0\0"),
        ];
        let entry = GatewayEntry { is_bare: true, ..GatewayEntry::default() };
        let table =
            NameTable::default().with("shop.api.web".parse().unwrap(), Some(entry)).unwrap();
        let interface = Interface::find(Ipv4Addr::LOCALHOST, 24).unwrap();
        let names =
            SharedZone::from_pointee(Zone::new(&table, &"shop".parse().unwrap(), &interface));
        let resolver = Resolver::new(names.into(), Some(Arc::new(Upstreams::new(Vec::new()))));
        let client = Ipv4Addr::LOCALHOST.into();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        cutover_testkit::fuzz::bytes(1000, &seeds, |input| {
            let Some(answer) = runtime.block_on(resolver.answer(input, client, Transport::Udp))
            else {
                return assert!(seeds.iter().all(|seed| seed != input));
            };
            let message = Message::from_slice(&answer).unwrap();
            assert!(message.header().qr() && message.iter().all(|record| record.is_ok()));
            assert_eq!(answer[..2], input[..2]);
        });
    }
}
