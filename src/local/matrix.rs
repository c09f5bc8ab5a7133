//! A layer's weights, in the form that this processor multiplies fastest.

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

use super::error::Result;

pub enum Matrix {
    #[cfg(target_arch = "x86_64")]
    Tiled(super::avx2::Tiled),
    Plain(QTensor),
}

impl Matrix {
    pub fn new(tensor: QTensor) -> Self {
        // A debug build optimises candle, but not this crate.
        #[cfg(target_arch = "x86_64")]
        if !cfg!(debug_assertions)
            && let Some(tiled) = super::avx2::Tiled::new(&tensor)
        {
            return Self::Tiled(tiled);
        }
        Self::Plain(tensor)
    }

    pub fn product(&self, rows: &[f32]) -> Result<Vec<f32>> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Tiled(tiled) => Ok(tiled.product(rows)),
            Self::Plain(tensor) => product(tensor, rows),
        }
    }
}

pub fn product(matrix: &QTensor, rows: &[f32]) -> Result<Vec<f32>> {
    let (_, width) = matrix.shape().dims2()?;
    let rows = Tensor::from_slice(rows, (rows.len() / width, width), &Device::Cpu)?;
    Ok(rows.apply_op1_no_bwd(matrix)?.flatten_all()?.to_vec1()?)
}
