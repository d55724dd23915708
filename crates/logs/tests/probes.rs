//! Tests which lines of common access logs count as those of probes.

use cutover_logs::probes::{ProbeFilter, ProbeRequest};
use jiff::Timestamp;

const COMBINED: &str =
    r#"10.0.0.1 - - [31/Jan/2026:12:00:00 +0000] "GET /up HTTP/1.1" 200 2 "-" "cutover-health""#;
const UVICORN: &str = r#"INFO:     10.0.0.1:41234 - "GET /up HTTP/1.1" 200 OK"#;
const RAILS: [&str; 3] = [
    r#"[7f3a] Started GET "/up" for 10.0.0.1 at 2026-01-31 12:00:00 +0000"#,
    "[7f3a] Processing by Rails::HealthController#show as HTML",
    "[7f3a] Completed 200 OK in 1ms (Views: 0.4ms)",
];

fn at(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + millis).unwrap()
}

/// A probe passes at 100 ms into each of ten seconds. Gives the times of the lines that are shown.
fn shown(mut lines: Vec<(i64, &str)>) -> Vec<i64> {
    let probe = |second: i64| ProbeRequest {
        path: "/up".into(),
        status: 200,
        sent: at(second * 1000 + 100),
        answered: at(second * 1000 + 110),
    };
    let mut filter = ProbeFilter::new(&["/up".to_owned()]);
    lines.sort_by_key(|(millis, _)| *millis);
    for (millis, text) in lines {
        filter.push(at(millis), text.to_owned());
    }
    let entries = std::iter::from_fn(|| filter.pop(at(60_000), || (0..10).map(probe).collect()));
    let shown = entries.filter(|entry| !entry.is_probe);
    shown.map(|entry| entry.time.as_millisecond() - at(0).as_millisecond()).collect()
}

fn each_second(millis: i64, text: &str) -> Vec<(i64, &str)> {
    (0..10).map(|second| (second * 1000 + millis, text)).collect()
}

#[test]
fn a_user_agent_decides_at_once() {
    let user = COMBINED.replace("cutover-health", "curl/8");
    let (failed, other) = (COMBINED.replace(" 200 ", " 500 "), COMBINED.replace("/up", "/update"));
    let others = vec![(5106, user.as_str()), (6500, failed.as_str()), (7500, other.as_str())];
    assert_eq!(shown([each_second(105, COMBINED), others].concat()), [5106, 6500, 7500]);
}

#[test]
fn with_no_user_agent_the_time_decides_once_the_app_is_seen_to_log_probes() {
    for line in [
        UVICORN,
        r#"[31/Jan/2026 12:00:00] "GET /up HTTP/1.1" 200 2"#,
        "GET /up 200 2 - 0.412 ms",
        "\x1b[0mGET /up \x1b[32m200\x1b[0m 0.412 ms - 2\x1b[0m",
    ] {
        let with = |millis| shown([each_second(105, line), vec![(millis, line)]].concat());
        assert_eq!(with(5500), [105, 1105, 5500], "{line}");
        assert_eq!(with(9107), [105, 1105, 9105, 9107], "{line}");
    }
}

#[test]
fn whole_seconds_are_enough() {
    let lines = [each_second(0, UVICORN), vec![(9000, UVICORN)]].concat();
    assert_eq!(shown(lines), [0, 1000, 9000, 9000]);
}

#[test]
fn users_of_an_app_that_logs_no_probe_are_shown() {
    let times = [105, 1105, 3105, 4105, 5105, 6105];
    assert_eq!(shown(times.map(|millis| (millis, UVICORN)).to_vec()), times);
}

#[test]
fn an_error_during_a_probe_is_shown() {
    for error in ["Traceback (most recent call last):", "ERROR GET /up 200 with no cache"] {
        let lines = [each_second(105, UVICORN), vec![(9104, error)]].concat();
        assert!(shown(lines).contains(&9104), "{error}");
    }
}

#[test]
fn all_three_lines_of_rails_are_hidden_unless_another_request_is_among_them() {
    let mut lines = [0, 1, 2].map(|line| each_second(102 + line as i64, RAILS[line])).concat();
    lines.push((9106, "[91bc] Completed 200 OK in 80ms"));
    assert_eq!(shown(lines), [102, 103, 104, 1102, 1103, 1104, 9103, 9104, 9106]);
}
