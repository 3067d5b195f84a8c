//! Lets a kernel begin before its step's wait is over.
//!
//! A kernel's *opening* reads its parameters and works out its indices, which needs nothing from other blocks. So the
//! worker may hand its wait for counters to the kernel, which makes it at a *gate* after that. `sys::Gate`, in the
//! device crate, has the operands.

use super::code::Line;
use super::kernel::Kernel;
use crate::words;
use std::collections::BTreeSet;

/// Instructions that only set a register, and cannot fault. They may run on a thread that plays no part.
const HARMLESS: &str = "abs add and bfe bfi createpolicy cvt cvta div fma griddepcontrol lop3 mad max min mov mul \
    neg not or prmt rem selp setp shf shl shr sub xor";
/// The starts of the names of registers that change with time.
const CLOCKS: [&str; 3] = ["%clock", "%globaltimer", "%pm"];
/// The most loads whose addresses are worked out before a gate. Each holds two registers meanwhile.
const EARLY_LOADS: usize = 16;

/// The gate. All warps that have a part in the tile come to it, and turn back together if any counter has not come. The vote
/// shows the assembler that they do. It borrows the first group's barrier, as no group has begun.
///
/// The load is the acquire of the protocol's rule 5, at GPU scope. It pairs with `Counter::signal`.
pub(super) const GATE: &str = "setp.eq.u32 %v$p, %v$tries, 0;
@%v$p bra.uni $v_through;
mul.lo.u32 %v$n, %v$tile, %v$per_tile;
sub.u32 %v$n, %v$blocks, %v$n;
min.u32 %v$n, %v$n, %v$groups;
mul.lo.u32 %v$n, %v$n, %v$width;
min.u32 %v$crowd, %v$n, %v$crowd;
setp.eq.u64 %v$p, %v$counter, 0;
@%v$p bra $v_polled;
$v_poll:
.pragma \"nounroll\";
ld.acquire.gpu.global.u64 %v$wide, [%v$counter];
cvt.u32.u64 %v$n, %v$wide;
sub.u32 %v$n, %v$target, %v$n;
setp.le.s32 %v$p, %v$n, 0;
sub.u32 %v$tries, %v$tries, 1;
setp.ne.and.u32 %v$again, %v$tries, 0, !%v$p;
@%v$again bra $v_poll;
$v_polled:
vote.sync.all.pred %v$p, %v$p, -1;
bar.red.and.pred %v$p, 1, %v$crowd, %v$p;
@!%v$p mov.u32 %v$refused, 1;
@!%v$p bra.uni $v_done;
$v_through:
";

/// Opens the gate for the tile's next block. Setting all its operands frees their registers while the kernel runs.
pub(super) const OPEN: &str =
    "mov.u32 %v$tries, 0;\nmov.u64 %v$counter, 0;\nmov.u32 %v$target, 0;\n";

impl Kernel {
    /// Whether `line` of its own body may run before the gate.
    fn is_harmless(&self, line: &Line) -> bool {
        let lines = &self.functions[0].lines;
        let is_parameter = |word: &str| self.parameters.iter().any(|one| one.variable.name == word);
        match line.opcode.strip_suffix(':') {
            Some(label) => !(lines.iter()).any(|other| other.words().any(|word| word == label)),
            None if line.mnemonic() == "ld" => line.has("param") && line.words().any(is_parameter),
            None => {
                let is_clock = |word: &str| CLOCKS.iter().any(|clock| word.starts_with(clock));
                // A carry is not to be kept across the gate.
                let is_listed =
                    HARMLESS.split(' ').any(|name| name == line.mnemonic()) && !line.has("cc");
                line.declares(&["reg", "local"]) || is_listed && !line.words().any(is_clock)
            }
        }
    }

    /// How many of its first lines are its opening.
    pub(super) fn opening(&self) -> usize {
        let lines = self.functions[0].lines.iter();
        lines.take_while(|line| self.is_harmless(line)).count()
    }

    /// The lines from its opening to the last of its first loads, each with whether it has to wait. One that needs none
    /// of the loads, such as a later one's address, does not.
    pub(super) fn first_loads(&self) -> Vec<(&Line, bool)> {
        let lines = &self.functions[0].lines[self.opening()..];
        let is_load = |line: &Line| line.mnemonic() == "ld" && line.has("global");
        let is_instruction = |line: &Line| !line.is_label() && !line.opcode.starts_with('.');
        let is_in_run =
            |line: &&Line| is_load(line) || is_instruction(line) && self.is_harmless(line);
        let run = lines.iter().take_while(is_in_run).zip(1..);
        let loads = run.filter(|(line, _)| is_load(line)).take(EARLY_LOADS);
        let count = loads.last().map_or(0, |(_, count)| count);
        // What the lines that wait have set, and have used in any way.
        let (mut set, mut used) = (BTreeSet::new(), BTreeSet::new());
        Vec::from_iter(lines[..count].iter().map(|line| {
            let named = || line.words().chain(words(&line.predicate)).map(register);
            let waits = is_load(line)
                || named().any(|name| set.contains(name))
                || line.results().any(|name| used.contains(register(name)));
            if waits {
                set.extend(line.results().map(register));
                used.extend(named());
            }
            (line, waits)
        }))
    }
}

/// The register that `word` names, or names an element of.
fn register(word: &str) -> &str {
    word.split('.').next().unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::super::Source;
    use super::*;

    fn kernel(body: &str) -> Kernel {
        let text = format!(
            ".version 8.0\n.target sm_80\n.address_size 64
.entry kernel(.param .u64 out, .param .align 8 .b8 table[64]) {{
.reg .pred %p; .reg .b32 %r; .reg .b64 %rd;
$unused: ld.param.u64 %rd, [out]; mov.u32 %r, %tid.x; setp.eq.u32 %p, %r, 0;\n{body}\nret;\n}}"
        );
        Kernel::of(&Source::read(&text).unwrap(), "kernel").unwrap()
    }

    #[test]
    fn an_opening_ends_at_the_first_line_that_others_could_tell_from_a_later_one() {
        for (body, first) in [
            ("ld.param.u32 %r, [table+4];", "ret"),
            ("ld.global.u32 %r, [%rd];", "ld.global.u32"),
            ("@%p st.shared.u32 [%rd], %r;", "st.shared.u32"),
            (
                "mov.b64 %rd, table; ld.param.u32 %r, [%rd];",
                "ld.param.u32",
            ),
            ("mov.u64 %rd, %globaltimer;", "mov.u64"),
            ("@%p bra $end; $end:", "bra"),
            ("$top: add.u32 %r, %r, 1; @%p bra $top;", "$K$top:"),
            ("{ .reg .b32 %own; mov.u32 %own, 1; }", "{"),
            ("bar.sync 0;", "bar.sync"),
            ("add.cc.u32 %r, %r, 1; addc.u32 %r, %r, 0;", "add.cc.u32"),
        ] {
            let kernel = kernel(body);
            assert_eq!(
                kernel.functions[0].lines[kernel.opening()].opcode,
                first,
                "{body}"
            );
        }
    }

    #[test]
    fn only_what_needs_a_load_waits_with_it() {
        for (between, wanted) in [
            ("add.u64 %b, %rd, 4; setp.eq.u64 %q, %b, 0;", "w..w"),
            ("add.u32 %s, %a, 1; mov.u32 %t, %s; mov.u32 %u, 1;", "www.w"),
            ("mov.u32 %a, 0;", "www"),
            ("add.u64 %rd, %rd, 4; mov.u64 %b, %rd;", "wwww"),
            ("setp.eq.u32 %p, %r, 1;", "www"),
            ("setp.eq.u32 %q, %a, 0; @%q mov.u32 %s, 1;", "wwww"),
            ("mov.u32 %v.x, %a; mov.v2.u32 %w, %v;", "wwww"),
            ("bar.sync 0; mov.u32 %s, 1;", "w"),
            ("@%p bra $on; mov.u32 %s, 1; $on:", "w"),
            (".reg .b32 %s;", "w"),
        ] {
            let loads = format!("@%p ld.global.u32 %a, [%rd]; {between} ld.global.u32 %z, [%b];");
            let kernel = kernel(&(loads + "mov.u32 %y, 1;"));
            let mark = |(_, waits)| if waits { 'w' } else { '.' };
            let found = String::from_iter(kernel.first_loads().into_iter().map(mark));
            assert_eq!(found, wanted, "{between}");
        }
    }
}
