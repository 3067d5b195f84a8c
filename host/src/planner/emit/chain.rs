//! Chooses the shortest way from a step to the next. The device's `worker::chain` takes it.
//!
//! The device's loom models compile this file too, so it imports nothing from this crate.

use bytemuck::pod_read_unaligned;
use perennial_shared::program::{
    After, Before, ENTRY_BYTES, Frame, Hop, Step, Transfer, Wait, action, flag,
};

/// Whether a step's sends, or its receives, are [short](Transfer::SHORT).
#[inline]
pub(super) fn are_short(transfers: &[Transfer]) -> bool {
    transfers.len() <= Transfer::AT_ONCE as usize
        && transfers.iter().all(|one| one.words <= Transfer::SHORT)
}

/// Whether a spliced kernel's step can be [`GATED`](flag::GATED), given what comes `before` it. It can do without
/// `SYNC`, as a kernel touches neither the stage nor the cache.
#[inline]
pub(super) fn suits_gate(before: Before) -> bool {
    let rest = Before((before.0 - before.waits()) & !flag::SYNC);
    (1..=Wait::AT_ONCE).contains(&before.waits()) && rest.has_only_early()
}

/// Chooses the cheapest way from the step `last`, whose sends may be [short](are_short), to the next, and gives the frame of
/// `last` with that way marked in it. The next step has the action `next`, and has `received`. If `last`
/// sends, this adds [`flag::SYNC`] to what comes `before` the next, which may write to the same stage.
#[inline]
pub(super) fn join(
    (last, sent_short): (Step, bool),
    next: u32,
    before: &mut Before,
    received: &[Transfer],
) -> Frame {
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
    // What the next step can receive on the way, with no more than a barrier.
    let (received_on_the_way, own) = match next {
        action::NEXT => (0, flag::OWN),
        action::TEST => (1, flag::OWN),
        _ => (receives, 0),
    };
    let sync = if sends == 0 { 0 } else { flag::SYNC };
    let is_light = is(
        After::new(sends, 0),
        Before::new(0, received_on_the_way, 0),
        own | sync,
    );
    let has_counters = (1..=Wait::AT_ONCE as usize).contains(&waits)
        && is(After::new(0, signals), Before::new(waits, 0, 0), 0);
    if is_light && (next >= action::NONE || sends != 0 || receives == 0) {
        let is_bare = sends + receives == 0;
        let chain = if is_bare && is_same {
            Hop::SAME
        } else {
            next as usize + 1
        };
        frame.hop = Hop::new(frame.hop.size() as usize, chain);
    }
    if sends != 0 && sent_short && after.0 & flag::TILED == 0 {
        let is_direct = is_light && is_same && are_short(received);
        frame.after.0 |= flag::FEW | if is_direct { flag::DIRECT } else { 0 };
    } else if is_same && has_counters {
        frame.after.0 |= flag::DIRECT;
    }
    frame
}

/// Mends the frame that [`join`] has given a step, if the next is a spliced kernel's. That has the action `next`, and
/// this `before` and `after` it.
pub(super) fn join_kernel(last: Step, next: u32, before: Before, after: After) -> Frame {
    let Step { head, mut frame } = last;
    // A `SAME` hop would not look ahead for the signals.
    if frame.hop.chain() == Hop::SAME as u32 && after.signals() != 0 {
        frame.hop = Hop::new(frame.hop.size() as usize, next as usize + 1);
    }
    // Patches between the two steps would need a barrier, which would wait for the fence of the signals.
    let signals = frame.after.signals() as usize;
    let only_signals = signals != 0 && frame.after.0 == After::new(0, signals).0;
    if head.action == next && only_signals && suits_gate(before) && before.early() != 0 {
        frame.after.0 |= flag::DIRECT | flag::AHEAD;
    }
    frame
}

/// Makes the way from the step at offset `last` of `image` direct, if it can be: through the `NEXT` that
/// follows it, to the step at `top`.
pub(super) fn join_round(image: &mut [u8], last: usize, top: usize) {
    let (Step { head, mut frame }, first) = (Step::read(image, last), Step::read(image, top));
    let receives = first.frame.before.receives() as usize;
    let received = image[top + first.frame.offsets.waits() as usize..].chunks(ENTRY_BYTES);
    let received = std::vec::Vec::from_iter(received.take(receives).map(pod_read_unaligned));
    if frame.hop.chain() != action::NEXT + 1 || first.head.action != head.action {
        return;
    }
    if frame.after.0 | first.frame.before.0 == 0 {
        frame.after.0 = flag::ROUND;
    } else if frame.after.0 & flag::FEW != 0
        && first.frame.before.0 == Before::new(0, receives, 0).0
        && are_short(&received)
    {
        frame.after.0 |= flag::DIRECT | flag::ROUND;
    }
    Step { head, frame }.write(image, last);
}

#[cfg(test)]
mod tests {
    use super::*;
    use perennial_shared::program::{Head, Offsets};

    const SHORT_SENDS: bool = true;
    const LONG_SENDS: bool = false;
    const TASK: u32 = 3;
    const UNCHAINED: u32 = Hop::UNCHAINED as u32;

    fn words(words: u32) -> Transfer {
        Transfer {
            words,
            ..Transfer::default()
        }
    }

    /// The chain, and the flags that are added.
    fn way(after: u32, sent: bool, next: u32, before: u32) -> (u32, u32) {
        way_for(after, sent, next, before, &[words(1); 2])
    }

    fn way_for(after: u32, sent: bool, next: u32, before: u32, back: &[Transfer]) -> (u32, u32) {
        let last = Step {
            head: Head {
                action: TASK,
                ..Head::default()
            },
            frame: Frame {
                after: After(after),
                offsets: Offsets::new(64, 96),
                hop: Hop::new(96, Hop::UNCHAINED),
                ..Frame::default()
            },
        };
        let frame = join((last, sent), next, &mut Before(before), back);
        assert_eq!((frame.hop.size(), frame.after.0 & after), (96, after));
        (frame.hop.chain(), frame.after.0 ^ after)
    }

    #[test]
    fn a_kernel_looks_ahead_for_its_signals_and_the_next_ones_patches() {
        let way = |(after, chain): (After, usize), before: Before, signals| {
            let mut last: Step = bytemuck::Zeroable::zeroed();
            (last.head.action, last.frame.after) = (TASK, after);
            last.frame.hop = Hop::new(96, chain);
            let frame = join_kernel(last, TASK, before, After::new(0, signals));
            (frame.hop.chain(), frame.after.0 ^ after.0)
        };
        let bare = (After::default(), Hop::SAME);
        assert_eq!(way(bare, Before::default(), 0), (Hop::SAME as u32, 0));
        assert_eq!(way(bare, Before::default(), 1), (TASK + 1, 0));
        for (after, waits, patches, flags) in [
            (After::new(0, 1), 1, 2, flag::DIRECT | flag::AHEAD),
            (After::new(0, 1), 1, 0, 0),
            (After::new(0, 1), 0, 2, 0),
            (After::new(0, 1), 33, 2, 0),
            (After::new(0, 0), 1, 2, 0),
            (After(After::new(0, 1).0 | flag::TILED), 1, 2, 0),
        ] {
            let before = Before::new(waits, 0, patches);
            assert_eq!(way((after, Hop::UNCHAINED), before, 1), (UNCHAINED, flags));
        }
    }

    #[test]
    fn short_transfers_are_few_and_small() {
        assert!(are_short(&[]) && are_short(&[words(64); 8]));
        assert!(!are_short(&[words(65)]) && !are_short(&[words(1); 9]));
    }

    #[test]
    fn each_kind_of_edge_takes_its_short_way() {
        let (send, receive) = (After::new(1, 0).0, Before::new(0, 1, 0).0 | flag::SYNC);
        let (signal, wait) = (After::new(0, 2).0, Before::new(3, 0, 0).0);
        assert_eq!(way(0, LONG_SENDS, TASK, 0), (Hop::SAME as u32, 0));
        assert_eq!(way(0, LONG_SENDS, 7, 0), (8, 0));
        assert_eq!(
            way(0, LONG_SENDS, action::NEXT, flag::OWN),
            (action::NEXT + 1, 0)
        );
        assert_eq!(
            way(send, SHORT_SENDS, TASK, receive),
            (TASK + 1, flag::FEW | flag::DIRECT)
        );
        assert_eq!(way(send, LONG_SENDS, TASK, receive), (TASK + 1, 0));
        assert_eq!(way(send, SHORT_SENDS, 7, receive), (8, flag::FEW));
        assert_eq!(
            way_for(
                send,
                SHORT_SENDS,
                TASK,
                receive,
                &[words(Transfer::SHORT + 1); 2]
            ),
            (TASK + 1, flag::FEW)
        );
        assert_eq!(way(send, SHORT_SENDS, 7, flag::SYNC), (8, flag::FEW));
        assert_eq!(
            way_for(send, SHORT_SENDS, TASK, flag::SYNC, &[]),
            (TASK + 1, flag::FEW | flag::DIRECT)
        );
        for end in [action::NEXT, action::TEST] {
            let before = Before::new(0, (end == action::TEST).into(), 0).0 | flag::OWN;
            assert_eq!(way(send, SHORT_SENDS, end, before), (end + 1, flag::FEW));
        }
        let condition = Before::new(0, 1, 0).0 | flag::OWN;
        assert_eq!(
            way(0, LONG_SENDS, action::TEST, condition),
            (action::TEST + 1, 0)
        );
        assert_eq!(
            way(0, LONG_SENDS, action::TEST, condition | wait),
            (UNCHAINED, 0)
        );
        assert_eq!(way(0, LONG_SENDS, action::TEST, flag::OWN), (UNCHAINED, 0));
        assert_eq!(
            way(signal, LONG_SENDS, TASK, wait),
            (UNCHAINED, flag::DIRECT)
        );
        assert_eq!(way(signal, LONG_SENDS, 7, wait), (UNCHAINED, 0));
    }

    #[test]
    fn a_gate_has_a_few_counters_and_nothing_else_that_the_long_way_waits_for() {
        let suits =
            |waits, early, flags: u32| suits_gate(Before(Before::new(waits, 0, early).0 | flags));
        assert!(suits(1, 0, 0) && suits(32, 2, flag::SYNC));
        assert!(!suits(0, 1, 0) && !suits(33, 0, 0));
        for flag in [flag::TRACED, flag::TILED, flag::LATE] {
            assert!(!suits(1, 0, flag));
        }
    }

    #[test]
    fn anything_else_between_two_steps_takes_the_long_way() {
        const LONG: (u32, u32) = (UNCHAINED, 0);
        let (signal, wait) = (After::new(0, 1).0, Before::new(1, 0, 0).0);
        let (send, receive) = (After::new(1, 0).0, Before::new(0, 1, 0).0 | flag::SYNC);
        let patch = Before::new(0, 0, 1).0;
        for (after, before) in [(0, 0), (signal, wait), (send, receive)] {
            for extra in [flag::TRACED, flag::TILED, flag::LAST] {
                assert_eq!(way(after | extra, LONG_SENDS, TASK, before), LONG);
            }
            for extra in [flag::TRACED, flag::TILED, flag::LATE, patch] {
                assert_eq!(way(after, LONG_SENDS, TASK, before | extra), LONG);
            }
        }
        // Short sends go first all the same, unless the step has more tiles to run.
        const SENT: (u32, u32) = (UNCHAINED, flag::FEW);
        assert_eq!(way(send | signal, SHORT_SENDS, TASK, receive), SENT);
        assert_eq!(way(send, SHORT_SENDS, TASK, receive | wait), SENT);
        assert_eq!(way(send | flag::TILED, SHORT_SENDS, TASK, receive), LONG);
        assert_eq!(way(0, LONG_SENDS, action::NEXT, flag::OWN | wait), LONG);
        assert_eq!(way(0, LONG_SENDS, action::EXIT, flag::OWN), LONG);
    }
}
