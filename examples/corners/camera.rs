//! The loop. One thread fills pinned memory, one submits and waits, and one uses the results.
//! A few slots go round among them, so several frames can be on the GPU at once.

use crate::command::Result;
use crate::detector::{Detector, Found, Settings};
use image::RgbImage;
use perennial::{Plan, Runtime};
use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

/// The most frames that are under way at once.
const SLOTS: usize = 4;

/// A detector and its plan.
struct Slot {
    detector: Detector,
    plan: Plan,
}

/// A frame on its way through the loop.
pub struct Shot {
    /// The number that its source gave it.
    pub number: usize,
    /// Its pixels.
    pub frame: RgbImage,
    /// Its corners.
    pub found: Found,
    /// From the frame in pinned memory to its corners on the host.
    pub latency: Duration,
}

/// The time that a share of `times` do not exceed. There is at least one.
pub fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    let rank = (times.len() * percent).div_ceil(100).max(1) - 1;
    times.select_nth_unstable(rank).1.as_secs_f64() * 1e6
}

/// Finds the corners of each numbered frame, and gives them to `each`, in order.
pub fn run(
    runtime: &Runtime,
    settings: Settings,
    frames: impl Iterator<Item = (usize, RgbImage)> + Send,
    mut each: impl FnMut(Shot, &Detector) -> Result<()>,
) -> Result<()> {
    // A stage that fails drops its ends of the channels, which stops the others.
    thread::scope(|scope| {
        let (free, freed) = mpsc::channel();
        let (load, loaded) = mpsc::channel();
        let (finish, finished) = mpsc::channel();
        let stages = [
            scope.spawn(move || fill(runtime, settings, frames, &freed, &load)),
            scope.spawn(move || detect(&loaded, &finish)),
        ];
        for (slot, shot) in finished {
            each(shot, &slot.detector)?;
            // After the last frame no one takes it.
            let _ = free.send(slot);
        }
        drop(free);
        let join = |stage: thread::ScopedJoinHandle<'_, _>| stage.join().expect("a stage panicked");
        Ok(stages.into_iter().try_for_each(join)?)
    })
}

fn fill(
    runtime: &Runtime,
    settings: Settings,
    frames: impl Iterator<Item = (usize, RgbImage)>,
    freed: &Receiver<Slot>,
    load: &Sender<(Slot, Shot)>,
) -> perennial::Result<()> {
    let (mut idle, mut unmade) = (Vec::new(), SLOTS);
    for (number, frame) in frames {
        // The slot that was freed last goes first, as a plan starts sooner if it has just run.
        idle.extend(freed.try_iter());
        if idle.is_empty() && unmade == 0 {
            let Ok(slot) = freed.recv() else { break };
            idle.push(slot);
        }
        unmade -= usize::from(idle.is_empty());
        let slot = match idle.pop() {
            Some(slot) if slot.detector.size() == frame.dimensions() => slot,
            _ => {
                let detector = Detector::new(runtime, frame.dimensions(), settings)?;
                let plan = runtime.plan(&detector.graph())?;
                // So that no frame pays for the kernel's launch, or for cold caches.
                plan.submit()?.wait()?;
                Slot { detector, plan }
            }
        };
        slot.detector.load(&frame)?;
        let shot = Shot {
            number,
            frame,
            found: Found::default(),
            latency: Duration::ZERO,
        };
        if load.send((slot, shot)).is_err() {
            break;
        }
    }
    Ok(())
}

fn detect(loaded: &Receiver<(Slot, Shot)>, finish: &Sender<(Slot, Shot)>) -> perennial::Result<()> {
    let mut in_flight = VecDeque::with_capacity(SLOTS);
    loop {
        let first = in_flight.is_empty().then(|| loaded.recv().ok()).flatten();
        for (slot, shot) in first.into_iter().chain(loaded.try_iter()) {
            in_flight.push_back((Instant::now(), slot.plan.submit()?, slot, shot));
        }
        let Some((start, handle, slot, mut shot)) = in_flight.pop_front() else {
            return Ok(());
        };
        handle.wait()?;
        slot.detector.read(&mut shot.found)?;
        shot.latency = start.elapsed();
        if finish.send((slot, shot)).is_err() {
            return Ok(());
        }
    }
}
