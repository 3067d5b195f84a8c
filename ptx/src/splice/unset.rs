//! Gives a value to the registers that a kernel may leave unset.
//!
//! Triton loads under a predicate into registers that it has not set. The assembler has to keep what such a
//! register held before, which in the resident kernel is its value from the last step. So it would take those
//! registers from all other kernels and tasks, for good.

use super::code::Line;
use super::variable::element_size;
use std::collections::BTreeSet;

/// The registers that `lines` set under a predicate.
pub(super) fn predicated(lines: &[Line]) -> BTreeSet<&str> {
    let lines = lines.iter().filter(|line| !line.predicate.is_empty());
    lines.flat_map(Line::results).collect()
}

/// Code that zeroes those of `registers` that `line` declares.
pub(super) fn zero(line: &Line, registers: &BTreeSet<&str>) -> String {
    let declaration = line.operands.join(",");
    let (kind, names) = (declaration.split_once(char::is_whitespace)).unwrap_or_default();
    let kind = match (&*line.opcode, element_size(kind)) {
        (".reg", Some(bytes @ 2..=8)) => format!("b{}", 8 * bytes),
        (".reg", None) if kind == ".pred" => "pred".into(),
        _ => return String::new(),
    };
    let is_declared = |register: &&&str| names.split(',').any(|name| covers(name.trim(), register));
    let zero = |register| format!("mov.{kind} {register}, 0;\n");
    registers.iter().filter(is_declared).map(zero).collect()
}

/// Whether `name`, which may stand for several as `%r<4>` does, is that of `register`.
fn covers(name: &str, register: &str) -> bool {
    let Some((stem, count)) = name.strip_suffix('>').and_then(|name| name.split_once('<')) else {
        return name == register;
    };
    let index = register.strip_prefix(stem).map(str::parse::<u32>);
    matches!((index, count.parse()), (Some(Ok(index)), Ok(count)) if index < count)
}

#[cfg(test)]
mod tests {
    use super::super::code::lines;
    use super::*;

    #[test]
    fn only_the_declared_registers_that_a_predicate_guards_are_zeroed() {
        let body = ".reg .pred %p<2>; .reg .b32 \t%r<3>, own; .reg .f64 %rd<2>; .reg .v2 .b32 pair;
mov.u32 %r0, 1;
@%p0 ld.shared.v2.b32 {%r1, own}, [%r0];
@%p0 st.shared.b32 [%r2], %r2;
@!%p0 ld.shared.f64 %rd1, [%r0];
@%p0 setp.eq.u32 %p1, %r0, 0;
@%p0 ld.shared.v2.b32 pair, [%r0];
{ .reg .b32 %r3; @%p0 mov.u32 %r3, 1; }";
        let lines = lines(body, Vec::new(), |_| false).unwrap();
        let registers = predicated(&lines);
        assert_eq!(
            Vec::from_iter(lines[..5].iter().map(|line| zero(line, &registers))),
            [
                "mov.pred %p1, 0;\n",
                "mov.b32 %r1, 0;\nmov.b32 own, 0;\n",
                "mov.b64 %rd1, 0;\n",
                "",
                ""
            ]
        );
    }
}
