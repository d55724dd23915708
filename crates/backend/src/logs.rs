//! Says which lines `logs` asks for, and merges the lines of several sources by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cutover_protocol::agent::LogFilter;
use futures_util::future::join_all;
use futures_util::{Stream, StreamExt};
use jiff::Timestamp;

#[derive(Debug, Clone, Default)]
pub struct LogRequest {
    pub filter: LogFilter,
    /// Only the last so many that pass, of each replica.
    pub tail: Option<u32>,
    pub follows: bool,
}

/// Hands on the items of streams that are each in order, and holds one item of each.
pub async fn merge_by_time<T>(
    mut streams: Vec<impl Stream<Item = T> + Unpin>,
    time: impl Fn(&T) -> Timestamp,
    mut each: impl FnMut(T),
) {
    let mut heads = join_all(streams.iter_mut().map(|stream| stream.next())).await;
    let mut queue = BinaryHeap::new();
    for (at, head) in heads.iter().enumerate() {
        queue.extend(head.as_ref().map(|head| Reverse((time(head), at))));
    }
    while let Some(Reverse((_, at))) = queue.pop() {
        if let Some(head) = heads[at].take() {
            each(head);
        }
        heads[at] = streams[at].next().await;
        queue.extend(heads[at].as_ref().map(|head| Reverse((time(head), at))));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};

    use super::*;

    #[test]
    fn streams_of_any_length_are_merged() {
        let streams = [vec![2, 3, 9], vec![], vec![1, 3, 4, 5]].map(stream::iter);
        let (time, mut merged) = (|at: &i64| Timestamp::constant(*at, 0), Vec::new());
        merge_by_time(Vec::from(streams), time, |at| merged.push(at)).now_or_never().unwrap();
        assert_eq!(merged, [1, 2, 3, 3, 4, 5, 9]);
    }
}
