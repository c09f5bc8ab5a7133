//! The one choice of cryptography for every HTTP client in the process.

/// Call this before building a `reqwest::Client`, which panics without a provider.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
pub fn install_crypto() {
    // An error only says that it is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
