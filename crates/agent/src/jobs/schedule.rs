//! Starts a scheduled service's job at its cron times.

use std::sync::Arc;
use std::time::Duration;

use cutover_spec::Schedule;
use jiff::Timestamp;

use super::runner::Jobs;
use crate::service::Service;
use crate::state::{JobRun, Trigger, scheduled_container};
use crate::telemetry::events::EventKind;

/// The longest sleep, since the host's clock may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// A time that passes while the agent is down, or while the last run lasts, is skipped.
pub async fn run_schedule(service: Arc<Service>, jobs: Arc<Jobs>) {
    let (mut passes, clock) = (service.passes(), service.deps.clock);
    let mut due: Option<(Schedule, Timestamp)> = None;
    loop {
        jobs.record_found_run();
        let (schedule, now) = (service.state().record.schedule().cloned(), clock());
        due.take_if(|(planned, _)| Some(&*planned) != schedule.as_ref());
        if due.take_if(|(_, at)| *at <= now).is_some() {
            start(&service, &jobs).await;
        }
        if due.is_none()
            && let Some(schedule) = schedule
        {
            due = schedule.next_after(now).map(|at| (schedule, at));
        }
        let sleep = due.as_ref().map_or(Duration::MAX, |(_, at)| {
            Duration::try_from(at.duration_since(clock())).unwrap_or_default().min(LONGEST_SLEEP)
        });
        tokio::time::timeout(sleep, passes.changed()).await.ok();
    }
}

async fn start(service: &Service, jobs: &Arc<Jobs>) {
    if service.state().record.jobs.running(Trigger::Schedule).is_some() {
        return service.events.note(EventKind::Job, None, "skipped: the last run has not ended");
    }
    let cleared = jobs.clear(&scheduled_container(&service.name)).await;
    // No `await` lies between this check and the start, so a `stop` either prevents the run or waits for it.
    let release = {
        let record = &service.state().record;
        record.schedule().and(record.current()).cloned()
    };
    if let Some(release) = release {
        let run = JobRun::new(Trigger::Schedule, release, (service.deps.clock)());
        let launch = cleared.map(|()| run.launch(&service.name, Vec::new()));
        jobs.start(run, launch);
    }
}
