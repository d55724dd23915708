//! Counts a revision's failed requests by path, for the paths that failed last.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, PoisonError};

use cutover_plan::analysis::{MAX_FAILED_PATHS, shown_path};

/// The path that failed last is at the back. Only a request that fails takes the lock.
#[derive(Default)]
pub struct FailedPaths(Mutex<VecDeque<(String, u64)>>);

impl FailedPaths {
    pub fn count(&self, path: &str) {
        let path = shown_path(path);
        let mut paths = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = paths.iter().position(|(known, _)| *known == path);
        let earlier = index.and_then(|index| paths.remove(index)).map_or(0, |(_, count)| count);
        if paths.len() >= MAX_FAILED_PATHS {
            paths.pop_front();
        }
        paths.push_back((path, earlier + 1));
    }

    pub fn read(&self) -> BTreeMap<String, u64> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_keeps_failing_outlasts_any_number_of_others() {
        let paths = FailedPaths::default();
        for number in 0..1000 {
            paths.count("/pricing");
            paths.count(&format!("/orders/{number}"));
        }
        let counts = paths.read();
        assert_eq!(counts.len(), MAX_FAILED_PATHS);
        assert_eq!([counts["/pricing"], counts["/orders/999"]], [1000, 1]);
    }
}
