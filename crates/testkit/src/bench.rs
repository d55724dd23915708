//! What every benchmark begins and ends with.

use std::time::Duration;
use std::{env, process, thread};

use crate::Fleet;

/// Prints how the figures are taken, and gives the number of samples, which `SAMPLES` may set. It ends
/// the process where no benchmark is meant, or none can run.
pub fn begin(usual_samples: usize) -> usize {
    // `cargo test --all-targets` runs the benchmarks too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        process::exit(0);
    }
    if let Some(obstacle) = Fleet::obstacle() {
        eprintln!("The benchmarks cannot run: {obstacle}.");
        process::exit(1);
    }
    let samples = env::var("SAMPLES").map_or(usual_samples, |it| it.parse().expect("a count"));
    let cores = thread::available_parallelism().unwrap();
    let profile = if cfg!(debug_assertions) { "development" } else { "release" };
    println!("{samples} samples, {profile} build, {cores} cores.\n");
    samples
}

/// In seconds.
pub fn median(times: impl IntoIterator<Item = Duration>) -> f64 {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]).as_secs_f64() / 2.0
}
