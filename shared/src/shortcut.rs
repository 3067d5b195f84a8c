//! Chooses the shortest way from a step to the next. The device's `worker::chain` takes it.

use crate::program::{After, Before, ENTRY_BYTES, Frame, Link, Step, Transfer, action, flag};

/// Whether `transfers` are few enough, and short enough, for [`flag::DIRECT`].
#[must_use]
pub fn is_short(transfers: &[Transfer]) -> bool {
    matches!(transfers, [one] if (1..=Transfer::SHORT).contains(&one.words.into()))
}

/// The same for transfers that are sent, which also have to have no copies.
#[must_use]
pub fn is_short_send(transfers: &[Transfer]) -> bool {
    is_short(transfers) && transfers[0].pitch == 0
}

/// The frame of `last`, given the action of the step after it and what comes `before` that, to which
/// it adds [`flag::SYNC`] if `last` sends.
/// `are_short` says whether the transfers between the two suit [`flag::DIRECT`].
#[inline]
#[must_use]
pub fn join(last: Step, next: u32, before: &mut Before, are_short: bool) -> Frame {
    let Step { head, mut frame } = last;
    if frame.after.sends() != 0 {
        before.0 |= flag::SYNC;
    }
    if head.action >= action::NONE {
        return frame;
    }
    let (after, is_same) = (frame.after, head.action == next);
    let is = |only_after: After, only_before: Before, flags: u32| {
        after.0 == only_after.0 && before.0 == only_before.0 | flags
    };
    let (sends, receives) = (after.sends() as usize, before.receives() as usize);
    let (signals, waits) = (after.signals() as usize, before.waits() as usize);
    let own = if next == action::NEXT { flag::OWN } else { 0 };
    let is_bare = is(After::default(), Before::default(), own);
    let has_wires = receives != 0
        && is(
            After::new(sends, 0),
            Before::new(0, receives, 0),
            flag::SYNC,
        );
    let has_counters = waits != 0 && is(After::new(0, signals), Before::new(waits, 0, 0), 0);
    if is_bare || has_wires {
        let chain = if is_bare && is_same {
            Link::SAME
        } else {
            next as usize + 1
        };
        frame.link = Link::new(frame.link.size() as usize, chain);
    }
    let sends_second = frame.offsets.later() - frame.offsets.lists() == ENTRY_BYTES as u32;
    if is_same && (has_counters || has_wires && are_short && sends_second) {
        frame.after.0 |= flag::DIRECT;
    }
    frame
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Head, Offsets};

    const TASK: u32 = 3;
    const UNCHAINED: u32 = Link::UNCHAINED as u32;

    /// The chain, and whether the link is direct.
    fn way(after: u32, next: u32, before: u32, are_short: bool) -> (u32, bool) {
        let last = Step {
            head: Head {
                action: TASK,
                ..Head::default()
            },
            frame: Frame {
                after: After(after),
                offsets: Offsets::new(64, 80),
                link: Link::new(96, Link::UNCHAINED),
                ..Frame::default()
            },
        };
        let frame = join(last, next, &mut Before(before), are_short);
        assert_eq!(
            (frame.link.size(), frame.after.0 & !flag::DIRECT),
            (96, after)
        );
        (frame.link.chain(), frame.after.0 & flag::DIRECT != 0)
    }

    #[test]
    fn each_kind_of_edge_takes_its_short_way() {
        let (send, receive) = (After::new(1, 0).0, Before::new(0, 1, 0).0 | flag::SYNC);
        let (signal, wait) = (After::new(0, 2).0, Before::new(3, 0, 0).0);
        assert_eq!(way(0, TASK, 0, false), (Link::SAME as u32, false));
        assert_eq!(way(0, 7, 0, false), (8, false));
        assert_eq!(
            way(0, action::NEXT, flag::OWN, false),
            (action::NEXT + 1, false)
        );
        assert_eq!(way(send, TASK, receive, true), (TASK + 1, true));
        assert_eq!(way(send, TASK, receive, false), (TASK + 1, false));
        assert_eq!(way(send, 7, receive, true), (8, false));
        assert_eq!(way(signal, TASK, wait, false), (UNCHAINED, true));
        assert_eq!(way(signal, 7, wait, false), (UNCHAINED, false));
    }

    #[test]
    fn anything_else_between_two_steps_takes_the_long_way() {
        let (signal, wait) = (After::new(0, 1).0, Before::new(1, 0, 0).0);
        let (send, receive) = (After::new(1, 0).0, Before::new(0, 1, 0).0 | flag::SYNC);
        let patch = Before::new(0, 0, 1).0;
        for (after, before) in [(0, 0), (signal, wait), (send, receive)] {
            for extra in [flag::TRACED, flag::TILED, flag::LAST] {
                assert_eq!(way(after | extra, TASK, before, true), (UNCHAINED, false));
            }
            for extra in [flag::TRACED, flag::TILED, flag::LATE, patch] {
                assert_eq!(way(after, TASK, before | extra, true), (UNCHAINED, false));
            }
        }
        assert_eq!(way(send | signal, TASK, receive, true), (UNCHAINED, false));
        assert_eq!(way(send, TASK, receive | wait, true), (UNCHAINED, false));
        assert_eq!(
            way(0, action::NEXT, flag::OWN | wait, false),
            (UNCHAINED, false)
        );
        assert_eq!(way(0, action::EXIT, flag::OWN, false), (UNCHAINED, false));
    }
}
