//! Takes samples. The sides of a comparison alternate within each round, so that their ratio holds
//! even while the machine's speed drifts.

use std::env;
use std::num::NonZeroUsize;
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct Summary {
    pub median: f64,
    pub worst: f64,
}

/// A summary of each column. `round` is given its number, from 0.
pub fn rounds<const N: usize>(
    samples: usize,
    round: impl FnMut(usize) -> [f64; N],
) -> [Summary; N] {
    let rounds: Vec<_> = (0..samples).map(round).collect();
    std::array::from_fn(|column| {
        let mut figures: Vec<_> = rounds.iter().map(|round| round[column]).collect();
        figures.sort_by(f64::total_cmp);
        let median = (figures[(samples - 1) / 2] + figures[samples / 2]) / 2.0;
        Summary { median, worst: figures[samples - 1] }
    })
}

/// The median of each column. Round 0 warms the caches, and is not counted.
pub fn warm_medians<const N: usize>(
    samples: usize,
    mut round: impl FnMut(usize) -> [f64; N],
) -> [f64; N] {
    round(0);
    rounds(samples, |number| round(number + 1)).map(|it| it.median)
}

/// In seconds.
pub fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    let _result = work();
    start.elapsed().as_secs_f64()
}

pub fn setting(variable: &str, default: usize) -> usize {
    let Ok(text) = env::var(variable) else { return default };
    let count = text.parse::<NonZeroUsize>();
    count.unwrap_or_else(|_| panic!("{variable} must be a count above 0, not `{text}`")).get()
}
