//! The ready-made tasks, called with nothing but names and bytes.

use perennial::bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut};
use perennial::untyped::{AnyBinding, AnyBuffer, AnyParam, AnyRegion, Element, Kind};
use perennial::{AnyArg, Backend, Call, ErrorKind, Graph, Result, Runtime};
use perennial_modules::{EMPTY, READY_MADE};
use std::time::Duration;

fn runtime() -> Result<Runtime> {
    let builder = Runtime::builder(&READY_MADE).backend(Backend::Cpu);
    builder.blocks(2).build()
}

fn holding<T: Pod>(runtime: &Runtime, values: &[T]) -> Result<AnyBuffer> {
    let buffer = runtime.buffer_of(Element::of::<T>(), values.len())?;
    buffer.upload_at(0, cast_slice(values)).map(|()| buffer)
}

fn contents<T: Pod>(buffer: &AnyBuffer) -> Result<Vec<T>> {
    let mut values = vec![T::zeroed(); buffer.len()];
    buffer.download_at(0, cast_slice_mut(&mut values))?;
    Ok(values)
}

fn scale(k: AnyArg, x: &AnyRegion, out: &AnyRegion) -> Result<Call> {
    let arguments = [k, x.arg(Kind::In)?, out.arg(Kind::Out)?];
    Call::new(&READY_MADE, "scale", arguments)
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("it is refused");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn parameters_and_bindings_count_in_elements() -> Result<()> {
    let (runtime, f64) = (runtime()?, Element::new("f64", 8, 8)?);
    let (x, out) = (AnyBinding::new(f64, 4), runtime.buffer_of(f64, 4)?);
    let k = AnyParam::new(f64, bytes_of(&1.0f64))?;
    let mut graph = Graph::new();
    let part = |region: &AnyRegion| region.slice(1..4).chunks(2);
    graph.add(scale((&k).into(), &part(&x), &part(&out))?);
    let plan = runtime.plan(&graph)?;

    let given = holding(&runtime, &[1.0f64, 2.0, 3.0, 4.0])?;
    let with = |bytes: &[u8], buffer| plan.with().set_any(&k, bytes).bind_any(&x, buffer).submit();
    with(bytes_of(&10.0f64), &given)?.wait()?;
    assert_eq!(contents::<f64>(&out)?, [0.0, 20.0, 30.0, 40.0]);

    let narrow = holding(&runtime, &[0.0f32; 8])?;
    let short = holding(&runtime, &[0.0f64; 3])?;
    assert_refused(with(&[0; 4], &given), ErrorKind::WrongLength, "4 bytes");
    assert_refused(with(&[0; 8], &narrow), ErrorKind::Argument, "`f32`");
    assert_refused(with(&[0; 8], &short), ErrorKind::WrongLength, "too short");
    assert_refused(out.upload_at(25, &[0; 8]), ErrorKind::WrongLength, "32");
    Ok(())
}

#[test]
fn a_loop_receives_swaps_and_sends() -> Result<()> {
    let (runtime, f64) = (runtime()?, Element::of::<f64>());
    let (a, b) = (holding(&runtime, &[1.0f64])?, runtime.buffer_of(f64, 1)?);
    let (step, again) = (runtime.buffer_of(f64, 1)?, holding(&runtime, &[1i32])?);
    let (mut mailbox, outbox) = (runtime.mailbox_of(f64)?, runtime.outbox_of(f64, 4)?);

    let mut body = Graph::new();
    body.receive_any(&mailbox, &step, false)?;
    let arguments = [a.arg(Kind::In)?, step.arg(Kind::In)?, b.arg(Kind::Out)?];
    body.add(Call::new(&READY_MADE, "add", arguments)?);
    body.send_any(&b, &outbox)?;
    assert_refused(body.send_any(&again, &outbox), ErrorKind::Argument, "`i32`");
    let mut graph = Graph::new();
    let repeat = graph.repeat_while(&again.cast()?, 3, |inner| *inner = body);
    repeat.swap_any(&a, &b)?;

    mailbox.post(bytes_of(&0.1f64))?;
    runtime.plan(&graph)?.submit()?.wait()?;
    let (mut bytes, mut sum) = ([0; 8], 1.0);
    for _ in 0..3 {
        sum += 0.1;
        outbox.recv_timeout(&mut bytes, Duration::from_secs(60))?;
        assert_eq!(f64::from_ne_bytes(bytes), sum);
    }
    assert!(!outbox.try_recv(&mut bytes)?);
    assert_eq!(contents::<f64>(&a)?, [sum]);
    Ok(())
}

#[test]
fn what_would_not_compile_with_types_is_an_error() -> Result<()> {
    let (runtime, wrong) = (runtime()?, ErrorKind::Argument);
    let (x, y) = (holding(&runtime, &[1f32])?, holding(&runtime, &[1f64])?);
    for (size, align) in [(0, 1), (4, 0), (6, 3), (6, 4), (512, 512), (usize::MAX, 1)] {
        assert_refused(Element::new("T", size, align), wrong, "cannot have size");
    }
    assert_refused(scale(1f32.into(), &x, &y), wrong, "is given `Out<f64>`");
    assert_refused(x.arg(Kind::In2), wrong, "a plain region");
    assert_refused(x.grid(1, [1, 1]).arg(Kind::Scatter), wrong, "a grid");
    assert_refused(y.cast::<u32>(), wrong, "cannot be used as `u32`");
    let mut graph = Graph::new();
    assert_refused(graph.repeat(1, |_| ()).swap_any(&x, &y), wrong, "swap");
    assert_refused(runtime.mailbox_of(Element::of::<u16>()), wrong, "words");
    assert_refused(AnyRegion::wire(Element::of::<u8>(), 4), wrong, "words");
    Ok(())
}

#[test]
fn signatures_say_what_a_name_could_mean() {
    let found = READY_MADE.signatures(Some("axpy"));
    let names = Vec::from_iter(found.iter().map(|task| task.name.as_str()));
    assert_eq!(names, ["axpy<f32>", "axpy<f64>"]);
    let last = ("y", Kind::InOut, Some(Element::of::<f64>()));
    assert_eq!(found[1].parameters[2], last);
    assert!(EMPTY.signatures(None).is_empty());
}
