//! The host's reads and writes of buffers, in their turn among submissions.

use super::Core;
use super::flight::After;
use super::holds::Hold;
use super::mirrors::Mirrors;
use super::shortcuts::Shortcut;
use crate::Result;
use crate::backend::Place;
use crate::data::Storage;
use perennial_shared::link::MIRROR_BYTES;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// A ticket among the runtime's [`Holds`](super::holds::Holds), which is given up when this is dropped.
pub(crate) struct Held<'c>(&'c Core, pub(super) u64);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.lock().holds.release(self.1);
    }
}

impl Core {
    /// A new ticket, which holds nothing yet.
    pub(super) fn ticket(&self) -> Held<'_> {
        Held(self, self.lock().holds.ticket())
    }

    /// Gives `held` a hold on `storage`, which keeps clashing work from being submitted, and then waits for
    /// the clashing work that is in flight.
    fn wait_for_turn(&self, held: &Held<'_>, storage: &Storage, hold: Hold) -> Result<()> {
        let writes = hold != Hold::Read;
        let attempt = || {
            let mut ledger = self.lock();
            let is_taken = ledger
                .holds
                .take(held.1, storage.id, &storage.overlapping(), writes);
            if writes && is_taken == Ok(true) {
                storage.count_writer();
            }
            is_taken
                .map(|is_taken| is_taken.then(|| ledger.flight.after_host(storage, writes)))
                .transpose()
        };
        let mut voids = self.alarms.voids.load(Ordering::Relaxed);
        let mut after = self.wait_until(None, attempt)??;
        self.wait_until(None, || {
            // A submission in `after` may have become void, and its track may never come to it.
            // Relaxed: this only prompts a look under the lock.
            let latest = self.alarms.voids.load(Ordering::Relaxed);
            if std::mem::replace(&mut voids, latest) != latest {
                after = self.lock().flight.after_host(storage, writes);
            }
            let is_over = |(track, last)| last == 0 || self.map.track(track).finished() >= last;
            (0..).zip(after).all(is_over).then_some(())
        })?;
        let mut ledger = self.lock();
        ledger.outcomes.death.clone().map_or(Ok(()), Err)?;
        ledger.outcomes.poisoned.check(storage, hold)
    }

    /// Holds each of `buffers`, which may overlap each other, once the work that clashes with it has ended.
    /// Their latest data may still be in their mirrors.
    fn take_turn<'s>(
        &self,
        buffers: impl IntoIterator<Item = (&'s Storage, Hold)>,
    ) -> Result<Held<'_>> {
        self.process.check()?;
        let held = self.ticket();
        for (storage, hold) in buffers {
            self.wait_for_turn(&held, storage, hold)?;
        }
        Ok(held)
    }

    /// Holds `buffers` for a caller who uses their memory directly, so it also delivers uploads that are
    /// still in their mirrors.
    pub fn hold(&self, buffers: &[(&Storage, Hold)]) -> Result<Held<'_>> {
        let held = self.take_turn(buffers.iter().copied())?;
        let mut storages = buffers.iter().map(|(storage, _)| storage);
        storages.try_for_each(|storage| self.unmirror(storage))?;
        Ok(held)
    }

    /// Gives up the mirror of a buffer that the caller holds. An upload that is still there is copied first.
    fn unmirror(&self, storage: &Storage) -> Result<()> {
        if self.may_mirror(storage) {
            let unsent = self.lock().mirrors.unsent(storage.id);
            // SAFETY: that is the buffer's size, and the caller's hold keeps writers out. If that hold is only
            // for reading, a submission may be delivering or reading the same bytes, which is harmless on a
            // GPU. On the CPU only `expose` comes here with such a hold, and it has paused the blocks.
            let write =
                |data: Vec<u8>| unsafe { storage.memory.write(storage.memory.address(), &data) };
            unsent.map_or(Ok(()), write)?;
            self.lock().mirrors.remove(storage.id);
        }
        Ok(())
    }

    /// Notes that other code may touch `storage` from now on. It can then overlap other buffers, and can have
    /// no mirror. This waits for no submission.
    pub fn expose(&self, storage: &Arc<Storage>) {
        storage.is_exposed.store(true, Ordering::Relaxed);
        if self.process.has_forked() {
            return;
        }
        self.exposed
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
            .add(storage);
        if !self.may_mirror(storage) {
            return;
        }
        // If an upload is still in the mirror, a hold keeps writers out while that is copied.
        let mut held = None;
        let must_copy = || {
            let mut ledger = self.lock();
            if ledger.mirrors.unsent(storage.id).is_none() {
                ledger.mirrors.remove(storage.id);
                return Some(false);
            }
            // No writer is in flight, since it would have taken the upload along.
            let ticket = held
                .get_or_insert_with(|| Held(self, ledger.holds.ticket()))
                .1;
            let is_taken = ledger.holds.take(ticket, storage.id, &[], false);
            (is_taken != Ok(false)).then_some(true)
        };
        if self.wait_until(None, must_copy) == Ok(true) {
            let _pause = self.target.is_cpu.then(|| self.pause());
            // The copy fails only if the GPU is lost, and then no data matters.
            if self.unmirror(storage).is_err() {
                self.lock().mirrors.remove(storage.id);
            }
        }
    }

    fn may_mirror(&self, storage: &Storage) -> bool {
        (1..=MIRROR_BYTES).contains(&storage.bytes)
            && storage.memory.place() == Place::Device
            && self.switches.is_on(Shortcut::SmallTransfers)
    }

    /// Tries to make a transfer through the mirror of `storage` while it has the lock, which needs no hold.
    /// That is open only if there is nothing to wait for or to report. Says whether it has been made.
    fn at_once(
        &self,
        storage: &Storage,
        writes: bool,
        make: impl FnOnce(&mut Mirrors) -> bool,
    ) -> bool {
        if !self.may_mirror(storage) || self.process.has_forked() {
            return false;
        }
        let ledger = &mut *self.lock();
        let is_open = ledger.holds.is_empty()
            && ledger.flight.after_host(storage, writes) == After::default()
            && ledger.outcomes.death.is_none()
            && ledger.outcomes.poisoned.is_empty();
        if is_open && writes {
            storage.count_writer();
        }
        is_open && make(&mut ledger.mirrors)
    }

    /// Copies the bytes of `storage` from `start` on, which are in it, to `out`.
    pub fn download(&self, storage: &Arc<Storage>, start: usize, out: &mut [u8]) -> Result<()> {
        if self.at_once(storage, false, |mirrors| {
            mirrors.read(storage.id, start, out)
        }) {
            return Ok(());
        }
        let _held = self.take_turn([(&**storage, Hold::Read)])?;
        self.read(storage, start, out)
    }

    /// The same, for a caller who holds the buffer.
    fn read(&self, storage: &Arc<Storage>, start: usize, out: &mut [u8]) -> Result<()> {
        let address = storage.memory.address();
        if !self.may_mirror(storage) {
            // SAFETY: the range is in the buffer, and the hold keeps writers out.
            return unsafe { storage.memory.read(address + start as u64, out) };
        }
        if !self.lock().mirrors.read(storage.id, start, out) {
            let all = &mut [0; MIRROR_BYTES][..storage.bytes];
            // SAFETY: that is the buffer's size, and the hold keeps writers out.
            unsafe { storage.memory.read(address, all) }?;
            self.lock().mirrors.fill(storage, all, false);
            out.copy_from_slice(&all[start..][..out.len()]);
        }
        Ok(())
    }

    /// Copies `data` to the bytes of `storage` from `start` on, which are in it.
    pub fn upload(&self, storage: &Arc<Storage>, start: usize, data: &[u8]) -> Result<()> {
        let is_whole = data.len() == storage.bytes;
        if is_whole && self.at_once(storage, true, |mirrors| mirrors.fill(storage, data, true)) {
            return Ok(());
        }
        let hold = if is_whole { Hold::Replace } else { Hold::Write };
        let _held = self.take_turn([(&**storage, hold)])?;
        // A part of a buffer that other code may use cannot be uploaded by way of the whole.
        if self.may_mirror(storage) && (is_whole || !storage.is_exposed.load(Ordering::Relaxed)) {
            let mut patched = Vec::new();
            if !is_whole {
                patched.resize(storage.bytes, 0);
                self.read(storage, 0, &mut patched)?;
                patched[start..][..data.len()].copy_from_slice(data);
            }
            let all = if is_whole { data } else { &patched };
            if self.lock().mirrors.fill(storage, all, true) {
                return Ok(());
            }
        }
        self.unmirror(storage)?;
        // SAFETY: the range is in the buffer, and the hold keeps everything else out.
        unsafe {
            storage
                .memory
                .write(storage.memory.address() + start as u64, data)
        }
    }
}
