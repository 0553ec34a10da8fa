//! The TLS provider.

use rustls::crypto::CryptoProvider;

use crate::error::{Error, Result};

#[cfg(feature = "aws-lc-rs")]
pub(crate) fn default_provider() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

#[cfg(not(feature = "aws-lc-rs"))]
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
pub(crate) fn default_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Installs a provider unless the program has one: rustls panics when it has to choose between two.
pub(crate) fn install_provider() {
    if CryptoProvider::get_default().is_none() {
        let _ = default_provider().install_default();
    }
}

/// A token that other users of the machine cannot guess.
pub(crate) fn random_token() -> Result<String> {
    let mut bytes = [0; 24];
    default_provider().secure_random.fill(&mut bytes).map_err(|_| Error::new("the system gave no random bytes"))?;
    Ok(hex(&bytes))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
