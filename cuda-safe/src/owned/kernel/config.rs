//! The shape of a launch.

use core::{mem::MaybeUninit, ptr};

use crate::Result;
use crate::owned::base::invalid;
use crate::sys::driver::{self as sys, CUstream};

/// A size along three axes. A number, or a pair, leaves the other axes at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Dimensions {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

impl From<u32> for Dimensions {
    fn from(x: u32) -> Self {
        Self { x, y: 1, z: 1 }
    }
}

impl From<(u32, u32)> for Dimensions {
    fn from((x, y): (u32, u32)) -> Self {
        Self { x, y, z: 1 }
    }
}

impl From<(u32, u32, u32)> for Dimensions {
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self { x, y, z }
    }
}

/// How many threads a launch has, and how they are grouped. An empty grid launches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct LaunchConfig {
    /// Blocks in the grid.
    pub grid: Dimensions,
    /// Threads in a block.
    pub block: Dimensions,
    /// Bytes of dynamic shared memory for each block.
    pub shared_memory: usize,
    /// Blocks in a cluster.
    pub cluster: Option<Dimensions>,
    /// Whether all blocks run at once, so that they can synchronise with each other.
    pub cooperative: bool,
}

impl LaunchConfig {
    /// A grid of blocks.
    #[inline]
    pub fn new(grid: impl Into<Dimensions>, block: impl Into<Dimensions>) -> Self {
        Self {
            grid: grid.into(),
            block: block.into(),
            shared_memory: 0,
            cluster: None,
            cooperative: false,
        }
    }

    /// At least one thread for each element, in blocks of 256. The kernel must check its index.
    #[inline]
    pub fn for_elements(count: usize) -> Self {
        // No device allows `u32::MAX` blocks, so too many elements fail at the launch.
        Self::new(u32::try_from(count.div_ceil(256)).unwrap_or(u32::MAX), 256)
    }

    /// Adds dynamic shared memory. More than 48 KiB needs
    /// [`Function::allow_shared_memory`](crate::Function::allow_shared_memory).
    pub fn with_shared_memory(mut self, bytes: usize) -> Self {
        self.shared_memory = bytes;
        self
    }

    /// Groups the blocks in clusters, which must divide the grid.
    pub fn with_cluster(mut self, blocks: impl Into<Dimensions>) -> Self {
        self.cluster = Some(blocks.into());
        self
    }

    /// Makes the launch cooperative.
    pub fn cooperative(mut self) -> Self {
        self.cooperative = true;
        self
    }

    /// A number that differs between almost any two configurations, and is never zero.
    #[inline]
    pub(super) fn fingerprint(&self) -> u64 {
        let (grid, block, cluster) = (
            self.grid,
            self.block,
            self.cluster.unwrap_or((0, 0, 0).into()),
        );
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let words = [
            pair(grid.x, grid.y),
            pair(grid.z, block.x),
            pair(block.y, block.z),
            pair(cluster.x, cluster.y),
            pair(
                cluster.z,
                u32::from(self.cooperative) | u32::from(self.cluster.is_some()) << 1,
            ),
            self.shared_memory as u64,
        ];
        // Each word is mixed by itself, so that the processor can do them all at once.
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mix = |(place, word): (u64, u64)| {
            let product = u128::from(word ^ ODD.wrapping_mul(place)) * u128::from(ODD);
            product as u64 ^ (product >> 64) as u64
        };
        (1..).zip(words).map(mix).fold(0, u64::wrapping_add) | 1
    }

    /// Calls `call` with the driver's form of this, which points into the stack.
    #[inline]
    pub(super) fn with_raw<R>(
        &self,
        stream: CUstream,
        call: impl FnOnce(&sys::CUlaunchConfig) -> Result<R>,
    ) -> Result<R> {
        // The records are large, so only those that are needed are written.
        let mut attributes = [MaybeUninit::<sys::CUlaunchAttribute>::uninit(); 2];
        let [first, second] = &mut attributes;
        let mut vacant = first;
        if let Some(Dimensions { x, y, z }) = self.cluster {
            let next = vacant.write(Default::default());
            next.id = sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            next.value.clusterDim.x = x;
            next.value.clusterDim.y = y;
            next.value.clusterDim.z = z;
            vacant = second;
        }
        if self.cooperative {
            let next = vacant.write(Default::default());
            next.id = sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
            next.value.cooperative = 1;
        }
        let count = u32::from(self.cluster.is_some()) + u32::from(self.cooperative);
        call(&sys::CUlaunchConfig {
            gridDimX: self.grid.x,
            gridDimY: self.grid.y,
            gridDimZ: self.grid.z,
            blockDimX: self.block.x,
            blockDimY: self.block.y,
            blockDimZ: self.block.z,
            sharedMemBytes: u32::try_from(self.shared_memory)
                .map_err(|_| invalid(&"the shared memory size overflows"))?,
            hStream: stream,
            attrs: if count == 0 {
                ptr::null_mut()
            } else {
                attributes.as_mut_ptr().cast()
            },
            numAttrs: count,
        })
    }
}
