//! The code around a rewritten kernel: which block and which thread each real thread plays.

use super::header::FIELDS;
use super::header::HEADER_BYTES;
use super::kernel::{is_whole_warps, product};
use super::rewrite::{Home, OWN, Rewriter, Rewritten};
use super::shape::small_reciprocal;
use super::{gate, meet};
use std::fmt::Write;

/// Sets the group that warp `%v$warp` is in, and that group's first block. The warp is idle, and leaves, if there is no
/// such group or block.
const FIND_GROUP: &str = "mul.lo.u32 %v$group, %v$warp, %v$by_warps;
shr.u32 %v$group, %v$group, 20;
mad.lo.u32 %v$block, %v$tile, %v$per_tile, %v$group;
setp.ge.u32 %v$idle, %v$group, %v$groups;
setp.ge.or.u32 %v$idle, %v$block, %v$blocks, %v$idle;
@%v$idle bra.uni $v_done;
";
/// Sets the thread's index in its group.
const FIND_INDEX: &str = "and.b32 %v$index, %v$thread, 31;
mad.lo.u32 %v$index, %v$warp, 32, %v$index;
mul.lo.u32 %v$n, %v$group, %v$width;
sub.u32 %v$index, %v$index, %v$n;
";

const ONE_GROUP: &str = "mov.u32 %v$group, 0;\nmov.u32 %v$groups, 1;\n";

/// The same where the hardware has done that.
const TAKE_OWN: &str = "mov.u32 %v$group, 0;
mov.u32 %v$block, %ctaid.x;
mov.u32 %v$thread, %tid.x;
mov.u32 %v$index, %v$thread;
";

/// Finds whether the group has a next block in the tile. That is done first, as other blocks may wait for this one's end.
const HAS_NEXT: &str = "add.u32 %v$next, %v$block, %v$groups;
mad.lo.u32 %v$n, %v$tile, %v$per_tile, %v$per_tile;
min.u32 %v$n, %v$n, %v$blocks;
setp.lt.u32 %v$has_next, %v$next, %v$n;
";
/// The same for a warp that plays every so many of the tile's, once `%v$next` is set.
const HAS_NEXT_WARP: &str = "mul.lo.u32 %v$n, %v$groups, %v$width;
shr.u32 %v$n, %v$n, 5;
setp.lt.u32 %v$has_next, %v$next, %v$n;
";
/// Goes on to the group's next block, once all its threads have left this one.
const NEXT_BLOCK: &str = "@!%v$has_next bra.uni $v_done;
mov.u32 %v$block, %v$next;
bar.sync %v$barrier, %v$width;
";
const ROUND: &str = "$v_round:\n.pragma \"nounroll\";\n";

/// Splits `%v$tid_x` into `x` and the rest, and then that into `y` and `z`. The assembler drops what the
/// kernel does not use.
fn split(name: &str, quotient: impl Fn(&str, &str, &str) -> String) -> String {
    let step = |(from, to): (&str, &str)| {
        let (whole, rest) = (format!("%v${name}_{from}"), format!("%v${name}_{to}"));
        let divide = quotient(&rest, &whole, from);
        format!(
            "{divide}mul.lo.u32 %v$n, {rest}, %v$n{name}_{from};\nsub.u32 {whole}, {whole}, %v$n;\n"
        )
    };
    [("x", "y"), ("y", "z")].map(step).concat()
}

/// Declares a register for each field of the header, and loads it from `base` in `space`.
pub(super) fn header(space: &str, base: &str) -> String {
    let load = |(index, names): (usize, &[&str])| {
        let names = Vec::from_iter(names.iter().map(|name| format!("%v${name}"))).join(", ");
        format!(
            ".reg .b32 {names};\nld{space}.v4.b32 {{{names}}}, [{base}+{}];\n",
            16 * index
        )
    };
    FIELDS.chunks(4).enumerate().map(load).collect()
}

impl Rewriter<'_> {
    /// A scope that runs this thread's part of the `rewritten` kernel.
    ///
    /// The [`header`] is loaded. The resident kernel has `threads` threads, and has set the registers of its hook.
    pub fn frame(&self, rewritten: &Rewritten, threads: u32) -> String {
        let (kernel, (space, base)) = (self.kernel, &self.arguments);
        let mut code = format!(
            "{{\n{OWN}.reg .b64 %v$wide, %v$variable<{}>;
.reg .pred %v$has_next;
.reg .b32 %v$next, %v$group, %v$block, %v$index, %v$barrier, %v$width, %v$shared, %v$tally, %v$word, %v$present, %v$crowd;
.reg .b32 %v$tid_x, %v$tid_y, %v$tid_z, %v$ctaid_x, %v$ctaid_y, %v$ctaid_z;
{}add.u32 %v$width, %v$threads, 31;
and.b32 %v$width, %v$width, -32;\n",
            kernel.variables.len() + 1,
            self.constants(),
        );
        for index in 0..kernel.variables.len() {
            _ = writeln!(
                code,
                "ld{space}.b64 %v$variable{index}, [{base}+{}];",
                HEADER_BYTES + 8 * index
            );
        }
        let (resources, block) = (self.resources(), self.block(rewritten, threads));
        if self.home == Home::Ordinary {
            return format!("{code}{TAKE_OWN}{resources}{block}}}\n");
        }
        let (open, share_out) = (gate::OPEN, self.share_out(threads));
        if kernel.has_free_warps() {
            // Each warp plays every so many of the tile's. No lane may begin the next while another waits for it to return.
            let gather = if kernel.traits.warps_may_miss {
                "bar.warp.sync -1;\n"
            } else {
                ""
            };
            _ = writeln!(
                code,
                "{ROUND}{share_out}add.u32 %v$next, %v$warp, {};
{HAS_NEXT_WARP}{resources}{block}{gather}@!%v$has_next bra.uni $v_done;
mov.u32 %v$warp, %v$next;
{open}bra.uni $v_round;",
                threads / 32
            );
        } else if kernel.traits.can_fail {
            code += &format!("{share_out}{resources}{block}");
        } else {
            code += &format!(
                "{share_out}{resources}{ROUND}{HAS_NEXT}{block}{NEXT_BLOCK}{open}bra.uni $v_round;\n"
            );
        }
        code + "$v_done:\n}\n"
    }

    /// The threads in a block, if the kernel was compiled for one size.
    fn known_threads(&self) -> Option<u32> {
        Some(product(self.kernel.required_block?).clamp(1, 1024))
    }

    /// Sets the fields of the header that are known already, so that the assembler can work with their values.
    fn constants(&self) -> String {
        self.known_threads().map_or_else(String::new, |threads| {
            let by_warps = small_reciprocal(threads.div_ceil(32));
            format!("mov.u32 %v$threads, {threads};\nmov.u32 %v$by_warps, {by_warps};\n")
        })
    }

    /// Gives each warp of the resident block's `threads` its part. Where there is room for only one group, the assembler is told
    /// so, as a barrier is quicker if its number is a constant.
    fn share_out(&self, threads: u32) -> String {
        let is_alone = |known: u32| 2 * known.next_multiple_of(32) > threads;
        match !self.kernel.has_free_warps() && self.known_threads().is_some_and(is_alone) {
            true => format!("{FIND_GROUP}{ONE_GROUP}{FIND_INDEX}"),
            false => format!("{FIND_GROUP}{FIND_INDEX}"),
        }
    }

    /// Gives the group its barriers and its shared memory, from the end of the real block's.
    fn resources(&self) -> String {
        let kernel = self.kernel;
        let mut code = format!(
            "mad.lo.u32 %v$barrier, %v$group, {}, 1;
mov.u32 %v$n, %dynamic_smem_size;
add.u32 %v$shared, %v$arena, %v$n;\n",
            kernel.barriers()
        );
        if kernel.traits.warps_may_miss {
            // A shift by 32 or more gives zero.
            code += "mov.u32 %v$n, %ntid.x;
mad.lo.s32 %v$shared, %v$n, -4, %v$shared;
mad.lo.u32 %v$word, %v$thread, 4, %v$shared;
and.b32 %v$n, %v$index, -32;
sub.u32 %v$n, %v$threads, %v$n;
shl.b32 %v$present, -1, %v$n;
not.b32 %v$present, %v$present;\n";
        }
        _ = writeln!(
            code,
            "and.b32 %v$shared, %v$shared, -{};
mad.lo.u32 %v$n, %v$group, %v$stride, %v$stride;
sub.u32 %v$shared, %v$shared, %v$n;",
            kernel.shared_align
        );
        code
    }

    /// Runs the thread's part of block `%v$block`.
    fn block(&self, Rewritten { opening, rest, .. }: &Rewritten, threads: u32) -> String {
        let (traits, mut code) = (&self.kernel.traits, self.indices() + "{\n" + opening);
        if self.home == Home::Resident {
            code += &format!("mov.u32 %v$crowd, {threads};\n{}", gate::GATE);
        }
        if traits.warps_may_miss {
            code += "st.volatile.shared.b32 [%v$word], 0;\nbar.warp.sync -1;\n";
        }
        if traits.barriers_may_miss {
            code += &meet::begin();
        }
        if !traits.needs_whole_warps && !self.kernel.required_block.is_some_and(is_whole_warps) {
            code += "setp.ge.u32 %v$p, %v$index, %v$threads;\n@%v$p bra $v_left;\n";
        }
        format!("{code}{rest}}}\n$v_left:\n{}", meet::leave(self.kernel))
    }

    /// Sets the thread's and the block's indices in three dimensions.
    fn indices(&self) -> String {
        let threads = match self.kernel.required_block {
            Some([_, 1, 1]) => "mov.u32 %v$tid_y, 0;\nmov.u32 %v$tid_z, 0;\n".into(),
            _ => split("tid", |to, from, axis| {
                format!("mul.lo.u32 {to}, {from}, %v$by_ntid_{axis};\nshr.u32 {to}, {to}, 20;\n")
            }),
        };
        let blocks = split("ctaid", |to, from, axis| {
            format!(
                "mul.wide.u32 %v$wide, {from}, %v$by_nctaid_{axis};\nshr.u64 %v$wide, %v$wide, %v$shift_{axis};\ncvt.u32.u64 {to}, %v$wide;\n"
            )
        });
        format!("mov.u32 %v$tid_x, %v$index;\n{threads}mov.u32 %v$ctaid_x, %v$block;\n{blocks}")
    }
}
