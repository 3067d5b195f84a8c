//! Splices kernels from other compilers into a module's resident kernel.
//!
//! A group of the resident block's warps plays one block of such a kernel, and several groups run side by
//! side. A step's arguments are a [`Header`], the addresses of the kernel's variables, and its parameters.
//!
//! A [`Source`] is indexed text. A [`Kernel`] is what one of its entries reaches, and making one is the
//! only step that can refuse it. [`resident`] and [`ordinary`] then write modules. [`Kernel::reaches`] tells the
//! planner what each block touches.

mod code;
mod frame;
mod gate;
mod header;
mod kernel;
mod meet;
mod paths;
mod places;
mod reach;
mod refuse;
mod rewrite;
mod shape;
mod source;
mod span;
mod unset;
mod variable;

pub use header::{HEADER_BYTES, Header};
pub use kernel::{Kernel, Parameter};
pub use reach::{Known, Reach};
pub use shape::Shape;
pub use source::{Needs, Source};
pub use variable::{Pointer, Space, Variable};

use crate::{Item, RESIDENT, TASK_PREFIX, rename, statements, whole_items, words};
use rewrite::{FAILED, Home, Rewriter, TRAP};
use std::fmt::Write;

/// Sets the address of shared memory once for a whole kernel, as each use would otherwise read a slow special register.
const ARENA: &str = ".reg .b32 %v$arena;\nmov.u32 %v$arena, perennial_arena;\n";
/// The comment that marks where kernels go. It names two numbers whose sum is the offset in shared memory of the step's
/// arguments, the offset there of the flag of a failure, the tile, the thread, and the operands of the [`gate`].
const HOOK: &str = "// perennial.kernels ";
const NO_PLACE: &str = "its resident kernel has no place for other kernels";

const WARP_BARRIER: &str = "bar.warp.sync";

/// The start of a module that has `kernels` too: all of `module` but its own kernels, and what they share.
fn preamble(module: &[Item<'_>], kernels: &[&Kernel], home: Home) -> String {
    let mut needs = Needs::default();
    let mut text = String::new();
    for item in module.iter().filter(|item| item.kernel().is_none()) {
        _ = needs.note(item.head);
        if !matches!(item.head.opcode(), ".version" | ".target" | ".address_size") {
            text += item.text;
        }
    }
    needs = kernels
        .iter()
        .fold(needs, |needs, kernel| needs.with(kernel.needs));
    if home == Home::Ordinary {
        needs = needs.with_parameter_addresses();
    }
    let lines = || {
        kernels
            .iter()
            .flat_map(|kernel| &kernel.functions)
            .flat_map(|function| &function.lines)
    };
    for (name, declaration) in refuse::PROVIDED {
        if lines().any(|line| line.callee().is_some_and(|at| line.operands[at] == name)) {
            _ = write!(text, "\n.extern .func {declaration};");
        }
    }
    let (name, message) = TRAP;
    let bytes = Vec::from_iter(message.bytes().map(|byte| byte.to_string())).join(", ");
    format!(
        "{needs}{text}\n.global .b8 {name}[{}] = {{{bytes}}};{}",
        message.len() + 1,
        meet::FUNCTION
    )
}

/// Chooses among the `frames` of the kernels from number `first` on, by halves.
fn dispatch(frames: &[String], first: usize) -> String {
    match frames {
        [] => String::new(),
        [frame] => format!("{frame}bra $v_end;\n"),
        _ => {
            let (low, high) = frames.split_at(frames.len() / 2);
            let middle = first + low.len();
            let (low, high) = (dispatch(low, first), dispatch(high, middle));
            format!(
                "setp.ge.u32 %v$later, %v$kernel, {middle};\n@%v$later bra.uni $v_from{middle};\n{low}$v_from{middle}:\n{high}"
            )
        }
    }
}

/// What takes the place of the [`HOOK`] that has these `operands`. It sets the registers that all frames use, and
/// goes on to the `choice` among them.
fn hook(operands: &[&str], choice: &str) -> Result<String, String> {
    let &[
        step,
        arguments,
        damaged,
        tile,
        thread,
        counter,
        target,
        tries,
    ] = operands
    else {
        return Err(NO_PLACE.into());
    };
    let header = frame::header(".shared", "%v$step");
    // The shuffle changes nothing, but shows the assembler that a warp takes its branches as one.
    Ok(format!(
        "\n{{\n.reg .pred %v$later, %v$idle, %v$again;
.reg .b32 %v$step, %v$damaged, %v$tile, %v$thread, %v$warp, %v$target, %v$tries, %v$refused;
.reg .b64 %v$counter;
add.u32 %v$step, %v$arena, {step};
add.u32 %v$step, %v$step, {arguments};
add.u32 %v$damaged, %v$arena, {damaged};
mov.u32 %v$tile, {tile};
mov.u32 %v$thread, {thread};
mov.u64 %v$counter, {counter};
mov.u32 %v$target, {target};
mov.u32 %v$tries, {tries};
shr.u32 %v$warp, %v$thread, 5;
shfl.sync.idx.b32 %v$warp, %v$warp, 0, 31, -1;
mov.u32 %v$refused, 0;
{header}{choice}$v_end:
mov.u64 {counter}, 0;
mov.u32 {target}, 0;
mov.u32 {tries}, %v$refused;\n}}"
    ))
}

/// `module`, whose blocks have `threads`, with `kernels` in its resident kernel and no other entry.
/// A [`Header`] numbers them in this order.
pub fn resident(module: &str, threads: u32, kernels: &[&Kernel]) -> Result<String, String> {
    let items = whole_items(module)?;
    let entry = items.iter().find(|item| {
        item.kernel()
            .is_some_and(|(name, body)| name == RESIDENT && body.contains(HOOK))
    });
    let entry = entry.filter(|_| module.contains(FAILED)).ok_or(NO_PLACE)?;
    let (mut text, mut frames) = (preamble(&items, kernels, Home::Resident), Vec::new());
    for (number, kernel) in kernels.iter().enumerate() {
        let rewriter = Rewriter {
            kernel,
            home: Home::Resident,
            prefix: format!("kernel{number}_"),
            arguments: (".shared", "%v$step".into()),
        };
        let rewritten = rewriter.rewrite();
        text += &rewritten.definitions;
        frames.push(rewriter.frame(&rewritten, threads));
    }
    let choice = dispatch(&frames, 0);
    let body = entry.body.unwrap_or("");
    let (mut must_gather, has_one_warp_barrier) = (false, body.matches(WARP_BARRIER).count() == 1);
    _ = write!(text, "{}{{\n{ARENA}", entry.head.0);
    for statement in statements(body) {
        let operands = statement
            .opcode()
            .strip_prefix(HOOK)
            .map(|rest| Vec::from_iter(words(rest)));
        let Some(operands) = operands else {
            // The assembler cannot see that warps leave a kernel whole, and would guard every barrier of the
            // worker. An aligned barrier gathers them, and all threads come straight to the one that ends the tile.
            // They do so too after the worker's warp barrier, which it trusts only while there is no other.
            let opcode = statement.opcode();
            text += &match opcode.strip_prefix("barrier.").filter(|_| must_gather) {
                Some(rest) => rename(statement.0, opcode, &format!("bar.{rest}")),
                None => statement.0.into(),
            };
            must_gather &= statement.label().is_none()
                && !matches!(statement.mnemonic(), "barrier" | "bra" | "brx");
            must_gather |= has_one_warp_barrier && opcode == WARP_BARRIER;
            continue;
        };
        must_gather = true;
        text += &hook(&operands, &choice)?;
    }
    Ok(text + "}\n")
}

/// `module` with each of `kernels` as a task's ordinary kernel, with the index that is given with it.
///
/// Each block is a real one, of [`Header::width`] threads. Its arguments are as in a step. `marker` is put
/// where it may wait for earlier kernels.
pub fn ordinary(
    module: &str,
    kernels: &[(usize, &Kernel)],
    marker: &str,
) -> Result<String, String> {
    let items = whole_items(module)?;
    let all = Vec::from_iter(kernels.iter().map(|(_, kernel)| *kernel));
    let mut text = preamble(&items, &all, Home::Ordinary);
    text.extend(
        items
            .iter()
            .filter(|item| item.kernel().is_some())
            .map(|item| item.text),
    );
    for &(index, kernel) in kernels {
        let name = format!("{TASK_PREFIX}{index}");
        let rewriter = Rewriter {
            kernel,
            home: Home::Ordinary,
            prefix: format!("kernel{index}_"),
            arguments: (".param", format!("{name}_param_0")),
        };
        let rewritten = rewriter.rewrite();
        let limit = match kernel
            .required_block
            .map_or(kernel.most_threads, kernel::product)
        {
            1024.. => String::new(),
            threads => format!(".maxntid {}, 1, 1\n", threads.next_multiple_of(32)),
        };
        _ = write!(
            text,
            "\n{}.visible .entry {name}(.param .align 16 .b8 {name}_param_0[1024], .param .u32 {name}_param_1)\n{limit}{{
{ARENA}.reg .b32 %v$thread;\n{}{marker}\n{}ret;\n}}\n",
            rewritten.definitions,
            frame::header(".param", &rewriter.arguments.1),
            rewriter.frame(&rewritten, 0)
        );
    }
    Ok(text)
}
