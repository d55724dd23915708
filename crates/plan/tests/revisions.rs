//! Tables for the rules of revisions that hosts and Kubernetes share.

use cutover_plan::revisions::{
    self, Adjustment, Interrupted, NoRollback, Record, ReplicaCount, RevisionStatus,
    ServiceHistory, StoredRevision,
};
use cutover_spec::{ReplicaSpec, Revision, Secret, WorkloadKind};

const SIGNS: [(&str, RevisionStatus); 4] = [
    ("*", RevisionStatus::Current),
    ("!", RevisionStatus::RolledBack),
    ("?", RevisionStatus::Abandoned),
    ("", RevisionStatus::Kept),
];

/// `*` is current, `!` rolled back, `?` abandoned, `=` the same spec. The alphabet gives the order.
fn stored(word: &str) -> StoredRevision {
    let name = word.trim_end_matches(['*', '!', '?', '=']);
    StoredRevision {
        revision: revision(name),
        base: revision(&name[..1]),
        sequence: u64::from(name.as_bytes()[0]) * 10
            + name.get(2..).map_or(0, |suffix| suffix.parse().unwrap()),
        standing: SIGNS.into_iter().find(|(sign, _)| word.contains(sign)).unwrap().1,
        same_spec: word.contains('='),
    }
}

fn revision(name: &str) -> Revision {
    name.parse().unwrap()
}

/// `|` separates the hosts.
fn hosts(text: &str) -> Vec<Vec<StoredRevision>> {
    text.split('|').map(|host| host.split_whitespace().map(stored).collect()).collect()
}

#[derive(Clone)]
struct Sample(StoredRevision, ReplicaCount);

impl Record for Sample {
    fn revision(&self) -> &Revision {
        &self.0.revision
    }

    fn sequence(&self) -> u64 {
        self.0.sequence
    }

    fn status(&self) -> RevisionStatus {
        self.0.standing
    }

    fn set_status(&mut self, status: RevisionStatus) {
        self.0.standing = status;
    }

    fn count(&self) -> ReplicaCount {
        self.1
    }

    fn set_count(&mut self, count: ReplicaCount) {
        self.1 = count;
    }
}

fn count(replicas: u32, is_stopped: bool) -> ReplicaCount {
    ReplicaCount { declared: 3, replicas, is_stopped }
}

fn records(text: &str) -> Vec<Sample> {
    text.split_whitespace().map(|word| Sample(stored(word), count(3, false))).collect()
}

fn show(records: &[Sample]) -> String {
    let word = |record: &Sample| {
        let (sign, _) = SIGNS.into_iter().find(|(_, status)| *status == record.status()).unwrap();
        format!("{}{sign}", record.revision())
    };
    records.iter().map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn only_a_service_that_runs_unchanged_has_a_name_to_keep() {
    for (before, expected) in [
        ("", None),
        ("a*", None),
        ("a-2*=", Some("a-2")),
        ("a= b*", None),
        ("a* | b*=", Some("b")),
        ("a*= | a*", None),
    ] {
        let hosts = hosts(before);
        let kept = revisions::unchanged(&hosts).map(|stored| stored.revision.as_str());
        assert_eq!(kept, expected, "{before}");
    }
}

#[test]
fn a_release_keeps_its_name_and_takes_no_other_specs() {
    for (before, expected) in [
        ("", "b"),
        ("a*=", "b"),
        ("b*=", "b"),
        ("b*", "b-2"),
        ("b-3 b-4*", "b-5"),
        ("b= b-2*", "b"),
        ("b b-2*= | b*", "b-2"),
        ("b*= | b*", "b-2"),
        ("a* b?=", "b"),
        ("a* b?", "b-2"),
    ] {
        assert_eq!(revisions::name(&revision("b"), &hosts(before)).as_str(), expected, "{before}");
    }
}

#[test]
fn a_deploy_comes_after_all_others_unless_it_is_the_newest_that_runs() {
    let b = stored("b").sequence;
    for (before, clock, expected) in [
        ("", 7, 7),
        ("a b*", 5000, b),
        ("a* | b*", 5000, b),
        ("b c*", 5000, 5000),
        ("b* | c*", 0, stored("c").sequence + 1),
        ("a* b!", 0, b + 1),
    ] {
        let hosts = hosts(before);
        let next = revisions::next_sequence(hosts.iter().flatten(), clock);
        assert_eq!(revisions::sequence(&revision("b"), &hosts, next), expected, "{before}");
    }
}

#[test]
fn a_replaced_revision_is_kept_unless_it_is_a_copy() {
    for (next, same_spec, is_restart, expected) in [
        (6, false, false, RevisionStatus::Kept),
        (6, true, false, RevisionStatus::Kept),
        (4, false, false, RevisionStatus::RolledBack),
        (5, true, true, RevisionStatus::Abandoned),
        // A host catches up with a restart that it missed.
        (5, true, false, RevisionStatus::Abandoned),
        // A rollback between a revision's old and current secrets.
        (5, false, false, RevisionStatus::Kept),
        // An accessory restarts with a changed file.
        (6, false, true, RevisionStatus::Abandoned),
    ] {
        let status = RevisionStatus::of_replaced(5, next, same_spec, is_restart);
        assert_eq!(status, expected, "{next} {same_spec} {is_restart}");
    }
}

#[test]
fn a_commit_keeps_the_newest_good_revisions() {
    use RevisionStatus::{Abandoned, Kept, RolledBack};
    for (before, next, replaced, keep, expected) in [
        ("", "a", Kept, 2, "a*"),
        ("a* b?", "b", Kept, 2, "a b*"),
        ("a b*", "b", Kept, 2, "a b*"),
        ("a b c*", "d", Kept, 2, "a? b c d*"),
        ("a b*", "c", Kept, 0, "a? b? c*"),
        ("a b c*", "b", RolledBack, 2, "a c! b*"),
        ("a c! b*", "d", Kept, 2, "a c? b d*"),
        ("a b*", "b-2", Abandoned, 1, "a b? b-2*"),
    ] {
        let mut all = records(before);
        revisions::commit(&mut all, records(next).remove(0), replaced, keep);
        assert_eq!(show(&all), expected, "{before} + {next}");
        assert_eq!(revisions::current(&all).unwrap().revision().as_str(), next);
    }
}

#[test]
fn a_pending_revision_holds_its_name_and_is_no_rollback_target() {
    let mut all = records("a c! b*");
    for next in records("a d*") {
        revisions::add_pending(&mut all, &next);
    }
    assert_eq!(show(&all), "a c! b* d?");
    assert_eq!(revisions::kept(&all), ["a", "c"].map(revision));
    assert!(revisions::find_kept(&all, &revision("c")).is_some());
    assert!(revisions::find_kept(&all, &revision("d")).is_none());
}

#[test]
fn each_command_sets_the_count_and_only_stop_leaves_it_stopped() {
    for (before, adjustment, expected) in [
        (count(3, true), Adjustment::Scale(5), count(5, false)),
        (count(3, false), Adjustment::Scale(0), count(0, false)),
        (count(5, false), Adjustment::Stop, count(5, true)),
        (count(5, true), Adjustment::Start, count(5, false)),
        (count(0, true), Adjustment::Start, count(0, false)),
        (count(5, true), Adjustment::Restart, count(5, false)),
        (count(5, true), Adjustment::Rollback, count(5, false)),
        (count(0, false), Adjustment::Rollback, count(3, false)),
    ] {
        let after = revisions::adjusted(&Sample(stored("a"), before), adjustment);
        assert_eq!(after.count(), expected, "{before:?} {adjustment:?}");
    }
    assert!(count(3, false).shrinks_to(2));
    assert!(!count(3, false).shrinks_to(3) && !count(3, true).shrinks_to(2));
    assert!(revisions::undoes_scale(5, 3, 3));
    assert!(!revisions::undoes_scale(3, 3, 4) && !revisions::undoes_scale(5, 3, 5));
}

fn spec() -> ReplicaSpec {
    let release: serde_json::Value =
        serde_json::from_str(include_str!("../../kubernetes/samples/release.2.json")).unwrap();
    let spec: ReplicaSpec = serde_json::from_value(release["template"].clone()).unwrap();
    ReplicaSpec { ports: Vec::new(), ..spec }
}

#[test]
fn only_a_replicated_workload_with_no_fixed_port_has_a_count_to_choose() {
    let port =
        serde_json::json!([{"address": "0.0.0.0", "host": 53, "container": 53, "protocol": "udp"}]);
    let schedule = cutover_spec::Schedule::new("* * * * *", "UTC");
    for (kind, has_port, replicas, is_lead, expected) in [
        (WorkloadKind::Replicated, false, 4, true, None),
        (WorkloadKind::Replicated, true, 1, true, None),
        (WorkloadKind::Replicated, true, 2, true, Some(1)),
        (WorkloadKind::Singleton, false, 1, true, Some(1)),
        (WorkloadKind::Singleton, false, 1, false, Some(0)),
        (WorkloadKind::Accessory, false, 1, false, Some(1)),
        (WorkloadKind::Scheduled(schedule), false, 1, true, Some(0)),
    ] {
        let mut spec = ReplicaSpec { kind, ..spec() };
        if has_port {
            spec.ports = serde_json::from_value(port.clone()).unwrap();
        }
        let fixed = revisions::fixed_count(&spec, replicas, is_lead);
        assert_eq!(fixed.map(|fixed| fixed.replicas), expected, "{:?} {replicas}", spec.kind);
    }
}

#[test]
fn a_rollback_runs_the_secrets_that_were_chosen() {
    let with_token =
        |token| ReplicaSpec { secrets: [("TOKEN".into(), Secret::new(token))].into(), ..spec() };
    for (current_secrets, expected) in [(false, "old"), (true, "new")] {
        let mut earlier = with_token("old");
        let differing =
            revisions::roll_back_spec(&mut earlier, &with_token("new"), current_secrets);
        assert_eq!(differing, ["TOKEN"]);
        assert_eq!(earlier.secrets["TOKEN"].expose(), expected);
    }
}

/// After `/`: `deploy`, `rollback TARGET`, or `committed TARGET [LEFT]` was interrupted.
fn history(text: &str) -> ServiceHistory {
    let (before, rest) = text.split_once('/').unwrap_or((text, ""));
    let interrupted = match rest.split_whitespace().collect::<Vec<_>>()[..] {
        ["deploy"] => Some(Interrupted::Deploy),
        ["rollback", target] => Some(Interrupted::Rollback(revision(target))),
        ["committed", target, ref left @ ..] => Some(Interrupted::CommittedRollback {
            target: revision(target),
            left: left.first().map(|left| stored(left).sequence),
        }),
        _ => None,
    };
    ServiceHistory { hosts: hosts(before), interrupted }
}

#[test]
fn a_rollback_finds_the_last_good_revision_of_all_hosts() {
    for (before, expected) in [
        ("", None),
        ("a*", None),
        ("a b c*", Some("b")),
        ("a b* c!", Some("a")),
        ("a* b!", None),
        ("a b! c*", Some("a")),
        ("a b? c*", Some("a")),
        ("a b c* | a b*", Some("b")),
        ("a b* c! | a b c*", Some("b")),
        ("a b c* | a c*", Some("a")),
        ("a b* | b*", None),
        ("a b* c? / deploy", Some("b")),
        ("a b c* / rollback a", Some("a")),
        ("a b* c! / committed b", Some("b")),
    ] {
        assert_eq!(history(before).rollback_target(None), expected.map(revision), "{before}");
        assert_eq!(history(before).rollback_target(Some(&revision("z"))), Some(revision("z")));
    }
}

#[test]
fn a_groups_rollback_undoes_its_last_change_and_no_other() {
    for (members, named, expected) in [
        (", ", None, Err(NoRollback::NotDeployed)),
        ("a b*, c*", None, Err(NoRollback::NothingEarlier(1))),
        (", a b*, a b*", None, Ok("1:a 2:a")),
        ("a b*, a b c*", None, Ok("1:b")),
        ("a b*, b*", None, Ok("0:a")),
        (", a b*, a b c*", Some("a"), Ok("1:a 2:a")),
        ("a b* c? / deploy, a b*", None, Ok("0:b")),
        // The rerun of an interrupted rollback goes no further back.
        ("a b* c! / committed b, a b c*", None, Ok("0:b 1:b")),
        ("a b* c! / committed b, a b* c!", None, Ok("0:b")),
        ("a b* / committed b c, a b*", None, Ok("0:b")),
        ("a b c* / rollback b, a b c*", None, Ok("0:b 1:b")),
        // Another member has been deployed since. Only what was committed is finished.
        ("a b* c! / committed b, c d*", None, Ok("0:b 1:c")),
        ("a b c* / rollback b, c d*", None, Ok("1:c")),
    ] {
        let histories: Vec<_> = members.split(',').map(history).collect();
        let targets = revisions::group_rollback(&histories, named.map(revision).as_ref());
        let shown = targets.map(|targets| {
            let words = targets.iter().map(|(index, target)| format!("{index}:{target}"));
            words.collect::<Vec<_>>().join(" ")
        });
        assert_eq!(shown, expected.map(str::to_owned), "{members}");
    }
}
