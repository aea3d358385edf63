//! The handles and memory that cases are run on, each made when it is first asked for.

use std::{
    any::{Any, TypeId},
    cell::RefCell,
    collections::HashMap,
    ffi::{c_int, c_void},
};

pub use cuda_safe::{Device, Event, Graph, Module, Stream, owned::Pool};
use cuda_safe::{
    DevicePtrMut, Ownership, Result, cublaslt, cudnn, cupti, cusparse, driver, nvml, nvvm,
    owned::Untyped,
    sys::{cublaslt::*, cupti::CUpti_CallbackDomain, cusparse::*, driver::*},
};
use cuda_tests::owned::PTX;

pub type Function = cuda_safe::Function<Untyped>;

/// The size of the memory that attributes are asked about.
pub const SIZE: usize = 1 << 20;

/// What it makes is leaked, since each scenario is a process.
#[derive(Default)]
pub struct Subjects(RefCell<HashMap<TypeId, *mut dyn Any>>);

impl Subjects {
    /// Makes the cases use `subject` in place of the usual one.
    pub fn replace<T: 'static>(&self, subject: T) {
        let subject = Box::into_raw(Box::new(subject));
        self.0.borrow_mut().insert(TypeId::of::<T>(), subject);
    }

    fn find<T: Subject>(&self) -> *mut T {
        if !self.0.borrow().contains_key(&TypeId::of::<T>()) {
            self.replace(T::make(self).unwrap());
        }
        self.0.borrow()[&TypeId::of::<T>()].cast()
    }

    pub fn get<T: Subject>(&self) -> &'static T {
        unsafe { &*self.find() }
    }

    /// A case holds it for one call, and no other reference meanwhile.
    pub fn get_mut<T: Subject>(&self) -> &'static mut T {
        unsafe { &mut *self.find() }
    }

    pub fn raw<T: Subject>(&self) -> *mut c_void {
        self.get::<T>().raw()
    }

    pub fn given<T: Given>(&self) -> T {
        T::given(self)
    }
}

pub trait Subject: Sized + 'static {
    fn make(subjects: &Subjects) -> Result<Self>;
    fn raw(&self) -> *mut c_void;
}

/// The address that attributes are asked about. It is managed memory unless it is replaced.
pub struct Address(pub CUdeviceptr);

impl Address {
    fn as_raw(&self) -> CUdeviceptr {
        self.0
    }
}

macro_rules! subjects {
    ($($subject:ty = |$s:pat_param| $make:expr;)*) => {$(
        impl Subject for $subject {
            #[allow(unused_unsafe)]
            fn make($s: &Subjects) -> Result<Self> {
                unsafe { $make }
            }

            fn raw(&self) -> *mut c_void {
                self.as_raw() as _
            }
        }
    )*};
}

extern "C" fn ignore(_: *mut c_void, _: CUpti_CallbackDomain, _: u32, _: *const c_void) {}

subjects! {
    Stream = |s| Stream::new(*s.get());
    Event = |s| Event::with_flags(*s.get(), CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
    Module = |s| Ok(Module::load(*s.get(), PTX)?);
    Function = |s| s.get::<Module>().untyped_function("add");
    Graph = |s| Graph::capture(*s.get(), |_| Ok(()));
    Pool = |s| {
        let device: Device = *s.get();
        let raw = driver::device_get_default_mem_pool(device.as_raw())?;
        Pool::from_raw(device, raw, Ownership::Borrowed)
    };
    Address = |_| driver::mem_alloc_managed(SIZE, CU_MEM_ATTACH_GLOBAL).map(Address);
    nvml::Device = |_| nvml::Device::new(0);
    nvml::EventSet = |s| {
        s.get::<nvml::Device>();
        nvml::EventSet::new()
    };
    cublaslt::Handle = |_| cublaslt::Handle::new();
    cublaslt::MatrixLayout = |_| cublaslt::MatrixLayout::new(CUDA_R_32F, 3, 5, 7);
    cublaslt::MatmulDescriptor = |_| cublaslt::MatmulDescriptor::new(CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublaslt::MatrixTransformDescriptor = |_| cublaslt::MatrixTransformDescriptor::new(CUDA_R_32F);
    cublaslt::EmulationDescriptor = |_| cublaslt::EmulationDescriptor::new();
    cublaslt::MatmulPreference = |_| cublaslt::MatmulPreference::new();
    cudnn::ActivationDescriptor = |_| Self::new();
    cudnn::ConvolutionDescriptor = |_| Self::new();
    cudnn::CtcLossDescriptor = |_| Self::new();
    cudnn::FilterDescriptor = |_| Self::new();
    cudnn::LrnDescriptor = |_| Self::new();
    cudnn::OpTensorDescriptor = |_| Self::new();
    cudnn::PoolingDescriptor = |_| Self::new();
    cudnn::ReduceTensorDescriptor = |_| Self::new();
    cudnn::RnnDescriptor = |_| Self::new();
    cudnn::TensorDescriptor = |_| Self::new();
    cupti::Subscriber = |_| Self::new(Some(ignore), std::ptr::null_mut());
    nvvm::Program = |_| Self::new();
    cusparse::SparseMatrix = |s| {
        let memory = DevicePtrMut::from_address(s.given());
        let (index, base) = (CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO);
        let raw = cusparse::create_coo(1, 1, 1, memory, memory, memory, index, base, CUDA_R_32F)?;
        Ok(cusparse::SparseMatrix::from_raw(raw))
    };
}

impl Subject for Device {
    fn make(_: &Subjects) -> Result<Self> {
        Self::new(0)
    }

    fn raw(&self) -> *mut c_void {
        self.context().unwrap().cast()
    }
}

impl Subject for cublasLtMatmulAlgo_t {
    fn make(s: &Subjects) -> Result<Self> {
        let (handle, compute) = (s.raw::<cublaslt::Handle>().cast(), CUBLAS_COMPUTE_32F);
        let (f, mut ids) = (CUDA_R_32F, [0; 64]);
        unsafe { cublaslt::matmul_algo_get_ids(handle, compute, f, f, f, f, f, &mut ids) }?;
        // An algorithm without tiles would show nothing about lists.
        let has_tiles = |algorithm: &Self| {
            let tiles = cublaslt::attributes::CUBLASLT_ALGO_CAP_TILE_IDS;
            let list = cublaslt::attributes::matmul_algo_cap_get_attribute_list;
            unsafe { list(algorithm, tiles, &mut []) }.unwrap() > 0
        };
        let init = |id| unsafe { cublaslt::matmul_algo_init(handle, compute, f, f, f, f, f, id) };
        Ok(ids.into_iter().flat_map(init).find(has_tiles).unwrap())
    }

    fn raw(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

/// The other arguments of an attribute call, each by its type.
pub trait Given {
    fn given(subjects: &Subjects) -> Self;
}

macro_rules! given {
    ($($ty:ty = |$s:pat_param| $value:expr;)*) => {$(
        impl Given for $ty {
            fn given($s: &Subjects) -> Self {
                $value
            }
        }
    )*};
}

given! {
    c_int = |s| s.get::<Device>().as_raw();
    usize = |_| SIZE;
    CUdeviceptr = |s| s.get::<Address>().0;
    *const c_void = |s| s.raw::<Address>();
    CUmemoryPool = |s| s.raw::<Pool>().cast();
    cublasLtMatrixLayout_t = |s| s.raw::<cublaslt::MatrixLayout>().cast();
    cublasLtMatmulDesc_t = |s| s.raw::<cublaslt::MatmulDescriptor>().cast();
    cublasLtMatrixTransformDesc_t = |s| s.raw::<cublaslt::MatrixTransformDescriptor>().cast();
    cublasLtEmulationDesc_t = |s| s.raw::<cublaslt::EmulationDescriptor>().cast();
    cublasLtMatmulPreference_t = |s| s.raw::<cublaslt::MatmulPreference>().cast();
    &cublasLtMatmulAlgo_t = |s| s.get();
    &mut cublasLtMatmulAlgo_t = |s| s.get_mut();
    cusparseSpMatDescr_t = |s| s.raw::<cusparse::SparseMatrix>().cast();
    cusparseConstSpMatDescr_t = |s| s.raw::<cusparse::SparseMatrix>().cast();
}
