//! From a query to its answer.

use std::net::Ipv4Addr;
use std::sync::Arc;

use cutover_spec::Group;
use domain::base::iana::{Class, Rcode, Rtype};
use domain::base::{Message, MessageBuilder, Ttl};
use domain::rdata::A;

use super::upstream::{Transport, Upstreams};
use super::{Dns, Names, Zone};

pub struct Resolver {
    group: Group,
    names: Arc<Names>,
    search: Vec<String>,
    upstreams: Upstreams,
}

enum Kind {
    Listed(Ipv4Addr),
    /// A listed name with a search domain appended.
    Searched,
    Foreign,
}

impl Resolver {
    pub fn new(group: &Group, names: Arc<Names>, settings: Dns) -> Self {
        let Dns { search, upstreams, .. } = settings;
        Self { group: group.clone(), names, search, upstreams: Upstreams::new(upstreams) }
    }

    /// `None` for all but a whole query with one question. A listed name might hide in any other.
    pub async fn answer(&self, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let query = Message::from_slice(bytes).ok()?;
        let question = query.sole_question().ok()?;
        if query.header().qr() || query.iter().any(|record| record.is_err()) {
            return None;
        }
        let labels = question.qname().iter().filter(|label| !label.is_root());
        match self.kind(&labels.map(|label| label.as_slice()).collect::<Vec<_>>()) {
            Kind::Listed(address) => {
                let wanted = (question.qtype(), question.qclass()) == (Rtype::A, Class::IN);
                reply(query, Rcode::NOERROR, wanted.then_some(address))
            }
            // The client goes on to the name itself. An address here would hide a running accessory,
            // which the engine knows by that name only.
            Kind::Searched => reply(query, Rcode::NXDOMAIN, None),
            Kind::Foreign => {
                let answer = self.upstreams.ask(bytes, transport).await;
                answer.or_else(|| reply(query, Rcode::SERVFAIL, None))
            }
        }
    }

    fn kind(&self, labels: &[&[u8]]) -> Kind {
        let [first, rest @ ..] = labels else { return Kind::Foreign };
        let zone = self.names.load();
        let is_named = |own: &Group| first.eq_ignore_ascii_case(own.as_str().as_bytes());
        let is_group = is_named(&self.group) || zone.alias.as_ref().is_some_and(is_named);
        match if is_group { self.member(&zone, rest) } else { Kind::Foreign } {
            Kind::Foreign if zone.bare.contains(&lower_case(first)) => self.member(&zone, labels),
            kind => kind,
        }
    }

    /// `labels` begin where a member's name would.
    fn member(&self, zone: &Zone, labels: &[&[u8]]) -> Kind {
        let [name, rest @ ..] = labels else { return Kind::Foreign };
        let suffix = rest.join(&b'.');
        let is_suffix =
            |domain: &String| suffix.eq_ignore_ascii_case(domain.trim_matches('.').as_bytes());
        match zone.addresses.get(&lower_case(name)) {
            Some(address) if rest.is_empty() => Kind::Listed(*address),
            Some(_) if self.search.iter().any(is_suffix) => Kind::Searched,
            _ => Kind::Foreign,
        }
    }
}

fn lower_case(label: &[u8]) -> String {
    String::from_utf8_lossy(label).to_ascii_lowercase()
}

fn reply(query: &Message<[u8]>, code: Rcode, address: Option<Ipv4Addr>) -> Option<Vec<u8>> {
    let mut reply = MessageBuilder::new_vec().start_answer(query, code).ok()?;
    // Some resolvers take an empty answer with neither flag for a referral, and fail.
    reply.header_mut().set_ra(true);
    reply.header_mut().set_aa(code != Rcode::SERVFAIL);
    if let Some(address) = address {
        reply.push((query.first_question()?.qname(), Ttl::ZERO, A::new(address))).ok()?;
    }
    Some(reply.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_datagram_gets_no_answer_or_a_whole_one_with_its_id() {
        let query = |rest: &[u8]| [b"\x12\x34\x01\0\0\x01\0\0\0\0\0", rest].concat();
        let seeds = [
            query(b"\0\x04shop\x03api\0\0\x01\0\x01"),
            query(b"\0\x03API\x01a\x04test\0\0\x1c\0\x01"),
            query(b"\x01\x05other\0\0\x01\0\x01\xc0\x0c\0\x29\x10\0\0\0\0\0\0\0"),
        ];
        let addresses = [("api".to_owned(), Ipv4Addr::new(192, 0, 2, 1))].into();
        let names =
            Names::from_pointee(Zone { addresses, alias: None, bare: ["api".to_owned()].into() });
        let settings = Dns { port: 0, upstreams: Vec::new(), search: vec!["a.test".to_owned()] };
        let resolver = Resolver::new(&"shop".parse().unwrap(), names.into(), settings);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        cutover_testkit::fuzz::bytes(1000, &seeds, |input| {
            let Some(answer) = runtime.block_on(resolver.answer(input, Transport::Udp)) else {
                return assert!(seeds.iter().all(|seed| seed != input));
            };
            let message = Message::from_slice(&answer).unwrap();
            assert!(message.header().qr() && message.iter().all(|record| record.is_ok()));
            assert_eq!(answer[..2], input[..2]);
        });
    }
}
