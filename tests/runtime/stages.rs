//! Foreign kernels as stages between submissions, with default settings.

use crate::foreign::{self, Kernel};
use crate::processes::in_children;
use crate::rig::{MS, Rig, Stepper, assert_all, assert_says, builder, gpu_cases};
use crate::tasks::{fail, how, put_late};
use perennial::cuda::cust::stream::Stream;
use perennial::cuda::cust::sys;
use perennial::{Backend, Error, Handle, Result};
use std::time::Duration;

gpu_cases!(
    neither_side_starts_early_and_the_caller_does_not_wait,
    a_long_pipeline_keeps_its_order,
    a_cancelled_or_failed_submission_lets_the_stream_go,
    running_out_of_memory_does_not_hold_up_a_stream,
    a_stream_may_outlive_the_runtime,
    a_stream_that_is_being_captured_is_refused,
    stages_that_need_whole_multiprocessors_get_them,
    stages_that_were_never_loaded_do_not_deadlock,
    launches_are_queued_across_the_wrap_of_their_ids,
);

fn after(stepper: &Stepper, stream: &Stream, k: u32) -> Result<Handle> {
    stepper.plan.with().set(&stepper.k, k).submit_after(stream)
}

/// A kernel that has run once, so that it is loaded.
fn warm(rig: &Rig, kernel: Kernel, stream: &Stream) -> Result<Kernel> {
    kernel.step(stream, &rig.buffer(1)?, 0, Duration::ZERO);
    stream.synchronize().unwrap();
    Ok(kernel)
}

/// Queues `rounds` of our step and then theirs without waiting, and checks the result.
fn pipeline(
    rig: &Rig,
    stream: &Stream,
    rounds: u32,
    mut theirs: impl FnMut(&Stepper, u32),
) -> Result<()> {
    let stepper = rig.stepper(4)?;
    for round in 0..rounds {
        after(&stepper, stream, 2 * round)?.before(stream)?;
        theirs(&stepper, 2 * round + 1);
    }
    after(&stepper, stream, 2 * rounds)?.wait()?;
    stepper.check(0..=2 * rounds);
    Ok(())
}

fn neither_side_starts_early_and_the_caller_does_not_wait(backend: Backend) -> Result<()> {
    let (rig, stream) = (Rig::new(backend)?, foreign::stream());
    let (kernel, stepper, unrelated) = (
        warm(&rig, Kernel::load(), &stream)?,
        rig.stepper(4)?,
        rig.stepper(2)?,
    );
    let mut mailbox = rig.mailbox::<u32>()?;
    let first = rig
        .plan_of(|graph| _ = graph.receive_new(&mailbox, &stepper.x.slice(..1)))?
        .submit()?;
    first.before(&stream)?;
    kernel.step(&stream, &stepper.x, 1, 5 * MS);
    let last = after(&stepper, &stream, 2)?;
    unrelated.submit(1)?.wait()?;
    assert_says(last.wait_timeout(20 * MS), &["lane"]);
    mailbox.post(0);
    last.wait()?;
    stepper.check([1, 2]);
    Ok(())
}

fn a_long_pipeline_keeps_its_order(backend: Backend) -> Result<()> {
    let (rig, stream) = (Rig::new(backend)?, foreign::stream());
    let kernel = warm(&rig, Kernel::load(), &stream)?;
    pipeline(&rig, &stream, 1000, |stepper, k| {
        kernel.step(&stream, &stepper.x, k, Duration::ZERO)
    })
}

fn a_cancelled_or_failed_submission_lets_the_stream_go(backend: Backend) -> Result<()> {
    let (rig, stream) = (Rig::new(backend)?, foreign::stream());
    let (kernel, stepper) = (warm(&rig, Kernel::load(), &stream)?, rig.stepper(2)?);
    let (x, y, z) = (rig.buffer(8)?, rig.buffer(8)?, rig.buffer(8)?);
    let failing =
        rig.plan_of(|graph| _ = graph.add(fail(x.read(), y.write(), how::ONE_THREAD, 0, 0)))?;
    kernel.step(&stream, &z, 0, 200 * MS);
    let (cancelled, failed) = (
        after(&stepper, &stream, 1)?,
        failing.with().submit_after(&stream)?,
    );
    assert_says(cancelled.wait_timeout(MS), &["waits for a CUDA stream"]);
    cancelled.cancel();
    cancelled.before(&stream)?;
    failed.before(&stream)?;
    // The failure takes one more launch, while this holds the driver's lock.
    Kernel::load().step(&stream, &z, 5, Duration::ZERO);
    stream.synchronize().unwrap();
    assert_eq!(cancelled.wait(), Err(Error::Cancelled));
    assert_says(failed.wait(), &["one thread"]);
    assert_all(&z, 5);
    Ok(())
}

fn running_out_of_memory_does_not_hold_up_a_stream(backend: Backend) -> Result<()> {
    let (rig, stream) = (Rig::new(backend)?, foreign::stream());
    let (x, cached) = (rig.buffer(1)?, rig.buffer::<u8>(1000)?);
    // The kernel can leave between any two iterations.
    let slow = rig.plan_of(|graph| {
        graph.repeat(200, |body| {
            _ = body.add(put_late(x.write(), 1, 0, 1_000_000))
        });
    })?;
    slow.submit()?.before(&stream)?;
    drop(cached);
    // This frees the cache, which waits for the stream, which waits for the kernel.
    assert_says(rig.buffer::<u8>(1 << 46), &["out of device memory"]);
    stream.synchronize().unwrap();
    assert_all(&x, 200);
    Ok(())
}

fn a_stream_may_outlive_the_runtime(backend: Backend) -> Result<()> {
    let (rig, stream) = (Rig::new(backend)?, foreign::stream());
    let (kernel, x) = (warm(&rig, Kernel::load(), &stream)?, rig.buffer(8)?);
    let short = Rig::new(backend)?;
    let y = short.buffer(1)?;
    kernel.step(&stream, &x, 1, 200 * MS);
    short
        .plan_of(|graph| _ = graph.add(put_late(y.write(), 1, 0, 20_000_000)))?
        .submit()?
        .before(&stream)?;
    drop((y, short));
    // It would be given the memory that the stream has yet to look at, and would clear it.
    let _next = Rig::new(backend)?;
    stream.synchronize().unwrap();
    assert_all(&x, 1);
    Ok(())
}

fn a_stream_that_is_being_captured_is_refused(backend: Backend) -> Result<()> {
    let (rig, stream) = (Rig::new(backend)?, foreign::stream());
    let (stepper, mut graph) = (rig.stepper(1)?, std::ptr::null_mut());
    // SAFETY: the stream is alive, and the capture that is begun is ended.
    let refused = unsafe {
        sys::cuStreamBeginCapture_v2(
            stream.as_inner(),
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        );
        let asking = stepper
            .plan
            .with()
            .try_submit_asking(&stream, |call| call());
        let refused = [after(&stepper, &stream, 1), asking];
        sys::cuStreamEndCapture(stream.as_inner(), &raw mut graph);
        refused
    };
    for refusal in refused {
        assert_says(refusal, &["captured"]);
    }
    stepper.check([]);
    Ok(())
}

/// Runs `test` on a runtime that has nothing else to do, and on one that is never idle.
fn idle_and_busy(rig: &Rig, test: impl Fn() -> Result<()>) -> Result<()> {
    test()?;
    eprintln!("and under load");
    let busy = rig.busy()?;
    test()?;
    busy.finish()
}

fn stages_that_need_whole_multiprocessors_get_them(backend: Backend) -> Result<()> {
    let (rig, stream) = (Rig::new(backend)?, foreign::stream());
    let kernel = warm(&rig, Kernel::whole(rig.info().blocks), &stream)?;
    idle_and_busy(&rig, || {
        pipeline(&rig, &stream, 12, |stepper, k| {
            kernel.step(&stream, &stepper.x, k, MS)
        })
    })
}

fn stages_that_were_never_loaded_do_not_deadlock(backend: Backend) -> Result<()> {
    let (rig, stream) = (Rig::new(backend)?, foreign::stream());
    // Each stage is slow, so our kernel is away when the next is loaded, and has to come back.
    let stage = |stepper: &Stepper, k| {
        Kernel::whole(rig.info().blocks).step(&stream, &stepper.x, k, 30 * MS)
    };
    idle_and_busy(&rig, || pipeline(&rig, &stream, 3, stage))
}

fn launches_are_queued_across_the_wrap_of_their_ids(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).first_count(u32::MAX - 2))?;
    let stream = foreign::stream();
    pipeline(&rig, &stream, 3, |stepper, k| {
        Kernel::whole(rig.info().blocks).step(&stream, &stepper.x, k, 30 * MS)
    })
}

#[test]
#[ignore = "needs a GPU"]
fn stages_finish_with_eager_loading_and_with_blocking_launches_gpu() {
    in_children(
        &[
            &[("CUDA_MODULE_LOADING", "EAGER")],
            &[("CUDA_LAUNCH_BLOCKING", "1")],
        ],
        || {
            let (rig, stream) = (Rig::new(Backend::Cuda)?, foreign::stream());
            pipeline(&rig, &stream, 2, |stepper, k| {
                Kernel::load().step(&stream, &stepper.x, k, 10 * MS)
            })
        },
    );
}
