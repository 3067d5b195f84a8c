//! The resident kernel: choose a claim, run it until it ends or has to give way, and again.
//!
//! Every block runs the loop in [`run`]. One thread decides what the block does next, while the others
//! stand between two barriers, and then all do it. A *worker* chooses among its partition's queues. The
//! *front* block polls the host, starts submissions, and runs only brief ones itself. Both run items the
//! same way.
//!
//! | Files | Job |
//! |---|---|
//! | `claim`, `listen`, `front`, `decision` | Choose what to run: on a worker, from a broadcast, and on the front block |
//! | `item`, `chain`, `turn` | Go from step to step, by the general way and by short ones, until the turn ends |
//! | `ties`, `transfer`, `patch` | What a step does before and after its action |
//! | `tiles`, `children`, `control`, `port`, `cache` | The actions, other than one tile of a task |
//! | `arena`, `active`, `excerpt`, `cursor`, `step`, `prepared` | What the block has in shared memory |
//! | `fault` | What a thread does when its task fails |
//!
//! Registers and branches decide much of the shape of this code. Every task is inlined into the loop, so a
//! value that the loop keeps in a register is one fewer for each task.

mod active;
mod arena;
mod cache;
mod chain;
mod children;
mod claim;
mod control;
mod cursor;
mod decision;
mod excerpt;
pub mod fault;
mod front;
mod item;
mod listen;
mod patch;
mod port;
mod prepared;
mod step;
mod ties;
mod tiles;
mod transfer;
mod turn;

pub(crate) use arena::stage;
pub use arena::{from_stage, scheduler_bytes};

use crate::abi::Tasks;
use crate::protocol::Map;
use crate::protocol::board::Notice;
use crate::sys;
use arena::{CacheContents, arena, copy, decide, is_front, map};
use decision::{COPY, FINISH, IDLE, LEAVE, News, PREPARE, RUN};
use perennial_shared::STAGE_BYTES;
use perennial_shared::block::State;
use perennial_shared::hub::Launch;

/// The body of the resident kernel: loads this block's state, runs until the launch ends, and saves it.
///
/// # Safety
/// `launch` describes a live runtime whose plans were made for `T`. Each of its blocks runs this
/// once, on all threads, with [`scheduler_bytes`] and `T`'s scratch in its arena, and no earlier
/// launch is still running.
#[inline(always)]
pub unsafe fn run<T: Tasks>(launch: Launch) {
    // SAFETY: the caller promises a live runtime, whose memory the host keeps until this launch has ended.
    let map = unsafe { Map::new(launch) };
    let block = sys::block_idx_x();
    let arena = arena();
    // SAFETY: the host made a record for each block, and the caller promises an arena. This only forms
    // addresses.
    let (saved, state) = unsafe { (&raw mut (*map.record(block)).state, &raw mut (*arena).state) };
    // SAFETY: no other block touches this block's record or arena, and both are aligned to 16. Each thread
    // writes its own words, and the barrier in `decide` comes before any is read.
    unsafe {
        copy(saved.cast(), state.cast(), size_of::<State>());
        sys::each(2 * STAGE_BYTES as u32 / 4, |i| {
            stage().add(i as usize).write(0)
        });
    }
    decide(|arena| {
        arena.common.damaged = 0;
        arena.common.resident = 1;
        arena.launch = launch;
        arena.blank_board = 0;
        arena.stage_address = stage() as u64;
        arena.active.reset();
        arena.excerpt.forget();
        arena.cached = CacheContents::NOTHING;
        if block == launch.workers {
            front::begin(&map, arena);
        }
        0
    });

    // The shuffle changes nothing, but makes the assembler keep the index in a register. It would otherwise
    // read the special register again at each use, which is slow.
    let thread = sys::warp_shuffle_idx(sys::thread_idx_x(), sys::thread_idx_x());
    let (mut last, mut notice) = (News::None, Notice(0));
    loop {
        // After a quick start or a broadcast the block has its claim already, and skips the decision.
        let has_claim = if is_front() {
            front::await_news(&mut last, sys::thread_idx_x())
        } else {
            last == News::Waiting && listen::await_work(&mut last, &mut notice)
        };
        if !has_claim {
            let decision = sys::decide_and_gather(|| {
                // The end of a submission may be waiting for this, so it comes before the call.
                if last == News::Ended {
                    // SAFETY: the block's other threads stand at a barrier.
                    claim::end_item(unsafe { &mut *self::arena() });
                }
                consider(last, notice)
            });
            if decision != RUN {
                (last, notice) = (News::None, Notice(0));
                if decision == FINISH {
                    last = News::Ended;
                } else if decision == IDLE {
                    last = News::Waiting;
                } else if decision == COPY {
                    last = front::copy();
                } else if decision == LEAVE {
                    break;
                }
                if decision != PREPARE {
                    continue;
                }
                // SAFETY: `consider` has just handed the block a claim, and gave all its threads this
                // decision.
                unsafe { prepared::keep_item() };
            }
            // Only a claim that comes from a decision can have begun.
            cache::resume(sys::thread_idx_x());
        }
        // SAFETY: the block has just been handed a claim, and all its threads come
        // here. The caller promises that every plan was made for `T`.
        (last, notice) = (
            unsafe { item::run::<T>(thread, last == News::Ready) },
            Notice(0),
        );
    }
    // SAFETY: no other block touches this block's record, and the state was last written before the barrier
    // of the decision to leave. The end of the launch orders this copy before the next launch's.
    unsafe {
        let saved = &raw mut (*self::map().record(block)).state;
        copy(state.cast(), saved.cast(), size_of::<State>());
    }
}

/// Decides what the block does next, on one thread. It is not inlined, so that the registers which it needs
/// are not taken from the tasks.
#[inline(never)]
fn consider(last: News, notice: Notice) -> u32 {
    // SAFETY: `run` calls this only inside `decide_and_gather`, where the block's other threads stand at a
    // barrier.
    let (is_front, arena) = (is_front(), unsafe { &mut *arena() });
    if is_front {
        front::consider(arena, last)
    } else {
        claim::choose(&arena.map(), arena, last, notice)
    }
}
