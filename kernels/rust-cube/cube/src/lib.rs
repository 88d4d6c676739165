use tvm_ffi::{Result, Tensor, error::VALUE_ERROR};

fn cube(out: Tensor, x: Tensor) -> Result<()> {
    tvm_ffi::ensure!(out.shape() == x.shape(), VALUE_ERROR, "`out` must have the shape of `x`");
    // These fail for a tensor that is not contiguous float32 on the CPU. A copy lets `out` be `x`.
    let values = x.data_as_slice::<f32>()?.to_vec();
    for (result, value) in out.data_as_slice_mut::<f32>()?.iter_mut().zip(values) {
        *result = value * value * value;
    }
    Ok(())
}

tvm_ffi::tvm_ffi_dll_export_typed_func!(cube, cube);
