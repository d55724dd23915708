//! Fuzzes a parser with seeded mutations of valid inputs.
//!
//! As for proptest, `PROPTEST_CASES` sets the number of cases, and `PROPTEST_RNG_SEED` gives others.

use std::io::Write;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use fastrand::Rng;

/// A case that takes longer hangs, however busy the machine is.
const PATIENCE: Duration = Duration::from_secs(60);

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "", " ", "\t", "\n", "\r\n", "\r", "\0", "\\", "\"", "'", "#", "=", ":", "::", ",", ";", ".", "..",
    "/", "-", "_", "@", "*", "!", "%", "?", "|", "+", "[", "]", "{", "}", "(", ")", "$", "${", "$(",
    "<%", "%>", "&a ", "*a", "<<: ", "- ", "---\n", "[]", "{}", "[[]]", "[{}]", "{a: b}", "[a, a]", "''",
    "~", "true", "%2e", "%2f", "é", "İ", "💥", "\u{a0}", "\u{2028}", "\u{feff}", "\u{e000}", "0", "1",
    "-1", "00", "0.5", "1e9", "0%", "101%", "256", "65535", "65536", "2147483648", "4294967295",
    "4294967296", "18446744073709551615", "18446744073709551616", "ffffffffffffffff",
];

/// Gives `check` each seed as it is, and then so many mutations of them.
pub fn bytes(cases: u64, seeds: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8])) {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    let mut rng = Rng::with_seed(setting("PROPTEST_RNG_SEED").unwrap_or(0));
    let seeds: Vec<_> = seeds.iter().map(AsRef::as_ref).collect();
    let mutations = (0..setting("PROPTEST_CASES").unwrap_or(cases)).map(|_| {
        let mut input = seeds[rng.usize(..seeds.len())].to_vec();
        for _ in 0..[1, 1, 2, 3, 6][rng.usize(..5)] {
            let other = seeds[rng.usize(..seeds.len())];
            mutate(&mut input, other, &mut rng);
        }
        input
    });
    let watchdog = watchdog();
    for input in seeds.iter().map(|seed| seed.to_vec()).chain(mutations) {
        watchdog.send(input.clone()).unwrap();
        let case = Case(&input);
        check(case.0);
    }
}

/// The same, for a parser of text.
pub fn text(cases: u64, seeds: &[&str], mut check: impl FnMut(&str)) {
    bytes(cases, seeds, |input| check(&String::from_utf8_lossy(input)));
}

/// The input in pieces, none of them empty, as a network may deliver it.
pub fn pieces(mut input: &[u8]) -> Vec<&[u8]> {
    let mut rng = Rng::with_seed(input.iter().map(|byte| u64::from(*byte)).sum());
    let (most, mut pieces) = ([1, 3, 40][rng.usize(..3)], Vec::new());
    while !input.is_empty() {
        pieces.extend(input.split_off(..rng.usize(1..=most).min(input.len())));
    }
    pieces
}

fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let token = TOKENS[rng.usize(..TOKENS.len())].as_bytes();
    let is_word_end: fn(u8) -> bool = |byte| !byte.is_ascii_alphanumeric();
    let is_value_end: fn(u8) -> bool = |byte| b" \n,=[]{}".contains(&byte);
    let is_line_end: fn(u8) -> bool = |byte| byte == b'\n';
    let is_end = [is_word_end, is_value_end, is_line_end][rng.usize(..3)];
    let (own, others) = (part(input, is_end, rng), &other[part(other, is_end, rng)]);
    let at = rng.usize(..=input.len());
    let (range, new) = match rng.u8(..12) {
        0..3 => (own, token.to_vec()),
        3..5 => (own, others.to_vec()),
        5 => (own, Vec::new()),
        6 => {
            let with_end = own.start..input.len().min(own.end + 1);
            (own.start..own.start, input[with_end].to_vec())
        }
        7 | 8 => (at..at, token.to_vec()),
        9 => (at..at, token.repeat(rng.usize(2..80))),
        10 => (at..input.len().min(at + 1), vec![rng.u8(..)]),
        _ => (at..rng.usize(at..=input.len()), Vec::new()),
    };
    input.splice(range, new);
}

/// The word, value or line around some byte.
fn part(input: &[u8], is_end: fn(u8) -> bool, rng: &mut Rng) -> Range<usize> {
    let at = rng.usize(..=input.len());
    let start = input[..at].iter().rposition(|byte| is_end(*byte)).map_or(0, |end| end + 1);
    start..input[at..].iter().position(|byte| is_end(*byte)).map_or(input.len(), |end| at + end)
}

/// Shows its input when the check panics.
struct Case<'a>(&'a [u8]);

impl Drop for Case<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the input was b\"{}\"", self.0.escape_ascii());
        }
    }
}

/// Is sent each input. A thread that hangs cannot be stopped, so it ends the process.
fn watchdog() -> Sender<Vec<u8>> {
    let (sender, inputs) = mpsc::channel::<Vec<u8>>();
    std::thread::spawn(move || {
        let mut last = Vec::new();
        loop {
            match inputs.recv_timeout(PATIENCE) {
                Ok(input) => last = input,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        // The harness would capture `eprintln!`, and never show it.
        writeln!(std::io::stderr(), "a parser hangs on b\"{}\"", last.escape_ascii()).ok();
        std::process::exit(101);
    });
    sender
}
