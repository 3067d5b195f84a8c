//! Tagged slots: words that have four bytes of data and the epoch that they are for (rule 8). A reader that
//! finds its own epoch there knows that the data is fresh, so neither side needs a fence.

use crate::sys::Word;
use perennial_shared::TRACKS;
use perennial_shared::link::MIRROR_BYTES;

/// One tagged slot, of a wire or of a buffer that is passed.
#[derive(Clone, Copy, Debug)]
pub struct Tagged(pub Word);

/// The word that holds `data` for `epoch`.
#[inline(always)]
#[must_use]
pub fn pack(epoch: u32, data: u32) -> u64 {
    u64::from(epoch) << 32 | u64::from(data)
}

/// The epoch and the data of a word.
#[inline(always)]
#[must_use]
pub fn unpack(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

impl Tagged {
    /// Sends `data`. It orders no other memory.
    #[inline(always)]
    pub fn send(self, epoch: u32, data: u32) {
        self.0.store_relaxed_gpu(pack(epoch, data));
    }

    /// Sends `data` if `is_wanted`, with no branch. Otherwise the slot is not touched.
    #[inline(always)]
    pub fn send_if(self, is_wanted: bool, epoch: u32, data: u32) {
        self.0.store_relaxed_gpu_if(is_wanted, pack(epoch, data));
    }

    /// The word, to [`unpack`]. Its data counts only if its tag is the reader's epoch.
    #[inline(always)]
    #[must_use]
    pub fn read(self) -> u64 {
        self.0.load_relaxed_gpu()
    }

    /// Reads the slot again, unless `word`, the last value read, already has the tag `epoch`. There is no
    /// branch.
    #[inline(always)]
    #[must_use]
    pub fn refresh(self, word: u64, epoch: u32) -> u64 {
        self.0.reload_relaxed_gpu(unpack(word).0 != epoch, word)
    }
}

/// The tagged words in pinned memory through which a buffer is returned to the host (rule 2).
#[derive(Clone, Copy, Debug)]
pub struct Returned(pub(super) Word);

impl Returned {
    /// The tag of what submission `sequence` of `track` returns. It is never zero, as a new word's is.
    #[inline(always)]
    #[must_use]
    pub fn tag(track: u32, sequence: u64) -> u32 {
        1 << 31 | (sequence as u32).wrapping_mul(TRACKS as u32) | track
    }

    #[inline(always)]
    fn word(self, index: usize) -> Word {
        // SAFETY: `Map::mirror` gave the first word of a mirror, and the index is reduced to that.
        unsafe { self.0.nth(index % (MIRROR_BYTES / 4)) }
    }

    /// For the front block: sends the buffer's word number `index`. It orders no other memory.
    #[inline(always)]
    pub fn send(self, index: u32, tag: u32, data: u32) {
        self.word(index as usize).store_relaxed_sys(pack(tag, data));
    }

    /// For the host: fills `out`, and says whether all its words have this `tag`. The loop has no early exit,
    /// so that its loads are under way together.
    #[inline]
    #[must_use]
    pub fn take(self, tag: u32, out: &mut [[u8; 4]]) -> bool {
        let mut stale = 0;
        for (index, bytes) in out.iter_mut().enumerate() {
            let (found, data) = unpack(self.word(index).load_relaxed_sys());
            (stale, *bytes) = (stale | found ^ tag, data.to_le_bytes());
        }
        stale == 0
    }
}
