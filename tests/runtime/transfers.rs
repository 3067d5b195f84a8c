//! Small uploads and downloads travel with submissions, and no user can tell but by the time.

use crate::rig::{Rig, assert_all, assert_says, builder, cases, sized};
use crate::tasks::{add, checked_step, mix};
use perennial::{Backend, Buffer, Result, Shortcut};

cases!(
    a_tick_carries_its_input_and_its_output,
    plans_in_turn_return_their_own_outputs,
    more_small_buffers_than_can_travel,
    an_upload_outlasts_a_cancel_and_a_failure,
);

fn a_tick_carries_its_input_and_its_output(backend: Backend) -> Result<()> {
    for is_on in [true, false] {
        let rig = Rig::of(builder(backend).shortcut(Shortcut::SmallTransfers, is_on))?;
        let (x, y) = (rig.buffer(255)?, rig.buffer(255)?);
        let plan = rig.plan_of(|graph| {
            graph.add(add(x.read(), x.read(), y.chunks(64).write()));
        })?;
        for n in 0..50 {
            x.upload(&[n; 255])?;
            plan.submit()?.wait()?;
            assert_all(&y, 2 * n);
        }
        // The first download teaches it that `y` is wanted.
        let expected = if is_on { 50 + 49 } else { 0 };
        assert_eq!(rig.stats()?.taken(Shortcut::SmallTransfers), expected);
    }
    Ok(())
}

/// With no upload, a submission carries a parcel only if its track last returned other buffers.
fn plans_in_turn_return_their_own_outputs(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let steppers = [rig.stepper(1)?, rig.stepper(2)?];
    let mut expected = [0; 2];
    for (round, turn) in (0..60).zip([0, 0, 0, 1, 0, 1, 1].into_iter().cycle()) {
        steppers[turn].submit(round)?.wait()?;
        expected[turn] = mix(expected[turn], round);
        assert_all(&steppers[turn].x, expected[turn]);
    }
    assert_eq!(rig.stats()?.taken(Shortcut::SmallTransfers), 58);
    Ok(())
}

fn more_small_buffers_than_can_travel(backend: Backend) -> Result<()> {
    let (rig, mut random) = (Rig::new(backend)?, fastrand::Rng::with_seed(5));
    let steppers = (0..20).map(|n| rig.stepper(1 + n % 17));
    let steppers = steppers.collect::<Result<Vec<_>>>()?;
    let mut copies: Vec<_> = steppers.iter().map(|one| vec![0; one.x.len()]).collect();
    for round in 0..sized(backend, 1500, 30_000) {
        let index = random.usize(..if round % 500 < 250 { 3 } else { 20 });
        let (stepper, copy) = (&steppers[index], &mut copies[index]);
        match random.u32(..6) {
            0 => {
                copy.fill(round);
                stepper.x.upload(copy)?;
            }
            1 => {
                copy[5..9].fill(round);
                stepper.x.upload_at(5, &[round; 4])?;
            }
            2 => assert_eq!(stepper.x.download()?, *copy, "in round {round}"),
            event => {
                copy.iter_mut().for_each(|x| *x = mix(*x, round));
                let handle = stepper.submit(round)?;
                (event == 3).then(|| handle.wait()).transpose()?;
            }
        }
        rig.feed();
    }
    for (stepper, copy) in steppers.iter().zip(copies) {
        assert_eq!(stepper.x.download()?, copy);
    }
    Ok(())
}

fn an_upload_outlasts_a_cancel_and_a_failure(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (x, y, z) = (rig.buffer(64)?, rig.buffer(64)?, rig.buffer(64)?);
    let double = rig.plan_of(|graph| _ = graph.add(add(x.read(), x.read(), y.write())))?;
    let failing = rig.plan_of(|graph| {
        graph.add(add(x.read(), x.read(), z.write()));
        graph.add(checked_step(z.update(), 1, 0));
    })?;
    for n in 1..6 {
        x.upload(&[n; 64])?;
        if n % 2 == 0 {
            assert_says(failing.submit()?.wait(), &["not the expected value"]);
        } else {
            let _pause = rig.pause();
            double.submit()?.cancel();
        }
        double.submit()?.wait()?;
        assert_all(&y, 2 * n);
        assert_all(&x, n);
    }
    Ok(())
}

/// On the CPU, where a test can follow the pointer.
#[test]
fn a_pointer_sees_uploads_and_downloads_see_its_writes() -> Result<()> {
    let rig = Rig::new(Backend::Cpu)?;
    let (x, y) = (rig.buffer(64)?, rig.buffer(64)?);
    let plan = rig.plan_of(|graph| _ = graph.add(add(x.read(), x.read(), y.write())))?;
    x.upload(&[3u32; 64])?;
    let words = x.device_ptr() as *mut [u32; 64];
    for n in 3..30 {
        // SAFETY: `x` is alive, in the host's memory, and no submission is running.
        assert_eq!(unsafe { words.replace([n + 100; 64]) }, [n; 64]);
        assert_all(&x, n + 100);
        plan.submit()?.wait()?;
        assert_all(&y, 2 * (n + 100));
        x.upload(&[n + 1; 64])?;
    }
    Ok(())
}

/// On the CPU, where a test can follow the pointer.
#[test]
fn a_pointer_waits_for_no_reader_and_loses_no_upload() -> Result<()> {
    let rig = Rig::new(Backend::Cpu)?;
    let (x, y, z) = (rig.buffer(64)?, rig.buffer(64)?, rig.buffer(1)?);
    let mut mailbox = rig.mailbox::<u32>()?;
    let waiting = rig.plan_of(|graph| {
        graph.add(add(x.read(), x.read(), y.write()));
        graph.receive_new(&mailbox, &z);
    })?;
    // SAFETY: callers keep the buffer alive, it is in the host's memory, and nothing is writing it.
    let follow = |buffer: &Buffer<u32>| unsafe { (buffer.device_ptr() as *const [u32; 64]).read() };
    x.upload(&[3; 64])?;
    let handle = waiting.submit()?;
    assert_eq!(follow(&x), [3; 64]);
    mailbox.post(1);
    handle.wait()?;
    assert_all(&y, 6);

    // An upload of a part does not mend an unfinished buffer, but it lands.
    let failing = rig.plan_of(|graph| _ = graph.add(checked_step(y.update(), 1, 0)))?;
    assert_says(failing.submit()?.wait(), &["not the expected value"]);
    y.upload_at(8, &[9; 2])?;
    assert_eq!(follow(&y)[8..10], [9; 2]);
    Ok(())
}
