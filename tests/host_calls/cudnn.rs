//! cuDNN's descriptors, which live on the host. Its wheel is too large for CI.

use cuda_safe::{Class, Kind, Result, cudnn, sys::cudnn::*};

#[test]
#[ignore = "needs an installed cuDNN"]
fn a_convolutions_shapes_come_back_as_they_were_set() -> Result<()> {
    assert_eq!(cudnn::get_version()? / 10_000, 9);
    let (input, filter) = (
        cudnn::TensorDescriptor::new()?,
        cudnn::FilterDescriptor::new()?,
    );
    let convolution = cudnn::ConvolutionDescriptor::new()?;
    let (x, w, how) = (input.as_raw(), filter.as_raw(), convolution.as_raw());
    let (float, layout) = (CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW);
    let (mut shape, mut strides) = ([-1; 5], [-1; 5]);
    unsafe {
        cudnn::set_tensor_nd_descriptor_ex(x, layout, float, &[2, 3, 8, 8])?;
        let found = cudnn::get_tensor_nd_descriptor(x, &mut shape[..3], &mut strides[..3])?;
        assert_eq!(found, (float, 4));
        assert_eq!((shape, strides), ([2, 3, 8, -1, -1], [192, 64, 8, -1, -1]));

        cudnn::set_filter_nd_descriptor(w, float, layout, &[5, 3, 3, 3])?;
        let mode = CUDNN_CROSS_CORRELATION;
        cudnn::set_convolution_nd_descriptor(how, &[0, 1], &[1, 1], &[1, 1], mode, float)?;
        cudnn::get_convolution_nd_forward_output_dim(how, x, w, &mut shape[..4])?;
    }
    assert_eq!(shape, [2, 5, 6, 8, -1]);
    Ok(())
}

#[test]
#[ignore = "needs an installed cuDNN"]
fn the_graph_api_refuses_an_incomplete_tensor_and_says_why() -> Result<()> {
    let tensor = cudnn::BackendDescriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR)?;
    let error = unsafe { cudnn::backend_finalize(tensor.as_raw()) }.unwrap_err();
    assert_eq!(error.class(), Class::Recoverable, "{error}");
    assert!(error.to_string().contains("BAD_PARAM"), "{error}");
    let mut room = [b'x'; 12];
    assert_eq!(cudnn::get_last_error_string(&mut room)?.count_bytes(), 11);
    assert!(cudnn::get_last_error_string(&mut room)?.is_empty());
    Ok(())
}

#[test]
#[ignore = "needs an installed cuDNN"]
fn descriptors_are_set_and_read_without_unsafe() -> Result<()> {
    let (float, layout) = (CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW);
    let (input, scale) = (
        cudnn::TensorDescriptor::new()?,
        cudnn::TensorDescriptor::new()?,
    );
    input.set_nd(float, &[2, 3, 8, 8], &[192, 64, 8, 1])?;
    assert_eq!(input.get_4d()?, (float, 2, 3, 8, 8, 192, 64, 8, 1));
    assert_eq!(input.get_size_in_bytes()?, 2 * 192 * 4);
    scale.derive_bn(&input, CUDNN_BATCHNORM_SPATIAL)?;
    assert_eq!(scale.get_size_in_bytes()?, 3 * 4);

    let filter = cudnn::FilterDescriptor::new()?;
    filter.set_nd(float, layout, &[5, 3, 1, 2])?;
    assert_eq!(filter.get_4d()?, (float, layout, 5, 3, 1, 2));

    let (convolution, mode) = (cudnn::ConvolutionDescriptor::new()?, CUDNN_CONVOLUTION);
    convolution.set_nd(&[0, 1], &[2, 3], &[4, 5], mode, float)?;
    assert_eq!(convolution.get_2d()?, (0, 1, 2, 3, 4, 5, mode, float));
    Ok(())
}

#[test]
#[ignore = "needs an installed cuDNN"]
fn absurd_shapes_are_refused() -> Result<()> {
    let (float, layout, mode) = (CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, CUDNN_CONVOLUTION);
    let (tensor, filter) = (
        cudnn::TensorDescriptor::new()?,
        cudnn::FilterDescriptor::new()?,
    );
    let convolution = cudnn::ConvolutionDescriptor::new()?;
    for shape in [&[1; 300][..], &[-1; 4], &[i32::MIN; 4]] {
        let results = [
            tensor.set_nd(float, shape, shape),
            filter.set_nd(float, layout, shape),
            convolution.set_nd(shape, shape, shape, mode, float),
        ];
        let classes = results.map(|it| it.map_err(|error| error.class()));
        assert_eq!(classes, [Err(Class::Recoverable); 3], "{shape:?}");
    }
    let uneven = tensor.set_nd(float, &[1; 4], &[1; 3]).unwrap_err();
    assert_eq!(uneven.kind(), Kind::InvalidArgument);
    Ok(())
}
