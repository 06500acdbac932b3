//! Lets the node's thread act between publishes, each of which routes here and then sends.

use std::cell::Cell;

use parking_lot::{RwLock, RwLockReadGuard};

thread_local! {
    /// The address of the pause that this thread is inside, since a hook may publish.
    static ENTERED: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub(crate) struct Pause(RwLock<()>);

pub(crate) struct Entered<'a> {
    _guard: Option<RwLockReadGuard<'a, ()>>,
    outer: usize,
}

impl Pause {
    /// For the length of one publish.
    #[inline]
    pub(crate) fn enter(&self) -> Entered<'_> {
        let address = std::ptr::from_ref(self).addr();
        let outer = ENTERED.replace(address);
        Entered { _guard: (outer != address).then(|| self.0.read()), outer }
    }

    /// Runs `act` while no publish is under way.
    pub(crate) fn between<T>(&self, act: impl FnOnce() -> T) -> T {
        let _alone = self.0.write();
        let _entered =
            Entered { _guard: None, outer: ENTERED.replace(std::ptr::from_ref(self).addr()) };
        act()
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        ENTERED.set(self.outer);
    }
}
