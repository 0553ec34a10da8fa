//! Tells evenkeel's own thread from those of the program's runtime.

use std::cell::Cell;

thread_local! {
    static BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn mark_background_thread() {
    BACKGROUND.set(true);
}

pub(crate) fn on_background_thread() -> bool {
    BACKGROUND.get()
}
