//! A task with its arguments.

use crate::data::{Access, Arg, Argument, Scalar};
use crate::module::TaskInfo;
use perennial_device::abi::Task;
use smallvec::SmallVec;
use std::fmt;

/// A task with its arguments, ready for [`Graph::add`](crate::Graph::add). The function that
/// [`#[task]`](macro@crate::task) makes returns one.
#[derive(Clone)]
#[must_use = "a call does nothing until it is added to a graph"]
pub struct Call {
    pub(crate) task: &'static TaskInfo,
    /// Most tasks have at most three, and then a node takes no allocation of its own.
    pub(crate) arguments: SmallVec<[Argument; 3]>,
}

impl Call {
    #[inline]
    pub(crate) fn regions(&self) -> impl Iterator<Item = &Access> + Clone {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Region(access) => Some(access),
            _ => None,
        })
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Call({})", self.task.name)
    }
}

#[doc(hidden)]
#[must_use]
pub struct CallBuilder(Call);

impl CallBuilder {
    /// # Safety
    /// The arguments added before `finish` are those that `T` reads, in kind, type and order.
    #[inline]
    pub unsafe fn new<T: Task>(arguments: usize) -> Self {
        Self(Call {
            task: const { &TaskInfo::of::<T>() },
            arguments: SmallVec::with_capacity(arguments),
        })
    }

    #[inline]
    pub(crate) fn push(mut self, argument: Argument) -> Self {
        self.0.arguments.push(argument);
        self
    }

    #[inline]
    pub fn region<T, K>(self, arg: Arg<T, K>) -> Self {
        self.push(arg.argument)
    }

    #[inline]
    pub fn scalar<T>(self, scalar: Scalar<T>) -> Self {
        self.push(Argument::Scalar(scalar.0, align_of::<T>()))
    }

    #[inline]
    pub fn reference<T>(self, scalar: Scalar<T>) -> Self {
        self.push(Argument::Reference(scalar.0))
    }

    #[inline]
    pub fn finish(self) -> Call {
        self.0
    }
}
