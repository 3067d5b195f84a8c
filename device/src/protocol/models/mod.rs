//! Loom models of the protocol. `README.md` in the folder above says which rule each one checks.
//!
//! Data goes in loom's cells, so an access that nothing orders is a "Causality violation". Each
//! `loom_control_*` takes an ordering or a guard away, and passes only if loom catches that.

mod broadcasts;
#[path = "../../../../host/src/planner/emit/chain.rs"]
mod chain;
mod edges;
mod gates;
mod image;
mod knocks;
mod moves;
mod parcels;
mod rig;
mod submissions;
mod words;

use crate::protocol::ring::flag;
use crate::sys::{self, Word};
use core::cell::UnsafeCell;
use perennial_shared::Line;
use std::boxed::Box;

const COLLECTED: u16 = flag::BROADCAST | flag::COLLECT;

/// A value whose every access loom checks.
type Data = loom::cell::Cell<u32>;

fn data<const N: usize>() -> [Data; N] {
    core::array::from_fn(|_| Data::new(0))
}

/// Tries one preemption, and then one old value, for a model that would take minutes with both at once.
fn check_each(model: impl Fn() + Copy + Send + Sync + 'static) {
    sys::model::check(1, 0, model);
    sys::model::check(0, 1, model);
}

/// Spins until `poll` gives something.
fn until<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    loop {
        match poll() {
            Some(value) => return value,
            None => sys::relax(),
        }
    }
}

fn wait(mut ready: impl FnMut() -> bool) {
    until(|| ready().then_some(()));
}

#[repr(C, align(128))]
struct Aligned(UnsafeCell<Line>);

/// Zeroed memory.
struct Memory(Box<[Aligned]>);

impl Memory {
    fn new(bytes: usize) -> Self {
        let line = |_| Aligned(UnsafeCell::new(bytemuck::Zeroable::zeroed()));
        Self((0..bytes.div_ceil(size_of::<Line>())).map(line).collect())
    }

    fn address(&self) -> u64 {
        UnsafeCell::raw_get(self.0.as_ptr().cast::<UnsafeCell<Line>>()) as u64
    }

    fn word(&self, offset: u64) -> Word {
        assert!(offset as usize + 8 <= size_of_val(&*self.0) && offset.is_multiple_of(8));
        // SAFETY: it is aligned and in range, and each model keeps its memory until it ends.
        unsafe { Word::at(self.address() + offset) }
    }
}

/// Declares controls: a name, the message with which loom has to fail, and the model.
macro_rules! controls {
    ($($name:ident: $message:literal = $model:expr;)*) => {$(
        #[test]
        #[should_panic(expected = $message)]
        fn $name() {
            $model;
        }
    )*};
}
use controls;
