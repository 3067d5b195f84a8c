//! The ways in which a runtime saves time, each of which can be switched off and is counted.

use std::fmt;

/// A way of saving time that changes no result. All are on by default.
///
/// [`Builder::shortcut`](crate::Builder::shortcut) switches one off, to rule it out as the cause of a
/// fault or to see what it is worth. [`Runtime::stats`](crate::Runtime::stats) says how often it was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shortcut {
    /// A plan measures itself during its first submissions, and when its time changes, and is then
    /// planned again on another thread. Counts the times that the new plan was taken up.
    Replanning,
    /// A plan with no more items than blocks begins with one message to them all, and they keep their
    /// items for its next submission. Counts submissions.
    Broadcast,
    /// The block that polls the host runs a very short plan itself. Counts submissions.
    FrontBlock,
    /// After a broadcast, that block waits for the end while it has nothing else to do, and tells the host. Counts submissions.
    Collecting,
    /// A submission that touches only device memory ends with no fence towards the host. Switch it off if
    /// unsafe code in a task reaches host memory through a pointer of its own. Counts submissions.
    LightFence,
    /// The host is polled with less work while nothing changes, and a submission that follows another
    /// begins straight from the poll. Counts those submissions.
    QuickPolling,
    /// Small uploads and downloads travel with a submission, and make no CUDA call. Counts the times
    /// that a buffer did.
    SmallTransfers,
    /// A block goes from a step to the next without the tests that the planner has found needless.
    /// Counts submissions of plans that have such steps.
    Chaining,
    /// Blocks keep their parts of buffers in shared memory during a loop or a short plan, and keep
    /// constant ones between submissions too. Without it, nothing is passed or fetched ahead either.
    /// Switch it off if unsafe code in a task takes a region for device memory. Counts submissions.
    Keeping,
    /// Blocks send each other what they need of those parts, with no counter. Counts submissions.
    Passing,
    /// A block asks for what does not fit while it waits for other blocks. Counts submissions.
    FetchingAhead,
    /// Where all of a broadcast plan leads to one block, that block tells the host of the end, if it was idle
    /// and had the plan prepared. Counts submissions.
    EarlyEnd,
    /// The blocks make a submission ready while it waits for a CUDA stream. It needs `Collecting`. Counts the
    /// times that they began to.
    Knocking,
}

const COUNT: usize = Shortcut::ALL.len();

impl Shortcut {
    /// Every shortcut.
    pub const ALL: &'static [Self] = &[
        Self::Replanning,
        Self::Broadcast,
        Self::FrontBlock,
        Self::Collecting,
        Self::LightFence,
        Self::QuickPolling,
        Self::SmallTransfers,
        Self::Chaining,
        Self::Keeping,
        Self::Passing,
        Self::FetchingAhead,
        Self::EarlyEnd,
        Self::Knocking,
    ];
}

/// Which shortcuts are off, with a bit for each.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Switches(u32);

impl Switches {
    pub fn set(&mut self, shortcut: Shortcut, is_on: bool) {
        self.0 = self.0 & !(1 << shortcut as u32) | u32::from(!is_on) << shortcut as u32;
    }

    pub fn is_on(self, shortcut: Shortcut) -> bool {
        self.0 >> shortcut as u32 & 1 == 0
    }
}

/// What a runtime has done since it was built. See [`Runtime::stats`](crate::Runtime::stats).
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Submissions that it has taken.
    pub submissions: u64,
    /// Times that a block had to fetch an item to keep. It stands still while the plans in use stay prepared.
    pub preparations: u64,
    /// Plans that are being measured or planned again just now.
    pub learning: usize,
    taken: [u64; COUNT],
}

impl Stats {
    /// How often `shortcut` has been taken.
    #[must_use]
    pub fn taken(&self, shortcut: Shortcut) -> u64 {
        self.taken[shortcut as usize]
    }

    #[inline]
    pub(super) fn add(&mut self, shortcut: Shortcut, times: impl Into<u64>) {
        self.taken[shortcut as usize] += times.into();
    }
}

impl fmt::Debug for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let taken: Vec<_> = Shortcut::ALL.iter().zip(self.taken).collect();
        f.debug_struct("Stats")
            .field("submissions", &self.submissions)
            .field("preparations", &self.preparations)
            .field("learning", &self.learning)
            .field("taken", &taken)
            .finish()
    }
}
