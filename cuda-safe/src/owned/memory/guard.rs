//! The host's borrows of a host buffer.
//!
//! They are guards and not plain slices because a graph uses a buffer without borrowing it.

use core::{
    fmt,
    ops::{Deref, DerefMut},
    ptr::NonNull,
};

use crate::Result;
use crate::owned::order::{HostAccess, Resource};

/// A [`HostBuffer`](crate::HostBuffer)'s elements, which no work is writing.
pub struct ReadGuard<'a, T> {
    elements: NonNull<[T]>,
    _access: HostAccess<'a>,
}

/// A [`HostBuffer`](crate::HostBuffer)'s elements, which no work is using.
pub struct WriteGuard<'a, T>(ReadGuard<'a, T>, core::marker::PhantomData<&'a mut [T]>);

// SAFETY: a guard is a borrowed slice, and the access that it ends is under a lock.
unsafe impl<T: Send + Sync> Send for ReadGuard<'_, T> {}
// SAFETY: a shared guard only reads the slice.
unsafe impl<T: Sync> Sync for ReadGuard<'_, T> {}

impl<'a, T> ReadGuard<'a, T> {
    /// # Safety
    ///
    /// `elements` must be the memory of `resource`, and be borrowed for `'a`.
    pub(crate) unsafe fn new(resource: &'a Resource, elements: NonNull<[T]>) -> Result<Self> {
        let _access = HostAccess::begin(resource, false)?;
        Ok(Self { elements, _access })
    }
}

impl<'a, T> WriteGuard<'a, T> {
    /// # Safety
    ///
    /// `elements` must be the memory of `resource`, and be borrowed exclusively for `'a`.
    pub(crate) unsafe fn new(resource: &'a Resource, elements: NonNull<[T]>) -> Result<Self> {
        let _access = HostAccess::begin(resource, true)?;
        Ok(Self(
            ReadGuard { elements, _access },
            core::marker::PhantomData,
        ))
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: earlier writes have finished, and the borrow and the access keep off new ones.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: earlier work has finished, and the borrow and the access keep off new work.
        unsafe { self.0.elements.as_mut() }
    }
}

impl<T: fmt::Debug> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(formatter)
    }
}

impl<T: fmt::Debug> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
