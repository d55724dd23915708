//! What a group of processes has used, as Linux tells it.

use std::time::Duration;

use crate::Meter;

/// None where there is no `/proc`.
pub fn of_group(leader: u32) -> Option<Meter> {
    let (mut ticks, mut pages) = (0, 0);
    for entry in std::fs::read_dir("/proc").ok()?.flatten() {
        let stat = std::fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
        let fields: Vec<u64> = stat
            .rsplit_once(") ")
            .map_or("", |it| it.1)
            .split(' ')
            .map(|it| it.parse().unwrap_or(0))
            .collect();
        let is_process = entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok());
        // Counted from the state: the group, four kinds of CPU time, and the resident pages.
        if let ([_, _, group, ..], Some(times), Some(resident)) =
            (&fields[..], fields.get(11..15), fields.get(21))
            && is_process
            && *group == u64::from(leader)
        {
            ticks += times.iter().sum::<u64>();
            pages += resident;
        }
    }
    Some(Meter {
        cpu_time: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
        memory_bytes: pages * rustix::param::page_size() as u64,
    })
}
