//! How submissions in flight keep their images alive.
//!
//! Counting a reference takes two atomic operations, which are among the dearest parts of a submission on the
//! host. But a track forgets its submissions in order. So of a run with one image, only the last counts.

use super::image::Image;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

pub(super) struct Lease {
    image: ManuallyDrop<Arc<Image>>,
    is_counted: bool,
}

impl Lease {
    /// # Safety
    /// `image` stays alive until the result is dropped or [secured](Self::secure).
    #[inline(always)]
    pub unsafe fn new(image: &Arc<Image>) -> Self {
        Self {
            // SAFETY: the copy is dropped only if it has been counted.
            image: ManuallyDrop::new(unsafe { std::ptr::read(image) }),
            is_counted: false,
        }
    }

    /// Makes it keep the image alive. It takes over the count of the lease `before` it, if that has the same.
    ///
    /// # Safety
    /// `before` is not used once this lease has been dropped.
    #[inline(always)]
    pub unsafe fn secure(&mut self, before: Option<&mut Self>) {
        debug_assert!(!self.is_counted);
        match before {
            Some(before) if before.is_counted && Arc::ptr_eq(before, self) => {
                before.is_counted = false;
            }
            _ => std::mem::forget(Arc::clone(self)),
        }
        self.is_counted = true;
    }
}

impl Deref for Lease {
    type Target = Arc<Image>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Image> {
        &self.image
    }
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_counted {
            // SAFETY: it owns one count, and is not used again.
            unsafe { ManuallyDrop::drop(&mut self.image) };
        }
    }
}
