use perennial_tasks::*;

perennial::module! {
    /// The tasks of `perennial-tasks` that take both `f32` and `f64`, and `copy` and `fill` for `u32` and `i32`.
    pub READY_MADE:
    copy<f32>, copy<f64>, copy<u32>, copy<i32>,
    fill<f32>, fill<f64>, fill<u32>, fill<i32>,
    scale<f32>, scale<f64>,
    axpy<f32>, axpy<f64>,
    scale_by<f32>, scale_by<f64>,
    axpy_by<f32>, axpy_by<f64>,
    abs<f32>, abs<f64>,
    sqrt<f32>, sqrt<f64>,
    add<f32>, add<f64>,
    subtract<f32>, subtract<f64>,
    multiply<f32>, multiply<f64>,
    divide<f32>, divide<f64>,
    minimum<f32>, minimum<f64>,
    maximum<f32>, maximum<f64>,
    less<f32, u32>, less<f32, i32>, less<f64, u32>, less<f64, i32>,
    sum<f32>, sum<f64>,
    dot<f32>, dot<f64>,
    root_of_sum<f32>, root_of_sum<f64>,
    csr<f32>, csr<f64>,
    csr_wide<f32>, csr_wide<f64>,
    matmul<f32>, matmul<f64>,
    convolve<f32>, convolve<f64>,
}
