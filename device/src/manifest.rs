//! What a module says about its tasks: all that the planner and the runtime know of them.
//!
//! Each compiler works the manifest out for its own side. The GPU's is text in a variable of the PTX,
//! with a record on each line and tabs between fields:
//!
//! | Record | Fields |
//! |---|---|
//! | `abi` | [`ABI`]. It is the first record in every version |
//! | `module` | Threads a block, then each of [`SIZES`] |
//! | `task` | Full name, bytes of scratch, 1 if it is `gpu_only` |
//! | A [`Kind`], for each parameter of the task above | Name, then the name, size and alignment of its type |

use core::any::{TypeId, type_name};
use perennial_shared::view::{Pool, View, View2, place};

pub use perennial_shared::{ABI, SIZES};

/// The name of a type, with its path and its generic arguments.
#[derive(Clone, Copy, Debug)]
pub enum Name {
    /// The name itself.
    Text(&'static str),
    /// A function that gives it, since stable Rust cannot do that in a constant.
    Later(fn() -> &'static str),
}

impl Name {
    pub(crate) const fn of<T>() -> Self {
        #[cfg(target_os = "cuda")]
        return Self::Text(type_name::<T>());
        #[cfg(not(target_os = "cuda"))]
        Self::Later(type_name::<T>)
    }

    /// The name.
    #[inline]
    pub fn get(self) -> &'static str {
        match self {
            Self::Text(text) => text,
            Self::Later(get) => get(),
        }
    }
}

macro_rules! kinds {
    ($($kind:ident)*) => {
        /// How a task takes an argument: as the type of that name, by value, or by reference.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        #[non_exhaustive]
        pub enum Kind { $($kind),* }

        impl Kind {
            /// Each kind with its name, in order.
            pub const ALL: &[(Self, &str)] = &[$((Self::$kind, stringify!($kind))),*];
        }
    };
}

kinds!(In Out InOut Atomic Scatter In2 Out2 Spawn Child Value Reference InOut2);

/// A parameter of a task for which the host gives an argument.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// As the task's signature has it.
    pub name: &'static str,
    /// How it is passed.
    pub kind: Kind,
    /// The type of its elements, or of its value.
    pub element: Name,
    /// The size of that type.
    pub size: usize,
    /// The alignment of that type.
    pub align: usize,
}

impl Parameter {
    /// One whose elements, or whose value, are of type `T`.
    pub const fn of<T>(name: &'static str, kind: Kind) -> Self {
        Self {
            name,
            kind,
            element: Name::of::<T>(),
            size: size_of::<T>(),
            align: align_of::<T>(),
        }
    }
}

/// Bytes that the arguments for `parameters` take in a step.
pub const fn argument_bytes(mut parameters: &[Parameter]) -> usize {
    let mut end = 0;
    while let [parameter, rest @ ..] = parameters {
        (_, end) = match parameter.kind {
            Kind::Child => (end, end),
            Kind::Value => place(end, parameter.size, parameter.align),
            Kind::Reference => place(end, size_of::<u64>(), align_of::<u64>()),
            Kind::Spawn => place(end, size_of::<Pool>(), align_of::<Pool>()),
            Kind::In2 | Kind::Out2 | Kind::InOut2 => {
                place(end, size_of::<View2>(), align_of::<View2>())
            }
            _ => place(end, size_of::<View>(), align_of::<View>()),
        };
        parameters = rest;
    }
    end
}

/// A task's entry in a manifest.
#[derive(Clone, Copy, Debug)]
pub struct TaskInfo {
    /// The type that `#[task]` made, unless the entry was read from PTX or is a kernel's.
    pub id: Option<TypeId>,
    /// The name of its function.
    pub name: &'static str,
    /// The same, with its path and its generic arguments.
    pub full_name: Name,
    /// In the order of its signature.
    pub parameters: &'static [Parameter],
    /// Bytes of arguments in a step.
    pub arguments: usize,
    /// Bytes of scratch.
    pub scratch: usize,
    /// Whether it has no CPU version.
    pub gpu_only: bool,
    /// Set if it is another compiler's kernel. Its regions are then bare addresses in global memory, so they
    /// must stay where they are, and its blocks may share them.
    pub foreign: Option<Foreign>,
}

/// Which spliced kernel a [`TaskInfo`] stands for. One action runs all such kernels, and its index follows
/// those of the module's tasks.
#[derive(Clone, Copy, Debug)]
pub struct Foreign {
    /// The identity of its runtime.
    pub runtime: u64,
    /// Its place among that runtime's kernels.
    pub number: u32,
}

/// Writes the manifest of `tasks` into `N` bytes, and gives its length. With `N = 0` it only measures.
#[cfg(target_os = "cuda")]
pub const fn write<const N: usize>(mut tasks: &[TaskInfo]) -> ([u8; N], usize) {
    let mut text = Text([0; N], 0);
    text.put(b"abi").numbers(&[ABI as usize]).put(b"\nmodule");
    text.numbers(&[crate::sys::THREADS as usize]).numbers(SIZES);
    while let [task, others @ ..] = tasks {
        text.put(b"\ntask").name(task.full_name);
        text.numbers(&[task.scratch, task.gpu_only as usize]);
        let mut parameters = task.parameters;
        while let [one, rest @ ..] = parameters {
            text.put(b"\n")
                .put(Kind::ALL[one.kind as usize].1.as_bytes());
            text.name(Name::Text(one.name)).name(one.element);
            text.numbers(&[one.size, one.align]);
            parameters = rest;
        }
        tasks = others;
    }
    (text.0, text.1)
}

/// Bytes, and how many have been written. `core::fmt` does not work in a constant.
#[cfg(target_os = "cuda")]
struct Text<const N: usize>([u8; N], usize);

#[cfg(target_os = "cuda")]
impl<const N: usize> Text<N> {
    const fn put(&mut self, bytes: &[u8]) -> &mut Self {
        if N != 0 {
            let (_, free) = self.0.split_at_mut(self.1);
            free.split_at_mut(bytes.len()).0.copy_from_slice(bytes);
        }
        self.1 += bytes.len();
        self
    }

    const fn name(&mut self, name: Name) -> &mut Self {
        match name {
            Name::Text(text) => self.put(b"\t").put(text.as_bytes()),
            Name::Later(_) => panic!("names are constants on the GPU"),
        }
    }

    const fn numbers(&mut self, numbers: &[usize]) -> &mut Self {
        match numbers {
            [] => self,
            [first, rest @ ..] => self.put(b"\t").digits(*first).numbers(rest),
        }
    }

    const fn digits(&mut self, number: usize) -> &mut Self {
        if number >= 10 {
            self.digits(number / 10);
        }
        self.put(&[b'0' + (number % 10) as u8])
    }
}
