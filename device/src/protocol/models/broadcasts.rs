//! Submissions that begin with a broadcast, the items that blocks keep for them, and collecting their end.
//!
//! Every word of a broadcast is a place to preempt, so the models that have two workers allow none.

use super::image::{Act, Body, FORTH, Image, pair};
use super::rig::Rig;
use super::{COLLECTED, check_each, controls, data, wait};
use crate::protocol::broadcast::WORDS;
use crate::protocol::ring::{Command, Doorbell, flag};
use crate::protocol::track::Stop;
use crate::sys::model::{self, Half, check};
use crate::worker::fault::{self, Cause};
use core::cell::{OnceCell, RefCell};
use std::vec::Vec;

/// The ordering that a control takes away.
#[derive(Clone, Copy)]
enum Lacks {
    Nothing,
    ReleaseFence,
    AcquireOfTheStart,
    AcquireOfTheEnd,
}

impl Lacks {
    fn apply(self, rig: &Rig) {
        match self {
            Self::Nothing => {}
            Self::ReleaseFence => model::drop_fences(Half::Release),
            Self::AcquireOfTheStart => {
                model::weaken(rig.map.broadcast().word(WORDS), Half::Acquire)
            }
            Self::AcquireOfTheEnd => model::weaken(rig.map.track(0).remaining, Half::Acquire),
        }
    }
}

/// Two blocks that need each other, twice over. Each digit of the result names the block that added it.
#[test]
fn loom_broadcast_gives_each_block_the_item_of_its_rank() {
    check(0, 1, || {
        let (rig, [log]) = (Rig::new(&[0, 0]), data());
        let note: Body<'_> = &|block, _| log.set(10 * log.get() + block.index() + 1);
        let plan = pair([0, 0], note, note).load(1);
        (1..=2).for_each(|sequence| rig.submit(0, sequence, &plan, flag::BROADCAST));
        rig.run(1, None);
        assert!(rig.is_over(0, 2));
        assert_eq!(log.get(), 121_121);
    });
}

/// The second block may hear the first broadcast, which has nothing for it, at any time or never.
#[test]
fn loom_block_may_miss_a_broadcast_that_is_not_for_it() {
    check(0, 1, || {
        let (rig, [log]) = (Rig::new(&[1, 0]), data());
        let note: Body<'_> = &|block, _| log.set(10 * log.get() + block.index() + 1);
        let plans = [1, 0].map(|partition| {
            let image = Image::new().item(partition, &[Act::task(note)]);
            image.load(partition as u32 + 1)
        });
        rig.submit(0, 1, &plans[0], flag::BROADCAST);
        rig.submit(0, 2, &plans[1], flag::BROADCAST);
        rig.run(1, None);
        assert_eq!(log.get(), 12);
    });
}

/// The other track's queue opens right behind the broadcast. Its item cannot end before the broadcast's.
#[test]
fn loom_block_that_draws_hears_the_broadcast_before() {
    check(1, 1, || {
        let (rig, [value]) = (Rig::new(&[0]), data());
        let write: Body<'_> = &|_, _| value.set(1);
        let read: Body<'_> = &|_, _| assert_eq!(value.replace(2), 1);
        let first = Image::new().item(0, &[Act::task(write).signal(FORTH)]);
        let second = Image::new().item(0, &[Act::task(read).wait(FORTH, 1, 1)]);
        let (first, second) = (first.load(1), second.load(2));
        rig.submit(0, 1, &first, flag::BROADCAST);
        // They share a bank, and so the counter, which the second sees an epoch later.
        let bell = Doorbell {
            bank: first.bank.address(),
            ..second.bell(flag::BROADCAST)
        };
        rig.map.slot(1, 1).ring(&bell, Command::Run);
        rig.run(1, None);
        assert_eq!(value.get(), 2);
    });
}

/// The host writes an input, submits, and reads the result, twice. A front block that collects looks for
/// news meanwhile, unless it `is_patient`.
fn round_trips(flags: u16, is_patient: bool, lacks: Lacks) {
    check_each(move || {
        if is_patient {
            model::slow_the_clock();
        }
        let (rig, [value]) = (Rig::new(&[0]).resident(), data());
        let double: Body<'_> = &|_, _| value.set(2 * value.get());
        let plan = Image::new().item(0, &[Act::task(double)]).load(1);
        lacks.apply(&rig);
        let host = || {
            for sequence in 1..=2 {
                value.set(value.get() + 1);
                rig.submit(0, sequence, &plan, flags);
                wait(|| rig.is_over(0, sequence));
            }
            assert_eq!(value.get(), 6);
            rig.ask_to_leave(1);
        };
        rig.run(1, Some(&host));
    });
}

#[test]
fn loom_broadcast_carries_what_the_host_wrote() {
    round_trips(flag::BROADCAST | flag::LIGHT, false, Lacks::Nothing);
}

/// The second doorbell may come with the news of the first's end, or after it, to a quick start.
#[test]
fn loom_queue_is_opened_again_after_the_workers_have_ended_it() {
    round_trips(0, false, Lacks::Nothing);
}

#[test]
fn loom_front_block_collects_the_end_however_late() {
    round_trips(COLLECTED, true, Lacks::Nothing);
    round_trips(COLLECTED | flag::LIGHT, false, Lacks::Nothing);
}

/// Two items, of which the second ends the plan. Unless it `waits` for the first, that is a false claim. The
/// host reads what both wrote as soon as it is told, and submits again.
fn early_ends(flags: u16, waits: bool) {
    check(0, 1, move || {
        let (rig, [part, whole]) = (Rig::new(&[0, 0]).resident(), data());
        let make: Body<'_> = &|_, _| part.set(part.get() + 1);
        let end: Body<'_> = &|_, _| whole.set(whole.get() + 1);
        let plan = Image::new()
            .item(0, &[Act::task(make).signal(FORTH)])
            .item(0, &[Act::task(end).wait(FORTH, waits.into(), 0)])
            .load(1);
        let bell = Doorbell {
            has_one_end: true,
            ..plan.bell(flags)
        };
        let host = || {
            for sequence in 1..=3 {
                rig.map.slot(0, sequence.into()).ring(&bell, Command::Run);
                wait(|| rig.is_over(0, sequence.into()));
                assert_eq!([part.get(), whole.get()], [sequence; 2]);
            }
            rig.ask_to_leave(1);
        };
        rig.run(1, Some(&host));
        assert_eq!(rig.map.track(0).finished(), 3);
    });
}

#[test]
fn loom_one_end_tells_the_host_before_the_shares_are_retired() {
    early_ends(COLLECTED, true);
    early_ends(flag::BROADCAST | flag::LIGHT, true);
}

/// The cancel is there before the submission can end, and may come before a block has heard of it.
#[test]
fn loom_broadcast_can_be_cancelled() {
    check(0, 1, || {
        let (rig, bell) = (Rig::new(&[0, 0]), OnceCell::new());
        let cancel: Body<'_> = &|_, _| {
            let bell = bell.get().expect("it is set before the launch");
            rig.map.slot(0, 1).command(bell, Command::Cancel);
        };
        let never = Act::task(&|_, _| panic!("nothing signals")).wait(FORTH, 1, 0);
        let plan = Image::new().item(0, &[Act::task(cancel)]).item(0, &[never]);
        let plan = plan.load(1);
        bell.get_or_init(|| plan.bell(COLLECTED));
        rig.submit(0, 1, &plan, COLLECTED);
        rig.run(1, None);
        assert_eq!(rig.map.track(0).stopped(), (1, Stop::Cancelled));
        assert!(!rig.is_over(0, 1));
        assert_eq!(rig.map.board(0).read().aborted(), 0);
    });
}

/// The first submission rings the second, in another track, and cannot end without it.
#[test]
fn loom_front_block_stops_collecting_for_another_doorbell() {
    check(1, 1, || {
        let (rig, [value], bell) = (Rig::new(&[0]), data(), OnceCell::new());
        let ring: Body<'_> = &|_, _| {
            let bell = bell.get().expect("it is set before the launch");
            rig.map.slot(1, 1).ring(bell, Command::Run);
        };
        let (write, read): (Body<'_>, Body<'_>) =
            (&|_, _| value.set(1), &|_, _| value.set(2 * value.get()));
        let first = [Act::task(ring), Act::task(read).wait(FORTH, 1, 0)];
        let first = Image::new().item(0, &first).load(1);
        let second = Image::new()
            .item(0, &[Act::task(write).signal(FORTH)])
            .load(2);
        bell.get_or_init(|| Doorbell {
            bank: first.bank.address(),
            ..second.bell(0)
        });
        rig.submit(0, 1, &first, COLLECTED);
        rig.run(1, None);
        assert!(rig.is_over(0, 1) && rig.is_over(1, 1));
        assert_eq!(value.get(), 2);
    });
}

/// A failure is never collected as an end, in this launch or the next.
#[test]
fn loom_failure_is_not_collected() {
    check_each(|| {
        let rig = Rig::new(&[0]);
        let fail: Body<'_> = &|_, _| fault::raise(&Cause::panic("", 0, ""));
        let plan = Image::new().item(0, &[Act::task(fail)]).load(1);
        rig.submit(0, 1, &plan, COLLECTED);
        rig.run(2, None);
        assert_eq!(rig.map.track(0).stopped(), (1, Stop::Failed));
        assert!(!rig.is_over(0, 1));
    });
}

/// The kernel leaves at any point: before the block has heard the broadcast, or between two tiles.
#[test]
fn loom_broadcast_survives_a_relaunch() {
    check_each(|| {
        let (rig, [value]) = (Rig::new(&[0]), data());
        let append: Body<'_> = &|block, _| value.set(10 * value.get() + block.tile() as u32 + 1);
        let acts = [Act::task(append).tiles(2), Act::task(append)];
        let plan = Image::new().item(0, &acts).load(1);
        rig.submit(0, 1, &plan, COLLECTED);
        rig.run(2, Some(&|| rig.ask_to_leave(1)));
        assert!(rig.is_over(0, 1));
        assert_eq!(value.get(), 121);
    });
}

/// Runs plan 1, then `others` with these flags, and then a plan of number `last` at the first one's
/// address. That image has changed meanwhile, so the last task tells whether the block still had it.
fn is_kept(flags: u16, others: &'static [u16], last: u32, expected: bool) {
    check(0, 0, move || {
        let (rig, log) = (Rig::new(&[0]).resident(), RefCell::new(Vec::new()));
        let (old, new): (Body<'_>, Body<'_>) = (&|_, _| log.borrow_mut().push(true), &|_, _| {
            log.borrow_mut().push(false)
        });
        let load = |body, id| Image::new().item(0, &[Act::task(body)]).load(id);
        let (plan, other) = (load(old, 1), load(new, 0));
        let host = || {
            let mut sequences = 1..;
            let mut run = |bell: Doorbell| {
                let sequence = sequences.next().expect("they do not end");
                rig.map.slot(0, sequence).ring(&bell, Command::Run);
                wait(|| rig.is_over(0, sequence));
            };
            run(plan.bell(flags));
            for (&flags, id) in others.iter().zip(100..) {
                run(Doorbell {
                    plan: id,
                    ..other.bell(flags)
                });
            }
            plan.overwrite(&other);
            run(Doorbell {
                plan: last,
                ..plan.bell(flags)
            });
            rig.ask_to_leave(1);
        };
        rig.run(1, Some(&host));
        let between = others.iter().map(|_| false);
        let whole: Vec<bool> = [true]
            .into_iter()
            .chain(between)
            .chain([expected])
            .collect();
        assert_eq!(*log.borrow(), whole);
    });
}

#[test]
fn loom_block_keeps_its_items_of_twelve_plans() {
    is_kept(flag::BROADCAST, &[flag::BROADCAST; 11], 1, true);
    is_kept(flag::BRIEF, &[flag::BRIEF; 11], 1, true);
}

#[test]
fn loom_kept_item_is_fetched_again_once_it_is_dropped() {
    is_kept(flag::BROADCAST, &[flag::BROADCAST; 12], 1, false);
    is_kept(flag::BRIEF, &[flag::BRIEF; 12], 1, false);
    is_kept(flag::BROADCAST, &[0], 1, false);
}

#[test]
fn loom_new_plan_at_an_old_address_is_fetched() {
    is_kept(flag::BROADCAST, &[], 2, false);
    is_kept(flag::BRIEF, &[], 2, false);
}

/// An urgent item from a queue takes the excerpt between two tiles of a kept item, which then goes on.
#[test]
fn loom_kept_item_goes_on_after_it_has_lost_the_excerpt() {
    check_each(|| {
        let (rig, log) = (Rig::new(&[0]), RefCell::new(Vec::new()));
        let note: Body<'_> = &|_, _| log.borrow_mut().push(9);
        let hurried = Image::new().item(0, &[Act::task(note)]).load(2);
        let bulk: Body<'_> = &|block, _| {
            if log.borrow().len() == 1 {
                rig.submit(1, 1, &hurried, flag::URGENT);
                wait(|| rig.map.board(0).read().open() & 2 != 0);
            }
            log.borrow_mut().push(block.tile());
        };
        let acts = [Act::task(bulk), Act::task(bulk).tiles(3)];
        let plan = Image::new().item(0, &acts).load(1);
        rig.submit(0, 1, &plan, flag::BROADCAST);
        rig.run(1, None);
        assert_eq!(*log.borrow(), [0, 0, 9, 1, 2]);
    });
}

controls! {
    loom_control_broadcast_without_fence: "Causality" =
        round_trips(flag::BROADCAST, false, Lacks::ReleaseFence);
    loom_control_broadcast_without_acquire: "Causality" =
        round_trips(flag::BROADCAST, false, Lacks::AcquireOfTheStart);
    loom_control_collecting_without_acquire: "Causality" =
        round_trips(COLLECTED, true, Lacks::AcquireOfTheEnd);
    loom_control_one_end_that_waits_for_nothing: "Causality" = early_ends(COLLECTED, false);
}
