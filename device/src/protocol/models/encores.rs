//! Submissions that the workers run again from their seats (rule 12).

use super::image::{Act, BACK, Body, FORTH, Image, Plan};
use super::rig::Rig;
use super::{Data, controls, data, wait};
use crate::protocol::cue::Name;
use crate::protocol::ring::{Command, Doorbell, flag};
use crate::sys::model::{self, Half, check};
use core::cell::OnceCell;
use perennial_shared::program::{BANK_EPOCH, BANK_PARAMETERS};

fn count(runs: &Data) {
    runs.set(runs.get() + 1);
}

/// Whether the latest encore is submission `sequence` of lane 0.
fn was_encore(rig: &Rig, sequence: u64) -> bool {
    rig.map.cue().follows(Name::of(0, sequence - 1))
}

/// Two items that need each other, and so a block each. What the second writes last, the first reads
/// in the next submission, and only the cue orders the two.
fn pair(lacks: Option<Half>) {
    check(1, 1, move || {
        let (rig, [value]) = (Rig::new(&[0, 0]), data());
        let (append, nothing): (Body<'_>, Body<'_>) = (
            &|block, _| value.set(10 * value.get() + block.index() + 1),
            &|_, _| (),
        );
        let plan = Image::new()
            .item(
                0,
                &[
                    Act::task(append).signal(FORTH),
                    Act::task(nothing).wait(BACK, 1, 0),
                ],
            )
            .item(
                0,
                &[
                    Act::task(nothing).wait(FORTH, 1, 0).signal(BACK),
                    Act::task(append),
                ],
            )
            .load(1);
        lacks.inspect(|&half| model::weaken(rig.map.cue().0, half));
        (1..=2).for_each(|sequence| rig.submit(0, sequence, &plan, 0));
        rig.run(1, None);
        assert!(was_encore(&rig, 2));
        assert!(matches!(value.get(), 1212 | 2121), "{}", value.get());
    });
}

#[test]
fn loom_encore_runs_each_item_on_the_block_that_kept_it() {
    pair(None);
}

/// Either block may draw both items, and can then keep only one. A lent block has two claims for them.
#[test]
fn loom_block_with_two_items_rules_out_an_encore() {
    for second in [0, 1] {
        check(1, 0, move || {
            let (rig, [a, b]) = (Rig::new(&[0, second as u32]), data());
            let rig = if second == 1 { rig.lend(1) } else { rig };
            let (on_a, on_b): (Body<'_>, Body<'_>) = (&|_, _| count(&a), &|_, _| count(&b));
            let plan = Image::new()
                .item(0, &[Act::task(on_a)])
                .item(second, &[Act::task(on_b)])
                .load(1);
            (1..=2).for_each(|sequence| rig.submit(0, sequence, &plan, 0));
            rig.run(1, None);
            assert_eq!((a.get(), b.get()), (2, 2));
        });
    }
}

/// Gives `model` a number and two plans, which append the digits 1 and 2 to it.
fn with_digits(model: impl FnOnce(&Data, [&Plan<'_>; 2])) {
    let [order] = data();
    let append = |digit: u32| order.set(10 * order.get() + digit);
    let bodies: [Body<'_>; 2] = [&|_, _| append(1), &|_, _| append(2)];
    let plans = [0, 1].map(|n| {
        Image::new()
            .item(0, &[Act::task(bodies[n])])
            .load(n as u32 + 1)
    });
    model(&order, plans.each_ref());
}

/// Runs `model` as the host of one worker, with the plans of `with_digits`. The number that they leave
/// is given to `is_right`.
fn two_plans(model: fn(&Rig, [&Plan<'_>; 2]), is_right: fn(u32) -> bool) {
    check(1, 0, move || {
        let rig = Rig::new(&[0]).resident();
        with_digits(|order, plans| {
            let host = || {
                model(&rig, plans);
                assert!(is_right(order.get()), "{}", order.get());
                rig.ask_to_leave(1);
            };
            rig.run(1, Some(&host));
        });
    });
}

/// The other lane's queue is opened first, and its item may be drawn last.
#[test]
fn loom_overlap_rules_out_an_encore() {
    let model = |rig: &Rig, [again, other]: [&Plan<'_>; 2]| {
        rig.submit(0, 1, other, 0);
        (1..=2).for_each(|sequence| rig.submit(1, sequence, again, 0));
        wait(|| rig.is_over(0, 1) && rig.is_over(1, 2));
    };
    two_plans(model, |order| matches!(order, 112 | 121 | 211));
}

/// The other lane's submission comes and goes while the polls expect an encore.
#[test]
fn loom_submission_in_between_rules_out_an_encore() {
    let model = |rig: &Rig, [again, other]: [&Plan<'_>; 2]| {
        for (lane, sequence, plan) in [(0, 1, again), (1, 1, other), (0, 2, again)] {
            rig.submit(lane, sequence, plan, 0);
            wait(|| rig.is_over(lane, sequence));
        }
    };
    two_plans(model, |order| order == 121);
}

/// Another plan follows in the same lane.
#[test]
fn loom_only_the_same_plan_is_an_encore() {
    let model = |rig: &Rig, [again, other]: [&Plan<'_>; 2]| {
        rig.submit(0, 1, again, 0);
        rig.submit(0, 2, other, 0);
        wait(|| rig.is_over(0, 2));
    };
    two_plans(model, |order| order == 12);
}

/// A submission that draws tickets follows an encore, in the same bank.
#[test]
fn loom_epoch_goes_on_after_an_encore() {
    let model = |rig: &Rig, [again, _]: [&Plan<'_>; 2]| {
        (1..=2).for_each(|sequence| rig.submit(0, sequence, again, 0));
        wait(|| rig.is_over(0, 2));
        rig.submit(0, 3, again, flag::URGENT);
        wait(|| rig.is_over(0, 3));
        assert_eq!(again.bank.word(BANK_EPOCH).load_relaxed_gpu(), 3);
    };
    two_plans(model, |order| order == 111);
}

/// One serving cues an urgent encore and then opens the other lane's queue, where the block may draw
/// before it has seen the cue.
#[test]
fn loom_draw_takes_a_cued_seat() {
    check(2, 0, || {
        let rig = Rig::new(&[0]);
        with_digits(|order, [again, other]| {
            (1..=2).for_each(|sequence| rig.submit(0, sequence, again, flag::URGENT));
            rig.map.slot(1, 1).set_after(&[1, 0]);
            rig.submit(1, 1, other, flag::AFTER);
            rig.run(1, None);
            assert_eq!(order.get(), 112);
        });
    });
}

/// The host answers each finish with the same plan and a new parameter.
fn answers(lacks: Option<Half>) {
    check(2, 0, move || {
        let (rig, [value], bank) = (Rig::new(&[0]).resident(), data(), OnceCell::<u64>::new());
        let append: Body<'_> = &|_, _| {
            let bank = bank.get().expect("it is set before the launch");
            // SAFETY: the bank has room for parameters, and outlives the launch.
            value.set(10 * value.get() + unsafe { *((bank + BANK_PARAMETERS) as *const u32) });
        };
        let plan = Image::new().item(0, &[Act::task(append)]).load(1);
        bank.get_or_init(|| plan.bank.address());
        lacks.inspect(|&half| model::weaken(rig.map.cue().0, half));
        let submit = |sequence: u64| {
            let bell = Doorbell {
                parameters: [sequence, 0, 0, 0],
                ..plan.bell(flag::INLINE)
            };
            rig.map.slot(0, sequence).ring(&bell, Command::Run);
        };
        submit(1);
        let host = || {
            wait(|| rig.is_over(0, 1));
            value.set(value.get() + 2);
            submit(2);
            wait(|| rig.is_over(0, 2));
            assert_eq!((value.get(), was_encore(&rig, 2)), (32, true));
            rig.ask_to_leave(1);
        };
        rig.run(1, Some(&host));
    });
}

#[test]
fn loom_encore_sees_what_the_host_wrote() {
    answers(None);
}

/// One item that counts its runs, and would wait for ever in an epoch that its bank is not in.
fn counted<'a>(body: Body<'a>) -> Plan<'a> {
    let acts = [
        Act::task(body).signal(FORTH),
        Act::task(&|_, _| ()).wait(FORTH, 1, 0),
    ];
    Image::new().item(0, &acts).load(1)
}

/// A cancel meets an encore at any point of its life, and the next submission uses the same bank.
#[test]
fn loom_encore_can_be_cancelled() {
    check(1, 1, || {
        let (rig, [runs]) = (Rig::new(&[0]).resident(), data());
        let body: Body<'_> = &|_, _| count(&runs);
        let plan = counted(body);
        (1..=2).for_each(|sequence| rig.submit(0, sequence, &plan, 0));
        let host = || {
            wait(|| rig.is_over(0, 1));
            rig.submit(0, 3, &plan, 0);
            rig.command(0, 2, &plan, 0, Command::Cancel);
            if rig.await_cancel(0, 2) {
                runs.set(2);
                rig.command(0, 2, &plan, 0, Command::Release);
            }
            wait(|| rig.is_over(0, 3));
            assert_eq!(runs.get(), 3);
            rig.ask_to_leave(1);
        };
        rig.run(1, Some(&host));
    });
}

/// The host asks the kernel to leave at any point, such as between a cue and the taking of its seat.
#[test]
fn loom_seat_survives_a_relaunch() {
    check(2, 0, || {
        let (rig, [runs]) = (Rig::new(&[0]), data());
        let body: Body<'_> = &|_, _| count(&runs);
        let plan = counted(body);
        (1..=2).for_each(|sequence| rig.submit(0, sequence, &plan, 0));
        let host = || {
            wait(|| rig.is_over(0, 1));
            rig.ask_to_leave(1);
        };
        rig.run(2, Some(&host));
        assert_eq!((runs.get(), rig.is_over(0, 2)), (2, true));
    });
}

controls! {
    loom_control_cue_without_release: "Causality" = pair(Some(Half::Release));
    loom_control_cue_without_acquire: "Causality" = answers(Some(Half::Acquire));
}
