//! The one place where a user's thread waits for the device.

use super::builder::Wait;
use super::core::Core;
use super::report::report;
use crate::{Error, Result};
use std::thread;
use std::time::{Duration, Instant};

/// The polls with which a wait begins. They take some microseconds, with no pause between them and no look
/// at the clock, as either would be a good part of a short round trip.
const FIRST_POLLS: u32 = 4096;
/// Polls between two looks at the clock after that, while the thread spins.
const POLLS: u32 = 256;
/// How often a waiter takes the lock, to deal with submissions that have stopped short.
const ATTEND: Duration = Duration::from_micros(50);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

impl Core {
    /// Waits, as the runtime's [`Wait`] says, until `poll` gives something.
    ///
    /// # Errors
    /// If the time runs out, or the kernel has died.
    #[inline]
    pub fn wait_until<T>(
        &self,
        timeout: Option<Duration>,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        self.process.check()?;
        let (mut started, mut attended) = (None::<Instant>, Duration::ZERO);
        // On the CPU back end, the blocks may need this core.
        let spins = !self.target.is_cpu && timeout != Some(Duration::ZERO);
        let mut polls = if spins { FIRST_POLLS } else { 1 };
        loop {
            for _ in 0..polls {
                if let Some(value) = poll() {
                    return Ok(value);
                }
                if started.is_some() {
                    std::hint::spin_loop();
                }
            }
            polls = polls.min(POLLS);
            let waited = started.get_or_insert_with(Instant::now).elapsed();
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(waited));
            if waited - attended >= ATTEND || left.is_zero() {
                attended = waited;
                let death = self.attend().outcomes.death.clone();
                if death.is_some() || left.is_zero() {
                    let timeout = || Error::Timeout {
                        waited,
                        report: report(self),
                    };
                    return poll().ok_or_else(|| death.unwrap_or_else(timeout));
                }
            }
            match self.wait {
                Wait::SpinThenSleep(spin) if waited >= spin => {
                    polls = 1;
                    thread::sleep((waited / 64).min(LONGEST_SLEEP).min(left));
                }
                _ if self.target.is_cpu => thread::yield_now(),
                _ => {}
            }
        }
    }
}
