//! How each library should behave. This is written apart from the annotation table, which it checks.

use cuda_safe::{Class, foreign::classify};
use cuda_sys::{Library, Symbol};

const NOT_READY: i32 = 600;
pub const ILLEGAL_ADDRESS: i32 = 700;
/// The code with which cuFile, whose status has two, says that the second is the driver's.
pub const DRIVER_FAILED: i32 = 5011;
/// A code that no library has.
pub const UNKNOWN: i32 = 31_337;

/// How a library's status tells of a dead device.
pub enum Fault {
    /// It does not work on a device.
    Impossible,
    /// With the fault's own code.
    Shown,
    /// With these codes, which it also returns while the device lives. They include all that each
    /// library was seen to give after a trap.
    Hidden(&'static [i32]),
}

pub struct Expected {
    /// The code for a bad argument.
    pub recoverable: i32,
    pub fault: Fault,
    /// Whether a failure reads the runtime's latch.
    pub drains: bool,
    /// Whether a code that the call leaves in a clear latch is drained even after success.
    pub watches_latch: bool,
    /// The code that success on a dead device is turned into.
    pub on_dead_device: Option<i32>,
    /// The library's code that some of its functions take for an answer.
    pub answer_code: Option<i32>,
    /// What this function makes of it: an error, "not yet" (false) or its result (true).
    pub answer: Option<bool>,
}

/// How the names end of the calls that a communicator which does not block may finish later.
const NCCL_IN_BACKGROUND: &str = "WindowRegister WindowDeregister Split Shrink Grow Finalize Abort \
    Revoke Suspend Resume Reduce Broadcast Bcast Scatter Gather AlltoAll Send Recv Signal GroupEnd \
    SimulateEnd";

/// Whether NVIDIA's library lacks the function on some target, in every release.
pub fn is_unexported(name: &str) -> bool {
    let mut seen = include_str!("../../abi/unexported.txt").lines();
    name.ends_with("WGLGetDevice") || seen.any(|line| line.split(' ').nth(1) == Some(name))
}

/// `types` are those of the function's parameters.
pub fn of(symbol: &Symbol, types: &[&str]) -> Expected {
    let (library, name) = (symbol.library().name(), symbol.name());
    let (recoverable, fault) = match library {
        "driver" | "runtime" => (1, Fault::Shown),
        "nvrtc" | "nvjitlink" => (3, Fault::Impossible),
        "nvvm" => (4, Fault::Impossible),
        "nvfatbin" => (5, Fault::Impossible),
        "cublas" | "cublaslt" => (7, Fault::Hidden(&[13, 14, 1])),
        "cufft" => (4, Fault::Hidden(&[6, 5, 2])),
        "curand" => (104, Fault::Hidden(&[201, 202, 203])),
        "cusolver" | "cusolvermg" | "cusparse" | "cusparselt" => (3, Fault::Hidden(&[6, 7, 1])),
        "cudnn" => (2000, Fault::Hidden(&[5000, 5003, 4000, 4004, 1001])),
        "nvjpeg" => (2, Fault::Hidden(&[6, 8, 5])),
        "cufile" => (5022, Fault::Hidden(&[DRIVER_FAILED, 5030, 5036])),
        "cutensor" => (7, Fault::Hidden(&[13, 14, 17, 18, 1])),
        "cupti" => (1, Fault::Hidden(&[999, 15, 9, 3])),
        "nccl" => (4, Fault::Hidden(&[1])),
        "nvml" => (2, Fault::Impossible),
        other => panic!("say here how {other} should behave"),
    };
    let (answer_code, polling, reporting) = match library {
        "driver" | "runtime" => (
            Some(NOT_READY),
            "StreamQuery EventQuery EventElapsedTime",
            "",
        ),
        "cusparse" => (Some(9), "", "_zeroPivot"),
        "nccl" => (
            Some(7),
            NCCL_IN_BACKGROUND,
            "InitRankConfig InitRankScalable",
        ),
        "cupti" => (Some(12), "GetNextRecord GetNextRecord_v2", ""),
        "nvml" => (Some(10), "EventSetWait EventSetWait_v3", ""),
        _ => (None, "", ""),
    };
    let is_among = |endings: &str, name: &str| {
        let mut endings = endings.split_whitespace();
        endings.any(|ending| name.ends_with(ending))
    };
    let polls = is_among(polling, name.trim_end_matches("Config"));
    let takes = |handles: &str| types.iter().any(|ty| is_among(handles, ty));
    let solves = takes("cusolverDnHandle_t cusparseHandle_t cusparseSpMMOpPlan_t");
    let communicates = takes("ncclComm_t")
        || is_among(
            "ncclGroupEnd ncclGroupSimulateEnd ncclMemAlloc ncclMemFree",
            name,
        );
    let sparse_work = "Prune Prune2 PruneCheck PruneCheck2 Compress Compress2 Matmul MatmulSearch";
    // This is each library's number for a failed execution.
    let probed = match library {
        "cudnn" if takes("cudnnHandle_t") => Some(5000),
        "cutensor" if takes("cutensorHandle_t") => Some(13),
        "cusparselt" if is_among(sparse_work, name) => Some(6),
        _ => (solves || takes("nvjpegHandle_t cusolverMgHandle_t")).then_some(6),
    };
    Expected {
        watches_latch: solves || communicates,
        on_dead_device: probed.filter(|_| !is_among("Destroy destroyPlan", name)),
        recoverable,
        answer_code,
        answer: (polls || is_among(reporting, name)).then_some(!polls),
        fault,
        // The other libraries reach our runtime only when they are linked statically.
        drains: library == "runtime"
            && !["cudaGetLastError", "cudaPeekAtLastError"].contains(&name),
    }
}

const FATAL: &[i32] = &[226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810];
const UNAVAILABLE: &[i32] = &[3, 34, 36, 46, 100, 102, 802, 803, 804, 808, 809, 919];
const UNSETTLED: &[i32] = &[214, 220, 709, 805, 806, 807, 911, 916, 999];

/// The class of each code of the driver or the runtime, on a device that is `alive` or not.
fn class(library: Library, code: i32, alive: bool) -> Option<Class> {
    let (unavailable, unsettled): (&[i32], &[i32]) = match library {
        Library::Driver => (&[], &[]),
        _ => (&[35, 103, 127], &[53, 10_000]),
    };
    Some(match code {
        0 | NOT_READY => return None,
        4 => Class::ShuttingDown,
        _ if FATAL.contains(&code) => Class::Sticky,
        _ if !alive && (UNSETTLED.contains(&code) || unsettled.contains(&code)) => Class::Sticky,
        _ if UNAVAILABLE.contains(&code) || unavailable.contains(&code) => Class::Unavailable,
        _ => Class::Recoverable,
    })
}

/// Checks the class of every code that the driver and the runtime have, before and after a fault.
pub fn every_code_has_its_class() {
    cuda_mock::install();
    cuda_safe::runtime::set_device(0).unwrap();
    for alive in [true, false] {
        for code in 0..=10_000 {
            let named = [
                (Library::Driver, cuda_sys::driver::CUresult(code).name()),
                (
                    Library::Runtime,
                    cuda_sys::runtime::cudaError_t(code).name(),
                ),
            ];
            for (library, name) in named.into_iter().filter(|(_, name)| name.is_some()) {
                assert_eq!(
                    classify(library, code),
                    class(library, code, alive),
                    "{name:?}"
                );
            }
        }
        cuda_mock::fault(0, ILLEGAL_ADDRESS);
    }
}

/// Checks that no entry point of CUDA 13.5 has gone missing, and that enough wrappers are safe.
pub fn every_entry_point_has_a_case() {
    let is_plain = |symbol: &Symbol| {
        let name = symbol.symbol().to_bytes();
        !name.ends_with(b"_ptds") && !name.ends_with(b"_ptsz")
    };
    let counts = [
        ("driver", 492),
        ("runtime", 338),
        ("nvrtc", 29),
        ("nvjitlink", 16),
        ("nvfatbin", 12),
    ];
    let mut safe = 0;
    for (library, count) in counts {
        let modules = crate::generated::MODULES
            .iter()
            .filter(|(name, _)| *name == library);
        let cases = modules.flat_map(|(_, groups)| groups.iter().copied().flatten());
        let cases: Vec<_> = cases.filter(|case| is_plain(case.symbol)).collect();
        let of_13_5 = cases
            .iter()
            .filter(|case| case.symbol.since() <= "13.5".parse().unwrap());
        assert_eq!(of_13_5.count(), count, "{library}");
        safe += cases.iter().filter(|case| case.safe).count();
    }
    assert!(safe >= 150, "only {safe} wrappers are safe");
}
