//! Damaged kernels are refused or spliced, and never cause a panic.

use perennial_ptx::splice::{self, Header, Kernel, Shape, Source};
use perennial_ptx::{tokens, whole_items};

/// As much of a module as splicing looks at.
const MODULE: &str = ".version 7.0\n.target sm_70\n.address_size 64
.visible .func perennial_kernel_failed() { ret; }
.visible .entry perennial_resident() {\n// perennial.kernels %r1 32 8 %r2 %r3 %rd1 %r4 %r5\nret;\n}";

/// A kernel with one of everything that is rewritten.
const KERNEL: &str = r#".version 8.0
.target sm_80, debug
.address_size 64
.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);
.global .align 1 .b8 $str[3] = {104, 105};
.const .align 4 .f32 taps[2] = {0f3F800000, 1.5};
.global .align 8 .u64 chosen = generic(taps)+4;
.extern .shared .align 16 .b8 dynamic[];
.func (.param .b32 result) helper(.param .b32 value) {
    .reg .b32 %r<2>;
    .shared .align 4 .b8 own[64];
    mov.u32 %r0, %tid.y;
    st.shared.u32 [own+4], %r0;
    bar.sync 0;
    st.param.b32 [result], %r0;
    ret;
}
.visible .entry kernel(.param .u64 .ptr .global .align 1 out, .param .align 8 .b8 large[400], .param .u8 flag)
.reqntid 64, 2
{
    .reg .pred %p<2>; .reg .b32 %r<4>; .reg .b64 %rd<3>;
    .loc 1 2 3
    ld.param.u64 %rd0, [out]; /* comment */
    mov.b64 %rd1, large;
    ld.param.u32 %r0, [%rd1+-4];
    ld.const.f32 %r1, [taps+4];
    ld.global.nc.u64 %rd2, [chosen];
    mov.u32 %r2, dynamic;
    { .reg .b32 taps; mov.u32 taps, %nctaid.z; }
$again:
    @%p0 shfl.sync.bfly.b32 %r1|%p1, %r1, 1, 31, -1;
    bar.red.and.pred %p0, 0, !%p1;
    mov.u32 %r3, 2;
    bar.sync %r3, 64;
    { .param .b32 a; .param .b32 b; call.uni (b), helper, (a); }
    @!%p1 bra $again;
    cvta.global.u64 %rd2, $str;
    ret;
}
.entry failing() {
    .reg .pred %p; .reg .b64 %rd;
    @%p call __assertfail, (%rd, %rd, 1, %rd, 1);
    bar.sync 0;
    @%p trap;
}
.file 1 "a;{.cu"
"#;

/// Whether `text` had a kernel that could be spliced.
fn try_all(text: &str) -> bool {
    let Ok(source) = Source::read(text) else {
        return false;
    };
    let kernels = Vec::from_iter(
        source
            .kernels()
            .filter_map(|name| Kernel::of(&source, name).ok()),
    );
    let shape = Shape {
        grid: [3, 2, 1],
        block: [64, 2, 1],
        dynamic_bytes: 100,
        resident_threads: 256,
        workers: 4,
        shared_room: 1 << 16,
    };
    let ragged = Vec::from_iter(kernels.iter().filter_map(Kernel::with_ragged_warps));
    for kernel in kernels.iter().chain(&ragged) {
        _ = Header::new(kernel, 0, shape, None).map(|header| header.shared_bytes(kernel, 256));
        splice::resident(MODULE, 256, &[kernel]).unwrap();
        splice::ordinary(MODULE, &[(1, kernel)], "").unwrap();
    }
    !kernels.is_empty()
}

#[test]
fn the_whole_kernel_is_spliced() {
    let kernel = Kernel::of(&Source::read(KERNEL).unwrap(), "kernel").unwrap();
    let variables = Vec::from_iter(kernel.variables.iter().map(|variable| &*variable.name));
    assert_eq!(
        (variables, kernel.required_block),
        (vec!["taps", "chosen"], Some([64, 2, 1]))
    );
    let places = kernel.parameters.iter().map(|parameter| {
        (
            parameter.offset - splice::HEADER_BYTES,
            parameter.is_by_address,
        )
    });
    assert_eq!(
        Vec::from_iter(places),
        [(16, false), (24, true), (32, false)]
    );
    let ptx = splice::resident(MODULE, 256, &[&kernel]).unwrap();
    assert!(ptx.starts_with(".version 8.0\n.target sm_80\n"));
    assert!(whole_items(&ptx).is_ok());
    assert!(ptx.contains("mov.b32 %r1, 0;") && !ptx.contains("mov.b32 %r2, 0;"));
    for gone in ["%tid.y", "%nctaid", ".nc", "ld.const", "bar.sync 0", ".loc"] {
        assert!(!ptx.contains(gone), "{gone}");
    }
}

#[test]
fn a_variable_cannot_start_with_an_address_in_shared_memory() {
    let source = Source::read(&KERNEL.replace("generic(taps)", "generic(dynamic)")).unwrap();
    let why = Kernel::of(&source, "kernel").unwrap_err();
    assert!(why.contains("`dynamic`, which is in shared"), "{why}");
}

#[test]
fn no_damage_causes_a_panic() {
    let all = Vec::from_iter(tokens(KERNEL));
    let strange = [
        "",
        "{",
        "}",
        "(",
        ")",
        "[",
        "]",
        ";",
        ",",
        "\"",
        "/*",
        "@",
        "-",
        "+",
        "=",
        "é",
        "0",
        "0f",
        "0x",
        "99999999999999999999",
        "4294967295",
        "call",
        "bar.red",
        "exit",
    ];
    let (mut random, mut spliced) = (fastrand::Rng::with_seed(17), 0);
    let rounds = std::env::var("PERENNIAL_FUZZ").map_or(1000, |rounds| rounds.parse().unwrap());
    for _ in 0..rounds {
        let mut damaged = all.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..damaged.len());
            match random.u32(..5) {
                0 => damaged[at] = all[random.usize(..all.len())],
                1 => damaged[at] = strange[random.usize(..strange.len())],
                2 => damaged.insert(at, strange[random.usize(..strange.len())]),
                3 => damaged[at] = damaged[at].get(..random.usize(..8)).unwrap_or(""),
                _ => _ = damaged.drain(at..(at + random.usize(..12)).min(damaged.len())),
            }
        }
        let text = damaged.concat();
        spliced += usize::from(
            std::panic::catch_unwind(|| try_all(&text)).unwrap_or_else(|_| panic!("{text}")),
        );
    }
    assert!(
        spliced > rounds / 10 && spliced < rounds,
        "{spliced} of {rounds} came through"
    );
}
