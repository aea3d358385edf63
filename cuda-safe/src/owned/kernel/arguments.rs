//! Kernel signatures as tuples, and the values that can be passed for them.

use core::ffi::c_void;

use bytemuck::Pod;

use super::module::Global;
use crate::owned::memory::{DeviceBuffer, HostBuffer, View, ViewMut};
use crate::owned::order::Access;

/// A kernel's parameter types, as a tuple of up to 24.
pub trait Parameters {
    /// The size of each parameter in bytes.
    const SIZES: &'static [usize];
}

/// What can be passed for a parameter of type `P`.
///
/// | Parameter | Argument |
/// |---|---|
/// | `*const T` | `&buffer` or a [`View`]: the launch reads it |
/// | `*mut T` | `&mut buffer` or a [`ViewMut`]: the launch writes it |
/// | Any `Copy` type | A value of that type. Work through a raw pointer is not ordered |
pub trait Argument<P> {
    /// The value that the kernel receives, and the use of a buffer that it implies.
    fn to_parameter(&self) -> (P, Access<'_>);
}

/// A tuple with an [`Argument`] for each of the parameters `P`.
///
/// # Safety
///
/// The driver reads through the pointers that it gives: one for each parameter, to a whole value.
pub unsafe trait Arguments<P> {
    /// Calls `launch` with a pointer to each parameter, and the accesses.
    #[doc(hidden)]
    fn with_parameters<R>(&self, launch: impl FnOnce(&[*mut c_void], &[Access<'_>]) -> R) -> R;
}

impl<T: Copy + 'static> Argument<T> for T {
    #[inline]
    fn to_parameter(&self) -> (T, Access<'_>) {
        (*self, Access::NONE)
    }
}

macro_rules! read_arguments {
    ($($argument:ty => |$this:ident| $view:expr;)*) => {$(
        impl<T: Pod> Argument<*const T> for $argument {
            #[inline]
            fn to_parameter(&self) -> (*const T, Access<'_>) {
                let $this = self;
                ($view.as_ptr(), $view.access())
            }
        }
    )*};
}

read_arguments! {
    View<'_, T> => |view| view;
    &View<'_, T> => |view| view;
    &ViewMut<'_, T> => |view| view.view();
    &DeviceBuffer<T> => |buffer| buffer.view();
    &HostBuffer<T> => |buffer| buffer.view();
    &Global<T> => |global| global.view();
}

macro_rules! write_arguments {
    ($($argument:ty),*) => {$(
        impl<T: Pod> Argument<*mut T> for $argument {
            #[inline]
            fn to_parameter(&self) -> (*mut T, Access<'_>) {
                // `self` holds the exclusive borrow that a write needs.
                let view = self.view();
                (view.as_ptr().cast_mut(), view.span().access(true))
            }
        }
    )*};
}

write_arguments!(
    ViewMut<'_, T>,
    &mut ViewMut<'_, T>,
    &mut DeviceBuffer<T>,
    &mut HostBuffer<T>,
    &mut Global<T>
);

macro_rules! tuples {
    ($(($parameter:ident $argument:ident $value:ident))*) => {
        impl<$($parameter: Copy + 'static),*> Parameters for ($($parameter,)*) {
            const SIZES: &'static [usize] = &[$(size_of::<$parameter>()),*];
        }

        // SAFETY: each pointer is to a local of its parameter's type, which outlives the call.
        unsafe impl<$($parameter, $argument: Argument<$parameter>),*> Arguments<($($parameter,)*)>
            for ($($argument,)*)
        {
            #[inline]
            fn with_parameters<R>(
                &self,
                launch: impl FnOnce(&[*mut c_void], &[Access<'_>]) -> R,
            ) -> R {
                let ($($value,)*) = self;
                $(let $value = $value.to_parameter();)*
                launch(
                    &[$(&raw const $value.0 as *mut c_void),*],
                    &[$($value.1),*],
                )
            }
        }

        tuples!(@shorter $(($parameter $argument $value))*);
    };
    (@shorter) => {};
    (@shorter $first:tt $($rest:tt)*) => { tuples!($($rest)*); };
}

tuples! {
    (P1 A1 a1) (P2 A2 a2) (P3 A3 a3) (P4 A4 a4) (P5 A5 a5) (P6 A6 a6) (P7 A7 a7) (P8 A8 a8)
    (P9 A9 a9) (P10 A10 a10) (P11 A11 a11) (P12 A12 a12) (P13 A13 a13) (P14 A14 a14)
    (P15 A15 a15) (P16 A16 a16) (P17 A17 a17) (P18 A18 a18) (P19 A19 a19) (P20 A20 a20)
    (P21 A21 a21) (P22 A22 a22) (P23 A23 a23) (P24 A24 a24)
}
