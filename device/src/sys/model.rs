//! The primitives under loom. Each [`Word`] is shadowed by a loom atomic, found by its address.
//!
//! Every value is also written to the word's real memory, where loom does not see it. That shows when plain
//! stores have cleared a bank. It also lets a spin sleep until a word that it read has changed, without the
//! ordering that a real wake-up would add. If all threads sleep, the model is stuck.

use super::{Gate, Word};
use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};
use loom::sync::atomic::AtomicU64;
use std::boxed::Box;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::vec::Vec;

pub(super) use loom::thread_local;

/// Words that one execution can use.
const WORDS: usize = 128;
/// How many times all threads are woken when all are asleep, before the model counts as stuck. A thread may
/// move on with no word changing, as when its clock runs out.
const NUDGES: u32 = 64;
/// What each look at the clock adds to it: enough to end a turn and a spin, and little beside the time that
/// urgent work may take.
const LOOK_NS: u64 = 21_000;
const STACK_WORDS: usize = 1 << 15;

/// The half of an ordering that a *control* takes away from a word. A control is a model with a fault put
/// in on purpose, which loom has to catch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    /// Its writes release nothing.
    Release,
    /// Its reads acquire nothing.
    Acquire,
}

pub(super) struct Shadow {
    atomic: AtomicU64,
    address: Cell<u64>,
    latest: Cell<u64>,
    lacks: Cell<Option<Half>>,
    is_contended: Cell<bool>,
    /// Whether the host shares it, and whether it has had a read-modify-write.
    uses: Cell<(bool, bool)>,
}

#[derive(Default)]
struct Execution {
    /// Shadows that no word has yet. They are made at the start, as loom wants an atomic's creation to
    /// happen before every use.
    spare: Vec<Rc<Shadow>>,
    words: BTreeMap<u64, Rc<Shadow>>,
    running: usize,
    /// Threads that have found nothing changed since the last write or nudge.
    asleep: Vec<loom::thread::ThreadId>,
    nudges: u32,
    /// How many more loads may give an old value in this execution.
    stale: usize,
    /// Whether loom has been told to take its first choice, and try no other.
    is_passing: bool,
    /// Whether a look at the clock takes next to no time.
    is_clock_slow: bool,
    /// The kind of fence that a control has taken away.
    lacks: Option<Half>,
}

#[derive(Default)]
struct Spinner {
    clock: u64,
    /// What it last read from each word.
    known: BTreeMap<u64, u64>,
    /// The words that it has read since it last relaxed, and whether any of that was news.
    lap: Vec<u64>,
    has_news: bool,
}

// Loom runs all threads of a model on the thread of its test.
std::thread_local! {
    static EXECUTION: RefCell<Execution> = RefCell::default();
}

thread_local! {
    static SPINNER: RefCell<Spinner> = RefCell::default();
}

/// Runs `model` in every way that loom finds with at most this many preemptions, and this many
/// loads that give an old value. `LOOM_MAX_PREEMPTIONS` and `LOOM_MAX_STALE` override the two.
pub fn check(preemptions: usize, stale: usize, model: impl Fn() + Send + Sync + 'static) {
    std::thread_local!(static EXECUTIONS: Cell<u64> = const { Cell::new(0) });
    let stale = std::env::var("LOOM_MAX_STALE").map_or(stale, |text| {
        text.parse().expect("LOOM_MAX_STALE is a number")
    });
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 100_000;
    builder.check(move || {
        let spare = (0..WORDS).map(|_| {
            Rc::new(Shadow {
                atomic: AtomicU64::new(0),
                address: Cell::new(0),
                latest: Cell::new(0),
                lacks: Cell::new(None),
                is_contended: Cell::new(false),
                uses: Cell::default(),
            })
        });
        EXECUTION.set(Execution {
            spare: spare.collect(),
            stale,
            ..Execution::default()
        });
        EXECUTIONS.set(EXECUTIONS.get() + 1);
        model();
    });
    std::println!("{} executions", EXECUTIONS.take());
}

/// Runs each of at most four `threads` to its end.
pub fn together(threads: &[&dyn Fn()]) {
    struct Body(*const dyn Fn());
    // SAFETY: loom's threads all run on this one.
    unsafe impl Send for Body {}

    EXECUTION.with_borrow_mut(|execution| execution.running = threads.len());
    let spawn = |&thread: &&dyn Fn()| {
        // SAFETY: only the lifetime changes, and the thread is joined below.
        let body = Box::new(Body(unsafe {
            core::mem::transmute::<&dyn Fn(), &'static dyn Fn()>(thread)
        }));
        let builder = loom::thread::Builder::new().stack_size(STACK_WORDS);
        builder.spawn(move || {
            // SAFETY: the closure is borrowed until this thread has been joined.
            unsafe { (*body.0)() };
            EXECUTION.with_borrow_mut(|execution| execution.running -= 1);
        })
    };
    for thread in threads.iter().map(spawn).collect::<Vec<_>>() {
        let thread = thread.expect("loom has a thread to give");
        thread.join().expect("a panic ends the whole model");
    }
}

/// For a control: takes `half` out of every access to `word`.
pub fn weaken(word: Word, half: Half) {
    atomic(word, |shadow| shadow.lacks.set(Some(half)));
}

/// For a control: takes away every fence of this kind.
pub fn drop_fences(half: Half) {
    EXECUTION.with_borrow_mut(|execution| execution.lacks = Some(half));
}

pub(super) fn fence(order: Ordering) {
    match (order, EXECUTION.with_borrow(|execution| execution.lacks)) {
        (Release, Some(Half::Release)) | (Acquire, Some(Half::Acquire)) => {}
        _ => loom::sync::atomic::fence(order),
    }
}

/// Says that stores to `word` race with read-modify-writes. Loom lets such a store fall between
/// their read and their write, which no hardware does, so these stores are made as swaps.
pub fn contend(word: Word) {
    atomic(word, |shadow| shadow.is_contended.set(true));
}

/// Records a call of one of `word`'s methods, and fails the model if a word that the host shares has a
/// read-modify-write. Not every bus can carry those.
pub(super) fn note(word: Word, method: &str, is_host: bool) {
    // A block's load proves nothing, as the front block polls device memory at system scope too.
    let shows_sharing = method.starts_with("store_") || is_host;
    atomic(word, |shadow| {
        let (mut is_shared, mut is_updated) = shadow.uses.get();
        is_shared |= shows_sharing && method.ends_with("_sys");
        is_updated |= !method.starts_with("load_") && !method.starts_with("store_");
        assert!(
            !(is_shared && is_updated),
            "a word that the host shares is updated atomically"
        );
        shadow.uses.set((is_shared, is_updated));
    });
}

#[test]
#[should_panic = "a word that the host shares is updated atomically"]
fn loom_a_shared_word_takes_no_atomic_update() {
    check(0, 0, || {
        let mut memory = 0u64;
        // SAFETY: `memory` outlives `word`, and nothing else touches it.
        let word = unsafe { Word::at(&raw mut memory as u64) };
        word.load_acquire_sys();
        word.add_release_gpu(1);
    });
}

/// Sets whether loom tries the other ways to go on from here, and says whether that was a change.
/// It does not when a thread goes to sleep, where it would try every order of the sleepers.
fn explore(on: bool) -> bool {
    let was_on =
        !EXECUTION.with_borrow_mut(|execution| core::mem::replace(&mut execution.is_passing, !on));
    match (was_on, on) {
        (false, true) => loom::explore(),
        (true, false) => loom::stop_exploring(),
        _ => {}
    }
    was_on != on
}

fn real(address: u64) -> u64 {
    // SAFETY: the caller of `Word::at` promised a live word, and loom runs the whole model on one real
    // thread.
    unsafe { (address as *const u64).read() }
}

pub(super) fn atomic<T>(word: Word, f: impl FnOnce(&Shadow) -> T) -> T {
    let shadow = EXECUTION.with_borrow_mut(|execution| {
        let value = real(word.0);
        let found = execution.words.get(&word.0);
        if let Some(shadow) = found.filter(|shadow| shadow.latest.get() == value) {
            return Rc::clone(shadow);
        }
        assert_eq!(value, 0, "a plain store may only clear a word");
        let shadow = execution.spare.pop().expect("the model has too many words");
        shadow.address.set(word.0);
        execution.words.insert(word.0, Rc::clone(&shadow));
        shadow
    });
    explore(true);
    f(&shadow)
}

macro_rules! change {
    ($($name:ident = $new:expr;)*) => {$(
        pub fn $name(&self, value: u64, order: Ordering) -> u64 {
            let old = self.atomic.$name(value, self.order(order));
            self.wrote($new(old, value));
            old
        }
    )*};
}

impl Shadow {
    fn order(&self, order: Ordering) -> Ordering {
        match (order, self.lacks.get()) {
            (Release, Some(Half::Release)) | (Acquire, Some(Half::Acquire)) => Relaxed,
            (AcqRel, Some(Half::Release)) => Acquire,
            (AcqRel, Some(Half::Acquire)) => Release,
            _ => order,
        }
    }

    fn wrote(&self, value: u64) {
        self.latest.set(value);
        // SAFETY: the caller of `Word::at` promised a live word, and loom runs the whole model on one real
        // thread.
        unsafe { (self.address.get() as *mut u64).write(value) };
        EXECUTION.with_borrow_mut(|execution| execution.asleep.clear());
    }

    pub fn load(&self, order: Ordering) -> u64 {
        let mut value = self.atomic.load(self.order(order));
        // If a sleeping thread ran during the load, exploring was off, and loom could give only the oldest
        // value. So the load is made again.
        while explore(true) {
            value = self.atomic.load(self.order(order));
        }
        if value != self.latest.get() {
            match EXECUTION.with_borrow(|execution| execution.stale.checked_sub(1)) {
                Some(left) => EXECUTION.with_borrow_mut(|execution| execution.stale = left),
                None => loom::skip_branch(),
            }
        }
        SPINNER.with(|spinner| {
            let spinner = &mut *spinner.borrow_mut();
            spinner.has_news |= spinner.known.insert(self.address.get(), value) != Some(value);
            spinner.lap.push(self.address.get());
        });
        value
    }

    pub fn store(&self, value: u64, order: Ordering) {
        if self.is_contended.get() {
            self.swap(value, order);
        } else {
            self.atomic.store(value, self.order(order));
            self.wrote(value);
        }
    }

    change! {
        swap = |_, value| value;
        fetch_add = u64::wrapping_add;
        fetch_xor = core::ops::BitXor::bitxor;
        fetch_or = core::ops::BitOr::bitor;
        fetch_and = core::ops::BitAnd::bitand;
    }
}

/// Each thread's own clock, which moves on at every look.
pub fn now() -> u64 {
    let is_slow = EXECUTION.with_borrow(|execution| execution.is_clock_slow);
    pass(if is_slow { 1 } else { LOOK_NS })
}

/// Keeps turns from running out of time, so that steps follow each other by their short ways.
pub fn slow_the_clock() {
    EXECUTION.with_borrow_mut(|execution| execution.is_clock_slow = true);
}

/// Undoes that, so that every bounded wait soon ends.
pub fn hurry_the_clock() {
    EXECUTION.with_borrow_mut(|execution| execution.is_clock_slow = false);
}

/// Makes this thread's turn run out of time all the same.
pub fn use_up_turn() {
    pass(LOOK_NS);
}

/// Lets just over half a turn go by for this thread.
pub fn use_up_half_a_turn() {
    pass(LOOK_NS / 2);
}

fn pass(ns: u64) -> u64 {
    SPINNER.with(|spinner| {
        let clock = &mut spinner.borrow_mut().clock;
        *clock += ns;
        *clock
    })
}

pub fn ticks() -> u32 {
    now() as u32
}

/// Sleeps, unless the last lap of the spin brought news, until a word that it read is different.
pub fn relax() {
    let watched: Option<Vec<(u64, u64)>> = SPINNER.with(|spinner| {
        let spinner = &mut *spinner.borrow_mut();
        let lap = core::mem::take(&mut spinner.lap).into_iter();
        (!core::mem::take(&mut spinner.has_news))
            .then(|| lap.map(|word| (word, spinner.known[&word])).collect())
    });
    let Some(watched) = watched else { return };
    let me = loom::thread::current().id();
    let nudges = EXECUTION.with_borrow(|execution| execution.nudges);
    loop {
        explore(false);
        loom::thread::yield_now();
        if watched.iter().any(|&(word, value)| real(word) != value) {
            return;
        }
        let now = EXECUTION.with_borrow_mut(|execution| {
            if execution.nudges == nudges && !execution.asleep.contains(&me) {
                execution.asleep.push(me);
            }
            if execution.asleep.len() >= execution.running {
                execution.asleep.clear();
                execution.nudges += 1;
            }
            execution.nudges
        });
        assert!(now <= NUDGES, "stuck: every thread waits for another");
        if now != nudges {
            return;
        }
    }
}

pub fn reset_backoff() {}

/// What stands for a spliced kernel, and is the argument of its step.
pub type Kernel<'a> = &'a dyn Fn(&mut Gate);
