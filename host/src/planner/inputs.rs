//! What a plan is given, and where that lies among a submission's parameters.

use super::effects::{Effect, Effects, Reach, Values};
use super::views::Views;
use crate::data::{Parameter, Source, Storage};
use crate::{ErrorKind, Result, limits};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// A buffer, and what a submission does to it.
pub(crate) type Use = (Arc<Storage>, Effect);

/// The identity of each buffer and the effect on it, sorted for a binary search.
pub(crate) fn by_identity<'a>(uses: impl Iterator<Item = &'a Use>) -> SmallVec<[(u64, Effect); 4]> {
    let mut sorted: SmallVec<_> = uses
        .map(|(storage, effect)| (storage.id, *effect))
        .collect();
    sorted.sort_unstable_by_key(|(id, _): &(u64, _)| *id);
    sorted
}

/// A binding of a plan.
pub(crate) struct Bound {
    pub id: u64,
    pub len: usize,
    pub effect: Effect,
    reach: Reach,
}

/// What a plan touches, and what each submission gives it.
#[derive(Default)]
pub(crate) struct Inputs {
    /// In order of identity.
    pub buffers: Vec<Use>,
    pub views: Views,
    /// In order of identity.
    pub bindings: Vec<Bound>,
    /// Where each parameter, and each binding's address, lies among the parameters.
    pub offsets: FxHashMap<u64, usize>,
    /// The parameters of a submission that sets none, padded to a multiple of 16 and at least 32.
    pub defaults: Vec<u8>,
    /// How many of those bytes are in use.
    pub parameter_bytes: usize,
    /// Whether only the data or the host can say how long it runs.
    pub is_open_ended: bool,
    pub has_ports: bool,
    pub has_wires: bool,
    pub has_grids: bool,
    /// Whether parameters decide which elements it touches.
    pub has_counts: bool,
}

impl Inputs {
    /// What the plan does to a buffer that it names itself.
    pub fn effect_on(&self, id: u64) -> Option<Effect> {
        let index = self
            .buffers
            .binary_search_by_key(&id, |(storage, _)| storage.id);
        index.ok().map(|index| self.buffers[index].1)
    }

    /// Where the parameter or binding `id` lies among the parameters.
    #[inline]
    pub fn offset(&self, id: u64) -> Result<usize> {
        let unused =
            || ErrorKind::NotFound.because("a parameter was set that the plan does not use");
        self.offsets.get(&id).copied().ok_or_else(unused)
    }

    /// The index of the binding `id`, and the use that it makes of `storage`, which has to be of `runtime`.
    #[inline]
    pub fn bind(&self, id: u64, storage: &Arc<Storage>, runtime: u64) -> Result<(usize, Use)> {
        let Ok(index) = self.bindings.binary_search_by_key(&id, |bound| bound.id) else {
            return Err(
                ErrorKind::NotFound.because("a binding was given that the plan does not use")
            );
        };
        if storage.runtime != runtime {
            return Err(ErrorKind::WrongPlace.because("a buffer of another runtime was bound"));
        }
        Ok((index, (Arc::clone(storage), self.bindings[index].effect)))
    }

    /// Checks that each binding is `bound` to a buffer that it may have, given these `parameters`.
    #[inline]
    pub fn check_bound(&self, bound: &[Option<Use>], parameters: &[u8]) -> Result<()> {
        for (index, given) in bound.iter().enumerate() {
            let (storage, _) = given.as_ref().ok_or_else(|| {
                let len = self.bindings[index].len;
                ErrorKind::Unbound.because(format!(
                    "the plan has a binding of {len} elements, to which no buffer was bound"
                ))
            })?;
            self.check_length(index, storage.len, parameters)?;
        }
        let aliased = || {
            ErrorKind::Aliased.because("a bound buffer aliases another that the submission uses, and one of the two is written")
        };
        let sorted = by_identity(bound.iter().flatten());
        for (index, &(id, effect)) in sorted.iter().enumerate() {
            let next = sorted.get(index + 1).filter(|next| next.0 == id);
            if (next.map(|next| next.1).into_iter())
                .chain(self.effect_on(id))
                .any(|other| other.writes || effect.writes)
            {
                return Err(aliased());
            }
        }
        for (storage, effect) in bound.iter().flatten() {
            for id in storage.overlapping() {
                let others = sorted
                    .iter()
                    .filter(|other| other.0 == id)
                    .map(|other| other.1);
                if others
                    .chain(self.effect_on(id))
                    .any(|other| other.writes || effect.writes)
                {
                    return Err(aliased());
                }
            }
        }
        Ok(())
    }

    /// Refuses a buffer of `len` elements for binding number `index`, if a submission with these
    /// `parameters` would go past its end.
    #[inline]
    fn check_length(&self, index: usize, len: usize, parameters: &[u8]) -> Result<()> {
        let (bound, values) = (
            &self.bindings[index],
            Values(Some((&self.offsets, parameters))),
        );
        if len >= bound.len {
            return Ok(());
        }
        match bound.reach.given(values) {
            needed if needed > len => Err(ErrorKind::WrongLength.because(format!(
                "a buffer of {len} elements is too short for a binding of {}, of which this submission uses {needed}",
                bound.len
            ))),
            _ => Ok(()),
        }
    }

    /// The identities of the buffers and bindings that it writes.
    pub(super) fn written(&self) -> impl Iterator<Item = u64> {
        let buffers = self
            .buffers
            .iter()
            .map(|(storage, effect)| (storage.id, effect));
        let bindings = self.bindings.iter().map(|bound| (bound.id, &bound.effect));
        buffers
            .chain(bindings)
            .filter_map(|(id, effect)| effect.writes.then_some(id))
    }

    /// Places the bindings' addresses, and then `parameters`, the most aligned first.
    pub(super) fn laid_out(
        self,
        effects: Effects<'_>,
        mut parameters: Vec<Arc<Parameter>>,
    ) -> Result<Self> {
        let (mut buffers, mut bindings) = (Vec::new(), Vec::new());
        for (source, effect, reach) in effects.finish() {
            match source {
                Source::Buffer(storage) => buffers.push((storage, effect)),
                _ => bindings.push(Bound {
                    id: source.id(),
                    len: source.len(),
                    effect,
                    reach,
                }),
            }
        }
        let mut offsets: FxHashMap<u64, usize> = bindings
            .iter()
            .zip(0..)
            .map(|(bound, index)| (bound.id, 8 * index))
            .collect();
        let mut defaults = vec![0; 8 * bindings.len()];
        parameters
            .sort_unstable_by_key(|parameter| (std::cmp::Reverse(parameter.align), parameter.id));
        for parameter in parameters {
            defaults.resize(defaults.len().next_multiple_of(parameter.align.max(4)), 0);
            offsets.insert(parameter.id, defaults.len());
            defaults.extend_from_slice(&parameter.default);
        }
        let parameter_bytes = defaults.len();
        limits::check(
            "bytes of parameters",
            parameter_bytes,
            limits::PARAMETER_BYTES,
        )?;
        defaults.resize(parameter_bytes.next_multiple_of(16).max(32), 0);
        Ok(Self {
            views: Views::among(buffers.iter().map(|(storage, _)| &**storage)),
            buffers,
            bindings,
            offsets,
            defaults,
            parameter_bytes,
            ..self
        })
    }
}
