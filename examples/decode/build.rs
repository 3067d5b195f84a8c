//! Compiles the tasks to PTX.

fn main() {
    // One large block on each multiprocessor keeps the most loads of weights in flight. From `sm_80` on, those
    // can leave the L2 cache to the rest.
    perennial_build::Module::new("src/tasks.rs")
        .name("DECODE")
        .uses("perennial-tasks")
        .target("sm_80")
        .threads(512)
        .max_registers(128)
        .build();
}
