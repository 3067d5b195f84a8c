//! Times the polls that follow a write of `done`, so that one arrives just after the host has answered with its
//! next submission. A poll that arrives just before keeps the next from leaving for a whole trip over the bus.

use crate::sys;

const TRIP: i32 = sys::BUS_TICKS as i32;
/// How much later it aims after a miss.
const STEP: i32 = TRIP / 24;
/// A host that takes longer than this is in no hurry.
const SLOWEST: i32 = 8 * TRIP;

#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    /// The ticks from `done` to the *aim*, which is when that poll should leave.
    ticks: i32,
    /// How long after the last aim the poll left that found the doorbell.
    pub late: i32,
    /// How many aims in a row have hit. It is -1 if the last answer was ignored.
    hits: i32,
}

impl Pace {
    /// The aim, if the host `is_told` of an end just now.
    #[inline(always)]
    pub fn aim(&self, is_told: bool) -> Aim {
        let (at, late) = match is_told {
            true => (now().wrapping_add_signed(self.ticks), -1),
            false => (0, i32::MAX),
        };
        Aim { at, late }
    }

    /// The next pace. It aims ever sooner until it misses, which it does about one time in seven. One answer far from the aim
    /// is mostly an interrupt on the host, and is ignored. After two in a row, the aim jumps to the answer.
    #[inline(always)]
    pub fn learned(self) -> Self {
        let Self { ticks, late, hits } = self;
        let (ticks, hits) = if late == 0 {
            (ticks - STEP / 7 - hits, hits.clamp(0, STEP) + 1)
        } else if (0..2 * TRIP).contains(&late) {
            (ticks + STEP, 0)
        } else if hits >= 0 {
            (ticks, -1)
        } else {
            (ticks.saturating_add(late), 0)
        };
        let ticks = if ticks > SLOWEST { 0 } else { ticks.max(0) };
        Self { ticks, late, hits }
    }
}

/// The clock, which is left unread where there is no bus.
#[inline(always)]
fn now() -> u32 {
    if TRIP == 0 { 0 } else { sys::ticks() }
}

/// When one poll should leave.
#[derive(Clone, Copy)]
pub(super) struct Aim {
    at: u32,
    /// How long after that the last poll left. It is negative until one has left on time, and zero for that one however
    /// late it was. With no aim it is the largest number.
    pub late: i32,
}

impl Aim {
    /// Holds a poll back until the aim, if it might not be back by then. The poll before is held until a trip earlier,
    /// which is when it is most likely to find a knock.
    #[inline(always)]
    pub fn hold(&mut self) {
        if self.late == i32::MAX {
            return;
        }
        let since = || now().wrapping_sub(self.at) as i32;
        let mut late = since();
        if (-2 * TRIP..0).contains(&late) {
            let until = if late < -TRIP { -TRIP } else { 0 };
            while late < until {
                late = since();
                sys::keep_rolled();
            }
        }
        self.late = if self.late < 0 { late.min(0) } else { late };
    }
}
