//! Which node's values each reader of a wire gets, and where their slots lie.

use super::body::{Body, Dependency, Role, Work};
use super::{Context, Lists, tiles};
use crate::data::{Access, Mode, Source};
use crate::{Result, limits};
use perennial_device::protocol::wire;
use rustc_hash::FxHashMap;

/// What one node writes to one wire. Each has slots of its own, so none is reused within an epoch.
pub(super) struct Version {
    entry: u32,
    words: usize,
    /// Elements that each tile writes.
    chunk: usize,
    /// Offset in the bank of the slots, and bytes to those of odd epochs.
    pub slots: u32,
    pub odd: u32,
}

#[derive(Default)]
pub(super) struct Wires {
    pub versions: Vec<Version>,
    /// By entry: the version behind each of its wire arguments.
    pub arguments: Lists<u32>,
    /// By unit: the units whose words it receives.
    pub senders: Lists<Dependency>,
}

fn is_wire(access: &&Access) -> bool {
    matches!(access.area.source, Source::Wire { .. })
}

impl Wires {
    pub fn find(body: &Body<'_>, context: &mut Context<'_>) -> Result<Self> {
        let mut wires = Self::default();
        let mut latest = FxHashMap::default();
        for (entry, index) in body.entries.iter().zip(0..) {
            let accesses: Vec<&Access> = match &entry.work {
                Work::Test(test) => [test.cell].into_iter().filter(is_wire).collect(),
                work => (work.task().iter())
                    .flat_map(|task| task.call.regions())
                    .filter(is_wire)
                    .collect(),
            };
            let mut versions = Vec::with_capacity(accesses.len());
            let mut staged = [0; 2];
            for Access { area, mode } in &accesses {
                let rule = tiles::rule(area);
                staged[usize::from(mode.writes())] +=
                    ((rule.before + rule.span).min(rule.len) as usize * area.element)
                        .next_multiple_of(16);
                if *mode == Mode::Read {
                    let problem = if entry.work.is_test() {
                        "its condition is a wire that no node of its body writes"
                    } else {
                        "it reads a wire that no earlier node of the same graph, loop body or arm writes"
                    };
                    let version: u32 = *latest
                        .get(&area.source.id())
                        .ok_or_else(|| context.error(entry.node, problem))?;
                    versions.push(version);
                } else {
                    versions.push(wires.versions.len() as u32);
                    let (words, chunk) = (area.len * area.element / 4, rule.span.max(1) as usize);
                    wires.versions.push(Version {
                        entry: index,
                        words,
                        chunk,
                        slots: 0,
                        odd: 0,
                    });
                }
            }
            if let Some(bytes) = staged
                .into_iter()
                .find(|&bytes| bytes > limits::MESSAGE_BYTES)
            {
                return Err(context.error(
                    entry.node,
                    format!(
                        "a tile moves {bytes} bytes over wires, and the limit is {}",
                        limits::MESSAGE_BYTES
                    ),
                ));
            }
            for unit in &body.units[entry.units.start as usize..entry.units.end as usize] {
                let mut senders = Vec::new();
                for (access, &version) in accesses
                    .iter()
                    .zip(&versions)
                    .filter(|(access, _)| access.mode == Mode::Read)
                {
                    let Version { entry, chunk, .. } = wires.versions[version as usize];
                    let first = body.entries[entry as usize].units.start;
                    tiles::touched(&access.area, unit.tiles.clone(), |range| {
                        senders.push(Dependency {
                            lag: 0,
                            start: first + (range.start / chunk) as u32,
                            end: first + range.end.div_ceil(chunk) as u32,
                        });
                    });
                }
                wires.senders.push(senders);
            }
            latest.extend(
                accesses
                    .iter()
                    .zip(&versions)
                    .filter(|(access, _)| access.mode.writes())
                    .map(|(access, &version)| (access.area.source.id(), version)),
            );
            wires.arguments.push(versions);
        }
        for version in &mut wires.versions {
            let epoch_bytes = (8 * version.words).next_multiple_of(128);
            let epochs = if body.role == Role::Loop { 2 } else { 1 };
            version.slots = context.reserve(epoch_bytes * epochs, 128)?;
            version.odd = (epoch_bytes * (epochs - 1)) as u32;
            if context.options.first_epoch != 0 {
                for offset in (0..epoch_bytes * epochs).step_by(8) {
                    context.preset(version.slots + offset as u32, |epoch| wire::pack(epoch, 0));
                }
            }
        }
        Ok(wires)
    }
}
