//! Checks a finished image for what the device takes on trust. Debug builds do that for every plan.
//!
//! It reads only the bytes, so it shares no mistake with the passes that wrote them.

use super::emit::suits_gate;
use super::steps::Decoded;
use super::{Program, Target};
use perennial_shared::block::status;
use perennial_shared::program::{
    BANK_PARAMETERS, Before, Control, Frame, Header, Hop, Mark, Piece, Pieces, Signal, Step, Tiles,
    Transfer, action, flag, patch,
};
use perennial_shared::view::Pool;
use perennial_shared::{DEPTH, EXCERPT_BYTES, STAGE_BYTES};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// What is wrong, if anything is.
type Checked<T = ()> = Result<T, &'static str>;

fn require(condition: bool, problem: &'static str) -> Checked {
    condition.then_some(()).ok_or(problem)
}

/// A word of the bank that some items tell and others wait for: a counter, or a tagged slot.
#[derive(Default)]
struct Word {
    /// How many items tell it in each epoch, how many have yet to, and the last that was found to.
    tellers: u32,
    left: u32,
    last_teller: Option<usize>,
    waiting: Vec<usize>,
}

/// What an item does with a word in each epoch.
enum Event {
    Tell(u64),
    /// A step waits for so many tellers, of this epoch or an earlier one.
    Await {
        step: usize,
        word: u64,
        tellers: u32,
        is_earlier: bool,
    },
}

struct Checker<'a> {
    program: &'a Program,
    target: &'a Target,
    header: Header,
    words: FxHashMap<u64, Word>,
    /// By item.
    events: Vec<Vec<Event>>,
    last_steps: Vec<Decoded>,
    /// The counters that are awaited outside all loops and arms, and so in every submission.
    awaited: FxHashSet<u64>,
    /// The offset of the step that is being looked at.
    at: usize,
}

/// Says what is wrong with `program`, unless all this holds:
///
/// - every step is whole, and its jumps, patches, counters, slots, pools and pieces stay where they belong;
/// - every counter gets as many signals as its waits expect, and every word that is received is sent;
/// - blocks that draw the items in their order come to the end of them all;
/// - if it is said to have one end, every other item leads to that.
pub(super) fn validate(program: &Program, target: &Target) -> Result<(), String> {
    let header = program.read(0).ok_or("at byte 0, there is no header")?;
    let (words, events, last_steps, awaited) = Default::default();
    let mut checker = Checker {
        program,
        target,
        header,
        words,
        events,
        last_steps,
        awaited,
        at: 0,
    };
    let checked = checker.queues().and_then(|queues| checker.rehearse(queues));
    let checked = checked.and_then(|()| checker.one_end());
    checked.map_err(|problem| format!("at byte {}, {problem}", checker.at))
}

impl Checker<'_> {
    /// Checks every item. For each queue it gives the numbers of its items, and how many blocks draw them.
    fn queues(&mut self) -> Checked<Vec<(Range<usize>, usize)>> {
        let Self {
            program,
            target,
            header,
            ..
        } = *self;
        let is_inside = |&at| {
            program
                .read::<u64>(at)
                .is_some_and(|to| to < program.image.len() as u64)
        };
        require(
            program.relocations.iter().all(is_inside),
            "a constant is outside the image",
        )?;
        let mut queues = Vec::new();
        for queue in header.queues.iter().take(header.queue_count as usize) {
            let partition = target.partitions.get(queue.partition as usize);
            let blocks = partition.ok_or("a queue has no partition")?.blocks.len();
            let starts = program.list::<u32>(&mut (queue.table as usize), queue.items);
            let first = self.events.len();
            for start in starts.ok_or("a queue's table is outside the image")? {
                self.item(start as usize)?;
            }
            queues.push((first..self.events.len(), blocks.max(1)));
        }
        let sizes = (header.items as usize, header.bank_bytes as usize);
        require(
            sizes == (self.events.len(), program.bank_bytes),
            "the header has the wrong sizes",
        )?;
        Ok(queues)
    }

    /// Goes through the item at `next`: through all its arms, and each copy of a loop's body.
    fn item(&mut self, mut next: usize) -> Checked {
        self.events.push(Vec::new());
        let (mut steps, mut jumps, mut scopes, mut is_last) =
            (Vec::new(), Vec::new(), Vec::new(), false);
        while !is_last {
            self.at = next;
            steps.push(next as u32);
            let decoded = self
                .program
                .step(next)
                .ok_or("the lists do not fill the step")?;
            self.step(&decoded, scopes.last() == Some(&0))?;
            let Step { head, frame } = decoded.step;
            (next, is_last) = (
                next + frame.hop.size() as usize,
                frame.after.0 & flag::LAST != 0,
            );
            let waits = decoded.waits.iter().filter(|_| scopes.is_empty());
            self.awaited.extend(waits.map(|wait| wait.counter));
            self.last_steps.extend(is_last.then_some(decoded));
            require(
                next + EXCERPT_BYTES <= self.program.image.len(),
                "an excerpt could pass the image's end",
            )?;
            if (action::ENTER..=action::EXIT).contains(&head.action) {
                let control: Control = self.arguments()?;
                if control.tally != 0 {
                    self.in_bank(control.tally, 8, 8)?;
                }
                match head.action {
                    action::ENTER => scopes.push(control.arm),
                    action::EXIT => {
                        require(scopes.pop() == Some(control.arm), "an exit has no entry")?
                    }
                    action::NEXT => jumps.push((self.at, control.other)),
                    _ => {}
                }
                require(scopes.len() <= DEPTH, "loops and arms are nested too deep")?;
                jumps.extend((!is_last).then_some((self.at, control.target)));
            }
        }
        require(scopes.is_empty(), "the item ends inside a loop or an arm")?;
        jumps.into_iter().try_for_each(|(from, to)| {
            self.at = from;
            require(
                steps.binary_search(&to).is_ok(),
                "a jump leads to no step of its item",
            )
        })
    }

    fn step(&mut self, decoded: &Decoded, is_in_loop: bool) -> Checked {
        let Step { head, frame } = decoded.step;
        require(
            head.place == self.at as u32 | status::RUNNING,
            "no step starts",
        )?;
        // One past the module's own tasks is the action of all foreign kernels.
        let tasks = self
            .target
            .runtime
            .map_or(0, |(_, tasks)| tasks.len() as u32);
        let actions = if frame.before.0 & flag::OWN == 0 {
            0..=tasks
        } else {
            action::NONE..=action::FETCH
        };
        require(actions.contains(&head.action), "the action is unknown")?;
        let ungated = Before(frame.before.0 & !flag::GATED);
        require(
            ungated.0 == frame.before.0 || head.action == tasks && suits_gate(ungated),
            "a gate cannot make the step's wait",
        )?;
        let next = self
            .program
            .read::<Step>(self.at + frame.hop.size() as usize);
        if let Some(next) = next.filter(|_| frame.hop.chain() != Hop::UNCHAINED as u32) {
            let (early, list) = (next.frame.before.early(), next.frame.offsets.waits());
            let is_shared = frame.offsets.waits() == frame.hop.size() + list;
            require(
                early == 0 || is_shared && early <= frame.before.early(),
                "a hop skips patches",
            )?;
        }
        if frame.after.0 & flag::FEW != 0 {
            // The task's own code makes these sends, and looks for them right after its arguments.
            let task = self
                .target
                .runtime
                .and_then(|(_, tasks)| tasks.get(head.action as usize));
            let end = task.map(|task| (size_of::<Step>() + task.arguments).next_multiple_of(16));
            require(
                end.is_none_or(|end| end == frame.offsets.sends() as usize),
                "short sends are not where the task looks",
            )?;
        }
        self.staged(frame)?;
        if (action::LOAD..=action::FETCH).contains(&head.action) {
            self.pieces(head.action, frame)?;
        }
        if frame.before.0 & flag::CHILDREN != 0 {
            self.pool(frame)?;
        }
        for (patch, index) in decoded.patches.iter().zip(0..) {
            let bytes = match patch.kind {
                patch::ADDRESS | patch::SHIFT => 8,
                patch::IN_BANK => self.in_bank(patch.large, 0, 4).map(|_| 8)?,
                patch::BOUND => self.in_bank(patch.small.into(), 8, 8).map(|_| 8)?,
                patch::SCALAR => self
                    .in_bank(patch.small.into(), 4 * u64::from(patch.size), 4)?
                    .count(),
                patch::LOAD | patch::ITERATION => 0,
                patch::VALUE => 4,
                _ => return Err("a patch is of no known kind"),
            };
            let is_early = index < frame.before.early();
            let at = isize::from(patch.at) + isize::from(is_early) * frame.offsets.waits() as isize;
            let is_inside = match usize::try_from(at) {
                Ok(at) if is_early => self.is_in_arguments(at..at + bytes, frame.offsets.waits()),
                at => at.is_ok_and(|at| at + bytes <= frame.hop.size() as usize),
            };
            require(is_inside, "a patch writes outside its steps")?;
        }
        for trace in &decoded.traces {
            self.in_bank(trace.marks, (trace.mask + 1) * size_of::<Mark>() as u64, 8)?;
        }

        let (step, item) = (self.at, self.events.len() - 1);
        for wait in &decoded.waits {
            let (word, is_earlier) = (self.in_bank(wait.counter, 8, 8)?.start, wait.lag != 0);
            require(
                is_in_loop || !is_earlier,
                "a wait is for an earlier iteration of no loop",
            )?;
            self.events[item].push(Event::Await {
                step,
                word,
                tellers: wait.per_epoch,
                is_earlier,
            });
        }
        for receive in &decoded.receives {
            let words = self.slots(receive, 0)?.step_by(8);
            self.events[item].extend(words.map(|word| Event::Await {
                step,
                word,
                tellers: 1,
                is_earlier: false,
            }));
        }
        let sent = decoded
            .sends
            .iter()
            .map(|send| self.slots(send, STAGE_BYTES));
        let signalled = decoded
            .signals
            .iter()
            .map(|signal| self.in_bank(signal.counter, 8, 8));
        for place in sent.chain(signalled).collect::<Checked<Vec<_>>>()? {
            // Of the steps of an item that tell one word, one runs in each epoch.
            for offset in place.step_by(8) {
                let word = self.words.entry(offset).or_default();
                if word.last_teller.replace(item) != Some(item) {
                    (word.tellers, word.left) = (word.tellers + 1, word.left + 1);
                    self.events[item].push(Event::Tell(offset));
                }
            }
        }
        Ok(())
    }

    /// Whether `bytes` are among the arguments of this step, or of a later one that starts before `end`. Both count
    /// from this step.
    fn is_in_arguments(&self, bytes: Range<usize>, end: u32) -> bool {
        let mut start = 0;
        while let Some(Step { frame, .. }) = self.program.read(self.at + start) {
            if bytes.end <= start + frame.offsets.sends() as usize {
                return start + size_of::<Step>() <= bytes.start;
            }
            start += frame.hop.size() as usize;
            if frame.hop.size() == 0 || start >= end as usize {
                break;
            }
        }
        false
    }

    /// Checks the step's part of the bitmap of [`Header::staged`], and the padding for an excerpt.
    fn staged(&self, frame: Frame) -> Checked {
        if self.header.staged == 0 {
            return Ok(());
        }
        let [start, arguments, lists, end] = [
            0,
            size_of::<Step>() as u32,
            frame.offsets.sends(),
            frame.hop.size(),
        ]
        .map(|offset| (self.at + offset as usize) / 16);
        let bits = (self.program.image.get(self.header.staged as usize..))
            .filter(|bits| end + EXCERPT_BYTES / 16 <= 8 * bits.len())
            .ok_or("the bitmap of staged addresses is outside the image")?;
        let mut others = (start..arguments).chain(lists..end);
        require(
            others.all(|quad| bits[quad / 8] >> (quad % 8) & 1 == 0),
            "a staged address is no argument",
        )
    }

    /// Checks the arguments of a `LOAD`, a `SAVE` or a `FETCH`.
    fn pieces(&self, action: u32, frame: Frame) -> Checked {
        let counts: Pieces = self.arguments()?;
        let mut at = self.at + size_of::<Step>() + size_of::<Pieces>();
        let pieces = self.program.list::<Piece>(&mut at, counts.count);
        let is_whole = at == self.at + frame.offsets.sends() as usize
            && [counts.written, counts.changing, counts.count].is_sorted();
        let pieces = pieces.filter(|_| is_whole);
        for piece in pieces.ok_or("the pieces are miscounted")? {
            let (start, words) = (piece.cached as usize, piece.words.into());
            require(
                action == action::FETCH || is_within(start, words, &self.target.cache),
                "a piece is outside the cache",
            )?;
            if piece.binding != 0 {
                self.in_bank(piece.binding.into(), 8, 8)?;
            }
        }
        Ok(())
    }

    /// Checks the pool of a step that runs children. Until it is patched, its address is an offset.
    fn pool(&self, frame: Frame) -> Checked {
        let at = (frame.offsets.sends() as usize).checked_sub(size_of::<(Pool, Tiles)>());
        let pool: Option<Pool> = at.and_then(|at| self.program.read(self.at + at));
        let pool = pool.ok_or("a step that runs children has no pool")?;
        self.in_bank(pool.address, pool.bytes(), 16).map(drop)
    }

    fn arguments<T: bytemuck::Pod>(&self) -> Checked<T> {
        (self.program.read(self.at + size_of::<Step>()))
            .ok_or("the arguments are outside the image")
    }

    /// The `bytes` bytes from `start`, if they are in the bank and past its epoch.
    fn in_bank(&self, start: u64, bytes: u64, align: u64) -> Checked<Range<u64>> {
        let end = start.saturating_add(bytes);
        let fits = BANK_PARAMETERS <= start && end <= self.program.bank_bytes as u64;
        require(
            fits && start.is_multiple_of(align),
            "an offset is no place in the bank",
        )?;
        Ok(start..end)
    }

    /// The first copy of the slots of a `transfer` whose half of the stage starts at `half`.
    fn slots(&self, transfer: &Transfer, half: usize) -> Checked<Range<u64>> {
        let (start, words) = (half + 4 * transfer.stage as usize, transfer.words);
        let fits = [&(half..half + STAGE_BYTES), &self.target.cache]
            .map(|room| is_within(start, words, room));
        require(
            fits.contains(&true),
            "a transfer is outside the stage and the cache",
        )?;
        let (first, bytes) = (u64::from(transfer.slots), 8 * u64::from(words));
        let copies = u64::from(transfer.stride & !Transfer::LEAD) * u64::from(Transfer::COPIES - 1);
        self.in_bank(first, copies + bytes, 8)
            .map(|_| first..first + bytes)
    }

    /// Plays one epoch, in which each block runs an item to its end before it draws the next.
    fn rehearse(&mut self, mut queues: Vec<(Range<usize>, usize)>) -> Checked {
        let mut ready = Vec::from_iter(
            queues
                .iter_mut()
                .flat_map(|(items, blocks)| items.take(*blocks)),
        );
        self.events.iter_mut().for_each(|events| events.reverse());
        'items: while let Some(item) = ready.pop() {
            while let Some(event) = self.events[item].last() {
                match *event {
                    Event::Tell(word) => {
                        let word = self.words.entry(word).or_default();
                        word.left -= 1;
                        if word.left == 0 {
                            ready.append(&mut word.waiting);
                        }
                    }
                    Event::Await {
                        step,
                        word,
                        tellers,
                        is_earlier,
                    } => {
                        self.at = step;
                        let word = self
                            .words
                            .get_mut(&word)
                            .ok_or("a step waits for what none gives")?;
                        require(
                            word.tellers == tellers,
                            "a step expects another number of signals than come",
                        )?;
                        if word.left != 0 && !is_earlier {
                            word.waiting.push(item);
                            continue 'items;
                        }
                    }
                }
                self.events[item].pop();
            }
            let queue = queues.iter_mut().find(|(items, _)| item < items.end);
            ready.extend(queue.and_then(|(items, _)| items.next()));
        }
        require(
            self.events.iter().all(Vec::is_empty),
            "a step waits for what comes after it",
        )
    }

    /// The waits have no cycle, so all items lead to the last if each of the others leads to some item.
    fn one_end(&mut self) -> Checked {
        let others = self.last_steps.iter().rev().skip(1);
        for last in others.filter(|_| self.program.has_one_end) {
            self.at = (last.step.head.place & !status::RUNNING) as usize;
            let is_awaited = |signal: &Signal| self.awaited.contains(&signal.counter);
            let only_signals = last.sends.is_empty() && last.traces.is_empty();
            require(
                only_signals && !last.signals.is_empty() && last.signals.iter().all(is_awaited),
                "an item can outlast the plan's one end",
            )?;
        }
        Ok(())
    }
}

/// Whether `words` words from the byte `start` lie in `room`.
fn is_within(start: usize, words: u32, room: &Range<usize>) -> bool {
    room.start <= start && start + 4 * words as usize <= room.end
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{AnyChildren, Argument, Datum, Mode};
    use crate::planner::{Options, compile};
    use crate::{Binding, Call, Graph, Region, Wire};
    use perennial_shared::program::Wait;
    use perennial_shared::view::View;
    use std::mem::offset_of;

    /// A call that reads `from` with a halo and writes `to`, an element for each tile. It is never run.
    fn call(from: &Region<u32>, to: &Region<u32>) -> Call {
        let [from, to, cell] = [
            (from.chunks(1).halo(1), Mode::Read),
            (to.chunks(1), Mode::Write),
            (Binding::new(1).slice(..), Mode::Read),
        ]
        .map(|(region, mode)| Argument::Region(region.area.access(mode)));
        Call::exchange([
            from,
            to,
            cell,
            Argument::Scalar(Datum::Fixed([0; 12][..].into()), 4),
        ])
    }

    /// A call that takes a pool of children, with a scalar to fill the rest of the task's arguments.
    fn spawner() -> Call {
        let children = Argument::Spawner(AnyChildren {
            id: 0,
            capacity: 2,
            payload: 4,
        });
        let scalar = |bytes| Argument::Scalar(Datum::Fixed(vec![0; bytes][..].into()), 4);
        let rest = 3 * size_of::<View>() + 12 - size_of::<Pool>();
        Call::exchange([children, scalar(rest), scalar(0), scalar(0)])
    }

    /// A valid plan with counters, a loop, a wire, a cache and children.
    fn plan() -> (Program, Target) {
        let ([x, y, z], wire) = ([0; 3].map(|_| Binding::new(4)), Wire::new(4));
        let mut graph = Graph::new();
        graph.add(call(&x, &y));
        graph.add(call(&y, &z));
        graph.repeat(3, |body| {
            body.add(call(&z, &wire));
            body.add(call(&wire, &z));
        });
        graph.add(spawner()).spawns(spawner());
        let mut target = Target::any();
        (target.partitions[0].blocks, target.cache) = (0..4, 1 << 15..1 << 16);
        (
            compile(&graph, &target, &Options::default()).unwrap(),
            target,
        )
    }

    #[test]
    fn each_kind_of_damage_is_found() {
        type Has = fn(&Decoded) -> bool;
        let (any, waits): (Has, Has) = (|_| true, |step| !step.waits.is_empty());
        let (signals, sends): (Has, Has) = (
            |step| !step.signals.is_empty(),
            |step| !step.sends.is_empty(),
        );
        let next: Has = |step| step.step.head.action == action::NEXT;
        let exit: Has = |step| step.step.head.action == action::EXIT;
        let load: Has = |step| step.step.head.action == action::LOAD;
        let spawns: Has = |step| step.step.frame.before.0 & flag::CHILDREN != 0;
        // The problem, the first step that has something, a word of that step, and what is added to it.
        let (header, arguments, before, after, pool) = (0, 1, 2, 3, 4);
        #[rustfmt::skip]
        let damages = [
            ("no step starts", any, header, offset_of!(Step, head.place), 16),
            ("action is unknown", any, header, offset_of!(Step, head.action), 1),
            ("a gate cannot", any, header, offset_of!(Step, frame.before), flag::GATED),
            ("do not fill", waits, header, offset_of!(Step, frame.hop), 16),
            ("patch writes outside", any, before, 0, 1 << 26),
            ("no known kind", any, before, 0, 100),
            ("another number of signals", waits, before, offset_of!(Wait, per_epoch), 1),
            ("iteration of no loop", waits, before, offset_of!(Wait, lag), 1),
            ("no place in the bank", waits, before, offset_of!(Wait, counter), 1 << 20),
            ("what none gives", signals, after, 0, 8),
            ("waits for what", sends, after, offset_of!(Transfer, slots), 64),
            ("outside the stage", sends, after, offset_of!(Transfer, stage), 1 << 20),
            ("no place in the bank", sends, after, offset_of!(Transfer, stride), 1 << 20),
            ("no step of its item", next, arguments, offset_of!(Control, target), 16),
            ("exit has no entry", exit, arguments, offset_of!(Control, arm), 1),
            ("outside the cache", load, arguments, 16 + offset_of!(Piece, cached), 1 << 20),
            // `binding` is the upper half of the word that `words` begins.
            ("no place in the bank", load, arguments, 16 + offset_of!(Piece, words), 1 << 31),
            ("miscounted", load, arguments, offset_of!(Pieces, count), 1),
            ("miscounted", load, arguments, offset_of!(Pieces, written), 100),
            ("no place in the bank", spawns, pool, offset_of!(Pool, capacity), 1 << 20),
        ];
        for (problem, has, part, field, more) in damages {
            let (mut program, target) = plan();
            let mut steps = program
                .steps
                .iter()
                .map(|step| (step[0] as usize, program.step(step[0] as usize).unwrap()));
            let (start, decoded) = steps.find(|(_, step)| has(step)).expect(problem);
            let offsets = decoded.step.frame.offsets;
            let at = start
                + [
                    0,
                    size_of::<Step>() as u32,
                    offsets.waits(),
                    offsets.sends(),
                    offsets.sends() - size_of::<(Pool, Tiles)>() as u32,
                ][part] as usize
                + field;
            let word = program.read::<u32>(at).unwrap().wrapping_add(more);
            program.image[at..][..4].copy_from_slice(&word.to_le_bytes());
            let found = validate(&program, &target).expect_err(problem);
            assert!(found.contains(problem), "`{found}` lacks `{problem}`");
        }
    }

    #[test]
    fn a_damaged_bitmap_of_staged_addresses_is_found() {
        let (mut program, target) = plan();
        let bits = program.read::<Header>(0).unwrap().staged as usize;
        let first = program.steps[0][0] as usize / 16;
        program.image[bits + first / 8] |= 1 << (first % 8);
        let found = validate(&program, &target).unwrap_err();
        assert!(found.ends_with("is no argument"), "{found}");

        let end = program.image.len() as u64 - 1;
        program.image[offset_of!(Header, staged)..][..8].copy_from_slice(&end.to_le_bytes());
        let found = validate(&program, &target).unwrap_err();
        assert!(found.ends_with("addresses is outside the image"), "{found}");
    }

    #[test]
    fn a_hop_cannot_skip_the_next_steps_patches() {
        let (mut program, target) = plan();
        let first = program.steps[0][0] as usize;
        let size = program.read::<Step>(first).unwrap().frame.hop.size() as usize;
        program.image[first + offset_of!(Step, frame.hop)..][..4]
            .copy_from_slice(&Hop::new(size, Hop::SAME).0.to_le_bytes());
        let at = first + size + offset_of!(Step, frame.before);
        let word = program.read::<u32>(at).unwrap() + (16 << 18);
        program.image[at..][..4].copy_from_slice(&word.to_le_bytes());
        let found = validate(&program, &target).unwrap_err();
        assert!(found.contains("skips patches"), "{found}");
    }

    #[test]
    fn a_plan_with_several_ends_cannot_claim_one() {
        let (mut program, target) = plan();
        assert!(!std::mem::replace(&mut program.has_one_end, true));
        let found = validate(&program, &target).unwrap_err();
        assert!(found.ends_with("outlast the plan's one end"), "{found}");
    }

    #[test]
    fn items_in_the_wrong_order_would_hang() {
        let (mut program, target) = plan();
        assert_eq!(validate(&program, &target), Ok(()));
        let queue = program.read::<Header>(0).unwrap().queues[0];
        program.image[queue.table as usize..][..4 * queue.items as usize].rotate_left(16);
        assert!(
            validate(&program, &target)
                .unwrap_err()
                .ends_with("what comes after it")
        );
    }
}
