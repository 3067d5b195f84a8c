//! Values between the host and running work.

use crate::graph::{Settings, perennial_graph, perennial_node, perennial_node_options};
use crate::objects::{get, lock, make};
use crate::raw::{self, required};
use crate::region::perennial_region;
use crate::runtime::perennial_runtime;
use crate::status::{guard, perennial_status};
use crate::values::{self, perennial_type};
use perennial::untyped::{AnyMailbox, AnyOutbox};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::time::Duration;

/// The latest value from the host, for running work. Releasing it fails work that waits for a new one.
pub struct perennial_mailbox(Mutex<AnyMailbox>);

/// A ring of values from running work to the host. Releasing it fails work that waits for room.
pub struct perennial_outbox(AnyOutbox);

/// Makes a mailbox, for a type whose size is a multiple of 4 bytes. It holds zeros until the first post.
#[unsafe(no_mangle)]
pub extern "C" fn perennial_mailbox_new(
    runtime: *mut perennial_runtime,
    element: perennial_type,
    mailbox: Option<&mut MaybeUninit<*mut perennial_mailbox>>,
) -> perennial_status {
    make(mailbox, "mailbox", || {
        let runtime = &get(runtime, "runtime")?.runtime;
        let mailbox = runtime.mailbox_of(values::element(element)?)?;
        Ok(perennial_mailbox(mailbox.into()))
    })
}

/// Replaces the value. It never waits, and the device never sees a mix of two values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perennial_mailbox_post(
    mailbox: *mut perennial_mailbox,
    value: *const c_void,
    bytes: usize,
) -> perennial_status {
    guard(|| {
        // SAFETY: C gives a pointer that is valid for `bytes`.
        let value = unsafe { raw::data(value, bytes, "value") }?;
        Ok(lock(&get(mailbox, "mailbox")?.0).post(value)?)
    })
}

/// Makes an outbox for `capacity` values, of a type whose size is a multiple of 4 bytes.
#[unsafe(no_mangle)]
pub extern "C" fn perennial_outbox_new(
    runtime: *mut perennial_runtime,
    element: perennial_type,
    capacity: usize,
    outbox: Option<&mut MaybeUninit<*mut perennial_outbox>>,
) -> perennial_status {
    make(outbox, "outbox", || {
        let runtime = &get(runtime, "runtime")?.runtime;
        let outbox = runtime.outbox_of(values::element(element)?, capacity)?;
        Ok(perennial_outbox(outbox))
    })
}

/// Takes the oldest value if there is one, and says whether there was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perennial_outbox_poll(
    outbox: *mut perennial_outbox,
    value: *mut c_void,
    bytes: usize,
    is_taken: Option<&mut MaybeUninit<bool>>,
) -> perennial_status {
    guard(|| {
        let is_taken = required(is_taken, "is_taken")?.write(false);
        // SAFETY: C gives a pointer that is valid for `bytes`.
        let value = unsafe { raw::room(value, bytes, "value") }?;
        *is_taken = get(outbox, "outbox")?.0.try_recv(value)?;
        Ok(())
    })
}

/// Takes the oldest value, waiting for one for at most `timeout_ns`, which may be `PERENNIAL_FOREVER`.
/// A sender's failure does not end the wait: give a timeout, and then poll its handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perennial_outbox_wait(
    outbox: *mut perennial_outbox,
    value: *mut c_void,
    bytes: usize,
    timeout_ns: u64,
) -> perennial_status {
    guard(|| {
        // SAFETY: C gives a pointer that is valid for `bytes`.
        let value = unsafe { raw::room(value, bytes, "value") }?;
        let timeout = Duration::from_nanos(timeout_ns);
        Ok(get(outbox, "outbox")?.0.recv_timeout(value, timeout)?)
    })
}

/// Adds a node that copies a mailbox's value to the one element of `into`. With `only_new`, it first
/// waits for a value that has not been received yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perennial_graph_add_receive(
    graph: *mut perennial_graph,
    mailbox: *mut perennial_mailbox,
    into: *mut perennial_region,
    only_new: bool,
    options: Option<&perennial_node_options>,
    node: Option<&mut MaybeUninit<perennial_node>>,
) -> perennial_status {
    guard(|| {
        let (mailbox, into) = (get(mailbox, "mailbox")?, get(into, "into")?);
        // SAFETY: C gives valid strings.
        let settings = unsafe { Settings::of_other(options) }?;
        let mailbox = lock(&mailbox.0);
        get(graph, "graph")?.add(node, |graph| {
            Ok(settings.apply(graph.receive_any(&mailbox, &into, only_new)?))
        })
    })
}

/// Adds a node that appends the one element of `from` to an outbox, waiting for room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perennial_graph_add_send(
    graph: *mut perennial_graph,
    from: *mut perennial_region,
    outbox: *mut perennial_outbox,
    options: Option<&perennial_node_options>,
    node: Option<&mut MaybeUninit<perennial_node>>,
) -> perennial_status {
    guard(|| {
        let (from, outbox) = (get(from, "from")?, get(outbox, "outbox")?);
        // SAFETY: C gives valid strings.
        let settings = unsafe { Settings::of_other(options) }?;
        get(graph, "graph")?.add(node, |graph| {
            Ok(settings.apply(graph.send_any(&from, &outbox.0)?))
        })
    })
}
