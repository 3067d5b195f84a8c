//! The PTX that natural tasks become. `make ptxas` checks the same module's SASS for local memory and
//! parted warps.

use perennial_ptx::{TASK_PREFIX, items, statements};

const PTX: &str = include_str!(env!("PERENNIAL_PTX_NUMERICS"));

/// The opcodes of the ordinary kernel of the task `name`, in order.
fn opcodes(name: &str) -> Vec<&'static str> {
    let (_, list) = include_str!("tasks.rs").split_once("NUMERICS:").unwrap();
    let index = list
        .split(',')
        .position(|task| task.trim() == name)
        .unwrap();
    let kernel = format!("{TASK_PREFIX}{}", index + 1);
    let mut kernels = items(PTX).filter_map(|item| item.kernel());
    let (_, body) = kernels.find(|(name, _)| *name == kernel).unwrap();
    statements(body)
        .map(|statement| statement.opcode())
        .collect()
}

fn count(opcodes: &[&str], starts: &[&str]) -> usize {
    let matches = |opcode: &&&str| starts.iter().any(|start| opcode.starts_with(start));
    opcodes.iter().filter(matches).count()
}

/// The most instructions of that kind that have no branch between them.
fn together(name: &str, starts: &[&str]) -> usize {
    let opcodes = opcodes(name);
    let runs = opcodes.split(|opcode| opcode.starts_with("bra"));
    runs.map(|run| count(run, starts)).max().unwrap()
}

#[test]
fn a_large_element_moves_16_bytes_at_a_time() {
    assert_eq!(count(&opcodes("reverse"), &["ld.b8", "st.b8"]), 0);
    assert_eq!(together("reverse", &["ld.v4.b32", "ld.v2.b64"]), 8);
    assert_eq!(together("reverse", &["st.v4.b32", "st.v2.b64"]), 8);
}

#[test]
fn nothing_of_core_and_no_closure_is_out_of_line() {
    let functions = items(PTX).filter(|item| item.head.has(".func"));
    for name in functions.filter_map(|item| item.head.declared_name()) {
        let is_ours = name.contains("perennial_") && !name.starts_with("_RNC");
        assert!(is_ours || name == "memcmp", "{name}");
    }
    assert_eq!(count(&opcodes("risky"), &["ld.local", "st.local"]), 0);
}

#[test]
fn the_loads_of_a_row_are_under_way_together() {
    assert_eq!(together("layer", &["ld.b32"]), 16);
    assert_eq!(together("pairs", &["ld.cs.v4"]), 8);
    assert_eq!(together("pairs", &["ld.L1::no_allocate.L2::cache_hint"]), 8);
}

#[test]
fn narrow_numbers_use_the_hardware() {
    assert_eq!(count(&opcodes("gemm<bf16>"), &["mma"]), 8);
    assert_ne!(count(&opcodes("convert"), &["cvt.rn.bf16x2"]), 0);
}
