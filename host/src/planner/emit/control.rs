//! The steps of loops and branches, and the jumps between them.

use super::chain;
use super::step::{Act, Emitter, Ties};
use crate::Result;
use crate::data::{Access, Datum};
use crate::planner::nodes::{Branched, Looped, Test};
use crate::planner::routes::Slots;
use perennial_shared::program::{Control, Step, action};
use std::mem::offset_of;

/// The tests of one member of a loop, which have yet to be aimed out of it.
#[derive(Default)]
pub(super) struct Exits<'a> {
    tests: Vec<usize>,
    /// What a test that ends the body signals, whichever way it goes.
    signals: &'a [u32],
}

impl<'a> Emitter<'a> {
    /// Writes a control step that goes on to the step after it, until [`aim`](Self::aim) says otherwise.
    fn control(
        &mut self,
        action: u32,
        control: Control,
        cell: Option<&Access>,
        ties: Ties<'_>,
    ) -> Result<usize> {
        let at = self.operands.push(control);
        if let Some(cell) = cell {
            self.operands.address(at, &cell.area);
        }
        let start = self.step(Act::own(action), ties)?;
        let size = Step::read(&self.image, start).frame.hop.size();
        self.aim(start, offset_of!(Control, target), start as u32 + size);
        Ok(start)
    }

    fn aim(&mut self, step: usize, field: usize, target: u32) {
        self.image[step + size_of::<Step>() + field..][..4].copy_from_slice(&target.to_le_bytes());
    }

    /// Writes the test of a loop, whose condition is on `wire` if it has one.
    pub(super) fn test(
        &mut self,
        Test { cell, is_last }: Test<'_>,
        wire: Option<Slots>,
        ties: Ties<'a>,
        exits: &mut Exits<'a>,
    ) -> Result<()> {
        let at = self.operands.push(Control {
            other: (!is_last).into(),
            ..Control::default()
        });
        match wire {
            Some(slots) => self.operands.wire_cell(at, &cell.area, slots),
            None => self.operands.argument(at, 0, &cell.area),
        }
        if !is_last {
            exits.tests.push(self.step(Act::own(action::TEST), ties)?);
            return Ok(());
        }
        // A jump skips a step's signals, and this epoch needs them even if it is the last.
        let (first, last) = ties.split();
        exits.tests.push(self.step(Act::own(action::TEST), first)?);
        exits.signals = last.signals;
        self.bare(last)
    }

    /// Writes `member`'s strand of `body`.
    fn strand(
        &mut self,
        body: usize,
        member: u32,
        mut exits: Option<&mut Exits<'a>>,
    ) -> Result<()> {
        let node = self.node;
        let strands = &self.strands[body];
        for &site in strands.by_strand.get(strands.strand_of(member)) {
            self.site(body, site, false, exits.as_deref_mut())?;
        }
        self.node = node;
        Ok(())
    }

    /// Writes a `NEXT` that goes on to the step after it, while fewer than `count` iterations have run.
    fn next(&mut self, count: &Datum) -> Result<usize> {
        let at = self.operands.push(Control::default());
        self.operands.datum(at + offset_of!(Control, value), count);
        let next = self.step(Act::own(action::NEXT), Ties::default())?;
        self.aim(next, offset_of!(Control, target), self.here());
        Ok(next)
    }

    /// A loop with swaps has its body once for each iteration of their period, on the same counters.
    pub(super) fn repeat(
        &mut self,
        Looped {
            repeat,
            body,
            count,
        }: &'a Looped<'_>,
        member: u32,
        ties: Ties<'_>,
    ) -> Result<()> {
        let ((first, last), body) = (ties.split(), *body);
        let scope = Control {
            tally: self.tally(body, member),
            ..Control::default()
        };
        let enter = self.control(action::ENTER, scope, None, first)?;
        let (strand, mut nexts) = (self.strands[body].strand_of(member), Vec::new());
        let has_loaded = self.load(body, strand)?;
        if has_loaded {
            nexts.push(self.next(&repeat.count)?);
        }
        let (top, mut exits, mut rounds) = (self.here(), Exits::default(), Vec::new());
        for iteration in 0..repeat.swaps.period() {
            self.operands.swaps.push((&repeat.swaps, iteration));
            self.strand(body, member, Some(&mut exits))?;
            self.operands.swaps.pop();
            let (last, _) = self.last.expect("the `ENTER` came before");
            nexts.push(self.next(&repeat.count)?);
            let is_tail = iteration + 1 == repeat.swaps.period();
            rounds.push([last, if is_tail { top } else { self.here() } as usize]);
        }
        for [last, top] in rounds {
            chain::join_round(&mut self.image, last, top);
        }
        let tail = nexts[nexts.len() - 1];
        if !has_loaded {
            self.aim(enter, offset_of!(Control, target), tail as u32);
        }
        self.aim(tail, offset_of!(Control, target), top);
        for test in exits.tests {
            self.aim(test, offset_of!(Control, target), self.here());
        }
        if repeat.until().is_some() {
            self.bare(Ties {
                signals: exits.signals,
                ..Ties::default()
            })?;
            // With a count of zero, it counts the iteration that has ended and begins no other.
            nexts.push(self.control(action::NEXT, Control::default(), None, Ties::default())?);
        }
        for next in nexts {
            self.aim(next, offset_of!(Control, other), self.here());
        }
        if has_loaded {
            self.save(body, strand, Ties::default())?;
        }
        self.control(
            action::EXIT,
            scope,
            count
                .as_ref()
                .filter(|_| member == self.strands[body].members[0]),
            last,
        )
        .map(drop)
    }

    pub(super) fn branch(
        &mut self,
        Branched { branch, arms, .. }: &'a Branched<'_>,
        member: u32,
        ties: Ties<'_>,
    ) -> Result<()> {
        let (first, last) = ties.split();
        self.bare(first)?;
        let mut exits = Vec::new();
        for (arm, body) in branch.arms.iter().zip(arms.clone()) {
            let skip = Control {
                value: arm.value,
                other: (!arm.if_equal).into(),
                ..Control::default()
            };
            let test = self.control(action::TEST, skip, Some(&branch.selector), Ties::default())?;
            let scope = Control {
                arm: 1,
                tally: self.tally(body, member),
                ..Control::default()
            };
            self.control(action::ENTER, scope, None, Ties::default())?;
            self.strand(body, member, None)?;
            exits.push(self.control(action::EXIT, scope, None, Ties::default())?);
            self.aim(test, offset_of!(Control, target), self.here());
        }
        exits
            .into_iter()
            .for_each(|exit| self.aim(exit, offset_of!(Control, target), self.here()));
        self.bare(last)
    }

    /// Where `member` counts the epochs of `body`, or zero.
    fn tally(&self, body: usize, member: u32) -> u64 {
        let strand = self.strands[body].strand_of(member);
        self.routes[body]
            .tallies
            .map_or(0, |tallies| u64::from(tallies + 8 * strand))
    }
}
