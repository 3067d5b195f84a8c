//! Mailboxes and outboxes of any type.

use super::{AnyRegion, Element};
use crate::{Error, Graph, Mailbox, Node, Outbox, Result, Runtime};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A [`Mailbox`] of any type.
#[derive(Debug)]
pub struct AnyMailbox(Mailbox<u8>, Element);

impl AnyMailbox {
    /// The type of its values.
    #[must_use]
    pub fn element(&self) -> Element {
        self.1
    }

    /// As [`Mailbox::post`].
    ///
    /// # Errors
    /// If `bytes` are not one value.
    pub fn post(&mut self, bytes: &[u8]) -> Result<()> {
        self.1.require_value(bytes)?;
        self.0.post_bytes(bytes);
        Ok(())
    }
}

/// An [`Outbox`] of any type. Threads can share it, and one that waits does not hold up the others.
#[derive(Debug)]
pub struct AnyOutbox(Mutex<Outbox<u8>>, Element);

impl AnyOutbox {
    fn lock(&self) -> MutexGuard<'_, Outbox<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, bytes: &mut [u8]) -> Option<()> {
        self.lock().take(|value| bytes.copy_from_slice(value))
    }

    /// The type of its values.
    #[must_use]
    pub fn element(&self) -> Element {
        self.1
    }

    /// Whether its runtime has been [closed](Runtime::close) or dropped. Values may still be left, or still come.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.lock().port.channel().is_closed()
    }

    /// Moves the oldest value to `bytes`, and says whether there was one.
    ///
    /// # Errors
    /// If `bytes` have not the size of a value.
    pub fn try_recv(&self, bytes: &mut [u8]) -> Result<bool> {
        self.1.require_value(bytes)?;
        Ok(self.take(bytes).is_some())
    }

    /// Waits for a value, and moves it to `bytes`.
    ///
    /// # Errors
    /// If `bytes` have not the size of a value, or as for [`Outbox::recv_timeout`].
    pub fn recv_timeout(&self, bytes: &mut [u8], timeout: Duration) -> Result<()> {
        self.1.require_value(bytes)?;
        let watch = self.lock().watch();
        watch.wait(timeout, || self.take(bytes))
    }
}

/// The size of a value that crosses the bus.
fn value_bytes(element: Element) -> Result<usize> {
    if !element.size().is_multiple_of(4) {
        return Err(Error::Argument(format!(
            "a value that crosses the bus is whole 4-byte words, and not {element:?}"
        )));
    }
    Ok(element.size())
}

/// Refuses `region` for `what`, unless it holds a `value`. The device moves that in aligned words.
fn require_value(what: &str, value: Element, region: &AnyRegion) -> Result<()> {
    match region.element {
        element if element == value => Ok(()),
        element if region.len() == 1 || element.align() < 4 => value.require(what, element),
        element => value.require(what, element.array(region.len())?),
    }
}

impl Runtime {
    /// As [`mailbox`](Self::mailbox).
    ///
    /// # Errors
    /// If `element` is not whole 4-byte words, or as for `mailbox`.
    pub fn mailbox_of(&self, element: Element) -> Result<AnyMailbox> {
        let mailbox = Mailbox::new(&self.core, value_bytes(element)?)?;
        Ok(AnyMailbox(mailbox, element))
    }

    /// As [`outbox`](Self::outbox).
    ///
    /// # Errors
    /// If `element` is not whole 4-byte words, or as for `outbox`.
    pub fn outbox_of(&self, element: Element, capacity: usize) -> Result<AnyOutbox> {
        let outbox = Outbox::new(&self.core, capacity, value_bytes(element)?, false)?;
        Ok(AnyOutbox(outbox.into(), element))
    }
}

impl Graph {
    /// As [`receive_new`](Self::receive_new) if `only_new`, and else as [`receive`](Self::receive).
    ///
    /// # Errors
    /// Unless the value is of the region's type, or is an [array](Element::array) of all its elements.
    pub fn receive_any(
        &mut self,
        mailbox: &AnyMailbox,
        into: &AnyRegion,
        only_new: bool,
    ) -> Result<Node<'_>> {
        require_value("the mailbox", mailbox.1, into)?;
        Ok(match only_new {
            true => self.receive_new(&mailbox.0, &into.region),
            false => self.receive(&mailbox.0, &into.region),
        })
    }

    /// As [`send`](Self::send).
    ///
    /// # Errors
    /// Unless the value is of the region's type, or is an [array](Element::array) of all its elements.
    pub fn send_any(&mut self, from: &AnyRegion, outbox: &AnyOutbox) -> Result<Node<'_>> {
        require_value("the outbox", outbox.1, from)?;
        Ok(self.send(&from.region, &outbox.lock()))
    }
}
