//! Answers a DNS query from the group's names, or forwards it.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use cutover_spec::Group;
use domain::base::iana::{Class, Rcode, Rtype};
use domain::base::{Message, MessageBuilder, Ttl};
use domain::rdata::A;

use super::settings::DnsSettings;
use super::upstream::{Transport, Upstreams};

pub type SharedZone = ArcSwap<Zone>;

#[derive(Default)]
pub struct Zone {
    /// By listed name, in lower case and without the group.
    pub addresses: HashMap<String, Ipv4Addr>,
    /// A second name for the group.
    pub alias: Option<Group>,
    /// The names that are answered with no group too.
    pub bare: HashSet<String>,
}

pub struct Resolver {
    group: Group,
    zone: Arc<SharedZone>,
    search: Vec<String>,
    upstreams: Upstreams,
}

enum Lookup {
    Listed(Ipv4Addr),
    /// A listed name with a search domain appended.
    WithSearchDomain,
    External,
}

impl Resolver {
    pub fn new(group: &Group, zone: Arc<SharedZone>, settings: DnsSettings) -> Self {
        let DnsSettings { search, upstreams, .. } = settings;
        Self { group: group.clone(), zone, search, upstreams: Upstreams::new(upstreams) }
    }

    /// Ignores all but a well-formed query with one question, which could leak a listed name.
    pub async fn answer(&self, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let query = Message::from_slice(bytes).ok()?;
        let question = query.sole_question().ok()?;
        if query.header().qr() || query.iter().any(|record| record.is_err()) {
            return None;
        }
        let labels = question.qname().iter().filter(|label| !label.is_root());
        match self.lookup(&labels.map(|label| label.as_slice()).collect::<Vec<_>>()) {
            Lookup::Listed(address) => {
                let wanted = (question.qtype(), question.qclass()) == (Rtype::A, Class::IN);
                reply(query, Rcode::NOERROR, wanted.then_some(address))
            }
            // The client then tries the name itself. An address here would hide a running
            // accessory, which the engine knows by that name only.
            Lookup::WithSearchDomain => reply(query, Rcode::NXDOMAIN, None),
            Lookup::External => {
                let answer = self.upstreams.ask(bytes, transport).await;
                answer.or_else(|| reply(query, Rcode::SERVFAIL, None))
            }
        }
    }

    fn lookup(&self, labels: &[&[u8]]) -> Lookup {
        let [first, rest @ ..] = labels else { return Lookup::External };
        let zone = self.zone.load();
        let is_named = |own: &Group| first.eq_ignore_ascii_case(own.as_str().as_bytes());
        let is_group = is_named(&self.group) || zone.alias.as_ref().is_some_and(is_named);
        match if is_group { self.member(&zone, rest) } else { Lookup::External } {
            Lookup::External if zone.bare.contains(&lower_case(first)) => {
                self.member(&zone, labels)
            }
            lookup => lookup,
        }
    }

    /// `labels` begin where a member's name would.
    fn member(&self, zone: &Zone, labels: &[&[u8]]) -> Lookup {
        let [name, rest @ ..] = labels else { return Lookup::External };
        let suffix = rest.join(&b'.');
        let is_suffix =
            |domain: &String| suffix.eq_ignore_ascii_case(domain.trim_matches('.').as_bytes());
        match zone.addresses.get(&lower_case(name)) {
            Some(address) if rest.is_empty() => Lookup::Listed(*address),
            Some(_) if self.search.iter().any(is_suffix) => Lookup::WithSearchDomain,
            _ => Lookup::External,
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
        let names = SharedZone::from_pointee(Zone {
            addresses,
            alias: None,
            bare: ["api".to_owned()].into(),
        });
        let settings =
            DnsSettings { port: 0, upstreams: Vec::new(), search: vec!["a.test".to_owned()] };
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
