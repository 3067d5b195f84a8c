//! Lays out the arguments of one step, with patches for what is known only when it runs.

use crate::data::{Area, Argument, Datum, Number, Source, Tiling};
use crate::graph::{Call, Swaps};
use crate::planner::moves::Load;
use crate::planner::routes::Slots;
use crate::planner::{Inputs, tiles};
use bytemuck::Pod;
use perennial_device::abi::SCALAR_BYTES;
use perennial_shared::STAGE_BYTES;
use perennial_shared::program::{
    BANK_PARAMETERS, ENTRY_BYTES, Patch, Piece, Step, Transfer, patch,
};
use perennial_shared::view::{Pool, Rule, View, place};
use rustc_hash::FxHashMap;
use std::mem::offset_of;
use std::ops::Range;

/// The step that is being put together, and what all steps share.
pub(super) struct Operands<'a> {
    inputs: &'a Inputs,
    /// The swaps of each enclosing loop, outermost first, and the iteration that is being written.
    pub swaps: Vec<(&'a Swaps, u32)>,
    /// Large scalars and tables of ranges, which follow the steps in the image.
    pub constants: Vec<u8>,
    /// Where each is, by the address of its original.
    placed: FxHashMap<usize, usize>,
    /// Where in the bank each private cell is, and where the next can go.
    cells: FxHashMap<u64, usize>,
    pub bank_bytes: usize,

    /// The step, from its header to the end of its arguments.
    pub bytes: Vec<u8>,
    /// Offsets in the step of words that hold an offset into `constants`.
    pub relocations: Vec<usize>,
    /// Offsets in the step of addresses that count from the stage.
    pub staged: Vec<usize>,
    /// The step's arguments that are in the cache, each with the place of its element 0.
    pub cached: Vec<(u32, u64)>,
    /// Patches that need not wait, and those that run in order after the wait.
    pub early: Vec<Patch>,
    pub patches: Vec<Patch>,
    /// Patches that are aimed at the next patch, whose place is not known yet.
    aimed_at_next: Vec<usize>,
    pub receives: Vec<Transfer>,
    pub sends: Vec<Transfer>,
    /// As in [`Tiles`](perennial_shared::program::Tiles).
    pub views: u32,
}

impl<'a> Operands<'a> {
    pub fn new(inputs: &'a Inputs, bank_bytes: usize) -> Self {
        Self {
            inputs,
            swaps: Vec::new(),
            constants: Vec::new(),
            placed: FxHashMap::default(),
            cells: FxHashMap::default(),
            bank_bytes,
            bytes: vec![0; size_of::<Step>()],
            relocations: Vec::new(),
            staged: Vec::new(),
            cached: Vec::new(),
            early: Vec::new(),
            patches: Vec::new(),
            aimed_at_next: Vec::new(),
            receives: Vec::new(),
            sends: Vec::new(),
            views: 0,
        }
    }

    /// Forgets the step.
    pub fn clear(&mut self) {
        self.bytes.truncate(size_of::<Step>());
        self.relocations.clear();
        self.staged.clear();
        self.cached.clear();
        self.early.clear();
        self.patches.clear();
        self.receives.clear();
        self.sends.clear();
        self.views = 0;
    }

    /// Says where in the step the `lists` before its action will be, and where among them the late patches.
    pub fn place_patches(&mut self, lists: usize, offset: usize) {
        (self.early.iter_mut()).for_each(|patch| patch.at -= lists as i16);
        while let Some(index) = self.aimed_at_next.pop() {
            self.patches[index].at =
                (offset + (index + 1) * ENTRY_BYTES + offset_of!(Patch, large)) as i16;
        }
    }

    /// Appends `bytes`, and gives their offset in the step.
    #[inline(always)]
    fn append(&mut self, bytes: &[u8], align: usize) -> usize {
        let (start, _) = place(self.bytes.len(), bytes.len(), align);
        if start > self.bytes.len() {
            self.bytes.resize(start, 0);
        }
        self.bytes.extend_from_slice(bytes);
        start
    }

    #[inline(always)]
    pub fn push<T: Pod>(&mut self, value: T) -> usize {
        self.append(bytemuck::bytes_of(&value), align_of::<T>())
    }

    fn patch(&mut self, kind: u8, at: usize, small: usize, large: usize) {
        let list = if kind == patch::IN_BANK {
            &mut self.early
        } else {
            &mut self.patches
        };
        list.push(Patch {
            kind,
            size: 0,
            at: at as i16,
            small: small as u32,
            large: large as u64,
        });
    }

    fn parameter(&self, id: u64) -> usize {
        BANK_PARAMETERS as usize + self.inputs.offsets[&id]
    }

    /// Makes the word at `at` the address of `bytes`, among the constants.
    fn constant(&mut self, at: usize, original: usize, bytes: impl FnOnce(&mut Vec<u8>)) {
        let constants = &mut self.constants;
        let offset = *self.placed.entry(original).or_insert_with(|| {
            constants.resize(constants.len().next_multiple_of(16), 0);
            let offset = constants.len();
            bytes(constants);
            offset
        });
        self.bytes[at..at + 8].copy_from_slice(&(offset as u64).to_le_bytes());
        self.relocations.push(at);
    }

    /// Makes the bytes at `at` those of `datum`.
    pub fn datum(&mut self, at: usize, datum: &Datum) {
        match datum {
            Datum::Fixed(bytes) => self.bytes[at..at + bytes.len()].copy_from_slice(bytes),
            Datum::Parameter(parameter) if parameter.default.is_empty() => {}
            Datum::Parameter(parameter) => {
                assert!(
                    parameter.default.len() <= SCALAR_BYTES,
                    "a larger one goes by reference"
                );
                let (size, small) = (
                    parameter.default.len().div_ceil(4) as u8,
                    self.parameter(parameter.id) as u32,
                );
                self.early.push(Patch {
                    kind: patch::SCALAR,
                    size,
                    at: at as i16,
                    small,
                    large: 0,
                });
            }
        }
    }

    /// A patch that gives the address of `area` before any shift.
    fn base(&mut self, area: &Area) -> Patch {
        self.base_of(&area.source, (area.start * area.element) as u64)
    }

    /// One that gives the address of the byte at `offset` in what now plays the part of `source`.
    fn base_of(&mut self, source: &Source, offset: u64) -> Patch {
        let source = (self.swaps.iter().rev()).fold(source, |source, (swaps, iteration)| {
            swaps.after(source, *iteration)
        });
        let (kind, small, large) = match *source {
            Source::Buffer(ref storage) => (patch::ADDRESS, 0, storage.memory.address() + offset),
            Source::Binding { id, .. } => (patch::BOUND, self.parameter(id), offset),
            Source::Private { id } => {
                let cell = *self.cells.entry(id).or_insert_with(|| {
                    self.bank_bytes = self.bank_bytes.next_multiple_of(16) + 16;
                    self.bank_bytes - 16
                });
                (patch::IN_BANK, 0, cell as u64)
            }
            Source::Wire { .. } => {
                unreachable!("the survey allows a wire only as a task's argument")
            }
        };
        Patch {
            kind,
            size: 0,
            at: 0,
            small: small as u32,
            large,
        }
    }

    /// Makes the word at `at` the address of `area`.
    #[inline(always)]
    pub fn address(&mut self, at: usize, area: &Area) {
        match &area.source {
            Source::Buffer(storage) if area.shift.is_none() && self.swaps.is_empty() => {
                let address = storage.memory.address() + (area.start * area.element) as u64;
                self.bytes[at..at + 8].copy_from_slice(&address.to_le_bytes());
            }
            _ => self.moving_address(at, area),
        }
    }

    /// The same for argument number `index`, which may be in the cache.
    #[inline(always)]
    pub fn argument(&mut self, at: usize, index: u32, area: &Area) {
        match self.cached.iter().find(|cached| cached.0 == index) {
            Some((_, place)) => {
                self.bytes[at..at + 8].copy_from_slice(&place.to_le_bytes());
                self.staged.push(at);
            }
            None => self.address(at, area),
        }
    }

    /// Appends the piece for a `load` of `source`.
    pub fn piece(&mut self, source: &Source, load: &Load) {
        let base = self.base_of(source, 4 * load.start as u64);
        self.push(Piece {
            address: base.large,
            cached: load.cached,
            words: load.words as u16,
            binding: base.small as u16,
        });
    }

    /// As [`address`](Self::address), for an area that may be swapped, shifted or bound.
    fn moving_address(&mut self, at: usize, area: &Area) {
        let base = self.base(area);
        if base.kind == patch::ADDRESS && area.shift.is_none() {
            self.bytes[at..at + 8].copy_from_slice(&base.large.to_le_bytes());
            return;
        }
        let base = Patch {
            at: at as i16,
            ..base
        };
        let Some(shift) = &area.shift else {
            return self.early.push(base);
        };
        self.patches.push(base);
        self.value(&shift.by, shift.bound);
        self.patch(patch::SHIFT, at, 0, shift.stride * area.element);
    }

    /// Makes `number`, which may be at most `bound`, the value for the patches that follow.
    fn value(&mut self, number: &Number, bound: u32) {
        let cell = match number {
            Number::Iteration(None) => return self.patch(patch::ITERATION, 0, bound as usize, 0),
            Number::Parameter(parameter) | Number::Iteration(Some(parameter)) => Patch {
                kind: patch::IN_BANK,
                large: self.parameter(parameter.id) as u64,
                ..Patch::default()
            },
            Number::Cell(area) => self.base(area),
        };
        if cell.kind != patch::ADDRESS {
            self.aimed_at_next.push(self.patches.len());
            self.patches.push(cell);
        }
        self.patch(patch::LOAD, 0, bound as usize, cell.large as usize);
        if let Number::Iteration(_) = number {
            self.patch(patch::ITERATION, 0, bound as usize, 1);
        }
    }

    /// Makes `count` the step's number of tiles.
    pub fn tiles(&mut self, count: &Number, bound: u32) {
        self.value(count, bound);
        self.patch(patch::VALUE, offset_of!(Step, head.tiles), 0, 0);
    }

    /// Appends `pool`, whose address is an offset in the bank.
    pub fn pool(&mut self, pool: Pool) {
        let at = self.push(pool);
        self.patch(patch::IN_BANK, at, 0, pool.address as usize);
    }

    /// Appends the arguments of `call` for `tiles`. `wires` has the slots of each wire.
    pub fn call(
        &mut self,
        call: &Call,
        tiles: &Range<u32>,
        pool: Pool,
        mut wires: impl Iterator<Item = Slots>,
    ) {
        let mut staged = [0; 2];
        for (argument, index) in call.arguments.iter().zip(0..) {
            match argument {
                Argument::Region(access) if matches!(access.area.source, Source::Wire { .. }) => {
                    let slots = wires.next().expect("each wire argument has slots");
                    let is_send = access.mode.writes();
                    let staged = &mut staged[usize::from(is_send)];
                    let view = self.wire(&access.area, tiles, slots, is_send, staged);
                    let at = self.push(view);
                    self.staged.push(at);
                }
                Argument::Region(access) if call.task.foreign.is_some() => {
                    let at = self.push(0u64);
                    self.address(at, &access.area);
                }
                Argument::Region(access) => self.region(index, &access.area, tiles),
                Argument::Scalar(datum, align) => {
                    let at = match datum {
                        Datum::Fixed(bytes) => self.append(bytes, *align),
                        Datum::Parameter(parameter) => self.append(&parameter.default, *align),
                    };
                    self.datum(at, datum);
                }
                Argument::Reference(Datum::Fixed(bytes)) => {
                    let at = self.push(0u64);
                    self.constant(at, std::ptr::from_ref(argument) as usize, |constants| {
                        constants.extend_from_slice(bytes)
                    });
                }
                Argument::Reference(Datum::Parameter(parameter)) => {
                    let at = self.push(0u64);
                    self.patch(patch::IN_BANK, at, 0, self.parameter(parameter.id));
                }
                Argument::Spawner(_) => self.pool(pool),
                Argument::Child(_) => {}
            }
        }
        debug_assert!(
            self.bytes.len() == size_of::<Step>() + call.task.arguments
                || call.task.foreign.is_some(),
            "the task's own layout"
        );
    }

    /// Appends a view that holds the range of the first of `tiles`.
    #[inline(always)]
    fn region(&mut self, index: u32, area: &Area, tiles: &Range<u32>) {
        if let Some(view) = tiles::view_2d(area) {
            let at = self.push(view);
            return self.argument(at, index, area);
        }
        let (rule, range) = match &area.tiling {
            Tiling::Ranges(ranges) => {
                let range = ranges.get(tiles.start as usize).cloned().unwrap_or(0..0);
                let rule = Rule::table(area.len as u32, 0);
                (rule, [range.start as u32, range.end as u32])
            }
            _ => (tiles::rule(area), tiles::rule(area).range(tiles.start)),
        };
        let at = self.push(View {
            address: 0,
            range,
            rule,
        });
        self.argument(at, index, area);
        if tiles.len() == 1 || matches!(area.tiling, Tiling::Whole) {
            return;
        }
        self.views |= 1 << ((at - size_of::<Step>()) / 16);
        if let Tiling::Ranges(ranges) = &area.tiling {
            self.constant(
                at + offset_of!(View, rule) + offset_of!(Rule, before),
                ranges.as_ptr() as usize,
                |constants| {
                    constants.extend(
                        ranges
                            .iter()
                            .flat_map(|range| [range.start, range.end])
                            .flat_map(|bound| (bound as u32).to_le_bytes()),
                    );
                },
            );
        }
    }

    /// Receives the one element of `area`, and makes the word at `at` its address.
    pub fn wire_cell(&mut self, at: usize, area: &Area, slots: Slots) {
        let view = self.wire(area, &(0..1), slots, false, &mut 0);
        self.bytes[at..at + 8].copy_from_slice(&view.address.to_le_bytes());
        self.staged.push(at);
    }

    /// Moves the tile's words to or from the stage, and gives a view that counts from there.
    fn wire(
        &mut self,
        area: &Area,
        tiles: &Range<u32>,
        slots: Slots,
        is_send: bool,
        staged: &mut usize,
    ) -> View {
        let rule = tiles::rule(area);
        let range = if tiles.is_empty() {
            [0; 2]
        } else {
            rule.range(tiles.start)
        };
        let [start, end] = range.map(|index| index as usize * area.element);
        let stage = *staged + if is_send { STAGE_BYTES } else { 0 };
        let transfer = Transfer {
            slots: slots.offset + (2 * (area.start * area.element + start)) as u32,
            stride: slots.stride,
            stage: *staged as u32 / 4,
            words: (end - start) as u32 / 4,
        };
        if is_send {
            &mut self.sends
        } else {
            &mut self.receives
        }
        .push(transfer);
        *staged += (end - start).next_multiple_of(16);
        View {
            address: stage.wrapping_sub(start) as u64,
            range,
            rule,
        }
    }
}
