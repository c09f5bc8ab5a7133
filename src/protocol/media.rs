//! An image or a PDF on its way to a model.

use super::Text;
use serde::{Deserialize, Serialize};

/// An image or a PDF.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Media {
    /// Its path, or the tool that gave it.
    pub name: String,
    /// Such as `image/png`.
    pub mime: String,
    /// In base64.
    pub data: Text,
}
