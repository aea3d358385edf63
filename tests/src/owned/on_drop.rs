//! Values whose release a scenario can watch.

use cuda_safe::{Result, Stream, owned::Retained};

/// Calls its function when it is dropped.
pub struct OnDrop<F: Fn()>(pub F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Drops a value while the stream's work uses it.
pub fn drop_in_use(stream: &Stream, on_drop: impl Fn() + Send + Sync + 'static) -> Result<()> {
    let value = Retained::new(stream.device(), OnDrop(on_drop))?;
    stream.submit(&[value.access()], |_| Ok(()))
}
