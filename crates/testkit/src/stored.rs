//! Checks that samples of the stored formats still open.
//!
//! A sample stands for the files on users' hosts. Add one for a new format, and never change one.

use std::collections::BTreeSet;

use cutover_state::store::{self, Error, Stored};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Each sample opens whole, and every format has a sample.
/// A newer format and a damaged file are refused by name.
#[track_caller]
pub fn assert_formats<T: Stored>(samples: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample.json");
    let read = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        store::read::<T>(&path).map(Option::unwrap)
    };
    let mut formats = BTreeSet::new();
    for sample in samples {
        let mut stored: Value = serde_json::from_str(sample).unwrap();
        // The store's own error does not say which field is at fault.
        T::deserialize(&stored["data"]).unwrap();
        let opened = read(sample.as_bytes()).unwrap();
        assert_whole(&stored["data"], &opened);
        formats.insert(u32::deserialize(&stored["format"]).unwrap());

        stored["format"] = json!(T::FORMAT + 1);
        let newer = read(stored.to_string().as_bytes()).err().expect("a newer format opened");
        let words = format!("sample.json has state format {}", T::FORMAT + 1);
        assert!(matches!(newer, Error::Newer { .. }) && newer.to_string().contains(&words));

        for bytes in damaged(sample) {
            let shown = String::from_utf8_lossy(&bytes);
            let Err(error @ Error::Damaged { .. }) = read(&bytes) else {
                panic!("not taken for damaged: {shown}");
            };
            assert!(error.to_string().contains("sample.json"));
        }
    }
    assert!(formats.into_iter().eq(1..=T::FORMAT), "a format has no sample");
}

/// What a power cut, a bad disk or an editor may leave of a sample.
pub fn damaged(sample: &str) -> Vec<Vec<u8>> {
    let bytes = sample.trim_end().as_bytes();
    let cut = [0, 1, bytes.len() / 2, bytes.len() - 1].map(|end| bytes[..end].to_vec());
    let other =
        ["{}", "null", r#"{"format": 1}"#, r#"{"format": 1, "data": {}}"#].map(|it| it.into());
    cut.into_iter().chain(other).chain([vec![0; 512], vec![0xff; 512], bytes.repeat(2)]).collect()
}

/// Every value of `sample` is still there when `opened` is written again. That may have more fields.
#[track_caller]
pub fn assert_whole(sample: &Value, opened: &impl Serialize) {
    if let Some(path) = lost(sample, &json!(opened)) {
        panic!("the sample's `{path}` is lost or changed");
    }
}

fn lost(sample: &Value, kept: &Value) -> Option<String> {
    match (sample, kept) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().find_map(|(key, it)| Some(format!(".{key}{}", lost(it, &kept[key])?)))
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            let mut items = items.iter().enumerate();
            items.find_map(|(at, it)| Some(format!("[{at}]{}", lost(it, &kept[at])?)))
        }
        _ => (sample != kept).then(String::new),
    }
}
