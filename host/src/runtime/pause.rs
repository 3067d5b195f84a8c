//! Keeps the kernel off the GPU for a while.

use super::core::Core;
use super::launches::Workload;
use std::fmt;

/// Keeps the kernel off the GPU until it is dropped. See [`Runtime::pause`](crate::Runtime::pause).
#[must_use = "the kernel comes back when this is dropped"]
pub struct Pause<'r>(&'r Core);

impl Core {
    pub(crate) fn pause(&self) -> Pause<'_> {
        let mut ledger = self.lock();
        ledger.ask_to_leave();
        ledger.pause();
        Pause(self)
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if !self.0.process.has_forked() {
            self.0.lock().resume();
        }
    }
}

impl fmt::Debug for Pause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pause")
    }
}
