//! The copies that all threads of the front block make for a submission (rules 2 and 7).

use super::inbox::doorbell;
use crate::protocol::{ring, wire::Returned};
use crate::sys;
use crate::worker::arena::{Quad, arena, map};
use crate::worker::turn;
use core::mem::offset_of;
use perennial_shared::hub::Return;
use perennial_shared::link::{MIRRORS, ROW_BYTES, Row};
use perennial_shared::program::{BANK_PARAMETERS, Header};

/// Puts the parameters and the rows of the parcel of `track` where they belong, in one trip over the bus
/// if there is a thread for every 16 bytes.
#[inline(always)]
pub(super) fn deliver(track: u32) {
    const A_ROW: u32 = ROW_BYTES as u32 / 16;
    // SAFETY: the polled words are written only during a poll, and barriers part this from the last and the
    // next.
    let bell = ring::unpack(&doorbell(unsafe { &(*arena()).inbox.words }, track));
    let [parcel, bytes, rows, _] = bell.parameters;
    let (in_rows, rows_start) = (rows as u32 * A_ROW, (parcel + bytes) as *const Row);
    // SAFETY: the host keeps the parcel, the bank and the rows' buffers until the submission is over, and
    // nothing that clashes with it is running. Another reader of a buffer may be, but then the row
    // `is_again` and its data is there already, so nothing is written.
    sys::each(in_rows + bytes as u32 / 16, |i| unsafe {
        let (mut from, mut to, mut is_again) = (parcel, bell.bank + BANK_PARAMETERS, false);
        let mut offset = 16 * u64::from(i.wrapping_sub(in_rows));
        if i < in_rows {
            let row = rows_start.add((i / A_ROW) as usize);
            (to, is_again) = ((*row).to, (*row).is_again != 0);
            from = row as u64 + offset_of!(Row, data) as u64;
            offset = 16 * u64::from(i % A_ROW);
        }
        let quad = ((from + offset) as *const Quad).read();
        let to = (to + offset) as *mut Quad;
        if !is_again || to.read() != quad {
            to.write(quad);
        }
    });
}

/// Sends the buffers that submission `sequence` of `track` returns to the host, if all threads find that it
/// `is_over`, and says whether they did. It ends with a barrier.
#[inline(always)]
pub(super) fn send_back(track: u32, sequence: u64, is_over: impl FnOnce() -> bool) -> bool {
    // SAFETY: the hub has the list, which has so many entries. It was written before the submission began.
    let read =
        |index: usize| unsafe { *(map().returns(track) as *const Return).add(index % MIRRORS) };
    // Each entry is asked for ahead, so that only its buffer is waited for.
    let (tag, mut next) = (Returned::tag(track, sequence), read(0));
    if !sys::vote(is_over()) {
        return false;
    }
    for index in 1..=MIRRORS {
        let entry = core::mem::replace(&mut next, read(index));
        if sys::warp_all(entry.words == 0) {
            break;
        }
        sys::each(entry.words, |word| {
            // SAFETY: the host keeps the buffer, which has so many words, until the submission is over.
            let data = unsafe { (entry.from as *const u32).add(word as usize).read() };
            map().mirror(entry.mirror).send(word, tag, data);
        });
        sys::keep_rolled();
    }
    sys::sync_threads();
    true
}

/// Clears the bank of the current claim, whose submission has stopped short.
#[inline(always)]
pub(super) fn clear_bank() {
    // SAFETY: every share has been retired, so no block is using the bank. The host keeps it and the plan
    // until it hears that the submission is over.
    unsafe {
        let job = (*turn::claim()).job;
        let quads = (*(job.image as *const Header)).bank_bytes / 16;
        sys::each(quads as u32, |i| {
            (job.bank as *mut Quad).add(i as usize).write(0)
        });
    }
}
