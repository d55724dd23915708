//! The install order.

/// Sorts indexes so that each follows its `needs`, always taking the lowest that can go next.
///
/// A cycle goes to `on_cycle` as its path, with the first index again at the end. The sort then goes
/// on, to find the other cycles.
pub(super) fn sort(needs: &[&[usize]], mut on_cycle: impl FnMut(&[usize])) -> Vec<usize> {
    let mut order = Vec::new();
    let mut waiting: Vec<_> = (0..needs.len()).collect();
    while let Some(&first) = waiting.first() {
        let blocker = |index: usize| needs[index].iter().copied().find(|it| waiting.contains(it));
        match waiting.iter().find(|index| blocker(**index).is_none()) {
            Some(&ready) => order.push(ready),
            None => {
                let cycle = cycle_from(first, blocker);
                on_cycle(&cycle);
                order.extend(&cycle[1..]);
            }
        }
        waiting.retain(|index| !order.contains(index));
    }
    order
}

/// Where every index has a blocker, following them must come back to one.
fn cycle_from(start: usize, blocker: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
    let (mut path, mut last) = (vec![start], start);
    while let Some(next) = blocker(last) {
        let seen = path.iter().position(|index| *index == next);
        path.push(next);
        if let Some(seen) = seen {
            return path.split_off(seen);
        }
        last = next;
    }
    path
}
