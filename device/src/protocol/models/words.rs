//! Each kind of shared word by itself, where loom can afford to look deepest.

use super::rig::Rig;
use super::{Memory, controls, data, until, wait};
use crate::protocol::broadcast::{self, Announcement};
use crate::protocol::channel::Channel;
use crate::protocol::counter::{self, Counter};
use crate::protocol::ring::{self, Command, Doorbell};
use crate::protocol::track::{End, Telling, Track};
use crate::sys::model::{self, Half, check, together};
use core::cell::Cell;
use core::mem::offset_of;
use perennial_shared::hub::Job;
use perennial_shared::link::{self, PRINTS};

/// Two producers and a consumer, over the two epochs after `first`.
fn join(first: u32, is_guarded: bool, lacks: Option<Half>) {
    check(2, 1, move || {
        let (memory, values) = (Memory::new(8), [data::<2>(), data()]);
        let joined = Counter(memory.word(0));
        joined.0.store_relaxed_gpu(first.wrapping_mul(2).into());
        lacks.inspect(|&half| model::weaken(joined.0, half));
        let reach = |index: usize, lag| {
            let target = counter::target(2, first.wrapping_add(index as u32 + 1), lag);
            wait(|| joined.has_reached(target));
        };
        let produce = |producer: usize| {
            for (index, epoch) in values.iter().enumerate() {
                if is_guarded && index > 0 {
                    reach(index, 1);
                }
                epoch[producer].set(1);
                joined.signal();
            }
        };
        let consume = || {
            for (index, epoch) in values.iter().enumerate() {
                reach(index, 0);
                assert_eq!(epoch[0].get() + epoch[1].get(), 2, "started early");
            }
        };
        together(&[&|| produce(0), &|| produce(1), &consume]);
    });
}

#[test]
fn loom_counter_joins_across_wrap_around() {
    // The count passes 2^31, then 2^32 with the epoch at 2^31, then 2^32 with the epoch at 2^32.
    for first in [(1 << 30) - 1, (1 << 31) - 1, u32::MAX] {
        join(first, true, None);
    }
}

fn job(sequence: u64) -> Job {
    Job {
        sequence,
        ..Job::default()
    }
}

/// Which word of the tickets' model a control weakens.
#[derive(Clone, Copy)]
enum Of {
    Cursor,
    Remaining,
    Ended,
}

/// Submissions of two items and then one. The two blocks never look at the board, so each may come
/// as late as it likes, and the front block runs whatever they leave.
fn tickets(lacks: Option<(Of, Half)>) {
    check(3, 1, move || {
        let (rig, items) = (Rig::new(&[0]), data::<2>());
        let (track, queue) = (rig.map.track(0), rig.map.queue(0, 0));
        if let Some((of, half)) = lacks {
            model::weaken(
                [queue.cursor, track.remaining, track.ended][of as usize],
                half,
            );
        }
        let work = || {
            let ticket = queue.draw()?;
            let item = &items[ticket.index() as usize];
            let (old, sequence) = (item.get(), queue.job().sequence);
            assert_eq!(u64::from(ticket.index() + ticket.left()), 2 - sequence);
            assert_eq!(ticket.is_urgent(), sequence == 2);
            item.set(old + sequence as u32);
            track.retire(sequence, 1, End::Whole);
            Some(())
        };
        let front = || {
            for (sequence, count) in [(1, 2), (2, 1)] {
                items.iter().for_each(|item| item.set(10));
                track.begin(count, Telling::Fenced);
                queue.open(job(sequence), count, sequence == 2);
                while work().is_some() {}
                let end = until(|| Track::ended(track.ended.load_acquire_sys(), sequence));
                for item in &items[..count as usize] {
                    assert_eq!(item.get(), 10 + sequence as u32);
                }
                assert_eq!((end, track.finished()), (End::Whole, sequence));
                assert_eq!(rig.map.board(0).read().0, 0);
            }
        };
        together(&[&front, &|| _ = work(), &|| _ = work()]);
    });
}

#[test]
fn loom_late_block_draws_nothing_or_a_true_ticket() {
    tickets(None);
}

#[test]
fn loom_close_races_draws() {
    check(3, 1, || {
        let (rig, ran) = (Rig::new(&[0]), data::<2>());
        let (track, queue) = (rig.map.track(0), rig.map.queue(0, 0));
        let work = || {
            if let Some(ticket) = queue.draw() {
                ran[ticket.index() as usize].set(1);
                track.retire(queue.job().sequence, 1, End::Whole);
            }
        };
        let front = || {
            track.begin(2, Telling::Fenced);
            queue.open(job(1), 2, true);
            let unclaimed = queue.close();
            if unclaimed != 0 {
                track.retire(1, unclaimed, End::Short);
            }
            let end = until(|| Track::ended(track.ended.load_acquire_sys(), 1));
            assert_eq!(ran[0].get() + ran[1].get() + unclaimed, 2);
            assert_eq!(end == End::Whole, unclaimed == 0);
            assert_eq!(track.finished(), u64::from(unclaimed == 0));
            assert_eq!(rig.map.board(0).read().0, 0);
        };
        together(&[&front, &work, &work]);
    });
}

/// The host reuses a slot while the front block reads it, in the order least like the host's.
fn doorbell(sequence: u64, checks_every_tag: bool, lacks: Option<Half>) {
    check(2, 2, move || {
        let (rig, [input]) = (Rig::new(&[]), data());
        let bell = |n: u64| Doorbell {
            image: n << 7,
            bank: n << 8,
            plan: n as u32,
            flags: (n << 8 | n) as u16,
            items: (n << 11 | n) as u16,
            partition: n as u8,
            has_one_end: n == 2,
            parameters: [n << 56 | n, n << 40 | n, n << 56 | n, n << 40 | n],
        };
        let slot = rig.map.slot(0, sequence);
        rig.map
            .slot(0, sequence - 2)
            .ring(&bell(1), Command::Cancel);
        if let Some(half) = lacks {
            (0..link::DOORBELL_WORDS).for_each(|index| model::weaken(slot.word(index), half));
        }
        let host = || {
            input.set(1);
            slot.set_after(&[0, 7]);
            slot.ring(&bell(2), Command::Run);
        };
        let front = || {
            let mut words = [0; link::DOORBELL_WORDS];
            for index in (0..words.len()).rev() {
                words[index] = slot.word(index).load_acquire_sys();
            }
            assert_eq!(ring::command(words[ring::ORDERS], sequence), Command::Run);
            if !checks_every_tag {
                (1..words.len()).for_each(|i| words[i] = words[i] << 16 >> 16 | sequence << 48);
            }
            if ring::is_whole(&words, sequence) {
                assert_eq!(ring::unpack(&words), bell(2), "torn");
                assert_eq!((input.get(), slot.after()), (1, [0, 7]));
            }
        };
        together(&[&host, &front]);
    });
}

#[test]
fn loom_doorbell_is_whole_or_absent() {
    for sequence in [3, 1 << 16, 1 << 32] {
        doorbell(sequence, true, None);
    }
}

/// A worker reads the words of a broadcast while the front block writes them over those of the last.
fn broadcast(number: u32, checks_every_tag: bool) {
    check(1, 2, move || {
        let (rig, [input]) = (Rig::new(&[]), data());
        let line = rig.map.broadcast();
        let words = |n: u64| [n << 7 | 1; link::DOORBELL_WORDS];
        line.announce(number.wrapping_sub(1), 0, 1, &words(1), false);
        line.begin(number.wrapping_sub(1), 1);
        let front = || {
            line.announce(number, 1, 2, &words(2), false);
            input.set(1);
            line.begin(number, 7);
        };
        let worker = || {
            let heard = core::array::from_fn(|index| line.word(index).load_relaxed_gpu());
            let announcement = Announcement(heard[0]);
            let is_whole = (0..)
                .zip(heard)
                .all(|(index, word)| announcement.has(index, word));
            if announcement.number() == number && (is_whole || !checks_every_tag) {
                let expected = (2, ring::unpack(&words(2)));
                assert_eq!(broadcast::unpack(heard), expected, "torn");
                if let Some(epoch) = line.fate(number).epoch {
                    assert_eq!((announcement.track(), epoch, input.get()), (1, 8, 1));
                }
            }
        };
        together(&[&front, &worker]);
    });
}

#[test]
fn loom_broadcast_is_whole_or_read_again() {
    for number in [2, 1 << 16, 0] {
        broadcast(number, true);
    }
}

/// Two workers retire while the front block looks once, and then gives up its share. Exactly one of the
/// three tells the host, and only after both items.
#[test]
fn loom_collecting_races_the_last_to_retire() {
    check(3, 1, || {
        let (rig, items) = (Rig::new(&[]), data::<2>());
        let track = rig.map.track(0);
        track.begin(3, Telling::Fenced);
        let work = |item: usize| {
            items[item].set(1);
            track.retire(1, 1, End::Whole);
        };
        let front = || {
            if track.collected().is_some() {
                assert_eq!(track.finished(), 0);
                track.finish(1);
            } else {
                track.retire(1, 1, End::Whole);
            }
            wait(|| track.finished() == 1);
            assert_eq!(items[0].get() + items[1].get(), 2);
        };
        together(&[&front, &|| work(0), &|| work(1)]);
    });
}

/// Three values through a ring of two. The offset names a word that a control weakens.
fn output_ring(lacks: Option<(usize, Half)>) {
    check(3, 2, move || {
        let (memory, entries) = (Memory::new(size_of::<link::Channel>()), data::<2>());
        // SAFETY: the memory is a channel, whose entries are the cells.
        let channel = unsafe { Channel::at(memory.address()) };
        lacks.inspect(|&(offset, half)| model::weaken(memory.word(offset as u64), half));
        let device = || {
            for count in 0..3 {
                wait(|| count - channel.taken() < 2);
                entries[count as usize % 2].set(count as u32 + 1);
                channel.set_sent(count + 1);
            }
        };
        let host = || {
            for count in 0..3 {
                wait(|| channel.sent() > count);
                assert_eq!(entries[count as usize % 2].get(), count as u32 + 1);
                channel.set_taken(count + 1);
            }
        };
        together(&[&device, &host]);
    });
}

#[test]
fn loom_output_ring_reuses_an_entry_only_once_it_is_read() {
    output_ring(None);
}

/// Two blocks print when the ring has room for one more, so the second reuses the oldest record.
#[test]
fn loom_prints_wait_for_room() {
    check(2, 1, || {
        let (rig, [written]) = (Rig::new(&[]), data());
        let (prints, seen) = (rig.map.prints(), Cell::new(0));
        // SAFETY: `push` lends the record.
        prints.push(|print| unsafe { (*print).tile = 4 });
        prints.begun.store_relaxed_gpu(PRINTS as u64 - 1);
        let print = |tile| {
            prints.push(|print| {
                if print as u64 == prints.records {
                    assert_eq!(written.replace(tile), 1, "the host has not read it");
                }
                // SAFETY: `push` lends the record.
                unsafe { (*print).tile = tile };
            });
        };
        let host = || {
            written.set(1);
            // SAFETY: there is one host.
            seen.set(until(|| unsafe { prints.pop() }).tile);
            prints.taken.store_release_sys(PRINTS as u64 - 1);
            for _ in 0..2 {
                // SAFETY: there is one host.
                let tile = until(|| unsafe { prints.pop() }).tile;
                seen.set(seen.get() + tile);
            }
            assert_ne!(written.get(), 0);
        };
        together(&[&|| print(1), &|| print(2), &host]);
        assert_eq!(seen.get(), 7);
    });
}

controls! {
    loom_control_counter_without_guard: "Causality" = join(0, false, None);
    loom_control_counter_without_release: "Causality" = join(0, true, Some(Half::Release));
    loom_control_counter_without_acquire: "Causality" = join(0, true, Some(Half::Acquire));
    loom_control_open_without_release: "Causality" = tickets(Some((Of::Cursor, Half::Release)));
    loom_control_retire_without_acquire: "Causality" = tickets(Some((Of::Remaining, Half::Acquire)));
    loom_control_end_without_release: "Causality" = tickets(Some((Of::Ended, Half::Release)));
    loom_control_doorbell_with_one_tag: "torn" = doorbell(3, false, None);
    loom_control_doorbell_without_release: "Causality" = doorbell(3, true, Some(Half::Release));
    loom_control_broadcast_with_one_tag: "torn" = broadcast(2, false);
    loom_control_sent_without_release: "Causality" =
        output_ring(Some((offset_of!(link::Channel, sent), Half::Release)));
    loom_control_taken_without_acquire: "Causality" =
        output_ring(Some((offset_of!(link::Channel, taken), Half::Acquire)));
}
