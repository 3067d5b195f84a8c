//! Decides, at each submission of a plan, which of its images runs, and when it is measured.
//!
//! A plan's first submissions run the image that was planned from hints and guesses. Then a few run a
//! traced twin, from whose marks the [`replanner`](super::replanner) thread makes up to three rivals. Each
//! rival runs a few submissions, and the fastest image stays. If its time changes, this begins again.
//! Every run is one that the user asked for, and a submission takes whatever image is ready.

use super::image::Image;
use perennial_device::protocol::Map;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Sender;

/// Submissions that run the twin, and that time a rival. The first of them is cold.
pub(super) const RUNS: u32 = 4;
/// A plan that takes this long runs its twin just once. While nothing is afoot, any plan is timed about this
/// often, and at least once in `PERIOD` submissions. Each reading costs the host a miss in its cache.
const LONG_NS: u64 = 1_000_000;
const PERIOD: u64 = 64;
/// How many times in a row have to be unusual, at first, before a plan is measured again.
const STRAYS: u32 = 4;

/// Work for the replanner.
pub(super) enum Job {
    /// Make a traced twin of this image.
    Twin(Arc<Image>),
    /// Make rivals from the marks of this twin, which is not in flight.
    Rivals(Arc<Image>),
    /// Drop this image, which may take long.
    Discard(Arc<Image>),
    End,
}

/// An image, and what the front block has said of its times.
struct Timed {
    image: Arc<Image>,
    /// The last value of its timer, once that has been read.
    seen: Option<u64>,
    least: u64,
    samples: u32,
}

impl Timed {
    fn new(image: Arc<Image>) -> Self {
        Self {
            image,
            seen: None,
            least: u64::MAX,
            samples: 0,
        }
    }

    /// The time of a recent submission, if there is a new one.
    fn sample(&mut self, map: &Map) -> Option<u64> {
        let running = self.image.unsealed.get().unwrap_or(&self.image);
        // At first the timer may have the time of an earlier image at the same address.
        let is_own = self.seen.is_some();
        let time = (map.timer(running.bell.image)).take(self.seen.get_or_insert(0));
        let time = time.filter(|_| is_own)?;
        (self.least, self.samples) = (self.least.min(time), self.samples.saturating_add(1));
        Some(time)
    }
}

enum Phase {
    /// It has never been measured.
    Fresh,
    /// The replanner has a job for it.
    Planning,
    /// `left` more submissions run the twin.
    Tracing { twin: Arc<Image>, left: u32 },
    /// The first of these rivals runs. More may come, unless the replanner `is_done`.
    Trying {
        rivals: VecDeque<Timed>,
        is_done: bool,
    },
    /// So many of its latest times in a row have been unusual.
    Watching { strays: u32 },
}

pub(super) struct Learner {
    best: Timed,
    /// The image that lost the last comparison, until no submission is running it.
    loser: Option<Arc<Image>>,
    phase: Phase,
    /// How many more submissions are to run the best image untimed.
    quiet: u64,
    /// How many there have been, with those counted ahead.
    submissions: u64,
    /// The submission at which it was last measured, and how many strays it takes for the next time.
    measured_at: u64,
    patience: u32,
}

impl Learner {
    /// One for a plan that starts with `image`.
    pub fn new(image: Arc<Image>) -> Self {
        Self {
            best: Timed::new(image),
            phase: Phase::Fresh,
            loser: None,
            submissions: 0,
            quiet: 0,
            measured_at: 0,
            patience: STRAYS,
        }
    }

    pub fn best(&self) -> &Arc<Image> {
        &self.best.image
    }

    pub fn is_learning(&self) -> bool {
        !matches!(self.phase, Phase::Fresh | Phase::Watching { .. })
    }

    /// The image for the next submission, and whether that is to be timed and [noted](Self::note).
    #[inline]
    pub fn choose(&mut self) -> (&Arc<Image>, bool) {
        if self.quiet != 0 {
            self.quiet -= 1;
            return (&self.best.image, false);
        }
        match &self.phase {
            Phase::Tracing { twin, left: 1.. } => (twin, true),
            Phase::Trying { rivals, .. } => (&rivals.front().unwrap_or(&self.best).image, true),
            _ => (&self.best.image, true),
        }
    }

    /// Undoes a choice for a submission that has found no place.
    pub fn take_back(&mut self, is_timed: bool) {
        self.quiet += u64::from(!is_timed);
    }

    /// Takes note of the submission for which it has just chosen. Says whether it has taken up a new image.
    #[inline(never)]
    pub fn note(&mut self, map: &Map, jobs: &Sender<Job>) -> bool {
        self.submissions += 1;
        let has_changed = self.advance(map, jobs);
        if matches!(self.phase, Phase::Watching { strays: 0 }) {
            self.quiet = (LONG_NS / self.best.least.saturating_add(1)).min(PERIOD - 1);
            self.submissions += self.quiet;
        }
        has_changed
    }

    fn advance(&mut self, map: &Map, jobs: &Sender<Job>) -> bool {
        // The replanner outlasts every submission.
        let send = |job| _ = jobs.send(job);
        // Given away sooner, it would be freed by the submission that retires its last run, under the lock.
        if let Some(loser) = self.loser.take_if(|loser| Arc::strong_count(loser) == 1) {
            send(Job::Discard(loser));
        }
        let usual = self.best.least;
        let time = self.best.sample(map);
        match &mut self.phase {
            // A plan that is submitted once has nothing to gain.
            Phase::Fresh if self.submissions > 1 => self.measure(send),
            Phase::Fresh | Phase::Planning => {}
            Phase::Tracing {
                left: left @ 1.., ..
            } => *left -= 1,
            Phase::Tracing { twin, .. } => {
                // The ledger keeps the image of a submission until it has seen that end.
                if Arc::strong_count(twin) == 1 {
                    send(Job::Rivals(Arc::clone(twin)));
                    self.phase = Phase::Planning;
                }
            }
            Phase::Trying { rivals, is_done } => {
                let timed = rivals.pop_front_if(|rival| {
                    rival.sample(map);
                    rival.samples >= RUNS
                });
                if *is_done && rivals.is_empty() {
                    self.phase = Phase::Watching { strays: 0 };
                }
                let Some(mut rival) = timed else { return false };
                // Where the data or the host decides how long a run takes, two runs cannot be compared.
                let is_open_ended = rival.image.program.inputs.is_open_ended;
                let wins = is_open_ended || rival.least <= self.best.least;
                if wins {
                    std::mem::swap(&mut self.best, &mut rival);
                }
                if let Some(earlier) = self.loser.replace(rival.image) {
                    send(Job::Discard(earlier));
                }
                return wins;
            }
            Phase::Watching { strays } => {
                let Some(time) = time.filter(|_| self.best.samples > RUNS) else {
                    return false;
                };
                let is_unusual = time.max(usual) > time.min(usual) * 3 / 2 + 1_000;
                (*strays, self.best.least) = (if is_unusual { *strays + 1 } else { 0 }, usual);
                if *strays >= self.patience {
                    // A plan whose time is always changing is measured ever more seldom.
                    let is_soon =
                        self.submissions - self.measured_at < 256 * u64::from(self.patience);
                    self.patience = if is_soon {
                        self.patience.saturating_mul(2)
                    } else {
                        STRAYS
                    };
                    self.best.least = time;
                    self.measure(send);
                }
            }
        }
        false
    }

    fn measure(&mut self, send: impl Fn(Job)) {
        send(Job::Twin(Arc::clone(&self.best.image)));
        (self.phase, self.measured_at) = (Phase::Planning, self.submissions);
    }

    /// Takes the next image that the replanner has made, which is a twin or a rival, or else its word that
    /// there are no more.
    pub fn receive(&mut self, image: Option<Arc<Image>>) {
        let is_long = (LONG_NS..u64::MAX).contains(&self.best.least);
        match (&mut self.phase, image) {
            (Phase::Trying { rivals, is_done }, image) => {
                *is_done = image.is_none();
                rivals.extend(image.map(Timed::new));
            }
            (phase, image) => {
                debug_assert!(matches!(phase, Phase::Planning));
                *phase = match image {
                    Some(twin) if twin.options.trace => Phase::Tracing {
                        twin,
                        left: if is_long { 1 } else { RUNS },
                    },
                    Some(rival) => Phase::Trying {
                        rivals: [Timed::new(rival)].into(),
                        is_done: false,
                    },
                    None => Phase::Watching { strays: 0 },
                };
            }
        }
    }
}
