//! Finds the lines of a log that tell of a failure, such as a traceback.

use std::ops::Range;

use jiff::SignedDuration;

use crate::status::LogLine;

/// On each side of the line that was found.
const MAX_CONTEXT: usize = 100;
/// Lines that must come again, where the first of two tracebacks lacks its start.
const MIN_REPEAT: usize = 3;
const TAIL: usize = 20;
/// Lines that are closer than this were written together.
const SAME_WRITE: SignedDuration = SignedDuration::from_millis(25);
const ERROR_WORDS: [&str; 5] = ["error", "exception", "traceback", "panic", "fatal"];

/// How surely some lines tell of the failure, from the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    None,
    NamesPath,
    Error,
    ErrorOfPath,
    StackTrace,
}

fn is_indented(line: &LogLine) -> bool {
    line.text.starts_with([' ', '\t'])
}

/// The last lines of one container that tell most of the failure, or else its last few. `paths` are
/// those of the requests that failed.
pub fn find(lines: &[LogLine], paths: &[String]) -> (Relevance, Range<usize>) {
    let relevance = relevance(lines, paths);
    let best = relevance.iter().copied().enumerate().max_by_key(|(_, relevance)| *relevance);
    let Some((found, best)) = best.filter(|(_, best)| *best > Relevance::None) else {
        return (Relevance::None, lines.len().saturating_sub(TAIL)..lines.len());
    };
    let continues = |index: usize| {
        let (before, line) = (&lines[index - 1], &lines[index]);
        is_indented(before)
            || is_indented(line)
            || line.time.duration_since(before.time) < SAME_WRITE
    };
    let (mut start, mut end) = (found, found + 1);
    while start > found.saturating_sub(MAX_CONTEXT) && continues(start) {
        start -= 1;
    }
    while end < lines.len().min(found + MAX_CONTEXT) && continues(end) {
        end += 1;
    }
    // A busy app writes other lines in the same instant. Those beside a stack frame belong to it.
    let is_noise = |index: usize| {
        let around = &lines[index.saturating_sub(1)..lines.len().min(index + 2)];
        relevance[index] == Relevance::None && !around.iter().any(is_indented)
    };
    while start < found && is_noise(start) {
        start += 1;
    }
    while end > found + 1 && is_noise(end - 1) {
        end -= 1;
    }
    // Where the same lines come again and again, once is enough.
    let shown = &lines[start..end];
    let repeats_after = |period: &usize| {
        shown.iter().zip(&shown[*period..]).all(|(a, b)| without_digits(a).eq(without_digits(b)))
    };
    let longest = (shown.len() / 2).max(shown.len().saturating_sub(MIN_REPEAT));
    let period = (1..=longest).find(repeats_after).unwrap_or(shown.len());
    (best, end - period..end)
}

/// Times, ports and counters differ between two tellings of one error.
fn without_digits(line: &LogLine) -> impl Iterator<Item = char> {
    line.text.chars().filter(|c| !c.is_ascii_digit())
}

fn relevance(lines: &[LogLine], paths: &[String]) -> Vec<Relevance> {
    // Of `/orders/:id`, a log has only the start.
    let starts = paths.iter().filter_map(|path| path.split(":id").next());
    let starts: Vec<_> = starts.filter(|start| start.len() > 1).collect();
    let (mut all, mut last_error) = (Vec::new(), None);
    for (index, line) in lines.iter().enumerate() {
        let lower = line.text.to_lowercase();
        let is_error = ERROR_WORDS.iter().any(|word| lower.contains(word));
        let names_path = starts.iter().any(|start| line.text.contains(start));
        if is_error {
            last_error = Some(index);
        }
        let follows_error = last_error.is_some_and(|error| index - error < MAX_CONTEXT);
        all.push(match (is_error, names_path) {
            _ if follows_error && is_indented(line) => Relevance::StackTrace,
            (true, true) => Relevance::ErrorOfPath,
            (true, false) => Relevance::Error,
            (false, true) => Relevance::NamesPath,
            (false, false) => Relevance::None,
        });
    }
    all
}

#[cfg(test)]
mod tests {
    use cutover_spec::ReplicaName;
    use jiff::Timestamp;

    use super::*;

    const PYTHON: &str = "Internal Server Error: /pricing\nTraceback (most recent call last):\n  \
        File \"views.py\", line 7\n    return plans[0]\nDoesNotExist: no plan";
    const GO: &str = "http: panic serving: nil map\ngoroutine 7:\nmain.pricing()\n\t/app/main.go:7";

    /// Each of `writes` comes a second after the one before.
    fn shown(writes: &[&str]) -> String {
        let mut lines = Vec::new();
        for (second, write) in (0..).zip(writes) {
            lines.extend(write.lines().map(|text| LogLine {
                time: Timestamp::from_second(second).unwrap(),
                replica: ReplicaName::observed("a"),
                text: text.to_owned(),
            }));
        }
        let (_, range) = find(&lines, &["/pricing".to_owned()]);
        Vec::from_iter(lines[range].iter().map(|line| line.text.as_str())).join("\n")
    }

    #[test]
    fn one_whole_traceback_is_found_among_other_lines() {
        let busy = "GET / 200\n".repeat(300);
        assert_eq!(shown(&["started", PYTHON, &busy, "error: no favicon"]), PYTHON);
        assert_eq!(shown(&[&format!("{busy}{PYTHON}\n{busy}")]), PYTHON);
        assert_eq!(shown(&[&[PYTHON; 3].join("\n")]), PYTHON);
        assert_eq!(shown(&[&busy, GO]), GO);
        let [first, second] = [38874, 38890].map(|port| format!("{port}: /pricing\n{PYTHON}"));
        assert_eq!(shown(&[&format!("{first}\n{second}")]), second);
        assert_eq!(shown(&[&format!("{PYTHON}\n{second}")]), second);
    }

    #[test]
    fn without_a_traceback_the_most_telling_lines_are_shown() {
        assert_eq!(shown(&["error in /pricing", "error: other", "ok"]), "error in /pricing");
        assert_eq!(shown(&["GET /pricing 500", "GET / 200"]), "GET /pricing 500");
        assert_eq!(shown(&[&"ok\n".repeat(50)]).lines().count(), TAIL);
        assert_eq!(shown(&[]), "");
    }
}
