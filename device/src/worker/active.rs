//! What the steps of a turn need to know of the claim that has it.

use crate::protocol::Map;
use crate::protocol::ring::{Doorbell, flag};
use crate::protocol::track::Telling;
use crate::sys;
use perennial_shared::hub::Job;
use perennial_shared::program::BANK_PARAMETERS;

/// One thread writes it before a turn, with a barrier on each side. So during the turn, any thread may read
/// it.
#[repr(C, align(16))]
pub(super) struct Active {
    pub image: u64,
    pub bank: u64,
    /// The address of the claim's word in `Record::status`.
    pub status: u64,
    /// The address to which a parameter's offset in the bank is added: `bank`, or `inline_bank` if the
    /// parameters are in `inline`.
    pub parameters: u64,
    /// A copy of the parameters that came in the doorbell.
    inline: [u64; 4],
    /// The claim that is running, or that last ran.
    pub claim: u32,
    /// How many more times a wait polls after its first try. It is zero if the block has other work to turn
    /// to.
    pub patience: u32,
    /// Where a bank would start if `inline` were its parameters. It is stored because working it out at
    /// each use would hold two registers.
    inline_bank: u64,
    /// How this block tells the host, if its item ends in this turn. It is `Later` but for a plan's one end, and
    /// a brief plan that has had a quick start.
    pub telling: Telling,
    /// Whether it then retires its share at once too. It does for an item that comes straight from a broadcast.
    pub retires: bool,
}

impl Active {
    /// Sets `inline_bank`, at the start of a launch.
    #[inline(always)]
    pub fn reset(&mut self) {
        self.inline_bank = (&raw const self.inline as u64).wrapping_sub(BANK_PARAMETERS);
    }

    /// Sets it up for a turn of `claim`, whose submission is `job`. The claim `is_alone` if the block has
    /// no other work.
    #[inline(always)]
    pub fn begin(&mut self, map: &Map, claim: u32, job: &Job, is_alone: bool) {
        (self.image, self.bank, self.parameters) = (job.image, job.bank, job.bank);
        (self.telling, self.retires) = (Telling::Later, false);
        self.status = map.status(sys::block_idx_x(), claim).address();
        (self.claim, self.patience) = (claim, if is_alone { sys::PATIENCE } else { 0 });
    }

    /// Sets it up for the first turn of the brief plan that `bell` starts in `track`.
    #[inline(always)]
    pub fn begin_brief(&mut self, map: &Map, track: u32, bell: &Doorbell) {
        self.begin(map, track, &bell.job(0), false);
        self.keep_parameters(bell);
        self.telling = Telling::of(bell);
    }

    /// If `bell` carries the parameters, makes this turn read them from shared memory, which saves a trip
    /// to the bank.
    #[inline(always)]
    pub fn keep_parameters(&mut self, bell: &Doorbell) {
        if bell.has(flag::INLINE) {
            self.inline = bell.parameters;
            self.parameters = self.inline_bank;
        }
    }
}
