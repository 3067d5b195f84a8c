//! Allocations that can be dropped at any time.
//!
//! A CUDA free waits for every running kernel, ours included. So a dropped allocation goes to a
//! cache, to be used again or freed once no kernel is resident.
//!
//! A kernel may never park. But only a request that the cache cannot serve adds to the memory in use,
//! so that is when an *overfull* cache is freed, with the kernel made to give way.

use super::turns::Turns;
use super::{Process, spawn, streaming};
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

/// What every allocation is aligned to, which is what CUDA promises of its own.
pub(crate) const ALIGN: usize = 256;
/// The cache is emptied at a park only if it holds this much, as freeing is slow.
const WORTH_FREEING: usize = 64 << 20;
/// The cache is overfull if it holds more than this besides its one size that takes the most room.
/// That size is left out so that a loop which drops and allocates it never frees.
const MOST_CACHED: usize = 256 << 20;

/// Whether compute-sanitizer is watching. It knows only the memory that there was when a kernel was
/// launched, so ours then leaves after each new allocation.
static IS_SANITIZED: LazyLock<bool> = LazyLock::new(|| {
    std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_"))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Device,
    Pinned,
}

/// A back end's own memory calls. Only `free` waits for a kernel.
///
/// The `unsafe` methods need a range that is allocated, and that nothing else touches meanwhile.
pub(crate) trait Allocator: Send + Sync {
    /// Whether a kernel or a copy may be running whose end cannot be learnt. No memory that is dropped
    /// from then on may be freed or used again.
    fn has_stray_work(&self) -> bool {
        false
    }
    /// Memory aligned to [`ALIGN`], or `None` if there is not enough.
    fn allocate(&self, bytes: usize, place: Place) -> Result<Option<u64>>;
    unsafe fn free(&self, address: u64, bytes: usize, place: Place);
    /// Copies to device memory, and returns when the data has landed.
    unsafe fn write(&self, address: u64, data: &[u8]) -> Result<()>;
    unsafe fn read(&self, address: u64, data: &mut [u8]) -> Result<()>;
    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()>;
    /// Reads device words that blocks may be changing atomically.
    unsafe fn peek(&self, address: u64, words: &mut [u64]) -> Result<()>;
}

/// The memory of one device, shared by its runtimes.
pub(crate) struct Memory {
    allocator: Box<dyn Allocator>,
    cache: Mutex<Cache>,
    /// Held while memory that has left the cache is being freed.
    freeing: Mutex<()>,
    pub turns: Turns,
    pub process: Process,
}

/// Gives borrowed memory back to its owner, who may free it.
type Release = Box<dyn FnOnce() + Send + Sync>;

#[derive(Default)]
struct Cache {
    /// Memory that can be used again, by place and size.
    free: FxHashMap<(Place, usize), Vec<u64>>,
    /// Memory of ours that is to be freed and not used again.
    spent: Vec<((Place, usize), u64)>,
    /// Borrowed memory that is to be given back.
    releases: Vec<Release>,
    /// The size of all in `free`, `spent` and `releases`.
    bytes: usize,
    /// Whether it has been found overfull since it was last freed.
    is_overfull: bool,
    /// Runtimes that could start a kernel.
    runtimes: usize,
}

impl Cache {
    /// Finds whether it is overfull, now that memory has been newly allocated or borrowed.
    fn review(&mut self) {
        if self.bytes > MOST_CACHED {
            let rooms = self.free.iter().map(|((_, size), all)| size * all.len());
            self.is_overfull |= self.bytes - rooms.max().unwrap_or(0) > MOST_CACHED;
        }
    }
}

impl Memory {
    pub fn new(allocator: impl Allocator + 'static) -> Arc<Self> {
        Arc::new(Self {
            allocator: Box::new(allocator),
            cache: Mutex::default(),
            freeing: Mutex::default(),
            turns: Turns::default(),
            process: Process::current(),
        })
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Memory whose contents are arbitrary.
    pub fn allocate(self: &Arc<Self>, bytes: usize, place: Place) -> Result<Allocation> {
        self.process.check()?;
        let out_of_memory = || Error::OutOfMemory {
            memory: if place == Place::Device {
                "device"
            } else {
                "pinned"
            },
            bytes: bytes as u64,
        };
        if bytes >= 1 << 47 {
            return Err(out_of_memory());
        }
        // Sizes are rounded up by at most an eighth, so that near ones can stand in for each other.
        let size = bytes
            .max(1)
            .next_multiple_of((bytes.next_power_of_two() / 16).clamp(256, 2 << 20));
        let cached = {
            let mut cache = self.cache();
            cache
                .free
                .get_mut(&(place, size))
                .and_then(Vec::pop)
                .inspect(|_| cache.bytes -= size)
        };
        let address = match cached {
            Some(address) => address,
            None => {
                let address = self
                    .allocator
                    .allocate(size, place)?
                    .ok_or_else(out_of_memory)?;
                self.cache().review();
                if *IS_SANITIZED {
                    self.turns.take(|| ());
                }
                address
            }
        };
        let allocation = Allocation {
            address,
            size,
            place,
            memory: Arc::clone(self),
            is_reusable: true.into(),
            release: None,
        };
        if address + size as u64 > 1 << 48 {
            return Err(Error::Config(format!(
                "the address {address:#x} does not fit the 48 bits of a doorbell"
            )));
        }
        Ok(allocation)
    }

    /// As [`allocate`](Self::allocate), but frees the cache before it gives up. `make_way` gives a
    /// guard that keeps the caller's kernel away during those frees.
    pub fn insist<P>(
        self: &Arc<Self>,
        bytes: usize,
        place: Place,
        make_way: impl FnOnce() -> P,
    ) -> Result<Allocation> {
        match self.allocate(bytes, place) {
            Err(Error::OutOfMemory { .. }) => {
                // With nothing cached, another thread may still have just freed enough.
                if self.has_cached() {
                    let _way = make_way();
                    self.trim();
                }
                self.allocate(bytes, place)
            }
            result => result,
        }
    }

    /// Someone else's device memory, which is empty until it is [claimed](Allocation::claim).
    pub fn keep(self: &Arc<Self>, release: Release) -> Allocation {
        Allocation {
            address: ALIGN as u64,
            size: 0,
            place: Place::Device,
            memory: Arc::clone(self),
            is_reusable: false.into(),
            release: Some(release),
        }
    }

    /// Whether any memory that has been dropped is yet to be freed.
    pub fn has_cached(&self) -> bool {
        let cache = self.cache();
        cache.bytes > 0 || !cache.releases.is_empty() || self.freeing.try_lock().is_err()
    }

    pub fn is_overfull(&self) -> bool {
        self.cache().is_overfull
    }

    /// Frees the cache. It waits for any kernel that is running, and for other threads' frees.
    pub fn trim(&self) {
        let _freeing = self.freeing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut cache = self.cache();
        let (mut spent, releases) = (
            std::mem::take(&mut cache.spent),
            std::mem::take(&mut cache.releases),
        );
        spent.extend(cache.free.drain().flat_map(|(kind, addresses)| {
            addresses.into_iter().map(move |address| (kind, address))
        }));
        (cache.bytes, cache.is_overfull) = (0, false);
        drop(cache);
        self.turns.errand(|| {
            for ((place, size), address) in spent {
                // SAFETY: it was allocated with this size and place, and its owner is gone.
                unsafe { self.allocator.free(address, size, place) };
            }
            // A panic in an owner's `Drop` has been reported, and is no reason to keep the rest.
            for release in releases {
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(release));
            }
        });
    }

    /// Frees the cache on a thread that can afford to wait for foreign kernels.
    pub fn trim_elsewhere(self: &Arc<Self>) {
        self.cache().is_overfull = false;
        let memory = Arc::clone(self);
        // With no thread to be had, the memory stays cached.
        _ = spawn("free", move || memory.trim());
    }

    /// Has the cache freed if that is worth it, and no kernel of ours would have to give way.
    pub fn tidy(self: &Arc<Self>) {
        let cache = self.cache();
        if (cache.bytes >= WORTH_FREEING || !cache.releases.is_empty())
            && self.turns.queue().is_empty()
        {
            drop(cache);
            self.trim_elsewhere();
        }
    }

    /// Notes that a runtime has started, or has stopped.
    pub fn count_runtime(self: &Arc<Self>, change: isize) {
        let mut cache = self.cache();
        cache.runtimes = cache.runtimes.wrapping_add_signed(change);
        drop(cache);
        self.tidy();
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if !self.process.has_forked() {
            self.trim();
        }
    }
}

pub(crate) struct Allocation {
    address: u64,
    size: usize,
    place: Place,
    memory: Arc<Memory>,
    is_reusable: AtomicBool,
    /// Set if the memory is someone else's.
    release: Option<Release>,
}

/// The `unsafe` methods need a range inside the allocation, which nothing else touches meanwhile.
impl Allocation {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn process(&self) -> Process {
        self.memory.process
    }

    /// Has it freed instead of used again. A free waits for the streams that may still touch it.
    #[cfg(feature = "cuda")]
    pub fn never_reuse(&self) {
        self.is_reusable.store(false, Ordering::Relaxed);
    }

    /// Gives borrowed memory its range.
    pub fn claim(&mut self, address: u64, bytes: usize) {
        self.memory.cache().review();
        (self.address, self.size) = (address, bytes);
    }

    pub unsafe fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        // SAFETY: the caller has the range to itself, and the host can address pinned memory.
        unsafe {
            match self.place {
                Place::Device => return self.memory.allocator.write(address, data),
                Place::Pinned => {
                    let to = std::slice::from_raw_parts_mut(address as *mut u8, data.len());
                    streaming::copy(to, data);
                }
            }
        }
        Ok(())
    }

    pub unsafe fn read(&self, address: u64, data: &mut [u8]) -> Result<()> {
        // SAFETY: the caller keeps writers off the range, and the host can address pinned memory.
        unsafe {
            match self.place {
                Place::Device => return self.memory.allocator.read(address, data),
                Place::Pinned => {
                    (address as *const u8).copy_to_nonoverlapping(data.as_mut_ptr(), data.len())
                }
            }
        }
        Ok(())
    }

    /// Clears the first `bytes`.
    pub unsafe fn zero(&self, bytes: usize) -> Result<()> {
        // SAFETY: the caller has these bytes to itself, and the host can address pinned memory.
        unsafe {
            match self.place {
                Place::Device => return self.memory.allocator.zero(self.address, bytes),
                Place::Pinned => (self.address as *mut u8).write_bytes(0, bytes),
            }
        }
        Ok(())
    }

    /// Reads device words, which blocks may be changing atomically.
    pub unsafe fn peek(&self, address: u64, words: &mut [u64]) -> Result<()> {
        // SAFETY: the caller names words inside this allocation, which `self` keeps.
        unsafe { self.memory.allocator.peek(address, words) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.process().has_forked() || self.memory.allocator.has_stray_work() {
            return std::mem::forget(self.release.take());
        }
        let (mut cache, kind) = (self.memory.cache(), (self.place, self.size));
        cache.bytes += self.size;
        if let Some(release) = self.release.take() {
            cache.releases.push(release);
        } else if self.is_reusable.load(Ordering::Relaxed) {
            cache.free.entry(kind).or_default().push(self.address);
        } else {
            cache.spent.push((kind, self.address));
        }
        // With no runtime left no park will come to free it, and an owner should not wait for one.
        if cache.runtimes == 0 || !cache.releases.is_empty() {
            drop(cache);
            self.memory.tidy();
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::sync::atomic::AtomicU64;
    use std::sync::{Barrier, mpsc};
    use std::thread;

    const MIB: usize = 1 << 20;

    /// Addresses with nothing behind them, 16 GiB at a time. It calls its function for each free.
    struct Fake<F> {
        next: AtomicU64,
        in_use: AtomicU64,
        on_free: F,
    }

    impl<F: Fn() + Send + Sync> Allocator for Fake<F> {
        fn allocate(&self, bytes: usize, _: Place) -> Result<Option<u64>> {
            let more = |used| Some(used + bytes as u64).filter(|&used| used <= 16 << 30);
            let fits = (self.in_use).fetch_update(Ordering::Relaxed, Ordering::Relaxed, more);
            Ok((fits.ok()).map(|_| self.next.fetch_add(bytes as u64, Ordering::Relaxed)))
        }
        unsafe fn free(&self, _: u64, bytes: usize, _: Place) {
            self.in_use.fetch_sub(bytes as u64, Ordering::Relaxed);
            (self.on_free)();
        }
        unsafe fn write(&self, _: u64, _: &[u8]) -> Result<()> {
            unreachable!()
        }
        unsafe fn read(&self, _: u64, _: &mut [u8]) -> Result<()> {
            unreachable!()
        }
        unsafe fn zero(&self, _: u64, _: usize) -> Result<()> {
            unreachable!()
        }
        unsafe fn peek(&self, _: u64, _: &mut [u64]) -> Result<()> {
            unreachable!()
        }
    }

    fn memory(on_free: impl Fn() + Send + Sync + 'static) -> Arc<Memory> {
        let memory = Memory::new(Fake {
            next: AtomicU64::new(4096),
            in_use: AtomicU64::new(0),
            on_free,
        });
        memory.count_runtime(1);
        memory
    }

    #[test]
    fn the_cache_is_freed_before_memory_runs_out() {
        let memory = memory(|| ());
        let insist = |gib: usize| memory.insist(gib << 30, Place::Device, || ());
        drop(insist(10).unwrap());
        assert!(memory.allocate(12 << 30, Place::Device).is_err());
        let _kept = insist(12).unwrap();
        assert!(matches!(insist(5), Err(Error::OutOfMemory { .. })));
    }

    #[test]
    fn only_sizes_that_are_not_used_again_make_it_overfull() {
        let memory = memory(|| ());
        let allocate = |bytes| memory.allocate(bytes, Place::Device).unwrap();
        let (large, mut kept) = (allocate(1000 * MIB).address(), Vec::new());
        for _ in 0..3 {
            kept.push(allocate(MIB));
            assert_eq!(allocate(1000 * MIB).address(), large);
        }
        for mib in [500, 1000, 500, 1000] {
            drop(allocate(mib * MIB));
        }
        assert!(!memory.is_overfull());
        drop(allocate(700 * MIB));
        assert!(memory.is_overfull());
        memory.trim();
        assert!(!memory.is_overfull() && !memory.has_cached());
    }

    #[test]
    #[cfg(feature = "cuda")]
    fn borrowed_memory_that_waits_for_a_park_makes_it_overfull() {
        let (memory, owner) = (memory(|| ()), Arc::new(()));
        memory.turns.take(|| {
            for is_overfull in [false, false, true] {
                let owner = Arc::clone(&owner);
                let mut borrowed = memory.keep(Box::new(move || drop(owner)));
                borrowed.claim(1 << 40, 200 * MIB);
                assert_eq!(memory.is_overfull(), is_overfull);
            }
            memory.trim();
        });
        assert_eq!(Arc::strong_count(&owner), 1);
    }

    #[test]
    fn memory_counts_as_cached_until_its_free_has_returned() {
        let ((begin, begun), end) = (mpsc::channel(), Arc::new(Barrier::new(2)));
        let ending = Arc::clone(&end);
        let memory = memory(move || {
            begin.send(()).unwrap();
            ending.wait();
        });
        drop(memory.allocate(MIB, Place::Device));
        let during = thread::scope(|scope| {
            scope.spawn(|| memory.trim());
            begun.recv().unwrap();
            let during = memory.has_cached();
            end.wait();
            during
        });
        assert!(during && !memory.has_cached());
    }
}
