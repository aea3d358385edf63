//! What an NVTX range costs when no profiler is listening. It needs no GPU.

use std::hint::black_box;

use cuda_safe::{Library, trace::Range};

use crate::{Outcome, measure::Row, rig::OURS};

pub fn run() -> Outcome {
    let title = match Library::Nvtx.is_present() {
        true => "begin and end a range, with the library",
        false => "begin and end a range, without the library",
    };
    let range = || {
        drop(Range::new(black_box(c"range")));
        Ok(())
    };
    Row::new(title, 10_000).side(OURS, range).run()
}
