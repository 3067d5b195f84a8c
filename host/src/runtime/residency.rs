//! When a kernel that has not parked by itself is asked to leave.
//!
//! A *gate* is a submission that waits for a CUDA stream, or for the driver to say that the stream is idle.

use super::ledger::Ledger;
use super::parking::Work;
use crate::backend::Queue;
use std::time::{Duration, Instant};

/// How long the kernel stays while another runtime, or a free of our own, needs the GPU.
const TURN: Duration = Duration::from_millis(5);
/// How long the kernel stays at a gate, where the stream's kernels may need its multiprocessors: with
/// nothing else to do, and with other work. The second time doubles, up to the third, whenever the
/// same gate is still there after the kernel has left and come back.
const IDLE_AT_GATE: Duration = Duration::from_millis(1);
const BUSY_AT_GATE: Duration = Duration::from_millis(10);
const LONGEST_AT_GATE: Duration = Duration::from_secs(1);
/// How long the kernel stays once the runtime has used a stream. Loading one of that stream's kernels
/// waits for ours to leave.
const BESIDE_STREAMS: Duration = Duration::from_millis(100);

pub(super) struct Residency {
    limit: Option<Duration>,
    /// The launch that was last seen, and since when.
    launch: (u32, Instant),
    /// The oldest gate, and since when this launch has been at it.
    gate: (Option<u64>, Instant),
    /// How long a busy kernel stays at that gate.
    patience: Duration,
}

impl Residency {
    pub fn new(limit: Option<Duration>) -> Self {
        let now = Instant::now();
        Self {
            limit,
            launch: (0, now),
            gate: (None, now),
            patience: BUSY_AT_GATE,
        }
    }

    /// Whether a submission was waiting for a stream at the last look.
    pub fn is_gated(&self) -> bool {
        self.gate.0.is_some()
    }

    /// Whether the current launch has stayed long enough.
    pub fn is_up(&mut self, ledger: &Ledger, turns: Queue, now: Instant) -> bool {
        let flight = &ledger.flight;
        let gates = flight
            .busy_tracks()
            .filter_map(|track| flight.gates(track).next());
        let gate = gates.map(|booking| booking.serial).min();
        if self.launch.0 != ledger.launches.id() {
            (self.launch, self.gate.1) = ((ledger.launches.id(), now), now);
            self.patience = (2 * self.patience).min(LONGEST_AT_GATE);
        }
        if self.gate.0 != gate {
            (self.gate, self.patience) = ((gate, now), BUSY_AT_GATE);
        }
        let at_gate = || {
            if ledger.work() == Work::Now {
                self.patience
            } else {
                IDLE_AT_GATE
            }
        };
        // A call that waits for all streams gains nothing while one of them waits for us.
        let can_drain = !flight.holds_up_stream();
        let stay = now - self.launch.1;
        self.limit.is_some_and(|limit| stay >= limit)
            || stay >= TURN && (turns.has_rival() || turns.has_errand() && can_drain)
            || stay >= BESIDE_STREAMS && flight.uses_streams && can_drain
            || self.is_gated() && now - self.gate.1 >= at_gate()
    }
}
