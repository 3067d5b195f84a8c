//! What travels with a submission: parameters and rows on the way in, and results on the way back.
//!
//! The front block copies plain memory, which loom does not see. So a cell stands beside each copied
//! value: the value shows that the copy was made in time, and the cell that it was ordered.

use super::image::{Act, Body, Image};
use super::rig::Rig;
use super::{Data, Memory, check_each, controls, data, wait};
use crate::protocol::ring::{Command, Doorbell, flag};
use crate::protocol::track::Stop;
use crate::protocol::wire::Returned;
use crate::sys::model::{self, Half, check};
use core::cell::OnceCell;
use perennial_shared::hub::Return;
use perennial_shared::link::{MIRRORS, ROW_BYTES, Row};
use perennial_shared::program::BANK_PARAMETERS;

fn get(address: u64) -> u32 {
    // SAFETY: callers name memory that their model keeps, and one thread runs the whole model.
    unsafe { (address as *const u32).read() }
}

fn put<T>(address: u64, value: T) {
    // SAFETY: callers name aligned memory that their model keeps, and one thread runs the whole model.
    unsafe { (address as *mut T).write(value) }
}

/// Both tracks want the front block to copy parameters, twice each, into banks that are in use.
#[test]
fn loom_parameters_reach_the_bank_between_its_users() {
    check(1, 1, || {
        let (rig, sums) = (Rig::new(&[0]), data::<2>());
        let (pinned, banks) = (Memory::new(64), OnceCell::<[u64; 2]>::new());
        let append = |track: usize| {
            let bank = banks.get().expect("it is set before the launch")[track];
            sums[track].set(10 * sums[track].get() + get(bank + BANK_PARAMETERS));
        };
        let bodies: [Body<'_>; 2] = [&|_, _| append(0), &|_, _| append(1)];
        let plans = [0, 1].map(|track| {
            let image = Image::new().item(0, &[Act::task(bodies[track])]);
            image.load(track as u32 + 1)
        });
        banks.get_or_init(|| plans.each_ref().map(|plan| plan.bank.address()));
        for index in 0..4 {
            let source = pinned.address() + 16 * index;
            put(source, index + 1);
            let bell = Doorbell {
                parameters: [source, 16, 0, 0],
                ..plans[index as usize / 2].bell(flag::PARCEL)
            };
            let slot = rig.map.slot(index as u32 / 2, index % 2 + 1);
            slot.ring(&bell, Command::Run);
        }
        rig.run(1, None);
        assert_eq!(sums.each_ref().map(Data::get), [12, 34]);
    });
}

/// Packs a parcel that uploads `value` to `buffer`, and asks for that back in mirror 0.
fn pack(rig: &Rig, parcel: &Memory, buffer: &Memory, value: u32) -> [u64; 4] {
    let mut returns = [Return::default(); MIRRORS];
    (returns[0].from, returns[0].words) = (buffer.address(), 1);
    let row = |to, data| Row {
        to,
        is_again: 0,
        data,
    };
    let upload = row(buffer.address(), bytemuck::cast([value; ROW_BYTES / 4]));
    let list = row(rig.map.returns(0), bytemuck::cast(returns));
    put(parcel.address(), [upload, list]);
    [parcel.address(), 0, 2, 0]
}

/// The word that submission `sequence` has returned, if it has come.
fn returned(rig: &Rig, sequence: u64) -> Option<u32> {
    let mut word = [[0; 4]];
    let has_come = rig
        .map
        .mirror(0)
        .take(Returned::tag(0, sequence), &mut word);
    has_come.then_some(u32::from_le_bytes(word[0]))
}

/// Upload, submit, wait and download, twice through the same parcel and mirror. The second parcel has no list.
fn ticks(way: u16, lacks: Option<Half>) {
    check_each(move || {
        if way & flag::COLLECT != 0 {
            model::slow_the_clock();
        }
        let workers: &[u32] = if way == flag::BRIEF { &[] } else { &[0] };
        let (rig, [order]) = (Rig::new(workers).resident(), data());
        let (parcel, buffer) = (Memory::new(2 * size_of::<Row>()), Memory::new(ROW_BYTES));
        let double: Body<'_> = &|_, _| {
            order.set(order.get() + 1);
            put(buffer.address(), 2 * get(buffer.address()));
        };
        let plan = Image::new().item(0, &[Act::task(double)]).load(1);
        lacks.inspect(|&half| model::weaken(rig.map.track(0).done, half));
        let host = || {
            for tick in 1..=2 {
                order.set(0);
                let mut parameters = pack(&rig, &parcel, &buffer, 10 * tick);
                parameters[2] -= u64::from(tick - 1);
                let bell = Doorbell {
                    parameters,
                    ..plan.bell(way | flag::PARCEL | flag::RETURNS)
                };
                rig.map.slot(0, tick.into()).ring(&bell, Command::Run);
                wait(|| rig.is_over(0, tick.into()));
                assert_eq!(order.get(), 1);
                assert_eq!(returned(&rig, tick.into()), Some(20 * tick));
            }
            rig.ask_to_leave(1);
        };
        rig.run(1, Some(&host));
    });
}

#[test]
fn loom_rows_come_before_the_start_and_results_before_the_end() {
    for way in [flag::BRIEF, flag::BROADCAST | flag::COLLECT, 0] {
        ticks(way, None);
    }
}

/// The host counts on an upload once the first submission of a track has it, whatever becomes of that.
#[test]
fn loom_cancelled_submission_delivers_and_returns_nothing() {
    check(1, 1, || {
        let rig = Rig::new(&[]);
        let (parcel, buffer) = (Memory::new(2 * size_of::<Row>()), Memory::new(ROW_BYTES));
        let never = Act::task(&|_, _| panic!("ran after its cancel"));
        let plan = Image::new().item(0, &[never]).load(1);
        let bell = Doorbell {
            parameters: pack(&rig, &parcel, &buffer, 7),
            ..plan.bell(flag::BRIEF | flag::PARCEL | flag::RETURNS)
        };
        rig.map.slot(0, 1).ring(&bell, Command::Cancel);
        rig.run(1, None);
        assert_eq!(rig.map.track(0).stopped(), (1, Stop::Cancelled));
        assert_eq!((get(buffer.address()), returned(&rig, 1)), (7, None));
    });
}

controls! {
    loom_control_results_without_release: "Causality" = ticks(0, Some(Half::Release));
}
