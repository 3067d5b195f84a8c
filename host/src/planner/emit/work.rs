//! The steps of a site: a task, one that spawns, or a message.

use super::control::Exits;
use super::step::{Act, Emitter, Ties};
use crate::Result;
use crate::data::Mode;
use crate::graph::{Message, Task};
use crate::planner::check::part;
use crate::planner::nodes::{Operation, Spawning, Work};
use perennial_shared::program::{self, Tiles, action, flag};
use perennial_shared::view::Pool;
use std::ops::Range;

impl<'a> Emitter<'a> {
    /// Writes one site. The test of a loop adds itself to `exits`.
    pub(super) fn site(
        &mut self,
        body: usize,
        index: u32,
        is_last: bool,
        exits: Option<&mut Exits<'a>>,
    ) -> Result<()> {
        let (site, routes) = (
            &self.strands[body].sites.items[index as usize],
            &self.routes[body],
        );
        let unit = &self.nodes.bodies[body].units[site.unit as usize];
        let operation = &self.nodes.bodies[body].operations[unit.operation as usize];
        let ties = Ties {
            waits: routes.waits.get(index),
            signals: routes.signals.get(index),
            marks: routes
                .marks
                .get(index as usize)
                .copied()
                .unwrap_or_default(),
            is_last,
        };
        self.node = operation.node;
        self.node_items[operation.node as usize].get_or_insert([self.item; 2])[1] = self.item;
        if !routes.moves.sources.is_empty() {
            self.moves_of(body, index, !ties.waits.is_empty())?;
        }
        let versions = self.edges[body].wires.arguments.get(unit.operation).iter();
        let mut wires = versions.map(|&version| routes.slots[version as usize]);
        let tiles = (unit.tiles.clone(), unit.stride);
        // That of a loop is zero, which is the task that exchanges two buffers.
        let action = self.nodes.info[operation.node as usize].tasks[0];
        match &operation.work {
            Work::Task(_) | Work::Exchange(_) => {
                let task = operation.work.task().expect("both have one");
                self.operands
                    .call(&task.call, &unit.tiles, Pool::default(), wires);
                self.task(operation, task, action, tiles, ties)
            }
            Work::Spawning(spawning) => self.spawning(
                operation,
                spawning,
                routes.pools[&unit.operation],
                site.member,
                ties,
            ),
            Work::Message(message) => self.message(message, ties),
            Work::Test(test) => match exits {
                Some(exits) => self.test(*test, wires.next(), ties, exits),
                // A branch has read its condition before it enters the arm.
                None => self.bare(ties),
            },
            Work::Join => self.step(Act::own(action::NONE), ties).map(drop),
            Work::Loop(looped) => self.repeat(looped, site.member, ties),
            Work::Branch(branched) => self.branch(branched, site.member, ties),
        }
    }

    #[inline(always)]
    fn task(
        &mut self,
        operation: &Operation<'_>,
        task: &Task,
        action: u16,
        (tiles, stride): (Range<u32>, u32),
        ties: Ties<'_>,
    ) -> Result<()> {
        if let Some(count) = &task.count {
            self.operands.tiles(count, operation.tiles);
        }
        let runs_one = tiles.len() == 1 && task.count.is_none();
        let act = Act {
            action: action.into(),
            span: Tiles {
                first: tiles.start,
                end: tiles.end,
                stride,
                views: 0,
            },
            tiles: operation.tiles,
            flags: if runs_one { 0 } else { flag::TILED },
            is_kernel: task.call.task.foreign.is_some(),
        };
        self.step(act, ties).map(drop)
    }

    fn spawning(
        &mut self,
        operation: &Operation<'_>,
        spawning: &Spawning<'_>,
        pool: Pool,
        member: u32,
        mut ties: Ties<'_>,
    ) -> Result<()> {
        let Spawning {
            task,
            parents,
            takers,
            members,
            ..
        } = spawning;
        let [parent, child] = self.nodes.info[operation.node as usize].tasks;
        if parents.contains(&member) {
            let first;
            (first, ties) = ties.split();
            let tiles = part(
                Some(task),
                operation.tiles,
                member - parents.start,
                parents.len() as u32,
            );
            self.operands
                .call(&task.call, &tiles.0, pool, [].into_iter());
            self.task(operation, task, parent, tiles, first)?;
        }
        task.child
            .iter()
            .for_each(|call| self.operands.call(call, &(0..0), pool, [].into_iter()));
        self.operands.pool(pool);
        let act = Act {
            action: child.into(),
            span: Tiles {
                first: members.partition_point(|&other| other < member) as u32,
                end: takers.contains(&member).into(),
                ..Tiles::default()
            },
            tiles: members.len() as u32,
            flags: flag::TILED | flag::CHILDREN,
            is_kernel: false,
        };
        self.step(act, ties).map(drop)
    }

    fn message(
        &mut self,
        Message {
            port,
            value,
            only_new,
            ..
        }: &Message,
        ties: Ties<'_>,
    ) -> Result<()> {
        let (action, setting) = if value.mode == Mode::Read {
            (action::SEND, port.capacity)
        } else {
            (action::RECEIVE, u32::from(*only_new))
        };
        let (channel, place) = (port.pinned.address(), port.place.memory.address());
        let at = self.operands.push(program::Port {
            buffer: 0,
            channel,
            place,
            words: port.words,
            setting,
            is_lossy: port.is_lossy.into(),
            unused: [0; 3],
        });
        self.operands.address(at, &value.area);
        self.step(Act::own(action), ties).map(drop)
    }
}
