//! Chooses what a body's blocks keep in their caches, and gives each part a place there.
//!
//! A strand has a *home* in the cache for each stretch of a buffer that it touches. A buffer that the body
//! writes moves on all strands or on none, as the copy in device memory falls behind meanwhile.

use super::flows::{self, Flow, Flows, merged};
use super::uses::{self, ALIGN, Group};
use crate::Result;
use crate::data::Source;
use crate::planner::context::Context;
use crate::planner::lists::Lists;
use crate::planner::moves::{Cached, Class, Fate, Load, MOST_LOADS, Moves, Note, Obstacle};
use crate::planner::nodes::{Body, Nodes, Role};
use crate::planner::routes::Bank;
use crate::planner::strands::Strands;
use perennial_shared::STAGE_BYTES;
use perennial_shared::link::MIRROR_BYTES;
use perennial_shared::program::Transfer;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The most transfers that a strand sends after its loads.
const MOST_FIRST_SENDS: usize = 16;
/// What one step may receive and send. Each four transfers, and each 2,048 words of them, take another trip
/// to memory, and a counter costs about three.
const MOST_RECEIVES: usize = 8;
const MOST_SENDS: usize = 12;
const MOST_WORDS: usize = 4096;
/// The most words that a step asks for ahead.
const FETCH_WORDS: usize = 12 << 10;
/// Asking takes a step of its own. That pays if a block reads 32 KiB, which is this share of what the L2 holds.
const FETCH_SHARE: usize = 512;

/// What moves in one body.
#[derive(Default)]
pub(super) struct Choice {
    pub moves: Moves,
    pub notes: Vec<Note>,
    /// The identities of the written sources that move, which need no counters.
    pub moved: Vec<u64>,
    /// As in [`Flows::pairs`].
    pub pairs: Vec<[u32; 2]>,
}

/// A stretch of a group that one strand has in its cache.
struct Home {
    strand: u32,
    words: Range<usize>,
    /// By side: where word 0 would be.
    origins: [u64; 2],
}

/// What a strand has used up.
#[derive(Clone, Copy)]
struct Room {
    end: usize,
    loads: usize,
    first_sends: usize,
}

/// What a site passes.
#[derive(Clone, Copy, Default)]
struct Traffic {
    receives: usize,
    words_received: usize,
    sends: usize,
}

struct Chooser<'a> {
    body: &'a Body<'a>,
    strands: &'a Strands,
    context: &'a Context<'a>,
    rooms: Vec<Room>,
    /// By site.
    traffic: Vec<Traffic>,
    sources: Vec<Source>,
    /// As in [`Moves`], each with its index.
    loads: Vec<(u32, Load)>,
    first_sends: Vec<(u32, Transfer)>,
    arguments: Vec<(u32, Cached)>,
    receives: Vec<(u32, [Transfer; 2])>,
    sends: Vec<(u32, [Transfer; 2])>,
    fetches: Vec<(u32, Load)>,
}

/// Moves what it can of `body`, which is pinned, and reserves the slots for that.
pub(super) fn choose(
    nodes: &Nodes<'_>,
    body: &Body<'_>,
    strands: &Strands,
    bank: &mut Bank,
    context: &Context<'_>,
) -> Result<Choice> {
    let (strand_count, site_count) = (strands.members.len(), strands.order.len());
    let room = Room {
        end: context.target.cache.start,
        loads: 0,
        first_sends: 0,
    };
    let mut chooser = Chooser {
        body,
        strands,
        context,
        rooms: vec![room; strand_count],
        traffic: vec![Traffic::default(); site_count],
        sources: Vec::new(),
        loads: Vec::new(),
        first_sends: Vec::new(),
        arguments: Vec::new(),
        receives: Vec::new(),
        sends: Vec::new(),
        fetches: Vec::new(),
    };
    let mut groups = uses::groups(nodes, body, strands);
    // What is written gains most, as it also sheds its counters. Of each kind, the small go first.
    let bytes = |group: &Group<'_>| {
        group
            .uses
            .first()
            .map_or(0, |one| one.area.element * one.area.source.len())
    };
    groups.sort_by_key(|group| (!group.is_written, bytes(group)));
    let read: usize = (groups.iter().filter(|group| !group.is_written).map(bytes)).sum();
    let mut choice = Choice::default();
    for group in &groups {
        let fate = match group.obstacle {
            Some(obstacle) => Err(obstacle),
            None if group.is_written => match chooser.fit(group) {
                Ok((homes, flows)) => {
                    choice
                        .moved
                        .extend(group.sources.iter().map(|source| source.id()));
                    choice.pairs.extend(&flows.pairs);
                    Ok(chooser.move_written(group, &homes, &flows, bank)?)
                }
                Err(obstacle) => Err(obstacle),
            },
            None => chooser.move_read(
                group,
                class(nodes, group.sources[0], context),
                read > context.options.thresholds.cached,
            ),
        };
        choice.notes.extend(group.uses.iter().map(|one| Note {
            node: one.operation.node,
            argument: one.name,
            fate: fate.unwrap_or_else(Fate::Stays),
        }));
    }
    chooser.loads.sort_by_key(|(_, load)| load.class);
    choice.moves = Moves {
        sources: chooser.sources,
        is_cached: (chooser.rooms.iter().map(|used| used.end > room.end)).collect(),
        loads: Lists::grouped(strand_count, chooser.loads.into_iter()),
        first_sends: Lists::grouped(strand_count, chooser.first_sends.into_iter()),
        arguments: Lists::grouped(site_count, chooser.arguments.into_iter()),
        receives: Lists::grouped(site_count, chooser.receives.into_iter()),
        sends: Lists::grouped(site_count, chooser.sends.into_iter()),
        fetches: Lists::grouped(site_count, chooser.fetches.into_iter()),
    };
    Ok(choice)
}

/// The class of a source that the body only reads. One that is small enough for a mirror is taken to change.
fn class(nodes: &Nodes<'_>, source: &Source, context: &Context<'_>) -> Class {
    let Source::Buffer(storage) = source else {
        return Class::Changing;
    };
    let is_constant = storage.bytes > MIRROR_BYTES.min(context.options.thresholds.cached)
        && nodes
            .inputs
            .effect_on(storage.id)
            .is_some_and(|effect| !effect.writes)
        && !context.options.changed_buffers.contains(&storage.id);
    if is_constant {
        Class::Constant
    } else {
        Class::Changing
    }
}

impl Room {
    /// Takes room for `words` of so many `sides`.
    fn take(&mut self, strand: u32, words: Range<usize>, sides: usize) -> Home {
        let mut origins = [0; 2];
        for origin in &mut origins[..sides] {
            let start = self.end + (4 * words.start).wrapping_sub(self.end) % ALIGN;
            (*origin, self.end) = (
                start.wrapping_sub(4 * words.start) as u64,
                start + 4 * words.len(),
            );
        }
        origins[1] = origins[sides - 1];
        Home {
            strand,
            words,
            origins,
        }
    }

    fn check(self, context: &Context<'_>) -> Result<Self, Obstacle> {
        if self.end > context.target.cache.end {
            Err(Obstacle::TooLarge)
        } else if self.loads > MOST_LOADS || self.first_sends > MOST_FIRST_SENDS {
            Err(Obstacle::Scattered)
        } else {
            Ok(self)
        }
    }
}

/// The home that has `word` on `strand`, if there is one.
fn home(homes: &[Home], strand: u32, word: usize) -> Option<&Home> {
    let index = homes.partition_point(|home| (home.strand, home.words.end) <= (strand, word));
    homes
        .get(index)
        .filter(|home| home.strand == strand && home.words.start <= word)
}

/// The place of `word` on `side` of the home that `strand` is known to have for it.
fn place(homes: &[Home], strand: u32, side: usize, word: usize) -> u32 {
    let home = home(homes, strand, word).expect("a strand has a home for all that it touches");
    home.origins[side % 2].wrapping_add(4 * word as u64) as u32
}

/// From the first of `words` to the last.
fn hull(words: &[Range<usize>]) -> Range<usize> {
    let hull = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
    words.iter().cloned().reduce(hull).unwrap_or_default()
}

impl Chooser<'_> {
    fn strand(&self, site: u32) -> u32 {
        self.strands.sites.items[site as usize].strand
    }

    /// The stretches of `group` that each strand needs in one piece, in order.
    fn stretches(&self, group: &Group<'_>) -> Result<Vec<(u32, (), Range<usize>)>, Obstacle> {
        let mut hulls = Vec::new();
        for one in &group.uses {
            one.each_site(self.body, self.strands, |_, site, words| {
                hulls.push((site.strand, (), hull(words)));
                Ok(())
            })?;
        }
        Ok(merged(hulls))
    }

    /// Takes room for a written group on every strand, or on none.
    fn fit(&mut self, group: &Group<'_>) -> Result<(Vec<Home>, Flows), Obstacle> {
        let (sides, mut rooms, mut homes) = (group.sources.len(), self.rooms.clone(), Vec::new());
        for (strand, (), words) in self.stretches(group)? {
            homes.push(rooms[strand as usize].take(strand, words, sides));
            rooms[strand as usize].check(self.context)?;
        }
        let flows = flows::find(group, self.body, self.strands)?;
        if self.context.options.never_passes && !flows.sends.is_empty() {
            return Err(Obstacle::SwitchedOff);
        }
        for (strand, ..) in &flows.loads {
            rooms[*strand as usize].loads += sides;
        }
        for flow in flows.sends.iter().filter(|flow| flow.is_old) {
            rooms[self.strand(flow.site) as usize].first_sends += 1;
        }
        rooms
            .iter()
            .try_for_each(|room| room.check(self.context).map(drop))?;

        let mut busier = FxHashMap::default();
        for (flows, is_send) in [(&flows.receives, false), (&flows.sends, true)] {
            for Flow { site, words, .. } in flows {
                let sum = busier.entry(*site).or_insert(self.traffic[*site as usize]);
                if is_send {
                    sum.sends += 1;
                } else {
                    sum.receives += 1;
                    sum.words_received += words.len();
                }
                if sum.receives > MOST_RECEIVES
                    || sum.words_received > MOST_WORDS
                    || sum.sends > MOST_SENDS
                {
                    return Err(Obstacle::Chatty);
                }
            }
        }
        for (site, sum) in busier {
            self.traffic[site as usize] = sum;
        }
        self.rooms = rooms;
        Ok((homes, flows))
    }

    /// Moves a written group to its `homes`.
    fn move_written(
        &mut self,
        group: &Group<'_>,
        homes: &[Home],
        flows: &Flows,
        bank: &mut Bank,
    ) -> Result<Fate> {
        let is_loop = self.body.role == Role::Loop;
        let slots = bank.slots(flows.slots, is_loop)?;
        let strands = self.strands;
        // `side` is the reader's, whose iteration may be the next one.
        let transfer = |flow: &Flow, side: usize, base: usize, lead: u32| {
            let strand = strands.sites.items[flow.site as usize].strand;
            Transfer {
                slots: slots.offset + 8 * flow.slot as u32,
                stride: slots.stride | lead,
                stage: (place(homes, strand, side, flow.words.start) - base as u32) / 4,
                words: flow.words.len() as u32,
            }
        };
        for flow in &flows.receives {
            let both = [0, 1].map(|odd| transfer(flow, flow.side + odd, 0, 0));
            self.receives.push((flow.site, both));
        }
        for flow in &flows.sends {
            let lead = u32::from(flow.is_old && is_loop);
            let send = |odd: usize| transfer(flow, flow.side + odd, STAGE_BYTES, lead);
            // The first iteration is even, and the one after an even iteration is odd.
            if flow.is_old {
                self.first_sends.push((self.strand(flow.site), send(0)));
            }
            if is_loop || !flow.is_old {
                self.sends
                    .push((flow.site, [0, 1].map(|odd| send(odd + lead as usize))));
            }
        }
        self.settle(group, homes, &flows.loads);
        Ok(if flows.sends.is_empty() {
            Fate::Kept
        } else {
            Fate::Passed
        })
    }

    /// Moves those stretches of a group that fit, where it is only read. Of any other it asks for the
    /// start ahead, if that is long and the body reads so much that it `is_far`.
    fn move_read(
        &mut self,
        group: &Group<'_>,
        class: Class,
        is_far: bool,
    ) -> Result<Fate, Obstacle> {
        let mut touched = Vec::new();
        for one in &group.uses {
            one.each_site(self.body, self.strands, |_, site, words| {
                touched.extend(
                    words
                        .iter()
                        .map(|words| (site.strand, class, words.clone())),
                );
                Ok(())
            })?;
        }
        let (touched, mut homes, mut fate) = (merged(touched), Vec::new(), Ok(Fate::Kept));
        let (mut rest, mut loads) = (&touched[..], Vec::new());
        for (strand, (), words) in self.stretches(group)? {
            let inside;
            (inside, rest) = rest
                .split_at(rest.partition_point(|run| (run.0, run.2.start) < (strand, words.end)));
            let mut room = self.rooms[strand as usize];
            let home = room.take(strand, words, 1);
            room.loads += inside.len();
            match room.check(self.context) {
                Ok(room) => {
                    self.rooms[strand as usize] = room;
                    homes.push(home);
                    loads.extend_from_slice(inside);
                }
                Err(obstacle) => fate = Err(obstacle),
            }
        }
        let source = self.sources.len() as u32;
        self.settle(group, &homes, &loads);
        if fate.is_ok() || !is_far || self.context.options.never_fetches {
            return fate;
        }
        let least = self.context.options.thresholds.cached / FETCH_SHARE / 4;
        for one in &group.uses {
            one.each_site(self.body, self.strands, |index, site, words| {
                let (start, words) = (words[0].start, words[0].len());
                if words >= least && home(&homes, site.strand, start).is_none() {
                    let load = Load {
                        source,
                        start,
                        words: words.min(FETCH_WORDS) as u32,
                        ..Load::default()
                    };
                    self.fetches.push((index, load));
                    fate = Ok(Fate::Fetched);
                }
                Ok(())
            })?;
        }
        fate
    }

    /// Has the strands make their `loads` of `group`, and points its uses at the `homes` that they have.
    fn settle(&mut self, group: &Group<'_>, homes: &[Home], loads: &[(u32, Class, Range<usize>)]) {
        for (&source, side) in group.sources.iter().zip(0..) {
            self.loads
                .extend(loads.iter().map(|&(strand, class, ref words)| {
                    let load = Load {
                        class,
                        source: self.sources.len() as u32,
                        start: words.start,
                        words: words.len() as u32,
                        cached: place(homes, strand, side, words.start),
                    };
                    (strand, load)
                }));
            self.sources.push(source.clone());
        }
        for one in &group.uses {
            let start = (one.area.start * one.area.element) as u64;
            let pointed = one.each_site(self.body, self.strands, |index, site, words| {
                if let Some(home) = home(homes, site.strand, words[0].start) {
                    let at =
                        [0, 1].map(|odd| home.origins[(one.side + odd) % 2].wrapping_add(start));
                    self.arguments.push((
                        index,
                        Cached {
                            argument: one.argument,
                            at,
                        },
                    ));
                }
                Ok(())
            });
            debug_assert!(pointed.is_ok(), "its homes came from the same words");
        }
    }
}
