//! What the wrappers of cuDNN, nvJPEG and cuSPARSELt return on a dead device.

use cuda_safe::{
    Class, Library, Result, Stream, cudnn, cusparselt as lt, nvjpeg,
    sys::{cudnn::*, cusparse::*, cusparselt::*, nvjpeg::*, runtime::CUDA_R_16F},
};
use cuda_tests::{
    owned::{Outcome, Rig},
    require,
};

use crate::{failures::trap, start};

const SIDE: usize = 64;

/// A call that queues work, with its name.
type Work<'a> = (&'static str, &'a dyn Fn() -> Result<()>);

/// Runs `work` before and after a trap, and prints each answer. On the dead device the work must fail
/// with the fault. `create` may stay on the host, and so may succeed.
fn check(rig: &Rig, stream: &Stream, create: fn() -> Result<()>, work: &[Work<'_>]) -> Outcome {
    stream.synchronize()?;
    work.iter().try_for_each(|(_, call)| call())?;
    stream.synchronize()?;

    let fault = trap(rig, stream)?;
    let mut answers = Vec::from_iter(work.iter().map(|(name, call)| (*name, call(), false)));
    answers.push(("creating a handle", create(), true));
    let mut mistaken = Vec::new();
    for (name, answer, may_succeed) in answers {
        let status = answer.err().map_or(Some("success"), |it| it.code_name());
        eprintln!("{name}: {}", status.unwrap_or("an unknown status"));
        let is_right = answer.map_or_else(
            |error| (error.class(), error.fault()) == (Class::Sticky, Some(fault)),
            |()| may_succeed,
        );
        if !is_right {
            mistaken.push((name, answer));
        }
    }
    assert!(mistaken.is_empty(), "taken for a live device: {mistaken:?}");
    Ok(())
}

#[rustfmt::skip]
pub fn cudnn_tells_of_a_dead_device(rig: &Rig) -> Outcome {
    require(Library::Cudnn);
    let (stream, _current) = start(rig)?;
    let (handle, how) = (cudnn::Handle::new()?, cudnn::ConvolutionDescriptor::new()?);
    let (image, filter) = (cudnn::TensorDescriptor::new()?, cudnn::FilterDescriptor::new()?);
    image.set_4d(CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 1, SIDE as i32, SIDE as i32)?;
    filter.set_4d(CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 1, 1, 3, 3)?;
    how.set_2d(1, 1, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT)?;
    let (handle, how, image, filter) = (handle.as_raw(), how.as_raw(), image.as_raw(), filter.as_raw());
    let algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
    let bytes = unsafe { cudnn::get_convolution_forward_workspace_size(handle, image, filter, how, image, algorithm) }?;
    let mut memory = stream.zeros::<f32>(3 * SIDE * SIDE + bytes.div_ceil(4))?;
    let start = memory.view_mut().device_ptr_mut();
    let [x, w, y, room] = [0, 1, 2, 3].map(|part| start.wrapping_add(part * SIDE * SIDE).cast());
    let half = 0.5_f32;
    let half = (&raw const half).cast();
    unsafe { cudnn::set_stream(handle, stream.as_raw()) }?;
    check(rig, &stream, || cudnn::Handle::new().map(drop), &[
        ("a convolution", &|| unsafe {
            cudnn::convolution_forward(handle, half, image, x.into(), filter, w.into(), how, algorithm, room, bytes, half, image, y)
        }),
        ("scaling a tensor", &|| unsafe { cudnn::scale_tensor(handle, image, y, half) }),
    ])
}

#[rustfmt::skip]
pub fn nvjpeg_tells_of_a_dead_device(rig: &Rig) -> Outcome {
    require(Library::Nvjpeg);
    let (stream, _current) = start(rig)?;
    let (handle, mut pixels) = (nvjpeg::Handle::new()?, stream.zeros::<u8>(3 * SIDE * SIDE)?);
    let (handle, raw, side, mut image) = (handle.as_raw(), stream.as_raw(), SIDE as i32, nvjpegImage_t::default());
    (image.channel[0], image.pitch[0]) = (pixels.view_mut().device_ptr_mut().as_raw(), 3 * SIDE);
    // These three are never destroyed, since the device is dead by then.
    let (encoder, settings, decoder) = unsafe {
        (nvjpeg::encoder_state_create(handle, raw)?, nvjpeg::encoder_params_create(handle, raw)?, nvjpeg::jpeg_state_create(handle)?)
    };
    let encode = || unsafe { nvjpeg::encode_image(handle, encoder, settings, &image, NVJPEG_INPUT_RGBI, side, side, raw) };
    let mut file = vec![0; 1 << 16];
    let mut length = file.len();
    unsafe { nvjpeg::encoder_params_set_sampling_factors(settings, NVJPEG_CSS_444, raw) }?;
    encode()?;
    stream.synchronize()?;
    unsafe { nvjpeg::encode_retrieve_bitstream(handle, encoder, file.as_mut_ptr(), &mut length, raw) }?;
    check(rig, &stream, || nvjpeg::Handle::new().map(drop), &[
        ("encoding", &encode),
        ("decoding", &|| unsafe { nvjpeg::decode(handle, decoder, &file[..length], NVJPEG_OUTPUT_RGBI, &mut { image }, raw) }),
    ])
}

#[rustfmt::skip]
pub fn cusparselt_tells_of_a_dead_device(rig: &Rig) -> Outcome {
    fn leaked<T: Default>() -> *mut T {
        Box::into_raw(Box::default())
    }

    require(Library::Cusparselt);
    let (stream, _current) = start(rig)?;
    let (handle, sparse, dense, product, selection, plan) = (leaked(), leaked(), leaked(), leaked(), leaked(), leaked());
    let (side, rows, plain) = (SIDE as i64, CUSPARSE_ORDER_ROW, CUSPARSE_OPERATION_NON_TRANSPOSE);
    let ((compressed, scratch), workspace) = unsafe {
        lt::init(handle)?;
        lt::structured_descriptor_init(handle, sparse, side, side, side, 16, CUDA_R_16F, rows, CUSPARSELT_SPARSITY_50_PERCENT)?;
        lt::dense_descriptor_init(handle, dense, side, side, side, 16, CUDA_R_16F, rows)?;
        lt::matmul_descriptor_init(handle, product, plain, plain, sparse, dense, dense, dense, CUSPARSE_COMPUTE_32F)?;
        lt::matmul_alg_selection_init(handle, selection, product, CUSPARSELT_MATMUL_ALG_DEFAULT)?;
        lt::matmul_plan_init(handle, plan, product, selection)?;
        (lt::spmma_compressed_size(handle, plan)?, lt::matmul_get_workspace(handle, plan)?)
    };
    let part = (2 * SIDE * SIDE).max(compressed).max(scratch).max(workspace).next_multiple_of(256);
    let mut memory = stream.zeros::<u8>(5 * part)?;
    let (start, raw, one) = (memory.view_mut().device_ptr_mut(), stream.as_raw(), 1.0_f32);
    let [a, b, c, packed, room] = [0, 1, 2, 3, 4].map(|index| start.wrapping_add(index * part).cast());
    let one = (&raw const one).cast();
    check(rig, &stream, || unsafe { lt::init(leaked()) }, &[
        ("pruning", &|| unsafe { lt::spmma_prune(handle, product, a.into(), a, CUSPARSELT_PRUNE_SPMMA_STRIP, raw) }),
        ("compressing", &|| unsafe { lt::spmma_compress(handle, plan, a.into(), packed, room, raw) }),
        ("a product", &|| unsafe { lt::matmul(handle, plan, one, packed.into(), b.into(), one, c.into(), c, room, &[raw]) }),
    ])
}
