//! Moves words between tagged slots and shared memory: a wire's in the stage, a buffer's in the cache.
//!
//! The warps take a step's transfers in turn, and the threads of a warp take a transfer's words in turn.
//! Loads and stores are predicated, so that none waits behind a branch.

use super::arena::{Arena, stage};
use super::step::StepRef;
use super::turn::{self, Turn};
use crate::protocol::wire::{self, Tagged};
use crate::sys::{self, WARP, WARPS, Word};
use crate::task::unroll;
use core::hint::select_unpredictable;
use core::mem::offset_of;
use perennial_shared::STAGE_BYTES;
use perennial_shared::program::{Frame, Transfer};

/// Whether a block is large enough to make [short](Transfer::SHORT) transfers with no loop.
const IS_WIDE: bool = WARPS >= Transfer::AT_ONCE;

/// The slot of a thread's `k`th word, if its first has the slot at `first`.
#[inline(always)]
fn slot(first: u64, k: usize) -> Tagged {
    // SAFETY: callers access the result only for a word that is in a transfer. The planner reserved its
    // slot in the bank, which the claim keeps alive.
    Tagged(unsafe { Word::at(first.wrapping_add(8 * k as u64 * u64::from(WARP))) })
}

/// The offset in the bank of the slot that `word` of the transfer has for `tag`.
#[inline(always)]
fn offset(transfer: Transfer, word: u32, tag: u32) -> u64 {
    // The arithmetic wraps only for what was read past the end of a list, whose slots are never touched.
    let copy = (tag % Transfer::COPIES).wrapping_mul(transfer.stride & !Transfer::LEAD);
    (transfer.slots.wrapping_add(8 * word).wrapping_add(copy)).into()
}

/// Calls `f` for the share that warp number `warp` has of the `count` transfers at offset `list`. All warps
/// that call this make as many calls, so the last may be for a transfer of no words. The first may read past the
/// list, where another warp may be patching the next step, and ignores what it finds there.
#[inline(always)]
fn each<const IS_SHORT: bool>(
    (step, list, count): (StepRef, u32, u32),
    warp: u32,
    mut f: impl FnMut(Transfer),
) {
    let (mut own, mut first) = (step.entry::<Transfer>(list, warp as i32), 0);
    loop {
        own.words = select_unpredictable(first + warp < count, own.words, 0);
        f(own);
        first += WARPS;
        if IS_SHORT && IS_WIDE || first >= count {
            return;
        }
        own = step.entry(list, (first + warp).min(count - 1) as i32);
        sys::keep_rolled();
    }
}

/// Calls `f` with the first of each `N` words that this thread has among so many `words`.
#[inline(always)]
fn in_batches<const N: usize, const IS_SHORT: bool>(
    words: u32,
    turn: &Turn,
    mut f: impl FnMut(u32),
) {
    let mut done = 0;
    loop {
        #[allow(clippy::modulo_one, reason = "on the CPU a warp is one thread")]
        f(done + turn.own_thread() % WARP);
        done += N as u32 * WARP;
        if IS_SHORT && N as u32 * WARP >= Transfer::SHORT || sys::warp_all(done >= words) {
            return;
        }
        sys::keep_rolled();
    }
}

/// Makes the step's sends. The caller has passed a barrier since their words were written.
#[inline(always)]
pub(super) fn send(step: StepRef, frame: Frame, turn: &Turn) {
    send_from::<false>((step, frame.offsets.sends(), frame.after.sends()), turn);
}

/// As [`send`], for short sends, whose offset in the step is `list`.
#[inline(always)]
pub(super) fn send_short(step: StepRef, frame: Frame, list: u32, turn: &Turn) {
    send_from::<true>((step, list, frame.after.sends()), turn);
}

/// The last warps send, so that the first ones can begin to receive meanwhile.
#[inline(always)]
fn send_from<const IS_SHORT: bool>(list: (StepRef, u32, u32), turn: &Turn) {
    let warp = (sys::THREADS - 1 - turn.own_thread()) / WARP;
    // Only a transfer that is not short has votes, for which the warp has to be seen to stay together.
    if IS_SHORT && warp >= list.2 || !IS_SHORT && sys::warp_all(warp >= list.2) {
        return;
    }
    each::<IS_SHORT>(
        list,
        warp,
        #[inline(always)]
        |transfer| {
            let tag = turn.epoch.wrapping_add_signed(transfer.lead());
            in_batches::<2, IS_SHORT>(
                transfer.words,
                turn,
                #[inline(always)]
                |first| {
                    let slots = turn::bank().wrapping_add(offset(transfer, first, tag));
                    let word = |k: usize| first + k as u32 * WARP;
                    let data = unroll::<2, _>(|k| take_outgoing(transfer, word(k)));
                    unroll::<2, _>(|k| {
                        slot(slots, k).send_if(word(k) < transfer.words, tag, data[k])
                    });
                },
            );
        },
    );
}

/// Reads a word that is to be sent, or anything if the transfer is not that long. A word of the stage is
/// also cleared, so that what the next tile leaves unwritten is sent as zero.
#[inline(always)]
fn take_outgoing(transfer: Transfer, word: u32) -> u32 {
    const HALF: u32 = STAGE_BYTES as u32 / 4;
    // The launch's first word, which nothing writes, counted as a send's are.
    const IDLE: u32 = ((offset_of!(Arena, launch) - offset_of!(Arena, stage)) / 4) as u32 - HALF;
    let index = select_unpredictable(
        word < transfer.words,
        transfer.stage.wrapping_add(word),
        IDLE,
    );
    let from = stage().wrapping_add(HALF as usize + index as usize);
    // SAFETY: the planner gave the transfer its words, and no task is running. In the stage each word
    // belongs to one transfer, and so to one thread. `IDLE` is in the arena, past the stage.
    unsafe {
        let data = from.read();
        if index < HALF {
            from.write(0);
        }
        data
    }
}

/// Waits a little for this warp's share of the step's receives, puts their words in shared memory, and says
/// whether they came. The caller has to pass a barrier before a task reads them.
#[inline(always)]
pub(super) fn receive<const IS_SHORT: bool>(step: StepRef, frame: Frame, turn: &Turn) -> bool {
    let waits = if IS_SHORT { 0 } else { frame.before.waits() };
    let list = frame.offsets.waits() + waits * size_of::<Transfer>() as u32;
    let mut ready = true;
    each::<IS_SHORT>(
        (step, list, frame.before.receives()),
        turn.own_thread() / WARP,
        #[inline(always)]
        |transfer| {
            if IS_SHORT || sys::warp_all(transfer.words <= Transfer::SHORT) {
                ready &= receive_by::<2, true>(transfer, turn);
            } else {
                ready &= receive_by::<8, false>(transfer, turn);
            }
        },
    );
    ready
}

/// Receives one transfer. Each thread asks for `N` words at once, which costs one trip to memory.
#[inline(always)]
fn receive_by<const N: usize, const IS_SHORT: bool>(transfer: Transfer, turn: &Turn) -> bool {
    let (epoch, mut all_came) = (turn.epoch, true);
    in_batches::<N, IS_SHORT>(
        transfer.words,
        turn,
        #[inline(always)]
        |first| {
            let slots = turn::bank().wrapping_add(offset(transfer, first, epoch));
            let exists = |k: usize| first + k as u32 * WARP < transfer.words;
            // A word that does not exist has the right tag from the start, so it is never asked for.
            let mut words = unroll::<N, _>(|k| wire::pack(epoch ^ u32::from(exists(k)), 0));
            let came = turn::spin_warp(
                #[inline(always)]
                || {
                    let mut stale = 0;
                    unroll::<N, _>(|k| {
                        words[k] = slot(slots, k).refresh(words[k], epoch);
                        stale |= wire::unpack(words[k]).0 ^ epoch;
                    });
                    stale == 0
                },
            );
            let to = stage().wrapping_add(transfer.stage.wrapping_add(first) as usize);
            unroll::<N, _>(|k| {
                // Nothing is stored unless the whole warp is ready. The target may hold a word that this block
                // is still sending to itself, which a stale one must not replace.
                if came & exists(k) {
                    // SAFETY: the planner gave the transfer this word of the stage or the cache, and only this
                    // thread receives it. No task runs until after the caller's barrier.
                    unsafe { to.add(k * WARP as usize).write(wire::unpack(words[k]).1) };
                }
            });
            all_came &= came;
        },
    );
    all_came
}

/// Waits a little for the first word of a transfer, on every thread, and leaves the stage as it is.
#[inline(always)]
pub(super) fn peek(transfer: Transfer, &Turn { epoch, .. }: &Turn) -> Option<u32> {
    let (slot, mut data) = (slot(turn::bank() + offset(transfer, 0, epoch), 0), 0);
    let has_come = turn::spin_warp(|| {
        let tag;
        (tag, data) = wire::unpack(slot.read());
        tag == epoch
    });
    has_come.then_some(data)
}
