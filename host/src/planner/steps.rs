//! Reads the steps of an image back, as a block does.

use super::Program;
use bytemuck::Pod;
use perennial_shared::STEP_BYTES;
use perennial_shared::program::{ENTRY_BYTES, Patch, Signal, Step, Trace, Transfer, Wait, flag};

/// A step, with its lists.
pub(crate) struct Decoded {
    pub step: Step,
    pub waits: Vec<Wait>,
    pub receives: Vec<Transfer>,
    pub patches: Vec<Patch>,
    pub sends: Vec<Transfer>,
    pub signals: Vec<Signal>,
    pub traces: Vec<Trace>,
    /// The offset in the image at which its lists end.
    pub end: usize,
}

impl Program {
    pub(super) fn read<T: Pod>(&self, at: usize) -> Option<T> {
        (self.image.get(at..at.checked_add(size_of::<T>())?)).map(bytemuck::pod_read_unaligned)
    }

    /// Reads `count` values from `at` on, and moves `at` past them.
    pub(super) fn list<T: Pod>(&self, at: &mut usize, count: u32) -> Option<Vec<T>> {
        let start = std::mem::replace(at, *at + count as usize * size_of::<T>());
        (start..*at)
            .step_by(size_of::<T>())
            .map(|at| self.read(at))
            .collect()
    }

    /// The step at `start`, unless its lists do not fill it as its header says.
    pub fn step(&self, start: usize) -> Option<Decoded> {
        let step: Step = self.read(start)?;
        let (before, after, offsets) = (step.frame.before, step.frame.after, step.frame.offsets);
        let (size, traces) = (
            step.frame.hop.size() as usize,
            u32::from(after.0 & flag::TRACED != 0),
        );
        // One with nothing but early patches may share its list with others.
        let is_in_run = before.early() != 0 && before.has_only_early();
        let late = match is_in_run {
            true => 0,
            false => ((size as u32).checked_sub(offsets.waits())? / ENTRY_BYTES as u32)
                .checked_sub(before.waits() + before.receives() + before.early() + traces)?,
        };
        let [after_at, at] = &mut [offsets.sends(), offsets.waits()].map(|at| start + at as usize);
        let decoded = Decoded {
            step,
            sends: self.list(after_at, after.sends())?,
            signals: self.list(after_at, after.signals())?,
            waits: self.list(at, before.waits())?,
            receives: self.list(at, before.receives())?,
            patches: self.list(at, before.early() + late)?,
            traces: self.list(at, traces)?,
            end: *at,
        };
        let (list, end) = (start + offsets.waits() as usize, start + size);
        let is_filled = match is_in_run {
            false => *after_at == list && *at == end,
            // The patches of the run's earlier steps follow its own.
            true if list < end => *after_at == list && *at <= end,
            true => *after_at <= end && after.0 == 0 && *at <= start + STEP_BYTES,
        };
        let is_whole = is_filled
            && offsets.sends() as usize >= size_of::<Step>()
            && (late != 0) == (before.0 & flag::LATE != 0);
        (is_whole && size <= STEP_BYTES && size.is_multiple_of(ENTRY_BYTES)).then_some(decoded)
    }
}
