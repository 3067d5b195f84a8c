//! What the host tells the front block: submissions, in a ring for each track, and its standing request
//! (rules 1 and 2).
//!
//! A doorbell is eight words, each with 48 bits of data below a 16-bit tag:
//!
//! | Word | Data |
//! |---|---|
//! | 0 | The image's address, with the low 7 bits of the number of items |
//! | 1 | The bank's address, with the high 7 bits of that number |
//! | 2 | The *orders*: the plan's number, the flags, the partition and the command |
//! | 3 to 7 | 30 bytes of parameters |

use crate::sys::Word;
use core::mem::offset_of;
use perennial_shared::TRACKS;
use perennial_shared::hub::Job;
use perennial_shared::link::{self, DOORBELL_WORDS};

/// The bits of a word that hold data. The rest are its tag.
pub const PAYLOAD: u64 = (1 << 48) - 1;
/// The bit of its tag that word 0 has wrong in a knock. A ring is too small for that tag to be an earlier lap's.
const KNOCK: u64 = 1 << 63;
const IMAGE: usize = 0;
const BANK: usize = 1;
/// The word of a doorbell that has its [`command`].
pub const ORDERS: usize = 2;
const PARAMETERS: usize = 3;

/// The bits of the orders at which these fields start. The plan's number is in the low 32.
const FLAGS: u32 = 32;
const PARTITION: u32 = 42;
const COMMAND: u32 = 46;
/// An image and a bank are aligned to 128 bytes. The low bits of their words count the items, but for the
/// highest, which is `has_one_end`.
const LOW: u64 = 127;
const ONE_END: u32 = 13;
/// The most items that a broadcast can have.
pub const BROADCAST_ITEMS: u32 = (1 << ONE_END) - 1;

/// Bits of [`Doorbell::flags`].
pub mod flag {
    /// The submission overtakes ordinary work.
    pub const URGENT: u16 = 1;
    /// It is one short item, which the front block runs itself.
    pub const BRIEF: u16 = 1 << 1;
    /// The slot lists submissions of other tracks that come first.
    pub const AFTER: u16 = 1 << 2;
    /// The parameters are in the doorbell.
    pub const INLINE: u16 = 1 << 3;
    /// In place of parameters, the doorbell has the pinned address of a parcel, the size of the
    /// parameters in that, and the number of its rows.
    pub const PARCEL: u16 = 1 << 4;
    /// Its partition has a block for each item, so a broadcast can begin it.
    pub const BROADCAST: u16 = 1 << 5;
    /// After a broadcast, the front block waits a little for the workers, and tells the host itself.
    pub const COLLECT: u16 = 1 << 6;
    /// It touches device memory alone, so its end needs no fence of system scope.
    pub const LIGHT: u16 = 1 << 7;
    /// It returns to the host the buffers of its track's list.
    pub const RETURNS: u16 = 1 << 8;
    /// The front block says how long it took.
    pub const TIMED: u16 = 1 << 9;
}

/// What the host wants done with a submission. It may change its mind in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Run it.
    Run,
    /// Stop it, or do not begin it.
    Cancel,
    /// The host has dealt with its stop, so the track may go on.
    Release,
}

/// A submission, as it crosses the bus in one trip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Doorbell {
    /// The plan's image. Like every address here, it fits 48 bits.
    pub image: u64,
    /// The bank.
    pub bank: u64,
    /// Tells this plan from an earlier one at the same address.
    pub plan: u32,
    /// See [`flag`].
    pub flags: u16,
    /// For a broadcast: how many items there are, and in which partition.
    pub items: u16,
    /// See `items`.
    pub partition: u8,
    /// Whether the last of those items cannot end until the others have done all their work (rule 6).
    pub has_one_end: bool,
    /// The first [`INLINE_BYTES`](link::INLINE_BYTES) of these travel.
    pub parameters: [u64; 4],
}

impl Doorbell {
    /// Whether it has any of these [`flag`]s.
    #[inline(always)]
    #[must_use]
    pub fn has(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }

    /// The [`Job`] of this doorbell as submission `sequence`. Its `table` and `epoch` are left for the
    /// caller to set.
    #[inline(always)]
    #[must_use]
    pub fn job(&self, sequence: u64) -> Job {
        Job {
            image: self.image,
            bank: self.bank,
            sequence,
            plan: self.plan,
            ..Job::default()
        }
    }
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
        // SAFETY: `Map::slot` gave the start of a `link::Slot`, which is its doorbell, and the index is
        // reduced to that.
        unsafe { self.first.nth(index % DOORBELL_WORDS) }
    }

    #[inline(always)]
    fn after_word(self, track: usize) -> Word {
        // SAFETY: `Map::slot` gave the start of a `link::Slot`, whose `after` has a word for each track.
        unsafe {
            self.first
                .nth(offset_of!(link::Slot, after) / 8 + track % TRACKS)
        }
    }

    #[inline(always)]
    fn tag(self, payload: u64) -> u64 {
        self.sequence << 48 | payload & PAYLOAD
    }

    /// For the host: writes the after-list, which names the submission of each track that has to end first.
    /// The release of the doorbell's word 0 publishes it.
    pub fn set_after(self, after: &[u64; TRACKS]) {
        for (track, &sequence) in after.iter().enumerate() {
            self.after_word(track).store_relaxed_sys(sequence);
        }
    }

    /// For the front block, once it has acquired the doorbell: the after-list.
    #[inline(always)]
    #[must_use]
    pub fn after(self) -> [u64; TRACKS] {
        core::array::from_fn(|track| self.after_word(track).load_relaxed_sys())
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
        let items = u64::from(bell.items) | u64::from(bell.has_one_end) << ONE_END;
        self.word(BANK)
            .store_relaxed_sys(self.tag(bell.bank | items >> 7));
        self.command(bell, command);
        self.tag(bell.image | items & LOW)
    }

    /// For the host: as [`prepare`](Self::prepare), and asks the blocks to make ready, in case word 0 follows soon.
    #[inline]
    #[must_use]
    pub fn knock(self, bell: &Doorbell, command: Command) -> u64 {
        let first = self.prepare(bell, command);
        // The front block serves nothing else while it stands ready, as while it collects. A parcel's uploads could not be
        // taken back.
        let has_front_block = bell.has(flag::COLLECT) && bell.has(flag::BRIEF | flag::BROADCAST);
        if has_front_block && !bell.has(flag::PARCEL) {
            self.finish(first ^ KNOCK);
        }
        first
    }

    /// For the host: submits.
    #[inline]
    pub fn ring(self, bell: &Doorbell, command: Command) {
        self.finish(self.prepare(bell, command));
    }

    /// For the host: stores word 0, whose value [`prepare`](Self::prepare) has given.
    #[inline]
    pub fn finish(self, first: u64) {
        // Release, system scope: acquired by the front block's poll.
        self.word(IMAGE).store_release_sys(first);
    }

    /// For the host: whether word 0 has been stored whole. A knock does not count.
    #[inline]
    #[must_use]
    pub fn has_rung(self) -> bool {
        self.word(IMAGE).load_relaxed_sys() >> 48 == self.sequence & 0xffff
    }

    /// For the host: gives a submission a new command.
    #[inline]
    pub fn command(self, bell: &Doorbell, command: Command) {
        let orders = (command as u64) << COMMAND
            | u64::from(bell.partition) << PARTITION
            | u64::from(bell.flags) << FLAGS
            | u64::from(bell.plan);
        // Release, system scope: acquired by the front block's poll. So a block that sees
        // `Command::Release` for a stopped submission goes on to see the `Cancel` of each that depended on
        // it.
        self.word(ORDERS).store_release_sys(self.tag(orders));
    }
}

/// Whether `word` belongs to the doorbell of submission `sequence`.
#[inline(always)]
#[must_use]
pub fn is_of(word: u64, sequence: u64) -> bool {
    word ^ sequence << 48 <= PAYLOAD
}

/// The bits of word `index` of a doorbell that a quick start looks at: the tag, which may be that of a knock, and two
/// that rule one out: any command but `Run`, and the flag of an after-list.
#[inline(always)]
#[must_use]
pub fn quick_start_mask(index: usize) -> u64 {
    let blockers = u64::from(index == ORDERS) * (3 << COMMAND | u64::from(flag::AFTER) << FLAGS);
    (!PAYLOAD ^ (u64::from(index == IMAGE) * KNOCK)) | blockers
}

/// The word 0 that rings where there has been this `knock`.
#[inline(always)]
#[must_use]
pub fn rung(knock: u64) -> u64 {
    knock ^ KNOCK
}

/// Whether `words`, which allow a quick start, have only been knocked on.
#[inline(always)]
#[must_use]
pub fn is_knock(words: &[u64; DOORBELL_WORDS]) -> bool {
    (words[IMAGE] ^ words[BANK]) & KNOCK != 0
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
    let items = (words[IMAGE] & LOW | (words[BANK] & LOW) << 7) as u32;
    Doorbell {
        image: words[IMAGE] & !LOW,
        bank: words[BANK] & !LOW,
        plan: words[ORDERS] as u32,
        flags: (words[ORDERS] >> FLAGS) as u16 % (1 << (PARTITION - FLAGS)),
        items: (items & BROADCAST_ITEMS) as u16,
        has_one_end: items >> ONE_END != 0,
        partition: (words[ORDERS] >> PARTITION) as u8 % (1 << (COMMAND - PARTITION)),
        parameters: [a | b << 48, b >> 16 | c << 32, c >> 32 | d << 16, e],
    }
}

/// The command that `orders` has for submission `sequence`. If the host has reused the slot, the tag
/// differs, and this gives `Run`.
#[inline(always)]
#[must_use]
pub fn command(orders: u64, sequence: u64) -> Command {
    match (orders ^ sequence << 48) >> COMMAND {
        1 => Command::Cancel,
        2 => Command::Release,
        _ => Command::Run,
    }
}

/// The host's standing request to the front block.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// Polled by the front block, with acquire.
    pub word: Word,
    pub(super) answer: Word,
}

/// What the host asks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Asked {
    /// How many tracks to poll.
    pub tracks: u8,
    /// Goes up when the host has changed commands or after-lists, and needs to know that the front
    /// block will see that (rule 7).
    pub recall: u16,
    /// The launch that is to end.
    pub leave: u32,
}

impl Asked {
    /// Takes apart a value of [`Request::word`].
    #[inline(always)]
    #[must_use]
    pub fn of(word: u64) -> Self {
        Self {
            tracks: word as u8,
            recall: (word >> 16) as u16,
            leave: (word >> 32) as u32,
        }
    }
}

impl Request {
    /// For the host: replaces it.
    #[inline]
    pub fn set(self, asked: Asked) {
        let word = u64::from(asked.leave) << 32 | u64::from(asked.recall) << 16;
        // Release, system scope: acquired by the front block's poll.
        self.word.store_release_sys(word | u64::from(asked.tracks));
    }

    /// For the front block: says that all its later polls come after this `recall`.
    #[inline(always)]
    pub fn answer(self, recall: u16) {
        // Release, system scope: acquired by `answered`.
        self.answer.store_release_sys(recall.into());
    }

    /// For the host: the last recall that has been answered.
    #[must_use]
    pub fn answered(self) -> u16 {
        // Acquire, system scope: pairs with `answer`.
        self.answer.load_acquire_sys() as u16
    }
}

/// The word in which the front block says how long a submission of one plan took. It orders nothing.
/// Plans may share a word, so its value names the plan.
#[derive(Clone, Copy, Debug)]
pub struct Timer(pub(super) Word, pub(super) u32);

impl Timer {
    /// For the front block. The word also has the low bits of `sequence`, so that the host sees a new time
    /// even if it equals the last.
    #[inline(always)]
    pub fn report(self, sequence: u64, nanoseconds: u64) {
        let name = self.1 & !0xff | sequence as u32 & 0xff;
        self.0
            .store_relaxed_sys(u64::from(name) << 32 | nanoseconds.min(u32::MAX.into()));
    }

    /// For the host: this plan's latest time, if the word has changed from `seen`. It then updates `seen`.
    pub fn take(self, seen: &mut u64) -> Option<u64> {
        let word = self.0.load_relaxed_sys();
        let is_new = word >> 40 == u64::from(self.1 >> 8) && word != core::mem::replace(seen, word);
        is_new.then_some(word & u64::from(u32::MAX))
    }
}
