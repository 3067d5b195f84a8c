//! Lets a kernel begin before its step's wait is over.
//!
//! A kernel's *opening* reads its parameters and works out its indices, which needs nothing from other blocks. So the
//! worker may hand its wait for counters to the kernel, which makes it at a *gate* after that. `sys::Gate`, in the
//! device crate, has the operands.

use super::code::Line;
use super::kernel::Kernel;

/// Instructions that only set a register, and cannot fault. They may run on a thread that plays no part.
const HARMLESS: &str = "abs add and bfe bfi createpolicy cvt cvta div fma griddepcontrol lop3 mad max min mov mul \
    neg not or prmt rem selp setp shf shl shr sub xor";
/// The starts of the names of registers that change with time.
const CLOCKS: [&str; 3] = ["%clock", "%globaltimer", "%pm"];

/// The gate. All threads of the resident block come to its one barrier, which is the worker's, and turn
/// back together if any counter has not come. The vote shows the assembler that they do.
///
/// The load is the acquire of the protocol's rule 5, at GPU scope. It pairs with `Counter::signal`.
pub(super) const GATE: &str = "setp.eq.u32 %v$p, %v$tries, 0;
@%v$p bra.uni $v_through;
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
bar.red.and.pred %v$p, 0, %v$p;
@!%v$p mov.u32 %v$refused, 1;
@!%v$p bra.uni $v_done;
@%v$idle bra.uni $v_done;
$v_through:
";

/// Opens the gate for the tile's next block. Setting all its operands frees their registers while the kernel runs.
pub(super) const OPEN: &str =
    "mov.u32 %v$tries, 0;\nmov.u64 %v$counter, 0;\nmov.u32 %v$target, 0;\n";

impl Kernel {
    /// How many of its first lines are its opening.
    pub(super) fn opening(&self) -> usize {
        let lines = &self.functions[0].lines;
        let is_parameter = |word: &str| self.parameters.iter().any(|one| one.variable.name == word);
        let is_harmless = |line: &&Line| match line.opcode.strip_suffix(':') {
            Some(label) => !(lines.iter()).any(|other| other.words().any(|word| word == label)),
            None if line.mnemonic() == "ld" => line.has("param") && line.words().any(is_parameter),
            None => {
                let is_clock = |word: &str| CLOCKS.iter().any(|clock| word.starts_with(clock));
                // A carry is not to be kept across the gate.
                let is_listed =
                    HARMLESS.split(' ').any(|name| name == line.mnemonic()) && !line.has("cc");
                line.declares(&["reg", "local"]) || is_listed && !line.words().any(is_clock)
            }
        };
        lines.iter().take_while(is_harmless).count()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Source;
    use super::*;

    /// The opcode of the first line of `body` that has to wait.
    fn first_to_wait(body: &str) -> String {
        let text = format!(
            ".version 8.0\n.target sm_80\n.address_size 64
.entry kernel(.param .u64 out, .param .align 8 .b8 table[64]) {{
.reg .pred %p; .reg .b32 %r; .reg .b64 %rd;
$unused: ld.param.u64 %rd, [out]; mov.u32 %r, %tid.x; setp.eq.u32 %p, %r, 0;\n{body}\nret;\n}}"
        );
        let kernel = Kernel::of(&Source::read(&text).unwrap(), "kernel").unwrap();
        kernel.functions[0].lines[kernel.opening()].opcode.clone()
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
            assert_eq!(first_to_wait(body), first, "{body}");
        }
    }
}
