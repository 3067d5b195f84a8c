//! Tagged words: four bytes of data that carry their own proof of being fresh (rule 8).

use crate::sys::Word;

/// One slot of a wire.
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

    /// The same if that `is_wanted`, with no branch. Otherwise the slot is not touched.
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

    /// `word` if it is of `epoch`, in which case the slot is not touched, and else a new [`read`](Self::read).
    #[inline(always)]
    #[must_use]
    pub fn refresh(self, word: u64, epoch: u32) -> u64 {
        self.0.reload_relaxed_gpu(unpack(word).0 != epoch, word)
    }
}
