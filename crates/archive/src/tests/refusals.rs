use std::io::{self, ErrorKind, Read};
use std::path::Path;

use tar::EntryType::{self, Directory, Link, Regular, Symlink};

use super::trees::{new_data, old_data, packed, snapshot, volumes};
use crate::{pack, settle, unpack};

const MANIFEST: &str = r#"{"format":1,"volumes":["conf","data","logs"]}"#;

/// The message, after checking that nothing has changed or is left behind.
fn errors(root: &Path, input: impl Read) -> String {
    let before = snapshot(root);
    let error = unpack(root, input).unwrap_err();
    assert_eq!(snapshot(root), before, "{error}");
    settle(root).unwrap();
    assert_eq!(snapshot(root), before, "{error}");
    error.to_string()
}

/// An archive with a right checksum, of entries given as kind, name and link target.
fn handmade(manifest: &str, entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let header = |kind, name: &str, target: &str, size: usize| {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_size(size as u64);
        header.set_mode(0o755);
        header.set_uid(rustix::process::geteuid().as_raw().into());
        header.set_gid(rustix::process::getegid().as_raw().into());
        header.set_cksum();
        *header.as_bytes()
    };
    let mut archive = header(Regular, ".cutover-manifest", "", manifest.len()).to_vec();
    archive.extend(manifest.as_bytes());
    archive.resize(1024, 0);
    for &(kind, name, target) in entries {
        archive.extend(header(kind, name, target, 0));
    }
    archive.extend(header(Regular, ".cutover-checksum", "", 65));
    let end = archive.len() + 3 * 512;
    archive.extend(format!("{}\n", blake3::hash(&archive)).as_bytes());
    archive.resize(end, 0);
    archive
}

/// Both edges of every block, and a spread of offsets between them.
fn offsets(archive: &[u8]) -> impl Iterator<Item = usize> + use<> {
    (1..archive.len()).filter(|at| matches!(at % 512, 0 | 511) || at % 149 == 5)
}

#[test]
fn an_archive_cut_anywhere_leaves_the_old_data() {
    let (archive, root) = (packed(new_data().path()), old_data());
    for at in offsets(&archive) {
        let message = errors(root.path(), &archive[..at]);
        assert!(message.contains("cut short"), "at {at}: {message}");
    }
}

#[test]
fn a_byte_flipped_anywhere_leaves_the_old_data() {
    let (archive, root) = (packed(new_data().path()), old_data());
    for at in offsets(&archive) {
        let mut altered = archive.clone();
        altered[at] ^= 1;
        let message = errors(root.path(), &altered[..]);
        assert!(message.contains("damaged") || at < 1024, "at {at}: {message}");
    }
}

#[test]
fn each_wrong_input_gets_its_own_hint() {
    let archive = packed(new_data().path());
    let mut altered = archive.clone();
    altered[archive.windows(8).position(|bytes| bytes == b"new logs").unwrap()] = b'N';
    let conf = (Directory, "conf", "");
    let cases = [
        (Vec::new(), "is empty"),
        (b"PGDMP\x01\x0e\0".to_vec(), "leave out `--stop`"),
        (b"--\n-- PostgreSQL database dump\n".repeat(99), "leave out `--stop`"),
        (archive[1024..].to_vec(), "not an archive of volumes"),
        (handmade(r#"{"format":3,"volumes":{}}"#, &[]), "upgrade cutover"),
        (packed(volumes(&["data"]).path()), "[data], but the accessory has [conf, data, logs]"),
        (packed(volumes(&["conf", "data", "logs", "wal"]).path()), "[conf, data, logs, wal], but"),
        (altered, "fails its checksum"),
        (archive.repeat(2), "data after its checksum"),
        (handmade(MANIFEST, &[conf]), "lacks the volume data"),
        (handmade(MANIFEST, &[conf, conf]), "comes twice"),
    ];
    let root = old_data();
    for (input, expected) in cases {
        let message = errors(root.path(), &input[..]);
        assert!(message.contains(expected), "{expected}: {message}");
    }
}

#[test]
fn no_entry_reaches_outside_its_staging() {
    let root = old_data();
    let absolute = root.path().join("data/x");
    let to_live = (Symlink, "data/live", "../..");
    let cases: [(&[_], _); 11] = [
        (&[(Regular, "data/../../x", "")], "outside"),
        (&[(Regular, absolute.to_str().unwrap(), "")], "outside"),
        (&[(Regular, "other/x", "")], "outside"),
        (&[(Directory, "data/.cutover-restore", "")], "outside"),
        (&[(Symlink, "logs", "..")], "outside"),
        (&[to_live, (Regular, "data/live/x", "")], "outside"),
        (&[to_live, (Link, "data/x", "data/live/.hidden")], "outside"),
        (&[(Link, "data/x", "data/../../.hidden")], "outside"),
        (&[(Link, "data/x", "conf/file")], "outside"),
        (&[to_live, (Directory, "data/live", "")], "comes twice"),
        (&[(Symlink, "data/x", "../../.hidden"), (Regular, "data/x", "")], "comes twice"),
    ];
    let start = [(Directory, "conf", ""), (Regular, "conf/file", ""), (Directory, "data", "")];
    let with =
        |entries| handmade(MANIFEST, &[&start[..], entries, &[(Directory, "logs", "")]].concat());
    for (entries, expected) in cases {
        let message = errors(root.path(), &with(entries)[..]);
        assert!(message.contains(expected), "{entries:?}: {message}");
    }
    unpack(root.path(), &with(&[])[..]).expect("only the added entries are at fault");
}

#[test]
fn a_failure_to_read_is_not_blamed_on_the_archive() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the link broke"))
        }
    }
    let archive = packed(new_data().path());
    assert_eq!(errors(old_data().path(), archive[..4096].chain(Broken)), "the link broke");
}

#[test]
fn a_backup_of_no_volumes_is_refused() {
    assert_eq!(pack(volumes(&[]).path(), io::sink()).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn any_other_bytes_leave_the_old_data() {
    let (archive, root) = (packed(new_data().path()), old_data());
    // How many zeros end a tar is up to its writer.
    let end = archive.iter().rposition(|byte| *byte != 0).unwrap();
    cutover_testkit::fuzz::bytes(30, &[&archive], |input| {
        if !input.starts_with(&archive[..=end]) {
            errors(root.path(), input);
        }
    });
}
