//! The few vector operations that the kernels need, for AVX-512 and for AVX2.

use std::arch::x86_64::*;

/// # Safety
/// Every method needs the type's instruction set. A pointer must be valid for the lanes that are
/// read or written: all, or the first `count`, which is at most `LANES`.
pub(crate) trait Vector: Copy {
    const LANES: usize;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn store_first(self, to: *mut f32, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn div(self, other: Self) -> Self;
    /// Gives `other` if either is NaN.
    unsafe fn max(self, other: Self) -> Self;
    /// `self * factor + term`
    unsafe fn mul_add(self, factor: Self, term: Self) -> Self;
}

macro_rules! methods {
    ($($name:ident($($argument:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($argument)*) $(-> $result)? {
            // SAFETY: the caller keeps the trait's contract, which is each intrinsic's.
            unsafe { $body }
        }
    )*};
}

impl Vector for __m512 {
    const LANES: usize = 16;

    methods! {
        splat(value: f32) -> Self = _mm512_set1_ps(value);
        load(from: *const f32) -> Self = _mm512_loadu_ps(from);
        load_first(from: *const f32, count: usize) -> Self = _mm512_maskz_loadu_ps(bits(count), from);
        store(self, to: *mut f32) = _mm512_storeu_ps(to, self);
        store_first(self, to: *mut f32, count: usize) = _mm512_mask_storeu_ps(to, bits(count), self);
        add(self, other: Self) -> Self = _mm512_add_ps(self, other);
        mul(self, other: Self) -> Self = _mm512_mul_ps(self, other);
        div(self, other: Self) -> Self = _mm512_div_ps(self, other);
        max(self, other: Self) -> Self = _mm512_max_ps(self, other);
        mul_add(self, factor: Self, term: Self) -> Self = _mm512_fmadd_ps(self, factor, term);
    }
}

#[inline(always)]
fn bits(count: usize) -> u16 {
    ((1u32 << count) - 1) as u16
}

impl Vector for __m256 {
    const LANES: usize = 8;

    methods! {
        splat(value: f32) -> Self = _mm256_set1_ps(value);
        load(from: *const f32) -> Self = _mm256_loadu_ps(from);
        load_first(from: *const f32, count: usize) -> Self = _mm256_maskload_ps(from, lanes(count));
        store(self, to: *mut f32) = _mm256_storeu_ps(to, self);
        store_first(self, to: *mut f32, count: usize) = _mm256_maskstore_ps(to, lanes(count), self);
        add(self, other: Self) -> Self = _mm256_add_ps(self, other);
        mul(self, other: Self) -> Self = _mm256_mul_ps(self, other);
        div(self, other: Self) -> Self = _mm256_div_ps(self, other);
        max(self, other: Self) -> Self = _mm256_max_ps(self, other);
        mul_add(self, factor: Self, term: Self) -> Self = _mm256_fmadd_ps(self, factor, term);
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn lanes(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}
