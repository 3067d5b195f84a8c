//! Reads the host's words until there is something to act on (rule 1).
//!
//! Serving the lanes takes one thread about as long as a trip over the bus. So while the lanes are
//! at rest, the threads that poll only compare, and vote at a barrier. They also know a *repeat* of
//! the submission that has just ended, which then begins at once.

use super::lane::RUNNING;
use crate::protocol::ring::{self, Likeness};
use crate::sys::{self, Word};
use crate::worker::{local, map};
use perennial_shared::LANES;
use perennial_shared::link::DOORBELL_WORDS;

/// A lane's words are its `ended`, the orders of the submission that the workers are running, if any,
/// and the doorbell that it is to take next. Where one thread reads them all, it is in this order.
pub(super) const ENDED: usize = 0;
pub(super) const ORDERS: usize = 1;
pub(super) const BELL: usize = 2;
const LANE_WORDS: u32 = (BELL + DOORBELL_WORDS) as u32;
/// Words polled in all.
pub(super) const WORDS: usize = 2 + LANE_WORDS as usize * LANES;
/// Calm polls before they turn gentle. A short submission has ended by then.
const KEEN_POLLS: u32 = if cfg!(loom) { 1 } else { 4 };
/// In place of a lane.
const NO_LANE: u32 = u32::MAX;

/// Where among the polled words those of `lane` begin.
#[inline(always)]
pub(super) fn first_word(lane: u32) -> u32 {
    2 + LANE_WORDS * (lane % LANES as u32)
}

/// What to look for. It is written only inside `decide`.
#[repr(C, align(16))]
pub(super) struct Watch {
    /// Lanes to poll.
    pub lanes: u32,
    /// The lane on which a repeat may come.
    expected: u32,
    /// 1 if no lane needs serving until one of the words changes.
    is_calm: u32,
    /// 1 if the polls are to spare the cache of a worker, at the cost of slower news.
    is_gentle: u32,
    /// When the kernel has been idle for long enough to leave.
    pub until: u64,
    likeness: Likeness,
}

/// When to poll after a finish. The first thread counts the polls, and the last uses it in a finish.
#[derive(Default)]
pub(super) struct Pace {
    /// Polls so far, and how many there had been at the last finish.
    polls: u32,
    polls_before: u32,
    /// How long the host takes to answer a finish with its next submission.
    answer_ticks: u32,
}

impl Watch {
    pub const FIRST: Self = Self {
        lanes: LANES as u32,
        expected: NO_LANE,
        is_calm: 0,
        is_gentle: 0,
        until: 0,
        likeness: Likeness::NONE,
    };

    /// Has the lanes served after the next poll, whatever it finds.
    #[inline(always)]
    pub fn stir(&mut self) {
        (self.is_calm, self.expected) = (0, NO_LANE);
    }

    /// Looks out for a repeat on `lane`. If it is brief, its claim is the current one and is back at its start.
    #[inline(always)]
    pub fn expect(&mut self, lane: u32, likeness: Likeness) {
        if lane < self.lanes {
            (self.expected, self.likeness) = (lane, likeness);
        }
    }

    /// Whether it looks out for one.
    #[inline(always)]
    pub fn expects(&self) -> bool {
        self.expected != NO_LANE
    }

    /// The lane and the likeness of the repeat that has come.
    #[inline(always)]
    pub fn expected(&self) -> (u32, Likeness) {
        (self.expected, self.likeness)
    }

    /// Takes note of a serving. `restless` has a bit for each lane that has moved or is about to,
    /// and `own` for the one that this block is to run, if any.
    #[inline(always)]
    pub fn review(&mut self, lanes: u32, restless: u32, own: u32, is_gentle: bool) {
        self.is_gentle = is_gentle.into();
        let others = restless & !own;
        self.is_calm = (others == 0 && lanes == self.lanes).into();
        if own != 0 || self.expected >= lanes || restless >> self.expected & 1 != 0 {
            self.expected = NO_LANE;
        }
        self.lanes = lanes;
    }
}

impl Pace {
    /// Holds back the next poll until the host could have answered the finish that has just left.
    ///
    /// A poll that leaves at once arrives just behind the finish, finds nothing, and keeps the next
    /// from leaving for a whole trip. The delay grows when the second poll is the one that finds the
    /// answer, and otherwise shrinks: slowly if the first did, and fast if the host is in no hurry.
    #[inline(always)]
    pub fn await_answer(&mut self) {
        const STEP: u32 = sys::BUS_TICKS / 24;
        let (told_at, delay) = (sys::ticks(), self.answer_ticks);
        self.answer_ticks = match self.polls.wrapping_sub(self.polls_before) {
            1 => delay.saturating_sub(STEP / 40),
            2 if (..sys::BUS_TICKS).contains(&delay) => delay + STEP,
            _ => delay / 2,
        };
        self.polls_before = self.polls;
        while delay != 0 && sys::ticks().wrapping_sub(told_at) < self.answer_ticks {
            sys::keep_rolled();
        }
    }
}

/// Polls until a word changes or the idle time is up, or just once if the lanes are not at rest.
/// Says whether a repeat has come, and nothing else has changed.
#[inline(always)]
pub(super) fn watch() -> bool {
    const EACH: usize = WORDS.div_ceil(sys::THREADS as usize);
    // SAFETY: the watch is written only inside `decide`.
    let watch = unsafe { &(*local()).inbox.watch };
    let until = watch.until;
    let (is_calm, count) = (watch.is_calm != 0, 2 + LANE_WORDS * watch.lanes);
    let may_repeat = is_calm && watch.expects();
    let mut keen = if watch.is_gentle != 0 && !may_repeat {
        KEEN_POLLS
    } else {
        0
    };
    // A thread a word, so that it costs one trip over the bus.
    let probe = |n: usize| Probe::new(n as u32 * sys::THREADS + sys::thread_idx_x(), watch);
    let mut probes = [probe(0); EACH];
    for (n, other) in probes.iter_mut().enumerate().skip(1) {
        *other = probe(n);
    }
    loop {
        let (mut is_repeat, mut is_quiet) = (may_repeat, is_calm);
        poll(
            &probes,
            count,
            is_calm,
            #[inline(always)]
            |probe| {
                // Acquire, system scope: pairs with `Slot::ring`, `Slot::command` and `Lane::retire`.
                let value = probe.keep(probe.word.load_acquire_sys());
                is_repeat &= (value ^ probe.wanted) & probe.mask == 0;
                is_quiet &= probe.is_quiet(value);
            },
        );
        if sys::vote(is_repeat) {
            return true;
        }
        if !sys::vote(is_quiet & (sys::now() < until)) {
            return false;
        }
        sys::relax();
        if keen == 1 {
            await_change(&probes, count);
            return false;
        }
        keen = keen.saturating_sub(1);
    }
}

/// Polls until a word changes, and acquires only then. An acquire empties the multiprocessor's L1
/// cache, which a worker shares.
#[inline(always)]
fn await_change(probes: &[Probe], count: u32) {
    loop {
        let mut is_quiet = true;
        poll(
            probes,
            count,
            true,
            #[inline(always)]
            |probe| is_quiet &= probe.is_quiet(probe.keep(probe.word.load_relaxed_sys())),
        );
        if !sys::vote(is_quiet) {
            break;
        }
        sys::relax();
    }
    if sys::thread_idx_x() < count {
        // Acquire, system scope, for the loads above: it pairs as the loads of `watch` do.
        sys::fence_acquire_sys();
    }
}

/// Calls `read` with those of this thread's probes that are among the first `count`. A poll that
/// `is_calm` mostly leaves out the request.
#[inline(always)]
fn poll(probes: &[Probe], count: u32, is_calm: bool, mut read: impl FnMut(&Probe)) {
    let mut skips = false;
    if sys::is_first() {
        // SAFETY: barriers part this from the pace's other use.
        let polls = unsafe { &mut (*local()).inbox.pace.polls };
        *polls = polls.wrapping_add(1);
        skips = is_calm && !polls.is_multiple_of(sys::POLLS_A_REQUEST);
    }
    for probe in probes {
        if probe.index < count && !(skips && probe.index == 0) {
            read(probe);
        }
    }
}

/// One polled word. All that can be worked out before its load is.
#[derive(Clone, Copy)]
struct Probe {
    word: Word,
    index: u32,
    /// What the bits of `mask` are if a repeat has come, and nothing else has changed.
    wanted: u64,
    mask: u64,
    /// Whether it is a word of the expected doorbell.
    is_expected: bool,
}

impl Probe {
    #[inline(always)]
    fn new(index: u32, watch: &Watch) -> Self {
        let (map, lane) = (map(), index.saturating_sub(2) / LANE_WORDS);
        let part = (index.saturating_sub(2) % LANE_WORDS) as usize;
        // SAFETY: the lanes are written only inside `decide`, and the word only by this thread.
        let (sequence, is_running, old) = unsafe {
            let lane = &raw const (*local()).state.lanes[lane as usize % LANES];
            let is_polled = index < WORDS as u32;
            (
                (*lane).sequence,
                (*lane).phase == RUNNING,
                if is_polled { kept(index).read() } else { 0 },
            )
        };
        let (is_bell, in_bell) = (part >= BELL, part.saturating_sub(BELL));
        let slot = map.slot(lane, sequence + u64::from(is_bell & is_running));
        let mut word = slot.word(if is_bell { in_bell } else { ring::ORDERS });
        let is_pinned = is_bell | (part == ORDERS) & is_running;
        word = if is_pinned {
            word
        } else {
            map.lane(lane).ended
        };
        word = if index == 1 { map.board(0).0 } else { word };
        word = if index == 0 { map.request().0 } else { word };
        let is_expected = is_bell && lane == watch.expected;
        let likeness = watch.likeness.word(in_bell, sequence);
        let [mask, wanted] = if is_expected {
            likeness
        } else {
            [u64::MAX, old]
        };
        Self {
            word,
            index,
            wanted,
            mask,
            is_expected,
        }
    }

    /// Puts the word's `value` in the inbox, and gives it back.
    #[inline(always)]
    fn keep(&self, value: u64) -> u64 {
        // SAFETY: each thread has its own words, and others read them only inside `decide`.
        unsafe { kept(self.index).write(value) };
        value
    }

    /// Whether `value` is no news.
    #[inline(always)]
    fn is_quiet(&self, value: u64) -> bool {
        if self.is_expected {
            !ring::have_one_tag(value, self.wanted)
        } else {
            value == self.wanted
        }
    }
}

/// Where the inbox keeps word `index`, which is below [`WORDS`].
#[inline(always)]
fn kept(index: u32) -> *mut u64 {
    // SAFETY: this only forms an address.
    unsafe { &raw mut (*local()).inbox.words }
        .cast::<u64>()
        .wrapping_add(index as usize)
}
