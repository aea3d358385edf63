//! Work that the device runs, skips or repeats, by a number in a buffer.
//!
//! A conditional node is made first, with no edges, since its bodies can be recorded only into it. Then it
//! is linked behind a kernel that reads the number. A node that an error leaves unlinked never runs a body.

use alloc::vec::Vec;

use super::capture::move_outputs;
use crate::owned::base::{capturing, invalid, is_forked, optional};
use crate::owned::kernel::{built_in::BuiltIn, config::LaunchConfig};
use crate::owned::memory::{View, ViewMut, tenant::Tenant};
use crate::owned::order::{Access, Accesses, Features, KeptList};
use crate::owned::stream::{Stream, capture::Capture};
use crate::sys::driver::{self as sys, CUgraph, CUgraphConditionalNodeType, CUgraphNode};
use crate::{Error, Result, driver, fallible};

/// The kind of a node, its number of bodies, and the greatest value that its condition takes.
#[derive(Clone, Copy)]
struct Shape(CUgraphConditionalNodeType, usize, u32);

/// A node whose bodies are being recorded. It lives inside a submission to its stream.
struct Conditional<'a> {
    stream: &'a Stream,
    condition: View<'a, u32>,
    kernels: BuiltIn,
    shape: Shape,
    handle: sys::CUgraphConditionalHandle,
    node: CUgraphNode,
    bodies: Vec<CUgraph>,
    kept: KeptList,
    has_barriers: bool,
}

/// A body whose closure is running. If that panics, its nodes stay in the graph, which must keep what they use.
struct Body<'a, 'b> {
    node: &'b mut Conditional<'a>,
    capture: Option<Capture>,
    /// The stream's position and the number of pooled buffers, from before the body began.
    before: (usize, usize),
}

impl Body<'_, '_> {
    fn end(&mut self) -> Result<()> {
        (self.capture.take()).map_or(Ok(()), |it| self.node.end_body(it, self.before))
    }
}

impl Drop for Body<'_, '_> {
    fn drop(&mut self) {
        if self.capture.is_some() && !is_forked() {
            optional(self.end());
            optional(self.node.link(false));
        }
    }
}

/// The last nodes of a recording stream, as one number. The caller must be inside a submission to it.
fn position(stream: &Stream) -> Result<usize> {
    // SAFETY: the caller's submission is all that this needs.
    unsafe {
        stream.with_capture_state(|_, last| Ok(last.iter().fold(0, |sum, it| sum ^ it.addr())))
    }
}

impl<'a> Conditional<'a> {
    fn add(stream: &'a Stream, condition: View<'a, u32>, shape: Shape) -> Result<Self> {
        let (device, Shape(kind, count, _)) = (stream.device(), shape);
        let size = u32::try_from(count).map_err(|_| invalid(&"the number of cases overflows"))?;
        let (kernels, context) = (BuiltIn::load(device)?, stream.context()?);
        let mut bodies = fallible::with_capacity(count)?;
        (stream.recording()).map_or(Ok(()), |it| it.admit(Features::CONDITIONALS))?;
        // Any error in the condition shows now, while there is no node yet.
        stream.run(&[condition.access()], |_| Ok(()))?;
        let never = if kind == sys::CU_GRAPH_COND_TYPE_SWITCH {
            u32::MAX
        } else {
            0
        };
        // SAFETY: the caller's submission has the graph to itself, and the driver lists `size` bodies.
        unsafe {
            let graph = stream.with_capture_state(|graph, _| Ok(graph))?;
            let handle = driver::graph_conditional_handle_create(
                graph,
                context,
                never,
                sys::CU_GRAPH_COND_ASSIGN_DEFAULT,
            )?;
            let mut parameters = sys::CUgraphNodeParams {
                type_: sys::CU_GRAPH_NODE_TYPE_CONDITIONAL,
                ..Default::default()
            };
            let own = &mut parameters.variant.conditional;
            (own.handle, own.type_, own.size, own.ctx) = (handle, kind, size, context);
            let node = driver::graph_add_node(graph, &[], None, &mut parameters)?;
            bodies.extend_from_slice(core::slice::from_raw_parts(
                parameters.variant.conditional.phGraph_out,
                count,
            ));
            Ok(Self {
                stream,
                condition,
                kernels,
                shape,
                handle,
                node,
                bodies,
                kept: KeptList::default(),
                has_barriers: false,
            })
        }
    }

    fn set_condition(&self, stream: &Stream) -> Result<()> {
        let arguments = (self.handle, self.condition, self.shape.2);
        // SAFETY: the kernel reads one number, and the stream records the handle's graph or a body of it.
        unsafe {
            self.kernels
                .set_condition
                .launch(stream, LaunchConfig::new(1, 1), arguments)
        }
    }

    /// Records one body. Whatever fails, the graph keeps what the body's nodes use.
    fn record<E: From<Error>>(
        &mut self,
        body: CUgraph,
        closure: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<(), E> {
        let tenant = self
            .stream
            .recording()
            .and_then(|it| Tenant::of(it.capture_id()));
        let before = (
            position(self.stream)?,
            tenant.map_or(0, |it| it.pooled_count()),
        );
        // SAFETY: the body is of this node, and the capture ends before this returns.
        let capture = Some(unsafe { Capture::begin_body(self.stream, body) }?);
        let mut body = Body {
            node: self,
            capture,
            before,
        };
        let result = (body.capture.as_mut()).map_or(Ok(()), |it| it.record(false, closure));
        result.and(body.end().map_err(E::from))
    }

    fn end_body(
        &mut self,
        mut capture: Capture,
        (before, first_buffer): (usize, usize),
    ) -> Result<()> {
        let _entered = self.stream.device().enter_relaxed()?;
        let moved = move_outputs(capture.stream(), first_buffer);
        let is_loop = self.shape.0 == sys::CU_GRAPH_COND_TYPE_WHILE;
        let repeated = if is_loop {
            self.set_condition(capture.stream())
        } else {
            Ok(())
        };
        let (graph, recorded) = capture.end();
        drop(capture);
        self.kept.add_all(&recorded.kept)?;
        self.has_barriers |= recorded.features.has(Features::BARRIERS);
        self.stream
            .recording()
            .map_or(Ok(()), |it| it.admit(recorded.features))?;
        moved.and(repeated).and(graph)?;
        if position(self.stream)? != before {
            return Err(capturing(
                &"work in a conditional's body went to the raw stream outside it: use the stream that submit gives",
            ));
        }
        Ok(())
    }

    /// Orders the stream after all that conflicts with the bodies, and puts the node there if `should_run`.
    fn link(&self, should_run: bool) -> Result<()> {
        let listed = [self.condition.access()];
        let accesses = Accesses {
            code: Access::NONE,
            listed: &listed,
            kept: &self.kept,
        };
        self.stream.queue().submit(&accesses, || {
            if !should_run {
                return Ok(());
            }
            self.set_condition(self.stream)?;
            // SAFETY: this submission has the graph to itself, and the kernel is the stream's only last node.
            unsafe {
                self.stream.with_capture_state(|graph, last| {
                    driver::graph_add_dependencies(graph, last, &[self.node], None)
                })?;
                self.stream.continue_after(self.node)
            }
        })
    }
}

impl Stream {
    /// Queues the work of `body`, to run only if the one element of `condition` is not zero by then.
    ///
    /// `body` is called once, now, and its work is recorded as in [`Self::capture`]. In a capture this adds
    /// a conditional node, and outside one it launches a graph of that node. A body cannot hold a callback.
    /// The first use on a device loads a kernel, for which the driver waits for the whole device.
    pub fn run_if<'a, E: From<Error>>(
        &self,
        condition: impl Into<View<'a, u32>>,
        body: impl FnOnce(&Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.run_once(condition.into(), sys::CU_GRAPH_COND_TYPE_IF, body)
    }

    /// [`Self::run_if`] with two bodies. `body` is called for `false` and for `true`.
    pub fn run_if_else<'a, E: From<Error>>(
        &self,
        condition: impl Into<View<'a, u32>>,
        mut body: impl FnMut(&Self, bool) -> Result<(), E>,
    ) -> Result<(), E> {
        let shape = Shape(sys::CU_GRAPH_COND_TYPE_SWITCH, 2, 1);
        self.run_conditional(condition.into(), shape, &mut |stream, index| {
            body(stream, index == 1)
        })
    }

    /// [`Self::run_if`] with a body for each of `count` cases. The one whose index is in `condition` runs,
    /// and none runs for a greater number.
    pub fn run_switch<'a, E: From<Error>>(
        &self,
        condition: impl Into<View<'a, u32>>,
        count: usize,
        mut body: impl FnMut(&Self, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let shape = Shape(sys::CU_GRAPH_COND_TYPE_SWITCH, count, u32::MAX);
        self.run_conditional(condition.into(), shape, &mut body)
    }

    /// [`Self::run_if`], repeated for as long as `condition` is not zero. `body` is given it, to write.
    pub fn run_while<'a, E: From<Error>>(
        &self,
        condition: impl Into<ViewMut<'a, u32>>,
        body: impl FnOnce(&Self, ViewMut<'_, u32>) -> Result<(), E>,
    ) -> Result<(), E> {
        let condition = condition.into();
        // SAFETY: the exclusive borrow lasts for this call, and only recorded work uses either view.
        let lent = unsafe { ViewMut::new(condition.view()) };
        self.run_once(condition.view(), sys::CU_GRAPH_COND_TYPE_WHILE, |stream| {
            body(stream, lent)
        })
    }

    fn run_once<E: From<Error>>(
        &self,
        condition: View<'_, u32>,
        kind: CUgraphConditionalNodeType,
        body: impl FnOnce(&Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut body = Some(body);
        self.run_conditional(condition, Shape(kind, 1, 1), &mut |stream, _| {
            body.take().map_or(Ok(()), |it| it(stream))
        })
    }

    fn run_conditional<E: From<Error>>(
        &self,
        condition: View<'_, u32>,
        shape: Shape,
        body: &mut dyn FnMut(&Self, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        if condition.len() != 1 {
            let error = invalid(&"a condition is one number");
            return Err(error
                .detailed(format_args!("this has {} elements", condition.len()))
                .into());
        } else if shape.1 == 0 {
            return Ok(());
        } else if self.recording().is_none() {
            let (graph, ()) =
                self.capture(|stream| stream.run_conditional(condition, shape, body))?;
            return Ok(graph.launch(self)?);
        }
        let stream = self.active();
        stream.run(&[], |_| {
            let mut node = Conditional::add(stream, condition, shape)?;
            let mut bodies = core::mem::take(&mut node.bodies).into_iter().enumerate();
            let recorded = bodies
                .try_for_each(|(index, graph)| node.record(graph, |stream| body(stream, index)));
            let link = || node.link(recorded.is_ok());
            let linked = if node.has_barriers {
                stream.record_alone(link)
            } else {
                link()
            };
            Ok(recorded.and(linked.map_err(E::from)))
        })?
    }
}
