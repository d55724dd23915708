//! Watches the disks of the state and of the engine for lack of space, and for turning read-only.

use std::path::{Path, PathBuf};

use cutover_protocol::figures::{DiskRole, DiskUsage};
use cutover_protocol::problem::{Evidence, Problem, ProblemKind};
use cutover_runtime::EngineHealth;
use rustix::fs::{StatVfsMountFlags, statvfs};
use tokio::time::sleep;

use super::monitor::INTERVAL;
use crate::service::Dependencies;

const MIB: u64 = 1 << 20;
/// A disk is nearly full below a twentieth of its size, or below this if that is less.
const LOW_BYTES: u64 = 2048 * MIB;
const LOW_INODES: u64 = 100;

pub async fn watch(deps: &Dependencies, engine: Option<&dyn EngineHealth>) {
    let mut paths = vec![(DiskRole::State, deps.home.path().to_owned())];
    for (role, path) in engine.map(|engine| engine.disks()).unwrap_or_default() {
        paths.push((*role, PathBuf::from(path)));
    }
    loop {
        let paths = paths.clone();
        // A disk that hangs must hold up nothing else.
        if let Ok(disks) = tokio::task::spawn_blocking(move || measure_all(&paths)).await {
            let mut host = deps.health.host();
            let had_problem = |disk: &DiskUsage| {
                let mut known = host.disk_problems.iter().filter_map(|known| known.evidence.disk);
                known.any(|known| known.holds == disk.holds)
            };
            let problems = disks.iter().filter_map(|disk| judge(disk, had_problem(disk))).collect();
            host.disk_problems = problems;
            host.disks = disks;
        }
        sleep(INTERVAL).await;
    }
}

/// Lists each file system once. An overlay has an ID of its own, so they are compared by their figures.
fn measure_all(paths: &[(DiskRole, PathBuf)]) -> Vec<DiskUsage> {
    let mut disks: Vec<DiskUsage> = Vec::new();
    for disk in paths.iter().filter_map(|(role, path)| measure(*role, path)) {
        let is_same = |known: &DiskUsage| {
            (known.size_bytes, known.is_read_only) == (disk.size_bytes, disk.is_read_only)
                && known.available_bytes.abs_diff(disk.available_bytes) < 64 * MIB
        };
        if !disks.iter().any(is_same) {
            disks.push(disk);
        }
    }
    disks
}

fn measure(holds: DiskRole, path: &Path) -> Option<DiskUsage> {
    let found = statvfs(path).ok().filter(|found| found.f_blocks > 0)?;
    // What the engine mounts in the agent's container is read-only there in any case.
    let is_read_only = match holds {
        DiskRole::State => found.f_flag.contains(StatVfsMountFlags::RDONLY),
        DiskRole::Images => false,
        DiskRole::Volumes => std::fs::read_to_string("/proc/self/mountinfo")
            .is_ok_and(|mounts| has_read_only_file_system(&mounts, path)),
    };
    Some(DiskUsage {
        holds,
        size_bytes: found.f_blocks.saturating_mul(found.f_frsize),
        available_bytes: found.f_bavail.saturating_mul(found.f_frsize),
        available_inodes: (found.f_files > 0).then_some(found.f_ffree),
        is_read_only,
    })
}

/// A line of mountinfo has the mount point in its fifth field, and the file system's options last.
fn has_read_only_file_system(mounts: &str, mount_point: &Path) -> bool {
    let line = mounts.lines().rfind(|line| line.split(' ').nth(4) == mount_point.to_str());
    let options = line.and_then(|line| line.rsplit(' ').next());
    options.is_some_and(|options| options.split(',').next() == Some("ro"))
}

/// A disk that had a problem needs a quarter more room to lose it, so that it does not come and go.
fn judge(disk: &DiskUsage, had_problem: bool) -> Option<Problem> {
    let raised = |limit: u64| if had_problem { limit + limit / 4 } else { limit };
    let room =
        || format!("{} of {} MiB are free", disk.available_bytes / MIB, disk.size_bytes / MIB);
    let state = if disk.is_read_only {
        "is read-only".to_owned()
    } else if disk.available_bytes < raised(LOW_BYTES.min(disk.size_bytes / 20)) {
        format!(
            "is {}: {}",
            if disk.available_bytes < MIB { "full" } else { "nearly full" },
            room()
        )
    } else {
        let inodes = disk.available_inodes.filter(|inodes| *inodes < raised(LOW_INODES))?;
        format!("is full of files: {inodes} inodes are free")
    };
    let owner = if disk.holds == DiskRole::State { "cutover's" } else { "the engine's" };
    let message = format!("the disk of {owner} {} {state}", disk.holds.word());
    let evidence = Evidence { disk: Some(*disk), ..Evidence::default() };
    Some(Problem::new(ProblemKind::Disk, message).about(disk.holds.word()).with(evidence))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk(size: u64, available: u64) -> DiskUsage {
        DiskUsage {
            holds: DiskRole::State,
            size_bytes: size * MIB,
            available_bytes: available * MIB,
            available_inodes: None,
            is_read_only: false,
        }
    }

    #[test]
    fn a_disk_is_judged_by_its_space_its_inodes_and_its_mode() {
        for (disk, had_problem, expected) in [
            (disk(10_000, 501), false, None),
            (disk(10_000, 499), false, Some("is nearly full: 499 of 10000 MiB are free")),
            (disk(10_000, 600), true, Some("is nearly full: 600 of 10000 MiB are free")),
            (disk(10_000, 700), true, None),
            (disk(1_000_000, 3000), false, None),
            (disk(100, 0), false, Some("is full: 0 of 100 MiB are free")),
            (DiskUsage { is_read_only: true, ..disk(100, 90) }, false, Some("is read-only")),
            (
                DiskUsage { available_inodes: Some(3), ..disk(100, 90) },
                false,
                Some("is full of files: 3 inodes are free"),
            ),
        ] {
            let expected = expected.map(|state| format!("the disk of cutover's state {state}"));
            assert_eq!(judge(&disk, had_problem).map(|problem| problem.message), expected);
        }
    }

    #[test]
    fn a_read_only_mount_is_not_a_read_only_file_system() {
        for (options, expected) in [("rw,errors=remount-ro", false), ("ro,errors=remount-ro", true)]
        {
            let mounts =
                format!("9 8 254:1 /d/hostname /etc/hostname ro - ext4 /dev/vda {options}\n");
            assert_eq!(has_read_only_file_system(&mounts, Path::new("/etc/hostname")), expected);
        }
    }
}
