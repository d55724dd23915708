//! Stores the certificates and failed orders of one name, and decides when to order next.

use std::collections::BTreeMap;

use cutover_spec::{Acme, Certificate};
use cutover_state::store::Stored;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// With these, the first hour has five tries, which is as many failures as Let's Encrypt allows.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(15);
const PAUSE_FACTOR: i32 = 4;
const MAX_PAUSE: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// By directory, so that a return to an earlier one orders nothing.
    authorities: BTreeMap<String, AuthorityRecord>,
}

impl Stored for Record {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct AuthorityRecord {
    issued: Option<Issued>,
    tries: Option<Tries>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Issued {
    certificate: Certificate,
    renew_at: Timestamp,
}

/// The orders since the last that succeeded. Other settings start afresh, since they may be the fix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Tries {
    settings: Acme,
    count: u32,
    next: Timestamp,
    failure: Option<String>,
}

impl Record {
    /// Another authority's serves until this one has issued its own.
    pub fn certificate(&self, acme: &Acme) -> Option<&Certificate> {
        let all = self.authorities.values().filter_map(|entry| entry.issued.as_ref());
        let issued =
            self.issued(acme).or_else(|| all.max_by_key(|entry| entry.certificate.expires));
        issued.map(|issued| &issued.certificate)
    }

    pub fn next_order(&self, acme: &Acme) -> Timestamp {
        let renewal = self.issued(acme).map(|issued| issued.renew_at);
        self.tries(acme).map(|tries| tries.next).or(renewal).unwrap_or(Timestamp::UNIX_EPOCH)
    }

    pub fn failure(&self, acme: &Acme) -> Option<&String> {
        self.tries(acme)?.failure.as_ref()
    }

    /// A try counts from its start, so that an agent that keeps dying in it still backs off.
    pub fn begin(&mut self, acme: &Acme, now: Timestamp) {
        let count = self.tries(acme).map_or(0, |tries| tries.count).saturating_add(1);
        let failure = self.failure(acme).cloned();
        let tries =
            Tries { settings: acme.clone(), count, next: after(now, pause(count)), failure };
        self.authorities.entry(acme.directory.clone()).or_default().tries = Some(tries);
    }

    /// A certificate is renewed once two thirds of its time here have passed.
    pub fn end(&mut self, acme: &Acme, outcome: Result<Certificate, String>, now: Timestamp) {
        let authority = self.authorities.entry(acme.directory.clone()).or_default();
        match (outcome, &mut authority.tries) {
            (Ok(certificate), _) => {
                let renew_at = after(now, certificate.expires.duration_since(now) / 3 * 2);
                *authority =
                    AuthorityRecord { issued: Some(Issued { certificate, renew_at }), tries: None };
            }
            (Err(reason), Some(tries)) => {
                (tries.failure, tries.next) = (Some(reason), after(now, pause(tries.count)));
            }
            (Err(_), None) => {}
        }
    }

    /// Takes what another host has of each authority, where that is further on: a certificate that
    /// lasts longer, or else more tries with these settings. The pause after them is timed by this
    /// host's own clock.
    pub fn adopt(&mut self, other: Self, acme: &Acme, now: Timestamp) {
        let progress = |authority: &AuthorityRecord| {
            let tries = authority.tries.as_ref().filter(|tries| tries.settings == *acme);
            let expires = authority.issued.as_ref().map(|issued| issued.certificate.expires);
            (expires, tries.map(|tries| (tries.count, tries.failure.is_some())))
        };
        for (directory, mut theirs) in other.authorities {
            let own = self.authorities.entry(directory).or_default();
            if progress(&theirs) > progress(own) {
                if let Some(tries) = &mut theirs.tries {
                    tries.next = after(now, pause(tries.count));
                }
                *own = theirs;
            }
        }
    }

    /// Whether anything in it, a certificate or a pause, reaches beyond `time`.
    pub fn lasts_beyond(&self, time: Timestamp) -> bool {
        self.authorities.values().any(|AuthorityRecord { issued, tries }| {
            issued.as_ref().is_some_and(|entry| entry.certificate.expires > time)
                || tries.as_ref().is_some_and(|entry| entry.next > time)
        })
    }

    fn issued(&self, acme: &Acme) -> Option<&Issued> {
        self.authorities.get(&acme.directory)?.issued.as_ref()
    }

    fn tries(&self, acme: &Acme) -> Option<&Tries> {
        self.authorities
            .get(&acme.directory)?
            .tries
            .as_ref()
            .filter(|entry| entry.settings == *acme)
    }
}

fn pause(tries: u32) -> SignedDuration {
    let factor = PAUSE_FACTOR.saturating_pow(tries.saturating_sub(1));
    FIRST_PAUSE.saturating_mul(factor).min(MAX_PAUSE)
}

fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use cutover_spec::Secret;

    use super::*;

    const DAY: i64 = 86_400;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn acme(directory: &str) -> Acme {
        Acme { directory: directory.into(), contact: None, root: None }
    }

    fn until(expires: i64) -> Certificate {
        let (names, chain, key) = (Vec::new(), String::new(), Secret::new(""));
        Certificate { names, starts: at(0), expires: at(expires), chain, key }
    }

    fn order(record: &mut Record, acme: &Acme, outcome: Result<Certificate, String>) -> i64 {
        let now = record.next_order(acme);
        record.begin(acme, now);
        record.end(acme, outcome, now);
        now.as_second()
    }

    #[test]
    fn failures_back_off_to_an_hour_until_the_settings_change() {
        let (mut record, one) = (Record::default(), acme("one"));
        let times: Vec<_> = (0..40).map(|_| order(&mut record, &one, Err("no".into()))).collect();
        assert_eq!(times[..7], [0, 15, 75, 315, 1275, 4875, 8475]);
        assert_eq!(times[39] - times[38], 3600);
        let fixed = Acme { root: Some("root".into()), ..one };
        assert_eq!((record.next_order(&fixed), record.failure(&fixed)), (at(0), None));
    }

    #[test]
    fn an_order_that_never_ends_counts_as_a_try() {
        let (mut record, one) = (Record::default(), acme("one"));
        record.begin(&one, at(100));
        assert_eq!(record.next_order(&one), at(115));
    }

    #[test]
    fn a_failed_renewal_keeps_the_certificate() {
        let (mut record, one) = (Record::default(), acme("one"));
        order(&mut record, &one, Ok(until(90 * DAY)));
        assert_eq!(order(&mut record, &one, Err("no".into())), 60 * DAY);
        assert_eq!(record.certificate(&one), Some(&until(90 * DAY)));
        assert_eq!(order(&mut record, &one, Ok(until(150 * DAY))), 60 * DAY + 15);
        assert_eq!(record.failure(&one), None);
    }

    #[test]
    fn a_new_authority_is_asked_at_once_and_the_old_certificate_serves_meanwhile() {
        let (mut record, one, two) = (Record::default(), acme("one"), acme("two"));
        order(&mut record, &one, Ok(until(90 * DAY)));
        assert_eq!(record.certificate(&two), Some(&until(90 * DAY)));
        assert_eq!(order(&mut record, &two, Ok(until(6 * DAY))), 0);
        assert_eq!(record.certificate(&two), Some(&until(6 * DAY)));
        assert_eq!(record.next_order(&one), at(60 * DAY));
    }

    #[test]
    fn another_hosts_tries_count_whatever_its_clock_says() {
        let one = acme("one");
        let failed = |times: &[i64]| {
            let mut record = Record::default();
            for time in times {
                record.begin(&one, at(*time));
                record.end(&one, Err("no".into()), at(*time));
            }
            record
        };
        let mut own = Record::default();
        own.adopt(failed(&[9 * DAY]), &one, at(DAY));
        assert_eq!(own.next_order(&one), at(DAY + 15));
        own.adopt(failed(&[0, 15]), &one, at(DAY + 15));
        own.adopt(failed(&[9 * DAY]), &one, at(DAY + 20));
        assert_eq!(own.next_order(&one), at(DAY + 75));
    }

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<Record>(&[include_str!(
            "../../samples/certificate.1.json"
        )]);
    }
}
