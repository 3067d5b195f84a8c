//! Lets one step make the early patches of the next few, so that bare hops can lead to those.
//!
//! A *run* is steps of tasks with only barriers between them, which lie within [`STEP_BYTES`]. Its last patched
//! step lists all its patches, latest first, and each earlier step points to the front of that list. So wherever
//! the long way enters a run, it patches the rest, all of which is then in the excerpt.

use bytemuck::bytes_of;
use perennial_shared::STEP_BYTES;
use perennial_shared::program::{Before, ENTRY_BYTES, Offsets, Patch, Step};

#[derive(Default)]
pub(super) struct Run {
    /// Where each step starts, and how many patches those before it have.
    steps: Vec<(usize, usize)>,
    /// In order, each with the offset in the image of what it writes.
    patches: Vec<(usize, Patch)>,
}

impl Run {
    pub fn end(&mut self) {
        self.steps.clear();
        self.patches.clear();
    }

    /// The bytes that a step needs to list the run's patches too, unless it would then `end` too far from the start.
    pub fn room(&self, end: usize) -> Option<usize> {
        let (start, bytes) = (self.steps.first()?.0, self.patches.len() * ENTRY_BYTES);
        (end + bytes - start <= STEP_BYTES).then_some(bytes)
    }

    /// Takes in the step at `start`, which has nothing to wait for, and these `early` patches. The `image` ends
    /// with those, and with [room](Self::room) for the others if there are any.
    pub fn add(&mut self, image: &mut [u8], start: usize, early: &[Patch]) {
        self.steps.push((start, self.patches.len()));
        if early.is_empty() {
            return;
        }
        let list = start + Step::read(image, start).frame.offsets.waits() as usize;
        let target = |patch: &Patch| (list.wrapping_add_signed(patch.at.into()), *patch);
        self.patches.extend(early.iter().map(target));
        let entries = image[list..].chunks_exact_mut(ENTRY_BYTES);
        for (entry, &(target, patch)) in entries.zip(self.patches.iter().rev()) {
            let at = target.wrapping_sub(list) as i16;
            entry.copy_from_slice(bytes_of(&Patch { at, ..patch }));
        }
        for &(at, earlier) in &self.steps {
            let mut step = Step::read(image, at);
            let frame = &mut step.frame;
            frame.before = Before::new(0, 0, self.patches.len() - earlier);
            frame.offsets = Offsets::new(frame.offsets.sends() as usize, list - at);
            step.write(image, at);
        }
    }
}
