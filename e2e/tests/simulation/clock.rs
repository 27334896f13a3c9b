//! The time of the simulation that runs on this thread.

use std::cell::Cell;
use std::time::Duration;

use keelson_api::Time;
use tokio::time::Instant;

thread_local! {
    static START: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn start() {
    START.set(Some(Instant::now()));
}

pub fn elapsed() -> Duration {
    START.get().expect("the clock has been started").elapsed()
}

pub fn now() -> Time {
    let midnight: Time = "2030-01-01T00:00:00Z".parse().unwrap();
    (midnight.timestamp() + elapsed()).into()
}
