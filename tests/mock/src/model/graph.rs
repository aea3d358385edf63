//! Graphs, and the user objects that they keep alive.

use std::collections::BTreeMap;

use cuda_sys::driver::CUDA_SUCCESS;

use super::callbacks::HostWork;
use super::clock::{Mark, Point};
use super::work::Work;
use crate::state::{Handle, State};

/// How many references to each user object something holds.
pub(crate) type References = BTreeMap<Handle, u64>;

/// A graph or an executable graph.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    /// In the order of capture, which respects every dependency.
    pub(crate) nodes: Vec<Work>,
    pub(crate) references: References,
    /// Launches of one executable graph never overlap.
    pub(crate) last_launch: Option<Mark>,
    /// A launch frees what the one before it left allocated.
    pub(crate) frees_on_launch: bool,
}

pub(crate) struct UserObject {
    pub(crate) destructor: HostWork,
    pub(crate) references: u64,
}

#[derive(Default)]
pub(crate) struct Graphs {
    pub(crate) all: BTreeMap<Handle, Graph>,
    pub(crate) objects: BTreeMap<Handle, UserObject>,
    /// The references of destroyed graphs, held until their last launch is done.
    pub(crate) retiring: Vec<(Point, References)>,
}

impl Graphs {
    pub(crate) fn graph(&mut self, handle: Handle) -> &mut Graph {
        self.all
            .get_mut(&handle)
            .expect("the ledger has the graph as live")
    }
}

impl State {
    pub(crate) fn retain_object(&mut self, handle: Handle, count: u64) {
        self.graphs
            .objects
            .entry(handle)
            .and_modify(|object| object.references += count);
    }

    pub(crate) fn release_object(&mut self, handle: Handle, count: u64) {
        let Some(object) = self.graphs.objects.get_mut(&handle) else {
            return;
        };
        object.references = object.references.saturating_sub(count);
        if object.references == 0 {
            let destructor = object.destructor;
            self.graphs.objects.remove(&handle);
            self.ledger.close(handle);
            self.call_soon(destructor, CUDA_SUCCESS);
        }
    }

    fn release_all(&mut self, references: References) {
        references
            .into_iter()
            .for_each(|(object, count)| self.release_object(object, count));
    }

    pub(crate) fn destroy_graph(&mut self, handle: Handle) {
        self.ledger.close(handle);
        let Some(graph) = self.graphs.all.remove(&handle) else {
            return;
        };
        match graph.last_launch {
            Some(launch) if !graph.references.is_empty() => {
                self.graphs.retiring.push((launch.point, graph.references));
                self.wake_callback_thread();
            }
            _ => self.release_all(graph.references),
        }
    }

    pub(crate) fn retire_graphs(&mut self) {
        for (point, references) in std::mem::take(&mut self.graphs.retiring) {
            if self.reached(point) {
                self.release_all(references);
            } else {
                self.graphs.retiring.push((point, references));
            }
        }
    }
}
