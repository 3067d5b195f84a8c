//! The host's ends of mailboxes and output rings.

use super::Core;
use crate::backend::Place;
use crate::data::{Mode, Port, Storage};
use crate::{Error, Graph, Node, Region, Result, limits};
use bytemuck::Pod;
use perennial_shared::link;
use smallvec::{SmallVec, smallvec};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

impl Port {
    fn new(core: &Core, value: usize, capacity: u32, is_lossy: bool) -> Result<Arc<Self>> {
        // A mailbox, which has no capacity, and a lossy ring have a tag beside each word.
        let data_bytes =
            value * capacity.max(1) as usize * if capacity == 0 || is_lossy { 2 } else { 1 };
        let pinned = core.allocate_zeroed(
            data_bytes.saturating_add(size_of::<link::Channel>()),
            Place::Pinned,
        )?;
        let place = Storage::new(core.id, 2, 8, core.allocate_zeroed(16, Place::Device)?);
        let port = Arc::new(Self {
            pinned,
            place,
            words: value as u32 / 4,
            capacity,
            is_lossy,
        });
        core.close_on_stop(&port);
        Ok(port)
    }
}

/// The latest value from the host, for running work to [receive](crate::Graph::receive).
///
/// Dropping it, or the runtime, fails any submission that is left waiting for a new value.
pub struct Mailbox<T> {
    pub(crate) port: Arc<Port>,
    version: u32,
    value: PhantomData<fn(T)>,
}

impl<T: Pod> Mailbox<T> {
    /// A value has `bytes`, a multiple of 4.
    pub(crate) fn new(core: &Core, bytes: usize) -> Result<Self> {
        limits::check("bytes in a mailbox's value", bytes, limits::MESSAGE_BYTES)?;
        Ok(Self {
            port: Port::new(core, bytes, 0, false)?,
            version: core.options.first_epoch,
            value: PhantomData,
        })
    }

    /// Replaces the value. It never waits, and the device never sees a mix of two values.
    ///
    /// The device reads again whenever a post gets in between, so posting a large value with no
    /// pause can keep it from receiving any.
    pub fn post(&mut self, value: T) {
        self.post_bytes(bytemuck::bytes_of(&value));
    }

    #[inline]
    pub(crate) fn post_bytes(&mut self, value: &[u8]) {
        self.version = self.version.wrapping_add(1);
        for (index, word) in (0..self.port.words).zip(value.chunks_exact(4)) {
            // SAFETY: the index is below the mailbox's number of words.
            unsafe {
                self.port
                    .channel()
                    .post(index, self.version, bytemuck::pod_read_unaligned(word))
            };
        }
    }
}

/// A bounded ring of values that running work [sends](crate::Graph::send) to the host.
///
/// A sender waits while it is full, unless it is [lossy](crate::Runtime::lossy_outbox).
/// Dropping it, or the runtime, fails a sender that is left waiting.
pub struct Outbox<T> {
    pub(crate) port: Arc<Port>,
    core: Arc<Core>,
    /// The values that it is done with, and how many of those were dropped.
    taken: u64,
    dropped: u64,
    value: PhantomData<fn() -> T>,
}

impl<T: Pod> Outbox<T> {
    /// A value has `bytes`, a multiple of 4.
    pub(crate) fn new(
        core: &Arc<Core>,
        capacity: usize,
        bytes: usize,
        is_lossy: bool,
    ) -> Result<Self> {
        limits::check("values in an outbox", capacity, limits::ELEMENTS)?;
        limits::check("bytes in an outbox's value", bytes, limits::ELEMENTS)?;
        if is_lossy {
            limits::check(
                "words in a lossy outbox",
                capacity * bytes / 4,
                limits::ELEMENTS,
            )?;
        }
        if capacity == 0 {
            return Err(Error::Argument("an outbox holds at least one value".into()));
        }
        let port = Port::new(core, bytes, capacity as u32, is_lossy)?;
        Ok(Self {
            port,
            core: Arc::clone(core),
            taken: 0,
            dropped: 0,
            value: PhantomData,
        })
    }

    /// The oldest value, if there is one.
    pub fn try_recv(&mut self) -> Option<T> {
        self.take(bytemuck::pod_read_unaligned)
    }

    /// What `read` makes of the oldest value's bytes, if there is one.
    #[inline]
    pub(crate) fn take<R>(&mut self, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        if self.port.is_lossy {
            return self
                .salvage()
                .map(|value| read(bytemuck::cast_slice(&value)));
        }
        let channel = self.port.channel();
        (channel.sent() > self.taken).then(|| {
            // SAFETY: the entry is written, and is not written again until it is marked as taken.
            let value = read(unsafe {
                let entry = channel.entry(self.taken, self.port.capacity, self.port.words);
                std::slice::from_raw_parts(entry.cast(), 4 * self.port.words as usize)
            });
            self.taken += 1;
            channel.set_taken(self.taken);
            value
        })
    }

    /// The oldest value of a lossy ring that is still whole.
    fn salvage(&mut self) -> Option<SmallVec<[u32; 16]>> {
        let (channel, capacity) = (self.port.channel(), self.port.capacity);
        let (sent, lost) = self.counts();
        (self.taken, self.dropped) = (self.taken + lost, self.dropped + lost);
        while self.taken < sent {
            let mut value = smallvec![0; self.port.words as usize];
            self.taken += 1;
            // SAFETY: those are the ring's own sizes.
            if unsafe { channel.salvage(self.taken - 1, capacity, &mut value) } {
                return Some(value);
            }
            self.dropped += 1;
        }
        None
    }

    /// The values that have been sent, and those that have been overwritten since the last was taken.
    fn counts(&self) -> (u64, u64) {
        let sent = self.port.channel().sent();
        (
            sent,
            (sent - self.taken).saturating_sub(self.port.capacity.into()),
        )
    }

    /// How many values a [lossy](crate::Runtime::lossy_outbox) outbox has dropped so far.
    #[must_use]
    pub fn dropped(&self) -> u64 {
        self.dropped + self.counts().1
    }

    /// Waits for a value.
    ///
    /// # Errors
    /// [`Error::Timeout`], which says what the runtime is doing, or [`Error::Stopped`] if the runtime
    /// has been dropped and no value is left.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<T> {
        self.watch().wait(timeout, || self.try_recv())
    }

    #[inline]
    pub(crate) fn watch(&self) -> Watch {
        Watch(Arc::clone(&self.core), Arc::clone(&self.port))
    }
}

/// What a wait for a value needs of an outbox, without borrowing that.
pub(crate) struct Watch(Arc<Core>, Arc<Port>);

impl Watch {
    /// Calls `take` until it gives a value, or none can come.
    #[inline]
    pub fn wait<R>(&self, timeout: Duration, mut take: impl FnMut() -> Option<R>) -> Result<R> {
        let Self(core, port) = self;
        core.wait_until(Some(timeout), || {
            take().map(Ok).or_else(|| {
                // A runtime that is stopping closes the ring first, and its work may still send.
                let is_over = port.channel().is_closed() && core.is_idle();
                is_over.then(|| take().ok_or(Error::Stopped))
            })
        })?
    }
}

impl Graph {
    /// Copies the latest value of `mailbox` to the one element of `into`. Until the first post, that
    /// is all zeros.
    pub fn receive<T: Pod>(&mut self, mailbox: &Mailbox<T>, into: &Region<T>) -> Node<'_> {
        self.message(&mailbox.port, &into.area, Mode::Write, false)
    }

    /// As [`receive`](Self::receive), but first waits for a value that has not been received yet.
    pub fn receive_new<T: Pod>(&mut self, mailbox: &Mailbox<T>, into: &Region<T>) -> Node<'_> {
        self.message(&mailbox.port, &into.area, Mode::Write, true)
    }

    /// Appends the one element of `from` to `outbox`, waiting for room unless that is lossy.
    pub fn send<T: Pod>(&mut self, from: &Region<T>, outbox: &Outbox<T>) -> Node<'_> {
        self.message(&outbox.port, &from.area, Mode::Read, false)
    }
}

macro_rules! host_end {
    ($($end:ident)*) => {$(
        impl<T> Drop for $end<T> {
            fn drop(&mut self) {
                if !self.port.pinned.process().has_forked() {
                    self.port.channel().close();
                }
            }
        }

        impl<T> fmt::Debug for $end<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(std::any::type_name::<Self>())
            }
        }
    )*};
}

host_end!(Mailbox Outbox);
