//! Finds the CUDA streams with which a submission has to be ordered.
//!
//! That is on the path of every submission, so each framework's function is looked up only until it is found.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use smallvec::{SmallVec, smallvec};

/// The handles of different streams.
pub type Streams = SmallVec<[usize; 2]>;

/// The module `name`, if the program has imported it.
fn imported<'py>(name: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let module = MODULES
        .import(name.py(), "sys", "modules")?
        .get_item(name)?;
    Ok(module.filter(|module| !module.is_none()))
}

/// This thread's current stream in PyTorch, unless that has yet to use a GPU.
#[inline]
pub fn of_torch(py: Python<'_>, device: u32) -> PyResult<Option<usize>> {
    static GET: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if GET.get(py).is_none() {
        let Some(torch) = imported(intern!(py, "torch"))? else {
            return Ok(None);
        };
        let cuda = torch.getattr(intern!(py, "cuda"))?;
        if !cuda.getattr(intern!(py, "_initialized"))?.is_truthy()? {
            return Ok(None);
        }
    }
    let get = GET.import(py, "torch._C", "_cuda_getCurrentRawStream")?;
    get.call1((device,))?.extract().map(Some)
}

/// This thread's current stream in CuPy, if that is in use.
#[inline]
fn of_cupy(py: Python<'_>, device: u32) -> PyResult<Option<usize>> {
    static GET: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if GET.get(py).is_none() && imported(intern!(py, "cupy"))?.is_none() {
        return Ok(None);
    }
    let get = GET.import(py, "cupy.cuda", "get_current_stream")?;
    let stream = get.call1((device,))?;
    stream.getattr(intern!(py, "ptr"))?.extract().map(Some)
}

/// This thread's current streams on `gpu`, in PyTorch and CuPy. With neither, it is the default stream.
#[inline]
pub fn current(py: Python<'_>, gpu: Option<u32>) -> PyResult<Streams> {
    let Some(device) = gpu else {
        return Ok(Streams::new());
    };
    Ok(match (of_torch(py, device)?, of_cupy(py, device)?) {
        (Some(first), Some(second)) if first != second => smallvec![first, second],
        (first, second) => smallvec![first.or(second).unwrap_or(0)],
    })
}
