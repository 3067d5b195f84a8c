//! The *excerpt*: the steps that a block has copied to shared memory. They stay there between turns.
//!
//! It holds one of two things. For an item from a queue, it is a stretch of one image, which moves along as
//! the steps run (`cursor`). Otherwise it has the block's own item of each of several *prepared* plans
//! (`prepared`).

use perennial_shared::EXCERPT_BYTES;
use perennial_shared::block::Claim;

pub(super) const QUADS: usize = EXCERPT_BYTES / size_of::<u128>();
/// The most plans that a block keeps prepared.
pub(super) const PREPARED: usize = 12;

#[repr(C)]
pub(super) struct Excerpt {
    pub quads: [u128; QUADS],
    /// The prepared plans, of which `kept` are in use.
    pub plans: [u32; PREPARED],
    /// For each of them: the offset in the image of the item's first step, and what `start` is while it runs.
    pub items: [[u32; 2]; PREPARED],
    /// The offset in the image of the running item's first step if it is prepared, and else zero. A claim
    /// that has not begun is at step zero, and goes there. Any other is past that already.
    pub first: u32,
    /// The offset in the running plan's image that the first byte stands for.
    pub start: u32,
    /// The plan of which it holds a stretch. It counts only while `kept` is zero.
    pub plan: u32,
    /// That plan's `Header::staged`, or [`UNREAD`].
    pub staged: u32,
    /// How many prepared items it holds. It is zero while it holds a stretch of an item from a queue.
    pub kept: u32,
    /// Bytes that the kept items fill.
    pub used: u32,
}

/// Says that the header of the running plan has not been read yet.
pub(super) const UNREAD: u32 = u32::MAX;

impl Excerpt {
    /// Points the excerpt at the plan of `claim`, and says whether the claim can run. It cannot if its plan
    /// is prepared and its item is not here. For any other plan, the first step that is missing moves the
    /// excerpt.
    #[inline(always)]
    pub fn turn_to(&mut self, claim: &Claim) -> bool {
        let plan = claim.job.plan;
        if claim.is_prepared == 0 {
            self.first = 0;
            if self.plan != plan || self.kept != 0 {
                (self.plan, self.start, self.staged) = (plan, NOWHERE, UNREAD);
            }
            return true;
        }
        // An entry past `kept` may still name this plan. Those come last, so the first match is the one
        // that counts.
        let found = (0..PREPARED).rfold(PREPARED, |found, index| {
            if self.plans[index] == plan {
                index
            } else {
                found
            }
        });
        if found >= self.kept as usize {
            return false;
        }
        [self.first, self.start] = self.items[found % PREPARED];
        true
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        (self.start, self.staged, self.kept) = (NOWHERE, UNREAD, 0);
    }
}

/// A `start` that puts every step outside the excerpt, as an image is under 2 GiB.
pub(super) const NOWHERE: u32 = 1 << 31;
