//! Submissions that are made ready at a knock, and then begun or taken back.

use super::image::{Act, Body, Image, Plan, pair};
use super::rig::Rig;
use super::{COLLECTED, controls, data, wait};
use crate::protocol::ring::{Command, Doorbell, flag};
use crate::sys::model::{self, Half, check};
use perennial_shared::hub::Event;

const BRIEF: u16 = flag::BRIEF | COLLECTED;

/// A plan that runs `body` three times. Unless it is brief, it has counters, which need the right epoch.
fn thrice(flags: u16, body: Body<'_>) -> Plan<'_> {
    match flags & flag::BRIEF {
        0 => pair([0, 0], body, body).load(1),
        _ => (Image::new().item(0, &[(); 3].map(|()| Act::task(body)))).load(1),
    }
}

fn answered(rig: &Rig) -> u64 {
    rig.map.events(Event::Knock).load_relaxed_gpu()
}

/// Runs `plan` once, knocks for a second run, and waits for the blocks to make ready. Gives what will ring that.
fn knock_behind(rig: &Rig, plan: &Plan<'_>, flags: u16) -> impl Fn() + use<> {
    rig.submit(0, 1, plan, flags);
    wait(|| rig.is_over(0, 1));
    let slot = rig.map.slot(0, 2);
    let first = slot.knock(&plan.bell(flags), Command::Run);
    wait(|| answered(rig) == 1);
    move || slot.finish(first)
}

/// The host writes the input only after the blocks have made ready. With a slow clock they wait for its ring. Otherwise
/// the ring may be too late, and the submission then begins in the usual way.
fn input_after_the_knock(flags: u16, is_patient: bool, lacks: Option<Half>) {
    check(0, 1, move || {
        model::slow_the_clock();
        let (rig, [value]) = (Rig::new(&[0, 0]).resident(), data());
        let double: Body<'_> = &|_, _| value.set(2 * value.get());
        let plan = thrice(flags, double);
        let host = || {
            let ring = knock_behind(&rig, &plan, flags);
            lacks.inspect(|&half| model::weaken(rig.map.slot(0, 2).word(0), half));
            if !is_patient {
                model::hurry_the_clock();
            }
            value.set(1);
            ring();
            wait(|| rig.is_over(0, 2));
            assert_eq!(value.get(), 8);
            rig.ask_to_leave(1);
        };
        rig.run(1, Some(&host));
    });
}

#[test]
fn loom_nothing_runs_between_the_knock_and_the_ring() {
    for flags in [COLLECTED, COLLECTED | flag::LIGHT, BRIEF] {
        input_after_the_knock(flags, true, None);
        input_after_the_knock(flags, false, None);
    }
}

/// The ring waits for a submission of another track, which needs the blocks that have made ready. They may hear of the
/// withdrawn broadcast only after that has begun.
#[test]
fn loom_knock_with_no_ring_is_taken_back() {
    for (flags, between) in [(COLLECTED, COLLECTED), (COLLECTED, 0), (BRIEF, flag::BRIEF)] {
        check(0, 1, move || {
            model::slow_the_clock();
            let (rig, [value]) = (Rig::new(&[0, 0]).resident(), data());
            let (double, add): (Body<'_>, Body<'_>) =
                (&|_, _| value.set(2 * value.get()), &|_, _| {
                    value.set(value.get() + 1)
                });
            let (plan, other) = (thrice(flags, double), thrice(between, add));
            let host = || {
                let ring = knock_behind(&rig, &plan, flags);
                model::hurry_the_clock();
                let bell = Doorbell {
                    plan: 2,
                    ..other.bell(between)
                };
                rig.map.slot(1, 1).ring(&bell, Command::Run);
                wait(|| rig.is_over(1, 1));
                ring();
                wait(|| rig.is_over(0, 2));
                assert_eq!((value.get(), answered(&rig)), (24, 1));
                rig.ask_to_leave(1);
            };
            rig.run(1, Some(&host));
        });
    }
}

/// As when the driver refuses a stream's write: the host cancels, and only then rings.
#[test]
fn loom_cancel_between_the_knock_and_the_ring_is_obeyed() {
    for flags in [COLLECTED, BRIEF] {
        check(0, 0, move || {
            model::slow_the_clock();
            let (rig, [runs]) = (Rig::new(&[0, 0]).resident(), data());
            let count: Body<'_> = &|_, _| runs.set(runs.get() + 1);
            let plan = thrice(flags, count);
            let host = || {
                let ring = knock_behind(&rig, &plan, flags);
                rig.command(0, 2, &plan, flags, Command::Cancel);
                ring();
                assert!(rig.await_cancel(0, 2));
                assert_eq!(runs.get(), 3);
                rig.ask_to_leave(1);
            };
            rig.run(1, Some(&host));
        });
    }
}

/// The front block would stand ready for it, while other tracks wait to be served.
#[test]
fn loom_submission_that_may_not_be_collected_has_no_knock() {
    for flags in [flag::BROADCAST, flag::BRIEF | flag::BROADCAST] {
        check(0, 0, move || {
            let rig = Rig::new(&[0, 0]).resident();
            let (plan, slot) = (thrice(flags, &|_, _| ()), rig.map.slot(0, 1));
            let before = slot.word(0).load_relaxed_sys();
            _ = slot.knock(&plan.bell(flags), Command::Run);
            assert_eq!(slot.word(0).load_relaxed_sys(), before);
        });
    }
}

controls! {
    loom_control_ring_after_a_knock_without_acquire: "Causality" =
        input_after_the_knock(COLLECTED, true, Some(Half::Acquire));
}
