//! Names an entry point in two bytes, which leaves room in an error for the ticket of its text.

use core::{
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};

use cuda_sys::Symbol;

/// More than twice as many places as there are entry points.
const PLACES: usize = 8192;

/// The entry points that have failed, as a hash table from which nothing is removed.
static FAILED: [AtomicPtr<Symbol>; PLACES] = [const { AtomicPtr::new(ptr::null_mut()) }; PLACES];

/// An entry point's place in [`FAILED`].
#[derive(Clone, Copy)]
pub(crate) struct EntryId(u16);

impl EntryId {
    /// There is none only if the table is full.
    pub(crate) fn of(entry: &'static Symbol) -> Option<Self> {
        let ours = ptr::from_ref(entry).cast_mut();
        let first = ours.addr() / size_of::<Symbol>();
        let mut places = (first..first + PLACES).map(|place| place % PLACES);
        let place = places.find(|&place| {
            let (free, place) = (ptr::null_mut(), &FAILED[place]);
            let taken = place.compare_exchange(free, ours, Ordering::AcqRel, Ordering::Acquire);
            taken.err().is_none_or(|other| other == ours)
        });
        Some(Self(place? as u16))
    }

    pub(crate) fn get(self) -> Option<&'static Symbol> {
        let entry = FAILED.get(usize::from(self.0))?.load(Ordering::Acquire);
        // SAFETY: `of` stores nothing but a `&'static Symbol`.
        unsafe { entry.as_ref() }
    }
}
