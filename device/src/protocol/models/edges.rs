//! Wires, pools and channels, as the real kernel uses them.

use super::image::{Act, Body, Image};
use super::rig::Rig;
use super::{Data, Memory, check_each, controls, data, wait};
use crate::protocol::channel::Channel;
use crate::protocol::pool::Pool;
use crate::protocol::ring::flag;
use crate::protocol::wire;
use crate::sys::model::{self, Half, check};
use crate::worker;
use core::cell::Cell;
use perennial_shared::program::{Port, Transfer, action};
use perennial_shared::{STAGE_BYTES, link, view};

/// Places in a bank.
const TALLIES: [u64; 2] = [128, 136];
const COUNTER: u64 = 256;
const FORTH: u32 = 384;
const BACK: u32 = 512;

/// What tells the writer of a wire that a slot has been read.
#[derive(Clone, Copy, PartialEq)]
enum Return {
    Wire,
    Credit,
    Nothing,
}

/// Five iterations, so that one slot is used twice, and the epoch wraps.
fn wire_loop(path: Return) {
    const FIRST: u32 = u32::MAX - 1;
    check_each(move || {
        let (rig, received) = (Rig::new(&[0, 1]), Cell::new(0));
        let write: Body<'_> = &|block, _| {
            // SAFETY: the second half of the stage is what the step sends.
            unsafe { *worker::stage().add(STAGE_BYTES / 4) = block.iteration() + 10 };
        };
        let read: Body<'_> = &|block, _| {
            // SAFETY: the first half is what it has received.
            assert_eq!(unsafe { *worker::stage() }, block.iteration() + 10);
            received.set(received.get() + 1);
        };
        let (writer, reader) = (Act::task(write).send(FORTH), Act::task(read).receive(FORTH));
        let (writer, reader) = match path {
            Return::Wire => (
                std::vec![writer, Act::task(&|_, _| ()).receive(BACK)],
                std::vec![Act::task(&|_, _| ()).send(BACK), reader],
            ),
            Return::Credit => (
                std::vec![writer.wait(COUNTER, 1, 2)],
                std::vec![reader.signal(COUNTER)],
            ),
            Return::Nothing => (std::vec![writer], std::vec![reader]),
        };
        let plan = Image::new()
            .repeat(0, 5, TALLIES[0], &writer)
            .repeat(1, 5, TALLIES[1], &reader)
            .load(1);
        for offset in [TALLIES[0], TALLIES[1], COUNTER] {
            plan.bank.word(offset).store_relaxed_gpu(FIRST.into());
        }
        for slot in (0..Transfer::COPIES).flat_map(|copy| [FORTH + 8 * copy, BACK + 8 * copy]) {
            let word = plan.bank.word(slot.into());
            word.store_relaxed_gpu(wire::pack(FIRST, 0));
        }
        rig.submit(0, 1, &plan, 0);
        rig.run(1, None);
        assert_eq!(received.get(), 5);
    });
}

#[test]
fn loom_wire_slot_is_reused_behind_a_return_wire() {
    wire_loop(Return::Wire);
}

#[test]
fn loom_wire_slot_is_reused_behind_a_credit() {
    wire_loop(Return::Credit);
}

/// One block ends a loop on both after two of its three iterations, in each of two submissions. A body
/// whose last step sends nothing comes to the test by a short way.
fn wire_condition(has_shortcut: bool) {
    check(1, 0, move || {
        let (rig, runs) = (Rig::new(&[0, 1]), Cell::new(0));
        let judge: Body<'_> = &|block, _| {
            // SAFETY: the second half of the stage is what the step sends.
            unsafe { *worker::stage().add(STAGE_BYTES / 4) = block.iteration() };
        };
        let work: Body<'_> = &|_, _| runs.set(runs.get() + 1);
        let mut bodies = [
            std::vec![Act::task(judge).receive(BACK).send(FORTH)],
            std::vec![Act::task(work).send(BACK)],
        ];
        if has_shortcut {
            model::slow_the_clock();
            bodies
                .iter_mut()
                .for_each(|body| body.push(Act::task(&|_, _| ())));
        }
        let plan = Image::new()
            .repeat_until(0, 3, TALLIES[0], &bodies[0], Some(FORTH))
            .repeat_until(1, 3, TALLIES[1], &bodies[1], Some(FORTH))
            .load(1);
        (1..=2).for_each(|sequence| rig.submit(0, sequence, &plan, 0));
        rig.run(1, None);
        let epochs = TALLIES.map(|tally| plan.bank.word(tally).load_relaxed_gpu());
        assert_eq!((runs.get(), epochs), (4, [4, 4]));
    });
}

#[test]
fn loom_wire_ends_a_loop_on_every_block() {
    wire_condition(false);
    wire_condition(true);
}

/// Two blocks trade words three times, by `DIRECT` hops, while the host asks the
/// kernel to leave.
#[test]
fn loom_wires_survive_a_wait_that_gives_up() {
    check(1, 0, || {
        model::slow_the_clock();
        let (rig, results) = (Rig::new(&[0, 1]), data::<2>());
        // SAFETY: the first half of the stage is what a step has received, and the second what it sends.
        let (got, give) = unsafe {
            (
                || *worker::stage(),
                |word: u32| *worker::stage().add(STAGE_BYTES / 4) = word,
            )
        };
        let first: Body<'_> = &|block, _| give(block.index() + 1);
        let relay: Body<'_> = &|block, _| give(10 * got() + block.index() + 1);
        let last: Body<'_> = &|block, _| results[block.index() as usize].set(got());
        let strand = |out: u32, back: u32| {
            [
                Act::task(first).send(out),
                Act::task(relay).receive(back).send(out + 32),
                Act::task(relay).receive(back + 32).send(out + 64),
                Act::task(last).receive(back + 64),
            ]
        };
        let image = Image::new().item(0, &strand(FORTH, BACK));
        let plan = image.item(1, &strand(BACK, FORTH)).load(1);
        rig.submit(0, 1, &plan, 0);
        rig.run(2, Some(&|| rig.ask_to_leave(1)));
        assert_eq!(results.each_ref().map(Data::get), [212, 121]);
    });
}

/// A parent spawns a child, which spawns another, in each of `epochs` submissions. The children run
/// in the other partition, and in the parent's too if it `takes` them. The offset names a word of the
/// pool that a control weakens.
fn spawning(takes: bool, epochs: u32, lacks: Option<(u64, Half)>) {
    check(1, 1, move || {
        let (rig, [input, output, total]) = (Rig::new(&[0, 1]), data());
        let (memory, epoch) = (Memory::new(1024), Cell::new(0));
        let layout = view::Pool {
            address: memory.address(),
            capacity: 2,
            stride: 32,
        };
        // As an epoch before the first would have left the header that the second uses.
        memory.word(0).store_relaxed_gpu(4 << 32 | 2);
        memory.word(view::Pool::HEADER / 2).store_relaxed_gpu(3);
        lacks.inspect(|&(offset, half)| model::weaken(memory.word(offset), half));
        let spawn = |value: u32| {
            // SAFETY: the submissions run in order, and a slot has room for the value.
            let pool = unsafe { Pool::new(layout, epoch.get()) };
            // SAFETY: `push` lends a slot, whose payload has room for a word.
            assert!(pool.push(|payload| unsafe { payload.cast::<u32>().write(value) }));
        };
        let parent: Body<'_> = &|_, _| {
            epoch.set(epoch.get() + 1);
            input.set(epoch.get());
            spawn(1);
        };
        let child: Body<'_> = &|_, arguments| {
            // SAFETY: this is a child, and its payload is a `u32`.
            if unsafe { arguments.child::<u32>() }.0 == 1 {
                input.set(input.get() * 10);
                spawn(2);
            } else {
                output.set(input.get());
            }
        };
        let after: Body<'_> = &|_, _| total.set(total.get() + output.get());
        let mut first = std::vec![
            Act::task(parent),
            Act::children(takes.then_some(child), layout, 0, 2),
        ];
        let mut second = std::vec![Act::children(Some(child), layout, 1, 2)];
        if takes { &mut first } else { &mut second }.push(Act::task(after));
        let plan = Image::new().item(0, &first).item(1, &second).load(1);
        (1..=epochs).for_each(|sequence| rig.submit(0, sequence.into(), &plan, 0));
        rig.run(1, None);
        assert_eq!(total.get(), 10 * (1..=epochs).sum::<u32>());
    });
}

#[test]
fn loom_children_are_shared_between_partitions() {
    spawning(true, 1, None);
}

#[test]
fn loom_children_run_in_another_partition_in_each_epoch() {
    spawning(false, 2, None);
}

/// The front block runs the ports itself, as it does in a brief plan.
fn port(channel: &Memory, device: &Memory, words: u32, setting: u32) -> Port {
    Port {
        buffer: device.address() + 16,
        channel: channel.address(),
        place: device.address(),
        words,
        setting,
        ..Port::default()
    }
}

#[test]
fn loom_mailbox_gives_a_whole_value_even_as_it_closes() {
    check(2, 1, || {
        let (rig, got) = (Rig::new(&[]), Cell::new([0; 2]));
        let (pinned, device) = (
            Memory::new(size_of::<link::Channel>() + 16),
            Memory::new(24),
        );
        let port = port(&pinned, &device, 2, 1);
        // SAFETY: the buffer has two words.
        let read: Body<'_> = &|_, _| got.set(unsafe { *(port.buffer as *const [u32; 2]) });
        let acts = [Act::port(action::RECEIVE, port), Act::task(read)];
        let plan = Image::new().item(0, &acts).load(1);
        rig.submit(0, 1, &plan, flag::BRIEF);
        // SAFETY: it is a mailbox of two words.
        let host = || unsafe {
            let channel = Channel::at(port.channel);
            for version in 1..=2 {
                (0..2).for_each(|index| channel.post(index, version, 10 * version + index));
            }
            channel.close();
        };
        rig.run(1, Some(&host));
        assert!(matches!(got.get(), [10, 11] | [20, 21]) && rig.is_over(0, 1));
    });
}

#[test]
fn loom_lossy_outbox_gives_a_value_whole_or_not_at_all() {
    check(2, 1, || {
        let rig = Rig::new(&[]);
        let (pinned, device) = (
            Memory::new(size_of::<link::Channel>() + 16),
            Memory::new(24),
        );
        let port = Port {
            is_lossy: 1,
            ..port(&pinned, &device, 2, 1)
        };
        // SAFETY: the buffer has two words.
        let make: Body<'_> =
            &|block, _| unsafe { *(port.buffer as *mut [u32; 2]) = [block.iteration() + 10; 2] };
        let acts = [Act::task(make), Act::port(action::SEND, port)];
        let plan = Image::new().repeat(0, 2, 0, &acts).load(1);
        rig.submit(0, 1, &plan, flag::BRIEF);
        let host = || {
            // SAFETY: it is a lossy ring of one value of two words.
            let (channel, mut value) = (unsafe { Channel::at(port.channel) }, [0; 2]);
            for count in 0..2 {
                wait(|| channel.sent() > count);
                // SAFETY: the ring has those sizes.
                match unsafe { channel.salvage(count, 1, &mut value) } {
                    true => assert_eq!(value, [count as u32 + 10; 2]),
                    false => assert_eq!(count, 0, "nothing overwrites the last value"),
                }
            }
        };
        rig.run(1, Some(&host));
    });
}

#[test]
fn loom_outbox_holds_its_sender_while_it_is_full() {
    check(2, 1, || {
        let (rig, made) = (Rig::new(&[]), data::<3>());
        let (pinned, device) = (Memory::new(size_of::<link::Channel>() + 8), Memory::new(24));
        let port = port(&pinned, &device, 1, 2);
        let make: Body<'_> = &|block, _| {
            made[block.iteration() as usize].set(1);
            // SAFETY: the buffer has a word.
            unsafe { *(port.buffer as *mut u32) = block.iteration() + 10 };
        };
        let acts = [Act::task(make), Act::port(action::SEND, port)];
        let plan = Image::new().repeat(0, 3, 0, &acts).load(1);
        rig.submit(0, 1, &plan, flag::BRIEF);
        let host = || {
            // SAFETY: it is a ring of two values of one word.
            let channel = unsafe { Channel::at(port.channel) };
            for count in 0..3 {
                wait(|| channel.sent() > count);
                // SAFETY: the ring has two entries of a word, and this one has been sent and not yet taken.
                let value = unsafe { *channel.entry(count, 2, 1) };
                assert_eq!((value, made[count as usize].get()), (count as u32 + 10, 1));
                channel.set_taken(count + 1);
            }
        };
        rig.run(1, Some(&host));
    });
}

controls! {
    loom_control_wire_without_return_path: "stuck" = wire_loop(Return::Nothing);
    loom_control_spawn_without_release: "Causality" =
        spawning(false, 1, Some((2 * view::Pool::HEADER, Half::Release)));
    loom_control_drain_without_acquire: "Causality" =
        spawning(true, 1, Some((view::Pool::HEADER, Half::Acquire)));
}
