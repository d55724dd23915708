//! When a schedule fires.

use cutover_spec::Schedule;
use jiff::Timestamp;

/// `times` are in UTC: the start, and then the runs that follow it.
#[track_caller]
fn assert_runs(cron: &str, timezone: &str, times: &[&str]) {
    let schedule = Schedule::new(cron, timezone);
    let times: Vec<Timestamp> = times.iter().map(|it| format!("{it}Z").parse().unwrap()).collect();
    for pair in times.windows(2) {
        assert_eq!(schedule.next_after(pair[0]), Some(pair[1]), "{cron} after {}", pair[0]);
    }
}

#[test]
fn fields_read_as_in_crontab() {
    // The start is a Thursday.
    for (cron, first, second) in [
        ("*/5 * * * *", "2026-01-01T00:05", "2026-01-01T00:10"),
        ("*/20 * * * * *", "2026-01-01T00:00:20", "2026-01-01T00:00:40"),
        ("10-40/30 9,17 * * *", "2026-01-01T09:10", "2026-01-01T09:40"),
        ("0 0 * * 0", "2026-01-04T00:00", "2026-01-11T00:00"),
        ("0 0 * * 7", "2026-01-04T00:00", "2026-01-11T00:00"),
        ("0 0 * * 6-7", "2026-01-03T00:00", "2026-01-04T00:00"),
        ("0 0 * * sat-sun", "2026-01-03T00:00", "2026-01-04T00:00"),
        ("0 0 * * 0-7", "2026-01-02T00:00", "2026-01-03T00:00"),
        ("0 0 * feb MON-FRI", "2026-02-02T00:00", "2026-02-03T00:00"),
        ("0 0 3 * mon", "2026-01-03T00:00", "2026-01-05T00:00"),
        ("0 0 29 2 *", "2028-02-29T00:00", "2032-02-29T00:00"),
        ("@hourly", "2026-01-01T01:00", "2026-01-01T02:00"),
        ("@daily", "2026-01-02T00:00", "2026-01-03T00:00"),
        ("@weekly", "2026-01-04T00:00", "2026-01-11T00:00"),
        ("@monthly", "2026-02-01T00:00", "2026-03-01T00:00"),
        ("@yearly", "2027-01-01T00:00", "2028-01-01T00:00"),
    ] {
        assert_runs(cron, "UTC", &["2026-01-01T00:00", first, second]);
    }
}

#[test]
fn a_fraction_of_a_second_is_not_carried_over() {
    for cron in ["0 3 * * *", "0 * * * *"] {
        assert_runs(cron, "UTC", &["2026-01-01T02:59:59.999", "2026-01-01T03:00"]);
    }
    assert_runs("0 3 * * *", "UTC", &["2026-01-01T03:00:00.001", "2026-01-02T03:00"]);
}

// Berlin skips 02:00 to 03:00 at 2026-03-29T01:00Z, and repeats it from 2026-10-25T01:00Z.
const BERLIN: &str = "Europe/Berlin";

#[test]
fn a_skipped_time_runs_once_as_the_gap_ends() {
    let (start, gap_end) = ("2026-03-28T23:00", "2026-03-29T01:00");
    assert_runs("30 2 * * *", BERLIN, &[start, gap_end, "2026-03-30T00:30"]);
    assert_runs("30 2,14 * * *", BERLIN, &[start, gap_end, "2026-03-29T12:30"]);
    assert_runs("*/20 2-3 * * *", BERLIN, &[start, gap_end, "2026-03-29T01:20"]);
    let midnight = ["2026-09-05T12:00", "2026-09-06T04:00", "2026-09-07T03:00"];
    assert_runs("@daily", "America/Santiago", &midnight);
}

#[test]
fn a_repeated_time_runs_once() {
    let (start, first_pass) = ("2026-10-24T23:00", "2026-10-25T00:30");
    assert_runs("30 2 * * *", BERLIN, &[start, first_pass, "2026-10-26T01:30"]);
    assert_runs("30 2,14 * * *", BERLIN, &[start, first_pass, "2026-10-25T13:30"]);
    assert_runs("30 2 * * *", BERLIN, &["2026-10-25T01:10", "2026-10-26T01:30"]);
}

#[test]
fn a_job_of_every_hour_keeps_its_pace_while_the_clocks_change() {
    for day in ["2026-03-29", "2026-10-25"] {
        let times = ["00:15", "00:45", "01:15", "01:45", "02:15"].map(|it| format!("{day}T{it}"));
        assert_runs("15,45 * * * *", BERLIN, &times.each_ref().map(String::as_str));
    }
}

#[test]
fn there_may_be_no_next_time() {
    for (cron, timezone, time) in [
        ("nonsense", "UTC", Timestamp::UNIX_EPOCH),
        ("@daily", "Nowhere", Timestamp::UNIX_EPOCH),
        ("@daily", "UTC", Timestamp::MAX),
        ("@hourly", "UTC", Timestamp::MAX),
    ] {
        let schedule = Schedule::new(cron, timezone);
        assert_eq!(schedule.next_after(time), None, "{schedule:?}");
    }
}

#[test]
fn kubernetes_gets_the_same_times_in_a_form_that_it_reads_alike() {
    for (cron, expected) in [
        ("30 2 * * MON-FRI", "30 2 * * MON-FRI"),
        ("*/5 1-9/2 1,15 jan *", "*/5 1-9/2 1,15 jan *"),
        ("0 0 * * 7", "0 0 * * 0"),
        ("0 0 * * 5-7", "0 0 * * 0,5,6"),
        ("0 0 * * sat-sun", "0 0 * * 0,6"),
        ("0 0 ? * 1", "0 0 * * 1"),
        ("0 0 13 * */1", "0 0 13 * 0,1,2,3,4,5,6"),
        ("0 0 13 * 1,*", "0 0 13 * 0,1,2,3,4,5,6"),
        ("@DAILY", "@daily"),
    ] {
        let schedule = |cron: &str| Schedule::new(cron, "UTC");
        assert_eq!(schedule(cron).for_kubernetes(), expected);
        let mut time = Timestamp::UNIX_EPOCH;
        for _ in 0..20 {
            let next = schedule(cron).next_after(time);
            assert_eq!(next, schedule(expected).next_after(time), "{cron}");
            time = next.unwrap();
        }
    }
}
