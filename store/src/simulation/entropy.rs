//! Stands in for the C library's `getrandom`, from which `rand`, hash maps and tokio's `select!` all take their seeds.

use std::cell::RefCell;
use std::ffi::c_uint;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

thread_local! {
    static SOURCE: RefCell<StdRng> = RefCell::new(StdRng::seed_from_u64(0));
}

/// Runs `work` on a new thread, whose generators have not been seeded yet.
pub fn with_seed<T: Send + 'static>(seed: u64, work: fn() -> T) -> T {
    let seeded = move || {
        SOURCE.set(StdRng::seed_from_u64(seed));
        work()
    };
    std::thread::Builder::new().stack_size(16 << 20).spawn(seeded).unwrap().join().unwrap()
}

#[expect(unsafe_code, reason = "nothing else reaches the generators inside libraries")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: c_uint) -> isize {
    for offset in 0..length {
        // SAFETY: the caller provides `length` writable bytes.
        unsafe { buffer.add(offset).write(SOURCE.with_borrow_mut(|source| source.random())) };
    }
    length as isize
}
