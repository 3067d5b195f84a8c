//! One kernel with all that it reaches, checked, and with its arguments and shared memory laid out.

use super::code::{self, Barrier, Line};
use super::header::HEADER_BYTES;
use super::source::{Needs, Source, Symbol};
use super::variable::{Space, Variable, integer};
use super::{paths, refuse};
use crate::{Statement, words};
use std::collections::BTreeSet;

/// The barriers that a block has besides the worker's own.
pub(super) const BARRIERS: u32 = 15;
/// The largest parameter that lies in a step. A larger one is passed by its address.
const INLINE_BYTES: usize = 256;
/// The most bytes of arguments, which leaves a step room for its lists.
const ARGUMENT_BYTES: usize = 896;
/// More shared memory than any GPU has.
const SHARED_BYTES: usize = 1 << 24;

/// A parameter, and where it lies among a step's arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Its declaration.
    pub variable: Variable,
    /// Its offset from the start of the header.
    pub offset: usize,
    /// Whether its address lies there in its place.
    pub is_by_address: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Function {
    pub name: String,
    /// What stands before its body.
    pub head: String,
    pub lines: Vec<Line>,
}

/// What a kernel does that the code around it has to allow for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Traits {
    pub has_barriers: bool,
    /// The numbers of its [counted](Barrier::Counted) barriers.
    pub counted: BTreeSet<u64>,
    /// Whether it works such a number out as it runs.
    pub computes_barriers: bool,
    pub has_warp_functions: bool,
    /// Whether four warps work as one, which have to start at a multiple of four.
    pub has_warpgroups: bool,
    pub can_fail: bool,
    pub copies_asynchronously: bool,
    /// Whether a barrier for the whole block, and whether a warp function or a counted barrier, may miss threads.
    pub barriers_may_miss: bool,
    pub warps_may_miss: bool,
    /// Whether it waits for other threads, and counts on blocks of whole warps for that.
    pub needs_whole_warps: bool,
}

/// A kernel that can be spliced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Its symbol.
    pub name: String,
    /// The GPU that it needs.
    pub needs: Needs,
    /// The `__device__` and `__constant__` variables that it uses. Their addresses follow the header.
    pub variables: Vec<Variable>,
    /// Its parameters, which follow those.
    pub parameters: Vec<Parameter>,
    /// The only block that it can be launched with.
    pub required_block: Option<[u32; 3]>,
    /// The most threads that its block can have.
    pub most_threads: u32,
    /// Its own body first.
    pub(super) functions: Vec<Function>,
    /// Strings and tables, which stay in the code.
    pub(super) literals: Vec<Variable>,
    /// Each variable in shared memory, and its offset in a block's part.
    pub(super) shared: Vec<(Variable, usize)>,
    /// Where dynamic shared memory starts in that part, and how the part is aligned.
    pub(super) static_bytes: usize,
    pub(super) shared_align: usize,
    pub(super) traits: Traits,
}

/// How many threads a block of these `sizes` has, or how many blocks a grid. It stops at the largest number.
pub(super) fn product(sizes: [u32; 3]) -> u32 {
    sizes.into_iter().fold(1, u32::saturating_mul)
}

/// Whether a block of these sizes has no warp that is only part full.
pub(super) fn is_whole_warps(block: [u32; 3]) -> bool {
    let threads = block.into_iter().fold(1, u32::wrapping_mul);
    threads.is_multiple_of(32)
}

impl Kernel {
    /// The kernel `name` of `source`, or why it cannot be spliced.
    pub fn of(source: &Source, name: &str) -> Result<Self, String> {
        let Some(Symbol::Code {
            is_kernel: true,
            head,
            body,
        }) = source.symbols.get(name)
        else {
            return Err("there is no such kernel".into());
        };
        let (list, directives) = match head.split_once('(') {
            Some((_, rest)) => rest.split_once(')').ok_or("its parameters have no end")?,
            None => ("", &**head),
        };
        let read = |text| Variable::read(text).map_err(|problem| format!("a parameter {problem}"));
        let declared = list
            .split(',')
            .filter(|text| !text.trim().is_empty())
            .map(read);
        let declared: Vec<_> = declared.collect::<Result<_, _>>()?;
        let is_symbol = |word: &str| {
            source.symbols.contains_key(word) || declared.iter().any(|one| one.name == word)
        };
        let own = Function {
            name: name.into(),
            head: String::new(),
            lines: code::lines(body, Vec::new(), is_symbol)?,
        };
        let mut kernel = Self {
            name: name.into(),
            needs: source.needs,
            variables: Vec::new(),
            parameters: Vec::new(),
            required_block: dimensions(directives, ".reqntid"),
            most_threads: dimensions(directives, ".maxntid")
                .map_or(1024, |sizes| product(sizes).min(1024)),
            functions: vec![own],
            literals: Vec::new(),
            shared: Vec::new(),
            static_bytes: 0,
            shared_align: 16,
            traits: Traits::default(),
        };
        if Statement(directives).has(".explicitcluster")
            || dimensions(directives, ".reqnctapercluster").is_some_and(|sizes| sizes != [1; 3])
        {
            return Err(refuse::CLUSTER.into());
        }
        let used = kernel.reach(source, &declared)?;
        kernel.observe()?;
        kernel.lay_out_variables(used)?;
        kernel.lay_out_parameters(declared)?;
        kernel.find_misses();
        Ok(kernel)
    }

    /// Whether it can run blocks of `block` threads as it is. If not, [`with_ragged_warps`](Self::with_ragged_warps) can.
    #[must_use]
    pub fn suits(&self, block: [u32; 3]) -> bool {
        !self.traits.needs_whole_warps || is_whole_warps(block)
    }

    /// A slower form of it for blocks whose last warp is not full, if it needs one.
    #[must_use]
    pub fn with_ragged_warps(&self) -> Option<Self> {
        let mut ragged = self.traits.needs_whole_warps.then(|| self.clone())?;
        ragged.functions[0]
            .lines
            .iter_mut()
            .for_each(|line| line.may_miss = true);
        ragged.traits.needs_whole_warps = false;
        ragged.note_misses();
        Some(ragged)
    }

    /// Finds where no thread can be missing. A thread can fail anywhere, and functions are not looked into.
    fn find_misses(&mut self) {
        let traits = &mut self.traits;
        traits.needs_whole_warps =
            (traits.has_barriers || traits.has_warp_functions) && !traits.can_fail;
        if traits.needs_whole_warps {
            let is_parameter =
                |name: &str| self.parameters.iter().any(|one| one.variable.name == name);
            let lines = &mut self.functions[0].lines;
            let parted = paths::parted(lines, is_parameter);
            lines
                .iter_mut()
                .zip(parted)
                .for_each(|(line, is_parted)| line.may_miss = is_parted);
        }
        self.note_misses();
    }

    fn note_misses(&mut self) {
        let lines = self.functions.iter().flat_map(|function| &function.lines);
        for line in lines.filter(|line| line.may_miss) {
            match line.barrier() {
                Some((Barrier::Counted, _)) => self.traits.warps_may_miss = true,
                Some(_) => self.traits.barriers_may_miss = true,
                None => self.traits.warps_may_miss |= line.mask().is_some(),
            }
        }
    }

    /// Adds the functions that it calls, refuses what cannot run, and gives the variables that it uses.
    fn reach(&mut self, source: &Source, parameters: &[Variable]) -> Result<Vec<Variable>, String> {
        let (mut used, mut index) = (Vec::<Variable>::new(), 0);
        while let Some(function) = self.functions.get_mut(index) {
            let mut lines = std::mem::take(&mut function.lines);
            for line in lines.extract_if(.., |line| line.declares(&["shared", "global", "const"])) {
                let variable = Variable::read(&line.to_string())
                    .map_err(|problem| format!("a variable {problem}"))?;
                if source.symbols.contains_key(&variable.name)
                    || used.iter().any(|other| other.name == variable.name)
                {
                    return Err(format!("it has two variables called `{}`", variable.name));
                }
                used.push(variable);
            }
            for line in &lines {
                refuse::line(line).map_or(Ok(()), Err)?;
                if let Some(at) = line.callee() {
                    self.call(source, &line.operands[at], line.operands.len() - at)?;
                    continue;
                }
                for word in line
                    .words()
                    .filter(|word| source.symbols.contains_key(*word))
                {
                    let is_parameter = index == 0 && parameters.iter().any(|one| one.name == word);
                    if !is_parameter && !used.iter().any(|variable| variable.name == word) {
                        used.push(source.variable(word)?);
                    }
                }
            }
            if index == 0 && lines.iter().any(|line| line.mnemonic() == "alloca") {
                return Err("it uses `alloca`, whose memory would not be freed: call that in a `__noinline__` function".into());
            }
            // Straight after a failure, `exit` only marks a place that is never reached.
            let acts = Vec::from_iter(
                lines
                    .iter()
                    .filter(|line| !matches!(&*line.opcode, "{" | "}")),
            );
            let is_reached =
                |at: usize| at == 0 || !(acts[at - 1].fails() && acts[at - 1].predicate.is_empty());
            if index != 0 && (0..acts.len()).any(|at| acts[at].opcode == "exit" && is_reached(at)) {
                return Err(format!(
                    "its function `{}` ends the thread with `exit`: return from the kernel instead",
                    self.functions[index].name
                ));
            }
            self.functions[index].lines = lines;
            index += 1;
        }
        // What a variable points to is used too.
        let mut index = 0;
        while let Some(variable) = used.get(index) {
            for pointer in variable.pointers.clone() {
                if !used.iter().any(|other| other.name == pointer.to) {
                    used.push(source.variable(&pointer.to)?);
                }
            }
            index += 1;
        }
        Ok(used)
    }

    /// Notes a call of `name` that has this many `operands`, from the name on.
    fn call(&mut self, source: &Source, name: &str, operands: usize) -> Result<(), String> {
        match source.symbols.get(name) {
            _ if operands > 2 || name.starts_with('%') => Err(refuse::POINTER.into()),
            Some(Symbol::Code {
                is_kernel: false,
                head,
                body,
            }) => {
                if !self.functions.iter().any(|function| function.name == name) {
                    let is_symbol = |word: &str| source.symbols.contains_key(word);
                    let hidden: Vec<_> = words(head)
                        .filter(|word| *word != name && is_symbol(word))
                        .map(String::from)
                        .collect();
                    self.functions.push(Function {
                        name: name.into(),
                        head: code::marked(head, &hidden),
                        lines: code::lines(body, hidden, is_symbol)?,
                    });
                }
                Ok(())
            }
            _ => refuse::call(name).map_or(Ok(()), Err),
        }
    }

    /// Fills in its traits.
    fn observe(&mut self) -> Result<(), String> {
        let (traits, mut uncounted) = (&mut self.traits, BTreeSet::new());
        for Function { lines, .. } in &self.functions {
            for line in lines {
                if let Some((kind, at)) = line.barrier() {
                    let number = line
                        .operands
                        .get(at)
                        .ok_or_else(|| format!("its PTX is malformed at `{line}`"))?;
                    traits.has_barriers = true;
                    let number = code::constant(lines, number);
                    if kind == Barrier::Counted {
                        traits.computes_barriers |= number.is_none();
                        traits.counted.extend(number);
                    } else {
                        uncounted.extend(number);
                    }
                }
                traits.has_warp_functions |= line.mask().is_some();
                traits.can_fail |= line.fails();
                traits.copies_asynchronously |= line.opcode.starts_with("cp.async.c");
                // Their tiles are swizzled by address, and compilers count on where shared memory starts.
                if line.mnemonic() == "wgmma" {
                    (self.shared_align, traits.has_warpgroups) = (1024, true);
                }
            }
        }
        if let Some(number) = traits.counted.intersection(&uncounted).next() {
            return Err(format!(
                "it uses barrier {number} both with a number of threads and without: give the first another name"
            ));
        }
        let room = u64::from(BARRIERS - 1);
        if traits.counted.len() as u64 > room
            || traits.computes_barriers && traits.counted.last().is_some_and(|last| *last >= room)
        {
            return Err(format!(
                "it needs more than the {room} named barriers that there are for it"
            ));
        }
        Ok(())
    }

    fn lay_out_variables(&mut self, mut used: Vec<Variable>) -> Result<(), String> {
        let pointed_to: Vec<_> = used
            .iter()
            .flat_map(|variable| &variable.pointers)
            .map(|pointer| pointer.to.clone())
            .collect();
        let is_per_block = |one: &&Variable| matches!(one.space, Space::Shared | Space::Dynamic);
        let mut per_block = used.iter().filter(is_per_block);
        if let Some(target) = per_block.find(|one| pointed_to.contains(&one.name)) {
            return Err(format!(
                "a variable starts with the address of `{}`, which is in shared memory",
                target.name
            ));
        }
        let dynamic: Vec<_> = used
            .extract_if(.., |variable| variable.space == Space::Dynamic)
            .collect();
        for variable in used {
            match variable.space {
                Space::Shared => {
                    let offset = self.static_bytes.next_multiple_of(variable.align);
                    self.static_bytes = offset + variable.size;
                    if self.static_bytes > SHARED_BYTES {
                        return Err(format!(
                            "it asks for {} bytes of shared memory",
                            self.static_bytes
                        ));
                    }
                    self.shared.push((variable, offset));
                }
                Space::Parameter => return Err(format!("`{}` is not a variable", variable.name)),
                _ if variable.is_literal() && !pointed_to.contains(&variable.name) => {
                    self.literals.push(variable)
                }
                _ => self.variables.push(variable),
            }
        }
        let aligns = self
            .shared
            .iter()
            .map(|(variable, _)| variable)
            .chain(&dynamic);
        self.shared_align = aligns.fold(self.shared_align, |align, variable| {
            align.max(variable.align)
        });
        self.static_bytes = self.static_bytes.next_multiple_of(self.shared_align);
        self.shared.extend(
            dynamic
                .into_iter()
                .map(|variable| (variable, self.static_bytes)),
        );
        Ok(())
    }

    /// Places each parameter as a step places any argument: at its alignment, and at least at 4.
    fn lay_out_parameters(&mut self, declared: Vec<Variable>) -> Result<(), String> {
        let mut end = HEADER_BYTES + 8 * self.variables.len();
        for mut variable in declared {
            variable.align = variable.align.clamp(4, 16);
            let is_by_address = variable.size > INLINE_BYTES;
            let (size, align) = if is_by_address {
                (8, 8)
            } else {
                (variable.size, variable.align)
            };
            let offset = end.next_multiple_of(align);
            end = offset + size;
            self.parameters.push(Parameter {
                variable,
                offset,
                is_by_address,
            });
        }
        if end > ARGUMENT_BYTES {
            let (bytes, most) = (end - HEADER_BYTES, ARGUMENT_BYTES - HEADER_BYTES);
            return Err(format!(
                "its parameters take {bytes} bytes, and the limit is {most}: put them in one struct"
            ));
        }
        Ok(())
    }

    /// How many barriers each of its blocks takes.
    pub(super) fn barriers(&self) -> u32 {
        match self.traits.computes_barriers {
            true => BARRIERS,
            false => u32::from(!self.has_free_warps()) + self.traits.counted.len() as u32,
        }
    }

    /// Whether it has barriers that name their number of threads.
    pub(super) fn has_counted_barriers(&self) -> bool {
        self.barriers() > 1
    }

    /// Whether a block's warps have nothing in common, so that they can run one after another.
    pub(super) fn has_free_warps(&self) -> bool {
        !self.traits.has_barriers && !self.traits.has_warpgroups && self.shared.is_empty()
    }
}

/// The three numbers of the directive `name`, if it is among `directives`.
fn dimensions(directives: &str, name: &str) -> Option<[u32; 3]> {
    let mut rest = words(directives).skip_while(|word| *word != name);
    rest.next()?;
    let mut numbers = rest.map_while(|word| integer(word)?.try_into().ok()).fuse();
    Some([(); 3].map(|()| numbers.next().unwrap_or(1)))
}
