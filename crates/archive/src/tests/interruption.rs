use std::fs;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::trees::{new_data, old_data, packed, snapshot};
use crate::finish_restore::settle_in_steps;
use crate::unpack::unpack_in_steps;
use crate::volume::Checkpoint;
use crate::{pack, settle, unpack};

/// Tells whether the work was still going at that step. Unwinding stands for a kill, since no
/// clean-up runs on drop.
fn killed_at(step: usize, work: impl FnOnce(Checkpoint) -> io::Result<()>) -> bool {
    let mut taken = 0;
    let mut count = || {
        taken += 1;
        if taken == step {
            resume_unwind(Box::new(()));
        }
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut count)));
    assert_eq!(outcome.is_err(), taken == step, "a panic that was not the kill");
    outcome.map(Result::unwrap).is_err()
}

#[test]
fn settle_killed_at_any_step_ends_with_the_new_data() {
    let source = new_data();
    let (archive, new) = (packed(source.path()), snapshot(source.path()));
    for step in 1.. {
        let root = old_data();
        unpack(root.path(), &archive[..]).unwrap();
        let killed = killed_at(step, |step| settle_in_steps(root.path(), step));
        // The rerun is killed too, at a step that varies.
        killed_at(1 + step % 7, |step| settle_in_steps(root.path(), step));
        settle(root.path()).unwrap();
        assert_eq!(snapshot(root.path()), new, "killed at step {step}");
        if !killed {
            assert!(step > 25, "only {step} steps");
            break;
        }
    }
}

#[test]
fn unpack_killed_at_any_step_ends_with_the_old_data_until_the_mark() {
    let source = new_data();
    let (archive, new) = (packed(source.path()), snapshot(source.path()));
    let mut outcomes = String::new();
    for step in 1.. {
        let root = old_data();
        let old = snapshot(root.path());
        if !killed_at(step, |step| unpack_in_steps(root.path(), &archive[..], step).map(drop)) {
            break;
        }
        killed_at(1 + step % 7, |step| settle_in_steps(root.path(), step));
        settle(root.path()).unwrap();
        outcomes.push(match snapshot(root.path()) {
            now if now == old => 'o',
            now if now == new => 'n',
            now => panic!("killed at step {step}: {now:#?}"),
        });
    }
    assert!(outcomes.len() > 15, "{outcomes}");
    assert_eq!(outcomes.trim_start_matches('o'), "n");
}

#[test]
fn no_old_data_is_deleted_until_every_volume_has_the_new() {
    let root = old_data();
    unpack(root.path(), &packed(new_data().path())[..]).unwrap();
    let exists = |name| root.path().join(name).exists();
    settle_in_steps(root.path(), &mut || {
        let old_is_kept = exists("conf/stale") || exists("conf/.cutover-restore/old/stale");
        assert!(old_is_kept || exists("logs/today"));
    })
    .unwrap();
}

#[test]
fn a_new_restore_drops_the_staging_of_a_killed_one() {
    let (source, root) = (new_data(), old_data());
    fs::create_dir_all(root.path().join("data/.cutover-restore/incoming/half")).unwrap();
    unpack(root.path(), &packed(source.path())[..]).unwrap();
    settle(root.path()).unwrap();
    assert_eq!(snapshot(root.path()), snapshot(source.path()));
}

#[test]
fn half_swapped_volumes_are_neither_packed_nor_restored_over() {
    let (source, root) = (new_data(), old_data());
    let archive = packed(source.path());
    unpack(root.path(), &archive[..]).unwrap();
    assert!(killed_at(9, |step| settle_in_steps(root.path(), step)));
    assert_eq!(pack(root.path(), io::sink()).unwrap_err().kind(), ErrorKind::ResourceBusy);
    assert_eq!(unpack(root.path(), &archive[..]).unwrap_err().kind(), ErrorKind::ResourceBusy);
    settle(root.path()).unwrap();
    assert_eq!(snapshot(root.path()), snapshot(source.path()));
}
