//! Moves a wire's words between its tagged slots and the stage.

use super::stage;
use super::turn::{self, Turn};
use crate::protocol::wire::{self, Tagged};
use crate::sys::{self, Word};
use core::array::from_fn;
use perennial_shared::STAGE_BYTES;
use perennial_shared::program::Transfer;

/// The address of the transfer's first slot in this epoch.
#[inline(always)]
fn slots(transfer: Transfer, bank: u64, epoch: u32) -> u64 {
    bank + u64::from(transfer.slots + (epoch & 1) * transfer.odd)
}

#[inline(always)]
fn slot(slots: u64, word: u32) -> Tagged {
    // SAFETY: callers touch only the words of a transfer, whose slots the planner put there.
    Tagged(unsafe { Word::at(slots + 8 * u64::from(word)) })
}

/// Where in the stage the transfer's `word` is received.
#[inline(always)]
fn inbox(transfer: Transfer, word: u32) -> *mut u32 {
    stage().wrapping_add(usize::from(transfer.stage) + word as usize)
}

const _: () = assert!(Transfer::SHORT.next_multiple_of(sys::THREADS) as usize <= STAGE_BYTES / 4);

/// [`send`] for a direct link's one transfer, which is therefore at the start of its half of the stage.
#[inline(always)]
pub(super) fn send_short(out: Transfer, bank: u64, &Turn { epoch, thread, .. }: &Turn) {
    let to = slots(out, bank, epoch);
    sys::rounds(Transfer::SHORT, |first| {
        let word = first + thread;
        // SAFETY: the stage has room for these rounds, as asserted, and no task is running.
        let data = unsafe { stage().add(STAGE_BYTES / 4 + word as usize).replace(0) };
        if word < out.words.into() {
            slot(to, word).send(epoch, data);
        }
    });
}

/// The same for [`receive`].
#[inline(always)]
pub(super) fn receive_short(back: Transfer, bank: u64, &Turn { epoch, thread, .. }: &Turn) -> bool {
    let (from, mut ready) = (slots(back, bank, epoch), true);
    // The remainder changes nothing, but shows that this takes one round.
    let last = u32::from(back.words).wrapping_sub(1) % Transfer::SHORT;
    sys::rounds(last + 1, |first| {
        // A thread past the end asks for the last word, which keeps branches out of the way.
        let (word, mut data) = (first + thread, 0);
        let slot = slot(from, word.min(last));
        ready &= turn::spin_warp(|| {
            let tag;
            (tag, data) = wire::unpack(slot.read());
            tag == epoch
        });
        // SAFETY: the stage has room for these rounds, as asserted, and no task is running.
        unsafe { stage().add(word as usize).write(data) };
    });
    ready
}

/// Pair `index` of `count` transfers, which `nth` gives, and the words of the longer. One that is left
/// over is paired with an empty one.
#[inline(always)]
fn pair(index: u32, count: u32, nth: &impl Fn(u32) -> Transfer) -> ([Transfer; 2], u32) {
    let (one, mut other) = (nth(2 * index), nth((2 * index + 1).min(count - 1)));
    if 2 * index + 1 == count {
        other.words = 0;
    }
    ([one, other], one.words.max(other.words).into())
}

/// Waits a little for this thread's words of `count` transfers, which `nth` gives, and says whether
/// they came. There is at least one, and a barrier comes next.
#[inline(always)]
pub(super) fn receive(count: u32, nth: impl Fn(u32) -> Transfer, turn: &Turn) -> bool {
    const DEPTH: u32 = 4;
    let (first, longer) = pair(0, count, &nth);
    if (count <= 2) & (longer <= sys::THREADS) {
        return receive_round::<2>(first, turn.thread, turn.epoch);
    }
    let mut ready = true;
    sys::serially(
        count.div_ceil(2),
        #[inline(always)]
        |index| {
            let (pair, longer) = pair(index, count, &nth);
            sys::rounds(
                longer.div_ceil(DEPTH),
                #[inline(always)]
                |round| {
                    let first = round * DEPTH + turn.thread;
                    ready &= receive_round::<{ 2 * DEPTH as usize }>(pair, first, turn.epoch);
                },
            );
        },
    );
    ready
}

/// Asks for `N` words at once, which costs one trip to memory: half of them of each transfer, from
/// word `first` on, a block apart.
#[inline(always)]
fn receive_round<const N: usize>(transfers: [Transfer; 2], first: u32, epoch: u32) -> bool {
    let slots = transfers.map(|transfer| slots(transfer, turn::bank(), epoch));
    let (half, word) = (
        |k: usize| k / (N / 2),
        |k: usize| (k % (N / 2)) as u32 * sys::THREADS,
    );
    let exists = |k: usize| first + word(k) < transfers[half(k)].words.into();
    // A word past the end has the right tag from the start, so it is never asked for.
    let mut words: [u64; N] = from_fn(|k| wire::pack(epoch ^ u32::from(exists(k)), 0));
    let ready = turn::spin_warp(
        #[inline(always)]
        || {
            words = from_fn(|k| {
                slot(slots[half(k)] + 8 * u64::from(first), word(k)).refresh(words[k], epoch)
            });
            let stale = |stale, &word| stale | wire::unpack(word).0 ^ epoch;
            words.iter().fold(0, stale) == 0
        },
    );
    let _: [(); N] = from_fn(|k| {
        if exists(k) {
            let to = inbox(transfers[half(k)], first).wrapping_add(word(k) as usize);
            // SAFETY: the planner keeps within the stage, which no task is reading now, and each
            // thread has its own words.
            unsafe { to.write(wire::unpack(words[k]).1) };
        }
    });
    ready
}

/// Sends this thread's words of `count` transfers, which `nth` gives, and clears them for the next
/// task. A barrier came first.
#[inline(always)]
pub(super) fn send(count: u32, nth: impl Fn(u32) -> Transfer, turn: &Turn) {
    let &Turn { epoch, thread, .. } = turn;
    sys::serially(
        count.div_ceil(2),
        #[inline(always)]
        |index| {
            let (pair, longer) = pair(index, count, &nth);
            let slots = pair.map(|transfer| slots(transfer, turn::bank(), epoch));
            sys::rounds(
                longer,
                #[inline(always)]
                |first| {
                    let word = first + thread;
                    let taken =
                        |k: usize| (word < pair[k].words.into()).then(|| take(pair[k], word));
                    let data = [taken(0), taken(1)];
                    let put = |k: usize| {
                        if let Some(data) = data[k] {
                            send_word(slot(slots[k], word), pair[k].pitch, epoch, data);
                        }
                    };
                    put(0);
                    put(1);
                },
            );
        },
    );
}

/// Sends `data` to `first`, and to the wire's other copies if it has a `pitch`.
#[inline(always)]
fn send_word(first: Tagged, pitch: u32, epoch: u32, data: u32) {
    first.send(epoch, data);
    if pitch != 0 {
        let copy = |k: usize| slot(first.0.address() + u64::from((k as u32 + 1) * pitch), 0);
        let _: [(); Transfer::COPIES - 1] = from_fn(|k| copy(k).send(epoch, data));
    }
}

/// Takes a word that is to be sent out of the stage.
#[inline(always)]
fn take(transfer: Transfer, word: u32) -> u32 {
    // SAFETY: the planner keeps within the stage, and each thread has its own words.
    unsafe { inbox(transfer, word).add(STAGE_BYTES / 4).replace(0) }
}
