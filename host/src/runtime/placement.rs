//! Chooses a new submission's track and bank, and what it has to wait for (rule 2 of the protocol).
//!
//! Two submissions *clash* if one writes a buffer that the other uses, or if they share a bank. A
//! new one goes behind the last that it clashes with if that is the end of a track, and else into a
//! free track with a list of what comes first.

use super::booking::{Booking, bank_id};
use super::flight::{After, Flight};
use crate::{Error, Result};
use perennial_device::protocol::ring::flag;
use perennial_shared::TRACKS;

/// Tracks that only urgent submissions take, so that these never queue behind bulk work.
const URGENT_TRACKS: usize = TRACKS / 8;

/// Gives `booking` its track, its number there and its bank, and lists what it waits for in other tracks.
/// [`Error::Full`] says why there is no place for it yet.
#[inline(always)]
pub(super) fn place(flight: &mut Flight, booking: &mut Booking) -> Result<()> {
    // It plainly goes in the first track if nothing else is in flight, or if all is in that track and
    // ends with the same bank. It does not matter whether any of that is over, so `done` is not read.
    let bookings = &flight.tracks[0].bookings;
    let follows = match bookings.back() {
        Some(last) => {
            last.bank_id() == booking.bank_id() && booking.bound().is_empty() && !last.is_void
        }
        None => true,
    };
    let is_plain =
        flight.busy <= 1 && follows && bookings.len() < flight.map.launch().capacity as usize;
    if !is_plain {
        return search(flight, booking);
    }
    booking.sequence = flight.tracks[0].next;
    Ok(())
}

#[inline(never)]
fn search(flight: &mut Flight, booking: &mut Booking) -> Result<()> {
    flight.retire();
    if flight.is_idle() {
        booking.sequence = flight.tracks[0].next;
        return Ok(());
    }
    let (source, banks) = (booking.plan, booking.image.banks);
    if banks > 1 {
        let in_turn = flight.submissions as usize % banks;
        let is_free = |&bank: &usize| flight.after_user(bank_id(source, bank), true) == [0; TRACKS];
        let bank = (0..banks).find(is_free).unwrap_or(in_turn);
        (booking.bank, booking.bell.bank) = (bank as u8, booking.image.bank(bank));
    }
    let mut after = if booking.image.options.serial {
        let tracks = flight.tracks.each_ref();
        tracks.map(|track| track.bookings.back().map_or(0, |last| last.sequence))
    } else {
        flight.after(|| booking.touches())
    };
    let track = choose_track(flight, booking, &after)
        .ok_or(Error::Full("every lane holds work that may run for long"))?;
    if flight.tracks[track as usize].bookings.len() == flight.map.launch().capacity as usize {
        return Err(Error::Full("the ring is full"));
    }
    (booking.track, booking.sequence) = (track as u8, flight.tracks[track as usize].next);
    after[track as usize] = 0;
    if after != [0; TRACKS] {
        booking.bell.flags |= flag::AFTER;
        let lingers = |other: u32| after[other as usize] != 0 && flight.may_linger(other);
        booking.may_linger |= flight.busy_tracks().any(lingers);
        // The slot is free, and this means nothing until a doorbell with that flag rings there.
        booking.slot(&flight.map).set_after(&after);
    }
    if flight.busy & !(1 << track) != 0 {
        // The front block is needed to poll for the others, and a task that was short may turn long.
        let is_learnt = booking.image.options.is_learnt;
        booking.bell.flags &= !(flag::COLLECT | if is_learnt { flag::BRIEF } else { 0 });
    }
    Ok(())
}

/// In order of preference: the track that ends with the latest submission in `after`, an empty track,
/// and the shortest.
fn choose_track(flight: &Flight, booking: &Booking, after: &After) -> Option<u32> {
    let is_urgent = booking.has(flag::URGENT);
    let usable = 0..(TRACKS - if is_urgent { 0 } else { URGENT_TRACKS }) as u32;
    let bookings = |track: u32| &flight.tracks[track as usize].bookings;
    let lasts = flight
        .busy_tracks()
        .filter_map(|track| bookings(track).back());
    let clashes = lasts.filter(|last| last.sequence == after[usize::from(last.track)]);
    let behind = (clashes.max_by_key(|last| last.serial)).map(|last| u32::from(last.track));
    // What it clashes with may be cancelled, and it would then still be stuck behind the track's head.
    let is_trap = |&track: &u32| {
        (is_urgent || flight.may_linger(track)) && !bookings(track)[0].clashes(booking.touches())
    };
    let moving = usable.clone().filter(|&track| !flight.may_linger(track));
    (behind.filter(|track| booking.image.options.serial || !is_trap(track)))
        .or_else(|| usable.clone().find(|&track| bookings(track).is_empty()))
        .or(behind)
        .or_else(|| moving.min_by_key(|&track| bookings(track).len()))
}
