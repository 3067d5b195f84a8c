//! The runtime: submitting, failing, and the ways in which resident kernels hang.

#[path = "../common/mod.rs"]
mod common;

mod allocator;
#[cfg(feature = "cuda")]
mod captures;
#[cfg(feature = "cuda")]
mod code;
mod failures;
#[cfg(feature = "cuda")]
mod foreign;
mod hazards;
#[cfg(feature = "cuda")]
mod hungry;
mod kinds;
#[cfg(feature = "cuda")]
mod knocks;
mod learning;
#[cfg(feature = "cuda")]
mod mappings;
mod moves;
#[cfg(feature = "cuda")]
mod neighbours;
mod processes;
mod replays;
mod rig;
#[cfg(feature = "cuda")]
mod routine;
#[path = "../../examples/tasks/diamond.rs"]
mod small;
mod soak;
#[cfg(feature = "cuda")]
mod stages;
mod submitting;
mod tasks;
mod transfers;
mod turns;
mod views;
