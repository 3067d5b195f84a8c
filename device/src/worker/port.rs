//! The device's ends of mailboxes and output rings (rule 10).

use super::arena::stage_address;
use super::fault;
use super::step::StepRef;
use super::turn::Turn;
use crate::protocol::channel::Channel;
use crate::sys::{self, Word};
use perennial_shared::link;
use perennial_shared::program::{Port, action};

/// Runs a `RECEIVE` or a `SEND`, and says whether it could be done yet.
#[inline(always)]
pub(super) fn run(step: StepRef, turn: &Turn) -> bool {
    let port: Port = step.operands();
    // SAFETY: the plan keeps the channel and the two words of its place alive, and steps that share
    // a place are ordered like writers of one buffer.
    let (channel, place) = unsafe {
        (
            Channel::at(port.channel),
            [Word::at(port.place), Word::at(port.place + 8)],
        )
    };
    let mut closed = false;
    // The second try is for a value that came just before the host closed the channel.
    loop {
        let done = if step.action() == action::RECEIVE {
            receive(port, channel, place[0])
        } else {
            send(port, channel, place)
        };
        if done {
            return true;
        }
        if closed {
            turn.set_position(step.head().place, 0);
            fault::refuse(link::fault::CLOSED, 0, 0);
        }
        closed = sys::decide(|| channel.is_closed().into()) != 0;
        if !closed {
            return false;
        }
    }
}

/// Copies the mailbox to the buffer, and says whether that gave a whole value, and a new one if the step
/// wants that. `seen` has the last version that was received.
#[inline(always)]
fn receive(port: Port, channel: Channel, seen: Word) -> bool {
    let versions = stage_address() as *mut u32;
    sys::rounds(port.words, |first| {
        let i = first + sys::thread_idx_x();
        if i >= port.words {
            return;
        }
        // SAFETY: the planner checked that the mailbox and the buffer have `port.words` words. The runtime
        // makes no mailbox that is larger than the stage, which no task is using. The step is the buffer's
        // writer, so nothing reads a torn value before a later try mends it.
        unsafe {
            let (version, data) = channel.peek(i);
            versions.add(i as usize).write(version);
            (port.buffer as *mut u32).add(i as usize).write(data);
        }
    });
    sys::decide(|| {
        // SAFETY: the loop above wrote that many words, before the first barrier of this `decide`.
        let versions = unsafe { core::slice::from_raw_parts(versions, port.words as usize) };
        let version = versions.first().copied().unwrap_or(0);
        let is_new = port.setting == 0 || u64::from(version) != seen.load_relaxed_gpu();
        let done = is_new && versions.iter().all(|&other| other == version);
        if done {
            seen.store_relaxed_gpu(version.into());
        }
        done.into()
    }) != 0
}

/// Appends the buffer to the ring if there is room, and says whether there was. `sent` and `taken` are the
/// device's own copies of the ring's counts.
#[inline(always)]
fn send(port: Port, channel: Channel, [sent, taken]: [Word; 2]) -> bool {
    let count = sent.load_relaxed_gpu();
    let has_room = port.is_lossy != 0
        || sys::decide(|| {
            // The host's count is asked for only when the one last seen would leave no room.
            if count - taken.load_relaxed_gpu() >= port.setting.into() {
                taken.store_relaxed_gpu(channel.taken());
            }
            (count - taken.load_relaxed_gpu() < port.setting.into()).into()
        }) != 0;
    if has_room {
        let entry = channel.entry(count, port.setting, port.words);
        // SAFETY: the buffer and the entry have that many words. The host has finished with the entry, or
        // else the ring is lossy, and both sides use atomics.
        sys::each(port.words, |i| unsafe {
            let data = (port.buffer as *const u32).add(i as usize).read();
            if port.is_lossy != 0 {
                channel.overwrite(count, [port.setting, port.words], i, data);
            } else {
                entry.add(i as usize).write(data);
            }
        });
        sys::decide(|| {
            channel.set_sent(count + 1);
            sent.store_relaxed_gpu(count + 1);
            0
        });
    }
    has_room
}
