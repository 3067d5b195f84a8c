//! From the host to the front block (rules 1 and 2).

use super::nth;
use crate::sys::Word;
use core::mem::offset_of;
use perennial_shared::LANES;
use perennial_shared::link::{self, DOORBELL_WORDS};

const PAYLOAD: u64 = (1 << 48) - 1;
const IMAGE: usize = 0;
const BANK: usize = 1;
/// The word of a doorbell that has its [`command`].
pub const ORDERS: usize = 2;
const PARAMETERS: usize = 3;

/// Bits of [`Doorbell::flags`].
pub mod flag {
    /// It overtakes ordinary work.
    pub const URGENT: u8 = 1;
    /// It is one short item, which the front block runs itself.
    pub const BRIEF: u8 = 2;
    /// The slot lists submissions of other lanes that come first.
    pub const AFTER: u8 = 4;
    /// The parameters are in the doorbell.
    pub const INLINE: u8 = 8;
    /// The first two words of the parameters give the pinned address and the size of the real ones.
    pub const INDIRECT: u8 = 16;
}

/// What the host wants done with a submission. It may change its mind in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Run it.
    Run,
    /// Stop it, or do not begin it.
    Cancel,
    /// The host has dealt with its stop, so the lane may go on.
    Release,
}

/// A submission, as it crosses the bus in one trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doorbell {
    /// The plan's image. Like every address here, it fits 48 bits.
    pub image: u64,
    /// The bank.
    pub bank: u64,
    /// Tells this plan from an earlier one at the same address.
    pub plan: u32,
    /// See [`flag`].
    pub flags: u8,
    /// The first [`INLINE_BYTES`](link::INLINE_BYTES) of these travel.
    pub parameters: [u64; 4],
}

/// The place of one submission in a ring.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub(super) first: Word,
    pub(super) sequence: u64,
}

impl Slot {
    /// A word of the doorbell. The front block reads them all at once, with acquire.
    #[inline(always)]
    #[must_use]
    pub fn word(self, index: usize) -> Word {
        // SAFETY: a slot starts with the doorbell.
        unsafe { nth(self.first, index % DOORBELL_WORDS) }
    }

    #[inline(always)]
    fn after_word(self, lane: usize) -> Word {
        // SAFETY: a slot has a word for each lane there.
        unsafe { nth(self.first, offset_of!(link::Slot, after) / 8 + lane % LANES) }
    }

    #[inline(always)]
    fn tag(self, payload: u64) -> u64 {
        self.sequence << 48 | payload & PAYLOAD
    }

    /// For the host: lists what has to end first. The doorbell publishes it.
    pub fn set_after(self, after: &[u64; LANES]) {
        for (lane, &sequence) in after.iter().enumerate() {
            self.after_word(lane).store_relaxed_sys(sequence);
        }
    }

    /// For the front block, once it has the doorbell: what has to end first.
    #[inline(always)]
    #[must_use]
    pub fn after(self) -> [u64; LANES] {
        core::array::from_fn(|lane| self.after_word(lane).load_relaxed_sys())
    }

    /// For the host: writes all of the doorbell but word 0, and returns the value for that. The
    /// submission begins when the host, or a CUDA stream, stores it with release.
    #[inline]
    #[must_use]
    pub fn prepare(self, bell: &Doorbell, command: Command) -> u64 {
        let [a, b, c, d] = bell.parameters;
        let packed = [a, a >> 48 | b << 16, b >> 32 | c << 32, c >> 16, d];
        for (index, payload) in packed.into_iter().enumerate() {
            self.word(PARAMETERS + index)
                .store_relaxed_sys(self.tag(payload));
        }
        self.word(BANK).store_relaxed_sys(self.tag(bell.bank));
        self.command(bell, command);
        self.tag(bell.image)
    }

    /// For the host: submits.
    #[inline]
    pub fn ring(self, bell: &Doorbell, command: Command) {
        let first = self.prepare(bell, command);
        // Release, system scope: acquired by the front block's poll.
        self.word(IMAGE).store_release_sys(first);
    }

    /// For the host: whether word 0 has been stored.
    #[must_use]
    pub fn has_rung(self) -> bool {
        self.word(IMAGE).load_relaxed_sys() >> 48 == self.sequence & 0xffff
    }

    /// For the host: gives a submission a new command.
    #[inline]
    pub fn command(self, bell: &Doorbell, command: Command) {
        let orders = orders(bell.plan, bell.flags, command);
        // Release, system scope: acquired by the front block's poll. A `Release` publishes the
        // `Cancel`s that the stop led to.
        self.word(ORDERS).store_release_sys(self.tag(orders));
    }
}

#[inline(always)]
fn orders(plan: u32, flags: u8, command: Command) -> u64 {
    (command as u64) << 40 | u64::from(flags) << 32 | u64::from(plan)
}

/// Whether two words of doorbells belong to the same submission of a slot.
#[inline(always)]
#[must_use]
pub fn have_one_tag(a: u64, b: u64) -> bool {
    a ^ b <= PAYLOAD
}

/// What a doorbell has in common with an earlier one, if it asks for the same to be run again.
#[derive(Clone, Copy, Debug)]
pub struct Likeness([u64; PARAMETERS]);

impl Likeness {
    /// That of no doorbell.
    pub const NONE: Self = Self([0; PARAMETERS]);

    /// That of doorbells with these fields.
    #[inline(always)]
    #[must_use]
    pub fn of(image: u64, bank: u64, plan: u32, flags: u8) -> Self {
        let mut words = [0; PARAMETERS];
        (words[IMAGE], words[BANK]) = (image, bank);
        words[ORDERS] = orders(plan, flags, Command::Run);
        Self(words)
    }

    /// Whether it is the same as `other`.
    #[inline(always)]
    #[must_use]
    pub fn is(&self, other: &Self) -> bool {
        // Comparing the arrays would call `memcmp`.
        let differ = |index: usize| self.0[index] ^ other.0[index];
        differ(IMAGE) | differ(BANK) | differ(ORDERS) == 0
    }

    /// Which bits of word `index` it decides for submission `sequence`, and what they are.
    #[inline(always)]
    #[must_use]
    pub fn word(&self, index: usize, sequence: u64) -> [u64; 2] {
        let mask = if index < PARAMETERS {
            u64::MAX
        } else {
            !PAYLOAD
        };
        [mask, sequence << 48 | self.0[index.min(PARAMETERS - 1)]]
    }

    /// Whether the doorbells carry parameters.
    #[inline(always)]
    #[must_use]
    pub fn has_parameters(&self) -> bool {
        self.flags() & flag::INLINE != 0
    }

    /// Their flags.
    #[inline(always)]
    #[must_use]
    pub fn flags(&self) -> u8 {
        (self.0[ORDERS] >> 32) as u8
    }
}

/// Whether every one of `words` belongs to submission `sequence`.
#[inline(always)]
#[must_use]
pub fn is_whole(words: &[u64; DOORBELL_WORDS], sequence: u64) -> bool {
    words
        .iter()
        .fold(0, |all, word| all | (word ^ sequence << 48))
        <= PAYLOAD
}

/// The doorbell in `words`, which are whole.
#[inline(always)]
#[must_use]
pub fn unpack(words: &[u64; DOORBELL_WORDS]) -> Doorbell {
    let words = words.map(|word| word & PAYLOAD);
    let [a, b, c, d, e] = core::array::from_fn(|index| words[PARAMETERS + index]);
    Doorbell {
        image: words[IMAGE],
        bank: words[BANK],
        plan: words[ORDERS] as u32,
        flags: (words[ORDERS] >> 32) as u8,
        parameters: [a | b << 48, b >> 16 | c << 32, c >> 32 | d << 16, e],
    }
}

/// The command that `orders` has for submission `sequence`. A slot that has been reused has none but `Run`.
#[inline(always)]
#[must_use]
pub fn command(orders: u64, sequence: u64) -> Command {
    match (orders ^ sequence << 48) >> 40 {
        1 => Command::Cancel,
        2 => Command::Release,
        _ => Command::Run,
    }
}

/// The host's standing request to the front block.
#[derive(Clone, Copy, Debug)]
pub struct Request(pub Word);

impl Request {
    /// For the host: asks for the first `lanes` lanes to be polled, and for launch `leave` to end.
    #[inline]
    pub fn set(self, lanes: u32, leave: u32) {
        self.0
            .store_relaxed_sys(u64::from(leave) << 32 | u64::from(lanes));
    }

    /// The lanes and the launch in a value of the word.
    #[inline(always)]
    #[must_use]
    pub fn parts(word: u64) -> (u32, u32) {
        (word as u32, (word >> 32) as u32)
    }
}
