//! Tests that the store keeps, bounds and finds lines, whatever happens to its files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cutover_logs::{Cursor, Entry, Pattern, Positions, Query, Search, Source, Store};
use cutover_spec::{LogLimits, ReplicaName};
use jiff::Timestamp;

const SAMPLE: &[u8] = include_bytes!("../samples/log.1.zst");

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn source(revision: &str, index: u32) -> Source {
    let name = ReplicaName::observed(format!("default.app.web.{revision}.{index}"));
    Source { name, revision: revision.parse().unwrap(), index: Some(index) }
}

fn push(store: &mut Store, source: &Source, second: i64, text: &str) {
    let is_probe = text.starts_with("probe");
    store.push(source, &Entry { time: at(second), text: text.to_owned(), is_probe });
}

fn follow(store: &Store, query: Query, positions: &mut Positions) -> Vec<String> {
    let search = Search::new(vec![store.snapshot(&query, positions)], query);
    search.flatten().map(|line| line.text).collect()
}

fn find(store: &Store, query: Query) -> Vec<String> {
    follow(store, query, &mut Positions::default())
}

fn all(store: &Store) -> Vec<String> {
    find(store, Query::default())
}

fn grep(pattern: &str) -> Query {
    Query { pattern: Some(pattern.parse().unwrap()), ..Query::default() }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// A kilobyte that compresses badly.
fn noise(seed: i64) -> String {
    let step = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed as u64), step).skip(2).take(64);
    states.map(|state| format!("{state:016x}")).collect::<Vec<_>>().concat()
}

#[test]
fn lines_are_merged_and_filtered_the_same_in_memory_and_on_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path().join("logs"));
    let (one, two, next) = (source("v1", 1), source("v1", 2), source("v2", 1));
    let lines = [(&one, "a 1"), (&two, "b 2"), (&one, "probe"), (&one, "ab"), (&next, "é b")];
    for (second, (source, text)) in (0..).zip(lines) {
        push(&mut store, source, second, text);
        if second == 1 {
            store.maintain(at(second));
        }
    }
    let check = |store: &Store| {
        let none = Query::default;
        for (query, expected) in [
            (none(), "a 1,b 2,ab,é b"),
            (Query { has_probes: true, ..none() }, "a 1,b 2,probe,ab,é b"),
            (Query { tail: Some(1), ..none() }, "b 2,ab,é b"),
            (Query { tail: Some(0), ..none() }, ""),
            (Query { tail: Some(1), ..grep("1") }, "a 1"),
            (Query { after: Some(at(2)), until: Some(at(3)), ..none() }, "ab"),
            (Query { revision: Some(next.revision.clone()), ..none() }, "é b"),
            (Query { index: Some(1), ..none() }, "a 1,ab,é b"),
            (grep("^a"), "a 1,ab"),
            (grep("b$"), "ab,é b"),
            (grep("(?i)AB|é"), "ab,é b"),
            (grep(r"\d"), "a 1,b 2"),
            (grep("Z "), ""),
            (grep("(?s)1.*b"), ""),
        ] {
            assert_eq!(find(store, query.clone()).join(","), expected, "{query:?}");
        }
    };
    check(&store);
    store.maintain(at(5));
    let mut store = Store::open(folder.path().join("logs"));
    check(&store);
    assert_eq!(store.cursor(&one), Cursor { time: at(3), count: 1 });
    for path in [files(&folder.path().join("logs")), files(folder.path())].concat() {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    store.delete().unwrap();
    assert!(all(&store).is_empty() && files(folder.path()).is_empty());
}

#[test]
fn a_follower_gets_each_line_once() {
    let folder = tempfile::tempdir().unwrap();
    let (mut store, mut positions) = (Store::open(folder.path().into()), Positions::default());
    for round in 0..6 {
        push(&mut store, &source("v1", 1), 0, &round.to_string());
        if round % 2 == 1 {
            store.maintain(at(0));
        }
        assert_eq!(follow(&store, Query::default(), &mut positions), [round.to_string()]);
    }
}

#[test]
fn the_oldest_lines_go_by_size_and_by_age_and_probes_push_out_none() {
    let folder = tempfile::tempdir().unwrap();
    let (mut store, own) = (Store::open(folder.path().into()), source("v1", 1));
    store.limits = Some(LogLimits { keep: Duration::from_secs(100_000), size: 1 << 20 });
    for second in 0..4000 {
        push(&mut store, &own, second, &noise(second));
    }
    store.maintain(at(4000));
    let kept = all(&store);
    assert!((1000..3000).contains(&kept.len()), "{}", kept.len());
    assert_eq!(kept, (4000 - kept.len() as i64..4000).map(noise).collect::<Vec<_>>());

    for second in 4000..8000 {
        push(&mut store, &own, second, &format!("probe {}", noise(second)));
    }
    assert_eq!(all(&store), kept);
    let size: u64 = files(folder.path()).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(size <= 1 << 20, "{size}");

    push(&mut store, &own, 150_000, "recent");
    store.maintain(at(150_000));
    assert_eq!(all(&store), ["recent"]);
}

#[test]
fn a_torn_block_is_read_again_and_spoils_no_other() {
    let tears: [fn(&mut Vec<u8>); 2] = [
        |bytes| bytes.truncate(bytes.len() - 5),
        |bytes| bytes.iter_mut().rev().take(9).for_each(|byte| *byte = 0),
    ];
    for tear in tears {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, own) = (Store::open(folder.path().into()), source("v1", 1));
        for (second, text) in [(1, "whole"), (2, "torn")] {
            push(&mut store, &own, second, text);
            store.flush(&own);
        }
        let path = files(folder.path()).remove(0);
        let mut bytes = fs::read(&path).unwrap();
        tear(&mut bytes);
        fs::write(path, bytes).unwrap();

        let mut store = Store::open(folder.path().into());
        assert_eq!(store.cursor(&own).time, at(1));
        push(&mut store, &own, 2, "torn");
        store.flush(&own);
        assert_eq!(all(&Store::open(folder.path().into())), ["whole", "torn"]);
    }
}

#[test]
fn while_the_disk_takes_nothing_the_latest_lines_wait_in_memory() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("logs");
    fs::write(&path, "in the way").unwrap();
    let (mut store, own) = (Store::open(path.clone()), source("v1", 1));
    for second in 0..1000 {
        push(&mut store, &own, second, &noise(second));
    }
    let kept = all(&store);
    assert!(kept.len() < 300 && kept[0].contains("lines were dropped"), "{}", kept[0]);
    assert_eq!(kept.last(), Some(&noise(999)));

    fs::remove_file(&path).unwrap();
    store.maintain(at(1000));
    assert_eq!(all(&Store::open(path)), kept);
}

#[test]
fn every_stored_format_opens_and_no_damage_makes_up_a_line() {
    let folder = tempfile::tempdir().unwrap();
    let open = |bytes: &[u8]| {
        fs::write(folder.path().join("0000000001.zst"), bytes).unwrap();
        Store::open(folder.path().into())
    };
    let lines = ["started v1", "Traceback", "  é"].map(str::to_owned);
    assert_eq!(all(&open(SAMPLE)), lines);
    assert_eq!(open(SAMPLE).cursor(&source("v1", 1)), Cursor { time: at(2), count: 2 });
    cutover_testkit::fuzz::bytes(500, &[SAMPLE], |bytes| {
        let found = find(&open(bytes), Query { tail: Some(2), ..Query::default() });
        assert!(found.iter().all(|line| lines.contains(line)), "{found:?}");
    });
}

#[test]
fn a_bad_or_huge_pattern_is_refused() {
    for pattern in ["(", "a{9999}{9999}", &"a".repeat(1001)] {
        assert!(pattern.parse::<Pattern>().is_err(), "{pattern}");
    }
}
