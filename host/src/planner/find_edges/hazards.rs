//! Which units clash: a read after a write, and a write after a read or a write.

use super::bands::{Bands, Cuts};
use super::sets::{Sets, Units, merge};
use super::tracker::Tracker;
use crate::Result;
use crate::data::{Area, Mode, Tiling};
use crate::planner::accesses::accesses;
use crate::planner::context::Context;
use crate::planner::lists::Lists;
use crate::planner::nodes::{Body, Nodes, Operation, Role, Unit, Work};
use crate::planner::numbering::Numbering;
use crate::planner::tiles::{self, Strip};
use crate::planner::views::Tracking;
use rustc_hash::FxHashMap;

/// What each unit of a body clashes with.
///
/// A loop's body is gone through several times, until the last run sees all that an iteration can wait
/// for. Unit `u` of run `r` has the number `r * period + u`.
pub(super) struct Hazards {
    /// By unit, as of the last run.
    pub earlier: Lists<Units>,
    pub sets: Sets,
    pub period: u32,
    pub last_run: u32,
}

/// Finds the hazards of `body`. `by_hand` lists more units for each operation to wait for. Sources whose identities
/// are `ignored` make none.
pub(super) fn find(
    nodes: &Nodes<'_>,
    body: &Body<'_>,
    by_hand: &Lists<Units>,
    ignored: &[u64],
    context: &Context<'_>,
) -> Result<Hazards> {
    let last_run = body
        .swaps
        .iter()
        .map(|ring| ring.len() as u32)
        .fold(u32::from(body.role == Role::Loop), u32::max);
    let period = body.units.len() as u32 + 1;
    let mut written = written(nodes, body, ignored);
    let mut finder = Finder {
        body,
        bands: match nodes.inputs.has_grids {
            true => bands(nodes, body, &mut written, last_run),
            false => Vec::new(),
        },
        trackers: (0..written.len()).map(|_| Tracker::default()).collect(),
        sets: Sets::new(context.options.thresholds),
        own: Vec::new(),
        common: Vec::new(),
        owners: 0,
    };
    let (mut earlier, mut list, mut tracked) = (Lists::default(), Vec::new(), Vec::new());
    let mut parts = FxHashMap::default();
    for run in 0..=last_run {
        let in_run = |run: u32, units: &Units| run * period + units.start..run * period + units.end;
        for (operation, index) in body.operations.iter().zip(0..) {
            track(nodes, body, operation, run, &mut written, &mut tracked);
            (finder.operation(operation, in_run(run, &operation.units), &tracked)).map_err(
                |advice| {
                    let problem =
                        "it writes elements that it also reads or writes through another argument";
                    nodes.error(operation.node, format!("{problem} ({advice})"))
                },
            )?;
            if run != last_run {
                continue;
            }
            let Finder {
                own,
                common,
                sets,
                owners,
                ..
            } = &mut finder;
            for units in by_hand.get(index) {
                // Many nodes may wait for all of an embedded graph. As a set, that can become a join.
                let operations = body.units[units.end as usize - 1].operation
                    - body.units[units.start as usize].operation;
                common.push(match operations as usize > sets.thresholds.long {
                    true => parts
                        .entry(units)
                        .or_insert_with(|| sets.add([in_run(run, units)]))
                        .clone(),
                    false => in_run(run, units),
                });
            }
            // The members of a nested loop, branch or spawning node all finish one run before any starts
            // the next.
            if body.role == Role::Loop && operation.work.has_members() {
                common.push(in_run(run - 1, &operation.units));
            }
            if *owners == 0 && common.is_empty() {
                continue;
            }
            merge(common);
            if common.len() > sets.thresholds.long && operation.units.len() > 1 {
                let set = sets.add(common.drain(..));
                common.push(set);
            }
            for (index, unit) in operation.units.clone().enumerate() {
                let own = own[..*owners].get(index).into_iter().flatten();
                list.extend(own.chain(&*common).cloned());
                if !list.is_empty() {
                    merge(&mut list);
                    context.count_edges(list.len())?;
                    earlier.set(unit, list.drain(..));
                }
            }
        }
    }
    Ok(Hazards {
        earlier,
        sets: finder.sets,
        period,
        last_run,
    })
}

/// Numbers the sources that `body` writes. The rest need no edges.
fn written(nodes: &Nodes<'_>, body: &Body<'_>, ignored: &[u64]) -> Numbering {
    let mut numbers = Numbering::default();
    let mut note = |id| {
        if !ignored.contains(&id) {
            numbers.add(nodes.inputs.views.of_id(id).id);
        }
    };
    // The survey has seen what a whole graph writes, but for the counts that loops keep to themselves.
    let is_root = body.role == Role::Root;
    if is_root {
        nodes.inputs.written().for_each(&mut note);
    }
    for operation in &body.operations {
        if !is_root || !matches!(operation.work, Work::Task(_)) {
            accesses(&nodes.bodies, operation, &mut |area, mode| {
                if mode.writes() {
                    note(area.source.id());
                }
            });
        }
    }
    let swapped = body.swaps.iter().flatten();
    swapped.for_each(|area| note(area.source.id()));
    numbers
}

/// An access to a source that the body writes.
#[derive(Clone, Copy)]
struct Tracked<'a> {
    area: &'a Area,
    mode: Mode,
    /// The number of the source.
    source: usize,
    tracking: Tracking,
    /// Whether each unit of the operation is known to touch only the part of its own tiles.
    is_shared_out: bool,
}

/// Lists in `tracked` the accesses of `operation` that can clash, in one run of the body.
#[inline(always)]
fn track<'a>(
    nodes: &'a Nodes<'_>,
    body: &Body<'_>,
    operation: &'a Operation<'_>,
    run: u32,
    written: &mut Numbering,
    tracked: &mut Vec<Tracked<'a>>,
) {
    tracked.clear();
    accesses(
        &nodes.bodies,
        operation,
        &mut inlined(
            #[inline(always)]
            |area, mode| {
                let source = body.swaps.after(&area.source, run);
                let tracking = nodes.inputs.views.of(source);
                if let Some(source) = written.get(tracking.id) {
                    let is_shared_out = !matches!(area.tiling, Tiling::Whole)
                        && area.shift.is_none()
                        && !mode.is_shared()
                        && operation.work.task().is_some()
                        && body.units[operation.units.start as usize].stride == 1;
                    tracked.push(Tracked {
                        area,
                        mode,
                        source,
                        tracking,
                        is_shared_out,
                    });
                }
            },
        ),
    );
}

/// Gives `f` a place in which it can have an attribute.
#[inline(always)]
fn inlined<'a, F: FnMut(&'a Area, Mode)>(f: F) -> F {
    f
}

impl Tracked<'_> {
    /// Calls `f` with each strip that it touches, and with which of the operation's `units` does, unless
    /// any may.
    #[inline(always)]
    fn strips(&self, units: &[Unit], mut f: impl FnMut(Option<usize>, Strip)) {
        let mut f = |owner, strip: Strip| {
            let (range, pitch) = (
                self.tracking.range(strip.range),
                strip.pitch * self.tracking.scale,
            );
            f(
                owner,
                Strip {
                    range,
                    pitch,
                    ..strip
                },
            );
        };
        if !self.is_shared_out {
            return tiles::all_strips(self.area, |strip| f(None, strip));
        }
        for (index, unit) in units.iter().enumerate() {
            tiles::strips(self.area, unit.tiles.clone(), |strip| f(Some(index), strip));
        }
    }
}

/// By source: its bands, if it is seen as an image. The first grid on it says how wide that is.
fn bands(
    nodes: &Nodes<'_>,
    body: &Body<'_>,
    written: &mut Numbering,
    last_run: u32,
) -> Vec<Option<Bands>> {
    let mut cuts: Vec<Option<Cuts>> = (0..written.len()).map(|_| None).collect();
    let mut each_access = |f: &mut dyn FnMut(&Operation<'_>, &Tracked<'_>)| {
        let mut tracked = Vec::new();
        for run in 0..last_run.max(1) {
            for operation in &body.operations {
                track(nodes, body, operation, run, written, &mut tracked);
                tracked.iter().for_each(|access| f(operation, access));
            }
        }
    };
    each_access(&mut |_, access| {
        if let Tiling::Grid(grid) = &access.area.tiling {
            cuts[access.source]
                .get_or_insert_with(|| Cuts::new(grid.width * access.tracking.scale));
        }
    });
    each_access(&mut |operation, access| {
        if let Some(cuts) = &mut cuts[access.source] {
            access.strips(body.units_of(operation), |_, strip| cuts.add(&strip));
        }
    });
    cuts.into_iter()
        .map(|cuts| cuts.map(Cuts::finish))
        .collect()
}

#[derive(Clone, Copy)]
enum Action {
    Read,
    Write,
    /// The two halves of a write: finding what it waits for, and leaving its mark.
    Probe,
    Record,
}

struct Finder<'a> {
    body: &'a Body<'a>,
    /// By source.
    trackers: Vec<Tracker>,
    bands: Vec<Option<Bands>>,
    sets: Sets,
    /// What each unit of the current operation waits for, and what they all do.
    own: Vec<Vec<Units>>,
    common: Vec<Units>,
    /// How many of `own` are in use: none, or one for each unit.
    owners: usize,
}

impl Finder<'_> {
    /// Records the accesses of `operation`, whose units have the numbers `mine`, and leaves what it waits
    /// for in `own` and `common`. If they clash with each other, it gives advice.
    fn operation(
        &mut self,
        operation: &Operation<'_>,
        mine: Units,
        tracked: &[Tracked<'_>],
    ) -> Result<(), &'static str> {
        self.owners = 0;
        self.common.clear();
        // As a closure, it would be left out of line, with a call for each test of a mode.
        macro_rules! each {
            ($is_chosen:expr, $action:ident) => {
                for access in tracked.iter().filter(|access| $is_chosen(access.mode)) {
                    self.access(operation, &mine, access, Action::$action);
                }
            };
        }
        // The operation's own units are the latest, so a set holds one of them if its hull does.
        let has_found_itself = |finder: &Self| {
            let has_own = |found: &Vec<Units>| {
                found
                    .iter()
                    .any(|units| finder.sets.hull(units).end > mine.start)
            };
            has_own(&finder.common) || finder.own[..finder.owners].iter().any(has_own)
        };
        let is_kernel = operation
            .work
            .task()
            .is_some_and(|task| task.call.task.foreign.is_some());
        if is_kernel || matches!(operation.work, Work::Loop(_) | Work::Branch(_)) {
            // Its insides may clash, as they have edges of their own. A kernel may work in place.
            each!(Mode::writes, Probe);
            each!(|mode: Mode| !mode.writes(), Read);
            each!(Mode::writes, Record);
            return Ok(());
        }
        // Reads go first, so that a write that finds its own operation has found a clash.
        each!(|mode: Mode| !mode.writes(), Read);
        each!(|mode: Mode| mode.writes() && !mode.is_shared(), Write);
        if has_found_itself(self) {
            return Err(
                "write to a second buffer, or choose a task that works in place: in Rust and C++, those use `update`",
            );
        }
        // Shared writes do not clash with each other, so all are probed before any is recorded.
        if tracked.iter().any(|access| access.mode.is_shared()) {
            each!(Mode::is_shared, Probe);
            if has_found_itself(self) {
                return Err(
                    "tiles reach the elements of `atomic` and `scatter` in any order, so keep other arguments apart from them",
                );
            }
            each!(Mode::is_shared, Record);
        }
        Ok(())
    }

    fn access(
        &mut self,
        operation: &Operation<'_>,
        mine: &Units,
        access: &Tracked<'_>,
        action: Action,
    ) {
        let units = self.body.units_of(operation);
        if access.is_shared_out && std::mem::replace(&mut self.owners, units.len()) == 0 {
            self.own
                .resize_with(self.own.len().max(units.len()), Vec::new);
            self.own[..units.len()].iter_mut().for_each(Vec::clear);
        }
        let (tracker, sets) = (&mut self.trackers[access.source], &mut self.sets);
        let bands = self.bands.get(access.source).and_then(Option::as_ref);
        access.strips(
            units,
            #[inline(always)]
            |owner, strip| {
                let (units, found) = match owner {
                    Some(index) => (
                        mine.start + index as u32..mine.start + index as u32 + 1,
                        &mut self.own[index],
                    ),
                    None => (mine.clone(), &mut self.common),
                };
                let mut act = |tracker: &mut Tracker, range| match action {
                    Action::Read => tracker.read(range, &units, sets, found),
                    Action::Probe => tracker.probe(range, sets, found),
                    Action::Record => tracker.write(range, &units, sets, &mut Vec::new()),
                    Action::Write => tracker.write(range, &units, sets, found),
                };
                match bands {
                    Some(bands) => bands.shrink(&strip, |range, band| {
                        tracker.follow(band);
                        act(tracker, range)
                    }),
                    None => {
                        for range in strip.ranges() {
                            act(tracker, range);
                        }
                    }
                }
            },
        );
    }
}
