//! One submission, from its arguments to its doorbell.
//!
//! It calls CUDA only to get a new parcel, when all of its plan's are in flight. It allocates only when a
//! pool or a queue has to grow.

use super::booking::{self, Booking, Name};
use super::image::Image;
use super::lease::Lease;
use super::ledger::Ledger;
use super::parking::Guard;
use super::replanner;
use super::shortcuts::Shortcut;
use super::{Handle, Plan};
use super::{mirrors, placement};
use crate::backend::{Allocation, Place};
use crate::planner::{Options, Scope, Use, by_identity};
use crate::{Binding, Buffer, Error, Param, Result};
use bytemuck::Pod;
use perennial_device::protocol::ring::{Command, Doorbell, Slot, flag};
use perennial_shared::link::Row;
use smallvec::SmallVec;
use std::fmt;
use std::sync::Arc;

impl Plan {
    /// Submits it. If the ring is full, this waits for room.
    ///
    /// # Errors
    /// As for [`Submission::submit`].
    pub fn submit(&self) -> Result<Handle> {
        Submission::new(self).enter(true, Slot::ring)
    }

    /// Submits it, unless that would have to wait.
    ///
    /// # Errors
    /// As for [`Submission::try_submit`].
    pub fn try_submit(&self) -> Result<Handle> {
        self.with().try_submit()
    }

    /// Begins a submission with parameters, bindings or urgency.
    #[inline]
    pub fn with(&self) -> Submission<'_> {
        Submission::new(self)
    }
}

/// A submission that is being put together. See [`Plan::with`].
///
/// A wrong argument is reported when it is submitted.
#[must_use = "nothing runs until it is submitted"]
pub struct Submission<'p> {
    pub(crate) plan: &'p Plan,
    /// Its own parts of its doorbell. The rest comes from the image that runs.
    flags: u16,
    parameters: [u64; 4],
    /// It has one if its parameters do not fit the doorbell, or if buffers travel with it.
    parcel: Option<Allocation>,
    /// In the order of the plan's bindings.
    pub(super) bound: SmallVec<[Option<Use>; 4]>,
    error: Option<Error>,
}

/// Why a submission cannot be entered yet.
enum Obstacle {
    Error(Error),
    /// It needs a parcel, and getting one may take a CUDA call, which cannot be made under the lock.
    NoParcel,
    /// This image has to be planned again without its moves.
    Exposed(Arc<Image>),
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl<'p> Submission<'p> {
    /// The two ways are apart so that the usual one is built where it is used, and not copied there.
    #[inline(always)]
    fn new(plan: &'p Plan) -> Self {
        let first = &plan.first;
        if first.program.inputs.bindings.is_empty() && first.bell.flags & flag::PARCEL == 0 {
            return Self::bare(plan);
        }
        Self::with_room(plan)
    }

    #[inline(always)]
    fn bare(plan: &'p Plan) -> Self {
        Self {
            plan,
            flags: plan.first.bell.flags & flag::INLINE,
            parameters: plan.first.bell.parameters,
            parcel: None,
            bound: SmallVec::new(),
            error: None,
        }
    }

    /// One with room for its bindings and for large parameters.
    fn with_room(plan: &'p Plan) -> Self {
        let (mut submission, inputs) = (Self::bare(plan), &plan.first.program.inputs);
        submission.bound.resize(inputs.bindings.len(), None);
        if plan.first.bell.flags & flag::PARCEL != 0 {
            submission.error = submission.take_parcel().err();
        }
        submission
    }

    /// Moves its parameters to a parcel.
    fn take_parcel(&mut self) -> Result<()> {
        let (core, first) = (&self.plan.core, &self.plan.first);
        core.process.check()?;
        let inputs = &first.program.inputs;
        let rows = mirrors::most_rows(inputs.buffers.len() + inputs.bindings.len());
        let bytes = inputs.defaults.len() + rows * size_of::<Row>();
        let spare = first.source.parcels().pop();
        let parcel = spare.map_or_else(|| core.allocate(bytes, Place::Pinned), Ok)?;
        let parameters = match first.bell.flags & flag::PARCEL {
            0 => bytemuck::bytes_of(&self.parameters),
            _ => &inputs.defaults,
        };
        // SAFETY: it has room for them, and no other submission is using it.
        unsafe { parcel.write(parcel.address(), parameters) }?;
        self.parameters = [parcel.address(), parameters.len() as u64, 0, 0];
        self.flags = self.flags & !flag::INLINE | flag::PARCEL;
        self.parcel = Some(parcel);
        Ok(())
    }

    #[inline]
    fn parameters(&mut self) -> &mut [u8] {
        match &self.parcel {
            // SAFETY: the parcel starts with this many bytes of parameters, and is this submission's alone.
            Some(parcel) => unsafe {
                let bytes = self.parameters[1] as usize;
                std::slice::from_raw_parts_mut(parcel.address() as *mut u8, bytes)
            },
            None => bytemuck::bytes_of_mut(&mut self.parameters),
        }
    }

    /// Makes it give `error` when it is submitted, unless it has an earlier one.
    #[cold]
    pub(crate) fn fail(mut self, error: Error) -> Self {
        self.error.get_or_insert(error);
        self
    }

    /// Writes `bytes` to the parameter or binding `id`, if the plan has it.
    #[inline(always)]
    pub(crate) fn write(mut self, id: u64, bytes: &[u8]) -> Self {
        let offset = match self.plan.first.program.inputs.offset(id) {
            Ok(offset) => offset,
            Err(error) => return self.fail(error),
        };
        if self.error.is_none() {
            self.parameters()[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        self
    }

    /// Gives `param` a value for this submission.
    pub fn set<T: Pod>(self, param: &Param<T>, value: T) -> Self {
        self.write(param.0.id, bytemuck::bytes_of(&value))
    }

    /// Puts `buffer` in the place of `binding` for this submission. It has to hold every element that
    /// the nodes may touch, given this submission's parameters. If either is written, it
    /// must not be a buffer that the submission uses in another way.
    pub fn bind<T: Pod>(mut self, binding: &Binding<T>, buffer: &Buffer<T>) -> Self {
        let (id, storage) = (binding.area.source.id(), &buffer.storage);
        match self
            .plan
            .first
            .program
            .inputs
            .bind(id, storage, self.plan.core.id)
        {
            Ok((index, bound)) => self.bound[index] = Some(bound),
            Err(error) => return self.fail(error),
        }
        self.write(id, &storage.memory.address().to_le_bytes())
    }

    /// Lets it overtake ordinary work at the next tile boundary. It still waits for submissions whose
    /// buffers clash with its own.
    pub fn urgent(mut self) -> Self {
        self.flags |= flag::URGENT;
        self
    }

    /// The same submission, for a plan of the same graph.
    pub(crate) fn copy_for<'q>(&self, plan: &'q Plan) -> Submission<'q> {
        let mut copy = Submission::new(plan);
        copy.error = self.error.clone().or(copy.error);
        if copy.error.is_none() {
            let parameters = booking::parameters(&self.parameters, self.parcel.as_ref());
            copy.parameters().copy_from_slice(parameters);
        }
        copy.bound.clone_from(&self.bound);
        copy.flags |= self.flags & flag::URGENT;
        copy
    }

    /// Checks that each binding has a buffer that it may have.
    fn check_bound(&self) -> Result<()> {
        let inputs = &self.plan.first.program.inputs;
        let parameters = booking::parameters(&self.parameters, self.parcel.as_ref());
        inputs.check_bound(&self.bound, parameters)
    }

    /// Its booking, which takes over what it holds.
    ///
    /// It cannot fail, as a booking would have to be copied out of a `Result` before the doorbell rings.
    #[inline(always)]
    fn booking(&mut self, ledger: &mut Ledger, image: Lease, is_timed: bool) -> Booking {
        let mut flags = image.bell.flags & !(flag::INLINE | flag::PARCEL) | self.flags;
        flags |= if is_timed { flag::TIMED } else { 0 };
        let given = (self.parcel.is_some() || !self.bound.is_empty()).then(|| {
            let mut given = ledger.flight.spare.pop().unwrap_or_default();
            given.bound.extend(self.bound.drain(..).flatten());
            given.sorted = by_identity(given.bound.iter());
            given.parcel = self.parcel.take();
            if given
                .bound
                .iter()
                .any(|(storage, _)| storage.memory.place() == Place::Pinned)
            {
                flags &= !flag::LIGHT;
            }
            given
        });
        Booking {
            plan: self.plan.id,
            given,
            bell: Doorbell {
                flags,
                parameters: self.parameters,
                ..image.bell
            },
            track: 0,
            sequence: 0,
            serial: ledger.flight.submissions + 1,
            bank: 0,
            command: Command::Run,
            is_settled: false,
            is_void: false,
            has_handle: true,
            may_linger: image.program.inputs.is_open_ended,
            image,
        }
    }

    /// Enters it in the ledger. `ring` is to write its doorbell.
    #[inline(always)]
    pub(crate) fn enter(
        &mut self,
        may_wait: bool,
        mut ring: impl FnMut(Slot, &Doorbell, Command),
    ) -> Result<Handle> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        if !self.bound.is_empty() {
            self.check_bound()?;
        }
        let core = &self.plan.core;
        core.process.check()?;
        let name = match self.attempt(core.lock(), None, &mut ring) {
            Ok(name) => name,
            Err(obstacle) => self.persist(obstacle, may_wait, &mut ring)?,
        };
        Ok(Handle::new(Arc::clone(core), name))
    }

    /// Tries again after an `obstacle`, until it is in or is refused.
    #[cold]
    fn persist(
        &mut self,
        mut obstacle: Obstacle,
        may_wait: bool,
        mut ring: &mut dyn FnMut(Slot, &Doorbell, Command),
    ) -> Result<Name> {
        let (core, mut held) = (&*self.plan.core, None);
        loop {
            let result = match obstacle {
                Obstacle::NoParcel => {
                    self.take_parcel()?;
                    self.attempt(core.lock(), None, &mut ring)
                }
                Obstacle::Exposed(image) => {
                    let options = Options {
                        scope: Scope::Nowhere,
                        ..image.options.clone()
                    };
                    let unsealed = Arc::new(replanner::plan(core, &image, options)?);
                    image.unsealed.get_or_init(|| unsealed);
                    self.attempt(core.lock(), None, &mut ring)
                }
                Obstacle::Error(Error::Full(_)) if may_wait => {
                    let ticket = held.get_or_insert_with(|| core.ticket()).1;
                    core.wait_until(None, || {
                        let result = self.attempt(core.lock(), Some(ticket), &mut ring);
                        (!matches!(result, Err(Obstacle::Error(Error::Full(_))))).then_some(result)
                    })?
                }
                Obstacle::Error(error) => return Err(error),
            };
            match result {
                Ok(name) => return Ok(name),
                Err(next) => obstacle = next,
            }
        }
    }

    /// Enters it if it can. If the host holds its buffers, later holds are made to queue behind `ticket`.
    #[inline(always)]
    fn attempt(
        &mut self,
        mut ledger: Guard<'_, Ledger>,
        ticket: Option<u64>,
        ring: &mut impl FnMut(Slot, &Doorbell, Command),
    ) -> Result<Name, Obstacle> {
        let core = &self.plan.core;
        if ledger.outcomes.death.is_some() || ledger.is_closing() {
            return Err(ledger
                .outcomes
                .death
                .clone()
                .unwrap_or(Error::Stopped)
                .into());
        }
        let plan = self.plan;
        let learner = (plan.learner.as_ref()).and_then(|_| ledger.learners.get_mut(&plan.id));
        let (image, is_timed) = learner.map_or((&plan.first, false), |learner| learner.choose());
        let image = image.usable().map_err(Obstacle::Exposed)?;
        // SAFETY: the plan or its learner has the image, and neither changes under this lock until the learner's
        // `note`. The booking is pushed before that, or else dropped at the return, before the lock.
        let image = unsafe { Lease::new(image) };
        let mut booking = self.booking(&mut ledger, image, is_timed);
        if let Err(error) = Self::place(&mut ledger, &mut booking, ticket) {
            self.take_back(&mut booking, &mut ledger);
            return Err(error.into());
        }
        let duties = ledger.mirrors.duties(&booking);
        if duties.needs_parcel() && booking.parcel().is_none() {
            self.take_back(&mut booking, &mut ledger);
            return Err(Obstacle::NoParcel);
        }
        ledger.complete(&mut booking, duties);
        let slot = booking.slot(&core.map);
        ring(slot, &booking.bell, booking.command);

        // The books are kept while the device is at work.
        let (name, has_given) = (booking.name(), booking.given.is_some());
        ledger.count(&booking, duties);
        ledger.flight.tracks[name.0 as usize].push(booking);
        ledger.flight.note(name);
        ledger.wake();
        let is_gate = !slot.has_rung();
        ledger.flight.has_gates |= is_gate;
        // Reading `done` misses the cache whenever the device has written it, so a burst does so only now and
        // then, unless it needs boxes and parcels back, or its learner has to know what is over. A gate is in a hurry too.
        let is_hurried = is_gate || ledger.flight.tracks[0].bookings.len() > 2;
        if has_given || is_timed || !is_hurried || name.1.is_multiple_of(16) {
            ledger.flight.retire();
        }
        if is_timed {
            let learner = ledger.learners.get_mut(&self.plan.id);
            let has_changed = learner.is_some_and(|learner| learner.note(&core.map, &core.jobs));
            ledger.stats.add(Shortcut::Replanning, has_changed);
        }
        Ok(name)
    }

    /// Finds `booking` a place, unless the host holds its buffers.
    #[inline(always)]
    fn place(ledger: &mut Ledger, booking: &mut Booking, ticket: Option<u64>) -> Result<()> {
        if !ledger.holds.is_empty() {
            ledger
                .holds
                .check(|buffer| booking.affects(buffer), ticket)?;
        }
        placement::place(&mut ledger.flight, booking)
    }

    /// Undoes [`booking`](Self::booking).
    #[cold]
    fn take_back(&mut self, booking: &mut Booking, ledger: &mut Ledger) {
        if let Some(learner) = ledger.learners.get_mut(&self.plan.id) {
            learner.take_back(booking.has(flag::TIMED));
        }
        if let Some(mut given) = booking.given.take() {
            self.bound.extend(given.bound.drain(..).map(Some));
            self.parcel = given.parcel.take();
            ledger.flight.spare.push(given);
        }
    }

    /// Submits it. If the ring is full, or another thread is using one of its buffers, this waits.
    ///
    /// # Errors
    /// If an argument is wrong or missing, or the runtime has stopped. Whatever goes wrong later is
    /// reported by the handle.
    pub fn submit(mut self) -> Result<Handle> {
        self.enter(true, Slot::ring)
    }

    /// Submits it, unless that would have to wait.
    ///
    /// # Errors
    /// [`Error::Full`], or as for [`submit`](Self::submit).
    pub fn try_submit(mut self) -> Result<Handle> {
        self.enter(false, Slot::ring)
    }
}

impl fmt::Debug for Submission<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Submission").field(self.plan).finish()
    }
}
