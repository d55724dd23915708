//! Remembers how far a container's output has been read, so that a second read repeats nothing.

use std::time::Duration;

use jiff::Timestamp;

/// The stamps of stdout and stderr may be this far out of order. More means that the clock was set back.
const DISORDER: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub time: Timestamp,
    /// How many lines had this very time. Podman stamps whole seconds.
    pub count: u32,
}

impl Cursor {
    /// A time that is before every line which is still to be read.
    pub fn resume_after(&self) -> Timestamp {
        self.time.checked_sub(DISORDER).unwrap_or_default().max(Timestamp::UNIX_EPOCH)
    }

    pub fn advance(&mut self, time: Timestamp) {
        if time == self.time {
            self.count = self.count.saturating_add(1);
        } else if time > self.time || time < self.resume_after() {
            *self = Self { time, count: 1 };
        }
    }

    /// Whether the next line of a second read is one that the first had. It counts those off.
    pub fn skips(&mut self, time: Timestamp) -> bool {
        if time == self.time && self.count > 0 {
            self.count -= 1;
            return true;
        }
        time < self.time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_read_goes_on_at_the_first_line_that_is_new() {
        let times = [1000, 2000, 2000, 2000, 3500, 4000, 4000];
        let times = times.map(|millis| Timestamp::from_millisecond(millis).unwrap());
        for read in 0..=times.len() {
            let mut cursor = Cursor::default();
            times[..read].iter().for_each(|time| cursor.advance(*time));
            assert_eq!(times.iter().take_while(|time| cursor.skips(**time)).count(), read);
        }
    }
}
