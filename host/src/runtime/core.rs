//! What a runtime shares with its plans, buffers and handles, any of which may outlive it.

use super::builder::{Builder, Wait};
use super::learner::Job;
use super::ledger::Ledger;
use super::outcome::Alarms;
use super::parking::{Guard, Parking};
use super::partition::Partition;
use super::shortcuts::{Shortcut, Stats, Switches};
use crate::backend::{Allocation, Kernel, Memory, Place, Process};
use crate::data::{Port, fresh_id};
use crate::planner::{BlockRange, Options, Target};
use crate::{Backend, Info, Module, Result};
use bytemuck::Zeroable;
use perennial_device::protocol::Map;
use perennial_device::worker::from_stage;
use perennial_shared::TRACKS;
use perennial_shared::block::Record;
use perennial_shared::hub::{Event, Hub, Launch};
use perennial_shared::link::{Link, Slot};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

pub(crate) struct Core {
    pub id: u64,
    pub process: Process,
    pub info: Info,
    #[allow(dead_code, reason = "only the `cuda` feature reads it")]
    pub module: Module,
    pub target: Target,
    pub options: Options,
    pub partitions: Vec<Partition>,
    pub memory: Arc<Memory>,
    #[cfg(feature = "cuda")]
    pub device: Option<&'static crate::backend::cuda::Device>,
    #[cfg(feature = "cuda")]
    pub splices: super::splices::Splices,
    pub(super) map: Map,
    pub(super) max_residency: Option<Duration>,
    pub(super) wait: Wait,
    pub(super) parking: Parking<Ledger>,
    pub(super) alarms: Arc<Alarms>,
    pub(super) switches: Switches,
    pub(super) exposed: std::sync::Mutex<super::exposed::Exposed>,
    /// To the replanner.
    pub(super) jobs: Sender<Job>,
    pub(super) service: OnceLock<Thread>,
    /// Whether the service thread has been called since its last round.
    pub(super) is_called: AtomicBool,
    pub(super) kernel: Box<dyn Kernel>,
    /// What `map` points into: the blocks' records, the link followed by the rings, and the hub.
    pub(super) records: Arc<Allocation>,
    #[allow(dead_code, reason = "only the `cuda` feature reads it")]
    pub(super) pinned: Allocation,
    hub: Allocation,
}

/// Keeps a kernel that has left from coming back between frees, until it is dropped. Unlike a pause,
/// it gives way to a stream that waits for a submission, as a free waits for that stream.
struct Freeing<'c>(&'c Core);

impl<'c> Freeing<'c> {
    fn begin(core: &'c Core) -> Self {
        core.lock().launches.frees += 1;
        Self(core)
    }
}

impl Drop for Freeing<'_> {
    fn drop(&mut self) {
        let mut ledger = self.0.lock();
        ledger.launches.frees -= 1;
        ledger.wake();
    }
}

fn zeroed(allocation: Allocation, bytes: usize) -> Result<Allocation> {
    // SAFETY: callers have just allocated this many bytes.
    unsafe { allocation.zero(bytes) }.map(|()| allocation)
}

fn filled(allocation: Allocation, data: &[u8]) -> Result<Allocation> {
    // SAFETY: callers have just allocated this many bytes.
    unsafe { allocation.write(allocation.address(), data) }.map(|()| allocation)
}

impl Core {
    pub(super) fn new(mut settings: Builder, jobs: Sender<Job>) -> Result<Self> {
        let (opened, partitions) = settings.open()?;
        let (memory, info) = (&opened.memory, &opened.info);
        let first = u64::from(settings.first_count) + 1;
        let mut records = vec![Record::zeroed(); info.blocks as usize + 1];
        for (partition, index) in partitions.iter().zip(0..) {
            for (&block, rank) in partition.blocks.iter().zip(0..) {
                let state = &mut records[block as usize].state;
                (state.partition, state.rank, state.lent) = (index, rank, partition.lends.into());
            }
        }
        records[info.blocks as usize]
            .state
            .tracks
            .iter_mut()
            .for_each(|track| track.sequence = first);
        let records = filled(
            memory.insist(size_of_val(records.as_slice()), Place::Device, || ())?,
            bytemuck::cast_slice(&records),
        )?;
        let fresh = |bytes, place| zeroed(memory.insist(bytes, place, || ())?, bytes);
        let hub = fresh(size_of::<Hub>(), Place::Device)?;
        let link_bytes = size_of::<Link>().next_multiple_of(size_of::<Slot>());
        let ring_bytes = TRACKS * settings.ring * size_of::<Slot>();
        let pinned = fresh(link_bytes + ring_bytes, Place::Pinned)?;
        let launch = Launch {
            hub: hub.address(),
            link: pinned.address(),
            rings: pinned.address() + link_bytes as u64,
            records: records.address(),
            idle_ns: settings
                .park_after
                .and_then(|idle| idle.as_nanos().try_into().ok())
                .unwrap_or(u64::MAX),
            capacity: settings.ring as u32,
            workers: info.blocks,
            partitions: partitions.len() as u32,
            id: 0,
            has_quick_polls: settings.switches.is_on(Shortcut::QuickPolling).into(),
        };
        // SAFETY: the core keeps these allocations, and is all that uses the map.
        let map = unsafe { Map::new(launch) };

        let (id, mut blocks) = (fresh_id(), 0..0);
        let shares = partitions.iter().map(|partition| {
            blocks = blocks.end..blocks.end + partition.blocks.len() as u32;
            BlockRange {
                name: Arc::clone(&partition.name),
                blocks: blocks.clone(),
                lends: partition.lends,
            }
        });
        let target = Target {
            runtime: Some((id, settings.module.tasks)),
            is_cpu: info.backend == Backend::Cpu,
            cache: from_stage(info.cache().start as usize)..from_stage(info.cache().end as usize),
            partitions: shares.collect(),
        };
        let ledger = Ledger::new(map, settings.first_count);
        Ok(Self {
            alarms: Arc::clone(&ledger.outcomes.alarms),
            switches: settings.switches,
            exposed: Default::default(),
            jobs,
            id,
            process: memory.process,
            info: info.clone(),
            module: settings.module,
            target,
            parking: Parking::new(ledger),
            options: settings.options(),
            partitions,
            memory: Arc::clone(memory),
            #[cfg(feature = "cuda")]
            device: opened.device,
            #[cfg(feature = "cuda")]
            splices: super::splices::Splices::new(opened.entry),
            map,
            max_residency: settings.max_residency,
            wait: settings.wait,
            service: OnceLock::new(),
            is_called: AtomicBool::new(false),
            kernel: opened.kernel,
            records: Arc::new(records),
            pinned,
            hub,
        })
    }

    pub(super) fn lock(&self) -> Guard<'_, Ledger> {
        self.parking.lock()
    }

    pub fn allocate(&self, bytes: usize, place: Place) -> Result<Allocation> {
        let allocation = self.memory.insist(bytes, place, || Freeing::begin(self))?;
        self.bound_cache();
        Ok(allocation)
    }

    /// Has the cache freed if it is overfull. That is put off while a stream waits for a submission:
    /// the free would wait too, and hold up a caller whom the submission may need.
    pub(super) fn bound_cache(&self) {
        if self.memory.is_overfull() && !self.lock().flight.holds_up_stream() {
            self.memory.trim_elsewhere();
        }
    }

    pub fn allocate_zeroed(&self, bytes: usize, place: Place) -> Result<Allocation> {
        zeroed(self.allocate(bytes, place)?, bytes)
    }

    /// Device memory that holds `data`.
    pub fn allocate_from(&self, data: &[u8]) -> Result<Allocation> {
        filled(self.allocate(data.len(), Place::Device)?, data)
    }

    /// Has the service thread look at its duties now.
    pub(super) fn call_service(&self) {
        self.is_called.store(true, Ordering::Relaxed);
        self.service.get().into_iter().for_each(Thread::unpark);
    }

    /// Deals with submissions that have stopped short, and forgets those that are over.
    pub(super) fn attend(&self) -> Guard<'_, Ledger> {
        let mut ledger = self.lock();
        let is_resident = ledger.is_resident();
        let Ledger {
            outcomes, flight, ..
        } = &mut *ledger;
        if outcomes.attend(flight) | outcomes.void_recalled(flight, is_resident) {
            ledger.wake();
        }
        ledger
    }

    /// Whether every submission is over.
    pub fn is_idle(&self) -> bool {
        self.attend().flight.is_idle()
    }

    pub(super) fn stats(&self) -> Result<Stats> {
        self.process.check()?;
        let mut events = [0; 6];
        let address = self.hub.address() + std::mem::offset_of!(Hub, events) as u64;
        // SAFETY: the hub has a word for each event there.
        unsafe { self.hub.peek(address, &mut events) }?;
        let ledger = self.lock();
        let mut stats = ledger.stats;
        stats.add(Shortcut::Broadcast, events[Event::Broadcast as usize]);
        stats.add(Shortcut::Collecting, events[Event::Collect as usize]);
        stats.add(Shortcut::QuickPolling, events[Event::QuickStart as usize]);
        stats.add(Shortcut::EarlyEnd, events[Event::EarlyEnd as usize]);
        stats.add(Shortcut::Knocking, events[Event::Knock as usize]);
        stats.submissions = ledger.flight.submissions;
        stats.preparations = events[Event::Prepare as usize];
        stats.learning = ledger
            .learners
            .values()
            .filter(|plan| plan.is_learning())
            .count();
        Ok(stats)
    }

    pub fn close_on_stop(&self, port: &Arc<Port>) {
        let mut ledger = self.lock();
        let ports = &mut ledger.ports;
        if ports.len() == ports.capacity() {
            // As many again can then come before the next sweep.
            ports.retain(|port| port.strong_count() > 0);
            ports.reserve(ports.len());
        }
        ports.push(Arc::downgrade(port));
    }

    /// Takes no more work, and closes the mailboxes and the outboxes.
    pub(super) fn close(&self) {
        let mut ledger = self.lock();
        ledger.close();
        let Ledger {
            outcomes,
            flight,
            ports,
            ..
        } = &mut *ledger;
        // Whoever would have ended an endless loop may be the one who has panicked.
        if thread::panicking() {
            outcomes.cancel_all(flight);
        }
        ports
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|port| port.channel().close());
    }
}
