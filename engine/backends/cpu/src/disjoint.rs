//! Lets several threads write to one slice.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

/// A slice of which several threads each write their own parts.
pub(crate) struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `range` hands each element to one thread at most.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub(crate) fn new(slice: &'a mut [T]) -> Self {
        Self {
            start: slice.as_mut_ptr(),
            len: slice.len(),
            borrow: PhantomData,
        }
    }

    /// The start of the slice, for prefetching.
    pub(crate) fn as_ptr(&self) -> *const T {
        self.start
    }

    /// Borrows a part of the slice.
    ///
    /// # Safety
    /// No other range that overlaps this one may be in use.
    #[inline(always)]
    pub(crate) unsafe fn range(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is inside the slice, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
