//! What a capture has used so far. Recorded work does not run, so it stays out of the histories.

use alloc::vec::Vec;
use core::mem;

use super::{
    history::Uses,
    submit::Access,
    timeline::Timeline,
    tracked::{Place, Tracked},
};
use crate::{
    Result,
    fallible::{self, Shared},
    owned::{
        Stream, capturing,
        context::is_forked,
        lock::{Lock, Patience},
    },
};

/// Shared by the streams of one capture.
pub(crate) struct Recording {
    /// Buffers that are allocated during the capture are allocated, zeroed and freed here.
    side_stream: Stream,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// Sorted by address.
    kept: Vec<Kept>,
    branches: Vec<Stream>,
    /// Operations that are being recorded, on any thread.
    in_progress: usize,
    finished: bool,
}

/// Something that a graph uses.
pub(crate) struct Kept {
    tracked: Shared<Tracked>,
    written: bool,
    /// Orders the capture's branches.
    uses: Uses,
}

/// Keeps the capture from ending in the middle of an operation.
pub(crate) struct InProgress<'a>(&'a Recording);

impl Recording {
    pub(crate) fn new(side_stream: Stream) -> Self {
        Self {
            side_stream,
            state: Lock::new(State::default()),
        }
    }

    pub(crate) fn side_stream(&self) -> &Stream {
        &self.side_stream
    }

    pub(crate) fn enter(&self) -> Result<InProgress<'_>> {
        let mut state = self.state.lock();
        if state.finished {
            return Err(capturing(
                &"this stream belongs to a capture that has ended",
            ));
        }
        state.in_progress += 1;
        Ok(InProgress(self))
    }

    /// Brings `branch` into the capture after `parent`'s work, and keeps it until the end: the
    /// driver crashes if a stream is destroyed before a capture that it has joined is over.
    pub(crate) fn add_branch(&self, branch: &Stream, parent: &Stream) -> Result<()> {
        let _in_progress = self.enter()?;
        fallible::push(&mut self.state.lock().branches, branch.clone())?;
        let joined = branch.wait_for(parent);
        if joined.is_err() {
            self.state.lock().branches.retain(|it| it != branch);
        }
        joined
    }

    /// Refuses further work, and returns what the graph uses and the branches to join.
    pub(crate) fn finish(&self) -> (Vec<Kept>, Vec<Stream>) {
        let mut patience = Patience::default();
        loop {
            let mut state = self.state.lock();
            state.finished = true;
            if state.in_progress == 0 {
                let mut kept = mem::take(&mut state.kept);
                let branches = mem::take(&mut state.branches);
                drop(state);
                kept.iter_mut().for_each(|it| it.uses = Uses::default());
                return (kept, branches);
            }
            drop(state);
            patience.pause();
        }
    }
}

impl InProgress<'_> {
    /// Keeps `tracked` for the graph, and orders this use after the other branches' uses. With
    /// `again`, only moves the use to the current epoch. Returns whether the branch had to wait.
    pub(crate) fn keep(
        &self,
        tracked: &Shared<Tracked>,
        timeline: &Shared<Timeline>,
        write: bool,
        again: bool,
    ) -> Result<bool> {
        let kept = &mut self.0.state.lock().kept;
        let address = Shared::address(tracked);
        let index = kept.partition_point(|it| Shared::address(&it.tracked) < address);
        if let Some(it) = kept.get_mut(index) {
            if Shared::same(&it.tracked, tracked) {
                it.written |= write;
                if again {
                    return it.uses.add(timeline, write).map(|_| false);
                }
                return Ok(it.uses.order(timeline, write)?.1);
            }
        }
        fallible::reserved(kept.try_reserve(1))?;
        let mut uses = Uses::default();
        uses.order(timeline, write)?;
        // A module is written only through a global, and finding one has seen to this.
        if tracked.place != Place::Module {
            tracked.history.turns.require();
        }
        let first = Kept {
            tracked: tracked.clone(),
            written: write,
            uses,
        };
        kept.insert(index, first);
        Ok(false)
    }
}

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        if !is_forked() {
            self.0.state.lock().in_progress -= 1;
        }
    }
}

impl Kept {
    /// The devices were checked when the work was recorded.
    #[inline]
    pub(crate) fn access(&self) -> Access<'_> {
        Access::new(&self.tracked, self.written).on_any_device()
    }

    pub(crate) fn is_on_host(&self) -> bool {
        self.tracked.is_on_host()
    }

    /// Fails if the host holds a conflicting guard, and keeps it from taking one.
    pub(crate) fn claim_from_host(&self) -> Result<()> {
        self.tracked.history.begin_graph_launch(self.written)
    }

    pub(crate) fn return_to_host(&self) {
        self.tracked.history.end_graph_launch();
    }
}
